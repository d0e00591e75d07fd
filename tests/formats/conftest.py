import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from tests.formats import real_paddle


@pytest.fixture(scope="package")
def in_paddle():
    """Calls a function of `real_paddle` in Paddle's process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


@pytest.fixture(scope="package")
def made(in_paddle, tmp_path_factory) -> Path:
    """A folder of tiny models: those that Paddle 3 has just saved, and the stored ones from older releases."""
    root = tmp_path_factory.mktemp("made")
    in_paddle(real_paddle.make_models, root)
    shutil.copytree(Path(__file__).parent / "stored", root, dirs_exist_ok=True)
    return root


@pytest.fixture
def copied(made, tmp_path):
    """Gives a copy of a made model, for a test to damage."""
    return lambda name: Path(shutil.copytree(made / name, tmp_path / name))
