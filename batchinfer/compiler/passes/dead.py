"""Removes the nodes and constants that no output needs."""

import onnx_ir as ir


def remove_dead(model: ir.Model) -> None:
    _remove_nodes(model.graph)
    for name, value in list(model.graph.initializers.items()):
        if not value.uses():
            del model.graph.initializers[name]


def discard(body: ir.Graph) -> None:
    """Empty a body, so that it no longer uses the values around it."""
    body.outputs.clear()
    _remove_nodes(body)


def _remove_nodes(graph: ir.Graph) -> None:
    for node in reversed(graph):
        needed = any(value.uses() or value.is_graph_output() for value in node.outputs)
        for attr in node.attributes.values():
            if attr.type == ir.AttributeType.GRAPH:
                if not needed:
                    attr.as_graph().outputs.clear()
                _remove_nodes(attr.as_graph())
        if not needed:
            graph.remove(node, safe=True)
