"""OCR of whole pages beside PaddleOCR 3: `python -m benchmarks.ocr_pages --peers PYTHON --models DIR`.

Both run as whole processes on all cores, with the same models, thresholds and detection size.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import yaml

from benchmarks import render
from benchmarks.processes import ROOT, Measured, measure

CORES = len(os.sched_getaffinity(0))
MODELS = {"PP-OCRv5": ("pir_ppocrv5_det", "pir_ppocrv5_rec"), "PP-OCRv4": ("ppocrv4_det", "ppocrv4_rec")}
# Processes, threads in each, and lines in a batch. The last is PaddleOCR's usual way; `--all-setups` compares them.
PEER_SETUPS = [(CORES, 1, 1), (CORES, 1, 6), (1, CORES, 1), (1, CORES, 6)]


def write_pages(folder: Path, pages: Iterable[tuple[bytes, str]]) -> list[str]:
    folder.mkdir()
    texts = []
    for number, (png, text) in enumerate(pages):
        (folder / f"{number:05}.png").write_bytes(png)
        texts.append(text)
    return texts


def with_yml(models: Path, version: str, scratch: Path) -> list[Path]:
    """PaddleOCR 3 needs an inference.yml. Older exports get that of PP-OCRv5, whose steps are the same."""
    folders = []
    for role, name, newer in zip(("det", "rec"), MODELS[version], MODELS["PP-OCRv5"], strict=True):
        folder = scratch / name
        folder.mkdir()
        for file in (models / name).glob("inference.*"):
            (folder / file.name).symlink_to(file.resolve())
        if not (folder / "inference.yml").exists():
            config = yaml.load((models / newer / "inference.yml").read_bytes(), yaml.CSafeLoader)
            config["Global"]["model_name"] = f"{version}_mobile_{role}"
            if role == "rec":
                dictionary = (models / name / "ppocr_keys_v1.txt").read_text("utf-8")
                config["PostProcess"]["character_dict"] = dictionary.split("\n")
            (folder / "inference.yml").write_text(yaml.dump(config, Dumper=yaml.CSafeDumper))
        folders.append(folder)
    return folders


def ours(det: Path, rec: Path, pages: Path, *options: object) -> tuple[Measured, list[str]]:
    with tempfile.TemporaryDirectory() as output:
        models = ["--model", f"det={det}", "--model", f"rec={rec}"]
        run = measure(
            [sys.executable, "-m", "batchinfer", "run", *models, "--input", pages, "--output", output, *options]
        )
        return run, pq.read_table(output)["text"].to_pylist()


def theirs(det: Path, rec: Path, pages: Path, python: str, setup: tuple[int, ...]) -> tuple[Measured, list[str]]:
    run = measure([python, ROOT / "benchmarks" / "peers" / "paddle_ocr.py", det, rec, pages, *setup])
    return run, json.loads(run.stdout.splitlines()[-1])


def edits(one: str, other: str) -> int:
    """Levenshtein's distance, a row of its table at a time."""
    letters, places = np.array(list(other), str), np.arange(len(other) + 1)
    row = places
    for letter in one:
        row = np.concatenate([row[:1] + 1, np.minimum(row[1:] + 1, row[:-1] + (letters != letter))])
        row = np.minimum.accumulate(row - places) + places
    return int(row[-1])


def accuracy(found: list[str], truths: list[str]) -> float:
    return 1 - sum(edits(*pair) for pair in zip(found, truths, strict=True)) / sum(map(len, truths))


def show(system: str, run: Measured, found: list[str], truths: list[str], remark: str = "") -> None:
    solid = [["".join(text.split()) for text in texts] for texts in (found, truths)]
    print(
        f"  {system:44} {len(truths) / run.seconds:5.2f} pages/s {run.peak_bytes / 1e9:5.2f} GB  "
        f"characters {accuracy(found, truths):.2%}, without spaces {accuracy(*solid):.2%}  {remark}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("versions", nargs="*", default=list(MODELS), help=f"of {', '.join(MODELS)}")
    parser.add_argument("--peers", required=True, help="a Python with peers/requirements.txt installed")
    parser.add_argument("--models", required=True, type=Path, help="the folder of published models")
    parser.add_argument("--pages", type=int, default=50, help="of 20 lines each, A4 at 150 dpi")
    parser.add_argument("--all-setups", action="store_true", help="run PaddleOCR in every way, not only the first")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        truths = write_pages(scratch / "pages", render.pages(arguments.pages))
        scans = write_pages(scratch / "scans", render.pages(min(arguments.pages, 8), 1, render.A4_300_DPI, rows=25))
        for version in arguments.versions:
            det, rec = with_yml(arguments.models, version, scratch)
            print(f"{version} mobile: {len(truths)} pages, {CORES} cores")
            run, found = ours(det, rec, scratch / "pages")
            show("batchinfer", run, found, truths)
            for setup in PEER_SETUPS if arguments.all_setups else PEER_SETUPS[:1]:
                peer, found = theirs(det, rec, scratch / "pages", arguments.peers, setup)
                name = "PaddleOCR, {} x {} threads, batches of {}".format(*setup)
                show(name, peer, found, truths, f"batchinfer is {peer.seconds / run.seconds:.2f}x")
            run, found = ours(det, rec, scratch / "scans", "--workers", 1)
            show(f"batchinfer, one worker, {len(scans)} scans at 300 dpi", run, found, scans)


if __name__ == "__main__":
    main()
