"""The check of the row analysis that every case gets."""

from batchinfer.executors.settings import Settings
from batchinfer.runtime.build import build_runner


def check_rows(model, feeds) -> None:
    """What compiles for `predict` must compile for a job too."""
    build_runner(model.program, model.scope, Settings(executor="onnxruntime"))
