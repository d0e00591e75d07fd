import numpy as np
import paddle

from tests.ops.harness import both, case

ANYWHERE = "exp expm1 erf sin cos tan atan sinh cosh tanh asinh abs sign square floor ceil trunc"
POSITIVE = "log log2 log10 log1p sqrt rsqrt reciprocal"
INSIDE_ONE = "asin acos atanh erfinv"
SPECIAL = "lgamma digamma i0 i0e i1 i1e"


def applied(c, names, low, high):
    values = [c.input([-1, 16], dtype, low, high) for dtype in ("float32", "float64")]
    return [getattr(paddle, name)(x) for name in names.split() for x in values]


@case(both(f"{ANYWHERE} {POSITIVE} {INSIDE_ONE} acosh logit"))
def test_real_functions(c):
    chance = c.input([-1, 16], low=0, high=1)
    return [
        [applied(c, ANYWHERE, -4, 4), applied(c, POSITIVE, 0.01, 50), applied(c, INSIDE_ONE, -0.99, 0.99)],
        [applied(c, "acosh", 1, 50), paddle.logit(chance), paddle.logit(chance, 0.2)],
    ]


@case(both("log1p expm1"))
def test_near_zero(c):
    x = c.feed(np.float32([[1e-10, -1e-7, 1e-4, -0.009, 0.011, 0.5]]))
    return [paddle.log1p(x) / x, paddle.expm1(x) / x]


@case(both(f"{SPECIAL} gammaln angle conj"))
def test_special_functions(c):
    return [applied(c, f"{SPECIAL} gammaln", 0.1, 40), applied(c, f"{SPECIAL} angle conj", -0.9, -0.1)]


@case("pd_op.exp pd_op.sqrt pd_op.log pd_op.abs pd_op.sign pd_op.square pd_op.floor pd_op.trunc")
def test_integers(c):
    x, signed = c.input([-1, 4], "int64", 1, 9), c.input([-1, 4], "int64", -(2**52), 2**52)
    return [
        [getattr(paddle, name)(x) for name in ("exp", "sqrt", "log", "sin", "square", "rsqrt", "log1p")],
        [getattr(paddle, name)(signed) for name in ("abs", "sign", "floor", "ceil", "trunc", "round")],
    ]


@case(both("round rint"))
def test_rounding(c):
    halves, x = c.feed(np.float32([[-2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5]])), c.input([1, 9], low=-99, high=99)
    nearest = paddle._C_ops.rint(halves) if c.pir else c.op("rint", {"x": halves}, "out")
    return [paddle.round(halves), nearest, paddle.round(x), paddle.round(x, 1), paddle.round(x, -1)]
