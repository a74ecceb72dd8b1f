"""The forward kernel of attention on Hopper.

A CTA loops over tiles of queries. Its producer streams K and V through two pipes, last block
first. Each consumer owns 64 queries; in every step it starts the scores of one block and the
output of the block before, and computes a softmax while the tensor cores work. Consumers take
turns to start, so that one's softmax runs beside another's products. The overlap carries across
tiles: a tile's last output is started together with the next tile's first scores.
"""

import triton
import triton.language as tl

import tlx

ROWS = tl.constexpr(64)  # Queries per consumer: the height of one wgmma.
_TURN = tl.constexpr(9)  # The named barrier of the first consumer's turn.
_TURN_THREADS = tl.constexpr(256)  # The consumer whose turn comes, and the one before it.
_NO_SCORE = tl.constexpr(-1e30)  # A finite start, so that a masked row never computes inf - inf.


@triton.jit
def _count_steps(num_tiles: tl.tensor) -> tl.tensor:
    """How many tiles this CTA computes."""
    rounds = num_tiles // tl.num_programs(0)
    return rounds + (_tile_number(rounds) < num_tiles)


@triton.jit
def _tile_number(step: tl.tensor) -> tl.tensor:
    """Tiles are dealt back and forth, which evens out lengths that change steadily."""
    cta, ctas = tl.program_id(0), tl.num_programs(0)
    return step * ctas + tl.where(step % 2 == 0, cta, ctas - 1 - cta)


@triton.jit
def _locate(
    step: tl.tensor,
    sizes: tl.tuple,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    CAUSAL: tl.constexpr,
) -> tl.tuple:
    """The batch, head, first query and last key block of this CTA's tile at `step`."""
    batch_heads, heads, q_len, kv_len, section = sizes
    q_tiles = tl.cdiv(q_len, BLOCK_M).to(tl.uint32)
    number = _tile_number(step).to(tl.uint32)
    if CAUSAL:
        # A section is as many heads as keep their keys in L2. Its tiles go by length, falling and
        # rising in turn from section to section, and falling in the last.
        first_head = number // (section * q_tiles) * section
        width = tl.minimum(section, batch_heads - first_head)
        within = number - first_head * q_tiles
        falling = (batch_heads - 1 - first_head) // section % 2 == 0
        q_tile = tl.where(falling, q_tiles - 1 - within // width, within // width)
        head = first_head + within % width
    else:
        head, q_tile = number // q_tiles, number % q_tiles
    q_start = q_tile.to(tl.int32) * BLOCK_M
    keys = tl.minimum(kv_len, q_start + BLOCK_M) if CAUSAL else kv_len
    return (head // heads).to(tl.int32), (head % heads).to(tl.int32), q_start, (keys - 1) // BLOCK_N


@triton.jit
def _produce(
    descs: tl.tuple,
    pipes: tl.tuple,
    sizes: tl.tuple,
    steps: tl.tensor,
    group: tl.tensor,
    CONSUMERS: tl.constexpr,
    CAUSAL: tl.constexpr,
) -> None:
    q_desc, k_desc, v_desc = descs
    queries, keys, values = pipes
    BLOCK_N: tl.constexpr = k_desc.block_shape[2]
    item = 0
    v_at = (0, 0, 0, 0)  # V runs one block behind K.
    # The step after the last repeats it, with one block only: consumers always look a tile ahead.
    for step in range(steps + 1):
        batch, head, q_start, last = _locate(
            tl.minimum(step, steps - 1), sizes, CONSUMERS * ROWS, BLOCK_N, CAUSAL
        )
        for consumer in tl.static_range(CONSUMERS):
            queries.load(
                step * CONSUMERS + consumer, (q_desc, (batch, head, q_start + consumer * ROWS, 0))
            )
        for block in range(last, tl.where(step < steps, 0, last) - 1, -1):
            k_at = (batch, head // group, block * BLOCK_N, 0)
            keys.load(item, (k_desc, k_at))
            if item > 0:
                values.load(item - 1, (v_desc, v_at))
            v_at = k_at
            item += 1


@triton.jit
def _mask(
    scores: tl.tensor,
    q_start: tl.tensor,
    k_start: tl.tensor,
    kv_len: tl.tensor,
    CAUSAL: tl.constexpr,
) -> tl.tensor:
    columns = tl.arange(0, scores.shape[1])[None, :]
    if CAUSAL:
        visible = (
            columns < (tl.minimum(q_start + tl.arange(0, ROWS) + 1, kv_len) - k_start)[:, None]
        )
    else:
        visible = columns < kv_len - k_start
    return tl.where(visible, scores, float("-inf"))


@triton.jit
def _softmax(scores: tl.tensor, peak: tl.tensor, scale: tl.tensor) -> tl.tuple:
    """Weights relative to the new running peak, and that peak. `scale` includes log2(e)."""
    peak = tl.maximum(peak, tl.max(scores, 1))
    return tl.exp2(scores * scale - (peak * scale)[:, None]), peak


@triton.jit
def _start_products(
    q: tl.tensor,
    weights: tl.tensor,
    acc: tl.tensor,
    pipes: tl.tuple,
    item: tl.tensor,
    CONSUMERS: tl.constexpr,
) -> tl.tuple:
    """The finished scores of block `item`, and `acc` with the block before it, in flight."""
    _, keys, values = pipes
    me: tl.constexpr = tlx.async_task_replica_id()
    k = keys.wait(item)
    tlx.named_barrier_wait(_TURN + me, _TURN_THREADS)
    scores = tlx.async_dot(q, tlx.local_trans(k))
    acc = tlx.async_dot(weights, values.wait(item - 1), acc)
    tlx.named_barrier_arrive(_TURN + (me + 1) % CONSUMERS, _TURN_THREADS)
    scores = tlx.async_dot_wait(1, scores)
    keys.release(item)
    return scores, acc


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
    o_desc: tl.tensor_descriptor,
    staging: tlx.buffered_tensor,
    pipes: tl.tuple,
    sizes: tl.tuple,
    steps: tl.tensor,
    scale: tl.tensor,
    BLOCK_N: tl.constexpr,
    CONSUMERS: tl.constexpr,
    CAUSAL: tl.constexpr,
    Q_IN_REGISTERS: tl.constexpr,
) -> None:
    queries, keys, values = pipes
    me: tl.constexpr = tlx.async_task_replica_id()
    dtype: tl.constexpr = o_desc.dtype
    HEAD_DIM: tl.constexpr = o_desc.block_shape[3]
    BLOCK_M: tl.constexpr = CONSUMERS * ROWS
    kv_len = sizes[3]
    no_peak = tl.full([ROWS], _NO_SCORE, tl.float32)
    if me == CONSUMERS - 1:
        tlx.named_barrier_arrive(_TURN, _TURN_THREADS)

    batch, head, q_start, last = _locate(0, sizes, BLOCK_M, BLOCK_N, CAUSAL)
    q = _take_queries(queries, me, Q_IN_REGISTERS)
    scores = tlx.async_dot_wait(0, tlx.async_dot(q, tlx.local_trans(keys.wait(0))))
    keys.release(0)
    p, peak = _softmax(
        _mask(scores, q_start + me * ROWS, last * BLOCK_N, kv_len, CAUSAL), no_peak, scale
    )
    total, weights = tl.sum(p, 1), p.to(dtype)
    item = 1

    for step in range(steps):
        acc = tl.zeros([ROWS, HEAD_DIM], tl.float32)
        # Blocks from `clear` on may hold keys that come after some of the tile's queries.
        clear = tl.minimum(q_start // BLOCK_N, last) if CAUSAL and BLOCK_N % BLOCK_M != 0 else last
        for unmasked in tl.static_range(0 if CAUSAL and BLOCK_N % BLOCK_M != 0 else 1, 2):
            for block in range(
                (clear if unmasked else last) - 1, (0 if unmasked else clear) - 1, -1
            ):
                scores, acc = _start_products(q, weights, acc, pipes, item, CONSUMERS)
                if not unmasked:
                    scores = _mask(scores, q_start + me * ROWS, block * BLOCK_N, kv_len, CAUSAL)
                p, new_peak = _softmax(scores, peak, scale)
                decay = tl.exp2((peak - new_peak) * scale)
                total, peak = total * decay + tl.sum(p, 1), new_peak
                acc = tlx.async_dot_wait(0, acc)
                values.release(item - 1)
                acc, weights = acc * decay[:, None], p.to(dtype)
                item += 1

        out_at = (batch, head, q_start + me * ROWS, 0)
        batch, head, q_start, last = _locate(
            tl.minimum(step + 1, steps - 1), sizes, BLOCK_M, BLOCK_N, CAUSAL
        )
        if not Q_IN_REGISTERS:
            queries.release(step * CONSUMERS + me)
        q = _take_queries(queries, (step + 1) * CONSUMERS + me, Q_IN_REGISTERS)
        scores, acc = _start_products(q, weights, acc, pipes, item, CONSUMERS)
        p, peak = _softmax(
            _mask(scores, q_start + me * ROWS, last * BLOCK_N, kv_len, CAUSAL), no_peak, scale
        )
        norm, total = 1 / total, tl.sum(p, 1)
        acc = tlx.async_dot_wait(0, acc)
        values.release(item - 1)
        weights = p.to(dtype)
        item += 1
        tlx.async_descriptor_store_wait(0, read_only=True)
        tlx.local_store(staging[me], (acc * norm[:, None]).to(dtype))
        tlx.async_descriptor_store(o_desc, staging[me], out_at)

    if me == 0:  # Takes the turn that the last consumer's final step gave.
        tlx.named_barrier_wait(_TURN, _TURN_THREADS)
    tlx.async_descriptor_store_wait(0)


@triton.jit(do_not_specialize=["batch_heads", "heads", "group", "q_len", "kv_len", "section"])
def attention_forward(
    q_desc: tl.tensor_descriptor,
    k_desc: tl.tensor_descriptor,
    v_desc: tl.tensor_descriptor,
    o_desc: tl.tensor_descriptor,
    scale: tl.float32,
    batch_heads: tl.uint32,
    heads: tl.uint32,
    group: tl.int32,
    q_len: tl.int32,
    kv_len: tl.int32,
    section: tl.uint32,
    CAUSAL: tl.constexpr,
    CONSUMERS: tl.constexpr,
    STAGES: tl.constexpr,
    REGISTERS: tl.constexpr,
    Q_IN_REGISTERS: tl.constexpr,
) -> None:
    """Attention over [batch, head, position, dim] tensors. `scale` is positive, in base 2."""
    queries = tlx.pipe(CONSUMERS * (1 if Q_IN_REGISTERS else 2), q_desc)
    keys = tlx.pipe(STAGES, k_desc, consumers=CONSUMERS)
    values = tlx.pipe(STAGES, v_desc, consumers=CONSUMERS)
    staging = tlx.local_alloc((ROWS, o_desc.block_shape[3]), o_desc.dtype, CONSUMERS)
    pipes, sizes = (queries, keys, values), (batch_heads, heads, q_len, kv_len, section)
    steps = _count_steps(batch_heads.to(tl.int32) * tl.cdiv(q_len, CONSUMERS * ROWS))
    with tlx.async_tasks():
        with tlx.async_task("default"):
            _produce((q_desc, k_desc, v_desc), pipes, sizes, steps, group, CONSUMERS, CAUSAL)
        with tlx.async_task(num_warps=4, num_regs=REGISTERS, replicate=CONSUMERS):
            _consume(
                o_desc,
                staging,
                pipes,
                sizes,
                steps,
                scale,
                k_desc.block_shape[2],
                CONSUMERS,
                CAUSAL,
                Q_IN_REGISTERS,
            )
