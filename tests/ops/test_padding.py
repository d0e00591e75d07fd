import numpy as np
import paddle.nn.functional as F

from tests.ops.harness import case
from tests.ops.images import image, layout


@case("pad3d pd_op.pad3d", seeds=2)
def test_modes(c):
    results = []
    for count in (1, 2, 3):
        last = c.flag()
        x = image(c, 2, c.sizes(count, 4, 6), last, c.flag())
        for mode in ("constant", "reflect", "replicate", "circular"):
            results.append(F.pad(x, c.sizes(2 * count, 0, 3), mode, 1.5, layout(count, last)))
    return results


@case("pad3d pd_op.pad3d")
def test_sides_from_a_tensor(c):
    sides = c.feed(np.array([1, 0, 2, 3], "int32"), [4])
    return [F.pad(image(c, 2, [4, 5]), sides, mode) for mode in ("constant", "reflect")]


@case("pad pd_op.pad")
def test_every_axis(c):
    return [
        F.pad(c.input([-1, 3, -1]), [0, 0, *c.sizes(4, 0, 2)], value=-0.5),
        F.pad(c.input([-1, 3], "int64"), [1, 2, 0, 1], value=7.0),
    ]
