"""The kernel that merges the tiles whose parts lie in the workspace."""

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention import softmax
from tlx.ops._attention.decode.cache import Lengths
from tlx.ops._attention.decode.results import (
    Results,
    combine,
    live_rows,
    part_pointers,
    store_results,
)
from tlx.ops._attention.decode.scheduler import SIZES, Scheduler, share, take
from tlx.ops._attention.params import Hooks, Params, Strided


@triton.jit
def _merge(
    results: Results,
    teams: tl.tuple,
    live: tl.tensor,
    at: tl.tuple,
    scale: tl.tensor,
    PARTS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tl.tuple:
    """The state of some rows and columns over the parts of `teams`, the first and the last."""
    row, first_column = at
    ROWS: tl.constexpr = row.shape[0]
    columns = first_column + tl.arange(0, COLUMNS)[None, None, :]
    row_max = tl.full([ROWS], softmax.NO_SCORE, tl.float32)
    row_sum, acc = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS, COLUMNS], tl.float32)
    for first in range(teams[0], teams[1] + 1, PARTS):
        team = first + tl.arange(0, PARTS)[:, None]
        exists = (team <= teams[1]) & (row < live)[None, :]
        rows = part_pointers(results, team, team == teams[0], row[None, :])
        states = (
            tl.load(rows[:, :, None] + columns, exists[:, :, None] & (columns < results.dim), 0.0),
            tl.load(rows + results.dim, exists, softmax.NO_SCORE),
            tl.load(rows + results.dim + 1, exists, 0.0),
        )
        more, new_max, more_sum = combine(states, row_max, scale)
        rescale, row_max = tl.exp2((row_max - new_max) * scale), new_max
        acc, row_sum = acc * rescale[:, None] + more, row_sum * rescale + more_sum
    return acc, row_max, row_sum


@triton.jit(do_not_specialize=SIZES)
def merge_parts(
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
    VALUE_DIM: tl.constexpr,
    BLOCK_N: tl.constexpr,
    PARTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SCAN: tl.constexpr,
) -> None:
    """Merge the split tiles, in steps of `PARTS` by `ROWS` by `COLUMNS`.

    The grid is that of the first kernel, times any number. A tile is merged by the programs of the
    teams that continued it. They find it while the first kernel still runs.
    """
    STRIPS: tl.constexpr = (VALUE_DIM + COLUMNS - 1) // COLUMNS
    params = Params(group, seqlen_q, seqlen_k, left, right, hooks)
    lengths = Lengths(cached, starts, appended, cu_seqlens_q)
    scheduler = Scheduler(
        params, lengths, batch, rounds, row_tiles, tile_rows, BLOCK_N, parts, None
    )
    results = Results(out, lse, heads, VALUE_DIM, parts, tile_rows)
    cursor, stop, quota = share(scheduler, SCAN)
    if cursor.unit < stop:
        part = take(scheduler, cursor, stop)[0]
        # Falling offsets could make the units overflow.
        first = tl.maximum(part.tile_begin // quota, 0)
        last = tl.minimum((part.tile_end - 1) // quota, tl.num_programs(1) - 1)
        helper = tl.program_id(2) * (last - first) + tl.program_id(1) - first - 1
        live = live_rows(results, params, part)
        steps = tl.cdiv(live, ROWS) * STRIPS
        if (part.tile_begin < cursor.unit) & (first < last) & (helper < steps):
            tlx.gdc_wait()
            for step in range(helper, steps, (last - first) * tl.num_programs(2)):
                at = step // STRIPS * ROWS + tl.arange(0, ROWS), step % STRIPS * COLUMNS
                state = _merge(results, (first, last), live, at, scale, PARTS, COLUMNS)
                store_results(results, params, part, at, state, scale)
    if tl.program_id(0) + tl.program_id(1) + tl.program_id(2) == 0:
        tlx.gdc_wait()  # Or this launch could end before the first, and let later ones start.
