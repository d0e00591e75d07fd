"""The compiler's entry point: bind the feeds, lower the ops, collect the fetches, optimise."""

from dataclasses import dataclass, field, replace

import onnx_ir as ir

from batchinfer.compiler import passes
from batchinfer.compiler.builder import Builder
from batchinfer.compiler.dims import BATCH, Dim
from batchinfer.compiler.ends import Ends
from batchinfer.compiler.lod import offsets_input
from batchinfer.compiler.lowering import Frame
from batchinfer.compiler.registry import unsupported_ops
from batchinfer.compiler.rows.analysis import Analysis
from batchinfer.compiler.rows.feeds import FeedLayout, feed_layouts
from batchinfer.compiler.rows.fetches import from_alone, from_batch
from batchinfer.compiler.rows.states import Mixed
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
    lowered = _for_rows(program, scope, ends) if per_row else _as_passed(program, scope, ends)
    g, fetched = lowered.g, lowered.fetched
    for value in fetched.values():
        g.root.outputs.extend(g.op("Identity", part).raw for part in (value, *value.lod))

    model = ir.Model(g.root, ir_version=IR_VERSION, producer_name="batchinfer")
    passes.remove_dead(model)
    tests_nan = _tests_nan(model)
    passes.optimise(g, model)
    names = {port.key: port.name for port in program.fetches if port.alias}
    fetches = [_fetch_spec(key, value, names.get(key)) for key, value in fetched.items()]
    if per_row:
        fetches = [replace(spec, shape=(-1, *spec.shape[1:])) for spec in fetches]
    return Compiled(model, lowered.feeds, fetches, lowered.rows, tests_nan)


@dataclass
class _Lowered:
    g: Builder
    feeds: list[TensorSpec]
    fed: dict[str, Value]
    fetched: dict[str, Value]
    rows: Rows = field(default_factory=Rows)


def _lowered(program: Program, scope: Scope, ends: Ends, rows: Dim | None, *, as_declared: bool = False) -> _Lowered:
    """For a job, `rows` is the number of rows that each feed holds, in front."""
    g = Builder(per_row=rows is not None, fluid=program.fluid, version=program.version)
    g.pir = program.dialect == "pir"
    g.source = "prepare"
    frame = Frame(g, program.block, scope)
    feeds, fed = [], {}
    for port, layout in zip(program.feeds, _layouts(program), strict=True):
        before = ends.before.get(port.key)
        spec = before.spec if before else layout.declared if rows is None else layout.spec
        feeds.append(spec if rows is None else replace(spec, shape=(-1, *spec.shape[1:])))
        value = fed[spec.name] = _input(g, spec, spec.shape[0] if as_declared and spec.shape[:1] > (0,) else rows)
        value = layout.filled(value) if rows == 1 else value
        value = before.function(value) if before else value
        frame.values[port.var] = value if rows is None else layout.placed(value)
    frame.lower()
    g.source = "finish"
    return _Lowered(g, feeds, fed, ends.after({port.key: _fetched(frame, port) for port in program.fetches}))


def _as_passed(program: Program, scope: Scope, ends: Ends) -> _Lowered:
    """With each feed's first size open, unless an op needs to know it: a feed can be a shape, for example."""
    try:
        return _lowered(program, scope, ends, None)
    except ModelError:
        return _lowered(program, scope, ends, None, as_declared=True)


def _for_rows(program: Program, scope: Scope, ends: Ends) -> _Lowered:
    """With an open batch size if the graph then keeps the rows apart; otherwise for one row at a time."""
    axes = {}
    try:
        batch = _lowered(program, scope, ends, BATCH)
    except ModelError as error:
        reason = f"the model needs its own batch size ({error})"
    else:
        analysis = Analysis(batch.g.root, batch.fed)
        states = {key: analysis.fetched(value) for key, value in batch.fetched.items()}
        apart = {key: state for key, state in states.items() if not isinstance(state, Mixed)}
        if len(apart) == len(states):
            count = _row_count(batch)
            batch.fetched = {key: from_batch(batch.fetched[key], state, count) for key, state in apart.items()}
            return replace(batch, rows=Rows(shared=True, paired=tuple(analysis.units.paired)))
        source = next(state.source for state in states.values() if isinstance(state, Mixed))
        reason = f"op {source} may mix rows, or depend on their number"
        axes = {key: value.shape.index(BATCH) for key, value in batch.fetched.items() if BATCH in value.shape}
        ranks = {key: value.rank for key, value in batch.fetched.items()}
    alone = _lowered(program, scope, ends, 1)
    copies = max((layout.copies for layout in _layouts(program)), default=1)
    for key, value in alone.fetched.items():
        # A squeeze of every axis of size 1 takes the batch axis too.
        alone.fetched[key] = from_alone(value, copies, axes[key] if key in axes and ranks[key] == value.rank else None)
    return replace(alone, rows=Rows(reason=reason))


def _row_count(lowered: _Lowered) -> Value:
    g = lowered.g
    for value in lowered.fed.values():
        return g.size(value.lod[0], 0) - 1 if value.lod else g.size(value, 0)
    return g.ints(1)


def _layouts(program: Program) -> list[FeedLayout]:
    return feed_layouts([feed_spec(program, port) for port in program.feeds])


def feed_spec(program: Program, port: Port) -> TensorSpec:
    var = program.block.vars.get(port.var)
    if var is None or var.dtype is None or var.shape is None:
        raise ModelError(f"Variable {port.key!r} cannot be fed: the program does not declare it as a tensor.")
    return TensorSpec(port.key, var.dtype, var.shape, var.lod_level, port.name if port.alias else None)


def _input(g: Builder, spec: TensorSpec, rows: Dim | None) -> Value:
    # The first size is left open even if declared: Paddle runs such models at other batch sizes too.
    first = None if spec.lod_level else rows
    sizes = [first if axis == 0 else size if size >= 0 else None for axis, size in enumerate(spec.shape)]
    data = g.value(spec.dtype, sizes)
    lod = [offsets_input(g, None if level else rows) for level in range(spec.lod_level)]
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


def _tests_nan(model: ir.Model) -> bool:
    """Whether the program looks for NaN, by name or by comparing a value with itself."""
    return any(
        (node.name or "").startswith(("isnan", "isfinite", "nan_to_num", "nanmedian"))
        or (node.op_type == "Equal" and node.inputs[0] is node.inputs[1])
        for node in model.graph.all_nodes()
    )
