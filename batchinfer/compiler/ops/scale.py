from batchinfer.compiler.builder import Builder
from batchinfer.compiler.registry import Family
from batchinfer.compiler.value import Operand, Value

op = Family()


@op("scale(x=X, scale=ScaleTensor|scale) -> Out", "scale(x, scale)")
def scale(g: Builder, x: Value, *, scale: Operand = 1.0, bias: float = 0.0, bias_after_scale: bool = True) -> Value:
    s, b = g.like(x, scale).reshape([]), g.like(x, bias)  # Paddle truncates both for an integer x.
    return x * s + b if bias_after_scale else (x + b) * s
