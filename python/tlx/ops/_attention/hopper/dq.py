"""The way of dQ through the backward kernel.

It needs both consumers' dS, which meet in shared memory. Each consumer computes a part, and hands
it to a warp of its own, which adds it to the `sums` by TMA.

Given `turns`, those additions have a fixed order: each follows that of the tile of keys before.
That tile was drawn earlier, so a CTA only waits for one that has begun.

Clearing and rounding the sums would take a fifth of a short sequence's time. So in a dense batch
each tile clears a share of a later head's sums, and a head is rounded as soon as its tiles end.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention import masks
from tlx.ops._attention.hopper import key_queue, sums
from tlx.ops._attention.hopper.key_queue import KEYS, KeyQueue
from tlx.ops._attention.hopper.sums import CLEARED, FRAGMENT, PROGRESS, SIDE, SUMMED
from tlx.ops._attention.params import Params
from tlx.ops._runtime.tiles import ROWS

CONSUMERS = tl.constexpr(2)


class Exchange(NamedTuple):
    """A ring of two slots for dS, and for each consumer a pipe for its part of dQ."""

    full: tlx.mbarrier
    empty: tlx.mbarrier
    halves: tl.tuple  # An array for each consumer's keys.
    parts: tl.tuple


@triton.constexpr_function
def _columns(consumer: int, block_m: int, width: int) -> int:
    """Of a consumer's part: half of 128 queries, or else about half of the columns."""
    if block_m == 128:
        return width
    right = width // 2 if width <= 64 else -(-width // 128) * 64
    return right if consumer else width - right


@triton.constexpr_function
def count_fragments(consumer: int, block_m: int, width: int) -> int:
    """Of a consumer's part."""
    return (64 if block_m == 128 else block_m) * _columns(consumer, block_m, width) // 1024


@triton.jit
def allocate(halves: tl.tuple, WIDTH: tl.constexpr) -> Exchange:
    """The exchange of dS in `halves`, for a dQ of `WIDTH` columns."""
    parts: tl.tuple = ()
    for consumer in tl.static_range(CONSUMERS):
        parts += (
            tlx.pipe(
                1, ((count_fragments(consumer, halves[0].shape[1], WIDTH) * SIDE, SIDE), tl.float32)
            ),
        )
    return Exchange(
        tlx.alloc_barriers(2, CONSUMERS), tlx.alloc_barriers(2, CONSUMERS), halves, parts
    )


@triton.jit
def acquire(exchange: Exchange, item: tl.tensor) -> None:
    """Wait until both consumers are done with the dS of two items before."""
    tlx.barrier_wait(exchange.empty[item & 1], ~item >> 1 & 1)


@triton.jit
def share(exchange: Exchange, item: tl.tensor, ds: tl.tensor) -> None:
    """Put this consumer's half of an acquired item's dS."""
    tlx.local_store(exchange.halves[tlx.async_task_replica_id()][item & 1], ds)
    tlx.barrier_arrive(exchange.full[item & 1])


@triton.jit
def start(exchange: Exchange, item: tl.tensor, k: tlx.buffered_tensor) -> tl.tuple:
    """Start this consumer's part of an item's dQ: results of 64 rows, of `CONSUMERS` dots each.

    Unless the queries fill such rows, the results are transposed.
    """
    me: tl.constexpr = tlx.async_task_replica_id()
    BLOCK_M: tl.constexpr = exchange.halves[0].shape[1]
    COLUMNS: tl.constexpr = _columns(me, BLOCK_M, k.shape[1])
    LEFT: tl.constexpr = me * (k.shape[1] - COLUMNS)
    tlx.barrier_wait(exchange.full[item & 1], item >> 1 & 1)
    results: tl.tuple = ()
    for result in tl.static_range(COLUMNS // ROWS if BLOCK_M % ROWS else 1):
        acc = None
        for half in tl.static_range(CONSUMERS):
            ds = exchange.halves[half][item & 1]
            if BLOCK_M % ROWS:
                keys = tlx.local_slice(k, (half * ROWS, LEFT + result * ROWS), (ROWS, ROWS))
                acc = tlx.async_dot(tlx.local_trans(keys), ds, acc)
            else:
                keys = tlx.local_slice(k, (half * ROWS, LEFT), (ROWS, COLUMNS))
                ds = tlx.local_slice(ds, (0, me * (BLOCK_M - ROWS)), (ROWS, ROWS))
                acc = tlx.async_dot(tlx.local_trans(ds), keys, acc)
        results += (acc,)
    return results


@triton.jit
def wait(exchange: Exchange, item: tl.tensor, results: tl.tuple, PENDING: tl.constexpr) -> tl.tuple:
    """The fragments of what `start` gave, which `PENDING` dots have followed."""
    done: tl.tuple = ()
    for result in tl.static_range(len(results)):
        done += sums.fragments(tlx.async_dot_wait(PENDING, results[result]))
    tlx.barrier_arrive(exchange.empty[item & 1])
    return done


@triton.jit
def hand_over(exchange: Exchange, item: tl.tensor, done: tl.tuple) -> None:
    """Pass what `wait` gave to `add`."""
    pipe = exchange.parts[tlx.async_task_replica_id()]
    staging = pipe.acquire(item)
    for part in tl.static_range(len(done)):
        rows = tlx.local_slice(staging, (part * done[0].shape[0], 0), done[0].shape)
        tlx.local_store(rows, done[part])
    pipe.commit(item)


@triton.jit
def add(
    desc: tl.tensor_descriptor,
    exchange: Exchange,
    orders: tl.tuple,
    queue: KeyQueue,
    params: Params,
    WIDTH: tl.constexpr,
) -> None:
    """The task that adds one consumer's parts to the sums."""
    turns, progress, ahead = orders
    me: tl.constexpr = tlx.async_task_replica_id()
    BLOCK_M: tl.constexpr = exchange.halves[0].shape[1]
    count, turn, work = 0, 1, key_queue.receive(queue, params, 0)
    while work.items >= 0:
        tile, item = work.tile, key_queue.first_item(work, params)
        splits = key_queue.splits_of(queue)
        if progress is not None:
            head = tile.batch * queue.heads + tile.head
            if (head + ahead) * splits < queue.batch_heads.to(tl.int32):
                sums.await_count(
                    progress + head * PROGRESS + CLEARED, queue.tiles.to(tl.int32) * splits
                )
        if turns is not None:
            shared = masks.query_blocks(params, tile, tile.start - KEYS, BLOCK_M, KEYS)[1]
        for _ in range(work.split, work.items, splits):
            number = key_queue.query_tile(queue, params, tile, item, BLOCK_M)
            if turns is not None and item[1] <= shared:
                sums.await_count(turns + number * CONSUMERS + me, tile.number)
            first = number * (BLOCK_M * WIDTH // FRAGMENT) + me * count_fragments(0, BLOCK_M, WIDTH)
            staged = exchange.parts[me].wait(count)
            for part in tl.static_range(staged.shape[0] // SIDE):
                fragment = tlx.local_slice(staged, (part * SIDE, 0), (SIDE, SIDE))
                tlx.async_descriptor_store(desc, fragment, (first + part, 0, 0), store_reduce="add")
            tlx.async_descriptor_store_wait(0, read_only=True)
            exchange.parts[me].release(count)
            if turns is not None:
                tlx.async_descriptor_store_wait(0)
                tl.atomic_max(turns + number * CONSUMERS + me, tile.number + 1, sem="release")
            count, item = count + 1, key_queue.next_item(queue, params, tile, item)
        if progress is not None:
            tlx.async_descriptor_store_wait(0)
            tl.atomic_add(progress + head * PROGRESS + SUMMED, 1, sem="release")
        turn, work = turn + 1, key_queue.receive(queue, params, turn)
    tlx.async_descriptor_store_wait(0)


@triton.jit
def clear(
    dq_sums: tl.tensor,
    orders: tl.tuple,
    queue: KeyQueue,
    params: Params,
    BLOCK_M: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """The task that clears each tile's share of the sums of the head that is `ahead` later."""
    _, progress, ahead = orders
    size = params.group * queue.q_tiles * (BLOCK_M * WIDTH // FRAGMENT)
    turn, work = 1, key_queue.receive(queue, params, 0)
    while work.items >= 0:
        head = work.tile.batch * queue.heads + work.tile.head - ahead
        splits = key_queue.splits_of(queue)
        if head >= 0:
            first = head * size + work.tile.number * splits + work.split
            for fragment in range(first, (head + 1) * size, queue.tiles.to(tl.int32) * splits):
                at = tl.cast(fragment, tl.int64) * FRAGMENT + tl.arange(0, FRAGMENT)
                tl.store(dq_sums + at, 0.0)
            tl.atomic_add(progress + head * PROGRESS + CLEARED, 1, sem="release")
        turn, work = turn + 1, key_queue.receive(queue, params, turn)
