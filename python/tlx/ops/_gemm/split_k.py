"""Two ways to add up the parts of a product that is split along K.

Both add in a fixed order, so the bits repeat; and neither keeps any state between launches.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._gemm.epilogue import (
    EpilogueArgs,
    Fusion,
    evaluate,
    plan_epilogue,
    store_by_pointers,
)
from tlx.ops._gemm.tile_scheduler import WorkTile
from tlx.ops._runtime.plan import Plan

_SUM_COLUMNS = 128  # With four rows, each thread reads 16 bytes of every part.
_SUM_ROWS = 4


class Inbox(NamedTuple):
    """Where a task gets the other CTAs' parts of the strips that it finishes."""

    strips: tlx.buffered_tensor
    arrived: tlx.mbarrier


@triton.jit
def alloc_inbox(
    SHAPE: tl.constexpr, STRIPS: tl.constexpr, PRODUCTS: tl.constexpr, SPLITS: tl.constexpr
) -> Inbox:
    """For a cluster of `SPLITS` CTAs, of which rank r finishes strips r, r + `SPLITS` and so on."""
    SLOTS: tl.constexpr = (STRIPS + SPLITS - 1) // SPLITS * (SPLITS - 1) * PRODUCTS
    return Inbox(tlx.local_alloc(SHAPE, tl.float32, SLOTS), tlx.alloc_barriers(1)[0])


@triton.jit
def exchange(inbox: Inbox, strips: tl.tuple, SPLITS: tl.constexpr) -> None:
    """Send each strip, a tuple of products, to the CTA that finishes it, and await the others'."""
    PRODUCTS: tl.constexpr = len(strips[0])
    BYTES: tl.constexpr = (SPLITS - 1) * PRODUCTS * strips[0][0].numel * 4
    EACH: tl.constexpr = len(strips) // SPLITS
    rank = tlx.cluster_cta_rank()
    if rank < len(strips) % SPLITS:
        tlx.barrier_expect_bytes(inbox.arrived, (EACH + 1) * BYTES)
    elif EACH:
        tlx.barrier_expect_bytes(inbox.arrived, EACH * BYTES)
    for strip in tl.static_range(len(strips)):
        if rank != strip % SPLITS:
            slot = strip // SPLITS * (SPLITS - 1) + rank - (rank > strip % SPLITS)
            for product in tl.static_range(PRODUCTS):
                to = inbox.strips[slot * PRODUCTS + product]
                tlx.async_remote_shmem_store(
                    to, strips[strip][product], strip % SPLITS, inbox.arrived
                )
    tlx.barrier_wait(inbox.arrived, 0, rank < len(strips))


@triton.jit
def total(inbox: Inbox, products: tl.tuple, STRIP: tl.constexpr, SPLITS: tl.constexpr) -> tl.tuple:
    """A strip that this CTA finishes, with the others' parts added."""
    sums: tl.tuple = ()
    for product in tl.static_range(len(products)):
        acc = products[product]
        for other in tl.static_range(SPLITS - 1):
            slot = (STRIP // SPLITS * (SPLITS - 1) + other) * len(products) + product
            acc += tlx.local_load(inbox.strips[slot])
        sums += (acc,)
    return sums


@triton.jit
def _unchanged(product: tl.tensor) -> tl.tensor:
    return product


@triton.jit
def _both_unchanged(first: tl.tensor, second: tl.tensor) -> tl.tuple:
    return first, second


@triton.jit
def _sum(pointers: tl.tensor, inside: tl.tensor, step: tl.tensor, splits: tl.tensor) -> tl.tensor:
    AT_ONCE: tl.constexpr = 8  # Loads in flight: the kernel's time is that of their latency.
    acc = tl.zeros(pointers.shape, tl.float32)
    for first in range(0, splits, AT_ONCE):
        for split in tl.static_range(AT_ONCE):
            acc += tl.load(
                pointers + (first + split) * step, inside & (first + split < splits), 0.0
            )
    return acc


@triton.jit(do_not_specialize=["M", "splits"])
def sum_parts_kernel(
    parts: tl.tuple,
    epilogue: EpilogueArgs,
    M: tl.int32,
    N: tl.int32,
    splits: tl.int32,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Apply the epilogue to the sums of `parts`, each a `padded` fp32 tensor [splits, M, N]."""
    across, width = tl.cdiv(N, COLUMNS), tl.cdiv(N, 4) * 4
    row, column = tl.program_id(0) // across * ROWS, tl.program_id(0) % across * COLUMNS
    at = WorkTile(0, row, column, M, N, 0, 1)
    rows, columns = row + tl.arange(0, ROWS)[:, None], column + tl.arange(0, COLUMNS)[None, :]
    offsets, inside = rows.to(tl.int64) * width + columns, (rows < M) & (columns < width)
    tlx.gdc_launch_dependents()
    tlx.gdc_wait()
    sums = [_sum(each + offsets, inside, M.to(tl.int64) * width, splits) for each in parts]
    store_by_pointers(epilogue, evaluate(epilogue, sums, at), at)


def plan_parts(plan: Plan, splits: int, m: int, n: int, products: int = 1) -> Fusion:
    """The epilogue that stores each split's fp32 sums, as a batch entry of their own."""
    function = _unchanged if products == 1 else _both_unchanged
    return plan_epilogue(plan, function, (splits, m, n), [torch.float32] * products)


def plan_sum(plan: Plan, parts: Fusion, fusion: Fusion, n: int) -> None:
    """Launch the kernel that adds up `parts` and applies `fusion`, under the end of the last."""
    splits, m, _ = parts.results[0].shape
    grid: Any = (-(-m // _SUM_ROWS) * -(-n // _SUM_COLUMNS),)
    arguments = parts.results, fusion.by_pointers(), m, n, splits, _SUM_ROWS, _SUM_COLUMNS
    plan.launch(sum_parts_kernel, grid, *arguments, launch_pdl=True)
