"""The decoding kernel on Hopper.

The query heads of a KV head are rows of one tile, so each key is read once. Memory is the limit:
the producer keeps the pipes full, across tiles too, and the consumers overlap nothing.
"""

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention import features, masks, softmax
from tlx.ops._attention.decode import cache
from tlx.ops._attention.decode.cache import Lengths, Operand, Pages
from tlx.ops._attention.decode.results import SIZES, Results, rows_of, store_part, store_results
from tlx.ops._attention.decode.scheduler import Cursor, Scheduler, share, take
from tlx.ops._attention.params import Hooks, Params, Strided
from tlx.ops._runtime.tiles import ROWS


@triton.jit
def _produce(
    operands: tl.tuple,
    pages: Pages,
    scheduler: Scheduler,
    cursor: Cursor,
    stop: tl.tensor,
) -> None:
    item = 0
    while cursor.unit < stop:
        opened = cursor.unit
        part, cursor = take(scheduler, cursor, stop)
        for block in range(part.first, part.last):
            at = part.sequence, part.head, block * scheduler.block_n
            cache.load_block(operands, item, pages, part.keys, at)
            item += 1
        if operands[0].new is not None:  # noqa: SIM102  (Known when compiling.)
            if (opened == part.tile_begin) & (part.row_tile == 0):
                cache.append(operands, pages, part.keys, part.sequence, part.head)


@triton.jit
def _consume(
    q: Strided,
    queries: tlx.buffered_tensor,
    pipes: tl.tuple,
    results: Results,
    scheduler: Scheduler,
    cursor: Cursor,
    stop: tl.tensor,
    scale: tl.tensor,
    HEAD_DIM: tl.constexpr,
) -> None:
    BLOCK_N: tl.constexpr = pipes[0].buffers(0).shape[0]
    params, item = scheduler.params, 0
    row = tlx.async_task_replica_id() * ROWS + tl.arange(0, ROWS)
    columns = tl.arange(0, queries.shape[1])[None, :]
    while cursor.unit < stop:
        opened = cursor.unit
        part, cursor = take(scheduler, cursor, stop)
        head, query, exists = rows_of(params, part, part.row_tile * results.part_rows + row)
        pointers = cache.row_pointers(q, part.sequence, head, query)[:, None] + columns
        tlx.local_store(queries, tl.load(pointers, exists[:, None] & (columns < HEAD_DIM), 0.0))
        tile = cache.whole_tile(params, part.sequence, part.keys.length)

        row_max = tl.full([ROWS], softmax.NO_SCORE, tl.float32)
        row_sum = tl.zeros([ROWS], tl.float32)
        acc = tl.zeros([ROWS, pipes[1].buffers(0).shape[1]], tl.float32)
        for block in range(part.first, part.last):
            scores = tlx.async_dot(queries, tlx.local_trans(pipes[0].wait(item)))
            scores = tlx.async_dot_wait(0, scores)
            pipes[0].release(item)
            site = features.Site(params, tile, head[:, None], query, block * BLOCK_N, scale)
            scores = features.modify_scores(scores, site)
            scores = masks.apply_mask(scores, params, tile, query, block * BLOCK_N)
            p, row_max, rescale = softmax.online_softmax(scores, row_max, scale)
            row_sum = row_sum * rescale + tl.sum(p, 1)
            acc = tlx.async_dot(p.to(queries.dtype), pipes[1].wait(item), acc * rescale[:, None])
            acc = tlx.async_dot_wait(0, acc)
            pipes[1].release(item)
            item += 1

        state, at = (acc, row_max, row_sum), (part.row_tile * results.part_rows + row, 0)
        if results.parts is None or (opened == part.tile_begin) & (cursor.unit == part.tile_end):
            store_results(results, params, part, at, state, scale)
        else:
            store_part(results, opened == part.tile_begin, row, state)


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
    part_rows: tl.int32,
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
    STAGES: tl.constexpr,
    CONSUMERS: tl.constexpr,
) -> None:
    """`scale` includes log2(e). Tiles of K and V are padded to `WIDTHS`. Without `parts`, no tile
    is split."""
    dtype: tl.constexpr = q.base.dtype.element_ty
    keys = tlx.pipe(STAGES, ((BLOCK_N, WIDTHS[0]), dtype), consumers=CONSUMERS)
    values = tlx.pipe(STAGES, ((BLOCK_N, WIDTHS[1]), dtype), consumers=CONSUMERS)
    queries = tlx.local_alloc((ROWS, WIDTHS[0]), dtype, CONSUMERS)
    tlx.gdc_wait()
    tlx.gdc_launch_dependents()  # Only now, as the merge reads the lengths before its own wait.
    params, lengths = (
        Params(group, seqlen_q, seqlen_k, left, right, hooks),
        Lengths(cached, starts, appended),
    )
    scheduler = Scheduler(params, lengths, batch, rounds, row_tiles, BLOCK_N, parts)
    cursor, stop, _ = share(scheduler)
    with tlx.async_tasks():
        with tlx.async_task("default"):
            k = Operand(k_desc, k_cache, k_new, HEAD_DIM, keys)
            v = Operand(v_desc, v_cache, v_new, VALUE_DIM, values)
            pages = Pages(table, table_stride, page_count, page_size)
            _produce((k, v), pages, scheduler, cursor, stop)
        with tlx.async_task(num_warps=4, replicate=CONSUMERS):
            results = Results(out, lse, heads, VALUE_DIM, parts, part_rows)
            mine = queries[tlx.async_task_replica_id()]
            _consume(q, mine, (keys, values), results, scheduler, cursor, stop, scale, HEAD_DIM)
