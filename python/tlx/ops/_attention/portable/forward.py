"""The portable forward kernel: a CTA for each tile of queries."""

import triton
import triton.language as tl

from tlx.ops._attention import features, masks, softmax
from tlx.ops._attention.params import Hooks, Params, WorkTile
from tlx.ops._attention.portable import blocks
from tlx.ops._attention.portable.blocks import SIZES, Packing, Rows
from tlx.ops._attention.varlen import fill_unowned, owned_rows


@triton.jit
def first_state(BLOCK_M: tl.constexpr, DIM: tl.constexpr) -> tl.tuple:
    """The `acc`, `row_max` and `row_sum` of no keys."""
    row_max = tl.full([BLOCK_M], softmax.NO_SCORE, tl.float32)
    return tl.zeros([BLOCK_M, DIM], tl.float32), row_max, tl.zeros([BLOCK_M], tl.float32)


@triton.jit
def softmax_step(products: tl.tensor, state: tl.tuple, site: features.Site) -> tl.tuple:
    """A block's weights, and the `state` to whose `acc` their product with V is to be added."""
    acc, row_max, row_sum = state
    scores = blocks.scores_of(products, site)
    p = scores
    if site.params.hooks.activation is None:
        p, row_max, rescale = softmax.online_softmax(scores, row_max, site.scale)
        row_sum, acc = row_sum * rescale + tl.sum(p, 1), acc * rescale[:, None]
    return features.weights(p, scores, site), acc, row_max, row_sum


@triton.jit
def store_results(
    out: Rows,
    lse: tl.tensor,
    state: tl.tuple,
    params: Params,
    heads: tl.tensor,
    tile: WorkTile,
    scale: tl.tensor,
) -> None:
    """Write a tile's outputs and, unless `lse` is None, its log-sum-exps."""
    acc, row_max, row_sum = state
    row_max, row_sum, norm = features.finish(row_max, row_sum, params, tile.head, scale)
    blocks.store(out, (tile.batch, tile.head), tile.q, tile.start, acc * norm[:, None])
    softmax.store_lse(lse, params, heads, tile, tile.start, row_max, row_sum, scale)


@triton.jit(do_not_specialize=SIZES)
def portable_forward(
    q: Rows,
    k: Rows,
    v: Rows,
    out: Rows,
    lse: tl.tensor,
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
    """`scale` includes log2(e). `lse` may be None."""
    params = Params(group, seqlen_q, seqlen_k, left, right, hooks)
    packing = Packing(cu_seqlens_q, cu_seqlens_k, sequences)
    tile = blocks.own_tile(params, packing, heads, tiles, BLOCK_M)
    q_at, kv_at = (tile.batch, tile.head), (tile.batch, tile.head // group)
    queries = blocks.load(q, q_at, tile.q, tile.start, BLOCK_M)
    acc, row_max, row_sum = first_state(BLOCK_M, blocks.padded(v.DIM.held))
    first, last = masks.key_blocks(params, tile, BLOCK_M, BLOCK_N)
    for index in range(first, last + 1):
        k_start = masks.block_at(params, tile, index) * BLOCK_N
        site = features.Site(params, tile, tile.head, tile.start, k_start, scale)
        keys = blocks.load(k, kv_at, tile.k, k_start, BLOCK_N)
        values = blocks.load(v, kv_at, tile.k, k_start, BLOCK_N)
        state = (acc, row_max, row_sum)
        p, acc, row_max, row_sum = softmax_step(tl.dot(queries, keys.T), state, site)
        acc = tl.dot(p.to(values.dtype), values, acc)
    store_results(out, lse, (acc, row_max, row_sum), params, heads, tile, scale)
    blocks.zero_unowned(out, heads, cu_seqlens_q, sequences, seqlen_q)
    if lse is not None and cu_seqlens_q is not None:
        fill_unowned(lse, heads, 1, owned_rows(cu_seqlens_q, sequences, seqlen_q), float("-inf"))
