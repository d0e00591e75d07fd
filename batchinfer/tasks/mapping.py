"""A task as a function from a table to a table."""

import threading
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from batchinfer.errors import Refused
from batchinfer.tasks.pipeline import Pipeline
from batchinfer.tasks.steps import Step, require_columns
from batchinfer.tasks.task import Task

_SAMPLE_ROWS = 64


def as_table(rows: Any) -> pa.Table:
    """From a table, a record batch, or a pandas or Polars frame."""
    if isinstance(rows, pa.Table):
        return rows
    if not hasattr(rows, "__arrow_c_stream__"):
        raise Refused(
            f"Expected a pyarrow.Table, not {type(rows).__name__}. With Ray Data, pass batch_format='pyarrow'."
        )
    return pa.table(rows)


def map_table(task: Task, table: pa.Table, keep: Sequence[str] | None = None) -> pa.Table:
    """The kept columns (by default those that are not fed), the results and `_error`, as a job would write them."""
    task.check(table.schema)
    if keep is None:
        consumed = task.consumed(table.schema)
        keep = [name for name in table.column_names if name not in consumed]
    require_columns(table.schema, keep)
    results = task.run(table)
    for name in keep:
        if name in results.column_names:
            raise Refused(f"The input has a column {name!r}, and so do the results. Rename or drop the input's.")
    fields = [*(table.field(name) for name in keep), *results.schema]
    return pa.Table.from_arrays([*(table[name] for name in keep), *results.columns], schema=pa.schema(fields))


class LoadedTask:
    """Maps a table to a table. It pickles with its models, and binds to the columns of the first table it is given."""

    def __init__(self, steps: Sequence[Step], keep: Sequence[str] | None, threads: int) -> None:
        self._steps = steps
        self._keep = keep
        self._threads = threads
        self._task: Task | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._steps, self._keep, self._threads)

    def __call__(self, table: pa.Table) -> pa.Table:
        table = as_table(table)
        with self._lock:
            if self._task is None:
                self._task = Pipeline(self._steps, table.schema, lambda: table.slice(0, _SAMPLE_ROWS))
                self._task.open(self._threads)
        return map_table(self._task, table, self._keep)
