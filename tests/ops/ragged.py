"""Feeds with a LoD. The recipes for old releases of Paddle use this too."""

import numpy as np


def lengths(c, count=None, shortest=0):
    """One of them is the shortest allowed, and one is longer than any window."""
    sizes = [shortest, 6] + [c.int(max(shortest, 1), 5) for _ in range((count or c.batch + 1) - 2)]
    return c.rng.permutation(sizes)


def sequences(c, shape, *levels, dtype="float32", low=-2, high=2):
    """`levels` are lists of lengths, outermost first; by default, one random level. `shape` is that of an item."""
    levels = levels or [lengths(c)]
    data = c.array([int(sum(levels[-1])), *shape], dtype, low, high)
    return c.feed(data, lod=[np.cumsum([0, *level]) for level in levels])


def nested(c, shape, shortest=0, **options):
    outer = lengths(c, shortest=1)
    return sequences(c, shape, outer, lengths(c, int(sum(outer)), shortest), **options)
