"""Gives a reshape a constant target where the symbolic sizes allow, so that no shape arithmetic is left to run."""

import onnx_ir as ir

from batchinfer.compiler.builder import Builder
from batchinfer.compiler.value import Value


def fix_reshape_target(g: Builder, node: ir.Node) -> None:
    if node.op_type != "Reshape":
        return
    x, target = (Value(g, value) for value in node.inputs if value is not None)
    if target.const is not None or target.elements is None:
        return
    if node.attributes.get_int("allowzero") and 0 in target.elements:
        return
    sizes = [
        size if isinstance(size, int) else 0 if x.shape[axis : axis + 1] == (size,) else None
        for axis, size in enumerate(target.elements)
    ]
    # -1 can stand for one size, unless another may be zero at run time.
    if None not in sizes or (sizes.count(None) == 1 and all(size is None or size > 0 for size in sizes)):
        node.attributes.pop("allowzero", None)
        node.replace_input_with(1, g.ints([-1 if size is None else size for size in sizes]).raw)
