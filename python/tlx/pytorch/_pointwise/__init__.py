"""Turns pointwise ATen graphs into jit functions: GEMM epilogues, and attention's hooks."""
