"""PaddleOCR 3 over a folder of pages: `paddle_ocr.py DET REC FOLDER PROCESSES THREADS LINES_A_BATCH`. Prints JSON."""

import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import yaml

_ocr = None


def start(det: str, rec: str, threads: int, batch: int) -> None:
    from paddleocr import PaddleOCR

    def name(folder: str) -> str:
        return yaml.load(Path(folder, "inference.yml").read_bytes(), yaml.CBaseLoader)["Global"]["model_name"]

    global _ocr
    _ocr = PaddleOCR(
        text_detection_model_name=name(det),
        text_detection_model_dir=det,
        text_recognition_model_name=name(rec),
        text_recognition_model_dir=rec,
        text_recognition_batch_size=batch,
        use_doc_orientation_classify=False,
        use_doc_unwarping=False,
        use_textline_orientation=False,
        text_det_limit_side_len=960,
        text_det_limit_type="max",
        device="cpu",
        enable_mkldnn=True,
        cpu_threads=threads,
    )


def read(path: str) -> str:
    (result,) = _ocr.predict(path)
    return "\n".join(filter(None, result["rec_texts"]))


if __name__ == "__main__":
    det, rec, folder, processes, threads, batch = sys.argv[1:]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(int(processes), context, start, (det, rec, int(threads), int(batch))) as pool:
        print(json.dumps(list(pool.map(read, sorted(map(str, Path(folder).iterdir()))))))
