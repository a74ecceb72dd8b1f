"""The kernel before attention's backward kernel, which computes each query's statistics."""

from typing import NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention import features, masks, softmax
from tlx.ops._attention.hopper.dq import CONSUMERS
from tlx.ops._attention.params import Hooks, Params, Strided, WorkTile
from tlx.ops._attention.tile_scheduler import SIZES
from tlx.ops._attention.varlen import owner, span, tile_start
from tlx.ops._runtime.tiles import LOG2_E

# The rows of `stats`, [tile, row, query].
# A weight is 2^((score - ROW_MAX) * scale - LOG_SUM).
LOG_SUM = tl.constexpr(0)  # Infinite for a query that is absent or sees no key.
DELTA = tl.constexpr(1)  # What the softmax's gradient subtracts.
ROW_MAX = tl.constexpr(2)  # 0, unless the scores are so large that LOG_SUM alone is too coarse.
HAS_MAXES = tl.constexpr(3)  # One number: 1 if the tile has any ROW_MAX.
_KEYS = tl.constexpr(32)  # Few, so that the rare search for maxima needs few registers.


@triton.constexpr_function
def stats_size(queries: int) -> int:
    """How many numbers a tile has in `stats`."""
    return 1 << (3 * queries).bit_length()


class Ring(NamedTuple):
    """Tiles of `stats` in shared memory."""

    slots: tlx.buffered_tensor
    pieces: tlx.buffered_tensor  # The same bytes, for rows whose length is no power of two.


@triton.jit
def ring(QUERIES: tl.constexpr, STAGES: tl.constexpr) -> Ring:
    """Allocate a `Ring`."""
    slots = tlx.local_alloc((stats_size(QUERIES),), tl.float32, STAGES)
    pieces = tlx.local_alloc((stats_size(QUERIES) * STAGES - 16,), tl.float32, 1, reuse=slots)
    return Ring(slots, pieces[0])


@triton.jit
def slot_of(ring: Ring, item: tl.tensor) -> tlx.buffered_tensor:
    """An item's buffer."""
    return ring.slots[item.to(tl.uint32) % ring.slots.type.num]


@triton.jit
def row_of(ring: Ring, item: tl.tensor, ROW: tl.constexpr, QUERIES: tl.constexpr) -> tl.tensor:
    """One row of an item, as a matrix."""
    COUNT: tl.constexpr = 1 if ROW == HAS_MAXES else QUERIES
    if COUNT & COUNT - 1:
        slot = (item.to(tl.uint32) % ring.slots.type.num).to(tl.int32)
        row = tlx.local_slice(ring.pieces, [slot * ring.slots.shape[0] + ROW * QUERIES], [COUNT])
    else:
        row = tlx.local_slice(slot_of(ring, item), [ROW * QUERIES], [COUNT])
    return tlx.local_load(row)[None, :]


@triton.jit
def _load(tensor: Strided, at: tl.tuple, present: tl.tensor, DIM: tl.constexpr) -> tl.tensor:
    """The rows from (batch, head, position) that are `present`, padded with zeros."""
    batch, head, position = at
    base, batch_stride, head_stride, stride = tensor
    corner = base + batch.to(tl.int64) * batch_stride + head.to(tl.int64) * head_stride
    starts = corner + (position + tl.arange(0, present.shape[0])).to(tl.int64)[:, None] * stride
    columns = tl.arange(0, max(triton.next_power_of_2(DIM), 16))[None, :]
    return tl.load(
        tl.multiple_of(starts, [16, 16]) + columns, present[:, None] & (columns < DIM), 0
    )


@triton.jit
def _softmax_again(
    queries: tl.tensor,
    k: Strided,
    params: Params,
    tile: WorkTile,
    scale: tl.tensor,
    DIM: tl.constexpr,
) -> tl.tuple:
    """Each query's largest score, and the logarithm of its weights' sum under that.

    The scores are the backward kernel's bit for bit, as the tensor cores sum them in one order.
    """
    BLOCK: tl.constexpr = queries.shape[0]
    row_max, row_sum = tl.full([BLOCK], softmax.NO_SCORE, tl.float32), tl.zeros([BLOCK], tl.float32)
    kv_head = tile.head // params.group
    begin, end = masks.key_range(params, tile, BLOCK)
    for key in tl.range(begin, end, _KEYS, num_stages=1):
        present = tl.arange(0, _KEYS) < tile.k.length - key
        keys = _load(k, (tile.batch, kv_head, tile.k.begin + key), present, DIM)
        scores = tl.dot(queries, keys.T)
        site = features.Site(params, tile, tile.head, tile.start, key, scale)
        scores = features.modify_scores(scores, site)
        scores = masks.apply_mask(scores, params, tile, tile.start, key)
        p, row_max, rescale = softmax.online_softmax(scores, row_max, scale)
        row_sum = row_sum * rescale + tl.sum(p, 1)
    row_max, row_sum, _ = features.finish(row_max, row_sum, params, tile.head, scale)
    return row_max, tl.log2(row_sum)


@triton.jit(do_not_specialize=SIZES)
def prepare(
    q: Strided,
    k: Strided,
    out: Strided,
    grad: Strided,
    states: tl.tensor,
    turns: tl.tensor,
    summed: tl.tensor,
    counter: tl.tensor,
    lse: tl.tensor,
    lse_grad: tl.tensor,
    stats: tl.tensor,
    owners: tl.tensor,
    cu_seqlens_q: tl.tensor,
    cu_seqlens_k: tl.tensor,
    heads: tl.int32,
    group: tl.int32,
    tiles: tl.int32,
    seqlen_q: tl.int32,
    seqlen_k: tl.int32,
    left: tl.tensor,
    right: tl.tensor,
    hooks: Hooks,
    scale: tl.float32,
    QUERIES: tl.constexpr,
    DIMS: tl.constexpr,
) -> None:
    """Write a tile's `stats`, and clear the counters. `DIMS` are K's and V's."""
    tlx.gdc_launch_dependents()
    params = Params(group, seqlen_q, seqlen_k, left, right, hooks)
    BLOCK: tl.constexpr = max(triton.next_power_of_2(QUERIES), 64)
    number = tl.program_id(0).to(tl.int64)
    batch_head, tile = tl.program_id(0) // tiles, tl.program_id(0) % tiles
    sequence = owner(owners, tile)
    rows = span(cu_seqlens_q, sequence, seqlen_q)
    start = tile_start(owners, tile, sequence, rows, QUERIES)
    batch, head, position = batch_head // heads, batch_head % heads, rows.begin + start
    at, own = (batch, head, position), tl.arange(0, BLOCK)
    present = own < tl.minimum(rows.length - start, QUERIES)
    query = batch_head.to(tl.int64) * seqlen_q + position + own
    logs = tl.load(lse + query, present, float("-inf"))
    delta = tl.zeros([BLOCK], tl.float32)
    if hooks.activation is None:
        o, do = _load(out, at, present, DIMS[1]), _load(grad, at, present, DIMS[1])
        delta = tl.sum(o.to(tl.float32) * do.to(tl.float32), 1)
    if lse_grad is not None:
        delta -= tl.load(lse_grad + query, present, 0)
    tl.store(states + number, 0)
    tl.store(counter, 0, number == 0)
    tl.store(summed + number, 0)
    if turns is not None:
        tl.store(turns + number * CONSUMERS + tl.arange(0, CONSUMERS), 0)

    sees = logs != float("-inf")
    logs, row_max = tl.where(sees, logs * LOG2_E, float("inf")), tl.zeros([BLOCK], tl.float32)
    coarse = sees & (tl.abs(logs) > softmax.LARGE_EXPONENT)
    has_maxes = tl.max(coarse.to(tl.int32))
    if has_maxes:
        queries = _load(q, at, present, DIMS[0])
        keys = span(cu_seqlens_k, sequence, seqlen_k)
        work = WorkTile(batch, head, sequence, tile, start, rows, keys)
        largest, rest = _softmax_again(queries, k, params, work, scale * LOG2_E, DIMS[0])
        row_max, logs = tl.where(coarse, largest, 0.0), tl.where(coarse, rest, logs)
    row, inside = stats + number * stats_size(QUERIES) + own, own < QUERIES
    tl.store(row + LOG_SUM * QUERIES, logs, inside)
    tl.store(row + DELTA * QUERIES, delta, inside)
    tl.store(row + ROW_MAX * QUERIES, row_max, inside)
    tl.store(row + HAS_MAXES * QUERIES, has_maxes.to(tl.float32), own == 0)
