"""Attention's forward pass on gfx942 and gfx950: one workgroup for each block of queries."""

from __future__ import annotations

from typing import Any

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention import features, masks, softmax
from tlx.ops._attention.options import Options
from tlx.ops._attention.params import Hooks, Params, Strided
from tlx.ops._attention.portable import plans as portable
from tlx.ops._attention.tile_scheduler import single_tile
from tlx.ops._runtime.amd_tiles import (
    VECTOR,
    await_step,
    close_group,
    fetch,
    in_vectors,
    is_direct,
    store_fetched,
)
from tlx.ops._runtime.plan import Plan, TensorSpec
from tlx.ops._runtime.tiles import LOG2_E

_HEAD_DIMS = (64, 128, 256)
_BLOCK_M = tl.constexpr(128)  # 32 whole rows for each of 4 waves, so the softmax needs no barrier.


@triton.jit
def _head_of(tensor: Strided, batch: tl.tensor, head: tl.tensor) -> Any:
    """A head's first element, and the stride of its positions. `tensor`'s count vectors."""
    start = batch.to(tl.int64) * tensor.batch_stride + head.to(tl.int64) * tensor.head_stride
    return tensor.base + start * VECTOR, tensor.stride * VECTOR


@triton.jit
def _block_of(
    head: tl.tuple, first: tl.tensor, length: tl.tensor, ROWS: tl.constexpr, D: tl.constexpr
) -> Any:
    """The pointer, offsets and mask of a head's positions from `first`."""
    base, stride = head
    rows = tl.arange(0, ROWS)[:, None]
    offsets = rows * stride + tl.arange(0, D)[None, :]
    return base + tl.cast(first, tl.int64) * stride, offsets, rows < length - first


@triton.jit
def _fetch_step(tiles: tl.tuple, heads: tl.tuple, first: tl.tensor, length: tl.tensor) -> Any:
    """Start reading the blocks of K and V from `first`."""
    fetched: tl.tuple = ()
    for at in tl.static_range(2):
        block = _block_of(heads[at], first, length, tiles[at].shape[0], tiles[at].shape[1])
        fetched += (fetch(tiles[at], *block),)
    close_group()
    return fetched


@triton.jit
def amd_attention_forward(
    q: Strided,
    k: Strided,
    v: Strided,
    out: Strided,
    lse: tl.tensor,
    heads: tl.tensor,
    group: tl.tensor,
    seqlen_q: tl.tensor,
    seqlen_k: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    hooks: Hooks,
    scale: tl.tensor,
    D: tl.constexpr,
    BLOCK_N: tl.constexpr,
    MFMA_VERSION: tl.constexpr,
    MFMA_K: tl.constexpr,
) -> None:
    DTYPE: tl.constexpr = tlx.dtype_of(q.base)
    SLOTS: tl.constexpr = 2 if is_direct(tlx.target_name()) else 1
    params = Params(group, seqlen_q, seqlen_k, left, right, hooks)
    tile = single_tile(params, heads, _BLOCK_M)
    batch, head, q_start = tile.batch, tile.head, tile.start
    kv = (_head_of(k, batch, head // group), _head_of(v, batch, head // group))
    begin, end = masks.key_range(params, tile, _BLOCK_M)

    base, offsets, mask = _block_of(_head_of(q, batch, head), q_start, seqlen_q, _BLOCK_M, D)
    # Q passes through LDS to reach its operand layout. K and V then take the same bytes.
    q_tile = tlx.local_alloc((_BLOCK_M, D), DTYPE, 1)
    tlx.local_store(q_tile, tlx.buffer_load(base, offsets, mask, 0.0))
    queries = tlx.local_load(q_tile)
    k_tiles = tlx.local_alloc((BLOCK_N, D), DTYPE, SLOTS)
    v_tiles = tlx.local_alloc((BLOCK_N, D), DTYPE, SLOTS)
    store_fetched((k_tiles[0], v_tiles[0]), _fetch_step((k_tiles[0], v_tiles[0]), kv, begin, end))
    row_max = tl.full([_BLOCK_M], softmax.NO_SCORE, tl.float32)
    row_sum = tl.zeros([_BLOCK_M], tl.float32)
    # Left to itself, Triton would split rows among waves, which then need barriers.
    ROWS: tl.constexpr = tlx.amd_mfma_layout(MFMA_VERSION, [32, 32, MFMA_K], True, [4, 1])
    KEYS: tl.constexpr = tlx.dot_operand_layout(1, ROWS)
    acc = tlx.zeros([_BLOCK_M, D], tl.float32, ROWS)
    for step in range(tl.cdiv(end - begin, BLOCK_N)):
        slot, free, k_start = step % SLOTS, (step + 1) % SLOTS, begin + step * BLOCK_N
        await_step(0)
        fetched = _fetch_step((k_tiles[free], v_tiles[free]), kv, k_start + BLOCK_N, end)
        keys = tlx.local_load(tlx.local_trans(k_tiles[slot]), layout=KEYS, relaxed=True)
        scores = tl.dot(queries, keys)
        site = features.Site(params, tile, head, q_start, k_start, scale)
        scores = features.modify_scores(scores, site)
        if masks.needs_mask(params, tile, q_start, k_start, (_BLOCK_M, BLOCK_N)):
            scores = masks.apply_mask(scores, params, tile, q_start, k_start)
        if SLOTS == 1:  # LLVM may sink the loads past that branch. They start here at the latest.
            tlx.amd_sched_barrier()
        p, row_max, rescale = softmax.online_softmax(scores, row_max, scale)
        row_sum = row_sum * rescale + tl.sum(p, 1)
        values = tlx.local_load(v_tiles[slot], relaxed=True)
        acc = tl.dot(features.weights(p, scores, site).to(DTYPE), values, acc * rescale[:, None])
        store_fetched((k_tiles[free], v_tiles[free]), fetched)
    await_step(0)  # The fetches past the end still write zeros to LDS.

    base, offsets, mask = _block_of(_head_of(out, batch, head), q_start, seqlen_q, _BLOCK_M, D)
    row_max, row_sum, norm = features.finish(row_max, row_sum, params, head, scale)
    tlx.buffer_store((acc * norm[:, None]).to(DTYPE), base, offsets, mask)
    softmax.store_lse(lse, params, heads, tile, q_start, row_max, row_sum, scale)


def plan_forward(
    plan: Plan, q: TensorSpec, k: TensorSpec, v: TensorSpec, out: TensorSpec, lse: Any, *rest: Any
) -> None:
    """Fills `out`, and `lse` unless it is None. `rest` are the `Options`."""
    options, (batch, heads, seqlen_q, head_dim) = Options.unpack(rest), q.shape
    if portable.is_needed(q, v, options, _HEAD_DIMS):
        return portable.plan_forward(plan, q, k, v, out, lse, *rest)
    tensors = *(in_vectors("attention", plan, each) for each in (q, k, v)), out
    plan.launch(
        amd_attention_forward,
        (batch * heads * triton.cdiv(seqlen_q, _BLOCK_M.value),),
        *(Strided(t, *(stride // VECTOR.value for stride in t.strides[:3])) for t in tensors),
        *(lse, heads),
        **options.keywords(q, k),
        scale=options.scale * LOG2_E.value,
        D=head_dim,
        BLOCK_N=32 if head_dim == 256 else 64,  # The output and Q take 192 registers at 256.
        MFMA_VERSION=plan.target.mfma_version,
        MFMA_K=16 if plan.target.has("wide_lds_reads") else 8,
    )
