"""Whole jobs on a GPU, beside eager PyTorch: `python -m benchmarks.gpu --models DIR`. It checks before it times.

The baseline runs the same compiled graph op by op, without CUDA graphs, on batches that a DataLoader prepares with
as many cores. The two ceilings are preparing rows on all cores, and the model on batches that are already prepared.
`--device cpu --scale 0.002` tries the script itself without a GPU.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import yaml

import batchinfer
from batchinfer.executors.torch import cuda
from batchinfer.tasks.pipeline import Pipeline
from batchinfer.tasks.steps import Step
from benchmarks import bare
from benchmarks.processes import measure
from benchmarks.workloads import WORKLOADS, Workload, pages, prepare, sentences

CORES = len(os.sched_getaffinity(0))
JOBS = {
    "ocr": replace(WORKLOADS["ocr"], rows=200_000),
    "detection": Workload("PP-OCRv4 det, pages", 8000, pages, "ppocrv4_det", {"task": "text_detection"}),
    "resnet": replace(WORKLOADS["resnet"], rows=100_000),
    "bert": Workload("BERT-base encoder, 128 tokens", 100_000, sentences("ids", 128, 128, 30522)),
}
BASELINE_ROWS = {"ocr": 256, "detection": 8, "resnet": 128, "bert": 128}


def check_published(models: Path, device: str) -> None:
    """Every published model against Paddle's stored answers, four times over, so that replays are checked too."""
    cases = sorted(models.glob("*/cases/*.npz"))
    assert cases, f"{models} holds no model with cases."
    for case in cases:
        arrays = defaultdict(dict)
        for key, array in np.load(case).items():
            kind, name = key.split("/", 1)
            arrays[kind][name] = array
        lods = arrays["feed_lod"]
        feeds = {name: batchinfer.LoDTensor(x, lods[name]) if name in lods else x for name, x in arrays["feed"].items()}
        model = batchinfer.load(case.parent.parent, fetches=list(arrays["fetch"]), device=device, executor="torch")
        for _ in range(4 if device == "cuda" else 1):
            for name, result in model.predict(feeds).items():
                expected = arrays["fetch"][name]
                found = result.data if isinstance(result, batchinfer.LoDTensor) else result
                np.testing.assert_allclose(found, expected, 0, 1e-3 * np.abs(expected).max(), err_msg=str(case))
    print(f"All {len(cases)} cases of the published models match Paddle in fp32.")


def model_place(task: Pipeline) -> int:
    return next(place for place, step in enumerate(task.steps) if step.runners)


def through(steps: Sequence[Step], columns: dict) -> dict:
    for step in steps:
        columns = columns | step(columns)
    return columns


class Prepared(torch.utils.data.Dataset):
    """Batches that have been through the steps in front of the model."""

    def __init__(self, task: Pipeline, table: pa.Table, rows: int) -> None:
        self.steps, self.table, self.rows = task.steps[: model_place(task)], table, rows

    def __len__(self) -> int:
        return -(-len(self.table) // self.rows)

    def __getitem__(self, number: int) -> dict:
        part = self.table.slice(number * self.rows, self.rows)
        columns = {name: part[name].combine_chunks() for name in part.column_names}
        for step in self.steps:
            step.threads = 1
        return through(self.steps, columns)


def loader(task: Pipeline, table: pa.Table, rows: int, collate: Callable = dict) -> torch.utils.data.DataLoader:
    prepared = Prepared(task, table, rows)
    return torch.utils.data.DataLoader(prepared, None, num_workers=CORES, collate_fn=collate, persistent_workers=True)


def baseline_rate(name: str, job: Path, rows: int, settings: dict) -> float:
    most, cuda._MOST_GRAPHS = cuda._MOST_GRAPHS, 0
    task, table = bare.load(job, rows, CORES, batch_size=BASELINE_ROWS[name], **settings)
    batches, rest = loader(task, table, BASELINE_ROWS[name]), task.steps[model_place(task) :]
    through(rest, next(iter(batches)))  # Starts the loader's processes and warms the model.
    start = time.perf_counter()
    for columns in batches:
        through(rest, columns)
    cuda._MOST_GRAPHS = most
    return len(table) / (time.perf_counter() - start)


def ceilings(job: Path, rows: int, settings: dict) -> tuple[float, float]:
    task, table = bare.load(job, rows, CORES, **settings)
    batches = bare.recorded_batches(task, table)
    model = bare.rate(lambda: [len(task.runners[0].run(feeds)) for feeds in batches], len(table))
    counting = loader(task, table, 1 + len(table) // (4 * CORES), len)
    list(counting)
    return bare.rate(lambda: list(counting), len(table)), model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--models", required=True, type=Path, help="the folder of published models")
    parser.add_argument("--paddle", default=sys.executable, help="a Python with Paddle, to save ResNet and BERT")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--scale", type=float, default=1, help="a multiple of each job's rows")
    arguments = parser.parse_args()
    check_published(arguments.models, arguments.device)
    print(torch.cuda.get_device_name() if arguments.device == "cuda" else "No GPU", f"with {CORES} cores")
    settings = {"device": arguments.device, "executor": "torch", "precision": arguments.precision}
    for name in arguments.jobs:
        job = prepare(name, JOBS[name], arguments.models, arguments.paddle, arguments.scale)
        with tempfile.TemporaryDirectory() as output:
            options = [f"--{key}={value}" for key, value in settings.items()]
            run = measure([sys.executable, "-m", "batchinfer", "run", job, "--output", output, "--json", *options])
            report = json.loads(run.stdout)
            assert len(pq.read_table(output)) == len(
                pq.read_table(yaml.safe_load(job.read_text())["input"], columns=["id"])
            )
        rows, running = report["rows"], report["rows_per_second"]
        baseline = baseline_rate(name, job, max(rows // 4, 2 * BASELINE_ROWS[name]), settings)
        preparing, model = ceilings(job, max(rows // 40, 1), settings)
        print(
            f"{JOBS[name].title}: {rows / run.seconds:,.1f} rows/s in all, {running:,.1f} once running; "
            f"{running / baseline:.2f}x the baseline's {baseline:,.1f}; {running / min(preparing, model):.0%} of the "
            f"lower ceiling (preparing {preparing:,.1f}, model {model:,.1f})"
        )


if __name__ == "__main__":
    main()
