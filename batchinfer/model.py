"""A loaded model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from batchinfer import formats
from batchinfer.executors.settings import Device, ExecutorName, Precision, Settings
from batchinfer.formats.saved import SavedModel
from batchinfer.program import Program, Scope, Tensor, TensorSpec
from batchinfer.program.prune import idle_feeds, prune, used_scope
from batchinfer.runtime.build import build_runner
from batchinfer.runtime.feeds import checked_feeds

if TYPE_CHECKING:
    import pyarrow as pa

    from batchinfer.tasks.task import Task


class Model:
    """A pruned and compiled program with its weights. It can be pickled."""

    def __init__(self, saved: SavedModel, program: Program, settings: Settings) -> None:
        self.program = program
        self.scope: Scope = used_scope(program, saved.scope)
        self.saved, self.settings = saved, settings
        self._runner = build_runner(program, self.scope, settings, per_row=False)
        self._task: Task | None = None

    @property
    def feeds(self) -> list[TensorSpec]:
        return self._runner.feeds

    @property
    def fetches(self) -> list[TensorSpec]:
        return self._runner.fetches

    def predict(self, feeds: Mapping[str, Any]) -> dict[str, Tensor]:
        """Paddle's answer for the batch as it is passed, on all cores."""
        checked = checked_feeds(feeds, self.feeds, idle_feeds(self.saved.program, self.program))
        self._runner.open(threads=0)
        return self._runner.run(checked)

    def __call__(self, table: pa.Table) -> pa.Table:
        """Score each row alone, as a job does, from the columns that are named as the feeds."""
        from batchinfer.tasks.build import table_task
        from batchinfer.tasks.mapping import as_table, map_table

        table = as_table(table)
        if self._task is None:
            self._task = table_task(self.saved, self.program, self.settings, table.schema)
        return map_table(self._task, table)

    def save(self, folder: str | os.PathLike[str], layout: str | None = None) -> None:
        """Write the pruned program and its weights. Existing files are never overwritten."""
        formats.write(self.program, self.scope, folder, layout)


def load(
    path: str | os.PathLike[str],
    params: str | os.PathLike[str] | None = None,
    feeds: Sequence[str] | None = None,
    fetches: Sequence[str] | None = None,
    device: Device = "cpu",
    executor: ExecutorName = "auto",
    precision: Precision = "fp32",
) -> Model:
    """Read a saved model, prune it to the given feeds and fetches (by default the saved ones), and compile it."""
    settings = Settings(device, executor, precision)
    saved = formats.read(path, params)
    model = Model(saved, prune(saved.program, feeds, fetches), settings)
    if device == "cuda" or precision != "fp32":  # Hardware that is missing is reported now, not at the first batch.
        model._runner.open(threads=0)
    return model
