"""The pool on a real private Ray."""

import contextlib
import importlib
import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from batchinfer.cluster.machine import usable_cores
from batchinfer.cluster.pool import RayPool
from batchinfer.errors import BatchinferError, Refused
from batchinfer.job.pool import Died, Raised, Ready, Returned
from tests.cluster.waiting import events, until


class Caller:
    """An assignment is the name of a method and its arguments."""

    def __init__(self, refusal=None):
        self.table = np.arange(1_000_000.0)
        self.odd = [np.zeros((0, 3)), np.arange(6).reshape(2, 3).T, np.arange(10)[::3], np.array(2.5)]
        self.refusal = refusal

    def open(self, threads):
        if self.refusal:
            raise Refused(self.refusal)
        self.threads = threads

    def __call__(self, assignment):
        name, *arguments = assignment
        return getattr(self, name)(*arguments)

    def echo(self, value, seconds=0):
        time.sleep(seconds)
        return value

    def pid(self):
        return os.getpid()

    def arrays(self):
        address = self.table.ctypes.data
        for mapping in psutil.Process().memory_maps(grouped=False):
            start, end = (int(part, 16) for part in mapping.addr.split("-"))
            if start <= address < end:
                return mapping.perms, self.table.flags.writeable, self.table.sum(), self.odd
        return None

    def surroundings(self):
        return self.threads, os.nice(0), os.path.expanduser("~"), os.getcwd()

    def attribute(self, module, name):
        return getattr(importlib.import_module(module), name)

    def modules(self):
        return set(sys.modules)

    def fail(self, picklable):
        raise KeyError("lost") if picklable else ValueError("holds a lock", threading.Lock())


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    step = tmp_path_factory.mktemp("steps") / "metrics.py"  # Named as one of the cluster package's own files.
    step.write_text("ANSWER = 42")
    pool = RayPool(workers=1)
    try:
        assert pool.capacity() == 1
        pool.ship([step])
        pool.broadcast(Caller())
        yield pool
    finally:
        pool.close()


@pytest.fixture
def worker(pool):
    worker = pool.add()
    assert events(pool, 1) == [Ready(worker)]
    yield worker
    pool.remove(worker)


def call(pool, worker, *assignment):
    pool.submit(worker, assignment)
    (event,) = events(pool, 1)
    assert isinstance(event, Returned), event
    return event.result


def test_arrays_arrive_whole_in_shared_memory_and_read_only(pool, worker):
    permissions, writeable, total, odd = call(pool, worker, "arrays")
    assert permissions.endswith("s")
    assert not writeable
    assert total == Caller().table.sum()
    for received, sent in zip(odd, Caller().odd, strict=True):
        np.testing.assert_array_equal(received, sent, strict=True)


def test_a_worker_lives_as_the_driver_does(pool, worker):
    assert call(pool, worker, "surroundings") == (1, os.nice(0), os.path.expanduser("~"), os.getcwd())
    assert call(pool, worker, "attribute", "metrics", "ANSWER") == 42
    assert not call(pool, worker, "modules") & {"onnx", "typer", "pandas", "pyarrow.dataset", "batchinfer.compiler"}


def test_assignments_end_in_order_and_errors_leave_the_worker_alive(pool, worker):
    for assignment in [("echo", "slow", 0.2), ("fail", True), ("fail", False), *(("echo", n) for n in range(300))]:
        pool.submit(worker, assignment)
    slow, picklable, unpicklable, *rest = events(pool, 303)
    assert slow == Returned(worker, "slow")
    assert isinstance(picklable.error, KeyError)
    assert "in fail" in picklable.error.__notes__[0]
    assert "holds a lock" in str(unpicklable.error)
    assert rest == [Returned(worker, n) for n in range(300)]


def test_a_killed_worker_is_reported_once_and_a_pending_one_takes_its_place(pool, worker):
    pid = call(pool, worker, "pid")
    pending = pool.add()
    for _ in range(3):
        pool.submit(worker, ("echo", None, 600))
    os.kill(pid, signal.SIGKILL)
    assert set(events(pool, 2)) == {Died(worker, "its process crashed or was killed"), Ready(pending)}
    pool.submit(worker, ("echo", "to the dead"))
    assert call(pool, pending, "echo", "alive") == "alive"
    pool.remove(pending)


def test_a_frozen_worker_can_be_removed_and_is_not_heard_of_again(pool, worker):
    pid = call(pool, worker, "pid")
    os.kill(pid, signal.SIGSTOP)
    pool.submit(worker, ("echo", "late"))
    pool.remove(worker)
    successor = pool.add()
    assert events(pool, 1) == [Ready(successor)]
    until(lambda: not psutil.pid_exists(pid), "the frozen worker to end")
    pool.remove(successor)


def test_a_private_ray_has_no_services_but_its_core(pool, worker):
    """This fails when Ray is upgraded: see whether `leave_out_services` still fits, and name the new release there."""
    raylet = psutil.Process(call(pool, worker, "pid")).parent()
    names = {process.name() for process in raylet.parent().children(recursive=True)}
    assert {name for name in names if not name.startswith(("ray::Worker", "ray::IDLE"))} == {
        "gcs_server",
        "raylet",
        "sh",
    }


def test_a_second_pool_is_on_its_own_and_reports_a_refusal_and_the_loss_of_ray(pool, worker, monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(tmp_path / "missing"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # Too long for a socket's path.
    before = set(psutil.Process().children(recursive=True))
    second = RayPool(workers=1)
    try:
        second.broadcast(Caller(refusal="Not here."))
        number = second.add()
        (event,) = events(second, 1)
        assert (type(event), event.worker, type(event.error), str(event.error)) == (
            Raised,
            number,
            Refused,
            "Not here.",
        )

        started = set(psutil.Process().children(recursive=True)) - before
        (raylet,) = (process for process in started if process.name() == "raylet")
        folder = next(part for part in raylet.cmdline() if part.startswith("--temp_dir=")).partition("=")[2]
        raylet.kill()
        with pytest.raises(BatchinferError, match="connection to Ray was lost"):
            events(second, 5)
    finally:
        second.close()
    assert not Path(folder).exists()
    assert call(pool, worker, "echo", "undisturbed") == "undisturbed"


def test_a_worker_that_ray_ends_for_memory_is_reported_so(monkeypatch):
    monkeypatch.setenv("RAY_memory_usage_threshold", "0.0001")
    with contextlib.closing(RayPool(workers=1)) as pool:
        pool.broadcast(Caller())
        pool.submit(pool.add(), ("echo", None, 600))
        (death,) = until(lambda: [event for event in pool.poll(1) if isinstance(event, Died)], "the worker's end")
    assert (death.out_of_memory, death.preempted) == (True, False)


def test_more_workers_than_cores_are_refused_before_anything_starts():
    before = psutil.Process().children()
    with pytest.raises(Refused, match=f"this machine has {usable_cores()}"):
        RayPool(workers=usable_cores() + 1)
    assert psutil.Process().children() == before


def test_cuda_without_a_gpu_is_refused(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    pool = RayPool(device="cuda")
    try:
        with pytest.raises(Refused, match="needs an NVIDIA GPU"):
            pool.capacity()
    finally:
        pool.close()
