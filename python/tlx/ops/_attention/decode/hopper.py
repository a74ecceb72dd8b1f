"""The decoding kernel on Hopper.

The query heads of a KV head are rows of one tile, so each key is read once. Memory is the limit:
the producer keeps the pipes full, across tiles too, and the consumers overlap nothing. Nothing
is hoisted out of the outer loops, as that would delay the first load and fill the registers.
"""

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention import varlen
from tlx.ops._attention.decode import cache
from tlx.ops._attention.decode.cache import Lengths, Operand, Pages
from tlx.ops._attention.decode.consumer import Buffers, consume
from tlx.ops._attention.decode.results import Results, alloc_inbox, alloc_staging, rows_of
from tlx.ops._attention.decode.scheduler import (
    SIZES,
    Cursor,
    Part,
    Scheduler,
    share,
    share_in_cluster,
    take,
)
from tlx.ops._attention.params import Broadcast, Hooks, Params, Strided
from tlx.ops._runtime.tiles import ROWS as WGMMA_ROWS

# Beside each, the producer's pointers need 136 registers.
_REGISTERS = tl.constexpr(184)  # Of each of two consumers.
_FP8_REGISTERS, _WIDEN_REGISTERS = tl.constexpr(216), tl.constexpr(80)  # Of one, and of two others.


@triton.jit
def _load_queries(
    q: Operand, turn: tl.tensor, results: Results, params: Params, part: Part
) -> None:
    SHAPE: tl.constexpr = q.pipe.buffers(0).shape
    head, query, exists = rows_of(results, params, part, tl.arange(0, SHAPE[0]))
    columns = tl.arange(0, SHAPE[1])[None, :]
    rows = cache.row_pointers(q.cache, part.sequence, head, part.keys.queries.begin + query)
    pointers = tl.multiple_of(rows[:, None] + columns, (2, 16))
    q.pipe.load(turn, (pointers, exists[:, None] & (columns < q.dim)))


@triton.jit
def _produce(
    q: Operand,
    operands: tl.tuple,
    pages: Pages,
    results: Results,
    scheduler: Scheduler,
    cursor: Cursor,
    stop: tl.tensor,
) -> None:
    item, turn = 0, 0
    while tl.condition(cursor.unit < stop, disable_licm=True):
        opened = cursor.unit
        part, cursor = take(scheduler, cursor, stop)
        start = part.first * scheduler.block_n
        entries = cache.look_up(operands[0], pages, part.keys, (part.sequence, part.head, start))
        _load_queries(q, turn, results, scheduler.params, part)
        # From 0, or Triton 3.9 learns nothing of what is computed from the index.
        for index in tl.range(part.last - part.first, disable_licm=True):
            at = part.sequence, part.head, start + index * scheduler.block_n
            cache.load_block(operands, item, pages, part.keys, entries, at)
            ahead = at[0], at[1], at[2] + scheduler.block_n
            item, entries = item + 1, cache.look_up(operands[0], pages, part.keys, ahead)
        if operands[0].new is not None:  # noqa: SIM102  (Known when compiling.)
            if (opened == part.tile_begin) & (part.row_tile == 0):
                cache.append(operands, pages, part.keys, part.sequence, part.head)
        turn += 1


@triton.jit
def _widen(
    narrow: tlx.Pipe, wide: tlx.Pipe, scheduler: Scheduler, cursor: Cursor, stop: tl.tensor
) -> None:
    """Convert each block of an FP8 cache to the queries' type."""
    SIZE: tl.constexpr = wide.buffers(0).shape[0] * wide.buffers(0).shape[1]
    # Eight neighbours for each thread, which it stores at once.
    LAYOUT: tl.constexpr = tlx.layout(shape=((128,), (8, SIZE // 1024)), stride=((8,), (1, 1024)))
    item = 0
    while tl.condition(cursor.unit < stop, disable_licm=True):
        part, cursor = take(scheduler, cursor, stop)
        for _ in range(part.last - part.first):
            block = tlx.local_load(narrow.wait(item), layout=LAYOUT).to(tl.float16)
            if wide.buffers(0).dtype != tl.float16:  # The direct conversion is a slow instruction.
                block = block.to(tl.float32).to(wide.buffers(0).dtype)
            narrow.release(item)
            tlx.local_store(wide.acquire(item), block)
            wide.commit(item)
            item += 1


@triton.jit(do_not_specialize=[*SIZES, "table_stride", "page_count"])
def attention_decode(
    q: Strided,
    k_desc: tl.tensor_descriptor,
    v_desc: tl.tensor_descriptor,
    k_cache: Strided,
    v_cache: Strided,
    k_new: Strided,
    v_new: Strided,
    table: tl.tensor,
    table_stride: tl.int64,
    page_count: tl.int32,
    PAGE_SIZE: tl.constexpr,
    out: Strided,
    lse: tl.tensor,
    parts: tl.tensor,
    cached: tl.tensor,
    starts: tl.tensor,
    appended: tl.tensor,
    cu_seqlens_q: tl.tensor,
    batch: tl.int32,
    heads: tl.int32,
    rounds: tl.int32,
    row_tiles: tl.int32,
    tile_rows: tl.int32,
    group: tl.int32,
    seqlen_q: tl.int32,
    seqlen_k: tl.int32,
    left: tl.tensor,
    right: tl.tensor,
    hooks: Hooks,
    scale: tl.float32,
    q_descale: Broadcast,
    k_descale: Broadcast,
    v_descale: Broadcast,
    STREAMS: tl.constexpr,
    SCAN: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    VALUE_DIM: tl.constexpr,
    WIDTHS: tl.constexpr,
    BLOCK_N: tl.constexpr,
    CONSUMERS: tl.constexpr,
    ROWS: tl.constexpr,
    STAGES: tl.constexpr,
    CLUSTER: tl.constexpr,
) -> None:
    """`scale` includes log2(e). Tiles of K and V are padded to `WIDTHS`."""
    dtype: tl.constexpr = q.base.dtype.element_ty
    stored: tl.constexpr = k_cache.base.dtype.element_ty
    IS_FP8: tl.constexpr = stored.is_fp8()
    if k_desc is not None:
        tlx.prefetch(k_desc, tensormap=True)
        tlx.prefetch(v_desc, tensormap=True)
    pages = Pages(table, table_stride, page_count, PAGE_SIZE, STREAMS)
    lengths = Lengths(cached, starts, appended, cu_seqlens_q)
    cache.prefetch_places(pages, lengths, batch, seqlen_k)
    TURNS: tl.constexpr = 2 if CLUSTER is None else 1
    queries = tlx.pipe(TURNS, ((CONSUMERS * ROWS, WIDTHS[0]), dtype), consumers=CONSUMERS)
    keys = tlx.pipe(STAGES, ((BLOCK_N, WIDTHS[0]), stored), consumers=CONSUMERS)
    values = tlx.pipe(STAGES, ((BLOCK_N, WIDTHS[1]), stored), consumers=CONSUMERS)
    k = Operand(k_desc, k_cache, k_new, HEAD_DIM, keys)
    v = Operand(v_desc, v_cache, v_new, VALUE_DIM, values)
    if IS_FP8:
        wide_keys = tlx.pipe(1, ((BLOCK_N, WIDTHS[0]), dtype))
        wide_values = tlx.pipe(1, ((BLOCK_N, WIDTHS[1]), dtype))
        pipes = queries, wide_keys, wide_values
    else:
        pipes = queries, keys, values
    weights = tlx.local_alloc((BLOCK_N, ROWS), dtype, CONSUMERS) if ROWS < WGMMA_ROWS else None
    inbox = None if CLUSTER is None else alloc_inbox(ROWS, WIDTHS[1], CLUSTER)
    buffers = Buffers(weights, alloc_staging(ROWS, WIDTHS[1], CONSUMERS), inbox)
    params = Params(group, seqlen_q, seqlen_k, left, right, hooks)
    scheduler = Scheduler(
        params, lengths, batch, rounds, row_tiles, tile_rows, BLOCK_N, parts, CLUSTER
    )
    results = Results(out, lse, heads, VALUE_DIM, parts, tile_rows)
    tlx.gdc_wait()
    tlx.gdc_launch_dependents()  # Only now, as the merge reads the lengths before its own wait.
    if CLUSTER is None:
        cursor, stop, _ = share(scheduler, SCAN)
    else:
        cursor, stop = share_in_cluster(scheduler)
        tlx.fence_mbarrier_init_cluster()
        tlx.cluster_barrier()
    REGISTERS: tl.constexpr = _FP8_REGISTERS if IS_FP8 else _REGISTERS if CONSUMERS > 1 else None
    with tlx.async_tasks():
        with tlx.async_task("default"):
            source = Operand(None, q, None, HEAD_DIM, queries)
            _produce(source, (k, v), pages, results, scheduler, cursor, stop)
            if cu_seqlens_q is not None:  # noqa: SIM102  (Known when compiling.)
                if tl.program_id(1) == 0:
                    count = rounds * tl.num_programs(0) * group
                    whole = ((out.base, 1, count * VALUE_DIM),)
                    varlen.fill_results(cu_seqlens_q, batch, seqlen_q, whole, lse, count)
        with tlx.async_task(num_warps=4, num_regs=REGISTERS, replicate=CONSUMERS):
            descales = q_descale, k_descale, v_descale
            consume(pipes, buffers, results, scheduler, cursor, stop, scale, descales)
        if IS_FP8:
            with tlx.async_task(num_warps=4, num_regs=_WIDEN_REGISTERS, replicate=2):
                me: tl.constexpr = tlx.async_task_replica_id()
                _widen((keys, values)[me], pipes[1 + me], scheduler, cursor, stop)
