"""Attention's forward pass and GEMM on shapes of real models, unlike those of their own suites."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace

import torch

from tlx.bench.cases import Case, Problem
from tlx.bench.suites import attention, gemm

# [batch, heads, length, head dim], whether causal, and the KV heads where they are fewer.
_ATTENTION = [
    ([1, 32, 8192, 128], True, 8),
    ([3, 20, 3000, 128], False, None),
    ([1, 8, 2048, 128], True, None),
    ([64, 12, 197, 64], False, None),
    ([16, 12, 2500, 64], True, None),
    ([32, 16, 512, 64], False, None),
    ([2, 8, 4096, 256], True, None),
]
_GEMM = [
    (1024, 1024, 1024),
    (3000, 5000, 1000),
    (8192, 14336, 4096),
    (4096, 768, 3072),
    (16384, 4096, 256),
    (16, 8192, 8192),
]
_CONTENDERS = ("tlx", "fa3", "fa4", "cudnn", "flash", "cublas")  # The others want regular shapes.


def _problem(build: functools.partial[Problem], device: str) -> Problem:
    problem = build(device)
    kept = {name: make for name, make in problem.contenders.items() if name in _CONTENDERS}
    return replace(problem, contenders=kept, arguments={})


def cases(dtype: torch.dtype) -> Iterator[Case]:
    """Seven of attention, and six of a linear layer."""

    def case(group: str, name: str, build: functools.partial[Problem], flops: float) -> Case:
        return Case(group, name, dtype, functools.partial(_problem, build), "TFLOP/s", flops)

    for shape, causal, kv_heads in _ATTENTION:
        name = f"{shape}{', causal' * causal}{f', {kv_heads} KV heads' * bool(kv_heads)}"
        batch, heads, length, head_dim = shape
        work = attention.Workload(batch, heads, length, head_dim, causal, kv_heads=kv_heads)
        build = functools.partial(attention.problem, work, dtype)
        yield case("Attention forward on other shapes", name, build, work.flops)
    for m, n, k in _GEMM:
        build = functools.partial(gemm.problem, m, n, k, dtype, linear=True)
        yield case("GEMM, other shapes", f"{m}x{n}x{k}", build, 2 * m * n * k)
