"""Removes arithmetic and reshapes that change nothing."""

import onnx_ir as ir

from batchinfer.compiler.builder import Builder
from batchinfer.compiler.passes.matching import replace, with_constant
from batchinfer.compiler.value import shape_of

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


def remove_no_op(g: Builder, node: ir.Node) -> None:
    source = node.inputs[0] if node.op_type in ("Reshape", "Expand") else None
    operands = with_constant(node, *_NEUTRAL)
    if operands and (operands[1] == _NEUTRAL[node.op_type]).all():
        source = operands[0]
    if source is not None and shape_of(source) == shape_of(node.outputs[0]):
        replace(node, source)
