"""What a driver and its relay say to each other. Whatever belongs to the job crosses as pickled bytes."""

from dataclasses import dataclass, field

from batchinfer.errors import BatchinferError

SUBMITTED_OUTPUT = "batchinfer_output"
"""The key, in a Ray job's metadata, that `batchinfer submit` sets."""


@dataclass(frozen=True)
class Start:
    """The first message. With no address, a private Ray starts in `folder` with `cores` cores."""

    address: str | None
    folder: str
    cores: int
    gpus_per_worker: float


@dataclass(frozen=True)
class Surroundings:
    """What a worker needs before it can unpickle the routine: on a cluster the first two, else the last two."""

    version: str | None = None
    sources: dict[str, bytes] = field(default_factory=dict)
    search_path: list[str] = field(default_factory=list)
    home: str | None = None


@dataclass(frozen=True)
class Broadcast:
    """The routine's arrays follow, each as a message of raw bytes."""

    surroundings: Surroundings
    routine: bytes
    arrays: int


@dataclass(frozen=True)
class Add:
    worker: int


@dataclass(frozen=True)
class Submit:
    worker: int
    assignment: bytes


@dataclass(frozen=True)
class Remove:
    worker: int


@dataclass(frozen=True)
class Count:
    name: str
    labels: tuple[tuple[str, str], ...]
    amount: float


@dataclass(frozen=True)
class Look:
    """Asks what each node sees at these paths."""

    paths: list[str]


@dataclass(frozen=True)
class Slots:
    """How many workers the nodes can hold. Sent once Ray is up, and whenever it changes."""

    count: int


@dataclass(frozen=True)
class Seen:
    """By node, the size of the file at each path; None where there is none."""

    sizes: dict[str, list[int | None]]


@dataclass(frozen=True)
class Answer:
    """A worker's oldest call has ended, with a pickled `Returned`, `Raised` or `Ready`."""

    worker: int
    event: bytes


@dataclass(frozen=True)
class Failed:
    """The relay cannot go on."""

    error: BatchinferError
