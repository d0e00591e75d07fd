"""Reads pieces of files as tables of a useful size."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from batchinfer import timing
from batchinfer.tables.buffers import from_strings
from batchinfer.tables.source import BATCH_BYTES, BATCH_ROWS, Piece, Source

_MOST_BATCHES = 4096  # Each takes over a kilobyte, even if it is one image's path.


@dataclass(frozen=True)
class Chunk:
    """Rows from files with one schema, and where they came from."""

    table: pa.Table
    pieces: list[Piece]

    def place(self, row: int) -> tuple[str, int]:
        """The file and the row in it."""
        for source, start, stop in self.pieces:
            if row < stop - start:
                return str(source.location), start + row
            row -= stop - start
        raise IndexError(row)


class Reader:
    """Keeps its last file open: no reader can seek in a row group, but the next piece often follows the last."""

    def __init__(self, columns: list[str]) -> None:
        self._columns = columns
        self._cursor: _Cursor | None = None

    def chunks(self, pieces: Iterable[Piece]) -> Iterator[Chunk]:
        """With those of the columns that each file has."""
        batches: list[pa.RecordBatch] = []
        places: list[Piece] = []
        rows = size = 0
        for place, batch in self._batches(pieces):
            batch_size = batch.get_total_buffer_size() if place.source.is_table else 0
            full = rows + len(batch) > BATCH_ROWS or size + batch_size > BATCH_BYTES or len(batches) == _MOST_BATCHES
            if batches and (full or place.source.schema is not places[0].source.schema):
                yield _join(batches, places)
                batches, places, rows, size = [], [], 0, 0
            batches.append(batch)
            places.append(place)
            rows, size = rows + len(batch), size + batch_size
        if batches:
            yield _join(batches, places)

    def _batches(self, pieces: Iterable[Piece]) -> Iterator[tuple[Piece, pa.RecordBatch]]:
        for source, start, stop in pieces:
            # Forgotten while in use, so that a cursor that failed or was abandoned is never used again.
            cursor, self._cursor = self._cursor, None
            if cursor is None or not cursor.leads_to(source, start):
                cursor = _Cursor(source, self._columns, source.start_before(start))
            while cursor.row < start:
                with timing.stage("seek"):
                    cursor.take(start - cursor.row)
            while cursor.row < stop:
                with timing.stage("read"):
                    batch = _with_keys(cursor.take(stop - cursor.row), source, self._columns)
                yield Piece(source, cursor.row - len(batch), cursor.row), batch
            if stop < source.rows:
                self._cursor = cursor


class _Cursor:
    def __init__(self, source: Source, columns: list[str], row: int) -> None:
        own = set(source.schema.names).difference(name for name, _ in source.keys)
        self.location, self.row = source.location, row
        self._batches = source.batches([name for name in columns if name in own], row)
        self._rest: pa.RecordBatch | None = None

    def leads_to(self, source: Source, row: int) -> bool:
        """Whether reading on is the shortest way to this row."""
        return source.location == self.location and source.start_before(row) <= self.row <= row

    def take(self, most: int) -> pa.RecordBatch:
        try:
            batch = self._rest if self._rest is not None else next(self._batches)
        except MemoryError:
            raise
        except StopIteration:
            raise OSError(f"Cannot read the input {self.location}: it ends early, at row {self.row}") from None
        except (OSError, pa.ArrowException) as error:
            raise OSError(f"Cannot read the input {self.location}: {error}") from None
        self._rest = batch.slice(most) if len(batch) > most else None
        self.row += min(most, len(batch))
        return batch if self._rest is None else batch.slice(0, most)


def _with_keys(batch: pa.RecordBatch, source: Source, columns: list[str]) -> pa.RecordBatch:
    for name, value in source.keys:
        if name in columns:
            field = source.schema.field(name)
            one = pa.nulls(1, field.type) if value is None else from_strings([value]).cast(field.type)
            batch = batch.append_column(field, pa.repeat(one[0], len(batch)))
    return batch


def _join(batches: list[pa.RecordBatch], places: list[Piece]) -> Chunk:
    with timing.stage("read"):
        table = pa.Table.from_batches(batches)
        # Many small files would leave a task one array for each.
        return Chunk(table.combine_chunks() if len(batches) > 8 else table, places)
