from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchinfer.cli import main
from tests.paths import ROOT

MODEL = ROOT / "configs" / "digits" / "model"


@dataclass
class Ended:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capfd):
    """Calls the command in this process."""

    def call(*arguments):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        return Ended(ending.value.code, *capfd.readouterr())

    return call


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working folder: job.yaml, over 40 rows in data/."""
    (tmp_path / "data").mkdir()
    pixels = np.random.default_rng(0).uniform(0, 16, (40, 64)).astype(np.float32)
    pq.write_table(pa.table({"id": range(40), "pixels": list(pixels)}), tmp_path / "data" / "a.parquet")
    (tmp_path / "job.yaml").write_text(f"model: {MODEL}\ninput: data\noutput: out\nexecutor: onnxruntime\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path
