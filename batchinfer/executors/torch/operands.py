"""How an op's signature says where it wants each input."""

from typing import Annotated, Any, TypeAlias

import torch
from onnx import TensorProto

ON_HOST = "on the host"

Ints: TypeAlias = Annotated[Any, ON_HOST]
"""A vector, such as a shape or axes, as a Python list."""
Number: TypeAlias = Annotated[Any, ON_HOST]
"""A 0-D tensor as a Python number."""

DTYPES: dict[int, torch.dtype] = {
    TensorProto.BFLOAT16: torch.bfloat16,
    TensorProto.BOOL: torch.bool,
    TensorProto.DOUBLE: torch.float64,
    TensorProto.FLOAT: torch.float32,
    TensorProto.FLOAT16: torch.float16,
    TensorProto.INT8: torch.int8,
    TensorProto.INT16: torch.int16,
    TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
    TensorProto.UINT8: torch.uint8,
    TensorProto.UINT16: torch.uint16,
    TensorProto.UINT32: torch.uint32,
    TensorProto.UINT64: torch.uint64,
}
