"""Runs a plan's steps over a scope of named values."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from batchinfer import timing
from batchinfer.executors.graph import Graph, open_session
from batchinfer.executors.settings import Settings
from batchinfer.runtime.kernels import kernels
from batchinfer.runtime.plan import Branch, Kernel, Loop, Plan
from batchinfer.runtime.profiler import Profiler


def segments(plan: Plan) -> Iterator[Graph]:
    for step in plan.steps:
        if isinstance(step.work, Graph):
            yield step.work
        elif isinstance(step.work, Loop):
            yield from segments(step.work.body)
        elif isinstance(step.work, Branch):
            yield from segments(step.work.then)
            yield from segments(step.work.otherwise)


class Interpreter:
    def __init__(self, plan: Plan, settings: Settings, threads: int) -> None:
        self._plan, self.threads = plan, threads
        self._sessions = {id(graph): open_session(graph, settings, threads) for graph in segments(plan)}
        self._profiler = Profiler() if timing.profile_ops else None

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        return self._run(self._plan, inputs, {})

    def _run(self, plan: Plan, inputs: Sequence[Any], outer: dict[str | None, Any]) -> list[Any]:
        scope: dict[str | None, Any] = {None: None, **outer}
        scope.update(plan.constants.items())
        scope.update(zip(plan.inputs, inputs, strict=True))
        for step in plan.steps:
            results = self._step(step.work, [scope[name] for name in step.inputs], scope)
            scope.update(zip(step.outputs, results, strict=True))
            for name in step.frees:
                del scope[name]
        return [scope[name] for name in plan.outputs]

    def _step(
        self, work: Graph | Kernel | Loop | Branch, inputs: list[Any], scope: dict[str | None, Any]
    ) -> Sequence[Any]:
        if isinstance(work, Graph):
            session = self._sessions[id(work)]
            return self._profiler.segment(session, inputs) if self._profiler else session.run(inputs)
        if isinstance(work, Kernel):
            with timing.stage(f"op:{work.source}") if self._profiler else nullcontext():
                result = kernels()[work.name](*inputs, **work.attrs)
            return result if isinstance(result, tuple) else [result]
        if isinstance(work, Branch):
            return self._run(work.then if inputs[0].item() else work.otherwise, [], scope)
        most, condition, *values = inputs
        count = 0
        while condition.item() and (most is None or count < most):
            condition, *values = self._run(work.body, [np.asarray(count), condition, *values], scope)
            count += 1
        return values
