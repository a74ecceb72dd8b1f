"""Finished kernels for PyTorch tensors, written in the public language only."""

from tlx.ops._attention import attention
from tlx.ops._matmul import matmul

__all__ = ["attention", "matmul"]
