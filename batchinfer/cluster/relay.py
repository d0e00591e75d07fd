"""The process that Ray knows as the job's driver. It owns the actors and passes messages to and from them."""

import os
import pickle
import queue
import threading
import time
import traceback
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import ray
from ray import exceptions
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from batchinfer.cluster import connect, sizing
from batchinfer.cluster.actor import Worker, file_sizes
from batchinfer.cluster.messages import Add, Answer, Broadcast, Count, Failed, Look, Remove, Seen, Slots, Start, Submit
from batchinfer.cluster.metrics import Counters
from batchinfer.errors import BatchinferError, Refused
from batchinfer.job.pool import Died, Event, Raised

SURVEY_SECONDS = 2.0
LOOK_SECONDS = 60.0


@dataclass
class Actor:
    handle: Any
    calls: deque[Future[bytes]] = field(default_factory=deque)


@dataclass(frozen=True)
class Finished:
    """One of a worker's calls has ended."""

    worker: int


class Relay:
    def __init__(self, connection: Connection, start: Start) -> None:
        self.connection = connection
        self.private = start.address is None
        self.gpus = start.gpus_per_worker
        self.inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.actors: dict[int, Actor] = {}
        self.actor_class = ray.remote(enable_task_events=False)(Worker)
        self.counters = Counters()
        self.broadcast: Any = None
        self.nodes: list[dict[str, Any]] = []

    def run(self) -> None:
        threading.Thread(target=self.listen, daemon=True).start()
        next_survey = 0.0
        while True:
            if time.monotonic() >= next_survey:
                self.survey()
                next_survey = time.monotonic() + SURVEY_SECONDS
            try:
                message = self.inbox.get(timeout=SURVEY_SECONDS)
            except queue.Empty:
                continue
            if message is None:
                return
            self.handle(message)
            del message  # A broadcast holds a copy of the weights.

    def listen(self) -> None:
        """Always reads, so that the driver never waits to send while this process waits to answer."""
        try:
            while (message := self.connection.recv()) is not None:
                if isinstance(message, Broadcast):
                    message = (message, [self.connection.recv_bytes() for _ in range(message.arrays)])
                self.inbox.put(message)
                del message
        except (EOFError, OSError):
            os._exit(1)
        self.inbox.put(None)

    def handle(self, message: Any) -> None:
        match message:
            case Finished(worker):
                self.answer(worker)
            case Submit(worker, assignment) if worker in self.actors:
                self.watch(worker, self.actors[worker].handle.run.remote(assignment))
            case Add(worker):
                self.add(worker)
            case Remove(worker):
                self.remove(worker)
            case Count():
                self.counters.add(message)
            case Look(paths):
                self.look(paths)
            case (Broadcast(surroundings, routine), arrays):
                self.broadcast = ray.put((surroundings, routine, [pickle.PickleBuffer(array) for array in arrays]))

    def survey(self) -> None:
        self.nodes = [node for node in ray.nodes() if node["Alive"] and sizing.slots(node["Resources"], self.gpus)]
        self.connection.send(Slots(sum(sizing.slots(node["Resources"], self.gpus) for node in self.nodes)))

    def add(self, worker: int) -> None:
        # The smallest share, so that the request fits every node. The actor then uses its own node's share.
        cores = min((sizing.cores_per_worker(node["Resources"], self.gpus) for node in self.nodes), default=1)
        handle = self.actor_class.options(num_cpus=cores, num_gpus=self.gpus).remote(worker)
        self.actors[worker] = Actor(handle)
        self.watch(worker, handle.open.remote(self.broadcast, self.gpus))

    def remove(self, worker: int) -> None:
        if actor := self.actors.pop(worker, None):
            ray.kill(actor.handle)

    def watch(self, worker: int, reference: Any) -> None:
        call = reference.future()
        self.actors[worker].calls.append(call)
        call.add_done_callback(lambda _: self.inbox.put(Finished(worker)))

    def answer(self, worker: int) -> None:
        """Calls are answered in the order made, whatever the order in which their replies arrive."""
        while (actor := self.actors.get(worker)) and actor.calls and actor.calls[0].done():
            call = actor.calls.popleft()
            if error := call.exception():
                self.remove(worker)
                self.connection.send(Answer(worker, pickle.dumps(self.ending(worker, error))))
            else:
                self.connection.send(Answer(worker, call.result()))

    def ending(self, worker: int, error: BaseException) -> Event:
        said = str(error)
        if isinstance(error, exceptions.RayActorError) and error.actor_init_failed:
            cause = said.strip().splitlines()[-1]
            return Raised(worker, Refused(f"A node cannot start a worker ({cause}). Install batchinfer on every node."))
        if isinstance(error, exceptions.OutOfMemoryError) or "running low on memory" in said:
            return Died(worker, "its node ran out of memory", out_of_memory=True)
        node_lost = (
            getattr(error, "preempted", False)
            or isinstance(error, exceptions.ActorUnavailableError | exceptions.NodeDiedError)
            or "its node has died" in said
        )
        if node_lost and not self.private:
            return Died(worker, "its node was lost", preempted=True)
        return Died(worker, "its process crashed or was killed")

    def look(self, paths: list[str]) -> None:
        task = ray.remote(num_cpus=0, max_retries=0)(file_sizes)
        names = {}
        for node in self.nodes:
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            names[task.options(scheduling_strategy=there).remote(paths)] = node["NodeManagerAddress"]
        answered, _ = ray.wait(list(names), num_returns=len(names), timeout=LOOK_SECONDS) if names else ([], [])
        # A node that does not answer is either dying or slow, and its workers check for themselves when they open.
        calls = {names[reference]: reference.future() for reference in answered}
        self.connection.send(Seen({name: call.result() for name, call in calls.items() if not call.exception()}))


def serve(socket: int) -> NoReturn:
    connection = Connection(socket)
    try:
        start: Start = connection.recv()
        if start.address is None:
            connect.start_private(start)
        else:
            connect.join(start.address)
        relay = Relay(connection, start)
        relay.run()
        ray.shutdown()
    except BatchinferError as error:
        connection.send(Failed(error))
    except Exception as error:
        traceback.print_exc()
        connection.send(Failed(BatchinferError(f"Ray failed: {type(error).__name__}: {error}")))
    finally:
        os._exit(0)  # This is a fork of the keeper, whose code it must not return into.
