import paddle.nn.functional as F

from tests.ops.harness import case
from tests.ops.images import image, layout


def _padding(c, count):
    return c.pick(c.sizes(count, 0, 2), c.sizes(2 * count, 0, 2), "SAME", "VALID")


def _convolved(c, function, count, groups, depth, open_sizes):
    last = c.flag()
    x = image(c, groups * depth, c.sizes(count, 7, 10), last, open_sizes)
    w = c.weight(c.array([groups * c.int(1, 2), depth, *c.sizes(count, 1, 3)], low=-1, high=1))
    options = {"stride": c.sizes(count, 1, 3), "padding": _padding(c, count), "dilation": c.sizes(count, 1, 2)}
    return function(x, w, groups=groups, data_format=layout(count, last), **options)


@case("conv2d conv3d depthwise_conv2d pd_op.conv2d pd_op.conv3d pd_op.depthwise_conv2d", seeds=3)
def test_conv(c):
    return [
        _convolved(c, function, count, groups, depth, open_sizes)
        for function, count, groups, depth in [
            (F.conv1d, 1, 1, 2),
            (F.conv2d, 2, 2, 2),
            (F.conv2d, 2, 3, 1),
            (F.conv3d, 3, 2, 2),
        ]
        for open_sizes in (False, True)
    ]


@case("conv2d")
def test_conv_defaults(c):
    return c.op("conv2d", {"Input": c.input([-1, 2, 5, 5]), "Filter": c.weight(c.array([3, 2, 2, 3]))}, "Output")


def _transposed(c, function, count, groups, depth, open_sizes):
    last, strides = c.flag(), c.sizes(count, 1, 3)
    x = image(c, groups * depth, c.sizes(count, 5, 7), last, open_sizes)
    w = c.weight(c.array([groups * depth, depth, *c.sizes(count, 1, 3)], low=-1, high=1))
    options = {"stride": strides, "padding": _padding(c, count), "dilation": c.sizes(count, 1, 2)}
    extra = [c.int(0, stride - 1) for stride in strides]
    return function(x, w, groups=groups, output_padding=extra, data_format=layout(count, last), **options)


@case(
    "conv2d_transpose conv3d_transpose depthwise_conv2d_transpose "
    "pd_op.conv2d_transpose pd_op.conv3d_transpose pd_op.depthwise_conv2d_transpose",
    seeds=3,
)
def test_conv_transpose(c):
    kinds = [(F.conv2d_transpose, 2, 2, 2), (F.conv2d_transpose, 2, 3, 1), (F.conv3d_transpose, 3, 1, 2)]
    return [_transposed(c, *kind, open_sizes) for kind in kinds for open_sizes in (False, True)]


@case("conv2d_transpose pd_op.conv2d_transpose")
def test_conv_transpose_to_a_size(c):
    w = c.weight(c.array([2, 3, 3, 3]))
    return [
        F.conv2d_transpose(image(c, 2, [4, 5], False, open_sizes), w, stride=3, padding=1, output_size=[12, 14])
        for open_sizes in (False, True)
    ] + [F.conv1d_transpose(c.input([-1, 2, 6]), c.weight(c.array([2, 3, 4])), stride=2, padding=1)]
