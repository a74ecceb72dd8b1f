"""The kernel of a GEMM with int4 or int8 weights on Hopper.

The product is computed transposed, W @ Aᵀ. Then the weights are the operand that the tensor cores
take from registers, so they are dequantized on their way from shared memory and never written
back; and a few tokens make a narrow product, not a mostly empty one. A consumer dequantizes one
chunk of K while the chunk before is multiplied.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._gemm import hopper_epilogue, split_k
from tlx.ops._gemm.epilogue import EpilogueArgs
from tlx.ops._gemm.hopper_epilogue import Strips
from tlx.ops._gemm.quantized.weights import (
    dequantize,
    dequantize_bytes,
    int4_gain,
    join_group,
    load_group,
    split_group,
)
from tlx.ops._gemm.tile_scheduler import (
    WorkTile,
    part_of_tile,
    schedule,
    shifted,
    tile_scheduler,
    work_tile,
)
from tlx.ops._runtime.tiles import ROWS

CHUNKS = tl.constexpr(4)  # In a step. A chunk lies within one group, and is one dot.
_GROUP = tl.constexpr(32)  # Rows of tiles walked together. Weights are the smaller operand.
_POLICY = tl.constexpr("evict_first")  # The weights pass, and leave the rest of L2 alone.


@triton.constexpr_function
def _chunk(step_bytes: int, dtype: tl.dtype) -> int:
    """The weights of a row's chunk."""
    return step_bytes // CHUNKS.value * (2 if dtype == tl.uint8 else 1)


@triton.jit
def _read(weights: tlx.buffered_tensor) -> tl.tensor:
    """Load packed weights into the threads whose wgmma operand they become.

    Four lanes take a pair each, from each of 8 rows; a warp has 16 rows. A pair of int4 is one
    byte, and it is faster for all four to load whole words, 16 bytes at a time.
    """
    COUNT: tl.constexpr = weights.shape[1]
    if weights.dtype == tl.int32:
        in_all_four: tl.constexpr = tlx.layout(
            shape=((4, 8, 4), (COUNT, 2)), stride=((1, 4 * COUNT, 64 * COUNT), (4, 32 * COUNT))
        )
        words = tlx.local_load(weights)[:, :, None].broadcast_to(ROWS, COUNT, 4)
        return tlx.require_layout(words, in_all_four)
    else:
        in_pairs: tl.constexpr = tlx.layout(
            shape=((4, 8, 4), (2, 2, COUNT // 8)),
            stride=((2, COUNT, 16 * COUNT), (1, 8 * COUNT, 8)),
        )
        return tlx.local_load(weights, layout=in_pairs).to(tl.int32)


class Table(NamedTuple):
    """Where the scales and zeros are."""

    scales: tl.tensor
    zeros: tl.tensor
    groups: tl.tensor
    chunks_per_group: tl.tensor


@triton.jit
def _load_step(table: Table, starts: tl.tensor, step: tl.tensor, slot: tl.tuple) -> tl.tuple:
    """A step's scales and zeros for a `slot`, of the rows whose first are at `starts`."""
    COUNT: tl.constexpr = slot[1].shape[0]
    chunks = (step * CHUNKS + tl.arange(0, COUNT) * (CHUNKS // COUNT)).to(tl.uint32)
    group = (chunks // table.chunks_per_group.to(tl.uint32)).to(tl.int32)
    at = tl.minimum(group, table.groups - 1)[:, None] + starts[None, :]
    return load_group(table.scales, table.zeros, at, slot[0].dtype)


@triton.jit
def _load_tile(
    pipes: tl.tuple, first: tl.tensor, descs: tl.tuple, table: Table, tile: WorkTile
) -> None:
    """The scales and zeros lie as TMA cannot read them, and so pass through registers."""
    tokens, weights = pipes
    a_desc, w_desc = descs
    BLOCK_K: tl.constexpr = a_desc.block_shape[1]
    BYTES: tl.constexpr = w_desc.block_shape[1]
    BLOCKS: tl.constexpr = CHUNKS * _chunk(BYTES, w_desc.dtype) // BLOCK_K
    # What lies past an edge repeats the edge's scale, and is not stored or meets zeros.
    starts = (
        tl.minimum(tile.row + tl.arange(0, w_desc.block_shape[0]), tile.rows - 1) * table.groups
    )
    coming = _load_step(table, starts, tile.first_step, weights.buffers(0))
    for done in range(tile.steps):
        item, step = first + done, tile.first_step + done
        packed, factors = weights.acquire(item)
        tlx.barrier_expect_bytes(weights.barrier(item), w_desc.block_shape[0] * BYTES)
        tlx.async_descriptor_load(
            w_desc, packed, (tile.row, step * BYTES), weights.barrier(item), eviction_policy=_POLICY
        )
        for block in tl.static_range(BLOCKS):
            at = tile.column, (step * BLOCKS + block) * BLOCK_K
            tokens.load(item * BLOCKS + block, (a_desc, at))
            if block == 0:
                tlx.local_store(factors, join_group(*coming))
                weights.commit(item)
                coming = _load_step(table, starts, step + 1, (packed, factors))


@triton.jit
def _read_chunk(slot: tl.tuple, CHUNK: tl.constexpr, joined: tl.tensor) -> tl.tuple:
    """This consumer's weights, and their joined scales and zeros. The chunk before had `joined`."""
    packed, factors = slot
    if packed.dtype == tl.uint8:
        packed = tlx.local_reinterpret(packed, tl.int32, (packed.shape[0], packed.shape[1] // 4))
    TOP: tl.constexpr = tlx.async_task_replica_id() * ROWS
    COUNT: tl.constexpr = packed.shape[1] // CHUNKS
    SHARING: tl.constexpr = CHUNKS // factors.shape[0]
    weights = _read(tlx.local_slice(packed, (TOP, CHUNK * COUNT), (ROWS, COUNT)))
    if CHUNK % SHARING == 0:
        joined = tlx.local_load(tlx.local_slice(factors[CHUNK // SHARING], (TOP,), (ROWS,)))
    return weights, joined


@triton.jit
def _product(pipes: tl.tuple, first: tl.tensor, steps: tl.tensor) -> tl.tensor:
    """This consumer's part of the transposed result, from the items that start at `first`.

    Weights in int4 are read a chunk ahead. Those in int8 would take too many registers.
    """
    tokens, weights = pipes
    a, w, last = tokens.buffers(0), weights.buffers(0)[0], first + steps - 1
    IS_INT4: tl.constexpr = w.dtype == tl.uint8
    CHUNK: tl.constexpr = _chunk(w.shape[1], w.dtype)
    SPAN: tl.constexpr = a.shape[1] // CHUNK  # The chunks in a block of tokens.
    acc = tl.zeros([ROWS, a.shape[0]], tl.float32)
    if IS_INT4:
        coming = _read_chunk(weights.wait(first), 0, None)
    for step in range(first, last + 1):
        slot = weights.buffers(step) if IS_INT4 else weights.wait(step)
        for chunk in tl.static_range(CHUNKS):
            item = step * (CHUNKS // SPAN) + chunk // SPAN
            if chunk % SPAN == 0:
                block = tokens.wait(item)
            if IS_INT4:
                if chunk == CHUNKS - 1:
                    slot = weights.wait(tl.minimum(step + 1, last))
                packed, joined = coming
                coming = _read_chunk(slot, (chunk + 1) % CHUNKS, joined)
                left = dequantize_bytes(packed, *split_group(joined, a.dtype))
            else:
                packed, joined = _read_chunk(slot, chunk, joined if chunk else None)
                left = dequantize(packed, *split_group(joined, a.dtype))
            right = tlx.local_slice(block, (0, chunk % SPAN * CHUNK), (a.shape[0], CHUNK))
            # This dot stays in flight; the one before is done with its tokens.
            acc = tlx.async_dot_wait(1, tlx.async_dot(left, tlx.local_trans(right), acc))
            if chunk % SPAN == 0:
                tokens.release(item - 1, pred=chunk > 0 or step > first)
        weights.release(step)
    acc = tlx.async_dot_wait(0, acc)
    tokens.release((last + 1) * (CHUNKS // SPAN) - 1)
    return acc * int4_gain(a.dtype) if IS_INT4 else acc


@triton.jit(do_not_specialize=["M", "N", "groups", "chunks_per_group", "steps", "parts", "run"])
def quantized_matmul_kernel(
    descs: tl.tuple,
    scales: tl.tensor,
    zeros: tl.tensor | None,
    epilogue: EpilogueArgs,
    M: tl.int32,
    N: tl.int32,
    groups: tl.int32,
    chunks_per_group: tl.int32,
    steps: tl.int32,
    parts: tl.tensor,
    run: tl.tensor,
    CUT: Strips,
    SPLITS: tl.constexpr,
    A_STAGES: tl.constexpr,
    W_STAGES: tl.constexpr,
    REGISTERS: tl.constexpr,
    STEP_GROUPS: tl.constexpr,
) -> None:
    """The epilogue of A @ dequantized(W)ᵀ. With `SPLITS`, each cluster has one tile.

    `descs` are A's, whose block is a step or a chunk, and W's, whose block is a step. `parts` and
    `run` are the `Schedule`'s batches and run. A step has `STEP_GROUPS` scales for each row.
    """
    BLOCK: tl.constexpr = (descs[1].block_shape[0], descs[0].block_shape[0])
    CONSUMERS: tl.constexpr = BLOCK[0] // ROWS
    tlx.prefetch(descs[1], tensormap=True)
    tlx.prefetch(descs[0], tensormap=True)
    tokens = tlx.pipe(A_STAGES, descs[0], consumers=CONSUMERS)
    weights = tlx.pipe(
        W_STAGES, descs[1], ((STEP_GROUPS, BLOCK[0]), tl.int32), consumers=CONSUMERS, producers=2
    )
    if SPLITS > 1:
        buffers = [split_k.alloc_mail(CUT, 1, SPLITS) for _ in tl.static_range(CONSUMERS)]
    else:
        buffers = [hopper_epilogue.alloc_buffers(epilogue, CUT) for _ in tl.static_range(CONSUMERS)]
    tlx.gdc_launch_dependents()
    tlx.gdc_wait()
    work = schedule(tile_scheduler(N, M, BLOCK, _GROUP), N, M, steps, parts, run)

    with tlx.async_tasks():
        with tlx.async_task("default"):
            table = Table(scales, zeros, groups, chunks_per_group)
            if SPLITS > 1:
                _load_tile((tokens, weights), 0, descs, table, part_of_tile(work, SPLITS))
            else:
                item = 0
                for number in range(work.first, work.count, work.stride):
                    tile = work_tile(work, number)
                    _load_tile((tokens, weights), item, descs, table, tile)
                    item += tile.steps

        with tlx.async_task(num_warps=4, num_regs=REGISTERS, replicate=CONSUMERS):
            me: tl.constexpr = tlx.async_task_replica_id()
            if SPLITS > 1:
                tile = shifted(part_of_tile(work, SPLITS), me * ROWS, 0)
                acc = _product((tokens, weights), 0, tile.steps)
                split_k.finish_part(epilogue, buffers[me], (acc,), tile, CUT, SPLITS)
            else:
                tlx.prefetch(epilogue.outputs[0].target, tensormap=True)
                item, turn = 0, 0
                for number in range(work.first, work.count, work.stride):
                    tile = shifted(work_tile(work, number), me * ROWS, 0)
                    loaded = hopper_epilogue.load_small_inputs(epilogue, buffers[me], tile, CUT)
                    acc = _product((tokens, weights), item, tile.steps)
                    hopper_epilogue.spread_vectors(epilogue, buffers[me], loaded)
                    hopper_epilogue.finish_tile(
                        epilogue, buffers[me], (acc,), loaded, tile, turn, CUT
                    )
                    item, turn = item + tile.steps, turn + 1
                tlx.async_descriptor_store_wait(0, read_only=True)
