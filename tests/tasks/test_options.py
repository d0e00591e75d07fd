from pathlib import Path

import pytest

from batchinfer.errors import Refused
from batchinfer.tasks.options import TaskOptions


@pytest.mark.parametrize(
    ("key", "given", "expected"),
    [
        ("model", [Path("a/b")], "a/b"),
        ("model", "version=3/model", "version=3/model"),
        ("model", ["det=a", "rec=b=c"], {"det": "a", "rec": "b=c"}),
        ("model", {"det": Path("a")}, {"det": "a"}),
        ("feed", "x=a, b", {"x": ["a", "b"]}),
        ("feed", ["x=a", "y"], {"x": ["a"], "y": ["y"]}),
        ("feed", {"x": ["a,b", 1], "y": "c,d"}, {"x": ["a,b", "1"], "y": ["c", "d"]}),
        ("feed", "x=id,f8,...,f11", {"x": ["id", "f8", "f9", "f10", "f11"]}),
        ("feed", "x=c00,c01,...,c03", {"x": ["c00", "c01", "c02", "c03"]}),
        ("fetch", ["a", "b=c"], {"a": "a", "b": "c"}),
        ("settings", ["top=3", "split=words"], {"top": 3, "split": "words"}),
        ("settings", ["unknown=[UNK]", "mean=[0.5, 1]"], {"unknown": "[UNK]", "mean": [0.5, 1]}),
        ("postprocess", "steps:finish", ["steps:finish"]),
    ],
)
def test_every_form_of_an_option(key, given, expected):
    assert getattr(TaskOptions.checked({"model": "m", key: given}), key) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feeds": "x"}, "Unknown option 'feeds'. Did you mean 'feed'"),
        ({"model": ["a", "b"]}, "several with their roles"),
        ({"feed": ["x=a", "x=b"]}, "'x' is given twice"),
        ({"feed": "x=a,,b"}, "empty column name"),
        ({"feed": "x=a1,...,b3"}, "must stand between"),
        ({"feed": "x=f0,f2,...,f8"}, "counts in ones"),
        ({"feed": "x=f0,...,f99999999999"}, "must stand between"),
        ({"fetch": ["a=y", "b=y"]}, "same column"),
        ({"task": "orc"}, "'ocr'"),
        ({"batch_size": 0}, "greater than 0"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(Refused, match=message):
        TaskOptions.checked({"model": "m", **options})


def test_paths_are_mapped_and_nothing_else():
    given = {"model": ["det=a", "rec=b"], "labels": "l.txt", "column": "c", "preprocess": ["p.steps:f", len]}
    assert TaskOptions.map_paths(given, lambda path: f"/job/{path}") == {
        "model": {"det": "/job/a", "rec": "/job/b"},
        "labels": "/job/l.txt",
        "column": "c",
        "preprocess": ["/job/p.steps:f", len],
    }
