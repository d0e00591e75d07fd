"""The compiler's entry point: bind the feeds, lower the ops, collect the fetches, optimise."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from batchinfer.compiler import passes, rows
from batchinfer.compiler.builder import Builder
from batchinfer.compiler.dims import BATCH
from batchinfer.compiler.ends import Ends
from batchinfer.compiler.lowering import Frame
from batchinfer.compiler.registry import unsupported_ops
from batchinfer.compiler.value import Value
from batchinfer.errors import ModelError
from batchinfer.program import Port, Program, Scope, TensorSpec
from batchinfer.program.rows import Rows

IR_VERSION = 9


@dataclass
class Compiled:
    """The graph's inputs are each feed's data followed by its offsets, in order. So are its outputs."""

    model: ir.Model
    feeds: list[TensorSpec]
    fetches: list[TensorSpec]
    rows: Rows
    tests_nan: bool


def compile_program(program: Program, scope: Scope, *, per_row: bool = False, ends: Ends | None = None) -> Compiled:
    """Compile a pruned program. With `per_row`, for a job: all feeds have the same rows, and results split by row."""
    if missing := unsupported_ops(program):
        raise ModelError(f"The model uses operators that batchinfer does not support: {', '.join(missing)}.")
    ends = ends or Ends()
    g = Builder(per_row=per_row, fluid=program.fluid, version=program.version)
    g.pir = program.dialect == "pir"
    frame = Frame(g, program.block, scope)

    declared = [feed_spec(program, port) for port in program.feeds]
    feeds = [ends.before[spec.name].spec if spec.name in ends.before else spec for spec in declared]
    fed = {spec.name: _input(g, spec) for spec in feeds}
    for port, value in zip(program.feeds, fed.values(), strict=True):
        g.source = "prepare"
        frame.values[port.var] = ends.before[port.key].function(value) if port.key in ends.before else value
    frame.lower()
    g.source = "finish"
    fetched = ends.after({port.key: _fetched(frame, port) for port in program.fetches})
    for value in fetched.values():
        g.root.outputs.extend(g.op("Identity", part).raw for part in (value, *value.lod))

    model = ir.Model(g.root, ir_version=IR_VERSION, producer_name="batchinfer")
    passes.remove_dead(model)
    batching = rows.analyse(g, fed, fetched, _declared_batch(declared)) if per_row else Rows()
    tests_nan = _tests_nan(model)
    passes.optimise(g, model)
    names = {port.key: port.name for port in program.fetches if port.alias}
    fetches = [_fetch_spec(key, value, names.get(key)) for key, value in fetched.items()]
    return Compiled(model, feeds, fetches, batching, tests_nan)


def feed_spec(program: Program, port: Port) -> TensorSpec:
    var = program.block.vars.get(port.var)
    if var is None or var.dtype is None or var.shape is None:
        raise ModelError(f"Variable {port.key!r} cannot be fed: the program does not declare it as a tensor.")
    return TensorSpec(port.key, var.dtype, var.shape, var.lod_level, port.name if port.alias else None)


def _input(g: Builder, spec: TensorSpec) -> Value:
    # The first size is left open even if declared: Paddle runs such models at other batch sizes too.
    first = BATCH if g.per_row and not spec.lod_level else None
    sizes = [first if axis == 0 else size if size >= 0 else None for axis, size in enumerate(spec.shape)]
    data = g.value(spec.dtype, sizes)
    lod = [g.value(np.int64, [None]) for _ in range(spec.lod_level)]
    for offsets in lod:
        offsets.raw.meta["offsets"] = True
    g.root.inputs.extend(part.raw for part in (data, *lod))
    return data.with_lod(lod)


def _fetched(frame: Frame, port: Port) -> Value:
    value = frame.get(port.var)
    if not isinstance(value, Value):
        raise ModelError(f"Variable {port.key!r} cannot be fetched: it is not a tensor that inference computes.")
    return value


def _fetch_spec(key: str, value: Value, variable: str | None) -> TensorSpec:
    shape = tuple(size if isinstance(size, int) else -1 for size in value.shape)
    return TensorSpec(key, value.dtype, shape, len(value.lod), variable)


def _declared_batch(feeds: list[TensorSpec]) -> int | None:
    sizes = {spec.shape[0] if spec.shape and not spec.lod_level else -1 for spec in feeds}
    return max(sizes) if len(sizes) == 1 and max(sizes) > 0 else None


def _tests_nan(model: ir.Model) -> bool:
    """Whether the program looks for NaN, by name or by comparing a value with itself."""
    return any(
        (node.name or "").startswith(("isnan", "isfinite", "nan_to_num", "nanmedian"))
        or (node.op_type == "Equal" and node.inputs[0] is node.inputs[1])
        for node in model.graph.all_nodes()
    )
