"""`tlx.ops.matmul` on AMD: one workgroup for each tile of the result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._gemm.dense.operands import swap_last, without_repeats
from tlx.ops._gemm.epilogue import EpilogueArgs, Fusion, evaluate, store_by_pointers
from tlx.ops._gemm.tile_scheduler import WorkTile, count_tiles, schedule, tile_scheduler, work_tile
from tlx.ops._runtime.amd_tiles import (
    VECTOR,
    await_step,
    close_group,
    fetch,
    has_vector_rows,
    in_vectors,
    store_fetched,
)
from tlx.ops._runtime.plan import Plan, TensorSpec

_BLOCK_K = tl.constexpr(64)
_GROUP = tl.constexpr(8)  # Rows of tiles that run together, and so share B in L2.
_MIN_LARGE_TILES = 256  # About one for each compute unit.


class Operand(NamedTuple):
    """A batch of matrices as it lies in memory. The strides and `width` count vectors."""

    base: Any
    batch_stride: Any
    stride: Any
    height: Any
    width: Any
    transposed: Any  # A constexpr.


@triton.jit
def _fetch_operand(
    tile: tlx.buffered_tensor, matrix: Operand, batch: tl.tensor, row: tl.tensor, column: tl.tensor
) -> Any:
    """Start reading the tile at (`row`, `column`) of an operand."""
    base, height = (
        matrix.base + tl.cast(batch, tl.int64) * matrix.batch_stride * VECTOR,
        matrix.height,
    )
    stride, width = matrix.stride * VECTOR, matrix.width * VECTOR
    across, along = tl.arange(0, tile.shape[0])[:, None], tl.arange(0, tile.shape[1])[None, :]
    if matrix.transposed:
        base += tl.cast(column, tl.int64) * stride + row
        offsets, mask = along * stride + across, (along < height - column) & (across < width - row)
    else:
        base += tl.cast(row, tl.int64) * stride + column
        offsets, mask = across * stride + along, (across < height - row) & (along < width - column)
    return fetch(tile, base, offsets, mask)


@triton.jit
def _fetch_step(tiles: tl.tuple, a: Operand, b: Operand, at: WorkTile, k: tl.tensor) -> Any:
    """Start reading the step from `k` of the result's tile `at`."""
    fetched = (
        _fetch_operand(tiles[0], a, at.batch, at.row, k),
        _fetch_operand(tiles[1], b, at.batch, k, at.column),
    )
    close_group()
    return fetched


@triton.jit
def _product(
    a_tiles: tlx.buffered_tensor, b_tiles: tlx.buffered_tensor, a: Operand, b: Operand, at: WorkTile
) -> tl.tensor:
    SLOTS: tl.constexpr = a_tiles.type.num
    AHEAD: tl.constexpr = max(SLOTS - 1, 1)
    for i in tl.static_range(AHEAD):
        fetched = _fetch_step((a_tiles[i], b_tiles[i]), a, b, at, i * _BLOCK_K)
        store_fetched((a_tiles[i], b_tiles[i]), fetched)
    acc = tl.zeros((a_tiles[0].shape[0], b_tiles[0].shape[1]), tl.float32)
    for step in range(at.steps):
        slot, free, k = step % SLOTS, (step + AHEAD) % SLOTS, (step + AHEAD) * _BLOCK_K
        await_step(AHEAD - 1)
        fetched = _fetch_step((a_tiles[free], b_tiles[free]), a, b, at, k)
        tlx.amd_sched_barrier()  # The fetches start before the product.
        a_tile = tlx.local_load(a_tiles[slot], relaxed=True)
        acc = tl.dot(a_tile, tlx.local_load(b_tiles[slot], relaxed=True), acc)
        store_fetched((a_tiles[free], b_tiles[free]), fetched)
    await_step(0)  # The fetches past the end still write zeros to LDS.
    return acc


@triton.jit
def amd_matmul_kernel(
    a: Operand,
    bs: tl.tuple,
    epilogue: EpilogueArgs,
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    batches: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    """The epilogue of `a` times each of `bs`."""
    a_tiles = tlx.local_alloc((BLOCK_M, _BLOCK_K), tlx.dtype_of(a.base), SLOTS)
    b_tiles = tlx.local_alloc((_BLOCK_K, BLOCK_N), tlx.dtype_of(a.base), SLOTS)
    tiles = tile_scheduler(M, N, (BLOCK_M, BLOCK_N), _GROUP)
    at = work_tile(schedule(tiles, M, N, tl.cdiv(K, _BLOCK_K), batches), tl.program_id(0))
    products = [_product(a_tiles, b_tiles, a, b, at) for b in bs]
    store_by_pointers(epilogue, evaluate(epilogue, products, at), at)


def _operand(plan: Plan, matrix: TensorSpec) -> Operand:
    matrix = without_repeats(matrix)
    transposed = not has_vector_rows(matrix) and has_vector_rows(swap_last(matrix))
    matrix = in_vectors("matmul", plan, swap_last(matrix) if transposed else matrix)
    strides = [stride // VECTOR.value for stride in (0, *matrix.strides)[-3:-1]]
    height, width = matrix.shape[-2], matrix.shape[-1] // VECTOR.value
    return Operand(matrix, strides[0], strides[1], height, width, tl.constexpr(transposed))


def plan_matmul(plan: Plan, a: TensorSpec, bs: Sequence[TensorSpec], fusion: Fusion) -> None:
    """Launch `fusion` of `a` times each of `bs`. All are matrices or all batches; none is empty."""
    (m, k), n = a.shape[-2:], bs[0].shape[-1]
    batches = a.shape[0] if len(a.shape) == 3 else None
    large = len(bs) == 1 and count_tiles(m, n, 256, 128) * (batches or 1) >= _MIN_LARGE_TILES
    block_m, block_n, warps = (256, 128, 8) if large else (128, 128, 4)
    plan.launch(
        amd_matmul_kernel,
        (count_tiles(m, n, block_m, block_n) * (batches or 1),),
        *(_operand(plan, a), tuple([_operand(plan, b) for b in bs]), fusion.by_pointers()),
        *(m, n, k, batches),
        BLOCK_M=block_m,
        BLOCK_N=block_n,
        # Slots of up to 48 KB. Without direct copies, registers are the second stage.
        SLOTS=3 if plan.target.has("buffer_load_to_lds") else 1,
        num_warps=warps,
    )
