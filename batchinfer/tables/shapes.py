"""Which shapes of a cell a feed takes. In `dims`, -1 is any size."""

import math
from collections.abc import Sequence


def fit(shape: Sequence[int], dims: Sequence[int]) -> tuple[int, ...] | None:
    """The shape in which a feed takes a cell's values, or None if it cannot.

    A flat cell is folded to the feed's shape. Any other must have that shape, but for dimensions of size 1.
    """
    if len(shape) == len(dims):
        return _match(shape, dims)
    if len(shape) <= 1 and dims.count(-1) <= 1:
        size, known = math.prod(shape), math.prod(dim for dim in dims if dim != -1)
        folded = tuple(size // max(known, 1) if dim == -1 else dim for dim in dims)
        return folded if math.prod(folded) == size else None
    needed, rest = [dim for dim in dims if dim != 1], list(shape)
    while len(rest) > len(needed) and 1 in (rest[0], rest[-1]):
        rest.pop(0 if rest[0] == 1 else -1)
    matched = _match(rest, needed) if len(rest) == len(needed) else None
    if matched is None:
        return None
    sizes = iter(matched)
    return tuple(1 if dim == 1 else next(sizes) for dim in dims)


def can_fit(shape: Sequence[int], dims: Sequence[int]) -> bool:
    """Whether any cell can fit, in a column whose type fixes only the dimensions of `shape` that are not -1."""
    if -1 not in shape:
        return fit(shape, dims) is not None
    if len(shape) == len(dims):
        return all(-1 in pair or pair[0] == pair[1] for pair in zip(shape, dims, strict=True))
    return (len(shape) == 1 and dims.count(-1) <= 1) or len(shape) >= sum(dim != 1 for dim in dims)


def describe(dims: Sequence[int]) -> str:
    if len(dims) > 1:
        return f"shape [{', '.join('any' if dim == -1 else str(dim) for dim in dims)}]"
    count = dims[0] if dims else 1
    return "one value" if count == 1 else "a list of values" if count == -1 else f"{count} values"


def _match(shape: Sequence[int], dims: Sequence[int]) -> tuple[int, ...] | None:
    matched: list[int] = []
    for size, dim in zip(shape, dims, strict=True):
        if 0 in matched:  # An empty list does not say what shape its items would have.
            size = max(dim, size)
        if dim not in (-1, size):
            return None
        matched.append(size)
    return tuple(matched)
