"""The backward kernels of attention on Hopper.

A CTA keeps 128 keys, 64 for each of two consumers, and streams Q and dO past them. Scores are
computed transposed, so that the weights and their gradients feed dV and dK from registers. dQ
needs both consumers' gradients, which meet in shared memory; it is computed one step late, so
that neither consumer waits for the other, and added to an fp32 tensor by TMA.
"""

import triton
import triton.language as tl

import tlx
from tlx.host.version import DOTS_COPY_REGISTERS
from tlx.ops._attention_tiles import (
    ROWS,
    count_steps,
    deal,
    first_tile,
    keep_band,
    owner,
    span,
    store_rows,
)

CONSUMERS = tl.constexpr(2)
KEYS = tl.constexpr(128)
_LOG2_E = tl.constexpr(1.4426950408889634)
_DOTS_COPY_REGISTERS = tl.constexpr(DOTS_COPY_REGISTERS)
_NEVER = tl.constexpr(2**30)  # A column that no block reaches.


@triton.jit
def _rows(
    tensor: tl.tensor, strides: tl.tuple, at: tl.tuple, BLOCK: tl.constexpr, HEAD_DIM: tl.constexpr
) -> tl.tensor:
    """Pointers to `BLOCK` rows from (batch, head, position)."""
    corner = tensor + at[0].to(tl.int64) * strides[0] + at[1].to(tl.int64) * strides[1]
    starts = corner + (at[2] + tl.arange(0, BLOCK)).to(tl.int64)[:, None] * strides[2]
    return tl.multiple_of(starts, [16, 16]) + tl.arange(0, HEAD_DIM)[None, :]


@triton.jit(do_not_specialize=["heads", "tiles", "length"])
def prepare(
    out: tl.tensor,
    out_strides: tl.tuple,
    grad: tl.tensor,
    grad_strides: tl.tuple,
    dq_sums: tl.tensor,
    dq_strides: tl.tuple,
    lse: tl.tensor,
    lse_grad: tl.tensor,
    stats: tl.tensor,
    owners: tl.tensor,
    offsets: tl.tensor,
    heads: tl.int32,
    tiles: tl.int32,
    length: tl.int32,
    BLOCK: tl.constexpr,
    HEAD_DIM: tl.constexpr,
) -> None:
    """Zero a tile of `dq_sums`, and write its two rows of `stats`: [batch, head, 2, position].

    Row 0 is the log-sum-exp in base 2, and infinite for a query that is absent or sees no key,
    which makes its weights 0. Row 1 is what the softmax's gradient subtracts.
    """
    batch_head, tile = tl.program_id(0) // tiles, tl.program_id(0) % tiles
    sequence = owner(owners, tile)
    begin, size = span(offsets, sequence, length)
    start = (tile - first_tile(begin, sequence, BLOCK)) * BLOCK
    at, own = (batch_head // heads, batch_head % heads, begin + start), tl.arange(0, BLOCK)
    present = own < size - start
    o = tl.load(_rows(out, out_strides, at, BLOCK, HEAD_DIM), present[:, None], 0)
    do = tl.load(_rows(grad, grad_strides, at, BLOCK, HEAD_DIM), present[:, None], 0)
    tl.store(_rows(dq_sums, dq_strides, at, BLOCK, HEAD_DIM), 0.0, present[:, None])
    delta = tl.sum(o.to(tl.float32) * do.to(tl.float32), 1)
    query = batch_head.to(tl.int64) * length + at[2] + own
    if lse_grad is not None:
        delta -= tl.load(lse_grad + query, present, 0)
    logs = tl.load(lse + query, present, float("-inf"))
    row = stats + (batch_head.to(tl.int64) * 2 * tiles + tile) * BLOCK + own
    tl.store(row, tl.where(logs == float("-inf"), float("inf"), logs * _LOG2_E))
    tl.store(row + tiles * BLOCK, delta)


@triton.jit
def finish(
    dq_sums: tl.tensor, dq: tl.tensor, count: tl.tensor, scale: tl.float32, BLOCK: tl.constexpr
) -> None:
    """Scale and round `dq_sums` into `dq`, which has the same strides."""
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dq + at, tl.load(dq_sums + at, at < count) * scale, at < count)


@triton.jit
def _locate(step: tl.tensor, problem: tl.tuple, BLOCK_M: tl.constexpr) -> tl.tuple:
    """This CTA's tile at `step`: its place, its sequence's queries and keys, and query blocks."""
    order, lengths, packing, window = problem
    left, right = window
    batch, head, tile = deal(step, order, 0 if right is None else -1)
    sequence = owner(packing[0], tile)
    q_begin, q_len = span(packing[1], sequence, lengths[0])
    k_begin, kv_len = span(packing[2], sequence, lengths[1])
    start = (tile - first_tile(k_begin, sequence, KEYS)) * KEYS
    end = q_len if left is None else tl.minimum(q_len, start + KEYS + left)
    last = tl.where(start < kv_len, tl.maximum(end - 1, 0) // BLOCK_M, 0)
    first = last * 0 if right is None else tl.minimum(tl.maximum(start - right, 0) // BLOCK_M, last)
    stats_begin = first_tile(q_begin, sequence, BLOCK_M) * BLOCK_M
    return (batch, head, start), (q_begin, stats_begin), (k_begin, kv_len), (first, last)


@triton.jit
def _produce(descs: tl.tuple, pipes: tl.tuple, problem: tl.tuple, group: tl.tensor) -> None:
    q_desc, k_desc, v_desc, do_desc, stats_desc = descs
    keys, queries, grads, _ = pipes
    BLOCK_M: tl.constexpr = q_desc.block_shape[2]
    item = 0
    for step in range(count_steps(problem[0])):
        place, q_begins, k_span, blocks = _locate(step, problem, BLOCK_M)
        batch, kv_head, start = place
        first_item = item
        for head in range(kv_head * group, (kv_head + 1) * group):
            for block in range(blocks[0], blocks[1] + 1):
                at = (batch, head, q_begins[0] + block * BLOCK_M, 0)
                stats_at = (batch, head, 0, q_begins[1] + block * BLOCK_M)
                queries.load(item, (q_desc, at), (stats_desc, stats_at))
                grads.load(item, (do_desc, at))
                if item == first_item:  # The keys' slot comes free later than these two.
                    k_at = (batch, kv_head, k_span[0] + start, 0)
                    keys.load(step, (k_desc, k_at), (v_desc, k_at))
                item += 1


@triton.jit
def _mask(
    scores: tl.tensor, start: tl.tensor, q_start: tl.tensor, kv_len: tl.tensor, window: tl.tuple
) -> tl.tensor:
    """Hide the keys from `start` on from the queries that must not see them, if there are any."""
    left, right = window
    cut = start + ROWS > kv_len
    if right is not None:
        cut |= start + ROWS - 1 > q_start + right
    if left is not None:
        cut |= q_start + scores.shape[1] - 1 - left > start
    if cut:
        key = start + tl.arange(0, ROWS)
        low = tl.where(key < kv_len, 0 if right is None else key - right - q_start, _NEVER)
        scores = keep_band(scores, low, None if left is None else key + left + 1 - q_start)
    return scores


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
def _add_dq(
    dq_desc: tl.tensor_descriptor, staging: tlx.buffered_tensor, dq: tl.tensor, at: tl.tuple
) -> None:
    tlx.async_descriptor_store_wait(0, read_only=True)
    tlx.local_store(staging, dq)
    tlx.async_descriptor_store(dq_desc, staging, at, store_reduce="add")


@triton.jit
def _step(
    sums: tl.tuple,
    tile: tl.tuple,
    pipes: tl.tuple,
    dq_output: tl.tuple,
    item: tl.tensor,
    q_start: tl.tensor,
    late_at: tl.tuple,
    scale: tl.tensor,
) -> tl.tuple:
    """Add an item to dK and dV. Unless `late_at` is None, also finish the dQ of the one before."""
    _, queries, grads, exchange = pipes
    k, v, start, kv_len, window = tile
    me: tl.constexpr = tlx.async_task_replica_id()
    own_k = tlx.local_slice(k, (me * ROWS, 0), (ROWS, k.shape[1]))
    own_v = tlx.local_slice(v, (me * ROWS, 0), (ROWS, v.shape[1]))

    q, stats = queries.wait(item)
    scores = tlx.async_dot(own_k, tlx.local_trans(q))
    do = grads.wait(item)
    dp = tlx.async_dot(own_v, tlx.local_trans(do))
    scores = _mask(tlx.async_dot_wait(1, scores), start, q_start, kv_len, window)
    p = tl.exp2(scores * scale - tlx.local_load(stats[0])[None, :])
    shared = exchange.acquire(item)
    ds = (p * (tlx.async_dot_wait(0, dp) - tlx.local_load(stats[1])[None, :])).to(q.dtype)

    own_ds = tlx.local_slice(shared, (me * ROWS, 0), (ROWS, shared.shape[1]))
    # Where the dots' copies of wide operands would not fit, dS leaves the registers first.
    TIGHT: tl.constexpr = _DOTS_COPY_REGISTERS and ds.shape[1] > ROWS
    if not TIGHT:
        dv = tlx.async_dot(p.to(q.dtype), do, sums[1])
    tlx.local_store(own_ds, ds)
    exchange.commit(item)
    if TIGHT:
        dv = tlx.async_dot(p.to(q.dtype), do, sums[1])
    if late_at is not None:
        dq = _start_dq(exchange, item - 1, k)
    dk = tlx.async_dot(own_ds if TIGHT else ds, q, sums[0])
    dv = tlx.async_dot_wait(1 if late_at is None else 2, dv)
    grads.release(item)
    if late_at is not None:
        dq = tlx.async_dot_wait(1, dq)
        exchange.release(item - 1)
        _add_dq(dq_output[0], dq_output[1], dq, late_at)
    dk = tlx.async_dot_wait(0, dk)
    queries.release(item)
    return dk, dv


@triton.jit
def _consume(
    outputs: tl.tuple,
    staging: tlx.buffered_tensor,
    pipes: tl.tuple,
    problem: tl.tuple,
    group: tl.tensor,
    scale: tl.tensor,
    BLOCK_M: tl.constexpr,
    HEAD_DIM: tl.constexpr,
) -> None:
    keys, _, _, exchange = pipes
    dq_desc, dk_output, dv_output = outputs
    me: tl.constexpr = tlx.async_task_replica_id()
    DQ_ROW: tl.constexpr = me * (BLOCK_M - ROWS)
    DQ_COLUMN: tl.constexpr = me * (HEAD_DIM - ROWS)
    dq_output = (dq_desc, staging)
    item = 0
    for step in range(count_steps(problem[0])):
        place, q_begins, k_span, blocks = _locate(step, problem, BLOCK_M)
        batch, kv_head, start = place[0], place[1], place[2] + me * ROWS
        k, v = keys.wait(step)
        tile = (k, v, start, k_span[1], problem[3])
        zeros = tl.zeros([ROWS, HEAD_DIM], tl.float32)
        head, block = kv_head * group, blocks[0]
        sums = _step(
            (zeros, zeros), tile, pipes, dq_output, item, block * BLOCK_M, None, scale * _LOG2_E
        )
        for _later in range(group * (blocks[1] - blocks[0] + 1) - 1):
            late_at = (batch, head, q_begins[0] + block * BLOCK_M + DQ_ROW, DQ_COLUMN)
            head, block = (
                head + (block == blocks[1]),
                tl.where(block == blocks[1], blocks[0], block + 1),
            )
            item += 1
            sums = _step(
                sums, tile, pipes, dq_output, item, block * BLOCK_M, late_at, scale * _LOG2_E
            )

        dq = tlx.async_dot_wait(0, _start_dq(exchange, item, k))
        exchange.release(item)
        keys.release(step)
        item += 1
        _add_dq(
            dq_desc, staging, dq, (batch, head, q_begins[0] + block * BLOCK_M + DQ_ROW, DQ_COLUMN)
        )
        narrow = tlx.local_reinterpret(staging, k.dtype, (ROWS, HEAD_DIM))
        at, rows = (batch, kv_head, k_span[0] + start, 0), k_span[1] - start
        store_rows(dk_output, narrow, sums[0] * scale, at, rows)
        store_rows(dv_output, narrow, sums[1], at, rows)
    tlx.async_descriptor_store_wait(0)


@triton.jit(
    do_not_specialize=[
        "batch_heads",
        "heads",
        "tiles",
        "section",
        "group",
        "q_len",
        "kv_len",
        "left",
        "right",
    ]
)
def attention_backward(
    q_desc: tl.tensor_descriptor,
    k_desc: tl.tensor_descriptor,
    v_desc: tl.tensor_descriptor,
    do_desc: tl.tensor_descriptor,
    stats_desc: tl.tensor_descriptor,
    dq_desc: tl.tensor_descriptor,
    dk_desc: tl.tensor_descriptor,
    dv_desc: tl.tensor_descriptor,
    dk_packed: tl.tensor,
    dv_packed: tl.tensor,
    owners: tl.tensor,
    q_offsets: tl.tensor,
    k_offsets: tl.tensor,
    batch_heads: tl.uint32,
    heads: tl.uint32,
    tiles: tl.uint32,
    section: tl.uint32,
    group: tl.int32,
    q_len: tl.int32,
    kv_len: tl.int32,
    left: tl.tensor,
    right: tl.tensor,
    scale: tl.float32,
) -> None:
    """dK, dV and the unscaled sums of dQ. Arguments are the forward kernel's, over K's heads."""
    BLOCK_M: tl.constexpr = q_desc.block_shape[2]
    HEAD_DIM: tl.constexpr = q_desc.block_shape[3]
    keys = tlx.pipe(1, k_desc, v_desc, consumers=CONSUMERS)
    # Q is needed first in a step and released last, so it gets the spare shared memory.
    queries = tlx.pipe(3, q_desc, stats_desc, consumers=CONSUMERS)
    grads = tlx.pipe(2, do_desc, consumers=CONSUMERS)
    exchange = tlx.pipe(
        2, ((KEYS, BLOCK_M), q_desc.dtype), producers=CONSUMERS, consumers=CONSUMERS
    )
    staging = tlx.local_alloc((ROWS, ROWS), tl.float32, CONSUMERS)
    pipes = (keys, queries, grads, exchange)
    order = (batch_heads, heads, tiles, section)
    problem = (order, (q_len, kv_len), (owners, q_offsets, k_offsets), (left, right))
    outputs = (dq_desc, (dk_desc, dk_packed), (dv_desc, dv_packed))
    with tlx.async_tasks():
        with tlx.async_task("default"):
            _produce((q_desc, k_desc, v_desc, do_desc, stats_desc), pipes, problem, group)
        with tlx.async_task(num_warps=4, num_regs=240, replicate=CONSUMERS):
            own = staging[tlx.async_task_replica_id()]
            _consume(outputs, own, pipes, problem, group, scale, BLOCK_M, HEAD_DIM)
