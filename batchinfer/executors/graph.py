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
    """A ModelProto. Small constants are inside it; `weights` are not."""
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
    session: Session = importlib.import_module(f"{__package__}.{graph.engine}").Session(graph, settings, threads)
    return session
