"""Runs groups on the dense kernel, as a batch whose entries differ in their rows or their terms."""

from typing import Any

import torch

from tlx.ops._gemm.dense import hopper
from tlx.ops._gemm.dense.hopper_configs import Config
from tlx.ops._gemm.groups import plan_rows, plan_terms
from tlx.ops._gemm.promotion import BLOCK
from tlx.ops._gemm.scaled import hopper as scaled
from tlx.ops._runtime.plan import Plan, TensorSpec


def result_shape(a: Any, b: Any, offs: Any) -> tuple[int, ...]:
    """[M, N] if the offsets cut the rows, and [G, M, N] if they cut the terms."""
    shape = a.shape[0], b.shape[-1]
    return shape if len(b.shape) == 3 else (offs.shape[0], *shape)


def plan_grouped_matmul(
    plan: Plan, a: TensorSpec, b: TensorSpec, offs: TensorSpec, config: Config | None = None
) -> TensorSpec:
    """Gives the result, padded. Nothing is empty."""
    fusion = scaled.plan_scaling(plan, result_shape(a, b, offs), a.dtype, [])
    config = config or Config(2, 256, skips=len(b.shape) == 3)
    # A group may start anywhere only along a dimension that is not the contiguous one.
    if len(b.shape) == 3:
        a = plan.for_tma(a)
        groups = plan_rows(plan, offs, fusion.results[0], config.rows * config.cluster)
    else:
        a, b = plan.for_tma(a.transposed()).transposed(), plan.for_tma(b)
        groups = plan_terms(plan, offs, a.shape[1], config.block_k)
    hopper.launch(plan, config, a, [b], fusion, offs.shape[0], groups=groups)
    return fusion.results[0]


def plan_scaled_grouped_matmul(
    plan: Plan,
    a: TensorSpec,
    b: TensorSpec,
    offs: TensorSpec,
    scale_a: TensorSpec,
    scale_b: TensorSpec,
    out_dtype: torch.dtype,
    use_fast_accum: bool,
    config: Config | None = None,
) -> TensorSpec:
    """Gives the result, padded. Nothing is empty."""
    count, (m, k), n = offs.shape[0], a.shape, b.shape[-1]
    by_rows, by_blocks, shape = len(b.shape) == 3, len(scale_b.shape) == 3, result_shape(a, b, offs)
    config = config or Config(
        2, 256, block_k=BLOCK, skips=by_rows, promoted=BLOCK * (by_blocks or not use_fast_accum)
    )
    scales = scaled.block_scales("grouped_matmul", scale_a, scale_b) if by_blocks else ()
    down, across = scale_a.strides[0], scale_b.strides[-1]
    factors = (
        []
        if by_blocks
        else [
            scale_a.view((count, m, 1), (0 if by_rows else m * down, down, 0)),
            scale_b.view((count, 1, n), (scale_b.strides[0] if by_rows else n * across, 0, across)),
        ]
    )
    if by_rows:
        fusion = scaled.plan_scaling(plan, shape, out_dtype, factors)
        groups = plan_rows(plan, offs, fusion.results[0], config.rows * config.cluster)
    else:
        poison = plan.buffer((count, 1, 1), torch.float32)
        fusion = scaled.plan_scaling(plan, shape, out_dtype, factors, poison)
        groups = plan_terms(plan, offs, k, config.block_k, poison)
    a, b = scaled.along_k(plan, a, b)
    hopper.launch(plan, config, a, [b], fusion, count, groups=groups, scales=scales)
    return fusion.results[0]
