"""Exported files pass ONNX's checker, and a plain ONNX Runtime session gives Paddle's outputs."""

import numpy as np
import onnx
import onnxruntime
import pytest

import batchinfer
from batchinfer import LoDTensor, ModelError
from batchinfer.compiler import export
from tests import tiny
from tests.formats.cases import read_cases
from tests.formats.editing import rename


def run(file, feeds: dict) -> dict:
    onnx.checker.check_model(file, full_check=True)
    assert [opset.domain for opset in onnx.load(file, load_external_data=False).opset_import] == [""]
    inputs = {}
    for name, value in feeds.items():
        inputs |= (
            {name: value.data, f"{name}.lod0": value.offsets[0]} if isinstance(value, LoDTensor) else {name: value}
        )
    session = onnxruntime.InferenceSession(file)
    outputs = dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))
    return {
        name: LoDTensor(value, [outputs[f"{name}.lod0"]]) if f"{name}.lod0" in outputs else value
        for name, value in outputs.items()
    }


@pytest.mark.parametrize("name", ["legacy", "pir", "legacy_loop", "pir_loop", "checkpoint", "quantised"])
def test_made_models(made, tmp_path, name):
    (case,) = read_cases(made / name)
    (file,) = batchinfer.export(made / name, tmp_path / "model.onnx", fetches=list(case.fetches))
    case.check(run(file, case.feeds))


@pytest.mark.parametrize(
    "name",
    ["fluid18_control_flow", "paddle26_control_flow", "pir33_control_flow", "serving03_prototxt", "pir33_lstm"],
)
def test_samples(samples, tmp_path, name):
    cases = read_cases(samples / name)
    (file,) = batchinfer.export(samples / name, tmp_path / "model.onnx", fetches=list(cases[0].fetches))
    aliases = {feed["variable"]: feed["name"] for feed in batchinfer.inspect(samples / name)["feeds"]}
    for case in cases:
        case.check(run(file, {aliases[name]: value for name, value in case.feeds.items()}))


def test_published_model(models, tmp_path):
    (file,) = batchinfer.export(models / "ppocrv4_rec", tmp_path / "rec.onnx")
    for case in read_cases(models / "ppocrv4_rec"):
        ((name, want),) = case.fetches.items()
        np.testing.assert_allclose(run(file, case.feeds)[name], want, atol=1e-3 * want.max())


def test_an_op_without_an_onnx_form_is_named(made, tmp_path):
    with pytest.raises(ModelError, match="op lookup_table has no exact form"):
        batchinfer.export(made / "sparse_table", tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_negative_id_stays_an_error(tmp_path):
    model = tiny.bag(tmp_path / "bag")
    (file,) = batchinfer.export(model.path, tmp_path / "bag.onnx")
    ids = np.array([[0, 49, 7]])
    np.testing.assert_allclose(run(file, {"ids": ids})["fetch_name_0"], model.paddle(ids), atol=1e-5)
    with pytest.raises(Exception, match="out of data bounds"):
        run(file, {"ids": -ids})


def test_names_that_the_graph_already_uses(copied, tmp_path):
    folder = copied("legacy")
    (case,) = read_cases(folder)
    (plain,) = batchinfer.export(folder, tmp_path / "plain.onnx", fetches=[*case.fetches, "x"])
    assert np.array_equal(run(plain, case.feeds)["x.out"], case.feeds["x"])

    graph = onnx.load(plain).graph
    taken = {"x": graph.initializer[0].name, "extra": graph.node[0].output[0]}
    for old, new in taken.items():
        rename(folder / "model.pdmodel", old, new)
    (file,) = batchinfer.export(folder, tmp_path / "renamed.onnx")
    case.check(run(file, {taken[name]: value for name, value in case.feeds.items()}))


def test_weights_past_protobufs_limit_go_to_a_file_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "MAX_INLINE_BYTES", 1000)
    model = tiny.mlp(tmp_path / "mlp", features=100, outputs=50)
    data, file = batchinfer.export(model.path, tmp_path / "mlp.onnx")
    assert data == f"{file}.data"
    assert (tmp_path / "mlp.onnx").stat().st_size < 100 * 16 * 4
    x = np.random.default_rng(0).normal(size=(3, 100)).astype(np.float32)
    np.testing.assert_allclose(run(file, {"x": x})["fetch_name_0"], model.paddle(x), atol=1e-5)


def test_an_existing_file_is_kept(made, tmp_path):
    (tmp_path / "model.onnx").write_text("mine")
    with pytest.raises(ModelError, match="already exists"):
        batchinfer.export(made / "pir", tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").read_text() == "mine"
