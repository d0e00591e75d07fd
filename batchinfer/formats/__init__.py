"""Saved models to and from a program and its scope."""

from batchinfer.formats.reading import read
from batchinfer.formats.saved import SavedModel
from batchinfer.formats.writing import write, write_serving

__all__ = ["SavedModel", "read", "write", "write_serving"]
