import paddle
import paddle.nn.functional as F

from tests.ops.harness import case
from tests.ops.images import image, layout


@case("pixel_shuffle pixel_unshuffle channel_shuffle pd_op.pixel_shuffle pd_op.pixel_unshuffle pd_op.channel_shuffle")
def test_shuffles(c):
    results = []
    for last in (False, True):
        x = image(c, 18, [6, 12], last, c.flag())
        results += [function(x, 3, layout(2, last)) for function in (F.pixel_shuffle, F.channel_shuffle)]
        results.append(F.pixel_unshuffle(image(c, 2, [6, 12], last), c.int(2, 3), layout(2, last)))
    return results


@case("shuffle_channel pd_op.shuffle_channel")
def test_old_channel_shuffle(c):
    x = image(c, 6, [2, 3])
    return paddle._C_ops.shuffle_channel(x, 2) if c.pir else c.op("shuffle_channel", {"X": x}, group=2)


@case("temporal_shift pd_op.temporal_shift")
def test_temporal_shift(c):
    c.batch = 6
    return [
        F.temporal_shift(image(c, 7, [2, 3], last), 3, c.float(0.15, 0.45), None, layout(2, last))
        for last in (False, True)
    ]


@case("unfold fold pd_op.unfold pd_op.fold", seeds=2)
def test_patches(c):
    sizes, (top, left) = c.sizes(2, 7, 10), c.sizes(2, 0, 2)
    options = {"kernel_sizes": c.sizes(2, 1, 3), "strides": c.sizes(2, 1, 3), "dilations": c.sizes(2, 1, 2)}
    patches = F.unfold(c.input([3, 2, *sizes]), paddings=[top, left], **options)
    return [
        F.fold(patches, sizes, paddings=[top, left], **options),
        F.unfold(image(c, 2, sizes, open_sizes=True), paddings=c.sizes(4, 0, 2), **options),
    ]


@case("im2sequence")
def test_im2sequence(c):
    x = image(c, 2, [4, 9], open_sizes=True)
    return [
        c.op("im2sequence", {"X": x}, kernels=[4, 1]),
        c.op("im2sequence", {"X": x}, kernels=[2, 3], strides=[2, 1], paddings=[1, 0, 2, 1]),
    ]
