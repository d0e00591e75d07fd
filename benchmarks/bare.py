"""The bare engine's rate for a job: its own batches, already in memory, run again and again.

`python -m benchmarks.bare JOB.yaml ROWS` measures it on one core and prints rows a second.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
import yaml

from batchinfer.tasks.build import build_task
from batchinfer.tasks.options import TaskOptions
from batchinfer.tasks.task import Task


def load(job: Path, rows: int, threads: int, **overrides: object) -> tuple[Task, pa.Table]:
    """The job's task, and the first rows of its input."""
    options = yaml.safe_load(job.read_text()) | overrides
    table = ds.dataset(options.pop("input")).head(rows)
    task = build_task(TaskOptions(**options), table.schema)
    task.open(threads)
    return task, table


def recorded_batches(task: Task, table: pa.Table) -> list[dict]:
    (runner,) = task.runners
    task.run(table)  # Until the batch size has settled.
    batches, run = [], runner.run
    runner.run = lambda feeds: batches.append(feeds) or run(feeds)
    task.run(table)
    runner.run = run
    return batches


def rate(work: Callable[[], object], rows: int, seconds: float = 5) -> float:
    start, rounds = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        work()
        rounds += 1
    return rounds * rows / (time.perf_counter() - start)


if __name__ == "__main__":
    task, table = load(Path(sys.argv[1]), int(sys.argv[2]), threads=1)
    batches = recorded_batches(task, table)
    print(rate(lambda: [len(task.runners[0].run(feeds)) for feeds in batches], len(table)))
