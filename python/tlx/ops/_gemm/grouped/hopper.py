"""Runs groups on the dense kernel, as a batch whose entries differ in their rows or their terms."""

from typing import Any

import torch

from tlx.ops._gemm.dense import hopper
from tlx.ops._gemm.dense.hopper_configs import Config
from tlx.ops._gemm.grouped.unaligned import plan_unaligned
from tlx.ops._gemm.groups import plan_rows, plan_terms
from tlx.ops._gemm.scaled import hopper as scaled
from tlx.ops._gemm.scaled.hopper_configs import choose_for_groups
from tlx.ops._runtime.plan import Plan, TensorSpec


def result_shape(a: Any, b: Any, offs: Any) -> tuple[int, ...]:
    """[M, N] if the offsets cut the rows, and [G, M, N] if they cut the terms."""
    shape = a.shape[0], b.shape[-1]
    return shape if len(b.shape) == 3 else (offs.shape[0], *shape)


def _choose(plan: Plan, a: TensorSpec, b: TensorSpec, offs: TensorSpec, promotes: bool) -> Config:
    sizes = offs.shape[0], a.shape[0], b.shape[-1], a.shape[1]
    return choose_for_groups(*sizes, len(b.shape) == 3, a.dtype.itemsize, promotes, plan.sms)


def _row_scales(
    scale_a: TensorSpec, scale_b: TensorSpec, count: int, m: int, n: int
) -> list[TensorSpec]:
    """As they broadcast to [count, m, n]. Where K is cut, each has all groups' in one vector."""
    down, across, by_rows = scale_a.strides[0], scale_b.strides[-1], len(scale_b.shape) == 2
    return [
        scale_a.view((count, m, 1), (0 if by_rows else m * down, down, 0)),
        scale_b.view((count, 1, n), (scale_b.strides[0] if by_rows else n * across, 0, across)),
    ]


def plan_grouped_matmul(
    plan: Plan, a: TensorSpec, b: TensorSpec, offs: TensorSpec, config: Config | None = None
) -> TensorSpec:
    """Gives the result, padded. Nothing is empty."""
    fusion = scaled.plan_scaling(plan, result_shape(a, b, offs), a.dtype, [])
    config = config or _choose(plan, a, b, offs, False)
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
    config = config or _choose(plan, a, b, offs, by_blocks or not use_fast_accum)
    scales = scaled.block_scales("grouped_matmul", scale_a, scale_b) if by_blocks else ()
    factors = [] if by_blocks else _row_scales(scale_a, scale_b, count, m, n)
    fusion = scaled.plan_scaling(plan, shape, out_dtype, factors)
    if by_rows:
        groups = plan_rows(plan, offs, fusion.results[0], config.rows * config.cluster)
    else:
        unaligned = plan.buffer((1 + 3 * count,), torch.int32)
        groups = plan_terms(plan, offs, k, config.block_k, unaligned)
    a, b = scaled.along_k(plan, a, b)
    hopper.launch(plan, config, a, [b], fusion, count, groups=groups, scales=scales)
    if not by_rows:
        plan_unaligned(plan, a, b, unaligned, fusion)
    return fusion.results[0]
