"""Arithmetic on LoD offsets, in the graph. Each function is a fixed number of nodes, whatever the batch holds."""

import numpy as np

from batchinfer.compiler.builder import Builder
from batchinfer.compiler.dims import Dim
from batchinfer.compiler.value import Value


def offsets_input(g: Builder, count: Dim | None) -> Value:
    offsets = g.value(np.int64, [count + 1 if isinstance(count, int) else None])
    offsets.raw.meta["offsets"] = True
    count_of(offsets, count)
    return offsets


def count_of(offsets: Value, default: Dim | None = None) -> Dim:
    """The number of sequences. A symbolic size cannot say "one less", so the first call names it."""
    if "count" not in offsets.raw.meta:
        size = offsets.shape[0]
        fresh = offsets.g.fresh() if default is None else default
        offsets.raw.meta["count"] = size - 1 if isinstance(size, int) else fresh
    count: Dim = offsets.raw.meta["count"]
    return count


def size_of(offsets: Value) -> Value:
    """The number of sequences, as a one-element vector."""
    return offsets.g.size(starts(offsets), 0)


def last_level(x: Value) -> Value:
    if not x.lod:
        raise ValueError("its input has no LoD")
    return x.lod[-1]


def starts(offsets: Value) -> Value:
    return offsets.g.op("Slice", offsets, [0], [-1], shape=[count_of(offsets)])


def ends(offsets: Value) -> Value:
    return offsets.g.op("Slice", offsets, [1], [np.iinfo(np.int64).max], shape=[count_of(offsets)])


def lengths(offsets: Value) -> Value:
    return ends(offsets) - starts(offsets)


def from_lengths(sizes: Value) -> Value:
    g = sizes.g
    offsets = g.op("CumSum", g.op("Concat", [0], sizes.cast(np.int64), axis=0), 0)
    count_of(offsets, sizes.shape[0])
    return offsets


def up_to(end: Value, size: Dim | None = None) -> Value:
    """0, 1, ... below a one-element tensor."""
    return end.g.op("Range", 0, end.reshape([]), 1, shape=None if size is None else [size])


def longest(offsets: Value, at_least: int = 0) -> Value:
    g = offsets.g
    return g.op("ReduceMax", g.op("Concat", [at_least], lengths(offsets), axis=0))


def places(offsets: Value, total: Dim | None = None) -> tuple[Value, Value]:
    """For each item, the sequence that holds it and its position there. `total` names the number of items."""
    g = offsets.g
    size = g.op("Gather", offsets, [-1])
    total = g.fresh() if total is None else total
    # An empty sequence ends where its neighbour does, so the marks are added, not set.
    bounds = ends(offsets)
    ones = g.full(g.shape(bounds), 1, np.int64)
    marks = g.op("ScatterElements", g.full(size + 1, 0, np.int64), bounds, ones, reduction="add")
    owners = g.op("Slice", g.op("CumSum", marks, 0), [0], [-1], shape=[total])
    return owners, up_to(size, total) - g.op("Gather", offsets, owners)


def spans(firsts: Value, sizes: Value) -> tuple[Value, Value]:
    """The indices in runs that start at `firsts`, one run after another, and the offsets of those runs."""
    offsets = from_lengths(sizes)
    owners, positions = places(offsets)
    return firsts.g.op("Gather", firsts, owners) + positions, offsets


def chosen(x: Value, indices: Value) -> Value:
    """These of the outermost sequences; or these items, if there is no LoD."""
    g, levels = x.g, []
    for offsets in x.lod:
        indices, level = spans(g.op("Gather", offsets, indices), g.op("Gather", lengths(offsets), indices))
        levels.append(level)
    return g.op("Gather", x, indices).with_lod(levels)


def kept(x: Value, keep: Value) -> Value:
    """The items for which a vector is true, in the sequences that they were in."""
    g, before = x.g, last_level(x)
    offsets = g.op("Gather", from_lengths(keep), before)
    count_of(offsets, count_of(before))
    return g.op("Gather", x, g.op("NonZero", keep).squeeze(0)).with_lod([*x.lod[:-1], offsets])


def with_filler(x: Value, filler: Value | float = 0.0) -> Value:
    """One more item at the end, for indices to point to where there is nothing to take."""
    g = x.g
    shape = g.op("Concat", [1], g.shape(x, 1), axis=0)
    return g.op("Concat", x, g.op("Expand", g.like(x, filler), shape), axis=0)


def take(x: Value, indices: Value, valid: Value, filler: Value | float = 0.0) -> Value:
    """The items at these indices, and the filler where an index is not valid."""
    g = x.g
    places = g.op("Where", valid, indices, g.size(x, 0).reshape([]), shape=indices.shape)
    return g.op("Gather", with_filler(x, filler), places)


def ahead(x: Value, count: int, filler: float = 0.0) -> Value:
    """Each item and those that follow it in its sequence, as [items, count, ...]."""
    g, offsets = x.g, last_level(x)
    indices = up_to(g.size(x, 0)).unsqueeze(1) + np.arange(count)
    limits = g.op("Gather", ends(offsets), places(offsets, x.shape[0])[0])
    return take(x, indices, indices < limits.unsqueeze(1), filler)


def padded(x: Value, steps: Value, filler: Value | float = 0.0) -> Value:
    """As [sequences, steps, ...]."""
    offsets = last_level(x)
    indices = starts(offsets).unsqueeze(1) + up_to(steps).unsqueeze(0)
    return take(x, indices, indices < ends(offsets).unsqueeze(1), filler)


def unpadded(x: Value, sizes: Value) -> Value:
    """From [sequences, steps, ...], and the sequences' lengths."""
    g = x.g
    offsets = from_lengths(g.checked(sizes.reshape([-1]), g.size(x, 1) + 1, what="sequence length"))
    return pick(x, *places(offsets)).with_lod([offsets])


def pick(x: Value, first: Value, second: Value) -> Value:
    """`x[first, second]`, for two vectors."""
    g = x.g
    shape = g.op("Concat", g.size(x, 0) * g.size(x, 1), g.shape(x, 2), axis=0)
    return g.op("Gather", g.op("Reshape", x, shape, allowzero=1), first * g.size(x, 1) + second)


def by_sequence(reduction: str, x: Value, owners: Value, initial: float) -> Value:
    """The "add" or "max" of the items in each of the innermost sequences."""
    g = x.g
    start = g.full([size_of(last_level(x)), g.shape(x, 1)], initial, x.dtype)
    if g.per_row:
        return g.op("ScatterND", start, owners.unsqueeze(1), x, reduction=reduction)
    # Slower, but safe in an exported file: on several threads, ONNX Runtime's ScatterND loses updates.
    indices = g.op("Expand", owners.unsqueeze(*range(1, x.rank)), g.shape(x))
    return g.op("ScatterElements", start, indices, x, reduction=reduction)
