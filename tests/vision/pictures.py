"""Images for the tiny models, and ways to run tasks on them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import batchinfer
from benchmarks.render import encode

COLOURS = {"r": (255, 0, 0), "g": (0, 255, 0), "b": (0, 0, 255)}


def bars(text: str, height: int = 48) -> Image.Image:
    """A bar for each letter, on grey."""
    image = Image.new("RGB", (height * len(text) + height // 2, height), (190, 190, 190))
    for place, letter in enumerate(text):
        image.paste(COLOURS[letter], (height * place + height // 2, 0, height * (place + 1), height))
    return image


def strips(placed: dict[str, tuple[int, int]], size: tuple[int, int] = (640, 480)) -> Image.Image:
    """A white page with lines of bars at these places."""
    page = Image.new("RGB", size, "white")
    for text, corner in placed.items():
        page.paste(bars(text, 32), corner)
    return page


def noise(height: int, width: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def table_of(*images) -> pa.Table:
    """Bytes and None stay as they are; pixels become PNG files."""
    pictures = [Image.fromarray(image) if isinstance(image, np.ndarray) else image for image in images]
    return pa.table(
        {"image": pa.array([encode(p) if isinstance(p, Image.Image) else p for p in pictures], pa.binary())}
    )


def run_job(source, folder, **options) -> list[dict]:
    """A job in this process, unless `workers` is given, over a table or a path."""
    folder.mkdir(exist_ok=True)
    if isinstance(source, pa.Table):
        pq.write_table(source, folder / "input.parquet")
        source = folder / "input.parquet"
    batchinfer.run(input=source, output=folder / "out", **{"workers": 0, **options})
    return pq.read_table(folder / "out").to_pylist()


def paddle_predictor(program):
    """Real Paddle on a published model: a function from feeds by name to the list of fetches."""
    from paddle import inference

    config = inference.Config(str(program), str(program.with_suffix(".pdiparams")))
    config.disable_glog_info()
    config.disable_mkldnn()
    config.switch_ir_optim(False)
    predictor = inference.create_predictor(config)

    def predict(**feeds):
        for name, array in feeds.items():
            predictor.get_input_handle(name).copy_from_cpu(np.ascontiguousarray(array, np.float32))
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]

    return predict
