"""Gives every CTA an equal share of a batch's keys, from lengths that only the GPU knows.

A *tile* is some rows of one KV head of one sequence, where a row is a query of one of the head's
query heads. A *team* of CTAs takes neighbouring tiles through the same keys together, as they share
DRAM's pages. The teams' work, block of keys by block, is laid end to end and cut into equal shares,
as in stream-K. So a CTA holds at most two tiles in part: its first and its last.

That takes a second kernel to merge the parts. So where the lengths leave little to balance, the
unit of work is a whole tile instead; or each tile is split evenly over a cluster.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tlx.ops._attention import masks
from tlx.ops._attention.decode.cache import Keys, Lengths, keys_of, work_tile
from tlx.ops._attention.params import Params

# Arguments on whose values the kernels are not specialized.
SIZES = ["appended", "batch", "heads", "rounds", "row_tiles", "tile_rows"]
SIZES += ["group", "seqlen_q", "seqlen_k", "left", "right"]
SHORT_SCAN = tl.constexpr(32)  # For batches up to this size: a warp sums them without a barrier.


class Scheduler(NamedTuple):
    """The grid is (CTAs of a team, teams)."""

    params: Params
    lengths: Lengths
    batch: Any
    rounds: Any  # How often a team must pass over a sequence to cover its tiles.
    row_tiles: Any  # Of a KV head. With packed queries, these two are of a sequence that has one.
    tile_rows: Any
    block_n: Any
    parts: Any  # The workspace for a second kernel, or None.
    cluster: Any  # Or None. So many teams in turn then share a sequence, in one round.


class Cursor(NamedTuple):
    """A place in the work."""

    unit: tl.tensor
    sequence: tl.tensor
    base: tl.tensor  # The sequence's first unit.


class Part(NamedTuple):
    """What a CTA does of a tile."""

    sequence: tl.tensor
    head: tl.tensor  # The keys'.
    row_tile: tl.tensor
    keys: Keys
    first: tl.tensor  # Its blocks of keys, with `last` excluded.
    last: tl.tensor
    tile_begin: tl.tensor  # The whole tile's units.
    tile_end: tl.tensor


@triton.jit
def _blocks(scheduler: Scheduler, keys: Keys) -> tl.tuple:
    """A tile's first block, how many it has, and how many units that makes.

    Even without keys there is one for each CTA that shares it, so that zeros get written.
    """
    first = keys.begin // scheduler.block_n
    least = 1 if scheduler.cluster is None else scheduler.cluster
    count = tl.maximum(tl.cdiv(keys.end, scheduler.block_n) - first, least)
    return first, count, 1 if scheduler.parts is None and scheduler.cluster is None else count


@triton.jit
def _row_tiles(scheduler: Scheduler, keys: Keys) -> tl.tensor:
    """Of a sequence whose queries are packed."""
    return tl.maximum(tl.cdiv(keys.queries.length * scheduler.params.group, scheduler.tile_rows), 1)


@triton.jit
def _rounds(scheduler: Scheduler, keys: Keys) -> tl.tensor:
    if scheduler.lengths.cu_seqlens_q is None:
        return scheduler.rounds
    else:
        return scheduler.rounds * _row_tiles(scheduler, keys)


@triton.jit
def _units(scheduler: Scheduler, sequence: tl.tensor) -> tl.tensor:
    """Those of each `sequence`."""
    keys = keys_of(scheduler.params, scheduler.lengths, tl.minimum(sequence, scheduler.batch - 1))
    units = _blocks(scheduler, keys)[2] * _rounds(scheduler, keys)
    return tl.where(sequence < scheduler.batch, units, 0)


@triton.jit
def share_in_cluster(scheduler: Scheduler) -> tl.tuple:
    """Where this team starts and stops. Each sequence counts its units from 0."""
    sequence, rank = tl.program_id(1) // scheduler.cluster, tl.program_id(1) % scheduler.cluster
    units = _units(scheduler, sequence)
    cursor = Cursor(units * rank // scheduler.cluster, sequence, sequence * 0)
    return cursor, units * (rank + 1) // scheduler.cluster


@triton.jit
def share(scheduler: Scheduler, SCAN: tl.constexpr) -> tl.tuple:
    """Without clusters: where this team starts and stops, and how many units each team has.

    `SCAN` sequences' lengths are read at once. It is None if all have as many units.
    """
    batch = scheduler.batch
    if SCAN is not None:
        ONCE: tl.constexpr = SCAN == SHORT_SCAN
        counts = tl.zeros([SCAN], tl.int32)
        for first in range(0, SCAN if ONCE else batch, SCAN):
            counts += _units(scheduler, first + tl.arange(0, SCAN))
        total = tl.sum(counts)
        quota = tl.cdiv(total, tl.num_programs(1))
        unit = tl.program_id(1) * quota
        sequence, base, passed = 0, 0, 0
        for first in range(0, SCAN if ONCE else batch, SCAN):
            units = _units(scheduler, first + tl.arange(0, SCAN))
            over = passed + tl.cumsum(units) <= unit
            sequence += tl.sum(over.to(tl.int32))
            base += tl.sum(tl.where(over, units, 0))
            if not ONCE:
                passed += tl.sum(units)
    else:
        each = _units(scheduler, batch * 0)
        total = each * batch
        quota = tl.cdiv(total, tl.num_programs(1))
        unit = tl.program_id(1) * quota
        sequence = unit // each
        base = sequence * each
    return Cursor(unit, sequence, base), tl.minimum(unit + quota, total), quota


@triton.jit
def _packed_tile(scheduler: Scheduler, keys: Keys, tile: tl.tensor) -> tl.tuple:
    """A tile's head and number, and `keys` as its own queries see them.

    Tiles come from the first and the last queries in turn, which evens out a causal mask's work.
    """
    params, heads = scheduler.params, scheduler.rounds * tl.num_programs(0)
    turn = tile // heads
    row_tile = tl.where(turn % 2 == 0, turn // 2, _row_tiles(scheduler, keys) - 1 - turn // 2)
    first = row_tile * scheduler.tile_rows // params.group
    stop = tl.cdiv((row_tile + 1) * scheduler.tile_rows, params.group)
    count = tl.minimum(stop, keys.queries.length) - first
    begin, end = masks.key_range(params, work_tile(first, keys.queries, keys.length, first), count)
    seen = begin + end * 0, tl.where(count > 0, end, 0)
    return tile % heads, row_tile, Keys(keys.start, keys.cached, keys.length, *seen, keys.queries)


@triton.jit
def take(scheduler: Scheduler, cursor: Cursor, stop: tl.tensor) -> tl.tuple:
    """This CTA's part that starts at `cursor`, and the cursor after it."""
    sequence = tl.minimum(cursor.sequence, scheduler.batch - 1)
    keys = keys_of(scheduler.params, scheduler.lengths, sequence)
    first, count, units = _blocks(scheduler, keys)
    turn = (cursor.unit - cursor.base) // units
    moves_on = turn == _rounds(scheduler, keys) - 1
    begin = cursor.base + turn * units
    end = tl.minimum(begin + units, stop)
    last = first + tl.where(end == begin + units, count, end - begin)
    first += cursor.unit - begin
    tile = turn * tl.num_programs(0) + tl.program_id(0)
    if scheduler.lengths.cu_seqlens_q is None:
        head, row_tile = tile // scheduler.row_tiles, tile % scheduler.row_tiles
    else:
        head, row_tile, keys = _packed_tile(scheduler, keys, tile)
        first = tl.maximum(first, keys.begin // scheduler.block_n)
        last = tl.maximum(tl.minimum(last, tl.cdiv(keys.end, scheduler.block_n)), first)
    part = Part(sequence, head, row_tile, keys, first, last, begin, begin + units)
    base = tl.where(moves_on, end, cursor.base)
    return part, Cursor(end, cursor.sequence + moves_on.to(tl.int32), base)
