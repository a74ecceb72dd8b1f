"""The three products of a mixture of experts' layer, whose experts get uneven shares of tokens."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

import torch

from tlx import ops
from tlx.bench.cases import Case, Problem, random
from tlx.bench.suites.gemm import some_rows

# Experts, routed tokens, inputs and outputs.
SHAPES = (
    (8, 8192, 4096, 14336),
    (16, 8192, 5120, 8192),
    (32, 16384, 2880, 2880),
    (64, 24576, 2048, 1408),
    (128, 32768, 2048, 1536),
    (128, 2048, 2048, 768),
)
_PRODUCTS = ("forward", "input gradient", "weight gradient")
_GRANULE = 8  # Of a group's size: PyTorch wants multiples of 16 bytes.
_SPREAD = 0.6  # Of the logarithm of an expert's share.


def uneven_ends(groups: int, total: int) -> list[int]:
    """Where groups end whose sizes are log-normal, the same in every run."""
    generator = torch.Generator().manual_seed(groups)
    shares = (_SPREAD * torch.randn(groups, generator=generator)).softmax(0)
    return [round(float(end) * total / _GRANULE) * _GRANULE for end in shares.cumsum(0)]


def problem(
    product: str, groups: int, tokens: int, k: int, n: int, dtype: torch.dtype, device: str
) -> Problem:
    """One product of a layer whose weights are [groups, n, k]."""
    new, ends = functools.partial(random, dtype=dtype, device=device), uneven_ends(groups, tokens)
    offs = torch.tensor(ends, dtype=torch.int32, device=device)
    if product == "forward":
        a, b = new(tokens, k), new(groups, n, k).mT
    elif product == "input gradient":
        a, b = new(tokens, n), new(groups, n, k)
    else:
        a, b = new(tokens, n).T, new(tokens, k)

    def sample(result: torch.Tensor) -> torch.Tensor:
        return some_rows(result.transpose(0, -2))

    def reference() -> list[torch.Tensor]:
        spans = itertools.starmap(slice, itertools.pairwise([0, *ends]))
        if b.dim() == 2:
            return [torch.stack([some_rows(a)[:, s].float() @ b[s].float() for s in spans], 1)]
        return [
            sample(torch.cat([a[s].float() @ w.float() for s, w in zip(spans, b, strict=True)]))
        ]

    return Problem(
        {
            "tlx": lambda: lambda: ops.grouped_matmul(a, b, offs),
            "grouped_mm": lambda: lambda: torch._grouped_mm(a, b, offs),
        },
        reference,
        sample,
    )


def cases(dtype: torch.dtype) -> Iterator[Case]:
    """In bf16 only: in fp16, PyTorch loops over the groups on the host."""
    for product, (groups, tokens, k, n) in itertools.product(_PRODUCTS, SHAPES):
        if dtype == torch.bfloat16:
            build = functools.partial(problem, product, groups, tokens, k, n, dtype)
            name = f"{groups} experts, {tokens}x{n}x{k}"
            yield Case(
                f"Grouped GEMM, {product}", name, dtype, build, "TFLOP/s", 2 * tokens * n * k
            )
