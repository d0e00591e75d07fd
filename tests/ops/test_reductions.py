import numpy as np
import paddle
import paddle.nn.functional as F

from tests.ops.harness import both, case

NAMES = ["sum", "mean", "max", "min", "amax", "amin", "prod", "all", "any"]
LEGACY = " ".join(f"reduce_{name}" for name in NAMES)
PIR = " ".join(f"pd_op.{name}" for name in NAMES)


def reductions(c, x, axes):
    operands = {name: x > 0 if name in ("all", "any") else x for name in NAMES}
    return [getattr(paddle, name)(operands[name], axis, keepdim=c.flag()) for name in NAMES for axis in axes]


@case(f"{LEGACY} {PIR}")
def test_within_rows(c):
    return reductions(c, c.input([-1, 3, -1, 2]), [1, -1, [1, 2], [3, -3]])


@case(f"{LEGACY} {PIR}")
def test_across_rows(c):
    x = c.input([-1, 3, 2])
    return [reductions(c, x, [None, 0, []]), reductions(c, x.max(), [None])]


@case("pd_op.sum pd_op.max pd_op.mean")
def test_arithmetic_after_a_reduction(c):
    """Engines fuse it into the reduction."""
    return [
        combine(reduce(c.input([-1, 4, 4]), axis, keepdim=keepdim), c.weight(c.array(shape, low=0.5)))
        for reduce, combine in ((paddle.sum, paddle.add), (paddle.max, paddle.multiply), (paddle.mean, paddle.divide))
        for axis, keepdim, shape in ((2, False, [4]), (2, True, [4, 1]), (1, True, [1]), (1, False, [1]))
    ]


@case("reduce_sum reduce_max pd_op.sum pd_op.max")
def test_element_types(c):
    hashed, small = c.input([-1, 4], "int64", -(2**60), 2**60), c.input([-1, 4], "int32", -9, 9)
    mask, double = c.input([-1, 4], "bool"), c.input([-1, 4], "float64")
    return [
        [f(x, 1) for f in (paddle.sum, paddle.max, paddle.min) for x in (hashed, small, double)],
        [paddle.sum(mask, 1), paddle.sum(small, 1, "float32"), paddle.prod(small, 1), paddle.mean(double, 1)],
        [paddle.mean(small, 1), paddle.any(small, 1), paddle.all(double, 1), paddle.prod(hashed, 1)],
    ]


@case("reduce_sum reduce_mean pd_op.sum pd_op.mean")
def test_empty_axes(c):
    x = c.feed(np.zeros([2, 0, 3], "float32"), [-1, -1, 3])
    return [[f(x, 1), f(x, 2)] for f in (paddle.sum, paddle.mean, paddle.prod)] + [(x > 0).any(1), (x > 0).all(1)]


@case("reduce_sum reduce_mean reduce_max mean frobenius_norm")
def test_legacy_defaults_and_tensors(c):
    x = c.input([-1, 3, 4])
    return [
        [c.op(op_type, {"X": x}) for op_type in ("reduce_sum", "reduce_mean", "reduce_max", "mean", "frobenius_norm")],
        [c.op("reduce_sum", {"X": x}, dim=[1], reduce_all=True), c.op("reduce_max", {"X": x}, dim=[])],
        c.op("reduce_sum", {"X": x}, dim=paddle.full([1], 2, "int64")),
        c.op("reduce_sum", {"X": x}, dim=[paddle.full([1], axis, "int32") for axis in (2, 1)]),
    ]


@case(both("logsumexp p_norm frobenius_norm renorm") + " pd_op.norm")
def test_norms(c):
    x, far = c.input([-1, 3, 4]), c.feed(np.float32([[200, 190], [-np.inf, -300]]))
    return [
        [paddle.logsumexp(x, axis, c.flag()) for axis in (None, 1, [1, 2])] + [paddle.logsumexp(far, 1)],
        [paddle.norm(x, p, c.pick(1, -1), c.flag()) for p in (0, 1, 2, 3, 0.5, np.inf, -np.inf)],
        [
            paddle.norm(x),
            paddle.norm(x, "fro", [1, 2]),
            paddle.norm(x, 3, keepdim=True),
            [F.normalize(x), F.cosine_similarity(x, x * x)] if c.pir else [],
        ],
        [paddle.renorm(x, 2, 1, 3.0), paddle._C_ops.norm(x, 1, 0.1, False)[0] if c.pir else []],
    ]


@case(both("dist clip_by_norm squared_l2_norm l1_norm reduce_as") + " pd_op.mean_all")
def test_whole_tensors(c):
    x, y = c.input([-1, 3, 4]), c.weight(c.array([3, 1]))
    names = ["squared_l2_norm", "l1_norm"]
    return [
        [paddle.dist(x, y, p) for p in (0, 1, 2, 3, np.inf)] + [paddle.reduce_as(x, y)],
        [paddle.nn.clip.clip_by_norm(x, limit) for limit in (1.0, 100.0)],
        [getattr(paddle._C_ops, name)(x) for name in (*names, "mean_all")]
        if c.pir
        else [c.op(name, {"X": x}) for name in names],
    ]


@case("pd_op.var pd_op.std pd_op.nansum")
def test_statistics(c):
    x, holes = c.input([-1, 3, 4]), c.feed(np.float32([[1, np.nan, 2], [np.nan] * 3]))
    return [
        [f(x, axis, c.flag(), c.flag()) for f in (paddle.var, paddle.std) for axis in (None, 1, [1, 2])],
        [f(x, [1], c.flag(), True, c.pick(0, 1)) for f in (paddle._C_ops.var, paddle._C_ops.std)],
        paddle._C_ops.nansum(holes, [1], paddle.base.core.DataType.UNDEFINED, False),
        [paddle.nansum(holes, 1), paddle.nansum(holes), paddle.nanmean(holes, 1), paddle.count_nonzero(x.round(), 1)],
    ]
