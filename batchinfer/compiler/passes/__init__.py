"""Graph-to-graph rewrites, one a file. Each looks at one node and its neighbours."""

import onnx_ir as ir

from batchinfer.compiler.builder import Builder
from batchinfer.compiler.passes.affine import fold_affine_after, fold_affine_before
from batchinfer.compiler.passes.best_class import skip_softmax
from batchinfer.compiler.passes.dead import remove_dead
from batchinfer.compiler.passes.hard_swish import fuse_hard_swish
from batchinfer.compiler.passes.invariants import hoist_invariants
from batchinfer.compiler.passes.no_ops import remove_no_op
from batchinfer.compiler.passes.reshapes import fix_reshape_target

__all__ = ["optimise", "remove_dead"]

_REWRITES = (
    hoist_invariants,
    remove_no_op,
    fix_reshape_target,
    fuse_hard_swish,
    fold_affine_after,
    fold_affine_before,
    skip_softmax,
)


def optimise(g: Builder, model: ir.Model) -> None:
    for rewrite in _REWRITES:
        for node in list(model.graph.all_nodes()):
            if node.graph is not None and not any(value.is_graph_output() for value in node.outputs):
                g.source = str(node.name).partition(":")[0]
                with g.inside(node.graph, before=node):
                    rewrite(g, node)
        remove_dead(model)
