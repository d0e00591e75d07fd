"""Each published model as a Parquet job, in which every row must get what Paddle gives it alone."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import batchinfer
from batchinfer.tables.columns import to_arrow
from tests.ops.harness import EXECUTORS
from tests.test_published import NAMES


def rows_of(case, role):
    """Each feed or fetch of a stored batch, as a list of rows."""
    rows = {}
    for key in case:
        if key.startswith(f"{role}/"):
            name = key.removeprefix(f"{role}/")
            lod = case.get(f"{role}_lod/{name}")
            rows[name] = list(case[key]) if lod is None else np.split(case[key], lod[0][1:-1])
    return rows


def paddle_predictor(*paths):
    from paddle import inference

    config = inference.Config(*map(str, paths))
    config.switch_ir_optim(False)
    config.disable_mkldnn()
    config.disable_glog_info()
    return inference.create_predictor(config)


def run_alone(folder, feeds):
    predictor = paddle_predictor(*(next(folder.glob(f"*.{suffix}")) for suffix in ("pdmodel", "pdiparams")))
    results = {name: [] for name in predictor.get_output_names()}
    for image in feeds["x"]:
        predictor.get_input_handle("x").copy_from_cpu(image[None])
        predictor.run()
        for name, rows in results.items():
            rows.append(predictor.get_output_handle(name).copy_to_cpu()[0])
    return results


def expected_rows(folder, case):
    fetches = rows_of(case, "fetch")
    if folder.name == "slanet_plus":  # It loops until every row has ended, so a stored batch settles nothing.
        return run_alone(folder, rows_of(case, "feed"))
    if folder.name == "picodet":
        boxes, counts = fetches
        fetches[boxes] = np.split(np.array(fetches[boxes]), np.cumsum(fetches[counts])[:-1])
    return fetches


def join(first, second):
    return {name: [second[name][0], *first[name], *second[name][1:]] for name in first}


@pytest.mark.parametrize("name", NAMES)
def test_every_row_gets_what_it_gets_alone(models, name, tmp_path):
    cases = [dict(np.load(models / name / "cases" / f"case{number}.npz")) for number in (0, 1)]
    feeds = join(*(rows_of(case, "feed") for case in cases))
    fetches = join(*(expected_rows(models / name, case) for case in cases))
    pq.write_table(pa.table({feed: to_arrow([None, *rows]) for feed, rows in feeds.items()}), tmp_path / "in.parquet")

    report = batchinfer.run(
        model=models / name,
        input=tmp_path / "in.parquet",
        output=tmp_path / "out",
        workers=0,
        batch_size=8,
        max_errors=1,
    )

    assert report.exit_code == 0
    output = pq.read_table(tmp_path / "out").drop_columns(["_file", "_row"]).to_pydict()
    errors = output.pop("_error")
    assert errors[0].endswith("has a null.")
    assert not any(errors[1:])
    for (failed, *actual), expected in zip(output.values(), fetches.values(), strict=True):
        assert failed is None
        for got, wanted in zip(actual, expected, strict=True):
            assert np.squeeze(got).shape == np.squeeze(wanted).shape
            tolerance = 1e-3 * np.abs(wanted).max() if wanted.dtype.kind == "f" else 0
            np.testing.assert_allclose(np.squeeze(got), np.squeeze(wanted), rtol=0, atol=tolerance)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_an_lstm_does_not_drift_from_paddle_over_long_sequences(models, executor):
    """Without Paddle's cap on the sigmoid, some of these scores are off by over 1e-4."""
    folder = models / "serving_imdb_lstm"
    offsets = list(range(0, 100_001, 200))
    words = np.random.default_rng(0).integers(1, 5147, (offsets[-1], 1))
    predictor = paddle_predictor(folder)
    feed = predictor.get_input_handle("words")
    feed.copy_from_cpu(words)
    feed.set_lod([offsets])
    predictor.run()
    expected = predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()

    (scores,) = (
        batchinfer.load(folder, executor=executor).predict({"words": batchinfer.LoDTensor(words, [offsets])}).values()
    )
    np.testing.assert_allclose(scores, expected, 0, 3e-5)
