import numpy as np
import paddle

from tests.ops.harness import both, case


@case("arg_max arg_min pd_op.argmax pd_op.argmin")
def test_arg_extremes(c):
    x, ties, hashed = c.input([-1, 3, -1]), c.input([-1, 40, 20]).round(), c.input([-1, 9], "int64", 2**60, 2**60 + 9)
    return [
        [f(x, 1, c.flag()), f(x, -1, c.flag(), "int32"), f(ties, 1), f(ties, 2), f(hashed, 1)]
        for f in (paddle.argmax, paddle.argmin)
    ]


@case("arg_max top_k_v2 argsort pd_op.argmax pd_op.topk pd_op.argsort")
def test_across_rows(c):
    x, k = c.input([3, 5]), c.feed(np.int32([2]), [1])
    return [
        [x.argmax(), x.argmin(keepdim=True), x.argmax(0), x.sum().argmax(), x.topk(2, 0), x.topk(k), x.argsort(0)],
        [x.sum().topk(1), x.sum().argsort()],
    ]


@case("top_k_v2 pd_op.topk " + both("argsort kthvalue mode"))
def test_sorting(c):
    x, ties, hashed = c.input([-1, 6, -1]), c.input([-1, 40]).round(), c.input([-1, 9], "int64", -(2**60), 2**60)
    holes = c.feed(np.float32([[2, np.nan, -1, np.inf, 0, np.nan, np.inf]] * c.batch))
    return [
        [x.topk(c.int(1, 6), 1, c.flag()), x.topk(2), hashed.topk(3), x.kthvalue(c.int(1, 6), 1, c.flag())],
        [
            [v.argsort(1, down, stable=True), v.sort(1, down)]
            for v in (x, ties, hashed, holes)
            for down in (True, False)
        ],
        [paddle.mode(ties[:, :9], 1, c.flag()), paddle.mode(x.round(), 1)],
    ]


@case("top_k top_k_v2 argsort")
def test_legacy_defaults(c):
    x = c.input([-1, 3, 5])
    return [c.op(op_type, {"X": x}, "Out Indices") for op_type in ("top_k", "top_k_v2", "argsort")]


@case("pd_op.median pd_op.nanmedian")
def test_median(c):
    x, holes = c.input([-1, 4, 5]), c.feed(np.float32([[2, np.nan, -1, 5, 0], [np.nan] * 5, [3, 1, 2, 5, 4]]))
    return [
        [f(x, 1), f(x, 2, True), f(x, 1, mode="min"), f(holes, 1), f(holes, 1, mode="min")]
        for f in (paddle.median, paddle.nanmedian)
    ] + [paddle.nanmedian(x, [1, 2], True), paddle.quantile(x, 0.3, 1), paddle.median(x)]


@case(both("searchsorted"))
def test_search(c):
    edges, values = c.weight(np.float32([-1, 0, 0, 1])), c.input([-1, 6]).round()
    own_edges = c.input([-1, 5]).round().sort()
    return [
        [paddle.searchsorted(sorted_, values, c.flag(), right) for sorted_ in (edges, own_edges)]
        + [paddle.bucketize(values, edges, right=right)]
        for right in (True, False)
    ]


@case(both("cumsum cumprod logcumsumexp cummax cummin"))
def test_scans(c):
    x, hashed, ties = c.input([-1, 4, -1]), c.input([-1, 4], "int64", 0, 2**60), c.input([-1, 9]).round()

    def directed(name, **attrs):
        flags = {"exclusive": c.flag(), "reverse": c.flag()}
        if c.pir:
            return getattr(paddle._C_ops, name)(x, *attrs.values(), *flags.values())
        return c.op(name, {"X": x}, **attrs, **flags)

    return [
        [x.cumsum(1), x.cumsum(-1), hashed.cumsum(1), (x > 0).cumsum(1, "int32"), x.cumprod(1), x.logcumsumexp(2)],
        [directed("cumsum", axis=1, flatten=False), directed("cumprod", dim=2)],
        [directed("logcumsumexp", axis=1, flatten=False).exp(), paddle.cummax(ties, 1), paddle.cummin(x, -1, "int32")],
    ]


@case(both("cumsum cumprod cummax"))
def test_scans_across_rows(c):
    x = c.input([-1, 3])
    return [x.cumsum(), x.cumsum(0), x.cumprod(0), x.logcumsumexp(), paddle.cummax(x), x.sum().cumsum(0)]


@case(both("unique unique_consecutive bincount histogram"))
def test_counting(c):
    ids, rows, x = c.input([12], "int64", 0, 5), c.input([9, 2], "int32", 0, 1), c.input([12])
    return [
        [paddle.unique(ids + 2**24, True, True, True), paddle.unique(x.round()), paddle.unique(rows, dtype="int32")],
        [paddle.unique(rows, True, True, True, axis=0), paddle.unique(rows.T, True, axis=1, dtype="int32")],
        [paddle.unique_consecutive(ids // 3, True, True), paddle.unique_consecutive(rows, True, True, axis=0)],
        [paddle.bincount(ids), paddle.bincount(ids, x, 9), paddle.histogram(x, 4), paddle.histogram(ids, 3, 1, 4)],
        paddle.histogram(x, 3, -1, 1, weight=x * x, density=True),
    ]
