"""Two ways to add up the parts of a product that is split along K.

The CTAs of a cluster trade them through shared memory, or a second kernel reads them from global
memory. Both add in a fixed order, so the bits repeat; neither keeps any state between launches.
"""

from typing import NamedTuple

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
from tlx.ops._gemm.hopper_epilogue import Strips, cut, strip_at
from tlx.ops._gemm.tile_scheduler import WorkTile, count_tiles
from tlx.ops._runtime.plan import Plan
from tlx.ops._runtime.tiles import ROWS

_SUM_ROWS = tl.constexpr(4)  # Each thread then reads 16 bytes of every part.
_SUM_COLUMNS = tl.constexpr(128)


class Mail(NamedTuple):
    """How a consumer trades parts of strips with its twins in the cluster's other CTAs."""

    outbox: tlx.buffered_tensor
    inbox: tlx.buffered_tensor
    arrived: tlx.mbarrier
    delivered: tlx.mbarrier  # Until then, the CTA must stay for its outbox to be read.


@triton.constexpr_function
def mail_slots(strips: int, splits: int) -> tuple[int, int]:
    """How many strips of each product the outbox and the inbox hold."""
    inbox = -(-strips // splits) * (splits - 1)
    return min(inbox, strips), inbox


@triton.jit
def alloc_mail(CUT: Strips, PRODUCTS: tl.constexpr, SPLITS: tl.constexpr) -> Mail:
    """For a cluster of `SPLITS` CTAs, of which rank r finishes strips r, r + `SPLITS` and so on."""
    SHAPE: tl.constexpr = (CUT.width, ROWS) if CUT.swapped else (ROWS, CUT.width)
    SLOTS: tl.constexpr = mail_slots(CUT.blocks * CUT.across, SPLITS)
    outbox = tlx.local_alloc(SHAPE, tl.float32, SLOTS[0] * PRODUCTS)
    inbox = tlx.local_alloc(SHAPE, tl.float32, SLOTS[1] * PRODUCTS)
    return Mail(outbox, inbox, tlx.alloc_barriers(1)[0], tlx.alloc_barriers(1, SPLITS - 1)[0])


@triton.jit
def _slot(STRIP: tl.constexpr, own: tl.tensor, other: tl.tensor, SPLITS: tl.constexpr) -> tl.tensor:
    """Where the CTA of rank `own` keeps what it trades with the `other`."""
    return STRIP // SPLITS * (SPLITS - 1) + other - (other > own)


@triton.jit
def _exchange(mail: Mail, strips: tl.tuple, SPLITS: tl.constexpr) -> None:
    """Send each strip, a tuple of products, to the CTA that finishes it, and await the others'."""
    PRODUCTS: tl.constexpr = len(strips[0])
    BYTES: tl.constexpr = (SPLITS - 1) * PRODUCTS * strips[0][0].numel * 4
    EACH: tl.constexpr = len(strips) // SPLITS
    rank = tlx.cluster_cta_rank()
    if rank < len(strips) % SPLITS:
        tlx.barrier_expect_bytes(mail.arrived, (EACH + 1) * BYTES)
    elif EACH:
        tlx.barrier_expect_bytes(mail.arrived, EACH * BYTES)
    for strip in tl.static_range(len(strips)):
        owner = strip % SPLITS
        if rank != owner:
            for product in tl.static_range(PRODUCTS):
                outbox = mail.outbox[_slot(strip, rank, owner, SPLITS) * PRODUCTS + product]
                tlx.local_store(outbox, strips[strip][product])
    tlx.fence("async_shared")
    for strip in tl.static_range(len(strips)):
        owner = strip % SPLITS
        if rank != owner:
            for product in tl.static_range(PRODUCTS):
                outbox = mail.outbox[_slot(strip, rank, owner, SPLITS) * PRODUCTS + product]
                inbox = mail.inbox[_slot(strip, owner, rank, SPLITS) * PRODUCTS + product]
                tlx.async_remote_shmem_copy(inbox, outbox, owner, mail.arrived)
    tlx.barrier_wait(mail.arrived, 0, rank < len(strips))
    for other in tl.static_range(1, SPLITS):
        tlx.barrier_arrive(mail.delivered, remote_cta_rank=(rank + other) % SPLITS)


@triton.jit
def _total(mail: Mail, products: tl.tuple, STRIP: tl.constexpr, SPLITS: tl.constexpr) -> tl.tuple:
    sums: tl.tuple = ()
    for product in tl.static_range(len(products)):
        acc = products[product]
        for other in tl.static_range(SPLITS - 1):
            slot = (STRIP // SPLITS * (SPLITS - 1) + other) * len(products) + product
            acc += tlx.local_load(mail.inbox[slot])
        sums += (acc,)
    return sums


@triton.jit
def finish_part(
    epilogue: EpilogueArgs,
    mail: Mail,
    accs: tl.tuple,
    tile: WorkTile,
    CUT: Strips,
    SPLITS: tl.constexpr,
) -> None:
    """Add up a consumer's `accs` over the cluster, and finish this CTA's share of its `tile`."""
    strips = cut(accs, CUT)
    _exchange(mail, strips, SPLITS)
    for strip in tl.static_range(len(strips)):
        if tlx.cluster_cta_rank() == strip % SPLITS:
            products, at = _total(mail, strips[strip], strip, SPLITS), strip_at(tile, CUT, strip)
            store_by_pointers(epilogue, evaluate(epilogue, products, at), at)
    tlx.barrier_wait(mail.delivered, 0)


@triton.jit
def _unchanged(product: tl.tensor) -> tl.tensor:
    return product


@triton.jit
def _both_unchanged(first: tl.tensor, second: tl.tensor) -> tl.tuple:
    return first, second


@triton.jit
def _sum(pointers: tl.tensor, inside: tl.tensor, step: tl.tensor, splits: tl.tensor) -> tl.tensor:
    AT_ONCE: tl.constexpr = 16  # Loads in flight: the kernel's time is that of their latency.
    acc = tl.zeros(pointers.shape, tl.float32)
    for first in range(0, splits, AT_ONCE):
        for split in tl.static_range(AT_ONCE):
            acc += tl.load(
                pointers + (first + split) * step, inside & (first + split < splits), 0.0
            )
    return acc


@triton.jit(do_not_specialize=["top", "M", "splits"])
def sum_parts_kernel(
    parts: tl.tuple,
    epilogue: EpilogueArgs,
    top: tl.int32,
    M: tl.int32,
    N: tl.int32,
    splits: tl.int32,
) -> None:
    """Apply the epilogue to the sums of `parts`, each a `padded` fp32 tensor [splits, M, N].

    They are the result's rows from `top` on.
    """
    across, width = tl.cdiv(N, _SUM_COLUMNS), tl.cdiv(N, 4) * 4
    row, column = tl.program_id(0) // across * _SUM_ROWS, tl.program_id(0) % across * _SUM_COLUMNS
    at = WorkTile(0, top + row, column, top + M, N, 0, 1)
    rows, columns = (
        row + tl.arange(0, _SUM_ROWS)[:, None],
        column + tl.arange(0, _SUM_COLUMNS)[None, :],
    )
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
    """Launch the kernel that adds up `parts` and applies `fusion`, under the end of the last.

    `parts` are of the result's last rows.
    """
    splits, m, _ = parts.results[0].shape
    grid = (count_tiles(m, n, _SUM_ROWS.value, _SUM_COLUMNS.value),)
    arguments = parts.results, fusion.by_pointers(), fusion.results[0].shape[-2] - m, m, n, splits
    plan.launch(sum_parts_kernel, grid, *arguments, launch_pdl=True)
