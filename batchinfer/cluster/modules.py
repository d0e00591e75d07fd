"""Finds the files that a user's step modules need on another machine."""

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path

from batchinfer.errors import Refused

LARGEST_SOURCES = 100 << 20


def module_sources(modules: Iterable[Path]) -> dict[str, bytes]:
    files = module_files(modules)
    sizes = {file: file.stat().st_size for file in files.values()}
    if sum(sizes.values()) > LARGEST_SOURCES:
        raise Refused(
            f"The steps' packages are too large to send to the workers: over {LARGEST_SOURCES >> 20} MiB, most of it "
            f"in {max(sizes, key=sizes.__getitem__)}. Move the data out, or install the package on every node."
        )
    return {name: file.read_bytes() for name, file in files.items()}


def module_files(modules: Iterable[Path]) -> dict[str, Path]:
    """The files of these top-level modules and packages, and of those beside them that they import, by relative name.

    A package brings its data files too. Imports are read from the source, so those inside functions count.
    """
    files: dict[str, Path] = {}
    waiting = list(modules)
    seen = set(waiting)
    while waiting:
        module = waiting.pop()
        for file in files_of(module):
            files[file.relative_to(module.parent).as_posix()] = file
            for name in imported_names(file):
                neighbour = find_module(name, module.parent)
                if neighbour is not None and neighbour not in seen:
                    seen.add(neighbour)
                    waiting.append(neighbour)
    return files


def find_module(name: str, folder: Path) -> Path | None:
    package, file = folder / name, folder / f"{name}.py"
    if name == "batchinfer":
        return None
    if (package / "__init__.py").is_file():
        return package
    if file.is_file():
        return file
    return package if any(package.glob("*.py")) else None


def files_of(module: Path) -> list[Path]:
    if module.is_file():
        return [module]
    return [
        file
        for file in sorted(module.rglob("*"))
        if file.is_file() and not any(part.startswith((".", "__pycache__")) for part in file.relative_to(module).parts)
    ]


def imported_names(file: Path) -> Iterator[str]:
    if file.suffix != ".py":
        return
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:
        return  # Whoever imports it gets the error, with its line.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
