"""The backward kernel of attention on Hopper.

A CTA keeps 128 keys, 64 for each of two consumers, and streams Q and dO past them. Scores are
computed transposed, so that the weights and their gradients feed dV and dK from registers. dQ
needs both consumers' gradients, which meet in shared memory; it is computed one step late, so
that neither consumer waits for the other, and added to an fp32 tensor by TMA.

Given `turns`, those additions have a fixed order. The consumers then hand dQ to the producer, which
adds it once the next tile of keys has added its own. A CTA takes one tile, by a ticket that it
draws as it starts, and later tiles have earlier tickets: so it only waits for a CTA that has begun.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention import features, masks
from tlx.ops._attention.hopper.statistics import DELTA, HAS_MAXES, LOG_SUM, ROW_MAX
from tlx.ops._attention.params import Hooks, Params, WorkTile
from tlx.ops._attention.tile_scheduler import SIZES, TileScheduler, count_steps, work_tile
from tlx.ops._attention.varlen import coordinates, first_tile, owner
from tlx.ops._runtime.registers import DOTS_COPY_REGISTERS
from tlx.ops._runtime.tiles import LOG2_E, ROWS, store

CONSUMERS = tl.constexpr(2)
KEYS = tl.constexpr(128)
_LAG = tl.constexpr(3)  # An item's dQ is ready about when the third item after it can be loaded.


class Pipes(NamedTuple):
    kv: tlx.Pipe
    q: tlx.Pipe  # With the queries' statistics.
    do: tlx.Pipe
    ds: tlx.Pipe  # Between the consumers.


class DqOutput(NamedTuple):
    """The way of dQ to global memory. `handover` and `turns` are None unless its order is fixed."""

    desc: tl.tensor_descriptor
    parts: tl.tuple  # A staging buffer for each consumer.
    handover: Any  # A pipe of `parts`, to the producer.
    turns: tl.tensor  # For each tile of dQ, how many tiles of keys from the end are done.
    q_tiles: tl.tensor  # Of a head.


class Keys(NamedTuple):
    """A tile, its K and V, and the first of this consumer's keys."""

    tile: WorkTile
    k: tlx.buffered_tensor
    v: tlx.buffered_tensor
    start: tl.tensor


@triton.jit
def _dq_coordinates(
    dq: DqOutput, tile: WorkTile, at: tl.tuple, consumer: tl.constexpr, BLOCK_M: tl.constexpr
) -> tl.tuple:
    """Of a consumer's part of dQ at (head, block): half its queries or half its columns."""
    head, block = at
    if BLOCK_M > ROWS:
        return coordinates(dq.desc, tile.batch, head, tile.q, block * BLOCK_M + consumer * ROWS)
    else:
        return coordinates(dq.desc, tile.batch, head, tile.q, block * BLOCK_M, consumer * ROWS)


@triton.jit
def _first_shared_block(
    scheduler: TileScheduler, params: Params, tile: WorkTile, last: tl.tensor, BLOCK_M: tl.constexpr
) -> tl.tensor:
    """The block of queries from which the next tile of keys adds to dQ as well, if there is one."""
    owners, start = scheduler.owners, tile.start + KEYS
    follows = start < tile.k.length
    if owners is not None:  # Offsets that do not rise must not make it wait for ever.
        later = tl.minimum(tile.number + 1, scheduler.tiles.to(tl.int32) - 1)
        follows &= (later > tile.number) & (owner(owners, later) == owner(owners, tile.number))
    return tl.where(follows, masks.query_blocks(params, tile, start, BLOCK_M, KEYS)[0], last + 1)


@triton.jit
def _add_in_turn(
    dq: DqOutput,
    scheduler: TileScheduler,
    group: tl.tensor,
    tile: WorkTile,
    blocks: tl.tuple,
    item: tl.tensor,
    BLOCK_M: tl.constexpr,
) -> None:
    """Add an item's dQ after the next tile's."""
    first, last, shared, first_q_tile = blocks
    count = last - first + 1
    head, block = tile.head * group + item // count, first + item % count
    batch_head = tile.batch * scheduler.heads.to(tl.int32) * group + head
    turn = dq.turns + 1 + batch_head * dq.q_tiles + first_q_tile + block
    before = scheduler.tiles.to(tl.int32) - 1 - tile.number
    if block >= shared:
        while tl.atomic_add(turn, 0, sem="acquire") < before:
            pass
    parts = dq.handover.wait(item)
    adds = tile.start < tile.k.length  # An empty tile has no turn.
    if adds:
        for consumer in tl.static_range(CONSUMERS):
            at = _dq_coordinates(dq, tile, (head, block), consumer, BLOCK_M)
            tlx.async_descriptor_store(dq.desc, parts[consumer], at, store_reduce="add")
    tlx.async_descriptor_store_wait(0, read_only=True)
    dq.handover.release(item)
    tlx.async_descriptor_store_wait(0)
    if adds:
        tl.atomic_max(turn, before + 1, sem="release")


@triton.jit
def _produce(
    descs: tl.tuple, pipes: Pipes, dq: DqOutput, scheduler: TileScheduler, params: Params
) -> None:
    q_desc, k_desc, v_desc, do_desc, stats_desc = descs
    BLOCK_M: tl.constexpr = q_desc.block_shape[-2]
    item, group = 0, params.group
    for step in range(count_steps(scheduler)):
        tile = work_tile(scheduler, params, step, KEYS, OF_KEYS=True)
        first_q_tile = first_tile(tile.q.begin, tile.sequence, BLOCK_M)
        first, last = masks.query_blocks(params, tile, tile.start, BLOCK_M, KEYS)
        first_item = item
        if dq.turns is not None:
            shared = _first_shared_block(scheduler, params, tile, last, BLOCK_M)
            blocks = (first, last, shared, first_q_tile)
        for head in range(tile.head * group, (tile.head + 1) * group):
            for index in range(first, last + 1):
                block = masks.block_at(params, tile, index)
                at = coordinates(q_desc, tile.batch, head, tile.q, block * BLOCK_M)
                stats_at = (tile.batch, head, 0, (first_q_tile + block) * BLOCK_M)
                pipes.q.load(item, (q_desc, at), (stats_desc, stats_at))
                pipes.do.load(item, (do_desc, at))
                if item == first_item:  # The keys' slot comes free later than these two.
                    k_at = coordinates(k_desc, tile.batch, tile.head, tile.k, tile.start)
                    pipes.kv.load(step, (k_desc, k_at), (v_desc, k_at))
                if dq.turns is not None and item >= _LAG:
                    _add_in_turn(dq, scheduler, group, tile, blocks, item - _LAG, BLOCK_M)
                item += 1
        if dq.turns is not None:
            for late in range(tl.maximum(item - _LAG, 0), item):
                _add_in_turn(dq, scheduler, group, tile, blocks, late, BLOCK_M)


@triton.jit
def _start_dq(exchange: tlx.Pipe, item: tl.tensor, k: tlx.buffered_tensor) -> tl.tensor:
    """Start this consumer's 64 x 64 part of an item's dQ: half its queries or half its columns."""
    me: tl.constexpr = tlx.async_task_replica_id()
    ds = exchange.wait(item)
    if ds.shape[1] > ROWS:
        return tlx.async_dot(tlx.local_trans(tlx.local_slice(ds, (0, me * ROWS), (KEYS, ROWS))), k)
    else:
        return tlx.async_dot(tlx.local_trans(ds), tlx.local_slice(k, (0, me * ROWS), (KEYS, ROWS)))


@triton.jit
def _add_dq(dq: DqOutput, item: tl.tensor, part: tl.tensor, at: tl.tuple) -> None:
    staging = dq.parts[tlx.async_task_replica_id()]
    if dq.handover is None:
        tlx.async_descriptor_store_wait(0, read_only=True)
        tlx.local_store(staging, part)
        tlx.async_descriptor_store(dq.desc, staging, at, store_reduce="add")
    else:
        dq.handover.acquire(item)
        tlx.local_store(staging, part)
        dq.handover.commit(item)


@triton.jit
def _step(
    dk: tl.tensor,
    dv: tl.tensor,
    pipes: Pipes,
    dq: DqOutput,
    params: Params,
    keys: Keys,
    item: tl.tensor,
    head: tl.tensor,
    q_start: tl.tensor,
    late_at: tl.tuple,
    scale: tl.tensor,
) -> tl.tuple:
    """Add an item to dK and dV. Unless `late_at` is None, also finish the dQ of the one before."""
    tile, k, v, k_start = keys
    me: tl.constexpr = tlx.async_task_replica_id()
    own_k = tlx.local_slice(k, (me * ROWS, 0), (ROWS, k.shape[1]))
    own_v = tlx.local_slice(v, (me * ROWS, 0), (ROWS, v.shape[1]))

    q, stats = pipes.q.wait(item)
    products = tlx.async_dot(own_k, tlx.local_trans(q))
    do = pipes.do.wait(item)
    dp = tlx.async_dot(own_v, tlx.local_trans(do))
    has_maxes = tlx.local_load(tlx.local_slice(stats[HAS_MAXES], [0], [1])).item() != 0
    products = tlx.async_dot_wait(1, products)
    site = features.Site(params, tile, head, q_start, k_start, scale)
    scores = features.modify_scores(products, site, TRANSPOSED=True)
    if masks.needs_mask(params, tile, q_start, k_start, (q.shape[0], ROWS)):
        scores = masks.apply_mask_transposed(scores, params, tile, q_start, k_start)
    if has_maxes:
        scores -= tlx.local_load(stats[ROW_MAX])[None, :]
    p = tl.exp2(scores * scale - tlx.local_load(stats[LOG_SUM])[None, :])
    shared = pipes.ds.acquire(item)
    dp, delta = tlx.async_dot_wait(0, dp), tlx.local_load(stats[DELTA])[None, :]
    ds = features.score_gradient(p, dp, delta, products, scores, site, TRANSPOSED=True).to(q.dtype)
    p = features.weights(p, scores, site, TRANSPOSED=True)

    own_ds = tlx.local_slice(shared, (me * ROWS, 0), (ROWS, shared.shape[1]))
    # Where the dots' copies of wide operands would not fit, dS leaves the registers first.
    TIGHT: tl.constexpr = DOTS_COPY_REGISTERS and ds.shape[1] > ROWS
    if not TIGHT:
        dv = tlx.async_dot(p.to(q.dtype), do, dv)
    tlx.local_store(own_ds, ds)
    pipes.ds.commit(item)
    if TIGHT:
        dv = tlx.async_dot(p.to(q.dtype), do, dv)
    if late_at is not None:
        part = _start_dq(pipes.ds, item - 1, k)
    dk = tlx.async_dot(own_ds if TIGHT else ds, q, dk)
    dv = tlx.async_dot_wait(1 if late_at is None else 2, dv)
    pipes.do.release(item)
    if late_at is not None:
        part = tlx.async_dot_wait(1, part)
        pipes.ds.release(item - 1)
        _add_dq(dq, item - 1, part, late_at)
    dk = tlx.async_dot_wait(0, dk)
    pipes.q.release(item)
    return dk, dv


@triton.jit
def _consume(
    descs: tl.tuple,
    pipes: Pipes,
    dq: DqOutput,
    scheduler: TileScheduler,
    params: Params,
    scale: tl.tensor,
    BLOCK_M: tl.constexpr,
) -> None:
    dk_desc, dv_desc = descs
    HEAD_DIM: tl.constexpr = dk_desc.block_shape[-1]
    me: tl.constexpr = tlx.async_task_replica_id()
    item = 0
    for step in range(count_steps(scheduler)):
        tile = work_tile(scheduler, params, step, KEYS, OF_KEYS=True)
        first, last = masks.query_blocks(params, tile, tile.start, BLOCK_M, KEYS)
        k_start = tile.start + me * ROWS
        k, v = pipes.kv.wait(step)
        work = (pipes, dq, params, Keys(tile, k, v, k_start))
        zeros = tl.zeros([ROWS, HEAD_DIM], tl.float32)
        head, index, block = tile.head * params.group, first, masks.block_at(params, tile, first)
        q_start = block * BLOCK_M
        dk, dv = _step(zeros, zeros, *work, item, head, q_start, None, scale * LOG2_E)
        for _later in range(params.group * (last - first + 1) - 1):
            late_at = _dq_coordinates(dq, tile, (head, block), me, BLOCK_M)
            head, index = head + (index == last), tl.where(index == last, first, index + 1)
            block = masks.block_at(params, tile, index)
            item, q_start = item + 1, block * BLOCK_M
            dk, dv = _step(dk, dv, *work, item, head, q_start, late_at, scale * LOG2_E)

        part = tlx.async_dot_wait(0, _start_dq(pipes.ds, item, k))
        pipes.ds.release(item)
        pipes.kv.release(step)
        _add_dq(dq, item, part, _dq_coordinates(dq, tile, (head, block), me, BLOCK_M))
        item += 1
        if dq.handover is not None:
            dq.handover.acquire(item)
        narrow = tlx.local_reinterpret(dq.parts[me], k.dtype, (ROWS, HEAD_DIM))
        at = coordinates(dk_desc, tile.batch, tile.head, tile.k, k_start)
        store(dk_desc, narrow, dk * scale, at, 1)
        store(dv_desc, narrow, dv, at, 1)
    tlx.async_descriptor_store_wait(0)


@triton.jit(do_not_specialize=SIZES)
def attention_backward(
    q_desc: tl.tensor_descriptor,
    k_desc: tl.tensor_descriptor,
    v_desc: tl.tensor_descriptor,
    do_desc: tl.tensor_descriptor,
    stats_desc: tl.tensor_descriptor,
    dq_desc: tl.tensor_descriptor,
    dk_desc: tl.tensor_descriptor,
    dv_desc: tl.tensor_descriptor,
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
    turns: tl.tensor,
    q_tiles: tl.int32,
) -> None:
    """dK, dV and the unscaled sums of dQ. The scheduler counts K's heads; `scale` lacks log2(e).

    `turns` is None, or zeros: one for the tickets, then [batch, query head, `q_tiles`].
    """
    BLOCK_M: tl.constexpr = q_desc.block_shape[-2]
    keys = tlx.pipe(1, k_desc, v_desc, consumers=CONSUMERS)
    # Q is needed first in a step and released last, so it gets the spare shared memory.
    queries = tlx.pipe(3, q_desc, stats_desc, consumers=CONSUMERS)
    grads = tlx.pipe(2, do_desc, consumers=CONSUMERS)
    exchange = tlx.pipe(
        2, ((KEYS, BLOCK_M), q_desc.dtype), producers=CONSUMERS, consumers=CONSUMERS
    )
    if turns is None:
        ticket, handover = None, None
        parts = tlx.local_alloc((ROWS, ROWS), tl.float32, CONSUMERS)
    else:
        ticket = tl.atomic_add(turns, 1, sem="relaxed").to(tl.uint32)
        handover = tlx.pipe(1, *(((ROWS, ROWS), tl.float32),) * CONSUMERS, producers=CONSUMERS)
        parts = handover.buffers(0)
    pipes = Pipes(keys, queries, grads, exchange)
    dq = DqOutput(dq_desc, parts, handover, turns, q_tiles)
    packing = (owners, cu_seqlens_q, cu_seqlens_k)
    scheduler = TileScheduler(*packing, batch_heads, heads, tiles, section, ticket)
    params = Params(group, seqlen_q, seqlen_k, left, right, hooks)
    with tlx.async_tasks():
        with tlx.async_task("default"):
            _produce((q_desc, k_desc, v_desc, do_desc, stats_desc), pipes, dq, scheduler, params)
        with tlx.async_task(num_warps=4, num_regs=240, replicate=CONSUMERS):
            _consume((dk_desc, dv_desc), pipes, dq, scheduler, params, scale, BLOCK_M)
