"""Runs FP8 and FP4 on Blackwell's dense kernel. Compiled and simulated, not run on hardware."""

from typing import Any

import torch
import triton
import triton.language as tl

from tlx.ops._gemm.dense import blackwell
from tlx.ops._gemm.scaled.hopper import along_k, plan_scaling
from tlx.ops._runtime import checks
from tlx.ops._runtime.plan import Plan, TensorSpec, dense_strides

_ROWS, _SCALES = (
    tl.constexpr(128),
    tl.constexpr(4),
)  # Of a block of scales.


@triton.jit(do_not_specialize=["rows", "count", "across"])
def block_scales_kernel(
    blocks: tl.tensor,
    scales: tl.tensor,
    strides: tl.tuple,
    rows: tl.int32,
    count: tl.int32,
    across: tl.int32,
) -> None:
    """Write one block of the [`rows`, `count`] scales. Its rows 32 apart are neighbours."""
    byte = tl.arange(0, _ROWS * _SCALES)
    row = tl.program_id(0) // across * _ROWS + byte // _SCALES % 4 * 32 + byte // (4 * _SCALES)
    column = tl.program_id(0) % across * _SCALES + byte % _SCALES
    at = row.to(tl.int64) * strides[0] + column.to(tl.int64) * strides[1]
    values = tl.load(scales + at, (row < rows) & (column < count), 0)
    tl.store(blocks + tl.program_id(0).to(tl.int64) * _ROWS * _SCALES + byte, values)


def count_blocks(rows: int, count: int) -> tuple[int, int]:
    """Down and across, for [`rows`, `count`] scales."""
    return -(-rows // _ROWS.value), -(-count // _SCALES.value)


def _in_blocks(plan: Plan, scales: TensorSpec, rows: int, count: int) -> TensorSpec:
    down, across = count_blocks(rows, count)
    shape = 1, down, across, 2, 256
    if len(scales.shape) == 1:
        return plan.for_tma(scales).view(shape, dense_strides(shape))
    blocks = plan.buffer(shape, torch.uint8)
    sizes = rows, count, across
    plan.launch(block_scales_kernel, (down * across,), blocks, scales, scales.strides, *sizes)
    return blocks


def plan_microscaled_matmul(
    plan: Plan,
    a: TensorSpec,
    b: TensorSpec,
    scale_a: TensorSpec,
    scale_b: TensorSpec,
    bias: TensorSpec | None,
    out_dtype: torch.dtype,
    *formats: str,
) -> TensorSpec:
    """Gives the result, padded. The matrices and scales are bytes, and not empty."""
    (m, k), n = a.shape, b.shape[1]
    checks.check_counts("scaled_matmul", rows=m, columns=n, terms=k)
    count = k // (16 if "e2m1" in formats else 32)
    scales = _in_blocks(plan, scale_a, m, count), _in_blocks(plan, scale_b.transposed(), n, count)
    fusion, (a, b) = plan_scaling(plan, (m, n), out_dtype, [], bias), along_k(plan, a, b)
    blackwell.launch(plan, a, [b], fusion, None, scales=scales, formats=formats)
    return fusion.results[0]


def plan_scaled_matmul(plan: Plan, a: TensorSpec, b: TensorSpec, *others: Any) -> TensorSpec:
    """As on Hopper. These tensor cores sum in full fp32, so `use_fast_accum` changes nothing."""
    scale_a, scale_b, bias, out_dtype, by_blocks, _ = others
    if by_blocks:
        raise ValueError(
            f"tlx.ops.scaled_matmul has no fp32 scales by blocks on {plan.target.name}; use "
            "row-wise ones, or float8_e8m0fnu scales for every 32 terms"
        )
    (m, k), n = a.shape, b.shape[1]
    checks.check_counts("scaled_matmul", rows=m, columns=n, terms=k)
    fusion = plan_scaling(plan, (m, n), out_dtype, [scale_a, scale_b], bias)
    a, b = along_k(plan, a, b)
    blackwell.launch(plan, a, [b], fusion, None)
    return fusion.results[0]
