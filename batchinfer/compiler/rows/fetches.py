"""A job takes every fetch with the rows in front. This puts them there.

A row's result is the tensor that it gets alone, less the batch axis, or else less a first axis of size 1.
"""

import numpy as np

from batchinfer.compiler import dims, lod
from batchinfer.compiler.rows.states import Along, Common
from batchinfer.compiler.value import Value


def from_batch(value: Value, state: Along | Common, count: Value) -> Value:
    """`count` is the number of rows, as a one-element vector."""
    g = value.g
    if value.lod:
        return value
    if isinstance(state, Common):
        row = _in_front(value, None)
        return g.op("Expand", row, g.op("Concat", count, [1] * (row.rank - 1), axis=0))
    axis = state.axis
    if state.outer == state.inner == 1:
        return _in_front(value, axis)
    size = dims.product([state.outer, state.inner])
    each = g.ints(size) if isinstance(size, int) else g.size(value, axis) / count
    outer = g.ints(int(state.outer))
    parts = [g.shape(value, 0, axis), outer, count, each / outer, g.shape(value, axis + 1)]
    split = g.op("Reshape", value, g.ints(parts), allowzero=1)
    ordered = _in_front(split, axis + 1)
    first = int(value.shape[0] == 1)
    sizes = [count, g.shape(value, first, axis), each, g.shape(value, axis + 1)]
    return g.op("Reshape", ordered, g.ints(sizes), allowzero=1)


def from_alone(value: Value, copies: int, axis: int | None) -> Value:
    """The batch was `copies` of one row. `axis` is the batch axis, if that is known."""
    if value.lod:
        return _first_sequence(value, copies)
    if axis is None and copies > 1:
        if copies in value.shape:
            axis = value.shape.index(copies)
        elif value.rank and dims.quotient(value.shape[0], copies):
            return value.slice(0, 0, value.g.size(value, 0) / copies).unsqueeze(0)
    return _in_front(value if axis is None else value.slice(axis, 0, 1), axis)


def _in_front(row: Value, axis: int | None) -> Value:
    if axis is None:
        return row if row.shape[:1] == (1,) else row.unsqueeze(0)
    return row.transpose(axis, *(other for other in range(row.rank) if other != axis))


def _first_sequence(value: Value, copies: int) -> Value:
    g = value.g
    if lod.count_of(value.lod[0]) != copies:
        return value.with_lod([g.ints([0, g.size(value.lod[0], 0) - 1]), *value.lod])
    if copies == 1:
        return value
    end, levels = g.const([1], np.int64), []
    for offsets in value.lod:
        levels.append(offsets.slice(0, 0, end + 1))
        end = g.op("Gather", offsets, end)
    return value.slice(0, 0, end).with_lod(levels)
