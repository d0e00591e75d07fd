"""The PyTorch executor: for NVIDIA GPUs, and with the same code for CPUs."""

from batchinfer.executors.torch.session import Session

__all__ = ["Session"]
