import tempfile
from pathlib import Path

import pytest

from tests.cluster.nodes import write_opt_outs


@pytest.fixture
def ray_home():
    """A home for a Ray that a test starts itself, with a path short enough for Ray's sockets."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        write_opt_outs(Path(folder))
        yield Path(folder)
