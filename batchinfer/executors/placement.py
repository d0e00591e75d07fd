"""Chooses the engine for each node: the fastest one that computes it right."""

import importlib.util

import numpy as np
import onnx_ir as ir

from batchinfer.errors import Refused
from batchinfer.executors.settings import Settings

# OpenVINO holds int64 in 32 bits and passes some integer ops through float32.
_EXACT_IN_FLOAT32 = 2**24
_SMALL_RESULTS = {"ArgMax", "ArgMin", "CheckIndex", "NonZero", "Shape", "Size"}
_GROWING = {"BitShift", "CumSum", "Einsum", "MatMul", "Mul", "Pow", "ReduceProd", "ReduceSum"}
_OVERFLOWING = {"Add", "Cast", "Mul", "Sub"}  # OpenVINO saturates where Paddle wraps.
_WRONG_ON_OPENVINO = {"TopK"}  # It shuffles equal values.


def check(settings: Settings) -> None:
    """Refuse settings that cannot work, whatever the model."""
    engine = "torch" if settings.device == "cuda" else settings.executor
    if settings.device == "cuda" and settings.executor not in ("auto", "torch"):
        raise Refused(f"--executor {settings.executor} runs on the CPU only. Leave it out to use --device cuda.")
    if engine == "torch" and not _installed("torch"):
        raise Refused("PyTorch is not installed. Install batchinfer with its `cuda` extra.")
    if engine == "openvino" and not _installed("openvino"):
        raise Refused("OpenVINO is not installed. Install the openvino package, or use --executor onnxruntime.")
    if settings.precision != "fp32" and engine != "torch" and (engine == "onnxruntime" or not _installed("openvino")):
        raise Refused(f"--precision {settings.precision} needs the openvino or torch executor.")


def place(graph: ir.Graph, settings: Settings) -> dict[ir.Node, str]:
    nodes = list(graph.all_nodes())
    engine = _preferred(nodes, settings)
    exact = _beyond_openvino(nodes) if engine == "openvino" else set()
    return {node: "onnxruntime" if node in exact else engine for node in nodes}


def _installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def _preferred(nodes: list[ir.Node], settings: Settings) -> str:
    if settings.device == "cuda":
        return "torch"
    if settings.executor != "auto":
        return settings.executor
    gains = settings.precision != "fp32" or any(_is_conv_or_attention(node) for node in nodes)
    return "openvino" if gains and _installed("openvino") else "onnxruntime"


def _is_conv_or_attention(node: ir.Node) -> bool:
    if node.op_type == "Softmax":
        return any(user.op_type == "MatMul" for user in node.successors())
    return node.op_type == "Conv"


def _is_wide_integer(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_integer() and value.dtype.bitwidth >= 32


def _is_narrow_integer(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_integer() and value.dtype.bitwidth < 32


def _is_sliced(value: ir.Value) -> bool:
    maker = value.producer()
    return maker is not None and maker.op_type == "Slice"


def _is_large_constant(value: ir.Value) -> bool:
    if value.const_value is None or not _is_wide_integer(value):
        return False
    return bool(np.abs(value.const_value.numpy().astype(np.float64)).max(initial=0) > _EXACT_IN_FLOAT32)


def _needs_true_division(node: ir.Node) -> bool:
    """OpenVINO can divide a constant only by way of the divisor's reciprocal, which is exact for 1 alone."""
    dividend = node.inputs[0].const_value if node.inputs[0] else None
    return not _is_wide_integer(node.outputs[0]) and (dividend is None or bool((dividend.numpy() != 1).any()))


def _beyond_openvino(nodes: list[ir.Node]) -> set[ir.Node]:
    """The nodes that touch float64, or integers that may be too large."""
    from_data: set[ir.Value] = set()
    large: set[ir.Value] = set()
    beyond = set()
    for node in nodes:
        inputs = [value for value in node.inputs if value is not None]
        for value in inputs:
            if value.is_graph_input():
                from_data.add(value)
                if _is_wide_integer(value) and "offsets" not in value.meta:
                    large.add(value)
            elif node.op_type != "Slice" and _is_large_constant(value):  # A slice clamps its bounds.
                large.add(value)
        has_body = node.op_type in ("If", "Loop")
        reads_data = has_body or (node.op_type not in ("Shape", "Size") and not from_data.isdisjoint(inputs))
        if reads_data:
            from_data.update(node.outputs)
        if node.op_type not in _SMALL_RESULTS:
            from_float = node.op_type == "Cast" and inputs[0].dtype is not None and inputs[0].dtype.is_floating_point()
            if has_body or not large.isdisjoint(inputs) or (reads_data and (from_float or node.op_type in _GROWING)):
                large.update(value for value in node.outputs if _is_wide_integer(value))
        touched = [*inputs, *node.outputs]
        if (
            node.op_type in _WRONG_ON_OPENVINO
            or (node.op_type == "GridSample" and len(inputs[0].shape or ()) != 4)
            or (node.op_type == "LSTM" and "clip" in node.attributes)  # Fluid's. OpenVINO ignores its peepholes.
            or (node.op_type == "Mod" and not _is_wide_integer(inputs[0]))  # It rounds x - trunc(x / y) * y.
            or (node.op_type == "GatherElements" and _is_sliced(inputs[0]))  # It drops the slice.
            or (node.op_type in _OVERFLOWING and _is_narrow_integer(node.outputs[0]))
            or (node.op_type == "Div" and inputs[0] not in from_data and _needs_true_division(node))
            or (node.op_type == "Abs" and not reads_data)  # It takes all arithmetic on sizes to be positive.
            or not large.isdisjoint(touched)
            or any(value.dtype == ir.DataType.DOUBLE for value in touched)
        ):
            beyond.add(node)
    return beyond
