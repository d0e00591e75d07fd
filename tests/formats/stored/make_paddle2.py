"""Writes `quantised` beside this file. Run it with Paddle 2.6.2."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import paddle
from paddle.static.quantization import PostTrainingQuantization

FOLDER = Path(__file__).resolve().parent / "quantised"
shutil.rmtree(FOLDER, ignore_errors=True)
paddle.seed(0)
paddle.enable_static()
executor = paddle.static.Executor(paddle.CPUPlace())
x = paddle.static.data("x", [None, 4])
y = paddle.nn.Linear(4, 3)(x)
executor.run(paddle.static.default_startup_program())
rows = np.random.RandomState(0).randn(4, 4).astype("float32")

with tempfile.TemporaryDirectory() as source:
    paddle.static.save_inference_model(f"{source}/model", [x], [y], executor)
    loader = paddle.io.DataLoader([(row,) for row in rows], [x], paddle.CPUPlace(), return_list=False, batch_size=2)
    quantiser = PostTrainingQuantization(
        executor, source, None, "model.pdmodel", "model.pdiparams", data_loader=loader, algo="abs_max", onnx_format=True
    )
    quantiser.quantize()
    quantiser.save_quantized_model(str(FOLDER))

program, _, (fetch,) = paddle.static.load_inference_model(str(FOLDER / "model"), executor)
for op in program.global_block().ops:
    op._remove_attr("op_callstack")
(FOLDER / "model.pdmodel").write_bytes(program.desc.serialize_to_string())
(result,) = executor.run(program, feed={"x": rows}, fetch_list=[fetch])
(FOLDER / "cases").mkdir()
np.savez(FOLDER / "cases/0.npz", **{"feed/x": rows, f"fetch/{fetch.name}": result})
