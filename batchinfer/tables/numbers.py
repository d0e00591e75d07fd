"""Arrow values as a feed's element type, with those that it cannot hold picked out."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from batchinfer.program import Array
from batchinfer.tables.buffers import nulls_in, values_of

Blame: TypeAlias = Callable[[Array, Callable[[int], str]], None]
"""Takes the places of bad entries, and a function that says what is wrong at one."""


def is_number(kind: pa.DataType) -> bool:
    """A column of nothing but nulls has no type of its own, so it counts too."""
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null)
    return any(test(kind) for test in tests)


def to_numbers(array: pa.Array, dtype: np.dtype[Any], allow_nan: bool, blame: Blame) -> Array:
    if array.null_count:
        blame(nulls_in(array), lambda _: "a null")
    if pa.types.is_null(array.type) or not len(array):
        return np.zeros(len(array), dtype)
    if pa.types.is_decimal(array.type):
        if dtype.kind in "iub":
            return _whole_decimals(array, dtype, blame)
        array = array.cast(pa.float64())
    values = values_of(array)
    # The minimum is NaN if any value is, and takes no memory to find.
    if values.dtype.kind == "f" and not (allow_nan and dtype.kind not in "iub") and np.isnan(values.min()):
        blame(np.flatnonzero(np.isnan(values)), lambda _: "NaN")
    if values.dtype == dtype:
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        converted = values.astype(dtype)
    if dtype.kind in "iub":
        _check_whole(values, dtype, blame)
    elif not np.can_cast(values.dtype, dtype) and (infinite := np.isinf(converted)).any():
        blame(np.flatnonzero(infinite & np.isfinite(values)), lambda place: _misfit(values[place], dtype))
    return converted


def _check_whole(values: Array, dtype: np.dtype[Any], blame: Blame) -> None:
    low, high = _limits(dtype)
    if values.dtype.kind == "f":
        exact = 2 ** (np.finfo(values.dtype).nmant + 1)
        wide = values.astype(np.float64, copy=False)
        with np.errstate(invalid="ignore"):
            bad = (wide != np.floor(wide)) | (wide < low) | (wide >= float(high + 1))
        blame(np.flatnonzero(bad), lambda place: _misfit(values[place], dtype))
        blame(
            np.flatnonzero(np.abs(wide) >= exact),
            lambda place: f"{values[place]}, too large to be exact as {values.dtype}; store ids as integers",
        )
    elif values.dtype.kind != "b" and (int(values.min()) < low or int(values.max()) > high):
        blame(np.flatnonzero((values < low) | (values > high)), lambda place: _misfit(values[place], dtype))


def _whole_decimals(array: pa.Array, dtype: np.dtype[Any], blame: Blame) -> Array:
    """Never by way of floats, since Spark stores 64-bit ids as decimals."""
    import pyarrow.compute as pc

    wide = array.cast(pa.decimal256(76, array.type.scale))
    whole = wide.cast(pa.uint64() if dtype == np.uint64 else pa.int64(), safe=False)
    same = values_of(pc.equal(whole.cast(pa.decimal256(76, array.type.scale)), wide))
    values = values_of(whole)
    low, high = _limits(dtype)
    blame(np.flatnonzero(~same | (values < low) | (values > high)), lambda place: _misfit(array[place], dtype))
    return values.astype(dtype)


def _limits(dtype: np.dtype[Any]) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def _misfit(value: object, dtype: np.dtype[Any]) -> str:
    return f"{value}, which does not fit {dtype}"
