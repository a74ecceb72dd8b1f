"""The producer of Hopper's forward kernel, and what it shares with the consumers."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention import masks
from tlx.ops._attention.hopper.forward_fp8 import transpose_block
from tlx.ops._attention.params import Params, WorkTile
from tlx.ops._attention.varlen import coordinates
from tlx.ops._attention.work_queue import WorkQueue, draw_number, first_number, tile_at
from tlx.ops._runtime.tiles import ROWS


class Config(NamedTuple):
    """The kernel's compile-time choices."""

    consumers: int
    registers: int
    block_n: int
    q_stages: int
    k_stages: int
    v_stages: int
    store_n: int  # Columns of a staging buffer.
    q_in_registers: bool
    raw_stages: int = 0  # Of an 8-bit V that this kernel transposes; at most 2.
    heads: int = 1  # Query heads of one KV head that share a tile.
    speculates: bool = False
    ping_pong: bool = True  # Never with `skips`.
    skips: bool = False  # Whether a consumer skips the blocks that are hidden from its queries.
    cuts_several: bool = False  # Whether the band's right edge may cut blocks after the first.
    on_diagonal: bool = False  # Whether each first block is 128 by 128, and cut corner to corner.
    waits_ahead: bool = False  # Whether the next K is awaited a step early, under the dots.
    early_quarters: int = 0  # Of the exponentials, taken before the output is awaited.


class Pipes(NamedTuple):
    q: tlx.Pipe
    k: tlx.Pipe
    v: tlx.Pipe
    raw_v: Any  # None without `raw_stages`.
    is_last: Any  # Then two flags, by an item's parity: whether `raw_v` ends with it.


@triton.jit
def tile_and_blocks(
    queue: WorkQueue, params: Params, number: tl.tensor, CONFIG: tl.constexpr
) -> tl.tuple:
    """A tile, and the indices of its first and last blocks of keys."""
    BLOCK_M: tl.constexpr = CONFIG.consumers // CONFIG.heads * ROWS
    tile = tile_at(queue, params, number, BLOCK_M)
    first, last = masks.key_blocks(params, tile, BLOCK_M, CONFIG.block_n)
    return tile, first, last


@triton.jit
def share(tile: WorkTile, consumer: tl.constexpr, CONFIG: tl.constexpr) -> WorkTile:
    """A consumer's 64 queries of a tile."""
    head = tile.head * CONFIG.heads + consumer % CONFIG.heads
    start = tile.start + consumer // CONFIG.heads * ROWS
    return WorkTile(tile.batch, head, tile.sequence, tile.number, start, tile.q, tile.k)


@triton.jit
def _load_queries(
    desc: tl.tensor_descriptor,
    pipe: tlx.Pipe,
    tile: WorkTile,
    step: tl.tensor,
    CONFIG: tl.constexpr,
) -> None:
    """Without a `pipe`, only into L2."""
    for consumer in tl.static_range(CONFIG.consumers):
        own = share(tile, consumer, CONFIG)
        at = coordinates(desc, own.batch, own.head, own.q, own.start)
        if pipe is None:
            tlx.async_descriptor_prefetch_tensor(desc, at)
        else:
            pipe.load(step * CONFIG.consumers + consumer, (desc, at))


@triton.jit
def _load_values(pipes: Pipes, item: tl.tensor, source: tl.tuple, IS_LAST: tl.constexpr) -> None:
    if pipes.raw_v is None:
        pipes.v.load(item, source)
    else:
        pipes.raw_v.acquire(item)
        tlx.local_store(pipes.is_last[item % 2], tl.full([1], IS_LAST, tl.int32))
        pipes.raw_v.load(item, source)


@triton.jit
def produce(
    descs: tl.tuple, pipes: Pipes, queue: WorkQueue, params: Params, CONFIG: tl.constexpr
) -> None:
    """Stream each tile's Q, and its K and V from the last block to the first."""
    q_desc, k_desc, v_desc = descs
    # A single buffer that the dots read comes free only after the last tile's last scores.
    Q_IS_LATE: tl.constexpr = not CONFIG.q_in_registers and CONFIG.q_stages == 1
    V_IS_TRANSPOSED: tl.constexpr = v_desc.dtype.primitive_bitwidth == 8 and not CONFIG.raw_stages
    number, step, item = first_number(), 0, 0
    v_at = (0,) * len(v_desc.block_shape)  # V runs one block behind K.
    while number < queue.count:
        tile, first, last = tile_and_blocks(queue, params, number, CONFIG)
        kv_head = tile.head * CONFIG.heads // params.group
        if Q_IS_LATE:
            _load_queries(q_desc, None, tile, step, CONFIG)
        for index in range(last, first - 1, -1):
            k_start = masks.block_at(params, tile, index) * CONFIG.block_n
            k_at = coordinates(k_desc, tile.batch, kv_head, tile.k, k_start)
            pipes.k.load(item, (k_desc, k_at))
            if not Q_IS_LATE and index == last:
                _load_queries(q_desc, pipes.q, tile, step, CONFIG)
            if item > 0:
                _load_values(pipes, item - 1, (v_desc, v_at), False)
            v_at = (tile.batch, kv_head, 0, k_start) if V_IS_TRANSPOSED else k_at
            if Q_IS_LATE and index == last:
                _load_queries(q_desc, pipes.q, tile, step, CONFIG)
            if index == tl.minimum(first + 1, last):  # Late, to balance; but before it is needed.
                number = draw_number(queue, step)
            item += 1
        step += 1
    if item > 0:
        _load_values(pipes, item - 1, (v_desc, v_at), True)


@triton.jit
def transpose(pipes: Pipes) -> None:
    """Hand each block of an 8-bit V on with its keys along the rows.

    It runs until the producer's flag, since following the tiles would take too many registers.
    """
    item, goes_on = 0, True
    while goes_on:
        raw = pipes.raw_v.wait(item)
        goes_on = tl.max(tlx.local_load(pipes.is_last[item % 2])) == 0
        transpose_block(pipes.v.acquire(item), raw)
        pipes.raw_v.release(item)
        pipes.v.commit(item)
        item += 1
