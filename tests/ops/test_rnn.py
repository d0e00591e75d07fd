import numpy as np
import paddle
from paddle import nn

import batchinfer
from tests import tiny
from tests.ops.exporting import record
from tests.ops.harness import case, check, covering


def _run(c, kind, lengths=None, **options):
    layers, direction, time_major = c.int(1, 2), c.pick("forward", "bidirect"), lengths is None and c.flag()
    layer = kind(3, 4, layers, direction, time_major, **options)
    layer.eval()
    x = c.feed(c.array([-1, 5, 3]), [-1, -1, 3])
    states = None
    if c.flag():
        count = layers * (2 if direction == "bidirect" else 1)
        states = [paddle.transpose(c.input([-1, count, 4]), [1, 0, 2]) for _ in range(2 if kind is nn.LSTM else 1)]
        states = states if kind is nn.LSTM else states[0]
    return layer(paddle.transpose(x, [1, 0, 2]) if time_major else x, states, lengths)


@case("rnn pd_op.rnn", seeds=2)
def test_cells(c):
    return [_run(c, nn.LSTM), _run(c, nn.GRU), _run(c, nn.SimpleRNN), _run(c, nn.SimpleRNN, activation="relu")]


@case("rnn pd_op.rnn", seeds=2)
def test_lengths(c):
    c.batch = 4
    lengths = c.feed(np.array([3, 0, 5, 1], c.pick("int32", "int64")))
    return [_run(c, kind, lengths) for kind in (nn.LSTM, nn.GRU, nn.SimpleRNN)]


def test_batch_of_no_rows(tmp_path):
    net = paddle.nn.LSTM(3, 4)
    tiny.save(tmp_path, lambda x: net(x)[0], {"x": ([-1, -1, 3], "float32")}, [net])
    (result,) = batchinfer.load(tmp_path).predict({"x": np.zeros((0, 2, 3))}).values()
    assert result.shape == (0, 2, 4)


@covering("pd_op.rnn_")
def test_the_in_place_form_leaves_its_input_alone(tmp_path):
    """What it updates is the state of its dropout."""

    def with_shortcut(c):
        x, layer = c.input([5, 2, 3]), nn.GRU(3, 3, time_major=True)
        return layer(x)[0] + x

    recording = record(with_shortcut, True, 0)
    recording.files["model.json"] = recording.files["model.json"].replace(b'"1.rnn"', b'"1.rnn_"')
    check(recording, ["pd_op.rnn_"], tmp_path)
