"""The sequence ops that Paddle 3 still has. The rest are in recipes/sequences.py."""

import numpy as np
import paddle
import pytest
from paddle import _C_ops
from paddle.nn import functional as F

import batchinfer
from batchinfer import LoDTensor
from batchinfer.errors import InputError
from tests.ops.exporting import Recording
from tests.ops.harness import EXECUTORS, STORED, case, saved
from tests.ops.ragged import lengths, sequences


@case("sequence_mask pd_op.sequence_mask")
def test_mask(c):
    x, grid = c.input([-1], "int64", 0, 4), c.input([-1, 2], "int32", 1, 4)
    width = c.feed(np.array([6], np.int32), [1])
    return [F.sequence_mask(x, 3, "float32"), F.sequence_mask(grid, dtype="int64"), F.sequence_mask(x, width, "int32")]


@case("sequence_pool sequence_conv sequence_softmax sequence_expand row_conv")
def test_defaults(c):
    x = sequences(c, [3], lengths(c, shortest=1))
    pooled, _ = c.op("sequence_pool", {"X": x}, "Out MaxIndex")
    return [
        pooled,
        c.op("sequence_conv", {"X": x, "Filter": c.weight(c.array([6, 2]))}, contextLength=2),
        c.op("sequence_softmax", {"X": sequences(c, [1], lengths(c, shortest=1))}),
        c.op("sequence_expand", {"X": pooled, "Y": x}),
        c.op("row_conv", {"X": c.input([-1, 5, 3]), "Filter": c.weight(c.array([2, 3]))}),
    ]


@case("gru_unit pd_op.gru_unit", seeds=2)
def test_gru_unit(c):
    inputs = {"Input": c.input([-1, 9]), "HiddenPrev": c.input([-1, 3]), "Weight": c.weight(c.array([3, 9]))}
    options = {"activation": c.int(0, 3), "gate_activation": c.int(0, 3), "origin_mode": c.flag()}
    if c.pir:
        return _C_ops.gru_unit(*inputs.values(), c.weight(c.array([1, 9])), *options.values())
    outputs = "Gate ResetHiddenPrev Hidden"
    return [
        c.op("gru_unit", inputs, outputs),
        c.op("gru_unit", inputs | {"Bias": c.weight(c.array([1, 9]))}, outputs, **options),
    ]


@case("crf_decoding pd_op.crf_decoding", seeds=2)
def test_padded_crf(c):
    emission, transition, sizes = c.input([-1, 5, 4]), c.weight(c.array([6, 4])), c.input([-1], "int64", 0, 5)
    label = c.input([-1, 5], "int64", 0, 3)
    if c.pir:
        return [_C_ops.crf_decoding(emission, transition, given, sizes) for given in (None, label)]
    inputs = {"Emission": emission, "Transition": transition, "Length": sizes}
    return [c.op("crf_decoding", given, "ViterbiPath") for given in (inputs, inputs | {"Label": label})]


@case("viterbi_decode pd_op.viterbi_decode", seeds=2)
def test_viterbi(c):
    inputs = c.input([-1, 6, 5]), c.weight(c.array([5, 5])), c.input([-1], "int64", 1, 5)
    return [paddle.text.viterbi_decode(*inputs, include_bos_eos_tag=tags) for tags in (True, False)]


@case("ctc_align pd_op.ctc_align", seeds=2)
def test_padded_ctc(c):
    x, sizes = c.input([-1, 7], "int32", 0, 2), c.input([-1, 1], "int32", 0, 7)
    options = {"blank": c.int(0, 2), "merge_repeated": c.flag(), "padding_value": c.int(-1, 0)}
    if c.pir:
        return _C_ops.ctc_align(x, sizes, *options.values())
    return c.op("ctc_align", {"Input": x, "InputLength": sizes}, "Output OutputLength", **options)


@case("gather_tree pd_op.gather_tree")
def test_gather_tree(c):
    ids, parents = (c.input([-1, 4, 3], "int64", 0, high).transpose([1, 0, 2]) for high in (99, 2))
    return F.gather_tree(ids, parents)


def _stored(name, folder, **options):
    feeds = saved(Recording.load(STORED / "sequences" / f"{name}.npz")[0], folder)
    return batchinfer.load(folder, **options), feeds


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("name", ["conv", "crf", "gru", "lstm", "reverse_and_reshape"])
def test_batch_of_empty_sequences(name, executor, tmp_path):
    model, feeds = _stored(name, tmp_path, executor=executor)
    for lod in ([[0]], [[0, 0, 0]]):
        results = model.predict({key: LoDTensor(tensor.data[:0], lod) for key, tensor in feeds.items()})
        assert [(len(result.data), result.lod) for result in results.values()] == [(0, lod)] * len(results)


@pytest.mark.parametrize(
    ("name", "changed", "message"),
    [
        ("slices", {"x1": [[4], [1], [2]]}, "slice length 4"),
        ("pad", {"x0": LoDTensor(np.zeros((8, 3)), [[0, 1, 8]])}, "sequence length 7"),
        ("reverse_and_reshape", {"x0": LoDTensor(np.zeros((2, 4)), [[0, 1, 2]])}, "remainder"),
    ],
)
def test_no_op_reads_into_the_next_sequence(name, changed, message, tmp_path):
    model, feeds = _stored(name, tmp_path)
    with pytest.raises(InputError, match=message):
        model.predict(feeds | changed)
