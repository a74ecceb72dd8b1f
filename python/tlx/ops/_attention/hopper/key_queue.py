"""The backward kernel's work: tiles of keys, which CTAs draw one by one, and the items of each.

An item is one block of queries of one head. A tile takes its blocks from the last to the first,
each for all heads of its group, so tiles that start together read the same queries together. Where
tiles are too few or too long to balance, each is *split*: CTAs take its items in turn. The queue
counts a head's splits as so many heads.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention import masks
from tlx.ops._attention.params import Params, Span, WorkTile
from tlx.ops._attention.varlen import first_tile
from tlx.ops._attention.work_queue import listed_tile

KEYS = tl.constexpr(128)
WORDS = tl.constexpr(16)  # Of an announcement.
_DENSE_WORDS = tl.constexpr(6)


class KeyQueue(NamedTuple):
    """The producer draws each tile, and announces its `Work` to the CTA's other tasks."""

    counter: tl.tensor
    announced: tlx.Pipe
    work: tl.tensor  # The list of a packed batch's tiles; else None.
    batch_heads: tl.tensor  # With their splits.
    heads: tl.tensor
    tiles: tl.tensor  # Of a head.
    section: tl.tensor  # How many heads run together, their longest tiles first.
    tail: tl.tensor  # And how many at the end.
    splits: tl.tensor  # None is 1.
    hop: Any  # The heads and blocks from one item of a split to its next.
    q_tiles: tl.tensor  # Of a head.


class Work(NamedTuple):
    """A tile's items `split`, `split + splits`, ... below `items`. Below 0, that ends the work."""

    tile: WorkTile
    last: tl.tensor  # The index of its last block.
    split: tl.tensor
    items: tl.tensor


@triton.jit
def _dense_tile(queue: KeyQueue, params: Params, later: tl.tensor) -> WorkTile:
    """The tile that `later` others follow. Heads fall, and a head's tiles rise."""
    tiles, tail, section = queue.tiles, queue.tail, queue.section
    in_tail = later < tail * tiles
    first = tl.where(in_tail, 0, tail + (later // tiles - tail) // section * section)
    width = tl.where(in_tail, tail, tl.minimum(section, queue.batch_heads - first))
    within = later - first * tiles
    head, number = (first + within % width).to(tl.int32), (tiles - 1 - within // width).to(tl.int32)
    q, k = Span(head * 0, params.seqlen_q), Span(head * 0, params.seqlen_k)
    return WorkTile(head * 0, head, head * 0, number, number * KEYS, q, k)


@triton.jit
def _divided(number: tl.tensor, divisor: tl.tensor) -> tl.tuple:
    quotient = (number.to(tl.uint32) // divisor.to(tl.uint32)).to(tl.int32)
    return quotient, number - quotient * divisor


@triton.jit
def _work_of(
    queue: KeyQueue, params: Params, ticket: tl.tensor, count: tl.tensor, BLOCK_M: tl.constexpr
) -> Work:
    if queue.work is None:
        drawn = _dense_tile(queue, params, (count - 1 - ticket).to(tl.uint32))
    else:
        drawn = listed_tile(queue.work, ticket, KEYS)
    batch, head, sequence, number, start, q, k = drawn
    split = head * 0
    if queue.splits is not None:
        head, split = _divided(head, queue.splits)
    if queue.work is None:
        batch, head = _divided(head, queue.heads)
    tile = WorkTile(batch, head, sequence, number, start, q, k)
    first, last = masks.query_blocks(params, tile, start, BLOCK_M, KEYS)
    return Work(tile, last, split, (last - first + 1) * params.group)


@triton.jit
def draw(queue: KeyQueue, params: Params, turn: tl.tensor, BLOCK_M: tl.constexpr) -> Work:
    """The producer's next work, which it announces."""
    count = (
        (queue.batch_heads * queue.tiles).to(tl.int32)
        if queue.work is None
        else tl.load(queue.work)
    )
    # The first tile is drawn too, so that none belongs to a CTA that has not begun.
    ticket = tlx.tile_scheduler(queue.counter, count + tl.num_programs(0)).fetch(turn)
    ticket -= tl.num_programs(0)
    tile, last, split, items = _work_of(
        queue, params, tl.minimum(ticket, count - 1), count, BLOCK_M
    )
    items = tl.where(ticket < count, items, -1)
    fields: tl.tuple = (items, split, last, tile.batch, tile.head, tile.number, tile.sequence)
    fields += (tile.q.begin, tile.q.length, tile.k.begin, tile.k.length)
    words = queue.announced.acquire(turn)
    # One by one: a vector's addresses and predicates would spill from the producer's registers.
    for field in tl.static_range(_DENSE_WORDS if queue.work is None else len(fields)):
        tlx.local_store(tlx.local_slice(words, [field], [1]), tl.full([1], fields[field], tl.int32))
    queue.announced.commit(turn)
    return Work(tile, last, split, items)


@triton.jit
def receive(queue: KeyQueue, params: Params, turn: tl.tensor) -> Work:
    """What `draw` gave."""
    words = queue.announced.wait(turn)
    fields: tl.tuple = ()
    for field in tl.static_range(_DENSE_WORDS if queue.work is None else 11):
        fields += (tlx.local_load(tlx.local_slice(words, [field], [1])).item(),)
    queue.announced.release(turn)
    items, split, last, batch, head, number = fields[:_DENSE_WORDS]
    if queue.work is None:
        sequence, q, k = head * 0, Span(head * 0, params.seqlen_q), Span(head * 0, params.seqlen_k)
    else:
        sequence, q, k = fields[6], Span(*fields[7:9]), Span(*fields[9:])
    tile = WorkTile(batch, head, sequence, number, number * KEYS, q, k)
    return Work(tile, last, split * (queue.splits is not None), items)


@triton.jit
def splits_of(queue: KeyQueue) -> tl.tensor:
    """How many CTAs share a tile."""
    return 1 if queue.splits is None else queue.splits


@triton.jit
def item_at(work: Work, params: Params, index: tl.tensor) -> tl.tuple:
    """An item's head of queries, and the index of its block."""
    back, head = _divided(index, params.group)
    return work.tile.head * params.group + head, work.last - back


@triton.jit
def next_item(queue: KeyQueue, params: Params, tile: WorkTile, item: tl.tuple) -> tl.tuple:
    """The one after `item` in its split."""
    head, index = item
    if queue.splits is None:
        head += 1
    else:
        head, index = head + queue.hop[0], index - queue.hop[1]
    wraps = head >= (tile.head + 1) * params.group
    return tl.where(wraps, head - params.group, head), index - wraps


@triton.jit
def query_tile(
    queue: KeyQueue, params: Params, tile: WorkTile, item: tl.tuple, BLOCK_M: tl.constexpr
) -> tl.tensor:
    """The number of an item's block among all heads' tiles of queries."""
    head, index = item
    head += tile.batch * queue.heads * params.group
    first = head * queue.q_tiles + first_tile(tile.q.begin, tile.sequence, BLOCK_M)
    return first + masks.block_at(params, tile, index)
