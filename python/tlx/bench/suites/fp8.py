"""FP8 matrix products with block scales, and with row-wise ones under each kind of accumulation."""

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
_BLOCK = 128
_BLOCKS, _ROWS, _FAST = "block scales", "row-wise", "row-wise, fast accumulation"
_LAYERS = ((64, 4096, 7168), (512, 7168, 2048), (3000, 6144, 4096))


def _quantized(
    rows: int, k: int, block: tuple[int, int], device: str
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Normal values in FP8, a scale for each `block` of them, and what they stand for."""
    values = torch.randn(rows // block[0], block[0], k // block[1], block[1], device=device)
    scales = values.abs().amax((1, 3), keepdim=True) / torch.finfo(_FP8).max
    stored = (values / scales).to(_FP8)
    return stored.view(rows, k), scales[:, 0, :, 0], (stored.float() * scales).view(rows, k)


def problem(m: int, n: int, k: int, kind: str, dtype: torch.dtype, device: str) -> Problem:
    """[m, k] @ [k, n], with a result in `dtype`."""
    blocks = [(1, _BLOCK), (_BLOCK, _BLOCK)] if kind == _BLOCKS else [(1, k)] * 2
    a, scale_a, exact_a = _quantized(m, k, blocks[0], device)
    b, scale_b, exact_b = _quantized(n, k, blocks[1], device)
    if kind == _BLOCKS:  # As cuBLAS wants them.
        scale_a = scale_a.T.contiguous().T
    operands = a, b.T, scale_a, scale_b.T
    options = {"out_dtype": dtype, "use_fast_accum": kind == _FAST}
    return Problem(
        {
            "tlx": lambda: lambda: ops.scaled_matmul(*operands, **options),
            "scaled_mm": lambda: lambda: torch._scaled_mm(*operands, **options),
        },
        lambda: [some_rows(exact_a) @ exact_b.T],
        some_rows,
        tolerance=_TOLERANCE,
    )


def cases(dtype: torch.dtype) -> Iterator[Case]:
    """The GEMM suite's shapes, and layers from decoding to prefill."""
    shapes = {**SHAPES, **{"x".join(map(str, shape)): shape for shape in _LAYERS}}
    for kind, (name, (m, n, k)) in itertools.product((_BLOCKS, _ROWS, _FAST), shapes.items()):
        build = functools.partial(problem, m, n, k, kind, dtype)
        yield Case(f"FP8 GEMM, {kind}", name, dtype, build, "TFLOP/s", 2 * m * n * k)
