"""Programs that old releases of Paddle exported, against what those releases computed."""

import pytest

from tests.ops.exporting import Recording
from tests.ops.harness import STORED, check


@pytest.mark.parametrize("path", sorted(STORED.glob("*/*.npz")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_stored(path, tmp_path):
    check(*Recording.load(path), tmp_path)
