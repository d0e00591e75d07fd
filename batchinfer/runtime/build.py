"""From a pruned program to a `Runner`. Only the driver imports this, and with it the compiler."""

from batchinfer.compiler import compile_program
from batchinfer.compiler.ends import Ends
from batchinfer.executors import placement
from batchinfer.executors.settings import Settings
from batchinfer.program import Program, Scope
from batchinfer.runtime.runner import Runner
from batchinfer.runtime.splitting import split


def build_runner(
    program: Program,
    scope: Scope,
    settings: Settings,
    *,
    per_row: bool = True,
    ends: Ends | None = None,
    batch_size: int | None = None,
) -> Runner:
    """With `per_row`, for `Runner.run_rows`; without, for `Runner.run`."""
    placement.check(settings)
    compiled = compile_program(program, scope, per_row=per_row, ends=ends)
    return Runner(
        split(compiled.model, settings),
        compiled.feeds,
        compiled.fetches,
        settings,
        rows=compiled.rows,
        tests_nan=compiled.tests_nan,
        batch_size=batch_size,
    )
