"""How a model treats the rows of a batch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rows:
    shared: bool = False
    """Rows may share a batch: each result depends on its own row alone."""
    copies: int = 1
    """A row that runs alone is repeated this often, to fill the batch size that the model was exported with."""
    whole: frozenset[str] = frozenset()
    """Fetches with no axis of rows in front: all of the tensor is the one row's result."""
