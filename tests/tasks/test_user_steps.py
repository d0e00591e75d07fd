import functools
import json
import os
import pickle
import re
import subprocess
import sys
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import batchinfer
from batchinfer.errors import InputError, Refused
from batchinfer.tasks.code import digest_code
from batchinfer.tasks.pipeline import Pipeline
from batchinfer.tasks.steps import Step, with_faults
from tests.tasks.support import assert_rows, mapped

X = np.random.default_rng(0).normal(size=(100, 4)).round(2)
TEXTS = [json.dumps(row) for row in X.tolist()]


def parse(batch):
    return {"x": np.array([json.loads(text) for text in batch["text"].to_pylist()])}


def best(batch):
    return {"best": batch["prediction"].argmax(axis=1), "size": [len(text) for text in batch["text"].to_pylist()]}


def test_steps_around_a_model_and_a_row_that_raises_fails_alone(mlp):
    texts, expected = TEXTS.copy(), mlp.paddle(X).argmax(axis=1).tolist()
    for row, text in {0: "{", 50: None, 51: "[1, 2]", 99: "[1, 2, 3, NaN]"}.items():
        texts[row], expected[row] = text, None
    output = mapped(mlp, {"text": texts}, preprocess=parse, postprocess=best)
    assert list(output) == ["text", "best", "size", "_error"]
    assert output["best"] == expected
    assert output["size"][1] == len(texts[1])
    assert output["_error"][0].startswith("Step parse raised JSONDecodeError: ")
    assert "(test_user_steps.py, line " in output["_error"][50]
    assert "takes 4 values" in output["_error"][51]
    assert output["_error"][99] == "Column 'x' has NaN."


def test_a_step_gives_an_array_for_each_row_or_its_own_reasons(bag):
    def count(batch):
        (sizes,) = (column.to_pylist() for column in batch.values())
        return {"ids": [np.arange(n) for n in sizes], "_error": [None if n else "nothing to count" for n in sizes]}

    output = mapped(bag, {"n": [2, 0, 5, 2], "other": range(4)}, preprocess=count, column="n")
    two, five = bag.alone([range(2), range(5)])
    assert_rows(output["prediction"], [two, None, five, two])
    assert output["_error"] == [None, "nothing to count", None, None]


@pytest.mark.parametrize(("row_bytes", "largest"), [(8, 256), (16 << 20, 4)])
def test_a_step_is_given_only_as_many_rows_as_its_results_leave_room_for(mlp, row_bytes, largest):
    sizes = []

    def inflate(batch):
        sizes.append(len(batch["x"]))
        return {"pixels": [np.broadcast_to(np.uint8(0), row_bytes)] * sizes[-1]}

    inflate.writes = {"pixels": pa.list_(pa.uint8())}
    mapped(mlp, {"x": X.tolist() * 4}, preprocess=inflate)
    assert (sum(sizes), max(sizes[1:])) == (400, largest)


def test_a_step_that_changes_its_batch_and_raises_harms_no_other_row(mlp):
    def double(batch):
        batch["prediction"] *= 2
        assert 70 not in batch["id"].to_pylist()
        return batch

    output = mapped(mlp, {"id": range(100), "x": X.tolist()}, postprocess=double)
    assert list(output) == ["id", "prediction", "_error"]
    assert_rows(output["prediction"], [None if row == 70 else 2 * y for row, y in enumerate(mlp.paddle(X))])


def test_result_types_stay_as_first_seen_unless_declared(mlp):
    def share(batch):
        return {
            "share": [0 if row < 99 else 0.5 for row in batch["id"].to_pylist()],
            "tags": [["a"]] * len(batch["id"]),
        }

    data = {"id": range(100), "x": X.tolist()}
    output = mapped(mlp, data, postprocess=share)
    assert output["share"] == [0] * 99 + [None]
    assert "Result 'share' has values that cannot be stored as int64" in output["_error"][99]
    share.writes, share.reads = {"share": pa.float32()}, ["id"]
    assert mapped(mlp, data, postprocess=share) == {
        "id": list(range(100)),
        "share": [0] * 99 + [0.5],
        "_error": [None] * 100,
    }


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda batch: batch["typo"], "raised KeyError: 'typo'"),
        (lambda batch: batch["prediction"], "must return a dict of columns, not ndarray"),
        (lambda batch: {"y": 1.0}, "a list or an array for 'y'"),
        (lambda batch: {"y": []}, "returned 0 entries of 'y' for 1 rows"),
        (lambda batch: {"y": [[] for _ in batch["x"]]}, "do not show a type for 'y'.*writes"),
        (lambda batch: {"x": batch["x"]}, "no new column"),
        ("json.loads", "module:function"),
        ("missing.py:f", "there is no file"),
        ("no_such_module:f", "Cannot import 'no_such_module'"),
        ("json:laods", "Did you mean 'loads'"),
    ],
)
def test_a_step_that_cannot_work_is_refused(mlp, step, message):
    with pytest.raises(Refused, match=message):
        mapped(mlp, {"x": X.tolist()}, postprocess=step)


def test_a_step_that_cannot_be_sent_to_workers_is_refused(mlp):
    lock = threading.Lock()
    with pytest.raises(Refused, match=r"cannot be pickled.*module:function"):
        batchinfer.load_task(mlp.path, postprocess=lambda batch: lock)


STEPS = """
import dataclasses

@dataclasses.dataclass
class Limits:
    low: float = {low}

NAMES = {{"b", "a", "c"}}

def above(batch):
    return {{"above": batch["prediction"][:, 0] > Limits().low * len(NAMES)}}
"""


def test_a_job_file_finds_its_steps_beside_it_and_an_edit_makes_another_job(mlp, tmp_path):
    pq.write_table(pa.table({"x": X.tolist()}), tmp_path / "in.parquet")
    (tmp_path / "job.yaml").write_text(f"model: {mlp.path}\ninput: in.parquet\noutput: out\npostprocess: mine:above\n")
    (tmp_path / "mine.py").write_text(STEPS.format(low=0))
    assert batchinfer.run(tmp_path / "job.yaml", workers=1).exit_code == 0
    assert pq.read_table(tmp_path / "out")["above"].to_pylist() == (mlp.paddle(X)[:, 0] > 0).tolist()

    (tmp_path / "mine.py").write_text("# A comment changes nothing.\n" + STEPS.format(low=0))
    again = [sys.executable, "-m", "batchinfer", "run", tmp_path / "job.yaml", "--workers", "0"]
    subprocess.run(again, check=True, env=os.environ | {"PYTHONHASHSEED": "7"})
    (tmp_path / "mine.py").write_text(STEPS.format(low=1))
    with pytest.raises(Refused, match="overwrite"):
        batchinfer.run(tmp_path / "job.yaml", workers=0)


def test_a_pickled_task_carries_its_steps(mlp, tmp_path):
    (tmp_path / "gone.py").write_text(STEPS.format(low=0))
    task = batchinfer.load_task(
        mlp.path, preprocess=lambda batch: parse(batch), postprocess=f"{tmp_path}/gone.py:above"
    )
    sent = pickle.dumps(task)
    (tmp_path / "gone.py").unlink()
    assert pickle.loads(sent)(pa.table({"text": TEXTS}))["above"].to_pylist() == (mlp.paddle(X)[:, 0] > 0).tolist()


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, batch):
        return {"y": batch["y"] * self.factor}


@pytest.mark.parametrize(
    "make",
    [
        lambda value: lambda batch: batch + value,
        lambda value: lambda batch, by=value: batch + by,
        lambda value: functools.partial(np.add, value),
        lambda value: Scale(np.full(5000, value)),
        lambda value: Scale({"nested": [{value}]}).__call__,
        lambda value: Scale(pa.array([value])),
        lambda value: np.errstate(all="ignore")(lambda batch: value),
        lambda value: Scale(re.compile(str(value))),
        lambda value: Scale({"a": value}.get),
        lambda value: functools.cache(lambda batch: value),
    ],
)
def test_the_digest_of_a_callable_covers_the_values_that_it_holds(make):
    assert digest_code(make(1)) == digest_code(make(1)) != digest_code(make(2))


class Invert(Step):
    reads, writes, window = ("n",), pa.schema({"inverse": pa.float64()}), 16

    def __init__(self):
        self.seen = []

    def __call__(self, batch):
        self.seen.append(len(batch["n"]))
        results, faults = self.each_row(self.invert, batch["n"].to_pylist())
        return with_faults({"inverse": results}, faults, len(results))

    def invert(self, n):
        if not n:
            raise InputError("zero")
        return 1 / n

    def describe(self):
        return {}


@pytest.mark.parametrize("threads", [1, 3])
def test_windows_and_threads_keep_the_order(threads):
    table, step = pa.table({"n": np.arange(40) % 10}), Invert()
    task = Pipeline([step], table.schema)
    task.open(threads)
    assert task.run(table).to_pylist() == [
        {"inverse": 1 / n if n else None, "_error": None if n else "zero"} for n in table["n"].to_pylist()
    ]
    assert step.seen == [16, 16, 8]
