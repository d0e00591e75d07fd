import numpy as np
import paddle
import pytest

import batchinfer
from tests.ops.exporting import record
from tests.ops.harness import EXECUTORS, both, case, saved


def places(c, shape, size, dtype="int64"):
    return c.input(shape, dtype, -size, size - 1)


@case(both("gather index_select index_sample take_along_axis where multiplex masked_fill"))
def test_within_rows(c):
    x, flat, order = c.input([-1, 4, 3]), c.input([-1, 5], "int64", 0, 2**60), c.weight(np.int64([2, 0, 0, -1]))
    mask = c.input([-1, 4, 1], "bool")
    value = c.weight(np.float32(7))
    return [
        [paddle.gather(x, order, 1), paddle.gather(flat, order, -1), paddle.index_select(x, order, 2)],
        [paddle.gather(c.weight(c.array([6, 2])), places(c, [-1, 1], 6, "int32")), paddle.gather(x, order[1], 1)],
        [paddle.index_sample(flat, c.input([-1, 7], "int64", 0, 4)), paddle.take_along_axis(x, x.argsort(1), 1)],
        [paddle.take_along_axis(x, places(c, [-1, 6, 3], 4), 1, broadcast=False)],
        [paddle.take_along_axis(x, places(c, [-1, 2, 2], 3), 2, broadcast=False)],
        [paddle.where(mask, x, x * 2), paddle.where(mask, 1.0, x), paddle.where(flat > 2**59, flat, -flat)],
        paddle.multiplex([x, x * 2, x * 3], c.input([-1, 1], "int32", 0, 2)),
        paddle.masked_fill(x, mask, value)
        if c.pir
        else c.op("masked_fill", {"x": x, "mask": mask, "value": value}, "out"),
    ]


@case(both("gather gather_nd masked_select") + " where_index pd_op.nonzero")
def test_across_rows(c):
    x, mask = c.input([-1, 4, 3]), c.input([-1, 4, 1], "bool")
    return [
        [paddle.gather(x, places(c, [5], 2)), paddle.gather(x, c.feed(np.int64(1)))],
        [paddle.gather_nd(x, places(c, shape, 2)) for shape in ([5, 1], [2, 3, 2], [4, 3], [2], [2, 0])],
        [paddle.masked_select(x, x > 0), paddle.masked_select(x, mask), paddle.masked_select(x, x > 9)],
        [paddle.nonzero(x.round()), paddle.nonzero(mask, as_tuple=True), paddle.nonzero(x > 9)],
    ]


@case("pd_op.gather_nd")
def test_python_indexing(c):
    x, index = c.input([3, 4, 5]), c.input([6], "int64", 0, 2)
    return [
        [x[index], x[:, index], x[..., index], x[index, index], x[index, :, index], x[1:, index, ::2], x[[2, 0]]],
        [x[x > 0], x[x[:, 0, 0] > 0], x[x[..., 0] > 0], x[:, x[0, :, 0] > 0], x[index.reshape([2, 3])]],
        [paddle.take(x, index * 7), x[paddle.arange(3), index[:3]], x[index - 3]],
    ]


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize(
    "function",
    [
        lambda x, index: paddle.gather(x, index),
        lambda x, index: paddle.gather_nd(x, paddle.stack([index, index], 1)),
        lambda x, index: paddle.index_sample(x, index.reshape([3, 1])),
        lambda x, index: paddle.scatter(x, index, x),
    ],
    ids=["gather", "gather_nd", "index_sample", "scatter"],
)
def test_an_index_out_of_range_is_an_error(function, executor, tmp_path):
    feeds = saved(record(lambda c: function(c.input([3, 3]), c.input([3], "int64", 0, 2)), True, 0), tmp_path)
    with pytest.raises(batchinfer.InputError, match="index 3 is outside the range 0 to 2"):
        batchinfer.load(tmp_path, executor=executor).predict(feeds | {"x1": np.int64([0, 3, 1])})
