"""Saved models to and from a program and its scope."""

from batchinfer.formats.reading import read
from batchinfer.formats.saved import SavedModel

__all__ = ["SavedModel", "read"]
