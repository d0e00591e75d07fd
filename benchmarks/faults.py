"""Kills workers and drivers of real jobs at seeded random moments, and compares each output with an undisturbed run's.

python -m benchmarks.faults [--faults 100] [--seed 0]
"""

import argparse
import contextlib
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from tests import tiny

PATIENCE_SECONDS = 300
# Waiting makes a job long enough to be disturbed, and takes no CPU.
SLOW_STEP = """
import time

import pyarrow


def slow(batch):
    time.sleep(len(batch["id"]) / 1000)
    return {"copy": batch["id"]}


slow.reads, slow.writes = ["id"], {"copy": pyarrow.int64()}
"""


def workers_of(driver: psutil.Process) -> list[psutil.Process]:
    workers = []
    with contextlib.suppress(psutil.Error):
        for process in driver.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if "".join(process.cmdline()).startswith("ray::Worker"):
                    workers.append(process)
    return workers


def parts_in(output: Path) -> dict[str, int]:
    return {part.name: part.stat().st_ino for part in output.glob("part-*.parquet")}


def disturb(command: list[str], output: Path, rng: random.Random, victims: list[str]) -> Counter[str]:
    """Run a job to its end, with a SIGKILL for each of the `victims` ("worker" or "driver") while it lasts."""

    def start() -> psutil.Popen:
        return psutil.Popen([*command, "--workers", str(rng.choice([1, 2, 2]))], stdout=log, stderr=log)

    done: Counter[str] = Counter()
    with tempfile.TemporaryFile("w+") as log:
        driver = start()
        try:
            for victim in victims:
                parts, deadline = len(parts_in(output)), time.monotonic() + PATIENCE_SECONDS
                while driver.poll() is None and len(parts_in(output)) == parts:
                    assert time.monotonic() < deadline, "the job makes no progress"
                    time.sleep(0.02)
                time.sleep(rng.uniform(0, 0.6))
                workers = workers_of(driver)
                if driver.poll() is not None or not workers:
                    break
                with contextlib.suppress(psutil.NoSuchProcess):
                    (driver if victim == "driver" else rng.choice(workers)).kill()
                    done[victim] += 1
                if victim == "driver":
                    driver.wait()
                    for name in parts_in(output):
                        pq.ParquetFile(output / name).read()  # Whole, or not there at all.
                    driver = start()
            code = driver.wait(PATIENCE_SECONDS)
        finally:
            if driver.poll() is None:
                driver.kill()
        log.seek(0)
        assert code == 0, log.read()
    return done


def read_output(output: Path) -> pa.Table:
    assert (output / "_SUCCESS").exists()
    return pa.concat_tables(pq.ParquetFile(output / name).read() for name in sorted(parts_in(output)))


def assert_same(ours: pa.Table, undisturbed: pa.Table) -> None:
    """Batches differ between runs, and with them the last bits of a score."""
    assert ours.drop_columns("prediction").equals(undisturbed.drop_columns("prediction"))
    np.testing.assert_allclose(ours["prediction"], undisturbed["prediction"], rtol=0, atol=1e-5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rows", type=int, default=30_000, help="in each job; a worker does 1,000 a second")
    options = parser.parse_args()
    rng, began = random.Random(options.seed), time.monotonic()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "steps.py").write_text(SLOW_STEP)
        (folder / "in").mkdir()
        values = np.random.default_rng(options.seed).standard_normal((options.rows, 4), np.float32)
        values[::997, 0] = np.nan
        table = pa.table({"id": range(options.rows), "x": list(values)})
        for number, first in enumerate(range(0, options.rows, 7000)):
            pq.write_table(table.slice(first, 7000), folder / "in" / f"{number:03}.parquet", row_group_size=3000)
        job = [sys.executable, "-m", "batchinfer", "run", "--model", str(tiny.mlp(folder / "model").path)]
        job += ["--input", str(folder / "in"), "--preprocess", f"{folder}/steps.py:slow", "--row-ids"]
        job += ["--max-errors", str(options.rows)]

        subprocess.run([*job, "--output", folder / "calm"], check=True, capture_output=True)
        undisturbed = read_output(folder / "calm")
        faults: Counter[str] = Counter()
        jobs = 0
        while (left := options.faults - faults.total()) > 0:
            output, jobs = folder / f"out-{jobs}", jobs + 1
            # Every other job has short parts, so that many kills land near a commit.
            command = [*job, "--output", str(output), *(["--part-rows", "50"] if jobs % 2 else [])]
            faults += disturb(command, output, rng, rng.choices(["worker", "driver"], [7, 3], k=left))
            assert_same(read_output(output), undisturbed)
            print(f"job {jobs}: same output after {faults.total()} faults so far", flush=True)
    print(
        f"{faults['worker']} workers and {faults['driver']} drivers killed in {jobs} jobs of {options.rows:,} rows "
        f"({time.monotonic() - began:.0f} s). Every output equals the undisturbed run's."
    )


if __name__ == "__main__":
    main()
