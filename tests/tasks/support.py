import numpy as np
import pyarrow as pa

import batchinfer


def mapped(model, data, **options) -> dict[str, list]:
    """The output columns of a model, given as a path or as a `Tiny`, for columns of Python values."""
    return batchinfer.load_task(getattr(model, "path", model), **options)(pa.table(data)).to_pydict()


def assert_rows(actual, expected):
    """Row by row, since their shapes may differ. None stands for a failed row."""
    assert [row is None for row in actual] == [row is None for row in expected]
    for got, wanted in zip(actual, expected, strict=True):
        if wanted is not None:
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, strict=False)
            assert np.shape(got) == np.shape(wanted)
