import paddle.nn.functional as F

from tests.ops.harness import case
from tests.ops.images import image, layout


def _window(c, count):
    kernel = c.sizes(count, 2, 4)
    halves = [size // 2 for size in kernel]
    padding = c.pick([c.int(0, half) for half in halves], [c.int(0, half) for half in halves for _ in "ab"], "SAME")
    return {"kernel_size": kernel, "stride": c.sizes(count, 1, 3), "padding": padding, "ceil_mode": c.flag()}


@case("pool2d pool3d pd_op.pool2d pd_op.pool3d", seeds=4)
def test_sliding(c):
    results = []
    for count, largest, mean in [(2, F.max_pool2d, F.avg_pool2d), (3, F.max_pool3d, F.avg_pool3d)]:
        for open_sizes in (False, True):
            last = c.flag()
            x, name = image(c, 3, c.sizes(count, 5, 9), last, open_sizes), layout(count, last)
            results.append(largest(x, data_format=name, **_window(c, count)))
            results += [mean(x, exclusive=flag, data_format=name, **_window(c, count)) for flag in (False, True)]
    return results


@case("pool2d pd_op.pool2d")
def test_windows_that_overhang(c):
    x = image(c, 2, [5, 6])
    return [
        F.max_pool2d(x, 2, 3, 1, ceil_mode=True),
        F.avg_pool2d(x, 2, 3, 1, ceil_mode=True),
        F.avg_pool2d(x, 2, 3, 1, ceil_mode=True, exclusive=False),
        F.avg_pool2d(x, 7, 3),
        F.max_pool2d(x, 7, 7),
        F.avg_pool2d(image(c, 2, [2, 6], open_sizes=True), [3, 2]),
        F.max_pool2d(x, 3, 1, 2),
        F.avg_pool2d(x, 2, divisor_override=3),
        F.max_pool1d(c.input([-1, 2, 9]), 3, 2, 1),
    ]


@case("pool2d pool3d pd_op.pool2d pd_op.pool3d", seeds=2)
def test_adaptive_mean(c):
    results = []
    for open_sizes in (False, True):
        last = c.flag()
        x = image(c, 3, [6, c.int(5, 9)], last, open_sizes)
        for size in (1, [3, 1], [1, 4], c.sizes(2, 2, 11)):
            results.append(F.adaptive_avg_pool2d(x, size, layout(2, last)))
        results.append(F.adaptive_avg_pool3d(image(c, 2, c.sizes(3, 3, 6), False, open_sizes), c.sizes(3, 1, 4)))
    return results


@case("pool2d")
def test_attributes_that_the_api_does_not_set(c):
    x = image(c, 3, [7, 6], open_sizes=True)
    return [
        c.op("pool2d", {"X": x}, pooling_type=kind, ksize=[3, 4], **more)
        for kind in ("max", "avg")
        for more in ({}, {"global_pooling": True, "paddings": [1, 1]})
    ]


@case("lp_pool2d pd_op.lp_pool2d")
def test_lp(c):
    x = c.input([-1, 2, 7, 8], low=0.1)
    return [F.lp_pool2d(x, power, 3, 2, 1, ceil_mode=c.flag()) for power in (1.0, 2.0, 2.5, float("inf"))]


@case("max_pool2d_with_index max_pool3d_with_index pd_op.max_pool2d_with_index pd_op.max_pool3d_with_index", seeds=2)
def test_with_index(c):
    results = []
    for count, sliding, adaptive in [
        (2, F.max_pool2d, F.adaptive_max_pool2d),
        (3, F.max_pool3d, F.adaptive_max_pool3d),
    ]:
        values = c.array([-1, 2, *c.sizes(count, 5, 8)], "int32").astype("float32")  # With ties.
        x = c.feed(values, c.pick(None, [-1, 2] + [-1] * count))
        results.append(sliding(x, 3, c.sizes(count, 1, 2), c.int(0, 1), return_mask=True, ceil_mode=c.flag()))
        results.append(adaptive(x, c.sizes(count, 1, 5), return_mask=True))
    return results


@case("fractional_max_pool2d fractional_max_pool3d pd_op.fractional_max_pool2d pd_op.fractional_max_pool3d")
def test_fractional(c):
    return [
        function(image(c, 2, c.sizes(count, 7, 11)), c.sizes(count, 2, 5), kernel, c.float(0.1, 0.9), return_mask=True)
        for count, function in [(2, F.fractional_max_pool2d), (3, F.fractional_max_pool3d)]
        for kernel in (None, 2)
    ]


@case("unpool unpool3d pd_op.unpool pd_op.unpool3d")
def test_unpool(c):
    flat = F.max_pool2d(image(c, 2, [7, 6]), 2, return_mask=True)
    solid = F.max_pool3d(image(c, 2, [4, 4, 6]), 2, return_mask=True)
    return [F.max_unpool2d(*flat, 2, output_size=[7, 6]), F.max_unpool3d(*solid, 2)]
