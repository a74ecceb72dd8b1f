"""The persistent GEMM on Blackwell. Compiled and simulated, not run on hardware.

One warp loads and one starts the dots, into two accumulators in turn, so that the default task
finishes one tile while the next is summed. With more than one row of tiles, CTAs work in pairs.
"""

from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._gemm.dense.operands import Operand, offsets, plan_operand
from tlx.ops._gemm.epilogue import EpilogueArgs, Fusion, alloc_staging, evaluate, store_by_tma
from tlx.ops._gemm.groups import cut_into
from tlx.ops._gemm.tile_scheduler import (
    Groups,
    count_tiles,
    persistent_grid,
    schedule,
    shifted,
    tile_scheduler,
    work_tile,
)
from tlx.ops._runtime.plan import Plan, TensorSpec

BLOCK_M = tl.constexpr(128)  # A row for each lane of tensor memory.
STEP_BYTES = 128  # Along K: one row of the widest swizzle.
_STAGING_BYTES = 32 << 10  # For two strips of each output, which leaves the operands:
_RING_BYTES = 192 << 10
_SCALE_BYTES = tl.constexpr(512)  # A block of them: 4 for each of 128 rows.
_GROUP = tl.constexpr(8)


@triton.jit(do_not_specialize=["M", "N", "K", "batches"])
def blackwell_matmul(
    a: Operand,
    b: Operand,
    epilogue: EpilogueArgs,
    scales: tl.tuple,
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    batches: tl.tensor,
    groups: Groups,
    FORMATS: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    STRIP: tl.constexpr,
    STAGES: tl.constexpr,
    CTAS: tl.constexpr,
) -> None:
    """The epilogue of `a @ b`. Of a pair in `b`, each of two CTAs loads one.

    `scales` are none, or the descriptors of both operands' microscales.
    """
    PAIRED: tl.constexpr = CTAS == 2
    WIDTH: tl.constexpr = BLOCK_N // len(b.descs)  # Of each product.
    A_TILE: tl.constexpr = (BLOCK_M, BLOCK_K) if a.k_major else (BLOCK_K, BLOCK_M)
    B_TILE: tl.constexpr = (BLOCK_N // CTAS, BLOCK_K) if b.k_major else (BLOCK_K, BLOCK_N // CTAS)
    a_desc = a.descs[0]
    a_tiles = tlx.local_alloc(A_TILE, a_desc.dtype, STAGES)
    b_tiles = tlx.local_alloc(B_TILE, b.descs[0].dtype, STAGES)
    scale_tiles = [tlx.local_alloc(desc.block_shape, tl.uint8, STAGES) for desc in scales]
    staging = alloc_staging(epilogue, 2)
    accs = tlx.local_alloc((BLOCK_M, BLOCK_N), tl.float32, 2, tlx.storage_kind.tmem)
    full = tlx.alloc_barriers(STAGES)  # This and `acc_empty` are used in the leader only.
    empty = tlx.alloc_barriers(STAGES)
    acc_full = tlx.alloc_barriers(2)
    acc_empty = tlx.alloc_barriers(2, arrive_count=CTAS)
    tiles = tile_scheduler(M, N, (BLOCK_M, WIDTH), _GROUP, CTAS)
    work = schedule(tiles, M, N, tl.cdiv(K, BLOCK_K), batches, None, groups)
    turns = tl.cdiv(work.count - work.first, work.stride)

    with tlx.async_tasks():
        with tlx.async_task(num_warps=1):
            BYTES: tl.constexpr = (CTAS * BLOCK_M + BLOCK_N) * BLOCK_K * tlx.size_of(a_desc.dtype)
            BLOCKS: tl.constexpr = scales[0].block_shape[2] if len(scales) else 0
            SCALE_BYTES: tl.constexpr = CTAS * 2 * BLOCKS * _SCALE_BYTES
            slot, parity = 0, 1
            for turn in range(turns):
                tile = work_tile(work, work.first + turn * work.stride)
                column = tile.column + (tiles.rank * (BLOCK_N // CTAS) if WIDTH == BLOCK_N else 0)
                for step in range(tile.steps):
                    k = step * BLOCK_K
                    a_at = offsets(a_desc, tile, tile.row, k, a.k_major)
                    tlx.barrier_wait(empty[slot], parity)
                    tlx.barrier_expect_bytes(full[slot], BYTES + SCALE_BYTES, pred=tiles.rank == 0)
                    tlx.async_descriptor_load(
                        a_desc, a_tiles[slot], a_at, full[slot], two_ctas=PAIRED
                    )
                    for own in tl.static_range(len(b.descs)):
                        if WIDTH == BLOCK_N or tiles.rank == own:
                            b_at = offsets(b.descs[own], tile, column, k, b.k_major)
                            tlx.async_descriptor_load(
                                b.descs[own], b_tiles[slot], b_at, full[slot], two_ctas=PAIRED
                            )
                    for side in tl.static_range(len(scales)):  # Each CTA needs all of B's.
                        at = (0, (tile.row, tile.column)[side] // BLOCK_M, step * BLOCKS, 0, 0)
                        tlx.async_descriptor_load(
                            scales[side], scale_tiles[side][slot], at, full[slot], two_ctas=PAIRED
                        )
                    slot, parity = (slot + 1) % STAGES, parity ^ (slot == STAGES - 1)

        with tlx.async_task(num_warps=1):
            slot, parity = 0, 0
            for turn in range(turns if tiles.rank == 0 else 0):
                tlx.barrier_wait(acc_empty[turn % 2], (turn // 2 & 1) ^ 1)
                acc = accs[turn % 2]
                for step in range(work_tile(work, work.first + turn * work.stride).steps):
                    x = a_tiles[slot] if a.k_major else tlx.local_trans(a_tiles[slot])
                    y = tlx.local_trans(b_tiles[slot]) if b.k_major else b_tiles[slot]
                    tlx.barrier_wait(full[slot], parity)
                    if len(scales):
                        tlx.async_dot_scaled(
                            *(x, y, acc, scale_tiles[0][slot], FORMATS[0]),
                            *(scale_tiles[1][slot], FORMATS[1], step > 0),
                            mBarriers=[empty[slot]],
                            two_ctas=PAIRED,
                        )
                    else:
                        tlx.async_dot(x, y, acc, step > 0, mBarriers=[empty[slot]], two_ctas=PAIRED)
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


def count_ctas(m: int, products: int = 1) -> int:
    """How many CTAs share a tile."""
    return 2 if m > BLOCK_M.value or products == 2 else 1


def launch(
    plan: Plan,
    a: TensorSpec,
    bs: Sequence[TensorSpec],
    fusion: Fusion,
    batches: Any,
    groups: Groups | None = None,
    scales: Sequence[TensorSpec] = (),
    formats: tuple[str, ...] = (),
) -> None:
    """Add the kernel's launch. `scales` are [1, rows / 128, K / 128, 2, 256], for two `formats`."""
    (m, k), n, block_m = a.shape[-2:], bs[0].shape[-1], BLOCK_M.value
    ctas, block_k = count_ctas(m, len(bs)), STEP_BYTES // a.dtype.itemsize
    # Two accumulators of 256 columns would leave no tensor memory for scales.
    block_n = 256 if n * len(bs) > 128 and not scales else 128
    column_bytes = 2 * block_m * fusion.output_bytes
    # A thread has a whole row of a strip in registers, and of each input that varies along it.
    widths = (64, 32) if sum(given.by_column.value for given in fusion.inputs) < 2 else (32,)
    strip = next((width for width in widths if width * column_bytes <= _STAGING_BYTES), 16)
    # Inputs change their layout in shared memory.
    ring = _RING_BYTES - max(
        0, strip * (column_bytes + block_m * fusion.input_bytes) - _STAGING_BYTES
    )
    blocks = 2 if "e2m1" in formats else 1  # Of scales, in a step.
    stage = (block_m + block_n // ctas) * STEP_BYTES + len(scales) * blocks * _SCALE_BYTES.value
    left = plan_operand(plan, [a], False, block_m, block_k)
    right = plan_operand(plan, bs, True, block_n // ctas, block_k)
    arguments = left, right, fusion.by_tma(block_m, strip)
    tiles = count_tiles(m, n, block_m, block_n // len(bs), ctas) * (batches or 1)
    plan.launch(
        blackwell_matmul,
        persistent_grid(tiles, plan.sms, ctas),
        *(cut_into(groups, *arguments) if groups else arguments),
        tuple([scale.tiles(1, blocks, 2, 256) for scale in scales]),
        *(m, n, k, batches, groups),
        FORMATS=formats,
        BLOCK_N=block_n,
        BLOCK_K=block_k,
        STRIP=strip,
        STAGES=ring // stage,
        CTAS=ctas,
        ctas_per_cga=(ctas, 1, 1) if ctas > 1 else None,
    )


def plan_matmul(plan: Plan, a: TensorSpec, bs: Sequence[TensorSpec], fusion: Fusion) -> None:
    """Launch `fusion` of `a` times each of `bs`. All are matrices or all batches; none is empty."""
    launch(plan, a, bs, fusion, a.shape[0] if len(a.shape) == 3 else None)
