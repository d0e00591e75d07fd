"""A digest of a user's callable: the same from one run to the next, and another once its behaviour may have changed."""

import ast
import hashlib
import inspect
import site
import sys
import sysconfig
import textwrap
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

_DEEPEST = 50


def digest_code(function: object) -> str:
    """Covers the user's own code that it reaches, and the values that it holds. Installed code counts by name."""
    digest = hashlib.sha256()
    for piece in _pieces(function, ()):
        data = piece.encode(errors="backslashreplace") if isinstance(piece, str) else piece
        digest.update(b"%d:" % len(data) + data)
    return digest.hexdigest()


def own_file(value: object) -> Path | None:
    """The file or package that defines a callable, if it is the user's own and has to be sent to other machines."""
    name = getattr(getattr(value, "func", value), "__module__", None) or ""
    module = sys.modules.get(name.partition(".")[0])
    file = getattr(module, "__file__", None)
    if name == "__main__" or file is None or _is_installed(file):
        return None
    return Path(file).parent if hasattr(module, "__path__") else Path(file)


def _pieces(value: Any, path: tuple[int, ...]) -> Iterator[str | bytes]:
    """`path` has the objects that hold this one, which it may hold in turn."""
    if value is None or isinstance(value, str | bytes | int | float | complex):
        yield repr(value)
    elif id(value) not in path and len(path) < _DEEPEST:
        yield type(value).__qualname__
        for part in _parts(value):
            yield from _pieces(part, (*path, id(value)))


def _parts(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [len(value), *value]
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, set | frozenset):  # Their order changes with each process's hash seed.
        return sorted(map(digest_code, value))
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, pa.DataType | pa.Schema):
        return [str(value)]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, FunctionType):
        return [value.__module__, value.__qualname__] if _is_installed(value.__code__.co_filename) else _function(value)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, ModuleType):
        return [value.__name__] if _is_installed(getattr(value, "__file__", None)) else _members(value)
    if isinstance(value, type):
        own = value.__module__ == "__main__" or not _is_installed(getattr(inspect.getmodule(value), "__file__", None))
        return [value.__bases__, *_members(value)] if own else [value.__module__, value.__qualname__]
    if isinstance(value, staticmethod | classmethod | property):
        return [value.fget if isinstance(value, property) else value.__func__]
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    try:
        state = value.__reduce_ex__(4)
    except TypeError:  # A lock, a connection or the like.
        return []
    return [state] if isinstance(state, str) else [list(part) if isinstance(part, Iterator) else part for part in state]


def _function(function: FunctionType) -> list[Any]:
    code: str | CodeType
    try:  # Unlike bytecode, the source is the same under every Python; comments and layout do not count.
        code = ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function))))
    except (OSError, SyntaxError):
        code = function.__code__
    names = sorted(set(_names(function.__code__)))
    return [
        function.__code__ if function.__name__ == "<lambda>" else code,  # A lambda's source is its whole line.
        function.__defaults__,
        function.__kwdefaults__,
        function.__dict__,
        [cell.cell_contents for cell in function.__closure__ or ()],
        {name: function.__globals__[name] for name in names if name in function.__globals__ and name != "__file__"},
    ]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _members(holder: type | ModuleType) -> list[Any]:
    skipped = ("__", "_abc_")
    return [item for item in vars(holder).items() if callable(item[1]) or not item[0].startswith(skipped)]


@cache
def _is_installed(file: str | None) -> bool:
    if file is None or file.startswith("<frozen"):
        return True
    homes = [
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        str(Path(__file__).parents[1]),
    ]
    return any(Path(file).is_relative_to(home) for home in homes)
