"""Turns the spelled-out forms of hard-swish into the one op, which engines fuse into the convolution before it."""

import numpy as np
import onnx_ir as ir

from batchinfer.compiler.builder import Builder
from batchinfer.compiler.passes.matching import replace, sole_producer, with_constant
from batchinfer.compiler.value import Value, const_of, dtype_of, shape_of


def fuse_hard_swish(g: Builder, node: ir.Node) -> None:
    if node.op_type != "Mul" or dtype_of(node.outputs[0]) != np.float32:
        return
    for x, other in (node.inputs, node.inputs[::-1]):
        gate = sole_producer(other, "HardSigmoid", "Clip")
        gain = _gain(gate, x) if gate and x else None
        if x is not None and gain is not None and shape_of(x) == shape_of(node.outputs[0]):
            swish = g.op("HardSwish", Value(g, x))
            replace(node, (swish if gain == 1 else swish * gain).raw)
            return


def _gain(gate: ir.Node, x: ir.Value) -> int | None:
    """How many times hard-sigmoid of `x` the gate is, if it is a multiple of it."""
    if gate.op_type == "HardSigmoid":
        slope, offset = gate.attributes.get_float("alpha", 0.2), gate.attributes.get_float("beta", 0.5)
        return 1 if gate.inputs[0] is x and np.allclose([slope, offset], [1 / 6, 0.5], rtol=1e-6, atol=0) else None
    shifted = with_constant(sole_producer(gate.inputs[0], "Add"), "Add")
    bounds = [None if bound is None else bound.item() for bound in map(const_of, gate.inputs[1:])]
    return 6 if shifted and shifted[0] is x and (shifted[1] == 3).all() and bounds == [0, 6] else None
