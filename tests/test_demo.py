"""The demo job, run from the built wheel, outside the checkout, where Paddle cannot be imported."""

import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import paddle
import pyarrow.parquet as pq

from tests.paths import ROOT


def test_the_wheel_runs_the_demo_without_paddle(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "batchinfer", source / "batchinfer", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True)
    with zipfile.ZipFile(*(source / "dist").glob("*.whl")) as wheel:
        wheel.extractall(site)
    for absent in ("paddle", "torch"):
        (site / f"{absent}.py").write_text("raise ImportError")
    configs = shutil.copytree(ROOT / "configs", tmp_path / "configs")

    def python(*words):
        environment = os.environ | {"PYTHONPATH": str(site)}
        done = subprocess.run([sys.executable, *words], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert python("-c", "import batchinfer; print(batchinfer.__file__)").startswith(str(site))
    python("configs/digits/data.py")
    python("-m", "batchinfer", "run", "configs/digits.yaml")

    pixels = np.stack(pq.read_table(configs / "digits" / "data")["pixels"].to_numpy())
    digits, confidences = paddle.jit.load(str(configs / "digits" / "model" / "digits"))(paddle.to_tensor(pixels))
    output = pq.read_table(tmp_path / "out" / "digits")
    np.testing.assert_array_equal(output["digit"], digits.numpy())
    np.testing.assert_allclose(output["confidence"], confidences.numpy(), atol=1e-5)
    accuracy = np.mean(digits.numpy() == output["label"].to_numpy())
    assert accuracy > 0.95
    assert f"Accuracy: {accuracy:.1%}" in python("configs/digits/show.py", "out/digits")
