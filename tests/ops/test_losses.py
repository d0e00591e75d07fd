import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

import batchinfer
from batchinfer.errors import InputError
from tests.ops.exporting import record
from tests.ops.harness import both, case, saved


def _probabilities(c, shape):
    return c.input(shape, low=0.05, high=0.95)


@case("softmax_with_cross_entropy")
def test_legacy_softmax_cross_entropy(c):
    x, labels = c.input([-1, 4, 3]), c.input([-1, 1, 3], "int64", 0, 3)
    soft = _probabilities(c, [-1, 4, 3])
    return [
        c.op("softmax_with_cross_entropy", {"Logits": x, "Label": labels}, "Softmax Loss", axis=1, ignore_index=2),
        c.op("softmax_with_cross_entropy", {"Logits": x, "Label": soft}, "Softmax Loss", soft_label=True),
    ]


@case("pd_op.cross_entropy_with_softmax")
def test_softmax_cross_entropy(c):
    x, labels = c.input([-1, 4, 4]), c.input([-1, 4], "int64", 0, 3)
    return [
        F.cross_entropy(x, labels, reduction="none", ignore_index=2),
        F.cross_entropy(x, labels, axis=1),
        F.cross_entropy(x * 100, labels, reduction="none"),
        F.cross_entropy(x, labels, c.weight(c.array([4], low=0.5)), ignore_index=1),
        F.cross_entropy(x, _probabilities(c, [-1, 4, 4]), soft_label=True, reduction="none"),
        F.cross_entropy(_probabilities(c, [-1, 4, 4]), labels, use_softmax=False, reduction="none"),
    ]


def test_a_label_out_of_range_is_refused(tmp_path):
    def loss(c):
        return F.cross_entropy(c.input([-1, 4]), c.input([-1], "int64", 0, 3), reduction="none")

    feeds = saved(record(loss, True, 0), tmp_path)
    with pytest.raises(InputError, match="label 4 is outside"):
        batchinfer.load(tmp_path).predict(feeds | {"x1": np.full_like(feeds["x1"], 4)})


@case("kldiv_loss pd_op.kldiv_loss")
def test_kl_divergence(c):
    x, target = c.input([-1, 4, 2]), c.input([-1, 4, 2])
    return [
        paddle._C_ops.kldiv_loss(x, target, how, logs)
        if c.pir
        else c.op("kldiv_loss", {"X": x, "Target": target}, "Loss", reduction=how, log_target=logs)
        for how in ("none", "mean", "sum", "batchmean")
        for logs in (False, True)
    ]


@case(both("sigmoid_cross_entropy_with_logits bce_loss log_loss huber_loss label_smooth"))
def test_elementwise(c):
    x, chance, label = c.input([-1, 3]), _probabilities(c, [-1, 3]), _probabilities(c, [-1, 3])
    return [
        F.binary_cross_entropy_with_logits(x, label, reduction="none"),
        F.binary_cross_entropy_with_logits(x, label, reduction="none", pos_weight=c.weight(c.array([3], low=0.5))),
        F.binary_cross_entropy(chance, label, reduction="none"),
        F.log_loss(chance[:, :1], label[:, :1], 0.01),
        F.smooth_l1_loss(x, label, "none", 0.7),
        F.square_error_cost(x, label),
        F.label_smooth(label),
        F.label_smooth(label, c.weight(c.array([1, 3], low=0))),
    ]


@case("hinge_loss identity_loss accuracy pd_op.hinge_loss pd_op.identity_loss pd_op.accuracy")
def test_others(c):
    x, label = c.input([-1, 1]), c.input([-1, 1], "int64", 0, 1)
    sides = label.astype("float32")
    return [
        paddle._C_ops.hinge_loss(x, sides) if c.pir else c.op("hinge_loss", {"Logits": x, "Labels": sides}, "Loss"),
        [paddle.incubate.identity_loss(x, how) for how in ("sum", "mean", "none")],
        paddle.metric.accuracy(c.input([-1, 4]), label, 2),
    ]
