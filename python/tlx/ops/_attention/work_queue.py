"""The tiles of persistent CTAs, for a producer and its consumers.

Dense tiles are dealt out in `tile_scheduler`'s fixed order. A packed batch's lengths are known only
on the GPU. There `list_work` writes its tiles down, those of the longest sequences first, and each
CTA draws the next one as it ends its last. Dense tiles under a block mask are drawn too.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention.params import Params, Span, WorkTile
from tlx.ops._attention.tile_scheduler import TileScheduler, numbered_tile, tile_number
from tlx.ops._attention.varlen import fill_results, span

# The list is rows of int32. The first holds the count and the counter; each later one, a tile.
ENTRY = tl.constexpr(8)
COUNTER = tl.constexpr(1)
SORTED = tl.constexpr(1024)  # More sequences than this stay in their order.
_CHUNK = tl.constexpr(128)


class WorkQueue(NamedTuple):
    """Tasks take numbers from `first_number` on, and work while those are below `count`."""

    count: tl.tensor
    dense: TileScheduler
    work: tl.tensor  # None unless the batch is packed.
    draws: Any  # A `tlx.tile_scheduler`, or None if the tiles are dealt out.


@triton.jit
def count_work(dense: TileScheduler, work: tl.tensor) -> tl.tensor:
    """A queue's `count`. A kernel with a list of `work` starts before `list_work` has ended."""
    if work is None:
        return (dense.batch_heads * dense.tiles).to(tl.int32)
    else:
        tlx.gdc_wait()
        return tl.load(work)


@triton.jit
def first_number() -> tl.tensor:
    """The number of this CTA's first tile."""
    return tl.program_id(0)


@triton.jit
def draw_number(queue: WorkQueue, step: tl.tensor) -> tl.tensor:
    """The number that follows tile `step` of this CTA. The producer calls it once a tile."""
    if queue.draws is None:
        return tile_number(step + 1)
    else:
        number = queue.draws.fetch(step)
        if queue.work is not None:
            tlx.prefetch(queue.work + tl.minimum(number + 1, queue.count) * ENTRY, "L1")
        return number


@triton.jit
def next_number(queue: WorkQueue, step: tl.tensor) -> tl.tensor:
    """What `draw_number` gave. Each consumer calls it once a tile."""
    return tile_number(step + 1) if queue.draws is None else queue.draws.wait(step)


@triton.jit
def listed_tile(work: tl.tensor, number: tl.tensor, BLOCK: tl.constexpr) -> WorkTile:
    """The tile that has this number in the list. Its own `number` counts within its sequence."""
    entry = work + (number + 1) * ENTRY
    head, sequence, index = tl.load(entry), tl.load(entry + 1), tl.load(entry + 2)
    q = Span(tl.load(entry + 4), tl.load(entry + 5))
    k = Span(tl.load(entry + 6), tl.load(entry + 7))
    return WorkTile(head * 0, head, sequence, index, index * BLOCK, q, k)


@triton.jit
def tile_at(queue: WorkQueue, params: Params, number: tl.tensor, BLOCK: tl.constexpr) -> WorkTile:
    """The tile of `BLOCK` queries that has this number."""
    if queue.work is None:
        return numbered_tile(queue.dense, params, number, BLOCK)
    else:
        return listed_tile(queue.work, number, BLOCK)


@triton.jit
def _count_tiles(
    sides: tl.tuple, sequences: tl.tensor, sequence: tl.tensor, BLOCK: tl.constexpr
) -> tl.tuple:
    """How many tiles of a head precede `sequence`'s, and how many there are.

    `sides` are (offsets, length) of the rows that are tiled, and of those that a tile goes through.
    """
    own, own_length = sides[0]
    other, other_length = sides[1]
    cost = span(other, sequence, other_length).length
    before, total = tl.zeros([SORTED], tl.int64), tl.zeros([SORTED], tl.int64)
    for first in range(0, sequences, SORTED):
        each = first + tl.arange(0, SORTED)
        at = tl.minimum(each, sequences - 1)
        tiles = tl.where(each < sequences, tl.cdiv(span(own, at, own_length).length, BLOCK), 0)
        costs = span(other, at, other_length).length
        precedes = tl.where((costs == cost) | (sequences > SORTED), each < sequence, costs > cost)
        before, total = before + tl.where(precedes, tiles, 0), total + tiles
    return tl.sum(before), tl.sum(total)


@triton.jit
def _write_entries(
    entries: tl.tensor, count: tl.tensor, order: tl.tuple, sequence: tl.tensor, q: Span, k: Span
) -> None:
    """A sequence's first `count` tiles: by sections of heads, and in each the longest first."""
    heads, tiles, section, RISING = order
    for first in range(0, count, _CHUNK):
        number = first + tl.arange(0, _CHUNK)[:, None]
        first_head = number // (section * tiles) * section
        width = tl.maximum(tl.minimum(section, heads - first_head), 1)
        within = number - first_head * tiles
        index = within // width if RISING else tiles - 1 - within // width
        head = first_head + within % width
        fields = (head, sequence, index, 0, q.begin, q.length, k.begin, k.length)
        columns, rows = tl.arange(0, ENTRY)[None, :], tl.zeros([_CHUNK, ENTRY], tl.int32)
        for column in tl.static_range(ENTRY):
            rows = tl.where(columns == column, fields[column], rows)
        tl.store(entries + number * ENTRY + columns, rows, number < count)


@triton.jit(do_not_specialize=["sequences", "seqlen_q", "seqlen_k", "heads", "capacity", "ctas"])
def list_work(
    work: tl.tensor,
    cu_seqlens_q: tl.tensor,
    cu_seqlens_k: tl.tensor,
    sequences: tl.int32,
    seqlen_q: tl.int32,
    seqlen_k: tl.int32,
    heads: tl.int32,
    capacity: tl.int32,
    ctas: tl.int32,
    results: tl.tuple,
    lse: tl.tensor,
    lse_heads: tl.tensor,
    BLOCK: tl.constexpr,
    OF_KEYS: tl.constexpr,
) -> None:
    """Fill `work`, which has room for `capacity` tiles a head, and do `fill_results`.

    Each program takes a run of sequences, or one if there are at most `SORTED`. Only offsets that
    fall can give more tiles than fit; those are dropped.
    """
    tlx.gdc_launch_dependents()
    q_side, k_side = (cu_seqlens_q, seqlen_q), (cu_seqlens_k, seqlen_k)
    sides = (k_side, q_side) if OF_KEYS else (q_side, k_side)
    run = tl.cdiv(sequences, SORTED)
    first = tl.program_id(0) * run
    if first < sequences:
        before, total = _count_tiles(sides, sequences, first, BLOCK)
        if first == 0:
            words = tl.arange(0, 2)
            count = tl.minimum(total, capacity).to(tl.int32) * heads
            tl.store(work + words, tl.where(words == COUNTER, 0, count))
        before = tl.minimum(before, capacity).to(tl.int32)
        for sequence in range(first, tl.minimum(first + run, sequences)):
            q, k = span(cu_seqlens_q, sequence, seqlen_q), span(cu_seqlens_k, sequence, seqlen_k)
            tiles = tl.cdiv(k.length if OF_KEYS else q.length, BLOCK)
            kept = tl.minimum(tiles, capacity - before)
            # A section's tiles make two waves. More would push its operands out of L2.
            order = (heads, tiles, tl.cdiv(2 * ctas, tl.maximum(tiles, 1)), OF_KEYS)
            _write_entries(work + (1 + before * heads) * ENTRY, kept * heads, order, sequence, q, k)
            before += kept
    fill_results(sides[0][0], sequences, sides[0][1], results, lse, lse_heads)
    tlx.gdc_wait()  # It may run beside another list's launch, and must not end before that.
