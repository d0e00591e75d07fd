"""Feeds for the cases on images. This runs on Python 3.7 too."""

import numpy as np


def layout(count, channel_last):
    """The name of the layout that has this many spatial axes."""
    axes = ["L", "HW", "DHW"][count - 1]
    return f"N{axes}C" if channel_last else f"NC{axes}"


def image(c, depth, sizes, channel_last=False, open_sizes=False, dtype="float32"):
    """With `open_sizes`, the program does not know the spatial sizes."""

    def shape(spatial):
        return [-1, *spatial, depth] if channel_last else [-1, depth, *spatial]

    return c.feed(c.array(shape(sizes), dtype), shape([-1] * len(sizes) if open_sizes else sizes))


def boxes(c, shape, extent=1.0):
    """An array of boxes inside a square, many of which overlap."""
    starts = c.array([*shape, 2], low=0, high=0.6)
    return np.concatenate([starts, starts + c.array([*starts.shape], low=0.05, high=0.4)], axis=-1) * extent


def offsets(counts):
    return [0, *np.cumsum(counts)]
