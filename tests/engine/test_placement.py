"""OpenVINO runs what it is fast at, and never what it gets wrong."""

import subprocess
import sys

import numpy as np
import paddle
import pytest
from paddle.nn import functional as F

import batchinfer
from tests.engine.programs import checked, segments
from tests.paths import ROOT


def convolved(c):
    return F.conv2d(c.input([-1, 16, 5, 5]), c.weight(c.array([4, 16, 3, 3], low=-0.2, high=0.2)))


def test_auto_takes_openvino_for_convolutions_and_stays_in_fp32(tmp_path):
    model, _ = checked(lambda c: [convolved(c)], tmp_path)
    assert [segment.engine for segment in segments(model)] == ["openvino"]


def test_auto_takes_onnx_runtime_for_dense_layers(tmp_path):
    model, _ = checked(lambda c: [c.input([-1, 4]) @ c.weight(c.array([4, 3]))], tmp_path)
    assert [segment.engine for segment in segments(model)] == ["onnxruntime"]


def test_wide_integers_and_float64_are_exact_beside_a_convolution(tmp_path):
    def build(c):
        ids = c.feed(np.array([2**40 + 7, 2**24 + 1, -(2**62)]))
        small = c.feed(np.array([2**30 + 7, 2**24 + 1, 5], np.int32))
        precise = c.feed(np.array([1 + 1e-12, 1e300, 3.0]))
        grown = paddle.argmax(c.input([-1, 5]), axis=1) * 3_000_001 * 3_000_001
        from_float = (c.input([-1], low=1, high=2) * 2.0**40).astype("int64")
        return [convolved(c), ids % 1000, ids + 1, ids == 7, small % 1000, small // 3, precise - 1, grown, from_float]

    model, _ = checked(build, tmp_path)
    assert {segment.engine for segment in segments(model)} == {"onnxruntime", "openvino"}


@pytest.mark.parametrize("executor", ["onnxruntime", "openvino", "torch"])
@pytest.mark.parametrize("bad", [10, -1, 2**32 + 1])
def test_an_id_outside_the_table_is_an_error(tmp_path, executor, bad):
    def build(c):
        return [F.embedding(c.input([-1], "int64", 0, 9), c.weight(c.array([10, 4])))]

    model, _ = checked(build, tmp_path, executor=executor)
    with pytest.raises(batchinfer.InputError, match=str(bad)):
        model.predict({"x0": [3, bad]})


def test_a_large_table_goes_to_no_engine_and_is_not_copied(tmp_path):
    def build(c):
        return [F.embedding(c.input([-1], "int64", 0, 9), c.weight(c.array([40_000, 8]))).tanh()]

    model, _ = checked(build, tmp_path)
    (table,) = model.scope.values()
    assert not any(segment.weights for segment in segments(model))
    assert any(np.shares_memory(table, constant) for constant in model._runner.plan.constants.values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"executor": "tensorrt"}, "Unknown executor 'tensorrt'"),
        ({"executor": "openvino", "device": "cuda"}, "CPU only"),
        ({"executor": "onnxruntime", "precision": "bf16"}, "needs the openvino or torch executor"),
    ],
)
def test_settings_that_cannot_work_are_refused(options, message):
    with pytest.raises(batchinfer.Refused, match=message):
        batchinfer.load(ROOT / "configs" / "digits" / "model", **options)


def test_the_engines_start_with_their_telemetry_off():
    script = """
import os, sys
del os.environ["ORT_DISABLE_TELEMETRY"]
class Watch:
    def find_spec(self, name, path, target=None):
        assert name != "onnxruntime" or os.environ["ORT_DISABLE_TELEMETRY"] == "1"
        if "telemetry" in name:
            os._exit(9)
sys.meta_path.insert(0, Watch())
import batchinfer.executors.onnxruntime, batchinfer.executors.openvino
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
