"""A model as read from storage."""

from dataclasses import dataclass

from batchinfer.program import Program, Scope


@dataclass
class SavedModel:
    program: Program
    scope: Scope
    layout: str
    folder: str
    """Where side files, such as `inference.yml`, are."""
    files: list[str]
    """The files that were read."""
    digest: str
    """Of the program's and the weights' content, wherever they lie."""
