"""The way of dQ through the backward kernel.

It needs both consumers' dS, which meet in shared memory. Each consumer computes a part, and hands
it to a warp of its own, which adds it to the `sums` by TMA.

Given `turns`, those additions have a fixed order: each follows that of the tile of keys before.
That tile was drawn earlier, so a CTA only waits for one that has begun.

A launch that cleared the sums would send them to memory and back, which takes a fifth of a short
sequence's time. So the first CTA to reach a tile of sums claims it and clears it, in L2.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention import masks
from tlx.ops._attention.hopper import key_queue, sums
from tlx.ops._attention.hopper.key_queue import KEYS, KeyQueue
from tlx.ops._attention.hopper.sums import CLAIMED, CLEARED, FRAGMENT, SIDE
from tlx.ops._attention.params import Params
from tlx.ops._runtime.tiles import ROWS

CONSUMERS = tl.constexpr(2)
_LANES = tl.constexpr(32)
# Items whose sums are claimed at once. Fewer take more fences; more keep other CTAs waiting.
_BATCH = tl.constexpr(4)


class Orders(NamedTuple):
    """What orders the accesses to the sums. All but the pipe start as zeros."""

    states: tl.tensor  # Of each tile of sums.
    cleared: tlx.Pipe  # Has an item for each batch whose sums are ready.
    turns: Any  # For each tile of sums and consumer, the tile of keys that is next; or None.
    summed: tl.tensor  # For each sequence and head of keys, how many shares are added.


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
    orders: Orders,
    queue: KeyQueue,
    params: Params,
    WIDTH: tl.constexpr,
) -> None:
    """The task that adds one consumer's parts to the sums."""
    me: tl.constexpr = tlx.async_task_replica_id()
    BLOCK_M: tl.constexpr = exchange.halves[0].shape[1]
    count, batch, turn, work = 0, 0, 1, key_queue.receive(queue, params, 0)
    while work.items >= 0:
        tile, item = work.tile, key_queue.item_at(work, params, work.split)
        if orders.turns is not None:
            shared = masks.query_blocks(params, tile, tile.start - KEYS, BLOCK_M, KEYS)[1]
            takes_turns = tile.k.length > 2 * KEYS  # Two terms have one sum in either order.
        done = 0
        for _ in range(work.split, work.items, key_queue.splits_of(queue)):
            number = key_queue.query_tile(queue, params, tile, item, BLOCK_M)
            if done % _BATCH == 0:
                orders.cleared.wait(batch)
                orders.cleared.release(batch)
                batch += 1
            if orders.turns is not None and takes_turns & (item[1] <= shared):
                sums.await_count(orders.turns + number * CONSUMERS + me, tile.number)
            first = number * (BLOCK_M * WIDTH // FRAGMENT) + me * count_fragments(0, BLOCK_M, WIDTH)
            staged = exchange.parts[me].wait(count + done)
            for part in tl.static_range(staged.shape[0] // SIDE):
                fragment = tlx.local_slice(staged, (part * SIDE, 0), (SIDE, SIDE))
                tlx.async_descriptor_store(desc, fragment, (first + part, 0, 0), store_reduce="add")
            tlx.async_descriptor_store_wait(0, read_only=True)
            exchange.parts[me].release(count + done)
            if orders.turns is not None and takes_turns:
                tlx.async_descriptor_store_wait(0)
                own = orders.turns + number * CONSUMERS + me
                tl.atomic_max(own, tile.number + 1, sem="release")
            done, item = done + 1, key_queue.next_item(queue, params, tile, item)
        tlx.async_descriptor_store_wait(0)
        head = (tile.batch + tile.sequence) * queue.heads + tile.head
        tl.atomic_add(orders.summed + head, 1, sem="release")
        count, turn, work = count + done, turn + 1, key_queue.receive(queue, params, turn)


@triton.jit
def _clear_batch(
    dq_sums: tl.tensor,
    states: tl.tensor,
    numbers: tl.tensor,
    present: tl.tensor,
    SIZE: tl.constexpr,
) -> None:
    """Clear those of the tiles `numbers` that no CTA has claimed, and then wait for the others."""
    found = tl.atomic_max(states + numbers, CLAIMED, present, sem="acquire")
    found = tl.where(present, found, CLEARED)
    number = tl.max(tl.where(found < CLAIMED, numbers, -1))
    if number >= 0:
        while number >= 0:
            for first in range(0, SIZE, FRAGMENT):
                tl.store(dq_sums + number.to(tl.int64) * SIZE + first + tl.arange(0, FRAGMENT), 0.0)
            number = tl.max(tl.where((found < CLAIMED) & (numbers < number), numbers, -1))
        tl.debug_barrier()
        tl.atomic_max(states + numbers, CLEARED, found < CLAIMED, sem="release")
    while tl.max((found == CLAIMED).to(tl.int32)) != 0:
        waits = found == CLAIMED
        found = tl.where(waits, tl.atomic_add(states + numbers, 0, waits, sem="acquire"), found)


@triton.jit
def clear(
    dq_sums: tl.tensor,
    orders: Orders,
    queue: KeyQueue,
    params: Params,
    BLOCK_M: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """The task that sees to it that the sums of each batch of items are cleared, here or elsewhere.

    It clears what it has claimed before it waits for anything, so no CTA waits for long.
    """
    splits = key_queue.splits_of(queue)
    batch, turn, work = 0, 1, key_queue.receive(queue, params, 0)
    while work.items >= 0:
        for first in range(work.split, work.items, splits * _BATCH):
            orders.cleared.acquire(batch)
            index = first + tl.arange(0, _LANES) * splits
            item = key_queue.item_at(work, params, tl.minimum(index, work.items - 1))
            numbers = key_queue.query_tile(queue, params, work.tile, item, BLOCK_M)
            present = index < tl.minimum(work.items, first + splits * _BATCH)
            _clear_batch(dq_sums, orders.states, numbers, present, BLOCK_M * WIDTH)
            orders.cleared.commit(batch)
            batch += 1
        turn, work = turn + 1, key_queue.receive(queue, params, turn)
