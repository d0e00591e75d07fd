"""Look into, prune and convert saved models."""

from __future__ import annotations

import os
import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from batchinfer import formats
from batchinfer.errors import ModelError
from batchinfer.formats.discover import other_functions
from batchinfer.formats.writing import Files, write_new
from batchinfer.program import Block, Port, Program, SelectedRows, Var, VarKind
from batchinfer.program import prune as pruning
from batchinfer.storage import locate

if TYPE_CHECKING:
    from batchinfer.model import Model

Path = str | os.PathLike[str]


def inspect(model: Path, params: Path | None = None, variables: bool = False) -> dict[str, Any]:
    """What a saved model holds, as plain values. It need not be one that batchinfer can run.

    With `variables`, also every variable that can be a feed or a fetch.
    """
    from batchinfer.compiler import unsupported_ops

    saved = formats.read(model, params)
    whole = saved.program
    program = pruning.prune(whole) if whole.fetches else pruning.forward_pass(whole)
    arrays = [value.values if isinstance(value, SelectedRows) else value for value in saved.scope.values()]
    report = {
        "program": saved.files[0],
        "layout": saved.layout,
        "saved_by": _release(whole),
        "checkpoint": not whole.fetches,
        "other_functions": [str(file) for file in other_functions(saved.folder / posixpath.basename(saved.files[0]))],
        "feeds": [_port(program, port) for port in program.feeds],
        "fetches": [_port(program, port) for port in program.fetches],
        "ops": dict(Counter(op.type for op in program.block.walk()).most_common()),
        "unsupported_ops": unsupported_ops(program),
        "weights": len(arrays),
        "parameters": sum(array.size for array in arrays),
        "size_bytes": sum(array.nbytes for array in arrays),
    }
    return report | {"variables": _variables(program.block)} if variables else report


def prune(
    model: Path,
    output: Path,
    feeds: Sequence[str] | None = None,
    fetches: Sequence[str] | None = None,
    layout: str | None = None,
    params: Path | None = None,
) -> list[str]:
    """Save the part of a model from `feeds` to `fetches` in the folder `output`, by default in the model's layout.

    Returns the files written. The model's ops need not be ones that batchinfer can run.
    """
    saved = formats.read(model, params)
    program = pruning.prune(saved.program, feeds, fetches)
    return formats.write(program, pruning.used_scope(program, saved.scope), output, layout or saved.layout)


def export(
    model: Path,
    output: Path,
    feeds: Sequence[str] | None = None,
    fetches: Sequence[str] | None = None,
    params: Path | None = None,
) -> list[str]:
    """Write a model as the standard ONNX file `output`; weights near 2 GiB or more go to `output.data`.

    Returns the files written.
    """
    from batchinfer.compiler.export import export_program

    saved = formats.read(model, params)
    program = pruning.prune(saved.program, feeds, fetches)
    file = locate(output)
    data_file = file.parent / f"{file.name}.data"
    exported = export_program(program, pruning.used_scope(program, saved.scope), data_file.name)
    weights: Files = [(data_file, exported.external_data)] if exported.external_data else []
    return write_new([*weights, (file, [exported.model])])


def save_model(
    server_folder: Path,
    client_folder: Path,
    feed_vars: Mapping[str, str],
    fetch_vars: Mapping[str, str],
    model: Model | Path,
) -> list[str]:
    """Export for Paddle Serving, given each feed and fetch as `{alias: variable}`. Returns the files written."""
    for alias, name in [*feed_vars.items(), *fetch_vars.items()]:
        if not (isinstance(alias, str) and alias and isinstance(name, str)):
            raise ModelError(f"Give each feed and fetch as {{alias: variable name}}, not as {{{alias!r}: {name!r}}}.")
    saved = formats.read(model) if isinstance(model, str | os.PathLike) else model.saved
    program = pruning.prune(saved.program, list(feed_vars.values()), list(dict.fromkeys(fetch_vars.values())))
    fetched = {port.key: port for port in program.fetches}
    program = replace(
        program,
        feeds=[replace(port, alias=alias) for alias, port in zip(feed_vars, program.feeds, strict=True)],
        fetches=[replace(fetched[name], alias=alias) for alias, name in fetch_vars.items()],
    )
    return formats.write_serving(program, pruning.used_scope(program, saved.scope), server_folder, client_folder)


def _release(program: Program) -> str:
    if program.dialect == "pir":
        return f"Paddle 3 (PIR version {program.version})"
    major, rest = divmod(program.version, 1_000_000)
    if major > 0:
        return f"Paddle {major}.{rest // 1000}.{rest % 1000}"
    return "Paddle 1.x or older" if program.fluid else "Paddle 2.x or newer"


def _port(program: Program, port: Port) -> dict[str, Any]:
    return {"name": port.key, "variable": port.var} | _declared(program.block.vars.get(port.var, Var(port.var)))


def _declared(var: Var) -> dict[str, Any]:
    shape = None if var.shape is None else list(var.shape)
    return {"dtype": None if var.dtype is None else var.dtype.name, "shape": shape, "lod_level": var.lod_level}


def _variables(block: Block) -> list[dict[str, Any]]:
    """In the order in which the program first uses them, each with the op that writes it last."""
    writers = {name: op.type for op in block.ops for name in op.writes()}
    names = dict.fromkeys(name for op in block.ops for name in op.reads() + op.writes())
    found = (block.vars.get(name, Var(name)) for name in names)
    return [
        {"name": var.name, "source": "weight" if var.persistable else writers.get(var.name, "feed")} | _declared(var)
        for var in found
        if var.kind is VarKind.TENSOR
    ]
