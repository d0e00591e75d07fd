"""The jobs that are timed: their models, seeded inputs, options, and what it means for two outputs to agree."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from PIL import Image

from benchmarks import render
from benchmarks.processes import ROOT, measure

CACHE = ROOT / ".cache" / "benchmarks"
FEATURES = [f"f{i}" for i in range(32)]

Columns = dict[str, Any]


def lines(rows: int, seed: int) -> Columns:
    return {"image": [png for png, _ in render.lines(rows, seed)]}


def pages(rows: int, seed: int) -> Columns:
    return {"image": [png for png, _ in render.pages(rows, seed)]}


def features(rows: int, seed: int) -> Columns:
    return dict(zip(FEATURES, np.random.default_rng(seed).standard_normal((32, rows), np.float32), strict=True))


def sentences(column: str, shortest: int, longest: int, vocabulary: int) -> Callable[[int, int], Columns]:
    def make(rows: int, seed: int) -> Columns:
        rng = np.random.default_rng(seed)
        offsets = np.cumsum([0, *rng.integers(shortest, longest + 1, rows)])
        return {column: pa.ListArray.from_arrays(offsets, rng.integers(1, vocabulary, offsets[-1]))}

    return make


def photographs(rows: int, seed: int) -> Columns:
    """Random parts of scikit-image's sample photographs, as JPEG files of ImageNet's commonest size."""
    from skimage import data

    rng, files = np.random.default_rng(seed), []
    originals = [Image.fromarray(pixels) for pixels in (data.astronaut(), data.chelsea(), data.coffee(), data.rocket())]
    for row in range(rows):
        image = originals[row % len(originals)]
        box = np.concatenate([rng.uniform(0, 0.4, 2), rng.uniform(0.6, 1, 2)]) * np.tile(image.size, 2)
        files.append(render.encode(image.resize((500, 375), box=tuple(box)), "JPEG", quality=90))
    return {"image": files}


def same_text(ours: pa.Array, theirs: pa.Array) -> np.ndarray:
    """Spaces aside: the peers pad to the widest line of a batch, and that moves them."""
    pairs = zip(ours.to_pylist(), theirs.to_pylist(), strict=True)
    return np.array([one.replace(" ", "") == other.replace(" ", "") for one, other in pairs])


def same_label(ours: pa.Array, theirs: pa.Array) -> np.ndarray:
    return ours.cast(pa.int64()).to_numpy() == theirs.cast(pa.int64()).to_numpy()


def same_tags(ours: pa.Array, theirs: pa.Array) -> np.ndarray:
    return ours.flatten().to_numpy() == theirs.flatten().to_numpy()


def same_score(ours: pa.Array, theirs: pa.Array) -> np.ndarray:
    """The peers keep the first score of each row."""
    scores = (ours.flatten() if pa.types.is_list(ours.type) else ours).to_numpy().reshape(len(ours), -1)
    return np.abs(scores[:, 0] - theirs.to_numpy()) < 1e-4


@dataclass(frozen=True)
class Workload:
    title: str
    rows: int
    make: Callable[[int, int], Columns]
    published: str | None = None
    """Its name among the published models. Any other is made by `peers/make_models.py`."""
    options: dict[str, Any] = field(default_factory=dict)
    labels: str | None = None
    result: str = "prediction"
    agree: Callable[[pa.Array, pa.Array], np.ndarray] = same_score
    peers: tuple[str, ...] = ("ray paddle",)
    files: int = 4


WORKLOADS = {
    "ocr": Workload(
        "PP-OCRv4 rec, lines",
        6000,
        lines,
        "ppocrv4_rec",
        {"task": "text_recognition"},
        labels="ppocr_keys_v1.txt",
        result="text",
        agree=same_text,
        peers=("ray paddle", "daft openvino"),
    ),
    "mlp": Workload(
        "MLP 32-128-64-1",
        20_000_000,
        features,
        options={"feed": {"x": FEATURES}},
        peers=("ray paddle", "daft paddle"),
        files=20,
    ),
    "lac": Workload("lac_seg, sentences", 60_000, sentences("words", 5, 200, 8224), "lac_seg", agree=same_tags),
    "imdb": Workload("IMDB LSTM, sentences", 100_000, sentences("words", 5, 200, 5147), "serving_imdb_lstm"),
    "encoder": Workload("6-layer encoder", 2000, sentences("ids", 8, 256, 30522), peers=("ray unsorted", "ray paddle")),
    "resnet": Workload(
        "ResNet-50, JPEGs",
        800,
        photographs,
        options={"task": "image_classification"},
        result="label",
        agree=same_label,
        peers=("ray paddle", "daft paddle", "daft openvino"),
    ),
}


def prepare(name: str, workload: Workload, models: Path, paddle_python: str, scale: float) -> Path:
    """Make the model and the input unless they are there, and return the job file."""
    model = models.resolve() / workload.published if workload.published else CACHE / name / "model"
    if not workload.published and not model.exists():
        measure([paddle_python, ROOT / "benchmarks" / "peers" / "make_models.py", name, model])
    rows = max(1, round(workload.rows * scale / workload.files))
    folder = CACHE / name / f"input-{rows * workload.files}"
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(workload.files):
        path = folder / f"{number:02}.parquet"
        if not path.exists():
            table = pa.table({"id": np.arange(rows) + number * rows} | workload.make(rows, number))
            pq.write_table(table, folder / ".partial", row_group_size=250_000, use_dictionary=False)
            os.rename(folder / ".partial", path)
    job = {"model": str(model), "input": str(folder)} | workload.options
    if workload.labels:
        job["labels"] = str(model / workload.labels)
    (CACHE / name / "job.yaml").write_text(yaml.safe_dump(job))
    return CACHE / name / "job.yaml"
