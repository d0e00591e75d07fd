import numpy as np
import paddle
import pytest

import batchinfer
from tests.ops.exporting import record
from tests.ops.harness import EXECUTORS, case, saved

BASIC = (paddle.add, paddle.subtract, paddle.multiply, paddle.maximum, paddle.minimum)
LEGACY = ["add", "sub", "mul", "div", "max", "min", "mod", "pow"]


def nonzero(c, shape, dtype, high):
    return c.feed(c.array(shape, dtype, 1, high) * np.where(c.array(shape, "bool"), 1, -1).astype(dtype))


@case(
    "elementwise_add elementwise_sub elementwise_mul elementwise_div elementwise_max elementwise_min elementwise_pow "
    "pd_op.add pd_op.subtract pd_op.multiply pd_op.divide pd_op.maximum pd_op.minimum pd_op.elementwise_pow"
)
def test_broadcasting(c):
    x = c.input([-1, 3, 4], low=0.5)
    others = [c.input([-1, 1, 4], low=0.5), c.weight(c.array([3, 1], low=0.5)), c.weight(c.array([], low=0.5))]
    return [[f(x, y), f(y, x)] for f in (*BASIC, paddle.divide, paddle.pow) for y in others]


@case("elementwise_add pd_op.add")
def test_element_types(c):
    pairs = [[c.input([-1, 5], dtype, -(2**14), 2**14) for _ in range(2)] for dtype in ("int32", "float64")]
    hashed = [c.input([-1, 5], "int64", -(2**62), 2**62) for _ in range(2)]
    powers = [c.input([-1, 5], "int64", -9, 9), c.input([-1, 5], "int64", 0, 9)]
    mixed = c.input([-1, 5], "float32") + c.input([-1, 5], "float64")
    return [[f(*pair) for f in BASIC for pair in (*pairs, hashed)], paddle.pow(*powers), mixed, powers[0] / 4]


@case("pd_op.add")
def test_float16(c):
    x, y = c.input([-1, 3, 4]).round().astype("float16"), c.weight(c.array([4, 4]).round()).astype("float16")
    moved = [paddle.concat([x, x], 1), x.transpose([0, 2, 1]), x[:, 1:], x.tile([1, 2, 1]), y]
    return [moved, paddle.scale(x, 0.5, 1.0), x > y[0], x.astype("float32") + 1 + y[1]]


@case("pd_op.add pd_op.multiply")
def test_small_types(c):
    pixels, masks = [c.input([-1, 5], "uint8", 0, 255) for _ in "xy"], [c.input([-1, 5], "bool") for _ in "xy"]
    return [paddle.add(*pixels), paddle.add(*masks), paddle.multiply(*masks)]


@case(" ".join(f"elementwise_{name}" for name in LEGACY))
def test_legacy_axis(c):
    x = c.input([-1, 3, 4, 2], low=0.5)
    operands = [(c.weight(c.array(shape, low=0.5)), axis) for shape, axis in (([3], 1), ([3, 4], 1), ([4, 1], 2))]
    operands += [(c.input([-1, 3], low=0.5), 0), (c.input([-1], low=0.5), 0)]
    return [
        [c.op(op_type, {"X": x, "Y": y}, axis=axis), c.op(op_type, {"X": y, "Y": x}, axis=axis)]
        for op_type in (f"elementwise_{name}" for name in LEGACY)
        for y, axis in [c.pick(*operands), c.pick(*operands)]
    ]


@case("elementwise_floordiv elementwise_mod pd_op.floor_divide pd_op.remainder")
def test_division_with_remainder(c):
    limits = {"int32": 2**30, "int64": 2**62, "float32": 1e5, "float64": 1e9}
    pairs = [(c.input([-1, 8], dtype, -high, high), nonzero(c, [-1, 8], dtype, 9)) for dtype, high in limits.items()]
    size = paddle.shape(pairs[0][0] * 2)[0]
    small = (pairs[2][0] > 0).astype("int64") * 12 - 7
    return [
        [[paddle.floor_divide(x, y), paddle.remainder(x, y)] for x, y in pairs],
        [pairs[1][0] % 1_000_003, small // 2, small % 3, small // -3, small % -2],
        [size // 2, size % 2, (size - 9) // 4, (7 - size % 7) % 7, -size % 5],
    ]


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("function", [paddle.floor_divide, paddle.remainder])
def test_integer_division_by_zero_is_an_error(function, executor, tmp_path):
    feeds = saved(record(lambda c: function(*(c.input([-1], "int64", 1, 9) for _ in "xy")), True, 0), tmp_path)
    with pytest.raises(batchinfer.InputError):
        batchinfer.load(tmp_path, executor=executor).predict(feeds | {"x1": feeds["x1"] * 0})


@case(
    "elementwise_fmax elementwise_fmin elementwise_heaviside atan2 lerp "
    "pd_op.fmax pd_op.fmin pd_op.heaviside pd_op.atan2 pd_op.lerp"
)
def test_other_pairs(c):
    x, y = c.feed(np.float32([[np.nan, 1, np.nan, 0, -2]])), c.feed(np.float32([[3, np.nan, np.nan, 0.5, -1]]))
    a, b = c.input([1, 5]), c.input([1, 1])
    angle = paddle.atan2(a, a * b) if c.pir else c.op("atan2", {"X1": a, "X2": a * b})
    return [
        [paddle.fmax(x, y), paddle.fmin(x, y), paddle.maximum(x, y), paddle.minimum(x, y)],
        [paddle.heaviside(a.round(), b), angle, paddle.lerp(a, b, a)],
    ]


@case("pd_op.copysign pd_op.nextafter pd_op.trunc_divide")
def test_signs(c):
    x, y = c.input([-1, 5], low=-9, high=9), c.input([-1, 5], low=0.5)
    whole = [c.input([-1, 5], "int64", -20, 20), nonzero(c, [-1, 5], "int64", 5)]
    truncated = [paddle.divide(*pair, rounding_mode="trunc") for pair in ((x, y), whole)]
    return [paddle.copysign(y, x), (paddle.nextafter(x, y) - x) * 1e7, truncated]


@case("copysign nextafter trunc_divide")
def test_legacy_signs(c):
    x, y = c.input([-1, 5], low=-9, high=9), c.input([-1, 5], low=0.5)
    return [c.op(op_type, {"x": x, "y": y}, "out") for op_type in ("copysign", "nextafter", "trunc_divide")]


@case("scale pow clip sum pd_op.scale pd_op.pow pd_op.clip pd_op.add_n")
def test_with_numbers(c):
    x, whole, positive = c.input([-1, 5]), c.input([-1, 5], "int64", -(2**60), 2**60), c.input([-1, 5], low=0.1)
    small, double = c.input([-1, 5], "int32", -9, 9), c.input([-1, 5], "float64")
    factor, low, high = (c.weight(np.float32([value])) for value in (c.float(-2, 2), -0.5, 0.7))
    return [
        [paddle.scale(v, c.float(-3, 3), c.float(-3, 3), after) for v in (x, small, double) for after in (True, False)],
        [paddle.scale(x, factor, 0.5), paddle.scale(x), whole + 1, 1 - whole, whole * 3, double * 0.1, -x],
        [paddle.pow(positive, y) for y in (0, 1, 2, 3, 0.5, -0.5, -1, c.float(-2, 2))],
        [paddle.pow(x, 3), paddle.pow(x, 4.0), paddle.pow(small, 2), paddle.pow(small, 3), 2**x],
        [paddle.clip(x, -1, 0.5), paddle.clip(x, min=0), paddle.clip(x, max=0), paddle.clip(x, low, high)],
        [paddle.clip(small, -3, 4), paddle.clip(small, min=0), paddle.clip(whole, min=5), paddle.clip(double, max=0.1)],
        [paddle.add_n([x, positive, x]), paddle.add_n([whole, whole]), paddle.add_n([x])],
    ]


@case("scale pow clip")
def test_legacy_defaults_and_tensors(c):
    x, number = c.input([-1, 5], low=0.1), c.input([1], low=0.5, high=1)
    return [
        [c.op("scale", {"X": x}), c.op("scale", {"X": x}, scale=2.0, bias=1.0), c.op("pow", {"X": x})],
        [c.op("scale", {"X": x, "ScaleTensor": number}, scale=9.0), c.op("pow", {"X": x, "FactorTensor": number})],
        c.op("clip", {"X": x, "Max": number}, min=0.3, max=9.0),
    ]
