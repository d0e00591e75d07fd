"""Makes each reduction keep its axes, and drops them afterwards.

OpenVINO fuses the arithmetic that follows a reduction into it. If the reduction drops an axis, a vector operand can
land on the wrong one, and the result is silently wrong.
"""

import onnx_ir as ir

from batchinfer.compiler.builder import Builder
from batchinfer.compiler.passes.matching import replace
from batchinfer.compiler.value import Value, const_of


def keep_reduced_axes(g: Builder, node: ir.Node) -> None:
    if not node.op_type.startswith("Reduce") or node.attributes.get_int("keepdims") != 0 or len(node.inputs) < 2:
        return
    x, axes = node.inputs[0], const_of(node.inputs[1])
    if x is not None and axes is not None and axes.size:
        replace(node, g.op(node.op_type, Value(g, x), axes).squeeze(*axes.tolist()).raw)
