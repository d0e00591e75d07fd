"""Index checks, and look-ups in tables that engines would copy."""

import numpy as np

from batchinfer.errors import InputError
from batchinfer.program import Array


def check_index(indices: Array, size: Array, *, negative: bool, what: str) -> Array:
    """`size` holds one limit, or one for each position along the last axis."""
    limit = size[0] if len(size) == 1 else size
    bad = (indices >= limit) | (indices < (-limit if negative else 0))
    if bad.any():
        end = np.broadcast_to(limit, indices.shape)[bad][0]
        raise InputError(f"{what} {indices[bad][0]} is outside the range 0 to {end - 1}")
    return np.asarray(np.where(indices < 0, indices + limit, indices) if negative else indices, dtype=np.int64)


def gather(table: Array, indices: Array, *, axis: int = 0) -> Array:
    return np.asarray(np.take(table, indices, axis))


KERNELS = {"CheckIndex": check_index, "Gather": gather, "Identity": lambda value: value}
