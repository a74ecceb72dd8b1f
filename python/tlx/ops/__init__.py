"""Finished kernels for PyTorch tensors, written in the public language only."""

from tlx.ops._attention import attention, attention_varlen
from tlx.ops._dedup import dedup_cross_attention
from tlx.ops._matmul import matmul
from tlx.ops._quantized_matmul import quantized_matmul
from tlx.ops._rope import rope
from tlx.ops._scaled_matmul import scaled_matmul

__all__ = [
    "attention",
    "attention_varlen",
    "dedup_cross_attention",
    "matmul",
    "quantized_matmul",
    "rope",
    "scaled_matmul",
]
