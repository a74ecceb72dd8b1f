"""Finished kernels for PyTorch tensors, written in the public language only."""

from tlx.ops import _flops
from tlx.ops._attention.decode.op import attention_decode
from tlx.ops._attention.op import attention, attention_varlen
from tlx.ops._dedup.op import dedup_cross_attention
from tlx.ops._gemm.dense.fused import Epilogue, fused_matmul
from tlx.ops._gemm.dense.op import matmul
from tlx.ops._gemm.dense.swiglu import swiglu
from tlx.ops._gemm.grouped.op import grouped_matmul
from tlx.ops._gemm.quantized.op import quantized_matmul
from tlx.ops._gemm.scaled.op import scaled_matmul
from tlx.ops._rope.op import rope

__all__ = [
    "Epilogue",
    "attention",
    "attention_decode",
    "attention_varlen",
    "dedup_cross_attention",
    "fused_matmul",
    "grouped_matmul",
    "matmul",
    "quantized_matmul",
    "rope",
    "scaled_matmul",
    "swiglu",
]

_flops.register()
