"""The consumers of the decoding kernel: the products, the softmax, and the rows' way out.

A tile of fewer rows than a wgmma has is computed transposed, with the keys as its rows. Then no
thread works on padding, but the weights pass through shared memory.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention import features, masks, softmax
from tlx.ops._attention.decode.cache import work_tile
from tlx.ops._attention.decode.results import (
    Results,
    live_rows,
    load_staged,
    merge_in_cluster,
    rows_of,
    store_part,
    store_results,
)
from tlx.ops._attention.decode.scheduler import Cursor, Part, Scheduler, take
from tlx.ops._attention.params import Broadcast, Params

_STRIP = tl.constexpr(16)  # Rows that are stored at once. Each takes registers for its pointers.


class Buffers(NamedTuple):
    """The consumers' own."""

    weights: Any  # None, unless the products are transposed.
    staging: Any
    inbox: Any  # None without clusters.


@triton.jit
def _descale(factors: Broadcast, part: Part) -> tl.tensor:
    return 1.0 if factors is None else tl.load(masks.address(factors, (part.sequence, part.head)))


@triton.jit
def _attend(
    queries: tlx.buffered_tensor,
    weights: tlx.buffered_tensor,
    pipes: tl.tuple,
    item: tl.tensor,
    params: Params,
    part: Part,
    rows: tl.tuple,
    scale: tl.tensor,
    descales: tl.tuple,
) -> tl.tuple:
    """The state of `rows` (heads, queries) after a part's blocks, the first of which is `item`."""
    ROWS: tl.constexpr = queries.shape[0]
    BLOCK_N: tl.constexpr = pipes[1].buffers(0).shape[0]
    WIDTH: tl.constexpr = pipes[1].buffers(0).shape[1]
    tile = work_tile(part.sequence, part.keys.queries, part.keys.length, 0)
    of_scores = _descale(descales[0], part) * _descale(descales[1], part)
    of_values = _descale(descales[2], part)
    row_max = tl.full([ROWS], softmax.NO_SCORE, tl.float32)
    if weights is None:
        acc, sums = tl.zeros([ROWS, WIDTH], tl.float32), tl.zeros([ROWS, 1], tl.float32)
    else:  # A row spans the warps, so its sum is taken only at the end.
        acc, sums = tl.zeros([WIDTH, ROWS], tl.float32), tl.zeros([ROWS, BLOCK_N], tl.float32)
    for block in range(part.first, part.last):
        keys = pipes[0].wait(item)
        if weights is None:
            scores = tlx.async_dot_wait(0, tlx.async_dot(queries, tlx.local_trans(keys)))
        else:
            scores = tlx.async_dot_wait(0, tlx.async_dot(keys, tlx.local_trans(queries))).T
        pipes[0].release(item)
        site = features.Site(params, tile, rows[0][:, None], rows[1], block * BLOCK_N, scale)
        scores = features.modify_scores(scores * of_scores, site)
        scores = masks.apply_mask(scores, params, tile, rows[1], block * BLOCK_N)
        p, row_max, rescale = softmax.online_softmax(scores, row_max, scale)
        if weights is None:
            sums = sums * rescale[:, None] + tl.sum(p, 1, True)
            acc = tlx.async_dot(p.to(queries.dtype), pipes[1].wait(item), acc * rescale[:, None])
        else:
            sums = sums * rescale[:, None] + p
            tlx.local_store(weights, p.T.to(queries.dtype))
            values = tlx.local_trans(pipes[1].wait(item))
            acc = tlx.async_dot(values, weights, acc * rescale[None, :])
        acc = tlx.async_dot_wait(0, acc)
        pipes[1].release(item)
        item += 1
    acc *= of_values
    return acc if weights is None else acc.T, row_max, tl.sum(sums, 1)


@triton.jit
def consume(
    pipes: tl.tuple,
    buffers: Buffers,
    results: Results,
    scheduler: Scheduler,
    cursor: Cursor,
    stop: tl.tensor,
    scale: tl.tensor,
    descales: tl.tuple,
) -> None:
    """`pipes` and `descales` are those of Q, K and V."""
    me: tl.constexpr = tlx.async_task_replica_id()
    weights = None if buffers.weights is None else buffers.weights[me]
    staging = buffers.staging[0][me], buffers.staging[1][me], buffers.staging[2][me]
    ROWS: tl.constexpr = staging[0].shape[0]
    STRIP: tl.constexpr = min(ROWS, _STRIP)
    params, item, turn = scheduler.params, 0, 0
    while tl.condition(cursor.unit < stop, disable_licm=True):
        opened = cursor.unit
        part, cursor = take(scheduler, cursor, stop)
        opens, closes = opened == part.tile_begin, cursor.unit == part.tile_end
        rows = rows_of(results, params, part, me * ROWS + tl.arange(0, ROWS))
        queries = pipes[0].wait(turn)
        queries = tlx.local_slice(queries, (me * ROWS, 0), (ROWS, queries.shape[1]))
        whole = _attend(queries, weights, pipes[1:], item, params, part, rows, scale, descales)
        pipes[0].release(turn)
        item, turn = item + part.last - part.first, turn + 1
        for field in tl.static_range(3):
            tlx.local_store(staging[field], whole[field])
        if buffers.inbox is not None:
            merge_in_cluster(results, params, part, staging, buffers.inbox, scale)
        else:
            live = live_rows(results, params, part)
            for first in range(0, tl.minimum(live - me * ROWS, ROWS) if ROWS > STRIP else 1, STRIP):
                state = load_staged(staging, first if ROWS > STRIP else 0, STRIP)
                row = me * ROWS + first + tl.arange(0, STRIP)
                if results.parts is None or opens & closes:
                    store_results(results, params, part, (row, 0), state, scale)
                else:
                    store_part(results, opens, row, row < live, state)
