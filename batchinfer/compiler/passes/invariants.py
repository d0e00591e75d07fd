"""Computes once, in front of a loop, what its body would compute the same in every iteration."""

import onnx_ir as ir

from batchinfer.compiler.builder import Builder

# The loop may not run at all, so only ops that no value can make fail.
_MOVABLE = {"Add", "Cast", "Concat", "MatMul", "Mul", "Relu", "Shape", "Sub", "Tanh", "Transpose", "Unsqueeze"}


def hoist_invariants(g: Builder, node: ir.Node) -> None:
    """A decoder with attention projects the encoder's whole output at every step, for one."""
    if node.op_type != "Loop":
        return
    body = node.attributes["body"].as_graph()
    for inner in list(body):
        outside = all(value is None or value.graph is not body for value in inner.inputs)
        if inner.op_type in _MOVABLE and outside and not inner.outputs[0].is_graph_output():
            body.remove(inner)
            node.prepend(inner)
