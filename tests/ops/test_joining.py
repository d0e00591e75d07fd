import numpy as np
import paddle

from tests.ops.harness import both, case


@case(both("concat stack split unbind unstack") + " pd_op.split_with_num builtin.split")
def test_within_rows(c):
    x, y, open_ended = c.input([-1, 6, 2]), c.input([-1, 3, 2]), c.feed(c.array([-1, 6]), [-1, -1])
    two = paddle.shape(open_ended)[1] - 4
    return [
        [paddle.concat([x, y, x], 1), paddle.concat([x > 0, x < 1], -1), paddle.concat([x], 1)],
        [paddle.concat([x, y], paddle.full([1], 1, "int32")), paddle.concat([x, x[:, :0]], 1)],
        [paddle.stack([x, x * 2], axis) for axis in (1, 3, -1, -2)],
        [x.split(3, 1), x.split([1, -1, 2], 1), x.split(2, -1), x.split([two, -1], 1), x.split([0, 6], 1)],
        [open_ended.split(2, 1), open_ended.split([-1, 2], 1), x.unbind(-1), paddle.unstack(y, 1)],
    ]


@case(both("concat stack split unbind"))
def test_across_rows(c):
    x, fixed = c.input([-1, 3]), c.input([2, 3])
    return [
        [paddle.concat([x, fixed]), paddle.stack([x, x]), paddle.stack([x.sum(), x.max()]), fixed.unbind()],
        [fixed.split([1, 1]), paddle.shape(x).split([1, 1]), c.weight(c.array([4, 2])).split([1, 3])],
    ]


@case("concat split")
def test_sequences(c):
    x, y = c.feed(c.array([5, 4]), lod=[[0, 2, 5]]), c.feed(c.array([3, 4]), lod=[[0, 0, 1, 3]])
    return [paddle.concat([x, y, x]), paddle.concat([x, x], 1), x.split(2, 1)]


@case(both("flip reverse roll"))
def test_reordering(c):
    x = c.input([-1, 4, -1])
    return [
        [x.flip([1]), x.flip([-1, 1]), paddle._C_ops.reverse(x, [2]) if c.pir else c.op("reverse", {"X": x}, axis=[2])],
        [x.roll(c.int(-9, 9), 1), x.roll([c.int(-9, 9), 0], [2, 1]), x.roll(paddle.shape(x)[2:] - 1, 1)],
    ]


@case(both("flip roll"))
def test_reordering_rows(c):
    x = c.input([-1, 3])
    return [x.flip([0]), x.roll(1, 0), x.roll(2)]


@case("pd_op.repeat_interleave pd_op.repeat_interleave_with_tensor_index")
def test_repeat_interleave(c):
    x, counts = c.input([-1, 4, -1]), c.weight(np.int64([2, 0, 1, 3]))
    return [
        [x.repeat_interleave(2, 1), x.repeat_interleave(3, -1), x.repeat_interleave(counts, 1)],
        [x.repeat_interleave(2), x.repeat_interleave(c.input([-1], "int32", 0, 3), 0)],
    ]
