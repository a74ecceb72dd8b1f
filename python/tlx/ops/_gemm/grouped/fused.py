"""Groups of rows with an epilogue, on Hopper. `backend="tlx"` fuses an expert's gate with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import triton
import triton.language as tl

from tlx.ops._gemm.dense import fused, hopper
from tlx.ops._gemm.dense.hopper_configs import Config, footprint, share_memory
from tlx.ops._gemm.epilogue import EpilogueArgs, Fusion, Output, evaluate, plan_epilogue
from tlx.ops._gemm.groups import plan_rows
from tlx.ops._gemm.scaled.hopper_configs import choose_for_groups
from tlx.ops._gemm.tile_scheduler import WorkTile
from tlx.ops._runtime.launch import Launcher
from tlx.ops._runtime.plan import Plan, TensorSpec

OP = "fused_grouped_matmul"
_MIN_STAGES = 4  # With fewer, the tensor cores wait for the operands.
_WIDTH_STEP = 64
_ROWS, _COLUMNS = tl.constexpr(16), tl.constexpr(128)


@triton.jit(do_not_specialize=["groups", "rows"])
def finish_rest_kernel(
    epilogue: EpilogueArgs,
    strides: tl.tuple,
    offs: tl.tensor,
    groups: tl.int32,
    rows: tl.int32,
    columns: tl.int32,
    PRODUCTS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Apply the epilogue to the rows past the last group, whose products are 0."""
    each, down, across = tl.arange(0, BLOCK), tl.arange(0, _ROWS)[:, None], tl.arange(0, _COLUMNS)
    end = tl.minimum(tl.maximum(tl.max(tl.load(offs + each, each < groups, 0)), 0), rows)
    products = [tl.zeros([_ROWS, _COLUMNS], tl.float32) for _ in tl.static_range(PRODUCTS)]
    for row in range(end + tl.program_id(0) * _ROWS, rows, tl.num_programs(0) * _ROWS):
        for column in range(0, columns, _COLUMNS):
            strips = evaluate(epilogue, products, WorkTile(0, row, column, rows, columns, 0, 1))
            inside = (row + down < rows) & (column + across < columns)
            for number in tl.static_range(len(strips)):
                offsets = (row + down).to(tl.int64) * strides[number] + column + across
                tl.store(epilogue.outputs[number].target + offsets, strips[number], inside)


def _choose(plan: Plan, a: TensorSpec, bs: Sequence[TensorSpec], fusion: Fusion) -> Config:
    """The tile of the plain product, narrowed until the epilogue leaves room for enough stages."""
    (groups, k, n), size = bs[0].shape, a.dtype.itemsize
    config = choose_for_groups(groups, a.shape[0], n * len(bs), k, True, size, False, plan.sms)
    config = config._replace(width=config.width // len(bs))
    needs = footprint(plan.target.shared_bytes, len(bs), size, fusion)
    while config.width > _WIDTH_STEP and share_memory(config, needs)[0] < _MIN_STAGES:
        config = config._replace(width=config.width - _WIDTH_STEP)
    return config


def _plan(plan: Plan, a: TensorSpec, offs: TensorSpec, *others: Any) -> None:
    key, products, count, bools, *tensors = others
    bs, inputs, results = tensors[:products], tensors[products:-count], tensors[-count:]
    (rows, columns), groups, function = results[0].shape, offs.shape[0], fused.find(key)
    flags = (tl.constexpr(dtype == torch.bool) for dtype in function.out_dtypes)
    fusion = plan_epilogue(plan, function.function, (rows, columns), [], inputs, (), bools)
    fusion = replace(fusion, outputs=tuple(map(Output, results, flags)))
    a, offs = plan.for_tma(a), plan.contiguous(offs)
    config = _choose(plan, a, bs, fusion)
    table = plan_rows(plan, offs, results[0].view((rows, 0), (0, 1)), config.rows)
    plan.launch(
        finish_rest_kernel,
        (4 * plan.sms,),
        *(fusion.by_pointers(), tuple([result.strides[0] for result in results])),
        *(offs, groups, rows, columns, products, max(128, triton.next_power_of_2(groups))),
    )
    hopper.launch(plan, config, a, bs, fusion, groups, groups=table)


launch_fused_grouped_matmul = Launcher(OP, wgmma=_plan)


def _as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor


def run(
    a: torch.Tensor,
    bs: Sequence[torch.Tensor],
    offs: torch.Tensor,
    inputs: Sequence[torch.Tensor],
    results: Sequence[torch.Tensor],
    key: str,
) -> None:
    """Fill `results` with the epilogue `key` of `a` [M, K] times each of `bs` [G, K, N].

    The results' rows may lie apart, and must start at multiples of 16 bytes.
    """
    if results[0].numel():
        bools = tuple([at for at, given in enumerate(inputs) if given.dtype == torch.bool])
        tensors = *bs, *map(_as_bytes, (*inputs, *results))
        launch_fused_grouped_matmul(a, offs, key, len(bs), len(results), bools, *tensors)
