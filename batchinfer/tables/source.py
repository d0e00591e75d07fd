"""An input file as numbered rows."""

import bisect
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from batchinfer.storage import Location
from batchinfer.tables.buffers import from_strings, from_values

BATCH_ROWS = 65_536
BATCH_BYTES = 8 << 20
PATH_COLUMN = "path"
PAGE_COLUMN = "page"


@dataclass(slots=True, eq=False)
class Source(ABC):
    """Made on the driver and sent to workers. A subclass is one file format."""

    is_table: ClassVar[bool] = True
    """False for files, such as images, whose rows only point at them."""

    location: Location
    size: int
    modified_ns: int
    rows: int = 0
    schema: pa.Schema = None
    """The file's own columns, then its `keys`."""
    starts: tuple[int, ...] | None = None
    """The rows at which reading can begin, if it cannot begin at every row."""
    keys: tuple[tuple[str, str | None], ...] = ()
    """Columns with one value for the whole file, from the names of Hive partition folders."""

    @abstractmethod
    def examine(self) -> None:
        """Set `rows`, `schema` and `starts`, reading as little as possible."""

    @abstractmethod
    def batches(self, columns: list[str], start: int) -> Iterator[pa.RecordBatch]:
        """These columns of its own, from a row that `start_before` gave to the end, a few megabytes at a time."""

    def start_before(self, row: int) -> int:
        """Where reading must begin to get to this row."""
        return row if self.starts is None else self.starts[bisect.bisect_right(self.starts, row) - 1]

    def open(self) -> pa.NativeFile:
        file = self.location.open()
        if file.size() != self.size:
            file.close()
            raise OSError("it has changed since the job began")
        return file


class Piece(NamedTuple):
    """Consecutive rows of one file."""

    source: Source
    start: int
    stop: int


class ImageSource(Source):
    """One row, with the image's path."""

    __slots__ = ()
    is_table = False
    SCHEMA = pa.schema([(PATH_COLUMN, pa.string())])
    PAGED_SCHEMA = SCHEMA.append(pa.field(PAGE_COLUMN, pa.int64()))

    def examine(self) -> None:
        self.rows, self.schema = 1, self.SCHEMA

    def batches(self, columns: list[str], start: int) -> Iterator[pa.RecordBatch]:
        pages = np.arange(start, self.rows) + 1
        arrays = [from_strings([str(self.location)] * len(pages)), from_values(pages)]
        yield pa.record_batch(arrays, schema=self.PAGED_SCHEMA).select(columns)


def rows_per_batch(rows: int, size: int) -> int:
    """For rows of which this many take this many bytes."""
    return max(1, min(BATCH_ROWS, BATCH_BYTES * rows // max(size, 1)))
