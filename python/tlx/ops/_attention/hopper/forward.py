"""The forward kernel of attention on Hopper.

A CTA loops over tiles of queries. Its producer streams K and V through two pipes, last block
first. Each consumer owns 64 queries; in every step it starts the scores of one block and the
output of the block before, and computes a softmax while the tensor cores work. Consumers take
turns to start, so that one's softmax runs beside another's products. The overlap carries across
tiles: a tile's last output is started together with the next tile's first scores.

A softmax may subtract any number from a row, so long as nothing overflows. Unmasked blocks
therefore keep the `row_max` that they find, and update it, and rescale the output, only when their
weights come out large. That spares a third of the arithmetic outside the tensor cores. They also
scale before they subtract, in one instruction, unless `row_max` is too large for that.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention import features, masks, softmax
from tlx.ops._attention.params import Hooks, Params, WorkTile
from tlx.ops._attention.tile_scheduler import SIZES, TileScheduler, count_steps, work_tile
from tlx.ops._attention.varlen import coordinates
from tlx.ops._runtime.tiles import ROWS, store, strips

_TURN = tl.constexpr(9)  # The named barrier of the first consumer's turn.
_TURN_THREADS = tl.constexpr(256)  # The consumer whose turn comes, and the one before it.
_MAX_SUM = tl.constexpr(4096.0)  # Of eight weights; each must stay below fp16's 65504.


class Pipes(NamedTuple):
    q: tlx.Pipe
    k: tlx.Pipe
    v: tlx.Pipe


@triton.jit
def _produce(
    descs: tl.tuple, pipes: Pipes, scheduler: TileScheduler, params: Params, CONSUMERS: tl.constexpr
) -> None:
    q_desc, k_desc, v_desc = descs
    BLOCK_N: tl.constexpr = k_desc.block_shape[-2]
    steps = count_steps(scheduler)
    item = 0
    v_at = (0,) * len(v_desc.block_shape)  # V runs one block behind K.
    # The step after the last repeats it, with one block only: consumers always look a tile ahead.
    for step in range(steps + 1):
        tile = work_tile(scheduler, params, tl.minimum(step, steps - 1), CONSUMERS * ROWS)
        first, last = masks.key_blocks(params, tile, CONSUMERS * ROWS, BLOCK_N)
        for block in range(last, tl.where(step < steps, first, last) - 1, -1):
            kv_head, k_start = (
                tile.head // params.group,
                masks.block_at(params, tile, block) * BLOCK_N,
            )
            k_at = coordinates(k_desc, tile.batch, kv_head, tile.k, k_start)
            pipes.k.load(item, (k_desc, k_at))
            if block == last:
                for consumer in tl.static_range(CONSUMERS):
                    q_start = tile.start + consumer * ROWS
                    q_at = coordinates(q_desc, tile.batch, tile.head, tile.q, q_start)
                    pipes.q.load(step * CONSUMERS + consumer, (q_desc, q_at))
            if item > 0:
                pipes.v.load(item - 1, (v_desc, v_at))
            v_at = k_at
            item += 1


@triton.jit
def _corner(params: Params, tile: WorkTile, index: tl.tensor, BLOCK_N: tl.constexpr) -> tl.tuple:
    """The head, first query and first key of this consumer's block at `index`."""
    q_start = tile.start + tlx.async_task_replica_id() * ROWS
    return tile.head, q_start, masks.block_at(params, tile, index) * BLOCK_N


@triton.jit
def _modify(scores: tl.tensor, site: features.Site) -> tl.tensor:
    """`scores` after the hooks and the band."""
    scores = features.modify_scores(scores, site)
    return masks.apply_mask(scores, site.params, site.tile, site.q_start, site.k_start)


@triton.jit
def _weights(
    scores: tl.tensor,
    row_max: tl.tensor,
    site: features.Site,
    dtype: tl.constexpr,
    FUSED: tl.constexpr = False,
) -> tl.tuple:
    """The weights as an operand, and their sums: eight a row, so that none crosses threads."""
    p = softmax.exponentiate(scores, row_max, site.scale, FUSED)
    return features.weights(p, scores, site).to(dtype), tl.sum(
        p.reshape(ROWS, p.shape[1] // 8, 8), 1
    )


@triton.jit
def _rescale(
    scores: tl.tensor, state: tl.tuple, site: features.Site, dtype: tl.constexpr
) -> tl.tuple:
    """A block's weights and their sums, and the softmax's `state` under the updated `row_max`."""
    row_max, acc, row_sum = state
    row_max, rescale = softmax.update_max(scores, row_max, site.scale)
    rescale = rescale[:, None]
    p, sums = _weights(scores, row_max, site, dtype)
    if site.params.hooks.activation is None:
        acc *= rescale
    return p, sums, row_max, acc, row_sum * rescale


@triton.jit
def _score(q: tl.tensor, k: tlx.buffered_tensor) -> tl.tensor:
    return tlx.async_dot_wait(0, tlx.async_dot(q, tlx.local_trans(k)))


@triton.jit
def _start_products(
    q: tl.tensor,
    p: tl.tensor,
    acc: tl.tensor,
    pipes: Pipes,
    item: tl.tensor,
    CONSUMERS: tl.constexpr,
) -> tl.tuple:
    """The finished scores of block `item`, and `acc` with the block before it, in flight."""
    me: tl.constexpr = tlx.async_task_replica_id()
    k = pipes.k.wait(item)
    tlx.named_barrier_wait(_TURN + me, _TURN_THREADS)
    scores = tlx.async_dot(q, tlx.local_trans(k))
    acc = tlx.async_dot(p, pipes.v.wait(item - 1), acc)
    tlx.named_barrier_arrive(_TURN + (me + 1) % CONSUMERS, _TURN_THREADS)
    return tlx.async_dot_wait(1, scores), acc


@triton.jit
def _take_queries(queries: tlx.Pipe, item: tl.tensor, Q_IN_REGISTERS: tl.constexpr) -> tl.tensor:
    q = queries.wait(item)
    if Q_IN_REGISTERS:
        held = tlx.local_load(q)
        queries.release(item)
        return held
    else:
        return q


@triton.jit
def _consume(
    descs: tl.tuple,
    lse: tl.tensor,
    staging: tlx.buffered_tensor,
    pipes: Pipes,
    scheduler: TileScheduler,
    params: Params,
    scale: tl.tensor,
    CONSUMERS: tl.constexpr,
    CUTS_SEVERAL: tl.constexpr,
    Q_IN_REGISTERS: tl.constexpr,
) -> None:
    me: tl.constexpr = tlx.async_task_replica_id()
    k_desc, o_desc = descs
    dtype: tl.constexpr = staging.dtype
    HEAD_DIM: tl.constexpr = k_desc.block_shape[-1]
    BLOCK_N: tl.constexpr = k_desc.block_shape[-2]
    BLOCK_M: tl.constexpr = CONSUMERS * ROWS
    WIDTH: tl.constexpr = staging.shape[1]
    BLOCK: tl.constexpr = (ROWS, BLOCK_N)
    steps = count_steps(scheduler)
    if me == CONSUMERS - 1:
        tlx.named_barrier_arrive(_TURN, _TURN_THREADS)

    tile = work_tile(scheduler, params, 0, BLOCK_M)
    first, last = masks.key_blocks(params, tile, BLOCK_M, BLOCK_N)
    q = _take_queries(pipes.q, me, Q_IN_REGISTERS)
    scores = _score(q, pipes.k.wait(0))
    pipes.k.release(0)
    site = features.Site(params, tile, *_corner(params, tile, last, BLOCK_N), scale)
    scores = _modify(scores, site)
    row_max = tl.maximum(tl.max(scores, 1), softmax.NO_SCORE)
    p, row_sum = _weights(scores, row_max, site, dtype)
    item = 1

    for step in range(steps):
        q_start = tile.start + me * ROWS
        acc = tl.zeros([ROWS, HEAD_DIM], tl.float32)
        low, high = masks.unmasked_blocks(params, tile, q_start, first, last, BLOCK, CUTS_SEVERAL)
        bounds = (last, high, low, first)  # Of masked, unmasked and masked blocks.
        for phase in tl.static_range(0 if CUTS_SEVERAL else 1, 2 if params.left is None else 3):
            for block in range(bounds[phase] - 1, bounds[phase + 1] - 1, -1):
                scores, acc = _start_products(q, p, acc, pipes, item, CONSUMERS)
                acc = tlx.async_dot_wait(0, acc)
                pipes.v.release(item - 1)
                state = (row_max, acc, row_sum)
                site = features.Site(params, tile, *_corner(params, tile, block, BLOCK_N), scale)
                if phase == 1:
                    scores = features.modify_scores(scores, site)
                    p, sums = _weights(scores, row_max, site, dtype, FUSED=True)
                    inexact = tl.abs(row_max * scale) > softmax.LARGE_EXPONENT
                    if params.hooks.activation is None and tlx.task_any(
                        (sums > _MAX_SUM) | inexact[:, None]
                    ):
                        # Keeping the scores for this rare case would take as many registers again.
                        scores = _score(q, pipes.k.buffers(item))
                        scores = features.modify_scores(scores, site)
                        p, sums, row_max, acc, row_sum = _rescale(scores, state, site, dtype)
                    pipes.k.release(item)
                else:
                    pipes.k.release(item)
                    scores = _modify(scores, site)
                    p, sums, row_max, acc, row_sum = _rescale(scores, state, site, dtype)
                row_sum += sums
                item += 1

        done, whole_sum = tile, tl.sum(row_sum, 1)
        row_max, whole_sum, norm = features.finish(row_max, whole_sum, params, tile.head, scale)
        softmax.store_lse(lse, params, scheduler.heads, done, q_start, row_max, whole_sum, scale)

        if not Q_IN_REGISTERS:
            pipes.q.release(step * CONSUMERS + me)
        tile = work_tile(scheduler, params, tl.minimum(step + 1, steps - 1), BLOCK_M)
        first, last = masks.key_blocks(params, tile, BLOCK_M, BLOCK_N)
        q = _take_queries(pipes.q, (step + 1) * CONSUMERS + me, Q_IN_REGISTERS)
        scores, acc = _start_products(q, p, acc, pipes, item, CONSUMERS)
        pipes.k.release(item)
        site = features.Site(params, tile, *_corner(params, tile, last, BLOCK_N), scale)
        scores = _modify(scores, site)
        row_max = tl.maximum(tl.max(scores, 1), softmax.NO_SCORE)
        acc = tlx.async_dot_wait(0, acc)
        pipes.v.release(item - 1)
        p, row_sum = _weights(scores, row_max, site, dtype)
        item += 1
        parts = strips((acc * norm[:, None]).to(dtype), WIDTH)
        for part in tl.static_range(len(parts)):
            at = coordinates(o_desc, done.batch, done.head, done.q, q_start, part * WIDTH)
            store(o_desc, staging, parts[part], at, 1)

    if me == 0:  # Takes the turn that the last consumer's final step gave.
        tlx.named_barrier_wait(_TURN, _TURN_THREADS)
    tlx.async_descriptor_store_wait(0)


@triton.jit(do_not_specialize=SIZES)
def attention_forward(
    q_desc: tl.tensor_descriptor,
    k_desc: tl.tensor_descriptor,
    v_desc: tl.tensor_descriptor,
    o_desc: tl.tensor_descriptor,
    lse: tl.tensor,
    owners: tl.tensor,
    cu_seqlens_q: tl.tensor,
    cu_seqlens_k: tl.tensor,
    batch_heads: tl.uint32,
    heads: tl.uint32,
    tiles: tl.uint32,
    section: tl.uint32,
    group: tl.int32,
    seqlen_q: tl.int32,
    seqlen_k: tl.int32,
    left: tl.tensor,
    right: tl.tensor,
    hooks: Hooks,
    scale: tl.float32,
    CONSUMERS: tl.constexpr,
    REGISTERS: tl.constexpr,
    STAGES: tl.constexpr,
    CUTS_SEVERAL: tl.constexpr,
    Q_IN_REGISTERS: tl.constexpr,
) -> None:
    """`scale` includes log2(e). `STAGES` are those of Q, K and V. `lse` may be None."""
    queries = tlx.pipe(STAGES[0] * CONSUMERS, q_desc)
    keys = tlx.pipe(STAGES[1], k_desc, consumers=CONSUMERS)
    values = tlx.pipe(STAGES[2], v_desc, consumers=CONSUMERS)
    staging = tlx.local_alloc((ROWS, o_desc.block_shape[-1]), o_desc.dtype, CONSUMERS)
    pipes = Pipes(queries, keys, values)
    packing = (owners, cu_seqlens_q, cu_seqlens_k)
    scheduler = TileScheduler(*packing, batch_heads, heads, tiles, section)
    params = Params(group, seqlen_q, seqlen_k, left, right, hooks)
    with tlx.async_tasks():
        with tlx.async_task("default"):
            _produce((q_desc, k_desc, v_desc), pipes, scheduler, params, CONSUMERS)
        with tlx.async_task(num_warps=4, num_regs=REGISTERS, replicate=CONSUMERS):
            _consume(
                *((k_desc, o_desc), lse, staging[tlx.async_task_replica_id()], pipes, scheduler),
                *(params, scale, CONSUMERS, CUTS_SEVERAL, Q_IN_REGISTERS),
            )
