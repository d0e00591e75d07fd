"""Computes ONNX ops in element types for which ONNX, or ONNX Runtime, does not have them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from batchinfer.compiler.value import Value

_COMPARISONS = {"Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_NOT_FOR_BOOL = _COMPARISONS | {"Abs", "Add", "Div", "Mod", "Mul", "Sign", "Sub", "TopK"}
_NOT_FOR_SMALL_INTEGERS = {
    *("ArgMax", "ArgMin", "Clip", "CumSum", "MatMul", "Max", "Min", "Neg", "Pow", "Relu", "Where"),
    *("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"),
}
_ONLY_IN_FLOAT32 = {"AveragePool", "Conv", "ConvTranspose", "GlobalAveragePool", "InstanceNormalization", "Resize"}
_GIVE_NO_VALUES = _COMPARISONS | {"ArgMax", "ArgMin"}


def wider_type(op_type: str, dtype: np.dtype[Any]) -> type | None:
    """The type to compute the op in, if its own will not do."""
    if op_type in _NOT_FOR_SMALL_INTEGERS and dtype.kind in "biu" and dtype.itemsize < 4:
        return np.int32
    if op_type in _NOT_FOR_BOOL and dtype.kind == "b":
        return np.int32
    return np.float32 if op_type in _ONLY_IN_FLOAT32 and dtype == np.float64 else None


def gives_values(op_type: str) -> bool:
    """Whether the op's first result has the type of its operands."""
    return op_type not in _GIVE_NO_VALUES


def _select(x: Value, positive: Value, otherwise: Value) -> Value:
    return x.g.op("Where", x > 0, positive, otherwise)


def _elu(x: Value, alpha: float = 1.0) -> Value:
    return _select(x, x, (x.g.op("Exp", x) - 1) * alpha)


def _gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        return x * 0.5 * (x.g.op("Tanh", (x + x * x * x * 0.044715) * (2 / np.pi) ** 0.5) + 1)
    return x * 0.5 * (x.g.op("Erf", x * 0.5**0.5) + 1)


def _hard_sigmoid(x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return x.g.op("Clip", x * alpha + beta, np.float64(0), np.float64(1))


IN_FLOAT64: dict[str, Callable[..., Value]] = {
    "Elu": _elu,
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6),
    "LeakyRelu": lambda x, alpha=0.01: _select(x, x, x * alpha),
    "PRelu": lambda x, slope: _select(x, x, x * slope),
}
"""Ops that ONNX Runtime has only for float32, spelled out in others."""

ON_HOST_IN_FLOAT64 = {"Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Erf", "Sinh", "Tan"}
"""Those that cannot be spelled out. The `Elementwise` kernel has them, by their names in lower case."""
