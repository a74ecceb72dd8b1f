"""The small kernels before and after attention's backward kernel."""

import triton
import triton.language as tl

from tlx.ops._attention import features, masks, softmax
from tlx.ops._attention.params import Hooks, Params, Strided, WorkTile
from tlx.ops._attention.tile_scheduler import SIZES
from tlx.ops._attention.varlen import owner, span, tile_start
from tlx.ops._runtime.tiles import LOG2_E

# The rows of `stats`, [batch, head, row, position].
# A weight is 2^((score - ROW_MAX) * scale - LOG_SUM).
LOG_SUM = tl.constexpr(0)  # Infinite for a query that is absent or sees no key.
DELTA = tl.constexpr(1)  # What the softmax's gradient subtracts.
ROW_MAX = tl.constexpr(2)  # 0, unless the scores are so large that LOG_SUM alone is too coarse.
HAS_MAXES = tl.constexpr(3)  # 1 throughout a tile that has any ROW_MAX.
STATS = tl.constexpr(4)
_KEYS = tl.constexpr(32)  # Few, so that the rare search for maxima needs few registers.


@triton.jit
def _rows(tensor: Strided, at: tl.tuple, BLOCK: tl.constexpr, HEAD_DIM: tl.constexpr) -> tl.tensor:
    """Pointers to `BLOCK` rows from (batch, head, position)."""
    batch, head, position = at
    base, batch_stride, head_stride, stride = tensor
    corner = base + batch.to(tl.int64) * batch_stride + head.to(tl.int64) * head_stride
    starts = corner + (position + tl.arange(0, BLOCK)).to(tl.int64)[:, None] * stride
    return tl.multiple_of(starts, [16, 16]) + tl.arange(0, HEAD_DIM)[None, :]


@triton.jit
def _softmax_again(
    queries: tl.tensor, k: Strided, params: Params, tile: WorkTile, scale: tl.tensor
) -> tl.tuple:
    """Each query's largest score, and the logarithm of its weights' sum under that.

    The scores are the backward kernel's bit for bit, as the tensor cores sum them in one order.
    """
    BLOCK: tl.constexpr = queries.shape[0]
    row_max, row_sum = tl.full([BLOCK], softmax.NO_SCORE, tl.float32), tl.zeros([BLOCK], tl.float32)
    kv_head = tile.head // params.group
    begin, end = masks.key_range(params, tile, BLOCK)
    for key in tl.range(begin, end, _KEYS, num_stages=1):
        rows = _rows(k, (tile.batch, kv_head, tile.k.begin + key), _KEYS, queries.shape[1])
        keys = tl.load(rows, (tl.arange(0, _KEYS) < tile.k.length - key)[:, None], 0)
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
    dq_sums: Strided,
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
    BLOCK: tl.constexpr,
    HEAD_DIM: tl.constexpr,
) -> None:
    """Zero a tile of `dq_sums`, and write its part of `stats`."""
    batch_head, tile = tl.program_id(0) // tiles, tl.program_id(0) % tiles
    sequence = owner(owners, tile)
    rows = span(cu_seqlens_q, sequence, seqlen_q)
    start = tile_start(owners, tile, sequence, rows, BLOCK)
    batch, head, position = batch_head // heads, batch_head % heads, rows.begin + start
    at, own = (batch, head, position), tl.arange(0, BLOCK)
    present = own < rows.length - start
    query = batch_head.to(tl.int64) * seqlen_q + position + own
    logs = tl.load(lse + query, present, float("-inf"))
    o = tl.load(_rows(out, at, BLOCK, HEAD_DIM), present[:, None], 0)
    do = tl.load(_rows(grad, at, BLOCK, HEAD_DIM), present[:, None], 0)
    tl.store(_rows(dq_sums, at, BLOCK, HEAD_DIM), 0.0, present[:, None])
    delta = tl.sum(o.to(tl.float32) * do.to(tl.float32), 1)
    if lse_grad is not None:
        delta -= tl.load(lse_grad + query, present, 0)
    row = stats + (batch_head.to(tl.int64) * STATS * tiles + tile) * BLOCK + own
    tl.store(row + DELTA * tiles * BLOCK, delta)

    sees = logs != float("-inf")
    logs, row_max = tl.where(sees, logs * LOG2_E, float("inf")), tl.zeros([BLOCK], tl.float32)
    coarse = sees & (tl.abs(logs) > softmax.LARGE_EXPONENT)
    has_maxes = tl.max(coarse.to(tl.int32))
    if has_maxes:
        queries = tl.load(_rows(q, at, BLOCK, HEAD_DIM), present[:, None], 0)
        keys = span(cu_seqlens_k, sequence, seqlen_k)
        work = WorkTile(batch, head, sequence, tile, start, rows, keys)
        params = Params(group, seqlen_q, seqlen_k, left, right, hooks)
        largest, rest = _softmax_again(queries, k, params, work, scale * LOG2_E)
        row_max, logs = tl.where(coarse, largest, 0.0), tl.where(coarse, rest, logs)
    tl.store(row + LOG_SUM * tiles * BLOCK, logs)
    tl.store(row + ROW_MAX * tiles * BLOCK, row_max)
    tl.store(row + HAS_MAXES * tiles * BLOCK, has_maxes.to(tl.float32))


@triton.jit
def finish(
    dq_sums: tl.tensor, dq: tl.tensor, count: tl.tensor, scale: tl.float32, BLOCK: tl.constexpr
) -> None:
    """Scale and round `dq_sums` into `dq`, which has the same strides."""
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dq + at, tl.load(dq_sums + at, at < count) * scale, at < count)
