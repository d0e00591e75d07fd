"""A Paddle program to a graph of ONNX ops."""

from batchinfer.compiler.compile import Compiled, compile_program
from batchinfer.compiler.registry import unsupported_ops

__all__ = ["Compiled", "compile_program", "unsupported_ops"]
