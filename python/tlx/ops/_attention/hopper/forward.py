"""The forward kernel of attention on Hopper.

A CTA loops over tiles of queries. Its producer streams K and V through two pipes, last block
first, and each consumer takes 64 queries through `forward_mainloop`. The tensor cores stay busy
between tiles: a tile's output is stored while they compute the next tile's first scores.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention import features, masks, softmax
from tlx.ops._attention.hopper import forward_mainloop as mainloop
from tlx.ops._attention.hopper import forward_softmax as online
from tlx.ops._attention.hopper.forward_mainloop import Job
from tlx.ops._attention.hopper.forward_producer import (
    Pipes,
    produce,
    share,
    tile_and_blocks,
    transpose,
)
from tlx.ops._attention.hopper.forward_softmax import Rows
from tlx.ops._attention.params import Broadcast, Hooks, Params, WorkTile
from tlx.ops._attention.tile_scheduler import SIZES, TileScheduler
from tlx.ops._attention.varlen import coordinates
from tlx.ops._attention.work_queue import COUNTER, WorkQueue, count_work, first_number, next_number
from tlx.ops._runtime.tiles import ROWS, store, strips

_TINY = tl.constexpr(1e-30)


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
    if CONFIG.skips:
        own_last = tl.maximum(masks.key_blocks(params, tile, ROWS, CONFIG.block_n)[1], first)
        return Job(tile, step, first, own_last, scale, last - own_last)
    else:
        return Job(tile, step, first, last, scale, 0)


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
def _skip(pipes: Pipes, item: tl.tensor, count: tl.tensor) -> tl.tensor:
    """Let `count` blocks from `item` on pass unread, and give the item that follows."""
    for hidden in range(item, item + count):
        pipes.k.wait(hidden)
        pipes.k.release(hidden)
        pipes.v.wait(hidden)
        pipes.v.release(hidden)
    return item + count


@triton.jit
def _open(pipes: Pipes, item: tl.tensor, job: Job, CONFIG: tl.constexpr) -> tl.tuple:
    """With no dot in flight: a job's queries, its first scores, and their block's item."""
    q = _take_queries(pipes, job.step, CONFIG)
    if CONFIG.skips:
        item = _skip(pipes, item, job.hidden)
    scores = mainloop.start_first_scores(q, pipes.k.wait(item), CONFIG)
    return q, tlx.async_dot_wait(0, scores), item


@triton.jit
def _finish(output: Output, params: Params, job: Job, rows: Rows, dtype: tl.constexpr) -> tl.tensor:
    """Store the log-sum-exps, and give the factors of the output's rows."""
    tile, scale = job.tile, job.scale
    row_max, row_sum, unit = online.totals(rows, scale, dtype)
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
    CONFIG: tl.constexpr,
) -> None:
    me: tl.constexpr = tlx.async_task_replica_id()
    v = pipes.v.buffers(0)
    V_DIM: tl.constexpr = v.shape[0 if v.dtype.primitive_bitwidth == 8 else 1]
    if me == CONFIG.consumers - 1:
        mainloop.pass_turn(CONFIG)
    job = _job(queue, params, scales, first_number(), 0, CONFIG)
    q, scores, item = _open(pipes, 0, job, CONFIG)
    goes_on = True
    while goes_on:
        mainloop.release_keys(pipes, item, job, job.last, CONFIG)
        first = mainloop.first_block(scores, params, job, v.dtype, CONFIG)
        acc, p, rows, item = mainloop.later_blocks(
            q, first, pipes, item + 1, params, job, CONFIG, V_DIM
        )
        number, done = next_number(queue, job.step), job
        goes_on = number < queue.count
        if not CONFIG.skips and goes_on:
            mainloop.wait_turn(CONFIG)
            acc = mainloop.start_output(p, acc, pipes, item - 1)
            q = _take_queries(pipes, done.step + 1, CONFIG)
            scores = mainloop.start_first_scores(q, pipes.k.wait(item), CONFIG)
            mainloop.pass_turn(CONFIG)
            pipes.v.wait(item - 1)  # This passes at once, but ptxas moves nothing across it.
            norm = _finish(output, params, done, rows, p.dtype)
            _store(output, done.tile, mainloop.await_output(acc, pipes, item - 1, 1), norm)
            job = _job(queue, params, scales, number, done.step + 1, CONFIG)
            scores = tlx.async_dot_wait(0, scores)
        else:
            acc = mainloop.start_output(p, acc, pipes, item - 1)
            norm = _finish(output, params, done, rows, p.dtype)
            _store(output, done.tile, mainloop.await_output(acc, pipes, item - 1), norm)
            scores = tl.zeros_like(scores)  # Or the old ones would keep their registers.
            if CONFIG.skips and goes_on:
                job = _job(queue, params, scales, number, done.step + 1, CONFIG)
                q, scores, item = _open(pipes, item, job, CONFIG)
    if me == 0:  # Takes the turn that the last consumer's final step gave.
        mainloop.wait_turn(CONFIG)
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
) -> None:
    """`scale` includes log2(e). `lse` and the descales may be None."""
    CONSUMERS: tl.constexpr = CONFIG.consumers
    queries = tlx.pipe(CONFIG.q_stages * CONSUMERS, q_desc)
    keys = tlx.pipe(CONFIG.k_stages, k_desc, consumers=CONSUMERS)
    if CONFIG.raw_stages:
        raw_values = tlx.pipe(CONFIG.raw_stages, v_desc)
        is_last = tlx.local_alloc((1,), tl.int32, 2)
        turned: tl.constexpr = (v_desc.block_shape[-1], CONFIG.block_n)
        values = tlx.pipe(CONFIG.v_stages, (turned, v_desc.dtype), consumers=CONSUMERS)
    else:
        raw_values, is_last = None, None
        values = tlx.pipe(CONFIG.v_stages, v_desc, consumers=CONSUMERS)
    staging = tlx.local_alloc((ROWS, CONFIG.store_n), o_desc.dtype, CONSUMERS)
    pipes = Pipes(queries, keys, values, raw_values, is_last)
    dense = TileScheduler(batch_heads, heads, tiles, section)
    count = count_work(dense, work)
    if hooks.block_lists is None:
        draws = None if work is None else tlx.tile_scheduler(work + COUNTER, count, CONSUMERS)
    else:
        draws = tlx.tile_scheduler(hooks.block_lists.counter, count, CONSUMERS)
    queue = WorkQueue(count, dense, work, draws)
    params = Params(group, seqlen_q, seqlen_k, left, right, hooks)
    with tlx.async_tasks():
        with tlx.async_task("default", num_regs=CONFIG.registers, replicate=CONSUMERS):
            if work is None or first_number() < count:
                own = staging[tlx.async_task_replica_id()]
                output = Output(o_desc, own, lse, heads * CONFIG.heads, v_descale)
                scales = (scale, q_descale, k_descale)
                _consume(output, pipes, queue, params, scales, CONFIG)
        with tlx.async_task(num_warps=1):  # More would only repeat its instructions.
            produce((q_desc, k_desc, v_desc), pipes, queue, params, CONFIG)
        if CONFIG.raw_stages:
            with tlx.async_task(num_warps=2):
                if first_number() < count:
                    transpose(pipes)
