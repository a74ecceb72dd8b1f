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

from tlx.ops._attention.decode.cache import Keys, Lengths, keys_of
from tlx.ops._attention.params import Params

# Arguments on whose values the kernels are not specialized.
SIZES = ["appended", "batch", "heads", "rounds", "row_tiles", "tile_rows"]
SIZES += ["group", "seqlen_q", "seqlen_k", "left", "right"]
_SCAN = tl.constexpr(128)  # Sequences whose lengths are read at once.


class Scheduler(NamedTuple):
    """The grid is (CTAs of a team, teams)."""

    params: Params
    lengths: Lengths
    batch: Any
    rounds: Any  # How often a team must pass over a sequence to cover its tiles.
    row_tiles: Any  # Of a KV head.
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
def _units(scheduler: Scheduler, sequence: tl.tensor) -> tl.tensor:
    """Those of one tile of each `sequence`."""
    keys = keys_of(scheduler.params, scheduler.lengths, tl.minimum(sequence, scheduler.batch - 1))
    return tl.where(sequence < scheduler.batch, _blocks(scheduler, keys)[2], 0)


@triton.jit
def share_in_cluster(scheduler: Scheduler) -> tl.tuple:
    """Where this team starts and stops. Each sequence counts its units from 0."""
    sequence, rank = tl.program_id(1) // scheduler.cluster, tl.program_id(1) % scheduler.cluster
    units = _units(scheduler, sequence)
    cursor = Cursor(units * rank // scheduler.cluster, sequence, sequence * 0)
    return cursor, units * (rank + 1) // scheduler.cluster


@triton.jit
def share(scheduler: Scheduler) -> tl.tuple:
    """Without clusters: where this team starts and stops, and how many units each team has."""
    batch, rounds, lengths = scheduler.batch, scheduler.rounds, scheduler.lengths
    if scheduler.parts is not None and lengths.cached is not None:
        counts = tl.zeros([_SCAN], tl.int32)
        for first in range(0, batch, _SCAN):
            counts += _units(scheduler, first + tl.arange(0, _SCAN))
        total = tl.sum(counts) * rounds
        quota = tl.cdiv(total, tl.num_programs(1))
        unit = tl.program_id(1) * quota
        sequence, base, passed = 0, 0, 0
        for first in range(0, batch, _SCAN):
            units = _units(scheduler, first + tl.arange(0, _SCAN)) * rounds
            over = passed + tl.cumsum(units) <= unit
            sequence += tl.sum(over.to(tl.int32))
            base += tl.sum(tl.where(over, units, 0))
            if first + _SCAN < batch:
                passed += tl.sum(units)
    else:
        each = _units(scheduler, batch * 0) * rounds
        total = each * batch
        quota = tl.cdiv(total, tl.num_programs(1))
        unit = tl.program_id(1) * quota
        sequence = unit // each
        base = sequence * each
    return Cursor(unit, sequence, base), tl.minimum(unit + quota, total), quota


@triton.jit
def take(scheduler: Scheduler, cursor: Cursor, stop: tl.tensor) -> tl.tuple:
    """This CTA's part that starts at `cursor`, and the cursor after it."""
    keys = keys_of(scheduler.params, scheduler.lengths, cursor.sequence)
    first, count, units = _blocks(scheduler, keys)
    turn = (cursor.unit - cursor.base) // units
    begin = cursor.base + turn * units
    end = tl.minimum(begin + units, stop)
    last = first + tl.where(end == begin + units, count, end - begin)
    tile = turn * tl.num_programs(0) + tl.program_id(0)
    head, row_tile = tile // scheduler.row_tiles, tile % scheduler.row_tiles
    part = Part(
        *(cursor.sequence, head, row_tile, keys),
        *(first + cursor.unit - begin, last, begin, begin + units),
    )
    moves_on = turn == scheduler.rounds - 1
    base = tl.where(moves_on, end, cursor.base)
    return part, Cursor(end, cursor.sequence + moves_on.to(tl.int32), base)
