"""Gives every CTA an equal share of a batch's keys, from lengths that only the GPU knows.

A *tile* is some rows of one KV head of one sequence, where a row is a query of one of the head's
query heads. A *team* of CTAs takes neighbouring tiles through the same keys together, as they share
DRAM's pages. The teams' work, block of keys by block, is laid end to end and cut into equal shares,
as in stream-K. So a CTA holds at most two tiles in part: its first and its last.

If tiles may not be split, the unit of work is a whole tile and not a block.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tlx.ops._attention.decode.cache import Keys, Lengths, keys_of
from tlx.ops._attention.params import Params

_SCAN = tl.constexpr(128)  # Sequences whose lengths are read at once.


class Scheduler(NamedTuple):
    """The grid is (CTAs of a team, teams)."""

    params: Params
    lengths: Lengths
    batch: Any
    rounds: Any  # How often a team must pass over a sequence to cover its tiles.
    row_tiles: Any  # Of a KV head.
    block_n: Any
    parts: Any  # The workspace for split tiles, or None if tiles stay whole.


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
def _blocks(keys: Keys, block_n: tl.tensor) -> tl.tuple:
    """The first, and how many. There is one even without keys, so that zeros get written."""
    first = keys.begin // block_n
    return first, tl.maximum(tl.cdiv(keys.end, block_n) - first, 1)


@triton.jit
def _units(scheduler: Scheduler, sequence: tl.tensor) -> tl.tensor:
    """Those of one tile of each `sequence`."""
    keys = keys_of(scheduler.params, scheduler.lengths, tl.minimum(sequence, scheduler.batch - 1))
    units = _blocks(keys, scheduler.block_n)[1] if scheduler.parts is not None else 1
    return tl.where(sequence < scheduler.batch, units, 0)


@triton.jit
def share(scheduler: Scheduler) -> tl.tuple:
    """Where this team starts and stops, and how many units each team has."""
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
    first, count = _blocks(keys, scheduler.block_n)
    units = count if scheduler.parts is not None else 1
    turn = (cursor.unit - cursor.base) // units
    begin = cursor.base + turn * units
    end = tl.minimum(begin + units, stop)
    last = first + (end - begin if scheduler.parts is not None else count)
    tile = turn * tl.num_programs(0) + tl.program_id(0)
    head, row_tile = tile // scheduler.row_tiles, tile % scheduler.row_tiles
    part = Part(
        *(cursor.sequence, head, row_tile, keys),
        *(first + cursor.unit - begin, last, begin, begin + units),
    )
    moves_on = turn == scheduler.rounds - 1
    base = tl.where(moves_on, end, cursor.base)
    return part, Cursor(end, cursor.sequence + moves_on.to(tl.int32), base)
