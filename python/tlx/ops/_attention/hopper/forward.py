"""The forward kernel of attention on Hopper.

A CTA loops over tiles of queries. Its producer streams K and V through two pipes, last block
first. Each consumer owns 64 queries; in every step it starts the scores of one block and the
output of the block before, and computes a softmax while the tensor cores work. Consumers take
turns to start, so that one's softmax runs beside another's products. The overlap carries across
tiles: a tile's last output is started together with the next tile's first scores.

A softmax may subtract any number from a row, so long as nothing overflows, and keeping a stale
maximum spares a third of the arithmetic outside the tensor cores. But only under the true one is
the largest weight 1, and so not rounded, which shows in rows that a few keys dominate. So a tile
speculates on its maxima only if its first weights are even, and only until one comes out large.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention import features, masks, softmax
from tlx.ops._attention.features import Site
from tlx.ops._attention.hopper import forward_softmax as online
from tlx.ops._attention.hopper.forward_producer import (
    Pipes,
    as_operand,
    produce,
    share,
    tile_and_blocks,
)
from tlx.ops._attention.hopper.forward_softmax import Rows
from tlx.ops._attention.params import Broadcast, Hooks, Params, WorkTile
from tlx.ops._attention.tile_scheduler import SIZES, TileScheduler
from tlx.ops._attention.varlen import coordinates
from tlx.ops._attention.work_queue import COUNTER, WorkQueue, count_work, first_number, next_number
from tlx.ops._runtime.tiles import ROWS, store, strips

_TURN = tl.constexpr(9)  # The named barrier of the first consumer's turn.
_TURN_THREADS = tl.constexpr(256)  # The consumer whose turn comes, and the one before it.
_MIN_SUM = tl.constexpr(1.75)  # Of a row whose largest weight, 1, does not dominate it.
_MAX_SUM = tl.constexpr(48.0)  # Of an eighth of a block's weights under a stale maximum.
_TINY = tl.constexpr(1e-30)


class Job(NamedTuple):
    """A consumer's share of its CTA's `step`-th tile, and the indices of that tile's blocks."""

    tile: WorkTile
    step: tl.tensor
    first: tl.tensor
    last: tl.tensor
    scale: tl.tensor


class Output(NamedTuple):
    desc: tl.tensor_descriptor
    staging: tlx.buffered_tensor
    lse: tl.tensor
    heads: tl.tensor
    descale: Broadcast


@triton.jit
def _descaled(value: tl.tensor, descale: Broadcast, params: Params, tile: WorkTile) -> tl.tensor:
    if descale is not None:
        at = (tile.batch + tile.sequence, tile.head // params.group)
        value *= tl.load(masks.address(descale, at))
    return value


@triton.jit
def _job(
    queue: WorkQueue,
    params: Params,
    scales: tl.tuple,
    number: tl.tensor,
    step: tl.tensor,
    CONFIG: tl.constexpr,
) -> Job:
    tile, first, last = tile_and_blocks(queue, params, number, CONFIG)
    tile = share(tile, tlx.async_task_replica_id(), CONFIG)
    scale = _descaled(_descaled(scales[0], scales[1], params, tile), scales[2], params, tile)
    if scales[1] is not None or scales[2] is not None:  # The softmax needs a positive scale.
        scale = tl.where(scale >= 0, tl.maximum(scale, _TINY), float("nan"))
    return Job(tile, step, first, last, scale)


@triton.jit
def _corner(params: Params, job: Job, index: tl.tensor, BLOCK_N: tl.constexpr) -> tl.tuple:
    """The `Site` of the block at `index`, less `params`."""
    tile = job.tile
    return tile, tile.head, tile.start, masks.block_at(params, tile, index) * BLOCK_N, job.scale


@triton.jit
def _apply_band(scores: tl.tensor, site: Site) -> tl.tensor:
    return masks.apply_mask(scores, site.params, site.tile, site.q_start, site.k_start)


@triton.jit
def _take_queries(pipes: Pipes, step: tl.tensor, CONFIG: tl.constexpr) -> tl.tensor:
    item = step * CONFIG.consumers + tlx.async_task_replica_id()
    q = pipes.q.wait(item)
    if CONFIG.q_in_registers:
        held = tlx.local_load(q)
        pipes.q.release(item)
        return held
    else:
        return q


@triton.jit
def _release_keys(
    pipes: Pipes, item: tl.tensor, job: Job, index: tl.tensor, CONFIG: tl.constexpr
) -> None:
    """Release K, and after a tile's last scores also a Q that is not in registers."""
    pipes.k.release(item)
    if not CONFIG.q_in_registers:
        own = job.step * CONFIG.consumers + tlx.async_task_replica_id()
        pipes.q.release(own, index == job.first)


@triton.jit
def _score(q: tl.tensor, k: tlx.buffered_tensor) -> tl.tensor:
    return tlx.async_dot_wait(0, tlx.async_dot(q, tlx.local_trans(k)))


@triton.jit
def _start_output(p: tl.tensor, acc: tl.tensor, pipes: Pipes, item: tl.tensor) -> tl.tensor:
    v = pipes.v.wait(item)
    return tlx.async_dot(p, v if pipes.raw_v is None else tlx.local_trans(v), acc)


@triton.jit
def _await_output(acc: tl.tensor, pipes: Pipes, item: tl.tensor) -> tl.tensor:
    acc = tlx.async_dot_wait(0, acc)
    pipes.v.release(item)
    return acc


@triton.jit
def _start_products(
    q: tl.tensor, p: tl.tensor, acc: tl.tensor, pipes: Pipes, item: tl.tensor, CONFIG: tl.constexpr
) -> tl.tuple:
    """In flight: the scores of block `item`, and `acc` with the block before it."""
    me: tl.constexpr = tlx.async_task_replica_id()
    k = pipes.k.wait(item)
    tlx.named_barrier_wait(_TURN + me, _TURN_THREADS)
    scores = tlx.async_dot(q, tlx.local_trans(k))
    acc = _start_output(p, acc, pipes, item - 1)
    tlx.named_barrier_arrive(_TURN + (me + 1) % CONFIG.consumers, _TURN_THREADS)
    return scores, acc


@triton.jit
def _first_softmax(scores: tl.tensor, params: Params, job: Job, dtype: tl.constexpr) -> tl.tuple:
    site = Site(params, *_corner(params, job, job.last, scores.shape[1]))
    scores = _apply_band(features.modify_scores(scores, site), site)
    weights, rows = online.start(scores, job.scale, dtype)
    return features.weights(weights, scores, site), rows


@triton.jit
def _speculate(
    q: tl.tensor,
    state: tl.tuple,
    pipes: Pipes,
    params: Params,
    job: Job,
    low: tl.tensor,
    CONFIG: tl.constexpr,
) -> tl.tuple:
    """Go on towards block `low` under stale maxima, for as long as no key dominates a row."""
    acc, p, rows, item, index = state
    goes_on = False
    if index > low:  # The sums also lend the vote their layout.
        goes_on = not tlx.task_any(tl.sum(rows.sums, 1)[:, None] + rows.sums * 0 < _MIN_SUM)
    while goes_on:
        site = Site(params, *_corner(params, job, index, CONFIG.block_n))
        scores, acc = _start_products(q, p, acc, pipes, item, CONFIG)
        scores = features.modify_scores(tlx.async_dot_wait(1, scores), site)
        guess, sums = online.weigh(scores, rows)
        fails = tlx.task_any(sums > _MAX_SUM)
        acc = _await_output(acc, pipes, item - 1)
        p = as_operand(features.weights(guess, scores, site), p.dtype)
        if fails:  # Keeping the scores for this rare case would take as many registers again.
            scores = features.modify_scores(_score(q, pipes.k.buffers(item)), site)
            rows, rescale = online.advance(scores, rows, job.scale, True, p.dtype)
            weights, sums = online.weigh(scores, rows)
            acc, p = acc * rescale, as_operand(features.weights(weights, scores, site), p.dtype)
        pipes.k.release(item)
        rows, item, index = online.add(rows, sums), item + 1, index - 1
        goes_on = (index > low) & (not fails)
    return acc, p, rows, item, index


@triton.jit
def _exact_blocks(
    q: tl.tensor,
    state: tl.tuple,
    pipes: Pipes,
    params: Params,
    job: Job,
    bounds: tl.tuple,
    CONFIG: tl.constexpr,
    MASKED: tl.constexpr,
) -> tl.tuple:
    """Go on through block `final`. If `MASKED`, the band cuts all but `low` to `high - 1`."""
    acc, p, rows, item, begin = state
    low, high, final = bounds
    negative = True
    for index in range(begin, final - 1, -1):
        site = Site(params, *_corner(params, job, index, CONFIG.block_n))
        scores, acc = _start_products(q, p, acc, pipes, item, CONFIG)
        if params.hooks.activation is None and negative:
            negative = online.any_negative(rows)
        scores = tlx.async_dot_wait(1, scores)
        _release_keys(pipes, item, job, index, CONFIG)
        scores = features.modify_scores(scores, site)
        if MASKED and (index >= high) | (index < low):
            scores = _apply_band(scores, site)
        rows, rescale = online.advance(scores, rows, job.scale, negative, p.dtype)
        # This passes at once. But ptxas moves nothing across its loop, so the maxima are found
        # under the dot, and the rescaling fills the gaps between the exponentials.
        pipes.v.wait(item - 1)
        acc = _await_output(acc, pipes, item - 1)
        if params.hooks.activation is None:
            acc *= rescale
        weights, sums = online.weigh(scores, rows)
        p = as_operand(features.weights(weights, scores, site), p.dtype)
        rows, item = online.add(rows, sums), item + 1
    return acc, p, rows, item, tl.minimum(begin, final - 1)


@triton.jit
def _later_blocks(
    q: tl.tensor,
    state: tl.tuple,
    pipes: Pipes,
    params: Params,
    job: Job,
    CONFIG: tl.constexpr,
    CUTS_SEVERAL: tl.constexpr,
) -> tl.tuple:
    """Go through a tile's blocks after the first. The last one's weights are left in the state."""
    MASKED: tl.constexpr = CUTS_SEVERAL or params.left is not None
    BLOCK: tl.constexpr = (ROWS, CONFIG.block_n)
    tile, first = job.tile, job.first
    low, high = masks.unmasked_blocks(
        params, tile, tile.start, first, job.last, BLOCK, CUTS_SEVERAL
    )
    if CONFIG.speculates:
        # Under a mask, a row may have seen too few keys until after one unmasked block.
        final = tl.maximum(high if params.right is None else high - 1, first)
        for part in range(1 if params.right is None else 0, 2):
            state = _speculate(
                q, state, pipes, params, job, tl.where(part == 1, low, state[4]), CONFIG
            )
            final = tl.where(part == 1, first, final)
            state = _exact_blocks(q, state, pipes, params, job, (low, high, final), CONFIG, MASKED)
        return state
    else:
        return _exact_blocks(q, state, pipes, params, job, (low, high, first), CONFIG, MASKED)


@triton.jit
def _finish(output: Output, params: Params, job: Job, rows: Rows) -> tl.tensor:
    """Store the log-sum-exps, and give the factors of the output's rows."""
    tile, scale = job.tile, job.scale
    row_max, row_sum, unit = online.totals(rows)
    row_max, row_sum, norm = features.finish(row_max, row_sum, params, tile.head, scale)
    softmax.store_lse(output.lse, params, output.heads, tile, tile.start, row_max, row_sum, scale)
    if params.hooks.activation is None:
        norm *= unit
    return _descaled(norm, output.descale, params, tile)[:, None]


@triton.jit
def _store(output: Output, tile: WorkTile, acc: tl.tensor, norm: tl.tensor) -> None:
    WIDTH: tl.constexpr = output.staging.shape[1]
    parts = strips(acc, WIDTH) if acc.shape[1] > WIDTH else (acc,)
    for part in tl.static_range(len(parts)):
        at = coordinates(output.desc, tile.batch, tile.head, tile.q, tile.start, part * WIDTH)
        store(output.desc, output.staging, parts[part] * norm, at, 1)


@triton.jit
def _consume(
    output: Output,
    pipes: Pipes,
    queue: WorkQueue,
    params: Params,
    scales: tl.tuple,
    v_desc: tl.tensor_descriptor,
    CONFIG: tl.constexpr,
    CUTS_SEVERAL: tl.constexpr,
) -> None:
    me: tl.constexpr = tlx.async_task_replica_id()
    dtype: tl.constexpr = v_desc.dtype
    V_DIM: tl.constexpr = v_desc.block_shape[-1]
    if me == CONFIG.consumers - 1:
        tlx.named_barrier_arrive(_TURN, _TURN_THREADS)
    step, item = 0, 1
    job = _job(queue, params, scales, first_number(), step, CONFIG)
    q = _take_queries(pipes, step, CONFIG)
    opening = _score(q, pipes.k.wait(0))
    _release_keys(pipes, 0, job, job.last, CONFIG)
    p, rows = _first_softmax(opening, params, job, dtype)
    p = as_operand(p, dtype)
    goes_on = True
    while goes_on:
        state = (tl.zeros([ROWS, V_DIM], tl.float32), p, rows, item, job.last - 1)
        state = _later_blocks(q, state, pipes, params, job, CONFIG, CUTS_SEVERAL)
        acc, p, rows, item, _ = state
        number, done = next_number(queue, job.step), job
        goes_on = number < queue.count
        if goes_on:
            q = _take_queries(pipes, done.step + 1, CONFIG)
            scores, acc = _start_products(q, p, acc, pipes, item, CONFIG)
            norm = _finish(output, params, done, rows)
            job = _job(queue, params, scales, number, done.step + 1, CONFIG)
            scores = tlx.async_dot_wait(1, scores)
            _release_keys(pipes, item, job, job.last, CONFIG)
            weights, rows = _first_softmax(scores, params, job, dtype)
            acc = _await_output(acc, pipes, item - 1)
            p = as_operand(weights, dtype)
            _store(output, done.tile, acc, norm)
        else:
            acc = _start_output(p, acc, pipes, item - 1)
            norm = _finish(output, params, done, rows)
            _store(output, done.tile, _await_output(acc, pipes, item - 1), norm)
        item += 1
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
    q_descale: Broadcast,
    k_descale: Broadcast,
    v_descale: Broadcast,
    work: tl.tensor,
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
    CONFIG: tl.constexpr,
    CUTS_SEVERAL: tl.constexpr,
) -> None:
    """`scale` includes log2(e). `lse` and the descales may be None."""
    CONSUMERS: tl.constexpr = CONFIG.consumers
    queries = tlx.pipe(CONFIG.q_stages * CONSUMERS, q_desc)
    keys = tlx.pipe(CONFIG.k_stages, k_desc, consumers=CONSUMERS)
    if CONFIG.raw_stages:
        raw_values = tlx.pipe(CONFIG.raw_stages, v_desc)
        turned: tl.constexpr = (v_desc.block_shape[-1], CONFIG.block_n)
        values = tlx.pipe(CONFIG.v_stages, (turned, v_desc.dtype), consumers=CONSUMERS)
    else:
        raw_values = None
        values = tlx.pipe(CONFIG.v_stages, v_desc, consumers=CONSUMERS)
    staging = tlx.local_alloc((ROWS, CONFIG.store_n), o_desc.dtype, CONSUMERS)
    pipes = Pipes(queries, keys, values, raw_values)
    dense = TileScheduler(batch_heads, heads, tiles, section)
    count = count_work(dense, work)
    draws = None if work is None else tlx.tile_scheduler(work + COUNTER, count, CONSUMERS)
    queue = WorkQueue(count, dense, work, draws)
    params = Params(group, seqlen_q, seqlen_k, left, right, hooks)
    with tlx.async_tasks():
        with tlx.async_task("default"):
            produce((q_desc, k_desc, v_desc), pipes, queue, params, CONFIG)
        with tlx.async_task(num_warps=4, num_regs=CONFIG.registers, replicate=CONSUMERS):
            if work is None or first_number() < count:
                own = staging[tlx.async_task_replica_id()]
                output = Output(o_desc, own, lse, heads * CONFIG.heads, v_descale)
                scales = (scale, q_descale, k_descale)
                _consume(output, pipes, queue, params, scales, v_desc, CONFIG, CUTS_SEVERAL)
