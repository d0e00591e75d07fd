import cv2
import numpy as np
import pytest
import yaml
from PIL import Image
from skimage import data

import batchinfer
from batchinfer import Refused
from tests.vision.pictures import paddle_predictor, run_job, table_of

BOX = (60, 20, 150, 80)
NORMALIZE = {"type": "NormalizeImage", "is_scale": True, "mean": [0.4] * 3, "std": [0.5] * 3}
PERMUTE = {"type": "Permute"}


def resize(height, width, keep_ratio):
    return {"type": "Resize", "target_size": [height, width], "keep_ratio": keep_ratio, "interp": 1}


def config(steps, **rest):
    return yaml.safe_dump({"Preprocess": steps, "label_list": ["dull", "red"], "draw_threshold": 0.2} | rest)


def scene():
    image = Image.new("RGB", (200, 100), "white")
    image.paste("red", BOX)
    return image


@pytest.mark.parametrize(
    ("steps", "filled"),
    [
        ([resize(256, 320, False), NORMALIZE, PERMUTE], 1),
        ([resize(150, 999, True), NORMALIZE, PERMUTE, {"type": "PadStride", "stride": 64}], 150 * 300 / 192 / 320),
        ([resize(320, 320, True), {"type": "Pad", "size": [320, 320], "fill_value": [114] * 3}, PERMUTE], 1),
        ([resize(320, 320, True), NORMALIZE, {"type": "Pad", "size": [320, 320], "fill_value": [0] * 3}], 0.5),
        ([{"type": "LetterBoxResize", "target_size": [400, 400]}, NORMALIZE | {"norm_type": "none"}, PERMUTE], 1),
    ],
)
def test_boxes_are_in_the_original_images_pixels(red_finder, with_yml, steps, filled):
    task = batchinfer.load_task(with_yml(red_finder, config(steps), "infer_cfg.yml"))
    (found,), nothing, failed = task(table_of(scene(), Image.new("L", (50, 70), 255), b"?"))["objects"].to_pylist()
    assert found["label"] == "red" and found["score"] == pytest.approx(filled, abs=1e-3)
    np.testing.assert_allclose(found["box"], BOX, atol=1)
    assert (nothing, failed) == ([], None)


def test_settings_override_the_file(red_finder, with_yml):
    folder = with_yml(red_finder, config([resize(64, 64, False), NORMALIZE, PERMUTE]), "infer_cfg.yml")
    settings = {"resize": [100, 200], "keep_ratio": True, "pad_stride": 256}
    ((found,),) = batchinfer.load_task(folder, settings=settings)(table_of(scene()))["objects"].to_pylist()
    assert found["box"] == list(BOX) and found["score"] == pytest.approx(100 * 200 / 256**2, abs=1e-3)
    strict = batchinfer.load_task(folder, settings=settings | {"threshold": 0.5})
    assert strict(table_of(scene()))["objects"].to_pylist() == [[]]


def test_slivers_do_not_fail(red_finder, with_yml):
    task = batchinfer.load_task(with_yml(red_finder, config([resize(80, 133, True), NORMALIZE]), "infer_cfg.yml"))
    assert task(table_of(Image.new("L", (9000, 1)), Image.new("L", (1, 9000))))["objects"].to_pylist() == [[], []]


def test_a_class_with_no_label_fails_its_row(red_finder, with_yml):
    folder = with_yml(red_finder, config([resize(64, 64, False), NORMALIZE], label_list=["dull"]), "infer_cfg.yml")
    errors = batchinfer.load_task(folder)(table_of(scene(), Image.new("L", (9, 9))))["_error"].to_pylist()
    assert errors == ["The model found class 1, but there are only 1 labels.", None]


def test_an_unknown_step_or_another_task_is_refused(red_finder, with_yml):
    with pytest.raises(Refused, match="'WarpAffine'"):
        batchinfer.load_task(with_yml(red_finder, config([{"type": "WarpAffine"}]), "infer_cfg.yml"))
    with pytest.raises(Refused, match="for object_detection, not for image_classification"):
        batchinfer.load_task(with_yml(red_finder, config([]), "infer_cfg.yml"), task="image_classification")


def test_picodet_agrees_with_paddle_on_photographs(models, tmp_path):
    folder = models / "picodet"
    photos = [data.astronaut(), data.chelsea(), data.coffee(), data.stereo_motorcycle()[0], np.zeros((90, 70, 3), "u1")]
    labels = yaml.safe_load((folder / "infer_cfg.yml").read_text())["label_list"]
    predict = paddle_predictor(folder / "model.pdmodel")
    rows = run_job(table_of(*photos), tmp_path, model=folder, batch_size=3)

    for row, photo in zip(rows, photos, strict=True):
        height, width = photo.shape[:2]
        feed = cv2.resize(photo, (416, 416), interpolation=cv2.INTER_CUBIC) / 255
        feed = (feed - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        expected, _ = predict(image=feed.transpose(2, 0, 1)[None], scale_factor=[[416 / height, 416 / width]])
        expected = sorted((box for box in expected if box[1] > 0.5), key=lambda box: -box[1])
        assert [found["label"] for found in row["objects"]] == [labels[int(box[0])] for box in expected]
        for found, box in zip(row["objects"], expected, strict=True):
            assert found["score"] == pytest.approx(box[1], abs=1e-3)
            np.testing.assert_allclose(found["box"], box[2:].clip(0, [width, height] * 2), atol=0.1)
    assert [row["objects"][0]["label"] for row in rows[:2]] == ["person", "cat"]


def test_labels_that_do_not_fit_the_detector_are_refused(models, tmp_path):
    (tmp_path / "labels.txt").write_text("cat\ndog\n")
    with pytest.raises(Refused, match="2 labels, but the model has 80 classes"):
        batchinfer.load_task(models / "picodet", labels=tmp_path / "labels.txt")


def test_a_fluid_detector_whose_boxes_are_fractions(models):
    settings = {"color": "BGR", "scale": 1, "mean": [104, 117, 123], "std": 127.5, "resize": 256}
    task = batchinfer.load_task(models / "serving_blazeface", task="object_detection", settings=settings)
    (face, *_), nothing = task(table_of(data.astronaut(), Image.new("L", (99, 99))))["objects"].to_pylist()
    np.testing.assert_allclose(face["box"], [178, 66, 272, 176], atol=20)
    assert nothing == []
