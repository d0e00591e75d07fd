"""Runs one row of a model whose rows cannot share a batch."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from batchinfer.program import LoDTensor, Tensor, TensorSpec
from batchinfer.program.rows import Rows


def fetch_spec(spec: TensorSpec, rows: Rows) -> TensorSpec:
    """A fetch as a job sees it, with the rows in front."""
    return replace(spec, shape=(-1, *(spec.shape if spec.name in rows.whole else spec.shape[1:])))


def run(
    run_batch: Callable[[Mapping[str, Tensor]], dict[str, Tensor]],
    feeds: Mapping[str, Tensor],
    specs: list[TensorSpec],
    rows: Rows,
) -> dict[str, Tensor]:
    batch = dict(feeds)
    for spec in specs:
        tensor = feeds[spec.name]
        if not isinstance(tensor, LoDTensor):
            batch[spec.name] = np.repeat(tensor, rows.copies, axis=0) if spec.shape else tensor.reshape(())
    results = run_batch(batch)
    for key, tensor in results.items():
        if not isinstance(tensor, LoDTensor):
            results[key] = tensor[None] if key in rows.whole else tensor[:1]
    return results
