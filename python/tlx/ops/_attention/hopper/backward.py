"""The backward kernel of attention on Hopper.

A CTA keeps 128 keys, 64 for each of two consumers, and streams Q and dO past them. Scores are
computed transposed, so that the weights and their gradients feed dV and dK from registers. `dq` is
computed one step late, so that neither consumer waits for the other.

Where the registers cannot hold both dK and dV, the kernel runs twice: for dV, and for dK and dQ.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention import features, masks
from tlx.ops._attention.hopper import dq, key_queue, statistics, sums
from tlx.ops._attention.hopper.dq import CONSUMERS
from tlx.ops._attention.hopper.key_queue import KEYS, KeyQueue, Work
from tlx.ops._attention.hopper.statistics import DELTA, HAS_MAXES, LOG_SUM, ROW_MAX
from tlx.ops._attention.params import Hooks, Params, WorkTile
from tlx.ops._attention.tile_scheduler import SIZES
from tlx.ops._attention.varlen import coordinates, first_tile
from tlx.ops._runtime.tiles import LOG2_E, ROWS, store, strips

# Orders of a step's dots. In the plain one dV, dQ and dK start together, once dS is known.
PLAIN = tl.constexpr(0)
EARLY_DV = tl.constexpr(1)  # dV runs beside the arithmetic of dS, which takes more registers.
LATE_DQ = tl.constexpr(2)  # dQ waits for the others to end, which takes fewer.
# When a step applies its masks.
MASKS_UNDER_DP = tl.constexpr(0)  # While the tensor cores compute dP.
MASKS_BEFORE_DP = tl.constexpr(1)  # dP starts after them, which leaves its registers to the hooks.
MASKS_AT_END = tl.constexpr(2)  # To the weights and dS. The products then outlive no branch.


class Tiles(NamedTuple):
    """A launch's compile-time choices."""

    block_m: int
    stages: tuple[int, int, int]  # Of K, Q and dO.
    holds_keys: bool  # Whether K and V stay in registers.
    order: int
    with_dv: bool  # Else dV has a launch of its own.
    masks: int = MASKS_UNDER_DP.value
    registers: int = 240  # Of a consumer. The other warps get the rest.


class Pipes(NamedTuple):
    """`v` and `exchange` are None in a launch for dV alone."""

    k: tlx.Pipe
    v: Any
    q: tlx.Pipe
    stats: statistics.Ring  # They come and go with `q`.
    do: tlx.Pipe
    exchange: Any


@triton.jit
def _load_item(
    sources: tl.tuple,
    pipes: Pipes,
    queue: KeyQueue,
    params: Params,
    tile: WorkTile,
    item: tl.tuple,
    count: tl.tensor,
) -> None:
    """Its Q, statistics and dO. It is the CTA's `count`-th."""
    q_desc, do_desc, stats = sources
    BLOCK_M: tl.constexpr = q_desc.block_shape[-2]
    q_start = masks.block_at(params, tile, item[1]) * BLOCK_M
    at = coordinates(q_desc, tile.batch, item[0], tile.q, q_start)
    number = key_queue.query_tile(queue, params, tile, item, BLOCK_M).to(tl.int64)
    q, full = pipes.q.acquire(count), pipes.q.barrier(count)
    slot = statistics.slot_of(pipes.stats, count)
    tlx.barrier_expect_bytes(full, BLOCK_M * q.shape[1] * 2 + slot.shape[0] * 4)
    tlx.async_descriptor_load(q_desc, q, at, full)
    tlx.async_load(stats + number * slot.shape[0], slot, bulk=True, barrier=full)
    pipes.do.load(count, (do_desc, at))


@triton.jit
def _produce(
    sources: tl.tuple, pipes: Pipes, queue: KeyQueue, params: Params, CONFIG: tl.constexpr
) -> None:
    k_desc, v_desc, of_items = sources
    tlx.gdc_wait()
    tlx.gdc_launch_dependents()
    count, step, turn, work = 0, 0, 1, key_queue.draw(queue, params, 0, CONFIG.block_m)
    while work.items >= 0:
        if work.split < work.items:
            tile, item = work.tile, key_queue.item_at(work, params, work.split)
            k_at = coordinates(k_desc, tile.batch, tile.head, tile.k, tile.start)
            if CONFIG.stages[0] == 1:
                tlx.async_descriptor_prefetch_tensor(k_desc, k_at)
            else:
                pipes.k.load(step, (k_desc, k_at))
            if v_desc is not None:
                tlx.async_descriptor_prefetch_tensor(v_desc, k_at)
            _load_item(of_items, pipes, queue, params, tile, item, count)
            if v_desc is not None:  # A single slot comes free later than the first item's.
                pipes.v.load(step, (v_desc, k_at))
            if CONFIG.stages[0] == 1:
                pipes.k.load(step, (k_desc, k_at))
            splits = key_queue.splits_of(queue)
            for _ in range(work.split + splits, work.items, splits):
                count, item = count + 1, key_queue.next_item(queue, params, tile, item)
                _load_item(of_items, pipes, queue, params, tile, item, count)
            count, step = count + 1, step + 1
        turn, work = turn + 1, key_queue.draw(queue, params, turn, CONFIG.block_m)


@triton.jit
def _masked(scores: tl.tensor, site: features.Site) -> tl.tensor:
    scores = features.apply_block_mask(scores, site, TRANSPOSED=True)
    params, tile = site.params, site.tile
    if params.hooks.granule is None or params.left is not None or params.right is not None:
        scores = masks.apply_mask_transposed(scores, params, tile, site.q_start, site.k_start)
    return scores


@triton.jit
def _step(
    dk: tl.tensor,
    dv: tl.tensor,
    pipes: Pipes,
    params: Params,
    tile: WorkTile,
    keys: tl.tuple,
    scale: tl.tensor,
    place: tl.tuple,
    FIRST: tl.constexpr,
    THROUGH_K: tl.constexpr,
    CONFIG: tl.constexpr,
) -> tl.tuple:
    """Add an item to dK and dV, and unless it is the `FIRST` finish the dQ of the one before.

    `place` has the CTA's count of tiles and of items, the item, and whether it is its tile's last.
    A gradient that this launch leaves out has one column.
    """
    k, own_k, own_v = keys
    step, count, item, is_last = place
    me: tl.constexpr = tlx.async_task_replica_id()
    WITH_DV: tl.constexpr = CONFIG.with_dv
    BLOCK_M: tl.constexpr = CONFIG.block_m
    ORDER: tl.constexpr = CONFIG.order
    MASKS_LAST: tl.constexpr = CONFIG.masks == MASKS_AT_END
    LATE_DP: tl.constexpr = own_v is None or CONFIG.masks == MASKS_BEFORE_DP
    q = pipes.q.wait(count)
    products = tlx.async_dot(own_k, tlx.local_trans(q))
    do = pipes.do.wait(count)
    if not LATE_DP:
        dp = tlx.async_dot(own_v, tlx.local_trans(do))
    has_maxes = statistics.row_of(pipes.stats, count, HAS_MAXES, BLOCK_M).item() != 0
    q_start, k_start = masks.block_at(params, tile, item[1]) * BLOCK_M, tile.start + me * ROWS
    site = features.Site(params, tile, item[0], q_start, k_start, scale, item[1])
    if MASKS_LAST:
        dq.acquire(pipes.exchange, count)
    products = tlx.async_dot_wait(0 if LATE_DP else 1, products)
    scores = features.alter_scores(products, site, TRANSPOSED=True)
    is_cut = masks.needs_mask(params, tile, q_start, k_start, (BLOCK_M, ROWS))
    is_cut |= features.is_cut(scores, site, TRANSPOSED=True)
    if MASKS_LAST or has_maxes | is_cut:  # Given a branch of its own, ptxas would mask every block.
        if not MASKS_LAST:
            scores = _masked(scores, site)
        if params.hooks.activation is None:
            scores -= statistics.row_of(pipes.stats, count, ROW_MAX, BLOCK_M)
    if LATE_DP and own_v is not None:
        dp = tlx.async_dot(own_v, tlx.local_trans(do))
    p = tl.exp2(scores * scale - statistics.row_of(pipes.stats, count, LOG_SUM, BLOCK_M))
    if own_v is None:
        pipes.q.release(count)
        weights = features.weights(p, scores, site, TRANSPOSED=True).to(q.dtype)
        dv = tlx.async_dot_wait(0, tlx.async_dot(weights, do, dv))
        pipes.do.release(count)
    else:
        if ORDER == EARLY_DV:
            weights = features.weights(p, scores, site, TRANSPOSED=True).to(q.dtype)
            dv = tlx.async_dot(weights, do, dv)
        if not MASKS_LAST:
            dq.acquire(pipes.exchange, count)
        dp = tlx.async_dot_wait(1 if ORDER == EARLY_DV else 0, dp)
        if not WITH_DV:
            pipes.do.release(count)
        if not CONFIG.holds_keys:
            pipes.v.release(step, pred=is_last)
        delta = statistics.row_of(pipes.stats, count, DELTA, BLOCK_M)
        ds = features.score_gradient(p, dp, delta, products, scores, site, TRANSPOSED=True)
        if ORDER != EARLY_DV:
            weights = features.weights(p, scores, site, TRANSPOSED=True)
        if MASKS_LAST and is_cut:
            sees = _masked(tl.zeros_like(ds), site) == 0
            weights, ds = tl.where(sees, weights, 0.0), tl.where(sees, ds, 0.0)
        ds = ds.to(q.dtype)
        if WITH_DV and ORDER != EARLY_DV:
            dv = tlx.async_dot(weights.to(q.dtype), do, dv)
        if ORDER == LATE_DQ:
            dk = tlx.async_dot(ds, q, dk)
        if FIRST:  # The last tile's results may still be leaving their buffers.
            tlx.async_descriptor_store_wait(0, read_only=True)
            if THROUGH_K:
                pipes.k.release(step - 1, pred=step > 0)
        dq.share(pipes.exchange, count, ds)
        OVERLAPS: tl.constexpr = ORDER != LATE_DQ and not FIRST
        if OVERLAPS:
            late = dq.start(pipes.exchange, count - 1, k)
        if ORDER != LATE_DQ:
            dk = tlx.async_dot(ds, q, dk)
        if WITH_DV:
            dv = tlx.async_dot_wait(1 + CONSUMERS * len(late) if OVERLAPS else 1, dv)
            pipes.do.release(count)
        if OVERLAPS:
            dq.hand_over(pipes.exchange, count - 1, dq.wait(pipes.exchange, count - 1, late, 1))
        dk = tlx.async_dot_wait(0, dk)
        pipes.q.release(count)
        if ORDER == LATE_DQ and not FIRST:
            late = dq.start(pipes.exchange, count - 1, k)
            dq.hand_over(pipes.exchange, count - 1, dq.wait(pipes.exchange, count - 1, late, 0))
    return dk, dv


@triton.jit
def _own_rows(tile: tlx.buffered_tensor, IN_REGISTERS: tl.constexpr) -> tl.tensor:
    rows = tlx.local_slice(tile, (tlx.async_task_replica_id() * ROWS, 0), (ROWS, tile.shape[1]))
    if IN_REGISTERS:
        return tlx.local_load(rows)
    else:
        return rows


@triton.jit
def _strips_of(rows: tlx.buffered_tensor, WIDTH: tl.constexpr) -> tl.tuple:
    found: tl.tuple = ()
    for strip in tl.static_range(rows.shape[1] // WIDTH):
        found += (tlx.local_slice(rows, (0, strip * WIDTH), (ROWS, WIDTH)),)
    return found


@triton.jit
def _store(
    desc: tl.tensor_descriptor,
    gradient: tl.tensor,
    staging: tl.tuple,
    queue: KeyQueue,
    work: Work,
    planes: tl.tensor,
    BEFORE: tl.constexpr,
) -> None:
    """Store a gradient in strips, after `BEFORE` columns of another; or add it to its sums."""
    me: tl.constexpr = tlx.async_task_replica_id()
    WIDTH: tl.constexpr = staging[0].shape[0] * staging[0].shape[1] // ROWS
    tile, parts = work.tile, strips(gradient, WIDTH)
    for strip in tl.static_range(len(parts)):
        buffer = staging[(BEFORE // WIDTH + strip) % len(staging)]
        if queue.splits is None:
            k_start = tile.start + me * ROWS
            at = coordinates(desc, tile.batch, tile.head, tile.k, k_start, strip * WIDTH)
            store(desc, buffer, parts[strip], at, len(staging))
        else:
            number = (tile.batch * queue.heads + tile.head) * queue.tiles.to(tl.int32) + tile.number
            number += first_tile(tile.k.begin, tile.sequence, KEYS)
            half = (number * planes + work.split % planes) * CONSUMERS + me
            tlx.async_descriptor_store_wait(len(staging) - 1, read_only=True)
            tlx.local_store(buffer, sums.fragments(parts[strip])[0])
            at = (half * len(parts) + strip, 0, 0)
            tlx.async_descriptor_store(desc, buffer, at, store_reduce="add")


@triton.jit
def _consume(
    results: tl.tuple,
    pipes: Pipes,
    queue: KeyQueue,
    params: Params,
    scale: tl.tensor,
    CONFIG: tl.constexpr,
) -> None:
    dk_desc, dv_desc, planes, staging = results
    K_WIDTH: tl.constexpr = 1 if dk_desc is None else pipes.q.buffers(0).shape[1]
    V_WIDTH: tl.constexpr = 1 if dv_desc is None else pipes.do.buffers(0).shape[1]
    # While the next K is in its other buffer, results can leave through this one.
    THROUGH_K: tl.constexpr = CONFIG.stages[0] > 1 and queue.splits is None
    count, skipped, turn, work = 0, 0, 0, key_queue.receive(queue, params, 0)
    while work.items >= 0:
        tile, splits = work.tile, key_queue.splits_of(queue)
        step = turn - skipped
        if queue.splits is None or work.split < work.items:
            if dk_desc is None:
                own_v: tl.constexpr = None
            else:
                own_v = _own_rows(pipes.v.wait(step), CONFIG.holds_keys)
                if CONFIG.holds_keys:
                    pipes.v.release(step)
            k = pipes.k.wait(step)
            own_k = _own_rows(k, CONFIG.holds_keys)
            if dk_desc is None and CONFIG.holds_keys:
                pipes.k.release(step)
            fixed = (pipes, params, tile, (k, own_k, own_v), scale * LOG2_E)
            dk, dv = tl.zeros([ROWS, K_WIDTH], tl.float32), tl.zeros([ROWS, V_WIDTH], tl.float32)
            item = key_queue.item_at(work, params, work.split)
            place = (step, count, item, work.split + splits >= work.items)
            dk, dv = _step(dk, dv, *fixed, place, True, THROUGH_K, CONFIG)
            for index in range(work.split + splits, work.items, splits):
                count, item = count + 1, key_queue.next_item(queue, params, tile, item)
                place = (step, count, item, index + splits >= work.items)
                dk, dv = _step(dk, dv, *fixed, place, False, THROUGH_K, CONFIG)

            buffers = staging
            if dk_desc is None:
                if not CONFIG.holds_keys:
                    pipes.k.release(step)
                tlx.async_descriptor_store_wait(0, read_only=True)
            else:
                last = dq.wait(pipes.exchange, count, dq.start(pipes.exchange, count, k), 0)
                if not THROUGH_K:
                    pipes.k.release(step)
                dq.hand_over(pipes.exchange, count, last)
                dq.acquire(pipes.exchange, count + 2)  # Both consumers are then done with dS and K.
                if THROUGH_K:
                    buffers = _strips_of(_own_rows(k, False), staging[0].shape[1]) + staging
                _store(dk_desc, dk * scale, buffers, queue, work, planes, 0)
            if dv_desc is not None:
                _store(dv_desc, dv, buffers, queue, work, planes, K_WIDTH)
            count += 1
        else:
            skipped += 1
        turn, work = turn + 1, key_queue.receive(queue, params, turn + 1)
    tlx.async_descriptor_store_wait(0)


@triton.jit
def _staging(desc: tl.tensor_descriptor, ds: tlx.buffered_tensor) -> tl.tuple:
    """A consumer's buffers for the blocks of `desc`: within its `ds`, or else two new ones."""
    HEIGHT: tl.constexpr = desc.block_shape[-2]
    WIDTH: tl.constexpr = desc.block_shape[-1]
    BYTES: tl.constexpr = HEIGHT * WIDTH * tlx.size_of(desc.dtype)
    COUNT: tl.constexpr = (
        2 if ds is None else 2 * ROWS * ds.shape[1] * tlx.size_of(ds.dtype) // BYTES
    )
    array = tlx.local_alloc((HEIGHT, WIDTH), desc.dtype, COUNT, reuse=ds)
    buffers: tl.tuple = ()
    for buffer in tl.static_range(COUNT):
        buffers += (array[buffer],)
    return buffers


@triton.jit(do_not_specialize=(*SIZES, "tail", "splits", "planes"))
def attention_backward(
    q_desc: tl.tensor_descriptor,
    k_desc: tl.tensor_descriptor,
    v_desc: tl.tensor_descriptor,
    do_desc: tl.tensor_descriptor,
    stats: tl.tensor,
    dq_desc: tl.tensor_descriptor,
    dk_desc: tl.tensor_descriptor,
    dv_desc: tl.tensor_descriptor,
    planes: tl.int32,
    dq_sums: tl.tensor,
    states: tl.tensor,
    turns: tl.tensor,
    summed: tl.tensor,
    counter: tl.tensor,
    work: tl.tensor,
    batch_heads: tl.uint32,
    heads: tl.int32,
    tiles: tl.uint32,
    section: tl.uint32,
    tail: tl.uint32,
    splits: tl.tensor,
    q_tiles: tl.int32,
    group: tl.int32,
    seqlen_q: tl.int32,
    seqlen_k: tl.int32,
    left: tl.tensor,
    right: tl.tensor,
    hooks: Hooks,
    scale: tl.float32,
    CONFIG: tl.constexpr,
) -> None:
    """dK, dV and the unscaled sums of dQ. `scale` lacks log2(e).

    Under `splits`, `dk_desc` and `dv_desc` are of `sums` with as many `planes`. Without `dk_desc`,
    `v_desc` and `dq_desc` are None too.
    """
    BLOCK_M: tl.constexpr = CONFIG.block_m
    STAGES: tl.constexpr = CONFIG.stages
    WIDTH: tl.constexpr = q_desc.block_shape[-1]
    keys = tlx.pipe(STAGES[0], k_desc, consumers=CONSUMERS)
    queries = tlx.pipe(STAGES[1], q_desc, consumers=CONSUMERS)
    grads = tlx.pipe(STAGES[2], do_desc, consumers=CONSUMERS)
    values, exchange = None, None
    halves: tl.tuple = ()
    staging: tl.tuple = ()
    for _ in tl.static_range(CONSUMERS):
        if dk_desc is None:
            staging += (_staging(dv_desc, None),)
        else:
            halves += (tlx.local_alloc((ROWS, BLOCK_M), q_desc.dtype, 2),)
            staging += (_staging(dk_desc, halves[-1]),)
    if dk_desc is not None:
        values, exchange = tlx.pipe(1, v_desc, consumers=CONSUMERS), dq.allocate(halves, WIDTH)
    pipes = Pipes(keys, values, queries, statistics.ring(BLOCK_M, STAGES[1]), grads, exchange)

    HELPERS: tl.constexpr = 0 if dk_desc is None else CONSUMERS + 1
    announced = tlx.pipe(2, ((key_queue.WORDS,), tl.int32), consumers=CONSUMERS + HELPERS)
    hop = None if splits is None else (splits % group, splits // group)
    queue = KeyQueue(
        counter, announced, work, batch_heads, heads, tiles, section, tail, splits, hop, q_tiles
    )
    params = Params(group, seqlen_q, seqlen_k, left, right, hooks)
    orders = dq.Orders(states, tlx.pipe(2, ((4,), tl.int32), consumers=CONSUMERS), turns, summed)
    REST: tl.constexpr = 504 - CONSUMERS * CONFIG.registers
    with tlx.async_tasks():
        with tlx.async_task("default", num_regs=CONFIG.registers, replicate=CONSUMERS):
            results = (dk_desc, dv_desc, planes, staging[tlx.async_task_replica_id()])
            _consume(results, pipes, queue, params, scale, CONFIG)
        with tlx.async_task(num_warps=1, num_regs=REST):
            _produce((k_desc, v_desc, (q_desc, do_desc, stats)), pipes, queue, params, CONFIG)
        if dk_desc is not None:
            with tlx.async_task(num_warps=1, num_regs=REST, replicate=CONSUMERS):
                dq.add(dq_desc, exchange, orders, queue, params, WIDTH)
            with tlx.async_task(num_warps=1, num_regs=REST):
                dq.clear(dq_sums, orders, queue, params, BLOCK_M, WIDTH)
