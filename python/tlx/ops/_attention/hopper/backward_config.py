"""The rules that choose the backward kernel's tiles, and how CTAs share its work."""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

from tlx.host.version import SPILLS_EARLY, TRITON, VIEWS_WHOLE_TILES
from tlx.ops._attention import mods
from tlx.ops._attention.hopper import dq, statistics
from tlx.ops._attention.hopper.backward import (
    EARLY_DV,
    LATE_DQ,
    MASKS_AT_END,
    MASKS_BEFORE_DP,
    MASKS_UNDER_DP,
    PLAIN,
    Tiles,
)
from tlx.ops._attention.hopper.key_queue import KEYS
from tlx.ops._attention.options import Options
from tlx.ops._runtime.plan import Plan, TensorSpec
from tlx.ops._runtime.registers import DOTS_COPY_REGISTERS, probes_take_registers

_KEYS: int = KEYS.value
_WIDTHS = (32, 64, 96, 128, 192, 256)
# Taller blocks read K and V less often, and shared memory's bandwidth bounds the kernel. Those that
# are no multiple of 64 have a transposed dQ, whose width must be whole dots for both consumers.
_BLOCKS = {
    32: (128, 64),
    64: (128, 64),
    96: (64,),
    128: (80, 64, 48, 32),
    192: (48, 32),
    256: (32,),
}
# Queries to a tile of keys. Below the first, blocks of 128 lose more at their ragged ends than they
# gain; so do blocks of 80 below the second.
_SHORT, _LONG = 400, 3000
_STAGES = ((2, 3, 3), (2, 3, 2), (2, 2, 2), (1, 3, 3), (1, 3, 2), (1, 2, 2), (1, 2, 1))
# A consumer's registers, and how many of them are for tiles. The profiler's probes take some of
# each thread's, and the other warps have none to spare.
_REGISTERS, _PROBED_REGISTERS = (240, 212), (232, 184)
_OTHER_BYTES = 1024  # Of shared memory, for barriers and the tasks' arguments.
# A CTA's items take this much longer where tiles miss each other's Q, dO and dQ in L2: if it has
# more than two heads, or two whose bytes pass the limit.
_MISSES, _CACHED_BYTES = 1.17, 9 << 20
# Rounding dQ takes a tenth of the time of many waves of tiles that each see few queries. One
# multiprocessor in 32 does some of that meanwhile.
_MANY_WAVES, _FEW_QUERIES, _SMS_PER_SPARE = 8, 1280, 32
_WIDE_TAIL = 48  # Items of the longest tile, for each wave at the end that is sorted by length.
# Times in items: to begin and end a tile, and what splits add to each CTA's part, to each tile
# and to the call.
_TILE_TIME, _PART_TIME, _SUMS_TIME, _LAUNCHES_TIME = 3, 1, 0.05, 4


class Sharing(NamedTuple):
    """The fields of a `KeyQueue` that set its order, and what its CTAs leave free."""

    splits: int
    section: int
    tail: int
    spare: int  # Multiprocessors that are left to the kernel that rounds dQ.


def padded_width(tensor: TensorSpec) -> int:
    """The width of a tensor's tiles. TMA fills the columns past its head dim with zeros."""
    return next(width for width in _WIDTHS if width >= tensor.shape[3])


def _registers(tiles: Tiles, width: int, v_width: int) -> float:
    """What a consumer's tiles take at the step's fullest point."""
    block_m, order = tiles.block_m, tiles.order
    operands = block_m / 4 * (1 + tiles.with_dv) * (2 if DOTS_COPY_REGISTERS else 1)
    part = dq.count_fragments.fn(1, block_m, width) * 8
    scores = block_m + (block_m / 8 if order == EARLY_DV else 0)
    late = max(operands, part) if order == LATE_DQ else operands + part
    held = (width + v_width) / 4 * tiles.holds_keys
    return float((width + v_width * tiles.with_dv) / 2 + held + max(scores, late))


def _shared_bytes(tiles: Tiles, width: int, v_width: int) -> int:
    block_m, (k, q, do) = tiles.block_m, tiles.stages
    halves = _KEYS * (k * width + v_width + 2 * block_m) + block_m * (q * width + do * v_width)
    return int(2 * halves + 4 * (block_m * width + q * statistics.stats_size.fn(block_m)))


@functools.cache
def _fitting_tiles(
    width: int, v_width: int, tallest: int, hooks: int, shared_bytes: int, probed: bool
) -> Tiles:
    """The first that fit, if possible with registers left for `hooks` halves of the scores."""
    hooks = max(hooks, int(bool(DOTS_COPY_REGISTERS)))  # The copies leave no slack either.
    is_plain = not hooks and not probed
    registers, budget = _PROBED_REGISTERS if probed else _REGISTERS
    blocks = [m for m in _BLOCKS[width] if m <= (min(tallest, 64) if probed else tallest)]
    blocks = [m for m in blocks if m != 80 or is_plain]
    for with_dv, spare, block_m, holds_keys, order, stages in itertools.product(
        (True, False),
        range(hooks, -1, -1),
        [m for m in blocks if not hooks or m != 48],  # A mask's blocks are powers of two.
        (True, False) if is_plain and (tallest > 64 or width > 64) else (False,),
        (EARLY_DV, PLAIN, LATE_DQ) if is_plain else (PLAIN, LATE_DQ),
        _STAGES,
    ):
        tiles = Tiles(block_m, stages, holds_keys, order.value, with_dv, registers=registers)
        if (
            (with_dv or order != EARLY_DV)
            and _registers(tiles, width, v_width) + spare * block_m / 4 <= budget
            and _shared_bytes(tiles, width, v_width) + _OTHER_BYTES * (2 if hooks > 1 else 1)
            <= shared_bytes
        ):
            return tiles
    raise AssertionError("the widest tiles fit with 32 queries")


class _Reach(NamedTuple):
    """How many queries of a head see a tile of keys."""

    most: int
    mean: float


def _reach(q: TensorSpec, options: Options) -> _Reach:
    sequences = 1 if options.cu_seqlens_q is None else options.cu_seqlens_q.shape[0] - 1
    # A packed batch's lengths are not known here. They are taken to vary widely.
    mean, most = q.shape[2] / sequences, min(q.shape[2], 4 * q.shape[2] // sequences)
    if options.left is not None and options.right is not None:
        window = options.left + options.right + _KEYS
        return _Reach(min(most, window), min(mean, window))
    is_whole = options.left is None and options.right is None and options.block_mask is None
    return _Reach(most, mean if is_whole else mean / 2)


def _demand(q: TensorSpec, k: TensorSpec, options: Options) -> tuple[int, int]:
    """How many halves of a register the hooks take for each score, and when to mask."""
    hooks = [options.mods, options.softcap, options.dropout_p, options.activation]
    count = sum(each is not None for each in (*hooks, options.alibi_slopes))
    if options.attn_mask is None and count == 1:
        if options.softcap is not None and not DOTS_COPY_REGISTERS:
            return 1, MASKS_AT_END.value
        if options.mods and options.has_whole_blocks(q, k) and not mods.reads_score(options.mods):
            when = MASKS_BEFORE_DP if mods.alters_scores(options.mods) else MASKS_UNDER_DP
            return 1, when.value
    if any(each is not None for each in (options.attn_mask, options.mods, options.softcap)):
        return 2, MASKS_UNDER_DP.value
    return int(count > 0 or options.block_mask is not None), MASKS_UNDER_DP.value


def choose_tiles(plan: Plan, q: TensorSpec, v: TensorSpec, options: Options) -> Tiles:
    """Those of the launch that computes dQ and dK."""
    hooks, masks = _demand(q, v, options)
    width, queries = padded_width(q), _reach(q, options).mean
    tallest = 128 if queries >= (_SHORT if width <= 64 else _LONG) else 64
    if options.chunk is not None and width > 64:  # Blocks of 80 leave its bounds no registers.
        tallest = 64
    limits = plan.target.shared_bytes, probes_take_registers()
    tiles = _fitting_tiles(width, padded_width(v), tallest, hooks, *limits)
    only_drops = options.dropout_p is not None and hooks == 1 and options.block_mask is None
    if SPILLS_EARLY and only_drops and (width, tiles.block_m) == (128, 64):
        tiles = tiles._replace(block_m=48)  # The hash's words would spill.
    if TRITON == (3, 8) and (width, tiles.order, tiles.stages) == (192, LATE_DQ.value, (1, 3, 2)):
        tiles = tiles._replace(stages=(1, 2, 2))  # There the count modulo 3 would spill.
    return tiles._replace(masks=masks)


def strip_width(tiles: Tiles, width: int, v_width: int) -> int:
    """The columns of dK and dV that leave at a time, through the buffers of dS."""
    # The addresses of narrower strips take fewer registers, and they fill any such buffer.
    is_narrow = tiles.order == LATE_DQ.value or (VIEWS_WHOLE_TILES and tiles.block_m % 32)
    return min(width & -width, v_width & -v_width, 32 if is_narrow else 64)


def tiles_for_dv(tiles: Tiles) -> Tiles:
    """Those of the launch that computes dV alone, where `tiles` leave it out."""
    holds_keys = not DOTS_COPY_REGISTERS and not probes_take_registers()
    return Tiles(tiles.block_m, (1, 3, 3), holds_keys, PLAIN.value, True, registers=tiles.registers)


def choose_sharing(
    plan: Plan, q: TensorSpec, k: TensorSpec, options: Options, block_m: int, deterministic: bool
) -> Sharing:
    """The splits under which the last CTA ends soonest, and the order of the tiles."""
    group, reach, tiles = q.shape[1] // k.shape[1], _reach(q, options), -(-k.shape[2] // _KEYS)
    count, is_even = k.shape[0] * k.shape[1] * tiles, reach.mean == reach.most
    longest, mean = (group * each / block_m for each in reach)
    is_large = 2 * 8 * reach.most * padded_width(q) > _CACHED_BYTES

    def time(splits: int) -> float:
        ends, waves = _TILE_TIME + _PART_TIME * (splits > 1), count * splits / plan.sms
        waves = -(-waves // 1) if is_even else waves
        each = (_MISSES if group > splits * (1 if is_large else 2) else 1) / splits
        busiest = max(waves * (mean * each + ends), longest * each + ends)
        return busiest + (splits > 1) * (count * _SUMS_TIME + _LAUNCHES_TIME)

    choices = [n for n in range(1, group + 1) if group % n == 0]
    # Splits that share a head would wait for each other's turns.
    if not deterministic and count * group < 8 * plan.sms:
        choices += [2 * group, 4 * group, 8 * group]
    splits = min(choices, key=time)
    heads = k.shape[0] * k.shape[1] * splits
    # A wave and a half of uneven tiles, longest first, end together. But their heads crowd L2,
    # which is not worth it after many waves of short tiles.
    waves = 1.5
    if not deterministic and count * splits > 3 * plan.sms:
        waves = min(max(longest / splits / _WIDE_TAIL, 0.25), waves)
    wide = min(-(-round(waves * plan.sms) // tiles), heads)
    # A tile that takes turns should start well after the one before it.
    section, tail = (wide, wide) if deterministic else (1, 1 if is_even else wide)
    spare = plan.sms // _SMS_PER_SPARE
    rounds = [-(-count * splits // sms) for sms in (plan.sms, plan.sms - spare)]
    is_short = group * reach.mean <= _FEW_QUERIES and rounds[0] >= _MANY_WAVES
    if not is_short or (is_even and rounds[1] > rounds[0]):
        spare = 0
    return Sharing(splits, section, tail, spare)
