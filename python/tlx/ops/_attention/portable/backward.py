"""The portable backward kernels: one over tiles of queries, and then one over tiles of keys.

Each computes the scores again, and no two CTAs add to one result, so the order of sums is fixed.
"""

import triton
import triton.language as tl

from tlx.ops._attention import features, masks, softmax
from tlx.ops._attention.params import Hooks, Params, WorkTile
from tlx.ops._attention.portable import blocks
from tlx.ops._attention.portable.blocks import SIZES, Packing, Rows
from tlx.ops._runtime.tiles import LOG2_E

# The first kernel leaves the second `stats`, [batch, head, STATS, query]: `row_max`, `log_sum` and
# `delta`. A weight is 2^((score - row_max) * scale - log_sum).
STATS = tl.constexpr(3)


@triton.jit
def _softmax_terms(
    logs: tl.tensor,
    queries: tl.tensor,
    k: Rows,
    params: Params,
    tile: WorkTile,
    scale: tl.tensor,
    BLOCK_N: tl.constexpr,
) -> tl.tuple:
    """`row_max` and `log_sum`. The first is 0, unless the log-sum-exps `logs` are too coarse."""
    sees = logs != float("-inf")
    row_max, log_sum = tl.zeros_like(logs), tl.where(sees, logs * LOG2_E, float("inf"))
    coarse = sees & (tl.abs(log_sum) > softmax.LARGE_EXPONENT)
    if tl.max(coarse.to(tl.int32)):
        largest, row_sum = tl.full(logs.shape, softmax.NO_SCORE, tl.float32), tl.zeros_like(logs)
        first, last = masks.key_blocks(params, tile, queries.shape[0], BLOCK_N)
        for index in tl.range(first, last + 1, num_stages=1):
            k_start = masks.block_at(params, tile, index) * BLOCK_N
            keys = blocks.load(k, (tile.batch, tile.head // params.group), tile.k, k_start, BLOCK_N)
            site = features.Site(params, tile, tile.head, tile.start, k_start, scale)
            scores = blocks.scores_of(tl.dot(queries, keys.T), site)
            p, largest, rescale = softmax.online_softmax(scores, largest, scale)
            row_sum = row_sum * rescale + tl.sum(p, 1)
        largest, row_sum, _ = features.finish(largest, row_sum, params, tile.head, scale)
        row_max = tl.where(coarse, largest, 0.0)
        log_sum = tl.where(coarse, tl.log2(row_sum), log_sum)
    return row_max, log_sum


@triton.jit(do_not_specialize=SIZES)
def portable_dq(
    q: Rows,
    k: Rows,
    v: Rows,
    do: Rows,
    out: Rows,
    dq: Rows,
    lse: tl.tensor,
    lse_grad: tl.tensor,
    stats: tl.tensor,
    cu_seqlens_q: tl.tensor,
    cu_seqlens_k: tl.tensor,
    sequences: tl.int32,
    heads: tl.int32,
    tiles: tl.int32,
    group: tl.int32,
    seqlen_q: tl.int32,
    seqlen_k: tl.int32,
    left: tl.tensor,
    right: tl.tensor,
    hooks: Hooks,
    scale: tl.float32,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    """Writes `dq` and `stats`. `scale` includes log2(e). `lse_grad` may be None."""
    params = Params(group, seqlen_q, seqlen_k, left, right, hooks)
    packing = Packing(cu_seqlens_q, cu_seqlens_k, sequences)
    tile = blocks.own_tile(params, packing, heads, tiles, BLOCK_M)
    q_at, kv_at = (tile.batch, tile.head), (tile.batch, tile.head // group)
    queries = blocks.load(q, q_at, tile.q, tile.start, BLOCK_M)
    grads = blocks.load(do, q_at, tile.q, tile.start, BLOCK_M)
    outputs = blocks.load(out, q_at, tile.q, tile.start, BLOCK_M)
    plane, own = (tile.batch * heads + tile.head).to(tl.int64) * seqlen_q, tl.arange(0, BLOCK_M)
    rows, present = tile.q.begin + tile.start + own, own < tile.q.length - tile.start
    delta = tl.sum(outputs.to(tl.float32) * grads.to(tl.float32), 1)
    if lse_grad is not None:
        delta -= tl.load(lse_grad + plane + rows, present, 0)
    logs = tl.load(lse + plane + rows, present, float("-inf"))
    row_max, log_sum = _softmax_terms(logs, queries, k, params, tile, scale, BLOCK_N)
    for stat in tl.static_range(STATS):
        at = stats + plane * STATS + stat * seqlen_q + rows
        tl.store(at, (row_max, log_sum, delta)[stat], present)

    acc = tl.zeros(queries.shape, tl.float32)
    first, last = masks.key_blocks(params, tile, BLOCK_M, BLOCK_N)
    for index in range(first, last + 1):
        k_start = masks.block_at(params, tile, index) * BLOCK_N
        site = features.Site(params, tile, tile.head, tile.start, k_start, scale)
        keys = blocks.load(k, kv_at, tile.k, k_start, BLOCK_N)
        values = blocks.load(v, kv_at, tile.k, k_start, BLOCK_N)
        products = tl.dot(queries, keys.T)
        scores = blocks.scores_of(products, site)
        p = tl.exp2((scores - row_max[:, None]) * scale - log_sum[:, None])
        dp = tl.dot(grads, values.T)
        ds = features.score_gradient(p, dp, delta[:, None], products, scores, site)
        acc = tl.dot(ds.to(keys.dtype), keys, acc)
    blocks.store(dq, q_at, tile.q, tile.start, acc * (scale / LOG2_E))
    blocks.zero_unowned(dq, heads, cu_seqlens_q, sequences, seqlen_q)


@triton.jit(do_not_specialize=SIZES)
def portable_dk_dv(
    q: Rows,
    k: Rows,
    v: Rows,
    do: Rows,
    dk: Rows,
    dv: Rows,
    stats: tl.tensor,
    cu_seqlens_q: tl.tensor,
    cu_seqlens_k: tl.tensor,
    sequences: tl.int32,
    heads: tl.int32,
    tiles: tl.int32,
    group: tl.int32,
    seqlen_q: tl.int32,
    seqlen_k: tl.int32,
    left: tl.tensor,
    right: tl.tensor,
    hooks: Hooks,
    scale: tl.float32,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    """Writes `dk` and `dv`, from transposed scores. `heads` are K's."""
    params = Params(group, seqlen_q, seqlen_k, left, right, hooks)
    packing = Packing(cu_seqlens_q, cu_seqlens_k, sequences)
    tile = blocks.own_tile(params, packing, heads, tiles, BLOCK_N, OF_KEYS=True)
    kv_at, own = (tile.batch, tile.head), tl.arange(0, BLOCK_M)
    keys = blocks.load(k, kv_at, tile.k, tile.start, BLOCK_N)
    values = blocks.load(v, kv_at, tile.k, tile.start, BLOCK_N)
    key_grads, value_grads = tl.zeros(keys.shape, tl.float32), tl.zeros(values.shape, tl.float32)
    first, last = masks.query_blocks(params, tile, tile.start, BLOCK_M, BLOCK_N)
    count = last + 1 - first
    for step in range(group * count):
        head = tile.head * group + step // count
        q_start = masks.block_at(params, tile, first + step % count) * BLOCK_M
        site = features.Site(params, tile, head, q_start, tile.start, scale)
        queries = blocks.load(q, (tile.batch, head), tile.q, q_start, BLOCK_M)
        grads = blocks.load(do, (tile.batch, head), tile.q, q_start, BLOCK_M)
        plane = (tile.batch * heads * group + head).to(tl.int64) * seqlen_q
        at, present = (
            stats + plane * STATS + tile.q.begin + q_start + own,
            own < tile.q.length - q_start,
        )
        row_max = tl.load(at, present, 0)[None, :]
        log_sum = tl.load(at + seqlen_q, present, float("inf"))[None, :]
        delta = tl.load(at + 2 * seqlen_q, present, 0)[None, :]
        products = tl.dot(keys, queries.T)
        scores = blocks.scores_of(products, site, TRANSPOSED=True)
        p = tl.exp2((scores - row_max) * scale - log_sum)
        weights = features.weights(p, scores, site, TRANSPOSED=True)
        value_grads = tl.dot(weights.to(grads.dtype), grads, value_grads)
        dp = tl.dot(values, grads.T)
        ds = features.score_gradient(p, dp, delta, products, scores, site, TRANSPOSED=True)
        key_grads = tl.dot(ds.to(queries.dtype), queries, key_grads)
    blocks.store(dk, kv_at, tile.k, tile.start, key_grads * (scale / LOG2_E))
    blocks.store(dv, kv_at, tile.k, tile.start, value_grads)
    blocks.zero_unowned(dk, heads, cu_seqlens_k, sequences, seqlen_k)
    blocks.zero_unowned(dv, heads, cu_seqlens_k, sequences, seqlen_k)
