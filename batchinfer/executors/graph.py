"""What an executor is given, and what it gives back."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from numpy.typing import NDArray

from batchinfer.executors.settings import Settings

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Graph:
    """Straight-line ONNX; the runtime drives loops and branches."""

    model: bytes
    """A ModelProto. Small constants are inside it, and `weights` are further inputs."""
    linked_model: bytes
    """The same, with `weights` as initializers whose data lies elsewhere."""
    inputs: list[str]
    outputs: list[str]
    weights: dict[str, Array]
    engine: str
    """The module in this package that runs it."""
    reduces_by_scatter: bool = False


class Session(Protocol):
    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The results are the caller's to keep. Raises `InputError` if the graph cannot take these values."""

    def profile(self, inputs: Sequence[Array]) -> dict[str, float]:
        """Run once more, and give the seconds that each node took, by node name."""


def open_session(graph: Graph, settings: Settings, threads: int) -> Session:
    checked = (graph.engine, settings.executor, settings.precision) == ("openvino", "auto", "fp32")
    module = importlib.import_module(f"{__package__}.{'checked' if checked else graph.engine}")
    session: Session = module.Session(graph, settings, threads)
    return session
