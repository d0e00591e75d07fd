import numpy as np
import paddle

from tests.ops.harness import both, case

COMPARISONS = "equal not_equal less_than less_equal greater_than greater_equal"
LOGICAL = "logical_and logical_or logical_xor"
BITWISE = "bitwise_and bitwise_or bitwise_xor"
SPECIAL = np.float32([[np.nan, np.inf, -np.inf, 0, 1.5, -3e38]])


@case(both(COMPARISONS))
def test_comparisons(c):
    pairs = [[c.input(shape, dtype) for shape in ([-1, 3, 4], [-1, 1, 4])] for dtype in ("bool", "int32", "float32")]
    pairs.append([c.input([-1, 6], "int64", 2**60, 2**60 + 2) for _ in "xy"])
    return [getattr(paddle, name)(*pair) for name in COMPARISONS.split() for pair in pairs]


@case(both(COMPARISONS))
def test_comparisons_with_nan(c):
    x, y = c.feed(SPECIAL), c.feed(SPECIAL[:, ::-1])
    return [getattr(paddle, name)(x, other) for name in COMPARISONS.split() for other in (x, y)]


@case(both(f"{LOGICAL} logical_not {BITWISE} bitwise_not"))
def test_logical_and_bitwise(c):
    def pair(dtype, *limits):
        return c.input([-1, 6], dtype, *limits), c.input([-1, 1], dtype, *limits)

    truths = [pair("bool"), pair("int32", -1, 1), [paddle.nn.functional.relu(x) for x in pair("float32", -1, 1)]]
    bits = [truths[0], pair("uint8", 0, 255), pair("int16", -999, 999), pair("int64", -(2**62), 2**62)]
    return [
        [getattr(paddle, name)(*operands) for name in LOGICAL.split() for operands in truths],
        [getattr(paddle, name)(*operands) for name in BITWISE.split() for operands in bits],
        [[paddle.logical_not(x) for x, _ in truths], [paddle.bitwise_not(x) for x, _ in bits]],
    ]


@case(both("bitwise_left_shift bitwise_right_shift"))
def test_shifts(c):
    pairs = [(c.input([-1, 8], dtype, -100, 100), c.input([-1, 8], dtype, 0, 9)) for dtype in ("int8", "int64")]
    shifts = (paddle.bitwise_left_shift, paddle.bitwise_right_shift)
    return [shift(*pair, arithmetic) for shift in shifts for pair in pairs for arithmetic in (True, False)]


@case("isnan_v2 isinf_v2 isfinite_v2 pd_op.isnan pd_op.isinf pd_op.isfinite")
def test_special_values(c):
    values = [c.feed(SPECIAL), c.feed(SPECIAL.astype("float64")), c.input([1, 3], "int64")]
    return [[paddle.isnan(x), paddle.isinf(x), paddle.isfinite(x)] for x in values] + [paddle.nan_to_num(values[0])]


@case(both("isclose allclose equal_all"))
def test_closeness(c):
    x, special = c.input([-1, 8]), c.feed(SPECIAL)
    near = x + c.input([-1, 8], low=-0.2, high=0.2)
    return [
        [paddle.isclose(x, near, 0.05, 0.03), paddle.allclose(x, near), paddle.allclose(x, near, atol=0.3)],
        [paddle.isclose(special, special, equal_nan=nan) for nan in (True, False)],
        [paddle.equal_all(x, other) for other in (x * 1, near, x[:1], x.flatten())],
    ]
