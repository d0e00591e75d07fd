import pytest

from batchinfer.cluster.modules import module_sources
from batchinfer.errors import Refused

PROJECT = {
    "steps.py": "\ufeffimport os, first\r\ndef step(batch):\r\n    from package.inner import f\r\n",
    "first.py": "import steps, broken, batchinfer, data",
    "broken.py": "def (",
    "package/__init__.py": "from . import unused",
    "package/inner.py": "import loose.module",
    "package/words.txt": "import unused",
    "loose/module.py": "",
}
LEFT_BEHIND = ["unused.py", "batchinfer/__init__.py", "data/a.parquet", "package/.env", "package/__pycache__/inner.pyc"]


@pytest.fixture
def steps(tmp_path):
    for name, text in (PROJECT | dict.fromkeys(LEFT_BEHIND, "")).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
    return tmp_path / "steps.py"


def test_a_step_brings_what_it_imports_and_no_more(steps):
    assert module_sources([steps]) == {name: text.encode() for name, text in PROJECT.items()}


def test_a_package_full_of_data_is_refused(steps):
    with (steps.parent / "package" / "dump.bin").open("wb") as dump:
        dump.truncate(101 << 20)
    with pytest.raises(Refused, match=r"dump\.bin"):
        module_sources([steps])
