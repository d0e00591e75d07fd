"""For each job, the function from a batch of Arrow columns to one column of results."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa

from benchmarks.peers.engines import ENGINES


def _by_size(sizes: Sequence[float], rows: int) -> Iterator[np.ndarray]:
    order = np.argsort(sizes, kind="stable")
    return (order[start : start + rows] for start in range(0, len(order), rows))


def _decoded(cell: pa.Scalar) -> np.ndarray:
    return cv2.imdecode(np.frombuffer(cell.as_buffer(), np.uint8), cv2.IMREAD_COLOR)


class Scorer:
    def __init__(self, job: str, engine: str, model: str, rows: int) -> None:
        cv2.setNumThreads(1)
        self.engine, self.rows = ENGINES[engine](Path(model)), rows
        self.sorts = engine != "unsorted"
        self.score: Callable[..., pa.Array] = getattr(self, job)
        if job == "ocr":
            keys = (Path(model) / "ppocr_keys_v1.txt").read_text(encoding="utf-8").split("\n")
            self.characters = np.array(["", *filter(None, keys), " "])

    def ocr(self, cells: pa.Array) -> pa.Array:
        images = [_decoded(cell) for cell in cells]
        widths = [math.ceil(48 * image.shape[1] / image.shape[0]) for image in images]
        texts = [""] * len(images)
        for rows in _by_size(widths, self.rows):
            batch = np.zeros((len(rows), 3, 48, max(320, widths[rows[-1]])), np.float32)
            for slot, row in zip(batch, rows, strict=True):
                slot[..., : widths[row]] = (
                    cv2.resize(images[row], (widths[row], 48)).transpose(2, 0, 1) / np.float32(127.5) - 1
                )
            for row, best in zip(rows, self.engine(batch).argmax(axis=2), strict=True):
                texts[row] = "".join(self.characters[best[np.diff(best, prepend=-1) != 0]])
        return pa.array(texts)

    def resnet(self, cells: pa.Array) -> pa.Array:
        mean, std = np.float32([0.485, 0.456, 0.406]) * 255, np.float32([0.229, 0.224, 0.225]) * 255
        labels = []
        for start in range(0, len(cells), self.rows):
            crops = []
            for image in map(_decoded, cells[start : start + self.rows]):
                height, width = (round(side * 256 / min(image.shape[:2])) for side in image.shape[:2])
                top, left = (height - 224) // 2, (width - 224) // 2
                crops.append(cv2.resize(image, (width, height))[top : top + 224, left : left + 224, ::-1])
            labels += self.engine(((np.stack(crops) - mean) / std).transpose(0, 3, 1, 2)).argmax(axis=1).tolist()
        return pa.array(labels, pa.int64())

    def mlp(self, *columns: pa.Array) -> pa.Array:
        features = np.stack([column.to_numpy() for column in columns]).T
        blocks = [self.engine(features[start : start + self.rows]) for start in range(0, len(features), self.rows)]
        return pa.array(np.concatenate(blocks)[:, 0])

    def encoder(self, ids: pa.Array) -> pa.Array:
        sentences = ids.to_numpy(zero_copy_only=False)
        scores = np.empty(len(ids), np.float32)
        lengths = np.array([len(sentence) for sentence in sentences])
        for rows in _by_size(lengths * self.sorts, self.rows):
            batch = np.zeros((len(rows), lengths[rows].max()), np.int64)
            for slot, sentence in zip(batch, sentences[rows], strict=True):
                slot[: len(sentence)] = sentence
            scores[rows] = self.engine(batch)[:, 0]
        return pa.array(scores)

    def _sequences(self, words: pa.Array) -> np.ndarray:
        results = []
        for start in range(0, len(words), self.rows):
            batch = words[start : start + self.rows]
            offsets = batch.offsets.to_numpy()
            results.append(self.engine(batch.flatten().to_numpy()[:, None], offsets - offsets[0]))
        return np.concatenate(results)[:, 0]

    def imdb(self, words: pa.Array) -> pa.Array:
        return pa.array(self._sequences(words))

    def lac(self, words: pa.Array) -> pa.Array:
        offsets = words.offsets.to_numpy()
        return pa.LargeListArray.from_arrays(offsets - offsets[0], self._sequences(words))


@dataclass(frozen=True)
class Tuning:
    columns: list[str]
    result: pa.DataType
    framework_rows: int
    engine_rows: dict[str, int]
    """The fastest of the powers of two that were tried on one core."""


TUNINGS = {
    "ocr": Tuning(["image"], pa.string(), 256, {"paddle": 4, "openvino": 8}),
    "resnet": Tuning(["image"], pa.int64(), 32, {"paddle": 8, "openvino": 1}),
    "mlp": Tuning([f"f{i}" for i in range(32)], pa.float32(), 131072, {"paddle": 8192}),
    "encoder": Tuning(["ids"], pa.float32(), 128, {"paddle": 4, "unsorted": 8}),
    "imdb": Tuning(["words"], pa.float32(), 2048, {"paddle": 256}),
    "lac": Tuning(["words"], pa.large_list(pa.int64()), 2048, {"paddle": 32}),
}
