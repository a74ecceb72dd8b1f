"""Where a tile's rows go: to the results, or as parts to the workspace, whence they are merged."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention import features, softmax
from tlx.ops._attention.decode.cache import Lengths, row_pointers
from tlx.ops._attention.decode.scheduler import Part, Scheduler, share, take
from tlx.ops._attention.params import Hooks, Params, Strided

STATS = tl.constexpr(8)  # Floats after a part's row: `row_max`, `row_sum`, and padding to a sector.
SIZES = ["appended", "batch", "rounds", "row_tiles", "group", "seqlen_q", "seqlen_k"]
SIZES += ["left", "right", "heads", "part_rows"]


class Results(NamedTuple):
    out: Strided
    lse: Any  # [sequence, head, query], or None.
    heads: Any
    dim: Any
    parts: Any  # [team, CTA, first or last part, row, dim + STATS], or None.
    part_rows: Any


@triton.jit
def rows_of(params: Params, part: Part, row: tl.tensor) -> tl.tuple:
    """The heads and queries of a KV head's rows, and which exist. The others repeat the last."""
    count = params.seqlen_q * params.group
    kept = tl.minimum(row, count - 1)
    return part.head * params.group + kept % params.group, kept // params.group, row < count


@triton.jit
def part_pointers(results: Results, team: tl.tensor, opens: tl.tensor, row: tl.tensor) -> tl.tensor:
    """Where a team's rows lie of the part that `opens` a tile, or else of its other part."""
    slot = (team * tl.num_programs(0) + tl.program_id(0)) * 2 + opens.to(tl.int32)
    return results.parts + (slot * results.part_rows + row) * (results.dim + STATS)


@triton.jit
def store_part(results: Results, opens: tl.tensor, row: tl.tensor, state: tl.tuple) -> None:
    acc, row_max, row_sum = state
    columns, exists = tl.arange(0, acc.shape[1])[None, :], row < results.part_rows
    rows = part_pointers(results, tl.program_id(1), opens, row)
    tl.store(rows[:, None] + columns, acc, exists[:, None] & (columns < results.dim))
    tl.store(rows + results.dim, row_max, exists)
    tl.store(rows + results.dim + 1, row_sum, exists)


@triton.jit
def store_results(
    results: Results, params: Params, part: Part, at: tl.tuple, state: tl.tuple, scale: tl.tensor
) -> None:
    """Normalize and store the finished `state` of the rows, and from the column, `at`."""
    row, first_column = at
    acc, row_max, row_sum = state
    head, query, exists = rows_of(params, part, row)
    row_max, row_sum, norm = features.finish(row_max, row_sum, params, head, scale)
    columns = first_column + tl.arange(0, acc.shape[1])[None, :]
    out = row_pointers(results.out, part.sequence, head, query)[:, None] + columns
    tl.store(out, acc * norm[:, None], exists[:, None] & (columns < results.dim))
    if results.lse is not None:
        place = (part.sequence.to(tl.int64) * results.heads + head) * params.seqlen_q + query
        logs = (row_max * scale + tl.log2(row_sum)) * 0.6931471805599453
        tl.store(results.lse + place, logs, exists & (first_column == 0))


@triton.jit
def _merge(
    results: Results,
    teams: tl.tuple,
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
        exists = (team <= teams[1]) & (row < results.part_rows)[None, :]
        rows = part_pointers(results, team, team == teams[0], row[None, :])
        sums = tl.load(
            rows[:, :, None] + columns, exists[:, :, None] & (columns < results.dim), 0.0
        )
        part_max = tl.load(rows + results.dim, exists, softmax.NO_SCORE)
        part_sum = tl.load(rows + results.dim + 1, exists, 0.0)
        new_max = tl.maximum(row_max, tl.max(part_max, 0))
        weights = tl.exp2((part_max - new_max[None, :]) * scale)
        rescale, row_max = tl.exp2((row_max - new_max) * scale), new_max
        row_sum = row_sum * rescale + tl.sum(part_sum * weights, 0)
        acc = acc * rescale[:, None] + tl.sum(sums * weights[:, :, None], 0)
    return acc, row_max, row_sum


@triton.jit(do_not_specialize=SIZES)
def merge_parts(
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
    VALUE_DIM: tl.constexpr,
    BLOCK_N: tl.constexpr,
    PARTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Merge the split tiles, in steps of `PARTS` by `ROWS` by `COLUMNS`.

    The grid is that of the first kernel, times any number. A tile is merged by the programs of the
    teams that continued it. They find it while the first kernel still runs.
    """
    params = Params(group, seqlen_q, seqlen_k, left, right, hooks)
    scheduler = Scheduler(
        params, Lengths(cached, starts, appended), batch, rounds, row_tiles, BLOCK_N, parts
    )
    results = Results(out, lse, heads, VALUE_DIM, parts, part_rows)
    cursor, stop, quota = share(scheduler)
    if cursor.unit < stop:
        part = take(scheduler, cursor, stop)[0]
        first, last = part.tile_begin // quota, (part.tile_end - 1) // quota
        if part.tile_begin < cursor.unit:
            STRIPS: tl.constexpr = (VALUE_DIM + COLUMNS - 1) // COLUMNS
            helper = tl.program_id(2) * (last - first) + tl.program_id(1) - first - 1
            steps = tl.cdiv(part_rows, ROWS) * STRIPS
            for step in range(helper, steps, (last - first) * tl.num_programs(2)):
                row, column = step // STRIPS * ROWS + tl.arange(0, ROWS), step % STRIPS * COLUMNS
                tlx.gdc_wait()
                state = _merge(results, (first, last), (row, column), scale, PARTS, COLUMNS)
                at = part.row_tile * part_rows + row, column
                store_results(results, params, part, at, state, scale)
    if tl.program_id(0) + tl.program_id(1) + tl.program_id(2) == 0:
        tlx.gdc_wait()  # Or this launch could end before the first, and let later ones start.
