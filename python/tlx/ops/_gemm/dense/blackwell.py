"""The persistent GEMM on Blackwell. Compiled and simulated, not run on hardware.

One warp loads and one starts the dots, into two accumulators in turn, so that the default task
finishes one tile while the next is summed. With more than one row of tiles, CTAs work in pairs.
"""

from collections.abc import Sequence

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._gemm.dense.operands import Operand, offsets, plan_operand
from tlx.ops._gemm.epilogue import EpilogueArgs, Fusion, alloc_staging, evaluate, store_by_tma
from tlx.ops._gemm.tile_scheduler import (
    count_tiles,
    persistent_grid,
    schedule,
    shifted,
    tile_scheduler,
    work_tile,
)
from tlx.ops._runtime.plan import Plan, TensorSpec

_BLOCK_M = tl.constexpr(128)  # A row for each lane of tensor memory.
_BLOCK_K = tl.constexpr(64)  # One row of the widest swizzle.
_STAGING_BYTES = 32 << 10  # For two strips of each output, which leaves the operands:
_RING_BYTES = 192 << 10
_GROUP = tl.constexpr(8)


@triton.jit(do_not_specialize=["M", "N", "K", "batches"])
def blackwell_matmul(
    a: Operand,
    b: Operand,
    epilogue: EpilogueArgs,
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    batches: tl.tensor,
    BLOCK_N: tl.constexpr,
    STRIP: tl.constexpr,
    STAGES: tl.constexpr,
    CTAS: tl.constexpr,
) -> None:
    """The epilogue of `a @ b`. Of a pair in `b`, each of two CTAs loads one."""
    PAIRED: tl.constexpr = CTAS == 2
    WIDTH: tl.constexpr = BLOCK_N // len(b.descs)  # Of each product.
    A_TILE: tl.constexpr = (_BLOCK_M, _BLOCK_K) if a.k_major else (_BLOCK_K, _BLOCK_M)
    B_TILE: tl.constexpr = (BLOCK_N // CTAS, _BLOCK_K) if b.k_major else (_BLOCK_K, BLOCK_N // CTAS)
    a_desc = a.descs[0]
    a_tiles = tlx.local_alloc(A_TILE, a_desc.dtype, STAGES)
    b_tiles = tlx.local_alloc(B_TILE, a_desc.dtype, STAGES)
    staging = alloc_staging(epilogue, 2)
    accs = tlx.local_alloc((_BLOCK_M, BLOCK_N), tl.float32, 2, tlx.storage_kind.tmem)
    full = tlx.alloc_barriers(STAGES)  # This and `acc_empty` are used in the leader only.
    empty = tlx.alloc_barriers(STAGES)
    acc_full = tlx.alloc_barriers(2)
    acc_empty = tlx.alloc_barriers(2, arrive_count=CTAS)
    tiles = tile_scheduler(M, N, (_BLOCK_M, WIDTH), _GROUP, CTAS)
    steps = tl.cdiv(K, _BLOCK_K)
    work = schedule(tiles, M, N, steps, batches)
    turns = tl.cdiv(work.count - work.first, work.stride)

    with tlx.async_tasks():
        with tlx.async_task(num_warps=1):
            BYTES: tl.constexpr = (CTAS * _BLOCK_M + BLOCK_N) * _BLOCK_K * tlx.size_of(a_desc.dtype)
            slot, parity = 0, 1
            for turn in range(turns):
                tile = work_tile(work, work.first + turn * work.stride)
                column = tile.column + (tiles.rank * (BLOCK_N // CTAS) if WIDTH == BLOCK_N else 0)
                for k in range(0, K, _BLOCK_K):
                    a_at = offsets(a_desc, tile, tile.row, k, a.k_major)
                    tlx.barrier_wait(empty[slot], parity)
                    tlx.barrier_expect_bytes(full[slot], BYTES, pred=tiles.rank == 0)
                    tlx.async_descriptor_load(
                        a_desc, a_tiles[slot], a_at, full[slot], two_ctas=PAIRED
                    )
                    for own in tl.static_range(len(b.descs)):
                        if WIDTH == BLOCK_N or tiles.rank == own:
                            b_at = offsets(b.descs[own], tile, column, k, b.k_major)
                            tlx.async_descriptor_load(
                                b.descs[own], b_tiles[slot], b_at, full[slot], two_ctas=PAIRED
                            )
                    slot, parity = (slot + 1) % STAGES, parity ^ (slot == STAGES - 1)

        with tlx.async_task(num_warps=1):
            slot, parity = 0, 0
            for turn in range(turns if tiles.rank == 0 else 0):
                tlx.barrier_wait(acc_empty[turn % 2], (turn // 2 & 1) ^ 1)
                for step in range(steps):
                    x = a_tiles[slot] if a.k_major else tlx.local_trans(a_tiles[slot])
                    y = tlx.local_trans(b_tiles[slot]) if b.k_major else b_tiles[slot]
                    tlx.barrier_wait(full[slot], parity)
                    tlx.async_dot(
                        x, y, accs[turn % 2], step > 0, mBarriers=[empty[slot]], two_ctas=PAIRED
                    )
                    slot, parity = (slot + 1) % STAGES, parity ^ (slot == STAGES - 1)
                tlx.tcgen05_commit(acc_full[turn % 2], two_ctas=PAIRED)

        with tlx.async_task("default"):
            for turn in range(turns):
                tile = work_tile(work, work.first + turn * work.stride)
                tlx.barrier_wait(acc_full[turn % 2], turn // 2 & 1)
                for strip in tl.static_range(WIDTH // STRIP):
                    products = [
                        tlx.local_load(tlx.subslice(accs[turn % 2], left, STRIP))
                        for left in tl.static_range(strip * STRIP, BLOCK_N, WIDTH)
                    ]
                    at = shifted(tile, 0, strip * STRIP)
                    store_by_tma(epilogue, staging, evaluate(epilogue, products, at), at, strip)
                tlx.barrier_arrive(acc_empty[turn % 2], remote_cta_rank=0 if PAIRED else None)
            tlx.async_descriptor_store_wait(0)


def plan_matmul(plan: Plan, a: TensorSpec, bs: Sequence[TensorSpec], fusion: Fusion) -> None:
    """Launch `fusion` of `a` times each of `bs`. All are matrices or all batches; none is empty."""
    (m, k), n, block_m, block_k = a.shape[-2:], bs[0].shape[-1], _BLOCK_M.value, _BLOCK_K.value
    batches = a.shape[0] if len(a.shape) == 3 else None
    ctas, block_n = 2 if m > block_m or len(bs) == 2 else 1, 256 if n * len(bs) > 128 else 128
    column_bytes = 2 * block_m * fusion.output_bytes
    strip = next((width for width in (64, 32) if width * column_bytes <= _STAGING_BYTES), 16)
    # Inputs change their layout in shared memory.
    ring = _RING_BYTES - max(
        0, strip * (column_bytes + block_m * fusion.input_bytes) - _STAGING_BYTES
    )
    tiles = count_tiles(m, n, block_m, block_n // len(bs), ctas) * (batches or 1)
    plan.launch(
        blackwell_matmul,
        persistent_grid(tiles, plan.sms, ctas),
        plan_operand(plan, [a], False, block_m, block_k),
        plan_operand(plan, bs, True, block_n // ctas, block_k),
        *(fusion.by_tma(block_m, strip), m, n, k, batches),
        BLOCK_N=block_n,
        STRIP=strip,
        STAGES=ring // ((block_m + block_n // ctas) * block_k * a.dtype.itemsize),
        CTAS=ctas,
        ctas_per_cga=(ctas, 1, 1) if ctas > 1 else None,
    )
