"""Runs an FP8 product on the dense kernel: row scales in its epilogue, block scales in its pipe."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl

from tlx.ops._gemm.dense import hopper
from tlx.ops._gemm.dense.hopper_configs import Config
from tlx.ops._gemm.dense.operands import swap_last
from tlx.ops._gemm.epilogue import Fusion, plan_epilogue
from tlx.ops._gemm.promotion import BLOCK, Scales
from tlx.ops._gemm.scaled.hopper_configs import choose_config
from tlx.ops._runtime import checks
from tlx.ops._runtime.plan import Plan, TensorSpec


@triton.jit
def _shift(acc: tl.tensor, bias: tl.tensor = None) -> tl.tensor:
    return acc if bias is None else acc + bias


@triton.jit
def _scale(acc: tl.tensor, left: tl.tensor, right: tl.tensor, bias: tl.tensor = None) -> tl.tensor:
    return _shift(acc * left * right, bias)


def plan_scaling(
    plan: Plan,
    shape: Sequence[int],
    dtype: torch.dtype,
    factors: Sequence[TensorSpec],
    bias: Any = None,
) -> Fusion:
    """The epilogue that multiplies by `factors` and adds `bias`."""
    inputs = [*factors] if bias is None else [*factors, bias]
    return plan_epilogue(plan, _scale if factors else _shift, shape, [dtype], inputs)


def along_k(plan: Plan, a: TensorSpec, b: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    """The operands with K contiguous, as the tensor cores need it."""
    return plan.for_tma(a), swap_last(plan.for_tma(swap_last(b)))


def block_scales(op: str, scale_a: TensorSpec, scale_b: TensorSpec) -> tuple[Scales, Scales]:
    """The kernel's argument for scales [M, K / 128] and [..., K / 128, N / 128]."""
    for scale in (scale_a, scale_b):
        steps = zip(scale.shape, scale.strides, strict=True)
        checks.check_counts(op, scales=sum((size - 1) * step for size, step in steps))
    batch_stride, k_stride, stride = (0, *scale_b.strides)[-3:]
    left = Scales(scale_a, 0, scale_a.stride(0), scale_a.stride(1), tl.constexpr(1))
    return left, Scales(scale_b, batch_stride, stride, k_stride, tl.constexpr(BLOCK))


def plan_scaled_matmul(
    plan: Plan,
    a: TensorSpec,
    b: TensorSpec,
    scale_a: TensorSpec,
    scale_b: TensorSpec,
    bias: TensorSpec | None,
    out_dtype: torch.dtype,
    by_blocks: bool,
    use_fast_accum: bool,
    config: Config | None = None,
) -> TensorSpec:
    """Gives the result, padded. The matrices are not empty."""
    (m, k), n = a.shape, b.shape[1]
    checks.check_counts("scaled_matmul", rows=m, columns=n, terms=k)
    config = config or choose_config(m, n, k, by_blocks or not use_fast_accum, plan.sms)
    fusion = plan_scaling(plan, (m, n), out_dtype, [] if by_blocks else [scale_a, scale_b], bias)
    scales = block_scales("scaled_matmul", scale_a, scale_b) if by_blocks else ()
    a, b = along_k(plan, a, b)
    hopper.launch(plan, config, a, [b], fusion, None, scales=scales)
    return fusion.results[0]
