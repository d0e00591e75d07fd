"""Paddle 3.3 moved some functions into C++, where they build only PIR. These append the legacy op, as they used to."""

import contextlib
import functools
from unittest import mock

import paddle
from paddle.base.framework import convert_np_dtype_to_dtype_

_UNARY = (
    "abs acos acosh asin atanh ceil cos cosh exp expm1 floor log log1p log2 log10 rsqrt sigmoid sign sin sinh sqrt tanh"
)


def _append(op_type, inputs, dtype, output="Out", /, **attrs):
    block = paddle.static.default_main_program().current_block()
    result = block.create_var(name=paddle.utils.unique_name.generate(op_type), dtype=dtype)
    block.append_op(type=op_type, inputs=inputs, outputs={output: result}, attrs=attrs)
    return result


def _listed(value):
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _plain(op_type, dtype, x, y=None, name=None, out=None):
    return _append(op_type, {"X": x} if y is None else {"X": x, "Y": y}, dtype or x.dtype)


def _reduce(op_type, x, axis=None, keepdim=False, name=None, dtype=None):
    attrs = {"dim": _listed(axis), "keep_dim": keepdim, "reduce_all": not _listed(axis)}
    if dtype is not None:
        dtype = convert_np_dtype_to_dtype_(dtype) if isinstance(dtype, str) else dtype
        attrs |= {"in_dtype": x.dtype, "out_dtype": dtype}
    return _append(op_type, {"X": x}, x.dtype if dtype is None else dtype, **attrs)


def _sum(x, axis=None, dtype=None, keepdim=False, name=None):
    small = paddle.base.data_feeder.convert_dtype(x.dtype) in ("bool", "int32")
    return _reduce("reduce_sum", x, axis, keepdim, dtype="int64" if dtype is None and small else dtype)


def _arg(op_type, x, axis=None, keepdim=False, dtype="int64", name=None):
    attrs = {"axis": axis or 0, "keepdims": keepdim, "flatten": axis is None}
    return _append(op_type, {"X": x}, dtype, dtype=convert_np_dtype_to_dtype_(dtype), **attrs)


def _triangle(lower, x, diagonal=0, name=None):
    return _append("tril_triu", {"X": x}, x.dtype, diagonal=diagonal, lower=lower)


def _index_put(x, indices, value, accumulate=False, name=None):
    return _append(
        "index_put", {"x": x, "indices": list(indices), "value": value}, x.dtype, "out", accumulate=accumulate
    )


def _roll(x, shifts, axis=None, name=None):
    if isinstance(shifts, paddle.static.Variable):
        return _append("roll", {"X": x, "ShiftsTensor": shifts}, x.dtype, axis=_listed(axis))
    return _append("roll", {"X": x}, x.dtype, shifts=_listed(shifts), axis=_listed(axis))


_FUNCTIONS = {
    **{name: functools.partial(_plain, name, None) for name in [*_UNARY.split(), "bmm", "dot"]},
    **{name: functools.partial(_plain, f"{name}_v2", "bool") for name in ("isnan", "isinf", "isfinite")},
    **{f"logical_{name}": functools.partial(_plain, f"logical_{name}", "bool") for name in ("and", "or", "xor", "not")},
    **{name: functools.partial(_reduce, f"reduce_{name}") for name in ("all", "any", "amax", "amin")},
    "greater_than": functools.partial(_plain, "greater_than", "bool"),
    "multiply": functools.partial(_plain, "elementwise_mul", None),
    "maximum": functools.partial(_plain, "elementwise_max", None),
    "minimum": functools.partial(_plain, "elementwise_min", None),
    "argmax": functools.partial(_arg, "arg_max"),
    "argmin": functools.partial(_arg, "arg_min"),
    "tril": functools.partial(_triangle, True),
    "triu": functools.partial(_triangle, False),
    "sum": _sum,
    "roll": _roll,
    "index_put": _index_put,
    "matmul": lambda x, y, transpose_x=False, transpose_y=False, name=None: _append(
        "matmul_v2", {"X": x, "Y": y}, x.dtype, trans_x=transpose_x, trans_y=transpose_y
    ),
    "diagonal": lambda x, offset=0, axis1=0, axis2=1: _append(
        "diagonal", {"Input": x}, x.dtype, offset=offset, axis1=axis1, axis2=axis2
    ),
    "isclose": lambda x, y, rtol=1e-5, atol=1e-8, equal_nan=False: _append(
        "isclose", {"Input": x, "Other": y}, "bool", rtol=str(rtol), atol=str(atol), equal_nan=equal_nan
    ),
    "logsumexp": lambda x, axis=None, keepdim=False: _append(
        "logsumexp", {"X": x}, x.dtype, axis=_listed(axis), keepdim=keepdim, reduce_all=axis is None
    ),
    "expand_as": lambda x, y: _append("expand_as_v2", {"X": x, "Y": y}, x.dtype, target_shape=y.shape),
    "round": lambda x, decimals=0: _append("round", {"X": x}, x.dtype, decimals=decimals),
    "gelu": lambda x, approximate=False, name=None: _append("gelu", {"X": x}, x.dtype, approximate=approximate),
    "softplus": lambda x, beta=1.0, threshold=20.0, name=None: _append(
        "softplus", {"X": x}, x.dtype, beta=float(beta), threshold=float(threshold)
    ),
}


@contextlib.contextmanager
def legacy_api():
    """Also as methods of a variable."""
    methods = {name: functools.partialmethod(function) for name, function in _FUNCTIONS.items()}
    with (
        paddle.pir_utils.OldIrGuard(),
        mock.patch.multiple(paddle._C_ops, **_FUNCTIONS),
        mock.patch.multiple(paddle.static.Variable, create=True, **methods),
    ):
        yield
