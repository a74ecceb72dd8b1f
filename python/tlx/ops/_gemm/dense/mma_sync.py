"""The persistent GEMM on sm120 and sm121.

One warp streams both operands through a pipe. The launch's warps multiply, and store a tile by
pointers while the next one's operands arrive: 99 KB leave no room to stage it for TMA.
"""

from collections.abc import Sequence

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._gemm.dense.operands import Operand, offsets, plan_operand
from tlx.ops._gemm.epilogue import EpilogueArgs, Fusion, evaluate, store_by_pointers
from tlx.ops._gemm.tile_scheduler import (
    count_tiles,
    persistent_grid,
    schedule,
    shifted,
    tile_scheduler,
    work_tile,
)
from tlx.ops._runtime.plan import Plan, TensorSpec
from tlx.ops._runtime.tiles import strips

_BLOCK_K = tl.constexpr(32)
_STRIP = tl.constexpr(32)  # Columns. In fp32, 128 rows take 16 KB to change their layout,
_RING_BYTES = 80 << 10  # which leaves the operands this.
_GROUP = tl.constexpr(8)
_WARPS = 8


@triton.jit(do_not_specialize=["M", "N", "K", "batches"])
def mma_sync_matmul(
    a: Operand,
    b: Operand,
    epilogue: EpilogueArgs,
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    batches: tl.tensor,
    BLOCK: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """The epilogue of `a @ b`, of which `b` may be a pair. `BLOCK` is a tile of each product."""
    ring = tlx.pipe(STAGES, *a.descs, *b.descs)
    work = schedule(tile_scheduler(M, N, BLOCK, _GROUP), M, N, tl.cdiv(K, _BLOCK_K), batches)
    with tlx.async_tasks():
        with tlx.async_task(num_warps=1, num_regs=40):
            item = 0
            for number in range(work.first, work.count, work.stride):
                tile = work_tile(work, number)
                for k in range(0, K, _BLOCK_K):
                    lefts = [(x, offsets(x, tile, tile.row, k, a.k_major)) for x in a.descs]
                    rights = [(x, offsets(x, tile, tile.column, k, b.k_major)) for x in b.descs]
                    ring.load(item, *lefts, *rights)
                    item += 1

        with tlx.async_task("default"):
            item = 0
            for number in range(work.first, work.count, work.stride):
                accs = [tl.zeros(BLOCK, tl.float32) for _ in b.descs]
                for _step in range(work.steps):
                    slot = ring.wait(item)
                    left = tlx.local_load(slot[0] if a.k_major else tlx.local_trans(slot[0]))
                    accs = [
                        tlx.async_dot(
                            left,
                            tlx.local_trans(slot[1 + own]) if b.k_major else slot[1 + own],
                            accs[own],
                        )
                        for own in tl.static_range(len(accs))
                    ]
                    ring.release(item)
                    item += 1
                tile, parts = work_tile(work, number), [strips(acc, _STRIP) for acc in accs]
                for strip in tl.static_range(BLOCK[1] // _STRIP):
                    at = shifted(tile, 0, strip * _STRIP)
                    values = evaluate(epilogue, [part[strip] for part in parts], at)
                    store_by_pointers(epilogue, values, at)


def plan_matmul(plan: Plan, a: TensorSpec, bs: Sequence[TensorSpec], fusion: Fusion) -> None:
    """Launch `fusion` of `a` times each of `bs`. All are matrices or all batches; none is empty."""
    (m, k), n, block_k = a.shape[-2:], bs[0].shape[-1], _BLOCK_K.value
    batches = a.shape[0] if len(a.shape) == 3 else None
    # Narrow tiles for few rows, so that more multiprocessors read `b`.
    rows, columns = (128, 128 // len(bs)) if m > 64 else (64, 64 // len(bs))
    plan.launch(
        mma_sync_matmul,
        persistent_grid(count_tiles(m, n, rows, columns) * (batches or 1), plan.sms),
        plan_operand(plan, [a], False, rows, block_k),
        plan_operand(plan, bs, True, columns, block_k),
        *(fusion.by_pointers(), m, n, k, batches),
        BLOCK=(rows, columns),
        STAGES=_RING_BYTES // ((rows + len(bs) * columns) * block_k * a.dtype.itemsize),
        num_warps=_WARPS,
    )
