import paddle
import paddle.nn.functional as F

from tests.ops.harness import case
from tests.ops.images import image


def _sampled(c, x, grid, mode, padding, corners):
    attrs = {"mode": mode, "padding_mode": padding, "align_corners": corners}
    return F.grid_sample(x, grid, **attrs) if c.pir else c.op("grid_sampler", {"X": x, "Grid": grid}, "Output", **attrs)


@case("grid_sampler pd_op.grid_sample")
def test_grid_sample(c):
    results = []
    for count in (2, 3):
        x, grid = image(c, 2, c.sizes(count, 3, 6), False, c.flag()), c.input([-1, *c.sizes(count), count])
        for mode in ("bilinear", "nearest"):
            results += [_sampled(c, x, grid, mode, padding, c.flag()) for padding in ("zeros", "border", "reflection")]
    return results


@case("affine_grid pd_op.affine_grid")
def test_affine_grid(c):
    flat, solid, x = c.input([-1, 2, 3]), c.input([-1, 3, 4]), image(c, 1, [3, 4], open_sizes=True)
    return [
        [
            F.affine_grid(flat, [c.batch, 1, 4, 5], corners),
            F.affine_grid(solid, [c.batch, 1, 2, 3, 4], corners),
            F.affine_grid(flat, paddle.shape(x).astype("int32"), corners),
        ]
        for corners in (False, True)
    ]


@case("deformable_conv deformable_conv_v1 pd_op.deformable_conv", seeds=2)
def test_deformable_conv(c):
    results = []
    for masked in (False, True):
        parts, groups, kernel, sizes = c.int(1, 2), c.int(1, 2), c.sizes(2, 1, 3), c.sizes(2, 6, 8)
        strides, paddings, dilations = c.sizes(2, 1, 2), c.sizes(2, 0, 1), c.sizes(2, 1, 2)
        counts = [(sizes[i] + 2 * paddings[i] - dilations[i] * (kernel[i] - 1) - 1) // strides[i] + 1 for i in (0, 1)]
        taps, open_sizes = parts * kernel[0] * kernel[1], c.flag()
        x, offset = image(c, 4, sizes, False, open_sizes), image(c, 2 * taps, counts, False, open_sizes)
        mask = image(c, taps, counts, False, open_sizes) if masked else None
        w = c.weight(c.array([6, 4 // groups, *kernel], low=-0.3, high=0.3))
        results.append(
            paddle.vision.ops.deform_conv2d(x, offset, w, None, strides, paddings, dilations, parts, groups, mask)
        )
    return results
