import json

import numpy as np
import paddle
import pytest

from tests.ops.exporting import record
from tests.ops.harness import case, check, covering

TYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]


@case("assign share_data memcpy print")
def test_legacy_copies(c):
    x = c.input([-1, 3])
    return [
        paddle.assign(x),
        c.op("share_data", {"X": x}),
        c.op("memcpy", {"X": x}, dst_place_type=0),
        paddle.static.Print(x, summarize=1),
    ]


@case("pd_op.assign pd_op.share_data_ pd_op.memcpy pd_op.print")
def test_pir_copies(c):
    x = c.input([-1, 3])
    return [paddle.assign(x), x.detach(), paddle._C_ops.memcpy(x, 0), paddle.static.Print(x, summarize=1)]


@case("pd_op.assign_out_")
def test_assigning_into_a_variable(c):
    x = c.input([-1, 3])
    return paddle._C_ops.assign_out_(x + 1, x * 2)


@covering("io_copy io_copy_once depend memcpy_d2h memcpy_h2d")
@pytest.mark.parametrize(
    ("op_type", "slot"),
    [("io_copy", "Input"), ("io_copy_once", "Input"), ("depend", "X"), ("memcpy_d2h", "X"), ("memcpy_h2d", "X")],
)
def test_copies_between_devices(op_type, slot, tmp_path):
    """Paddle cannot run them on a CPU alone, so they take the place of a plain copy."""
    recording = record(lambda c: paddle.assign(c.input([-1, 3])), pir=False, seed=0)
    program = paddle.base.proto.framework_pb2.ProgramDesc.FromString(recording.files["model.pdmodel"])
    (copy,) = (op for op in program.blocks[0].ops if op.type == "assign")
    copy.type, copy.inputs[0].parameter = op_type, slot
    recording.files["model.pdmodel"] = program.SerializeToString()
    check(recording, [op_type], tmp_path)


@covering("pd_op.depend pd_op.memcpy_d2h pd_op.memcpy_h2d")
@pytest.mark.parametrize("name", ["depend", "memcpy_d2h", "memcpy_h2d"])
def test_pir_copies_between_devices(name, tmp_path):
    recording = record(lambda c: paddle.assign(c.input([-1, 3])), pir=True, seed=0)
    recording.files["model.json"] = recording.files["model.json"].replace(b'"1.assign"', f'"1.{name}"'.encode())
    check(recording, [f"pd_op.{name}"], tmp_path)


@covering("builtin.slice")
def test_picking_from_a_list(tmp_path):
    """Only translated programs have it. It takes the place of unpacking the whole list."""
    recording = record(lambda c: paddle.split(c.input([-1, 6]), 3, axis=1)[1], pir=True, seed=0)
    document = json.loads(recording.files["model.json"])
    (op,) = (op for op in document["program"]["regions"][0]["blocks"][0]["ops"] if op["#"] == "0.split")
    op.update({"#": "0.slice", "O": [op["O"][1]], "A": [{"N": "index", "AT": {"#": "0.a_i32", "D": 1}}]})
    recording.files["model.json"] = json.dumps(document).encode()
    check(recording, ["builtin.slice"], tmp_path)


@case("cast pd_op.cast")
def test_cast(c):
    sources = [c.input([-1, 8], dtype, 0, 100) for dtype in TYPES if c.pir or dtype != "int8"]
    fractions = c.feed(np.float32([[-2.7, -0.5, 0, 0.2, 0.5, 1.5, 2.5, 2.9]] * c.batch))
    large = c.input([-1, 8], "int64", -(2**62), 2**62)
    return [
        [paddle.cast(x, dtype) for x in sources for dtype in TYPES],
        [paddle.cast(fractions, dtype) for dtype in ("bool", "int8", "int32", "int64")],
        [paddle.cast(large, dtype) for dtype in ("bool", "uint8", "int32", "float32", "float64")],
    ]
