"""FP8 matrix products with row-wise scales, under each kind of accumulation."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

import torch

from tlx import ops
from tlx.bench.cases import Case, Problem
from tlx.bench.suites.gemm import SHAPES, some_rows

_FP8 = torch.float8_e4m3fn
# The tensor cores' short sums cost every contender more than fp16's rounding does.
_TOLERANCE = 1e-2


def _quantized_rows(rows: int, k: int, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    values = torch.randn(rows, k, device=device)
    scales = values.abs().amax(1, keepdim=True) / torch.finfo(_FP8).max
    return (values / scales).to(_FP8), scales


def problem(m: int, n: int, k: int, fast: bool, dtype: torch.dtype, device: str) -> Problem:
    """[m, k] @ [k, n], quantized from normal values, with a result in `dtype`."""
    (a, scale_a), (b, scale_b) = (_quantized_rows(rows, k, device) for rows in (m, n))
    operands, options = (a, b.T, scale_a, scale_b.T), {"out_dtype": dtype, "use_fast_accum": fast}
    return Problem(
        {
            "tlx": lambda: lambda: ops.scaled_matmul(*operands, **options),
            "scaled_mm": lambda: lambda: torch._scaled_mm(*operands, **options),
        },
        lambda: [some_rows(a.float() * scale_a) @ (b.float() * scale_b).T],
        some_rows,
        tolerance=_TOLERANCE,
    )


def cases(dtype: torch.dtype) -> Iterator[Case]:
    """The GEMM suite's shapes."""
    for fast, (name, (m, n, k)) in itertools.product((False, True), SHAPES.items()):
        group = f"FP8 GEMM, row-wise{', fast accumulation' if fast else ''}"
        build = functools.partial(problem, m, n, k, fast, dtype)
        yield Case(group, name, dtype, build, "TFLOP/s", 2 * m * n * k)
