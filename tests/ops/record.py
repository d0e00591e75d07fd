"""Stores the recipes that are meant for the installed release of Paddle.

python -m tests.ops.record FAMILY [RECIPE...]
"""

import importlib
import sys
from pathlib import Path

from tests.ops.exporting import RELEASE, record


def main(family, *names):
    folder = Path(__file__).parent / "stored" / family
    folder.mkdir(parents=True, exist_ok=True)
    for name, build in vars(importlib.import_module(f"tests.ops.recipes.{family}")).items():
        if hasattr(build, "covers") and RELEASE.startswith(build.release) and (not names or name in names):
            record(build, pir=False, seed=0).save(folder / f"{name}.npz", build.covers)
            print(f"{family}/{name}")


if __name__ == "__main__":
    main(*sys.argv[1:])
