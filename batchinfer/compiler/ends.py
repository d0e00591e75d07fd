"""A task's work at the two ends of a model, compiled into the graph so that it runs on the executor's device."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from batchinfer.compiler.value import Value
from batchinfer.program import TensorSpec


@dataclass(frozen=True)
class Before:
    """Replaces a feed by one of another type or layout, such as uint8 pixels, and computes it from that."""

    spec: TensorSpec
    function: Callable[[Value], Value]


@dataclass(frozen=True)
class Ends:
    before: Mapping[str, Before] = field(default_factory=dict)
    """By the key of the feed that is replaced."""
    after: Callable[[dict[str, Value]], dict[str, Value]] = dict
    """From the fetches, by key, to the results that take their place."""
