"""Takes the best class and its probability from the logits, so that a softmax over thousands is never stored."""

import onnx_ir as ir

from batchinfer.compiler.builder import Builder
from batchinfer.compiler.passes.matching import replace
from batchinfer.compiler.value import Value, const_of


def skip_softmax(g: Builder, softmax: ir.Node) -> None:
    if softmax.op_type != "Softmax" or softmax.inputs[0] is None:
        return
    logits = Value(g, softmax.inputs[0])
    axis = softmax.attributes.get_int("axis", -1) % logits.rank
    readers = softmax.outputs[0].consumers()
    if not all(_takes_the_best(reader, axis, logits.rank) for reader in readers):
        return
    best = 1 / g.op("ReduceSum", g.op("Exp", logits - g.op("ReduceMax", logits, [axis])), [axis])
    squeezed = best.squeeze(axis)
    for reader in readers:
        if reader.op_type == "ArgMax":
            reader.replace_input_with(0, logits.raw)
        else:
            replace(reader, (best if reader.attributes.get_int("keepdims", 1) else squeezed).raw)


def _takes_the_best(node: ir.Node, axis: int, rank: int) -> bool:
    if node.op_type == "ArgMax":
        return node.attributes.get_int("axis", 0) % rank == axis
    axes = const_of(node.inputs[1]) if node.op_type == "ReduceMax" and len(node.inputs) > 1 else None
    return axes is not None and (axes % rank).tolist() == [axis] and not node.outputs[0].is_graph_output()
