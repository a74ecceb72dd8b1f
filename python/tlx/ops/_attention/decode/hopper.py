"""The decoding kernel on Hopper.

The query heads of a KV head are rows of one tile, so each key is read once. Memory is the limit:
the producer keeps the pipes full, across tiles too, and the consumers overlap nothing. Nothing
is hoisted out of the outer loops, as that would delay the first load and fill the registers.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention import features, masks, softmax
from tlx.ops._attention.decode import cache
from tlx.ops._attention.decode.cache import Lengths, Operand, Pages
from tlx.ops._attention.decode.results import (
    Results,
    alloc_inbox,
    alloc_staging,
    load_staged,
    merge_in_cluster,
    rows_of,
    store_part,
    store_results,
)
from tlx.ops._attention.decode.scheduler import (
    SIZES,
    Cursor,
    Part,
    Scheduler,
    share,
    share_in_cluster,
    take,
)
from tlx.ops._attention.params import Hooks, Params, Strided
from tlx.ops._runtime.tiles import ROWS

_STAGES = tl.constexpr(2)  # Two blocks a CTA cover the memory's latency, and more only slow it.
_SWIZZLE_ROWS = tl.constexpr(8)
_STRIP = tl.constexpr(16)  # Rows that are stored at once. Each takes registers for its pointers.
_REGISTERS = tl.constexpr(
    184
)  # Of each of two consumers. The producer's pointers need the other 136.


class Buffers(NamedTuple):
    """The consumers' own."""

    queries: Any
    staging: Any
    inbox: Any  # None without clusters.


@triton.jit
def _produce(
    operands: tl.tuple,
    pages: Pages,
    scheduler: Scheduler,
    cursor: Cursor,
    stop: tl.tensor,
) -> None:
    item = 0
    while tl.condition(cursor.unit < stop, disable_licm=True):
        opened = cursor.unit
        part, cursor = take(scheduler, cursor, stop)
        # From 0, or Triton 3.9 learns nothing of what is computed from the index.
        for index in tl.range(part.last - part.first, disable_licm=True):
            at = part.sequence, part.head, (part.first + index) * scheduler.block_n
            cache.load_block(operands, item, pages, part.keys, at)
            item += 1
        if operands[0].new is not None:  # noqa: SIM102  (Known when compiling.)
            if (opened == part.tile_begin) & (part.row_tile == 0):
                cache.append(operands, pages, part.keys, part.sequence, part.head)


@triton.jit
def _load_queries(
    q: Strided,
    queries: tlx.buffered_tensor,
    results: Results,
    params: Params,
    part: Part,
    HEAD_DIM: tl.constexpr,
    COUNT: tl.constexpr,
) -> None:
    row = tlx.async_task_replica_id() * ROWS + tl.arange(0, COUNT)
    head, query, _ = rows_of(results, params, part, row)
    columns = tl.arange(0, queries.shape[1])[None, :]
    pointers = cache.row_pointers(q, part.sequence, head, query)[:, None] + columns
    window = tlx.local_slice(queries, (0, 0), (COUNT, queries.shape[1]))
    tlx.local_store(window, tl.load(pointers, columns < HEAD_DIM, 0.0))


@triton.jit
def _attend(
    queries: tlx.buffered_tensor,
    pipes: tl.tuple,
    item: tl.tensor,
    params: Params,
    part: Part,
    rows: tl.tuple,
    scale: tl.tensor,
) -> tl.tuple:
    """The state of `rows` (heads, queries) after a part's blocks, the first of which is `item`."""
    BLOCK_N: tl.constexpr = pipes[0].buffers(0).shape[0]
    tile = cache.whole_tile(params, part.sequence, part.keys.length)
    row_max, row_sum = tl.full([ROWS], softmax.NO_SCORE, tl.float32), tl.zeros([ROWS], tl.float32)
    acc = tl.zeros([ROWS, pipes[1].buffers(0).shape[1]], tl.float32)
    for block in range(part.first, part.last):
        scores = tlx.async_dot(queries, tlx.local_trans(pipes[0].wait(item)))
        scores = tlx.async_dot_wait(0, scores)
        pipes[0].release(item)
        site = features.Site(params, tile, rows[0][:, None], rows[1], block * BLOCK_N, scale)
        scores = features.modify_scores(scores, site)
        scores = masks.apply_mask(scores, params, tile, rows[1], block * BLOCK_N)
        p, row_max, rescale = softmax.online_softmax(scores, row_max, scale)
        row_sum = row_sum * rescale + tl.sum(p, 1)
        acc = tlx.async_dot(p.to(queries.dtype), pipes[1].wait(item), acc * rescale[:, None])
        acc = tlx.async_dot_wait(0, acc)
        pipes[1].release(item)
        item += 1
    return acc, row_max, row_sum


@triton.jit
def _consume(
    q: Strided,
    buffers: Buffers,
    pipes: tl.tuple,
    results: Results,
    scheduler: Scheduler,
    cursor: Cursor,
    stop: tl.tensor,
    scale: tl.tensor,
    HEAD_DIM: tl.constexpr,
    LIVE: tl.constexpr,
) -> None:
    me: tl.constexpr = tlx.async_task_replica_id()
    queries, inbox = buffers.queries[me], buffers.inbox
    staging = buffers.staging[0][me], buffers.staging[1][me], buffers.staging[2][me]
    params, item = scheduler.params, 0
    if LIVE < ROWS:
        tlx.local_store(queries, tl.zeros(queries.shape, queries.dtype))
    while tl.condition(cursor.unit < stop, disable_licm=True):
        opened = cursor.unit
        part, cursor = take(scheduler, cursor, stop)
        opens, closes = opened == part.tile_begin, cursor.unit == part.tile_end
        _load_queries(q, queries, results, params, part, HEAD_DIM, max(LIVE, _SWIZZLE_ROWS))
        rows = rows_of(results, params, part, me * ROWS + tl.arange(0, ROWS))
        whole = _attend(queries, pipes, item, params, part, rows, scale)
        item += part.last - part.first
        for field in tl.static_range(3):
            tlx.local_store(staging[field], whole[field])
        if inbox is not None:
            merge_in_cluster(results, params, part, staging, inbox, scale, LIVE)
        else:
            STRIP: tl.constexpr = min(LIVE, _STRIP)
            for first in range(0, LIVE, STRIP):
                state = load_staged(staging, first if LIVE > STRIP else 0, STRIP)
                row = me * ROWS + first + tl.arange(0, STRIP)
                if results.parts is None or opens & closes:
                    store_results(results, params, part, (row, 0), state, scale)
                else:
                    store_part(results, opens, row, state)


@triton.jit(do_not_specialize=[*SIZES, "table_stride", "page_count", "page_size"])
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
    page_size: tl.int32,
    out: Strided,
    lse: tl.tensor,
    parts: tl.tensor,
    cached: tl.tensor,
    starts: tl.tensor,
    appended: tl.tensor,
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
    HEAD_DIM: tl.constexpr,
    VALUE_DIM: tl.constexpr,
    WIDTHS: tl.constexpr,
    BLOCK_N: tl.constexpr,
    CONSUMERS: tl.constexpr,
    LIVE: tl.constexpr,
    CLUSTER: tl.constexpr,
) -> None:
    """`scale` includes log2(e). Tiles of K and V are padded to `WIDTHS`.

    A consumer's rows from `LIVE` on do not exist.
    """
    dtype: tl.constexpr = q.base.dtype.element_ty
    if k_desc is not None:
        tlx.prefetch(k_desc, tensormap=True)
        tlx.prefetch(v_desc, tensormap=True)
    keys = tlx.pipe(_STAGES, ((BLOCK_N, WIDTHS[0]), dtype), consumers=CONSUMERS)
    values = tlx.pipe(_STAGES, ((BLOCK_N, WIDTHS[1]), dtype), consumers=CONSUMERS)
    queries = tlx.local_alloc((ROWS, WIDTHS[0]), dtype, CONSUMERS)
    inbox = None if CLUSTER is None else alloc_inbox(LIVE, WIDTHS[1], CLUSTER)
    buffers = Buffers(queries, alloc_staging(WIDTHS[1], CONSUMERS), inbox)
    params = Params(group, seqlen_q, seqlen_k, left, right, hooks)
    lengths = Lengths(cached, starts, appended)
    scheduler = Scheduler(params, lengths, batch, rounds, row_tiles, BLOCK_N, parts, CLUSTER)
    tlx.gdc_wait()
    tlx.gdc_launch_dependents()  # Only now, as the merge reads the lengths before its own wait.
    if CLUSTER is None:
        cursor, stop, _ = share(scheduler)
    else:
        cursor, stop = share_in_cluster(scheduler)
        tlx.fence_mbarrier_init_cluster()
        tlx.cluster_barrier()
    with tlx.async_tasks():
        with tlx.async_task("default"):
            k = Operand(k_desc, k_cache, k_new, HEAD_DIM, keys)
            v = Operand(v_desc, v_cache, v_new, VALUE_DIM, values)
            pages = Pages(table, table_stride, page_count, page_size)
            _produce((k, v), pages, scheduler, cursor, stop)
        with tlx.async_task(
            num_warps=4, num_regs=_REGISTERS if CONSUMERS > 1 else None, replicate=CONSUMERS
        ):
            results = Results(out, lse, heads, VALUE_DIM, parts, tile_rows)
            _consume(
                *(q, buffers, (keys, values), results, scheduler, cursor, stop),
                *(scale, HEAD_DIM, LIVE),
            )
