"""Where a part's rows go: to the results, or to be merged, in a cluster or by a second kernel.

A *state* is (acc, row_max, row_sum) of the online softmax. A consumer passes its state through
shared memory, and goes on with a few whole rows at a time.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention import features
from tlx.ops._attention.decode.cache import row_pointers
from tlx.ops._attention.decode.scheduler import Part
from tlx.ops._attention.params import Params, Strided
from tlx.ops._runtime.tiles import LOG2_E

_MIN_SHARE = tl.constexpr(4)  # Rows: at head dim 128, each thread then has 16 bytes.
STATS = tl.constexpr(8)  # Floats after a part's row: `row_max`, `row_sum`, and padding to a sector.


class Results(NamedTuple):
    out: Strided  # With packed queries, the stride between sequences is 0.
    lse: Any  # [sequence, head, query], or None.
    heads: Any  # From one sequence to the next in `lse`, and so 0 with packed queries.
    dim: Any
    parts: Any  # [team, CTA, first or last part, row, dim + STATS], or None.
    tile_rows: Any


@triton.jit
def rows_of(results: Results, params: Params, part: Part, row: tl.tensor) -> tl.tuple:
    """The heads and queries of a tile's rows, and which exist. The others repeat the last."""
    count = part.keys.queries.length * params.group
    number = part.row_tile * results.tile_rows + row
    kept = tl.maximum(tl.minimum(number, count - 1), 0)
    return part.head * params.group + kept % params.group, kept // params.group, number < count


@triton.jit
def live_rows(results: Results, params: Params, part: Part) -> tl.tensor:
    """How many of a tile's rows exist."""
    count = part.keys.queries.length * params.group
    return tl.minimum(count - part.row_tile * results.tile_rows, results.tile_rows)


@triton.jit
def alloc_staging(ROWS: tl.constexpr, WIDTH: tl.constexpr, COUNT: tl.constexpr) -> tl.tuple:
    """Arrays of buffers for a consumer's state. The padding spreads eight rows over the banks."""
    LAYOUT: tl.constexpr = tlx.padded_shared_layout_encoding.with_identity_for(
        [(WIDTH, 8)], [ROWS, WIDTH]
    )
    acc = tlx.local_alloc((ROWS, WIDTH), tl.float32, COUNT, layout=LAYOUT)
    row_max = tlx.local_alloc((ROWS,), tl.float32, COUNT)
    return acc, row_max, tlx.local_alloc((ROWS,), tl.float32, COUNT)


@triton.jit
def load_staged(staging: tl.tuple, first: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    """The state of `COUNT` rows from `first`."""
    acc = tlx.local_load(tlx.local_slice(staging[0], (first, 0), (COUNT, staging[0].shape[1])))
    row_max = tlx.local_load(tlx.local_slice(staging[1], (first,), (COUNT,)))
    return acc, row_max, tlx.local_load(tlx.local_slice(staging[2], (first,), (COUNT,)))


@triton.jit
def part_pointers(results: Results, team: tl.tensor, opens: tl.tensor, row: tl.tensor) -> tl.tensor:
    """Where a team's rows lie of the part that `opens` a tile, or else of its other part."""
    slot = (team * tl.num_programs(0) + tl.program_id(0)) * 2 + opens.to(tl.int32)
    return results.parts + (slot * results.tile_rows + row) * (results.dim + STATS)


@triton.jit
def store_part(
    results: Results, opens: tl.tensor, row: tl.tensor, exists: tl.tensor, state: tl.tuple
) -> None:
    acc, row_max, row_sum = state
    columns = tl.arange(0, acc.shape[1])[None, :]
    rows = part_pointers(results, tl.program_id(1), opens, row)
    tl.store(rows[:, None] + columns, acc, exists[:, None] & (columns < results.dim))
    tl.store(rows + results.dim, row_max, exists)
    tl.store(rows + results.dim + 1, row_sum, exists)


@triton.jit
def store_results(
    results: Results, params: Params, part: Part, at: tl.tuple, state: tl.tuple, scale: tl.tensor
) -> None:
    """Normalize and store the finished `state` of the tile's rows, and from the column, `at`."""
    row, first_column = at
    acc, row_max, row_sum = state
    head, query, exists = rows_of(results, params, part, row)
    row_max, row_sum, norm = features.finish(row_max, row_sum, params, head, scale)
    columns = first_column + tl.arange(0, acc.shape[1])[None, :]
    query += part.keys.queries.begin
    out = row_pointers(results.out, part.sequence, head, query)[:, None] + columns
    tl.store(out, acc * norm[:, None], exists[:, None] & (columns < results.dim))
    if results.lse is not None:
        place = (part.sequence.to(tl.int64) * results.heads + head) * params.seqlen_q + query
        logs = (row_max * scale + tl.log2(row_sum)) / LOG2_E
        tl.store(results.lse + place, logs, exists & (first_column == 0))


@triton.jit
def combine(states: tl.tuple, floor: tl.tensor, scale: tl.tensor) -> tl.tuple:
    """The state of `states`, which lie along the first axis. Its `row_max` is at least `floor`."""
    acc, row_max, row_sum = states
    new_max = tl.maximum(floor, tl.max(row_max, 0))
    weights = tl.exp2((row_max - new_max[None, :]) * scale)
    return tl.sum(acc * weights[:, :, None], 0), new_max, tl.sum(row_sum * weights, 0)


@triton.jit
def alloc_inbox(ROWS: tl.constexpr, WIDTH: tl.constexpr, CLUSTER: tl.constexpr) -> tl.tuple:
    """A CTA's share of `ROWS` rows of its cluster's states, and the barrier on which they come."""
    SHARE: tl.constexpr = max(ROWS // CLUSTER, _MIN_SHARE)
    acc = tlx.local_alloc((CLUSTER, SHARE, WIDTH), tl.float32, 1)[0]
    stats = tlx.local_alloc((CLUSTER, SHARE), tl.float32, 2)
    return acc, stats[0], stats[1], tlx.alloc_barriers(1)[0]


@triton.jit
def _combine_inbox(inbox: tl.tuple, scale: tl.tensor) -> tl.tuple:
    """As `combine`, but CTA by CTA, so that no thread needs another's values."""
    CLUSTER: tl.constexpr = inbox[0].shape[0]
    row_max = tlx.local_load(inbox[1][0])
    for peer in tl.static_range(1, CLUSTER):
        row_max = tl.maximum(row_max, tlx.local_load(inbox[1][peer]))
    acc, row_sum = tl.zeros(inbox[0][0].shape, tl.float32), tl.zeros_like(row_max)
    for peer in tl.static_range(CLUSTER):
        weight = tl.exp2((tlx.local_load(inbox[1][peer]) - row_max) * scale)
        acc += tlx.local_load(inbox[0][peer]) * weight[:, None]
        row_sum += tlx.local_load(inbox[2][peer]) * weight
    return acc, row_max, row_sum


@triton.jit
def merge_in_cluster(
    results: Results,
    params: Params,
    part: Part,
    staging: tl.tuple,
    inbox: tl.tuple,
    scale: tl.tensor,
) -> None:
    """The first CTAs get some rows from all, and so stay until every store has reached them."""
    SHARE: tl.constexpr = inbox[0].shape[1]
    ROWS: tl.constexpr = staging[0].shape[0]
    rank, arrived = tlx.cluster_cta_rank(), inbox[3]
    for peer in tl.static_range(ROWS // SHARE):
        state = load_staged(staging, peer * SHARE, SHARE)
        for field in tl.static_range(3):
            tlx.async_remote_shmem_store(inbox[field][rank], state[field], peer, arrived)
    if rank < ROWS // SHARE:
        tlx.barrier_expect_bytes(arrived, inbox[0].shape[0] * SHARE * (inbox[0].shape[2] + 2) * 4)
        tlx.barrier_wait(arrived, 0)
        at = rank * SHARE + tl.arange(0, SHARE), 0
        store_results(results, params, part, at, _combine_inbox(inbox, scale), scale)
