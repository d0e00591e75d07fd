"""Where and how a graph runs."""

from dataclasses import dataclass
from typing import Literal

Device = Literal["cpu", "cuda"]
ExecutorName = Literal["auto", "onnxruntime", "openvino", "torch"]
Precision = Literal["fp32", "bf16", "fp16"]


@dataclass(frozen=True)
class Settings:
    device: Device = "cpu"
    executor: ExecutorName = "auto"
    precision: Precision = "fp32"
