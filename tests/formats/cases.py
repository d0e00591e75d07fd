"""Paddle's recorded inputs and outputs, which lie beside a model in `cases/`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from batchinfer import LoDTensor


@dataclass
class Case:
    feeds: dict
    fetches: dict

    def check(self, results: dict | list) -> None:
        """`results` are keyed as the fetches are, or listed in their order."""
        found = [results[name] for name in self.fetches] if isinstance(results, dict) else results
        for got, want in zip(found, self.fetches.values(), strict=True):
            if isinstance(want, LoDTensor):
                assert got.lod == want.lod
                got, want = got.data, want.data
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, strict=True)


def read_cases(folder: Path) -> list[Case]:
    cases = []
    for file in sorted((folder / "cases").iterdir()):
        with np.load(file) as arrays:
            cases.append(Case(_tensors(arrays, "feed"), _tensors(arrays, "fetch")))
    return cases


def _tensors(arrays, role: str) -> dict:
    found = {key.removeprefix(f"{role}/"): arrays[key] for key in arrays if key.startswith(f"{role}/")}
    return {
        name: LoDTensor(data, np.atleast_2d(arrays[f"{role}_lod/{name}"])) if f"{role}_lod/{name}" in arrays else data
        for name, data in found.items()
    }
