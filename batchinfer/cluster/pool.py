"""A pool of plain Ray actors, on a private Ray or on an existing cluster."""

import os
import pickle
import socket
import tempfile
import time
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import cloudpickle

from batchinfer.cluster.link import Link, search_path
from batchinfer.cluster.machine import usable_cores
from batchinfer.cluster.messages import (
    Add,
    Answer,
    Broadcast,
    Count,
    Look,
    Remove,
    Seen,
    Slots,
    Start,
    Submit,
    Surroundings,
)
from batchinfer.cluster.modules import module_sources
from batchinfer.errors import BatchinferError, Refused
from batchinfer.job.pool import Died, Event, Routine
from batchinfer.storage import locate

START_SECONDS = 180.0
CONNECT_SECONDS = 5.0
COUNT_SECONDS = 1.0
LEAVE_SECONDS = 2.5  # Ray's Jobs API kills a stopped job after 3.


class RayPool:
    """Made at once, and early: Ray's code loads in the background. Ray itself starts only when the pool is used."""

    def __init__(
        self, address: str | None = None, device: str = "cpu", workers: int | None = None, gpus_per_worker: float = 1.0
    ) -> None:
        cores = usable_cores()
        if address is not None:
            require_reachable(address)
        elif workers is not None and workers > cores:
            raise Refused(
                f"{workers} workers were asked for, but each takes a core and this machine has {cores}. "
                f"Use --workers {cores} or fewer, or --address for a cluster."
            )
        elif workers is not None and device == "cpu":
            cores = workers
        self._private = address is None
        self._wanted = workers
        self._slots: int | None = None
        self._added = 0
        self._living: set[int] = set()
        self._answers: list[Answer] = []
        self._modules: list[Path] = []
        self._counts: defaultdict[tuple[str, tuple[tuple[str, str], ...]], float] = defaultdict(float)
        self._next_count = 0.0
        self._link = Link(self._private)
        self._start = Start(address, str(self._link.folder), cores, gpus_per_worker if device == "cuda" else 0)

    def capacity(self) -> int:
        slots = self._await_ray()
        if not self._private:
            # Actors that wait for a place are what makes an autoscaler add nodes, and they fill new nodes at once.
            return self._wanted or slots + max(1, slots // 2)
        if slots == 0:
            raise Refused("--device cuda needs an NVIDIA GPU, and this machine has none. Use --device cpu.")
        if self._wanted is not None and self._wanted > slots:
            raise Refused(
                f"{self._wanted} workers were asked for, but this machine's GPUs hold {slots}. "
                "Ask for fewer, or share each GPU with --gpus-per-worker 0.5."
            )
        return self._wanted or slots

    def require_shared(self, inputs: list[str], output: str) -> None:
        """Refuse local paths at which some node does not see what the driver sees."""
        if self._private:
            return
        self._await_ray()
        files = [str(place.path) for place in map(locate, inputs) if place.is_local]
        self._require_seen({file: f"input {file}" for file in files})
        if (place := locate(output)).is_local:
            path = Path(place.path)
            folder = next(folder for folder in (path, *path.parents) if folder.is_dir())
            try:
                with tempfile.NamedTemporaryFile(prefix=".batchinfer-probe-", dir=folder) as probe:
                    self._require_seen({probe.name: f"output folder {path}"})
            except OSError as error:
                raise Refused(f"Cannot write the output in {folder}: {error.strerror}.") from None

    def ship(self, modules: list[Path]) -> None:
        """Make these top-level modules and packages importable in the workers. Call it before `broadcast`."""
        self._modules += modules

    def broadcast(self, routine: Routine) -> None:
        self._await_ray()
        arrays: list[pickle.PickleBuffer] = []
        pickled = cloudpickle.dumps(routine, protocol=5, buffer_callback=arrays.append)
        message = Broadcast(self._surroundings(), pickled, len(arrays))
        self._link.send(message, *(array.raw() for array in arrays))

    def add(self) -> int:
        worker = self._added
        self._added += 1
        self._living.add(worker)
        self._link.send(Add(worker))
        return worker

    def submit(self, worker: int, assignment: Any) -> None:
        self._link.send(Submit(worker, pickle.dumps(assignment)))

    def poll(self, timeout: float) -> list[Event]:
        if time.monotonic() >= self._next_count:
            self._send_counts()
        deadline = time.monotonic() + timeout
        while self._receive(0 if self._answers else max(0, deadline - time.monotonic())) is not None:
            pass
        answers, self._answers = self._answers, []
        events: list[Event] = [pickle.loads(answer.event) for answer in answers if answer.worker in self._living]
        self._living.difference_update(event.worker for event in events if isinstance(event, Died))
        return events

    def remove(self, worker: int) -> None:
        self._living.discard(worker)
        self._link.send(Remove(worker))

    def observe(self, name: str, amount: float, **labels: str) -> None:
        if amount > 0 and not self._private:
            self._counts[name, tuple(labels.items())] += amount

    def close(self) -> None:
        try:
            if not self._private and self._slots is not None:
                self._slots = None
                self._send_counts()
                self._link.hang_up(LEAVE_SECONDS)
        finally:
            self._link.close()

    def _receive(self, timeout: float) -> Any | None:
        message = self._link.receive(timeout)
        if isinstance(message, Slots):
            self._slots = message.count
        elif isinstance(message, Answer):
            self._answers.append(message)
        return message

    def _await_ray(self) -> int:
        if self._slots is None:
            self._link.send(self._start)
        while self._slots is None:
            try:
                if self._receive(START_SECONDS) is None:
                    raise Refused(f"Ray was not up after {START_SECONDS:.0f} s.{self._link.last_words()}")
            except BatchinferError as error:
                raise Refused(str(error)) from None
        return self._slots

    def _require_seen(self, descriptions: dict[str, str]) -> None:
        if not descriptions:
            return
        expected = [os.path.getsize(path) for path in descriptions]
        self._link.send(Look(list(descriptions)))
        while not isinstance(seen := self._receive(START_SECONDS), Seen):
            pass
        for node, sizes in seen.sizes.items():
            for description, ours, theirs in zip(descriptions.values(), expected, sizes, strict=True):
                if ours != theirs:
                    raise Refused(
                        f"The cluster's nodes do not share the {description}: the node {node} does not see what the "
                        "driver sees there. Use an object store (s3://...), or a folder mounted on every node."
                    )

    def _surroundings(self) -> Surroundings:
        if self._private:
            folders = [str(module.parent) for module in self._modules]
            return Surroundings(search_path=folders + search_path(), home=os.path.expanduser("~"))
        return Surroundings(version("batchinfer"), module_sources(self._modules))

    def _send_counts(self) -> None:
        for (name, labels), amount in self._counts.items():
            self._link.send(Count(name, labels, amount))
        self._counts.clear()
        self._next_count = time.monotonic() + COUNT_SECONDS


def require_reachable(address: str) -> None:
    """Ray itself would try for minutes."""
    if address == "auto":
        return
    usage = "--address takes the head's HOST:PORT (usually port 6379), or `auto` on one of the cluster's nodes."
    if "://" in address:
        raise Refused(f"{usage} To send a job to the dashboard's URL from outside, use `batchinfer submit`.")
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise Refused(f"{address!r} is not an address. {usage}")
    try:
        socket.create_connection((host, port), CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise Refused(
            f"Cannot reach a Ray head at {address} ({error}). Check the address, and that it is up."
        ) from None
