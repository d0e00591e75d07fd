import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

import batchinfer
from tests.ops.exporting import record
from tests.ops.harness import both, case, saved

PLAIN = "relu relu6 sigmoid swish silu gelu elu selu celu softplus mish logsigmoid softsign stanh tanh_shrink"
SHARED = f"{PLAIN} leaky_relu softshrink thresholded_relu"
LEGACY_ONLY = "brelu hard_sigmoid hard_swish hard_shrink"


def activations(c, x):
    return [
        [f(x) for f in (F.relu, F.relu6, F.sigmoid, F.swish, F.silu, F.gelu, F.selu, F.mish, F.log_sigmoid)],
        [f(x) for f in (F.softsign, F.tanhshrink, F.hardswish, F.hardsigmoid, F.softplus, F.hardtanh)],
        [f(x, c.float(0.1, 2)) for f in (F.elu, F.celu, F.leaky_relu, F.hardshrink, F.softshrink, F.thresholded_relu)],
        [F.gelu(x, approximate=True), F.softplus(x, c.float(0.5, 3), c.float(1, 4)), F.selu(x, 1.5, 0.5)],
        [F.hardsigmoid(x, c.float(0.1, 0.4), 0.3), F.hardtanh(x, -2, 3), F.thresholded_relu(x, 0.5, -1.0)],
        [paddle.stanh(x, c.float(0.1, 2), c.float(0.1, 2)), F.leaky_relu(x, 1.5), F.elu(x, -0.5)],
    ]


@case(f"{both(SHARED)} {LEGACY_ONLY} pd_op.hardtanh pd_op.hardsigmoid pd_op.hardswish pd_op.hardshrink")
def test_activations(c):
    extremes = np.float32([-80, -30, -3, 0, 3, 6, 30, 80])
    return activations(c, c.feed(np.hstack([c.array([2, 24], low=-8, high=8), [extremes] * 2])))


@case(both("gelu softplus"))
def test_float64(c):
    x = c.input([-1, 16], "float64", -8, 8)
    return [f(x) for f in (F.relu, F.sigmoid, F.gelu, F.softplus, F.mish, F.elu, F.hardswish, F.softmax, F.silu)] + [
        [F.gelu(x, approximate=True), F.leaky_relu(x, 0.25), F.hardsigmoid(x, 0.25), F.log_softmax(x)],
        F.prelu(x, c.weight(np.float64([0.1]))),
    ]


@case(f"{SHARED} {LEGACY_ONLY} softmax log_softmax")
def test_legacy_defaults(c):
    x = c.input([-1, 3, 8], low=-30, high=30)
    return [c.op(op_type, {"X": x}) for op_type in f"{SHARED} {LEGACY_ONLY} softmax log_softmax".split()]


@case(both("prelu maxout swiglu") + " pd_op.rrelu")
def test_with_channels(c):
    x, rows = c.input([-1, 4, 4, 6]), c.input([-1, 4])
    gates = [None, x * 2]
    element = c.weight(c.array([1, 4, 4, 6]))
    return [
        [F.prelu(x, c.weight(c.array([size])), layout) for size, layout in ((1, "NCHW"), (4, "NCHW"), (6, "NHWC"))],
        [F.prelu(rows, c.weight(c.array([4]))), F.prelu(x[:, :, :, :4], c.weight(c.array([4])), "NHWC")],
        paddle._C_ops.prelu(x, element, "NCHW", "element")
        if c.pir
        else c.op("prelu", {"X": x, "Alpha": element}, mode="element"),
        [F.maxout(x, 2), F.maxout(x, 3, axis=-1), F.rrelu(x, 0.1, 0.4, training=False) if c.pir else []],
        [F.swiglu(x, y) if c.pir else c.op("swiglu", {"x": x, "y": [] if y is None else y}, "out") for y in gates],
    ]


@case(both("prelu"))
def test_prelu_after_a_layer(c):
    x, slopes = c.input([-1, 4, 4, 4]), c.weight(c.array([4]))
    return [F.prelu(y, slopes) for y in (x @ c.weight(c.array([4, 4])), F.conv2d(x, c.weight(c.array([4, 4, 1, 1]))))]


@case(both("softmax log_softmax"))
def test_softmax(c):
    x, masked = c.input([-1, 3, -1], low=-20, high=20), c.feed(np.float32([[0, -1e9, 3, -70, -np.inf]] * c.batch))
    return [[f(x, 1), f(x, -1), f(x, 0), f(masked), f(x.sum())] for f in (F.softmax, F.log_softmax)]


def test_random_ops_are_refused(tmp_path):
    saved(record(lambda c: c.input([-1, 3]) + paddle.rand([3]), True, 0), tmp_path)
    with pytest.raises(batchinfer.ModelError, match=r"does not support: pd_op\.uniform"):
        batchinfer.load(tmp_path)
