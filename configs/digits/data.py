"""Write the demo's input: the quarter of scikit-learn's digits that the model was not trained on."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.datasets import load_digits


def digits(*, held_out: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    pixels, labels = load_digits(return_X_y=True)
    (ids,) = np.nonzero((np.arange(len(labels)) % 4 == 0) == held_out)
    return ids, pixels[ids].astype(np.float32), labels[ids]


if __name__ == "__main__":
    ids, pixels, labels = digits(held_out=True)
    folder = Path(__file__).parent / "data"
    folder.mkdir(exist_ok=True)
    pq.write_table(pa.table({"id": ids, "pixels": list(pixels), "label": labels}), folder / "digits.parquet")
