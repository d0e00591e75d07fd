"""Arrow IPC as input: files (Feather), and streams as Hugging Face's `datasets` saves them."""

import itertools
from collections.abc import Iterator

import pyarrow as pa

from batchinfer.tables.source import Source, rows_per_batch

FILE_MAGIC = b"ARROW1"


class IpcSource(Source):
    __slots__ = ()

    def examine(self) -> None:
        with self.open() as file:
            seekable = _has_footer(file)
            self.schema = (pa.ipc.open_file if seekable else pa.ipc.open_stream)(file).schema
        # The footer has no row counts, so one column is read: a narrow one if there is one.
        counted = sorted(self.schema, key=lambda field: not pa.types.is_primitive(field.type))[:1]
        sizes = [len(batch) for batch in self._stored([field.name for field in counted], 0)]
        self.rows = sum(sizes)
        self.starts = tuple(itertools.accumulate(sizes[:-1], initial=0)) if seekable else (0,)

    def batches(self, columns: list[str], start: int) -> Iterator[pa.RecordBatch]:
        assert self.starts is not None
        for stored in self._stored(columns, self.starts.index(start)):
            rows = rows_per_batch(len(stored), stored.nbytes)
            for first in range(0, len(stored), rows):
                yield stored.slice(first, rows).select(columns)

    def _stored(self, columns: list[str], first: int) -> Iterator[pa.RecordBatch]:
        wanted = set(columns)
        fields = [index for index, name in enumerate(self.schema.names) if name in wanted]
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        # Mapped, so that a file of one giant batch is not copied into every worker.
        with self.open() as opened, pa.memory_map(self.location.path) if self.location.is_local else opened as file:
            if _has_footer(file):
                reader = pa.ipc.open_file(file, options=options)
                yield from map(reader.get_batch, range(first, reader.num_record_batches))
            else:
                yield from pa.ipc.open_stream(file, options=options)


def _has_footer(file: pa.NativeFile) -> bool:
    head = file.read(len(FILE_MAGIC))
    file.seek(0)
    return bool(head == FILE_MAGIC)
