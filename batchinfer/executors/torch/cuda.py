"""All that runs only on an NVIDIA GPU: its settings, pinned copies, and CUDA graphs."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from batchinfer.executors.torch.routine import Routine, Uploads

_MOST_GRAPHS = 32
_MOST_COUNTED_SHAPES = 4096
_RUNS_BEFORE_CAPTURE = 2


def configure() -> None:
    """fp32 means fp32: cuDNN uses TF32 by default."""
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    torch.backends.cudnn.conv.fp32_precision = "ieee"  # type: ignore[attr-defined]


def upload(tensor: Tensor) -> Tensor:
    """Through PyTorch's cache of pinned buffers, which reuses none before its copy has ended."""
    return tensor.pin_memory().to("cuda", non_blocking=True)


@dataclass(frozen=True)
class _Captured:
    graph: torch.cuda.CUDAGraph
    inputs: Sequence[Tensor]
    outputs: list[Tensor]
    uploads: Uploads
    """The graph reads these, so they must live as long as it does."""


class Replayer:
    """Runs a routine as a CUDA graph for the first input shapes that recur, and eagerly for all others.

    The graphs share one pool of memory, so a call's results must be copied before the next call.
    """

    def __init__(self, routine: Routine) -> None:
        self._routine = routine
        self._graphs: dict[Hashable, _Captured] = {}
        self._runs: Counter[Hashable] = Counter()

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        key = tuple(tensor.shape if tensor.is_cuda else tuple(tensor.reshape(-1).tolist()) for tensor in inputs)
        if key not in self._graphs:
            if len(self._runs) == _MOST_COUNTED_SHAPES:
                self._runs.clear()
            self._runs[key] += 1
            if self._routine.waits or self._runs[key] <= _RUNS_BEFORE_CAPTURE or len(self._graphs) == _MOST_GRAPHS:
                return self._routine(inputs, {})
            self._graphs[key] = self._captured(inputs)
        captured = self._graphs[key]
        for slot, tensor in zip(captured.inputs, inputs, strict=True):
            if slot.is_cuda:
                slot.copy_(tensor)
        captured.graph.replay()
        return captured.outputs

    def clear(self) -> None:
        self._graphs.clear()

    def _captured(self, inputs: Sequence[Tensor]) -> _Captured:
        slots = [tensor.clone() for tensor in inputs]
        # Nothing may be copied from the host during capture, so a run beforehand makes those copies.
        uploads: Uploads = {}
        self._routine(slots, uploads)
        pool = next((captured.graph.pool() for captured in self._graphs.values()), None)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=pool, capture_error_mode="thread_local"):
            outputs = self._routine(slots, uploads)
        return _Captured(graph, slots, outputs, uploads)
