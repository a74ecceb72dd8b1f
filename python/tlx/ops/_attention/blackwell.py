"""Attention's forward pass on Blackwell. Compiled and simulated, not run on hardware.

A CTA takes two tiles of queries, and has tasks that load, start the dots, take each tile's softmax
and rescale the outputs. tutorials/14_blackwell_attention.py explains the scheme.
"""

from typing import Any

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention import features, masks, softmax
from tlx.ops._attention.options import Options
from tlx.ops._attention.params import Hooks, Params, WorkTile
from tlx.ops._attention.portable import plans as portable
from tlx.ops._attention.tile_scheduler import SIZES, single_tile
from tlx.ops._runtime.plan import Plan, TensorSpec
from tlx.ops._runtime.tiles import LOG2_E

_HEAD_DIMS = (64, 128)  # Two outputs of 256 columns would leave no tensor memory for the scores.
_BLOCK = tl.constexpr(128)  # Queries in a tile, and keys in a step.
_STRIP = tl.constexpr(16)  # Columns of the output that the correction's registers hold.
_STAGES = tl.constexpr(4)  # K and V take turns in these slots.


@triton.jit
def _ring(item: tl.tensor) -> tl.tuple:
    """The slot of an item, and the parity of its lap."""
    return item % _STAGES, item // _STAGES & 1


@triton.jit
def _multiply(tiles: tl.tuple, barriers: tl.tuple, steps: tl.tensor) -> None:
    q, kv, s, p, o = tiles
    q_full, kv_full, kv_empty, s_full, ready, done = barriers
    tlx.barrier_wait(q_full[0], 0)
    tlx.barrier_wait(kv_full[0], 0)
    for tile in tl.static_range(2):
        tlx.async_dot(q[tile], tlx.local_trans(kv[0]), s[tile], False, mBarriers=[s_full[tile]])
    tlx.tcgen05_commit(kv_empty[0])
    for step in range(steps):
        v_slot, v_parity = _ring(2 * step + 1)
        k_slot, k_parity = _ring(2 * step + 2)
        more = step + 1 < steps
        tlx.barrier_wait(kv_full[v_slot], v_parity)
        tlx.barrier_wait(kv_full[k_slot], k_parity, pred=more)
        for tile in tl.static_range(2):
            tlx.barrier_wait(ready[tile], step & 1)
            tlx.async_dot(p[tile], kv[v_slot], o[tile], step > 0, force_async=True)
            # The hardware has the last dot read P before this one overwrites it.
            k = tlx.local_trans(kv[k_slot])
            tlx.async_dot(q[tile], k, s[tile], False, pred=more, mBarriers=[s_full[tile]])
        if more:
            tlx.tcgen05_commit(kv_empty[v_slot])
            tlx.tcgen05_commit(kv_empty[k_slot])
    for tile in tl.static_range(2):
        tlx.tcgen05_commit(done[tile])


@triton.jit
def _correct(
    tiles: tl.tuple,
    barriers: tl.tuple,
    steps: tl.tensor,
    o_desc: tl.tensor_descriptor,
    work: WorkTile,
) -> None:
    alpha, norms, o = tiles
    alpha_full, ready, done = barriers
    for step in range(steps):
        for tile in tl.static_range(2):
            # This step's scores came after the last P V, so the output is at rest.
            tlx.barrier_wait(alpha_full[tile], step & 1)
            if step > 0:
                factors = tlx.local_load(alpha[tile])
                for first in tl.static_range(0, o.shape[1], _STRIP):
                    part = tlx.subslice(o[tile], first, _STRIP)
                    tlx.local_store(part, tlx.local_load(part) * factors)
            tlx.barrier_arrive(ready[tile])
    for tile in tl.static_range(2):
        tlx.barrier_wait(done[tile], 0)
        norm = tlx.local_load(norms[tile])
        for first in tl.static_range(0, o.shape[1], _STRIP):
            values = tlx.local_load(tlx.subslice(o[tile], first, _STRIP)) * norm
            strip = values.to(o_desc.dtype).reshape(o_desc.block_shape)
            o_desc.store([work.batch, work.head, work.start + tile * _BLOCK, first], strip)


@triton.jit(do_not_specialize=SIZES)
def blackwell_attention(
    q_desc: tl.tensor_descriptor,
    k_desc: tl.tensor_descriptor,
    v_desc: tl.tensor_descriptor,
    o_desc: tl.tensor_descriptor,
    lse: tl.tensor,
    heads: tl.tensor,
    group: tl.tensor,
    seqlen_q: tl.tensor,
    seqlen_k: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    hooks: Hooks,
    scale: tl.tensor,
) -> None:
    """`scale` includes log2(e). `lse` may be None."""
    DIM: tl.constexpr = q_desc.block_shape[3]
    TILE_BYTES: tl.constexpr = _BLOCK * DIM * tlx.size_of(q_desc.dtype)
    TMEM: tl.constexpr = tlx.storage_kind.tmem
    q = tlx.local_alloc((_BLOCK, DIM), q_desc.dtype, 2)
    kv = tlx.local_alloc((_BLOCK, DIM), q_desc.dtype, _STAGES)
    o = tlx.local_alloc((_BLOCK, DIM), tl.float32, 2, TMEM)
    columns = tlx.storage_alias_spec(TMEM)
    s = tlx.local_alloc((_BLOCK, _BLOCK), tl.float32, 2, TMEM, reuse=columns)
    p = tlx.local_alloc((_BLOCK, _BLOCK), q_desc.dtype, 2, TMEM, reuse=columns)
    alpha = tlx.local_alloc((_BLOCK, 1), tl.float32, 2, TMEM, reuse=columns)
    norms = tlx.local_alloc((_BLOCK, 1), tl.float32, 2, TMEM, reuse=columns)
    results = tlx.reuse_group(p, alpha, norms, group_type=tlx.reuse_group_type.distinct)
    columns.set_buffer_overlap(tlx.reuse_group(s, results))
    q_full = tlx.alloc_barriers(1)
    kv_full = tlx.alloc_barriers(_STAGES)
    kv_empty = tlx.alloc_barriers(_STAGES)
    s_full = tlx.alloc_barriers(2)
    alpha_full = tlx.alloc_barriers(2)
    ready = tlx.alloc_barriers(2, arrive_count=2)  # P is written, and the output corrected.
    done = tlx.alloc_barriers(2, arrive_count=2)  # The norms are written, and the output complete.

    params = Params(group, seqlen_q, seqlen_k, left, right, hooks)
    work = single_tile(params, heads, 2 * _BLOCK)
    first, last = masks.key_blocks(params, work, 2 * _BLOCK, _BLOCK)
    steps = last + 1 - first

    with tlx.async_tasks():
        with tlx.async_task(num_warps=1, registers=40):
            tlx.barrier_expect_bytes(q_full[0], 2 * TILE_BYTES)
            for tile in tl.static_range(2):
                q_at = [work.batch, work.head, work.start + tile * _BLOCK, 0]
                tlx.async_descriptor_load(q_desc, q[tile], q_at, q_full[0])
            for step in range(steps):
                for is_v in tl.static_range(2):
                    slot, parity = _ring(2 * step + is_v)
                    at = [work.batch, work.head // group, (first + step) * _BLOCK, 0]
                    tlx.barrier_wait(kv_empty[slot], parity ^ 1)
                    tlx.barrier_expect_bytes(kv_full[slot], TILE_BYTES)
                    tlx.async_descriptor_load(
                        v_desc if is_v else k_desc, kv[slot], at, kv_full[slot]
                    )

        with tlx.async_task(num_warps=1, registers=40):
            _multiply((q, kv, s, p, o), (q_full, kv_full, kv_empty, s_full, ready, done), steps)

        with tlx.async_task(num_warps=4, registers=200, replicate=2):
            TILE: tl.constexpr = tlx.async_task_replica_id()
            q_start = work.start + TILE * _BLOCK
            row_max = tl.full((_BLOCK,), softmax.NO_SCORE, tl.float32)
            row_sum = tl.zeros((_BLOCK,), tl.float32)
            for step in range(steps):
                tlx.barrier_wait(s_full[TILE], step & 1)
                k_start, scores = (first + step) * _BLOCK, tlx.local_load(s[TILE])
                site = features.Site(params, work, work.head, q_start, k_start, scale)
                scores = features.modify_scores(scores, site)
                if masks.needs_mask(params, work, q_start, k_start, (_BLOCK, _BLOCK)):
                    scores = masks.apply_mask(scores, params, work, q_start, k_start)
                row_max, rescale = softmax.update_max(scores, row_max, scale)
                tlx.local_store(alpha[TILE], rescale[:, None])
                tlx.barrier_arrive(alpha_full[TILE])
                shift = row_max * scale
                if tlx.task_any(tl.abs(shift) > softmax.LARGE_EXPONENT):
                    scores, shift = scores - row_max[:, None], tl.zeros_like(shift)
                weights = tl.exp2(scores * scale - shift[:, None])
                row_sum = row_sum * rescale + tl.sum(weights, 1)
                tlx.local_store(p[TILE], features.weights(weights, scores, site).to(q_desc.dtype))
                tlx.barrier_arrive(ready[TILE])
            row_max, row_sum, norm = features.finish(row_max, row_sum, params, work.head, scale)
            tlx.local_store(norms[TILE], norm[:, None])
            tlx.barrier_arrive(done[TILE])
            softmax.store_lse(lse, params, heads, work, q_start, row_max, row_sum, scale)

        with tlx.async_task("default"):
            _correct((alpha, norms, o), (alpha_full, ready, done), steps, o_desc, work)


def plan_forward(
    plan: Plan, q: TensorSpec, k: TensorSpec, v: TensorSpec, out: TensorSpec, lse: Any, *rest: Any
) -> None:
    """Fills `out`, and `lse` unless it is None. `rest` are the `Options`."""
    options, (batch, heads, seqlen_q, head_dim) = Options.unpack(rest), q.shape
    if portable.is_needed(q, v, options, _HEAD_DIMS):
        return portable.plan_forward(plan, q, k, v, out, lse, *rest)
    plan.launch(
        blackwell_attention,
        (batch * heads * triton.cdiv(seqlen_q, 2 * _BLOCK.value),),
        *(plan.for_tma(each).tiles(_BLOCK.value, head_dim) for each in (q, k, v)),
        *(out.tiles(_BLOCK.value, _STRIP.value), lse, heads),
        **options.keywords(q, k),
        scale=options.scale * LOG2_E.value,
    )
