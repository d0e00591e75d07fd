import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

import batchinfer
from tests.ops.exporting import Recording, record
from tests.ops.harness import EXECUTORS, STORED, both, case, saved


@case("lookup_table_v2 one_hot_v2 pd_op.embedding pd_op.one_hot")
def test_embedding(c):
    table, ids, flat = c.weight(c.array([6, 3])), c.input([-1, -1], "int64", 0, 5), c.input([-1], "int32", 0, 5)
    zeroed = c.weight(c.array([6, 3]) * np.float32([[0], [1], [1], [1], [1], [1]]))
    return [
        [F.embedding(ids, table, padding) for padding in (None, 2, -1)],
        [F.embedding(flat, table), F.embedding(ids, zeroed, 0), F.embedding(ids, table * 2, 1)],
        [F.one_hot(ids, 6), F.one_hot(flat, 8)],
    ]


@case("lookup_table one_hot_v2")
def test_sequences_of_ids(c):
    table, ids = c.weight(c.array([6, 3])), c.feed(c.array([7, 1], "int64", 0, 5), lod=[[0, 3, 3, 7]])
    depth = paddle.full([1], 7, "int32")
    return [
        [c.op("lookup_table", {"W": table, "Ids": ids}, **attrs) for attrs in ({}, {"padding_idx": 0})],
        c.op("one_hot_v2", {"X": ids, "depth_tensor": depth}),
    ]


@case("lookup_table_v2 pd_op.embedding")
def test_hashed_ids(c):
    ids, table = c.input([-1, 26], "int64", -(2**63), 2**63 - 1), c.weight(c.array([1009, 4]))
    return F.embedding(ids % 1009, table).sum(1)


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("bad", [-1, 6, 2**32 + 1])
def test_an_id_outside_the_table_is_an_error(bad, executor, tmp_path):
    saved(record(lambda c: F.embedding(c.input([-1], "int64", 0, 5), c.weight(c.array([6, 3]))), True, 0), tmp_path)
    with pytest.raises(batchinfer.InputError, match=f"embedding id {bad} is outside the range 0 to 5"):
        batchinfer.load(tmp_path, executor=executor).predict({"x0": np.int64([0, bad])})


@case("hash")
def test_hash(c):
    """The lengths take every path through XXH64."""
    widths = [("int64", 1), ("int64", 3), ("int64", 4), ("int64", 11), ("int32", 1), ("int32", 11)]
    ids = [c.feed(c.array([5, width], dtype, 0, np.iinfo(dtype).max), lod=[[0, 2, 5]]) for dtype, width in widths]
    return [c.op("hash", {"X": x}, num_hash=c.int(1, 3), mod_by=c.int(2, 2**30)) for x in ids]


@case(both("shard_index cvm"))
def test_click_through_ops(c):
    ids, x = c.input([-1, 1], "int64", 0, 19), c.input([-1, 6], low=0)
    if c.pir:
        counts = [paddle._C_ops.cvm(x, x[:, :2], use) for use in (True, False)]
    else:
        counts = [c.op("cvm", {"X": x, "CVM": x[:, :2]}, "Y", **attrs) for attrs in ({}, {"use_cvm": False})]
    return [[paddle.shard_index(ids, 20, 3, shard, -7) for shard in range(3)], counts]


@case("partial_concat partial_sum")
def test_some_columns(c):
    parts = {"X": [c.input([-1, 6]), c.input([-1, 6])]}
    return [c.op("partial_concat", parts, start_index=-4, length=2), c.op("partial_sum", parts, start_index=1)]


def test_an_id_that_a_sparse_table_lacks_is_an_error(tmp_path):
    feeds = saved(Recording.load(STORED / "tensors" / "sparse_table.npz")[0], tmp_path)
    with pytest.raises(batchinfer.InputError, match=f"embedding id {2**60 + 2} is not in the table"):
        batchinfer.load(tmp_path).predict(feeds | {"x0": np.int64([[7], [2**60 + 2]])})
