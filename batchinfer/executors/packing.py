"""Turns some nodes of an ONNX graph into a `Graph`, with the weights apart from it."""

import copy
from collections.abc import Sequence

import onnx
import onnx_ir as ir

from batchinfer.executors.graph import Graph

# Engines read shapes, axes and the like while they convert the graph, so small constants stay inside it.
_MOST_INLINE_ELEMENTS = 64


def pack(model: ir.Model, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value], engine: str) -> Graph:
    made = {value for node in nodes for value in node.outputs}
    read = dict.fromkeys(value for node in nodes for value in node.inputs if value is not None and value not in made)
    inputs = [value for value in read if value.const_value is None]

    proto = onnx.ModelProto(ir_version=model.ir_version)
    proto.opset_import.add(domain="", version=model.opset_imports[""])
    graph = proto.graph
    graph.name = "segment"
    graph.node.extend(ir.serde.serialize_node(node) for node in nodes)
    graph.input.extend(_described(value) for value in inputs)
    graph.output.extend(_described(value) for value in outputs)
    constants = {value: value.const_value.numpy() for value in read if value.const_value is not None}
    apart = {value: array for value, array in constants.items() if array.size > _MOST_INLINE_ELEMENTS}
    graph.initializer.extend(
        onnx.numpy_helper.from_array(array, value.name) for value, array in constants.items() if value not in apart
    )
    linked = copy.deepcopy(proto)
    for value, array in apart.items():
        graph.input.append(_described(value))
        stub = linked.graph.initializer.add(name=value.name, data_type=value.dtype, dims=array.shape)
        stub.data_location = onnx.TensorProto.EXTERNAL
        stub.external_data.add(key="location", value="scope")
    weights = {str(value.name): array for value, array in apart.items()}
    names = [[str(value.name) for value in values] for values in (inputs, outputs)]
    reduces = any(node.op_type == "ScatterND" and "reduction" in node.attributes for node in nodes)
    return Graph(proto.SerializeToString(), linked.SerializeToString(), names[0], names[1], weights, engine, reduces)


def _described(value: ir.Value) -> onnx.ValueInfoProto:
    assert value.dtype is not None and value.shape is not None
    sizes = [size if isinstance(size, int) else None for size in value.shape]
    return onnx.helper.make_tensor_value_info(str(value.name), value.dtype, sizes)
