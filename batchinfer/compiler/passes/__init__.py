"""Graph-to-graph rewrites, one a file."""

import onnx_ir as ir

from batchinfer.compiler.builder import Builder
from batchinfer.compiler.passes.dead import remove_dead

__all__ = ["optimise", "remove_dead"]


def optimise(g: Builder, model: ir.Model) -> None:
    remove_dead(model)
