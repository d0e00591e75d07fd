import pytest

from batchinfer.cluster.machine import usable_cores
from batchinfer.cluster.sizing import cores_per_worker, slots


@pytest.mark.parametrize(
    ("node", "gpus", "workers", "cores"),
    [
        ({"CPU": 8}, 0, 8, 1),
        ({"CPU": 8, "GPU": 2}, 0, 8, 1),
        ({"CPU": 16, "GPU": 1}, 1, 1, 16),
        ({"CPU": 30, "GPU": 4}, 1, 4, 7),
        ({"CPU": 16, "GPU": 2}, 0.5, 4, 4),
        ({"CPU": 16, "GPU": 2}, 0.4, 4, 4),
        ({"CPU": 12, "GPU": 1}, 1 / 3, 3, 4),
        ({"CPU": 20, "GPU": 1}, 0.1, 10, 2),
        ({"CPU": 2, "GPU": 4}, 1, 2, 1),
    ],
)
def test_a_node_is_shared_out(node, gpus, workers, cores):
    assert (slots(node, gpus), cores_per_worker(node, gpus)) == (workers, cores)


def test_a_node_without_what_is_asked_holds_no_worker():
    assert slots({"CPU": 8}, 1) == slots({"memory": 1e9}, 0) == 0


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "400000 100000\n"}, 4),
        ({"cpu.max": "20000 100000\n"}, 1),
        ({"cpu.max": "9900000 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
    ],
)
def test_a_containers_quota_limits_the_cores(files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(64)))
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores
