"""Runs loaded models in Ray Data, on tensor columns of Ray's own types. Arguments: the two models and a folder."""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import ray

import batchinfer

mlp, bag, folder = map(Path, sys.argv[1:])
ray.init(address="local", num_cpus=2, num_gpus=0, resources={"TPU": 0}, include_dashboard=False)


def tensors(batch):
    ids = np.empty(len(batch["id"]), object)
    for row in batch["id"]:
        ids[row] = np.arange(1 + row % 3)[None]
    return {"row": batch["id"], "x": np.repeat(batch["id"][:, None, None] / 10, 4, axis=2), "ids": ids}


rows = ray.data.range(12, override_num_blocks=1).map_batches(tensors).materialize()
rows.write_parquet(str(folder / "written"))

model = batchinfer.load(mlp)
task = batchinfer.load_task(bag, postprocess=lambda batch: {"first": batch["prediction"][:, 0]})
for name, function in {"model": model, "task": task}.items():
    batches = rows.map_batches(function, batch_format="pyarrow", batch_size=5).iter_batches(batch_format="pyarrow")
    table = pa.concat_tables(batches)
    pq.write_table(
        table.drop_columns({"x", "ids"} & set(table.column_names)).sort_by("row"), folder / f"{name}.parquet"
    )
