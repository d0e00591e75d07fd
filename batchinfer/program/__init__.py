"""A Paddle program and its values, free of any file format."""

from batchinfer.program.graph import Block, Op, Port, Program, Var, VarKind, VarRef
from batchinfer.program.tensors import Array, LoDTensor, Scope, SelectedRows, Tensor, TensorSpec

__all__ = [
    "Array",
    "Block",
    "LoDTensor",
    "Op",
    "Port",
    "Program",
    "Scope",
    "SelectedRows",
    "Tensor",
    "TensorSpec",
    "Var",
    "VarKind",
    "VarRef",
]
