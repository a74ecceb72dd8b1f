"""The fp32 sums of gradients that several CTAs add to.

They lie in *fragments* of 64 x 16, each in the order of a dot's registers: a thread's four values
are neighbours. So shared memory has no bank conflicts, and global memory is written in whole lines.
A tile's fragments go along its rows first. Those of a transposed tile are cut from its transpose.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention.hopper.key_queue import KEYS
from tlx.ops._attention.params import Strided
from tlx.ops._attention.varlen import first_tile, owner, span, tile_start
from tlx.ops._attention.work_queue import listed_tile
from tlx.ops._runtime.tiles import ROWS, strips

SIDE = tl.constexpr(32)  # To TMA, a fragment is a square.
FRAGMENT = tl.constexpr(1024)
# The states of a tile of dQ's sums. One that is still 0 was never touched, and stands for zeros.
CLAIMED, CLEARED = tl.constexpr(1), tl.constexpr(2)


@triton.jit
def fragments(tile: tl.tensor) -> tl.tuple:
    """Those of a dot's result of 64 rows. No value changes threads."""
    WIDTH: tl.constexpr = tile.shape[1] & -tile.shape[1]
    parts = strips(tile, WIDTH)
    ordered: tl.tuple = ()
    for part in tl.static_range(len(parts)):
        # From (warp, half, row, octet, lane, pair) to (octet, warp, row, lane, half, pair).
        moved = parts[part].reshape(4, 2, 8, WIDTH // 8, 4, 2).permute(3, 0, 2, 4, 1, 5)
        ordered += (moved.reshape(ROWS * WIDTH // SIDE, SIDE),)
    return ordered


@triton.jit
def await_count(counter: tl.tensor, count: tl.tensor) -> None:
    """Block until `counter` is at least `count`, and see what was written before it was."""
    while tl.atomic_add(counter, 0, sem="acquire") < count:
        pass


class Progress(NamedTuple):
    """How far the backward kernel has summed dQ, for a kernel that runs beside it."""

    states: Any = None  # Of each tile of sums. None for those of dK and dV.
    summed: Any = None  # For each sequence and head of keys, how many shares are added.
    # A packed batch's `work_queue` lists: the backward kernel's, and that of the tiles of sums.
    keys: Any = None
    queries: Any = None


@triton.jit
def _await_tile(progress: Progress, sizes: tl.tuple, BLOCK: tl.constexpr) -> tl.tuple:
    """The head, number, sequence's rows and start of a tile of sums, once it is complete.

    Programs take the tiles in about the order in which that happens. `sizes` are the counts of
    heads, of those in a group, of a head's tiles, of queries, of a tile of keys' shares, and of
    the tiles of keys: a head's, or all that the list has room for.
    """
    heads, group, tiles, length, shares, key_tiles = sizes
    turn = tl.program_id(0)
    if turn == tl.num_programs(0) - 1:  # This launch must not end before that one.
        tlx.gdc_wait()
    if progress.queries is None:
        number = tl.num_programs(0) - 1 - turn
        head, tile, rows = number // tiles, number % tiles, span(None, 0, length)
        await_count(progress.summed + head // group, shares * key_tiles)
        return head, tile, rows, tile * BLOCK
    else:
        head, tile, rows, start = turn * 0, turn * 0, span(None, 0, turn * 0), turn * 0
        if turn < tl.load(progress.queries):
            _, head, sequence, index, start, rows, keys = listed_tile(progress.queries, turn, BLOCK)
            tile = first_tile(rows.begin, sequence, BLOCK) + index
            if tl.load(progress.keys) == key_tiles:  # Wrong offsets: tiles may have been dropped.
                tlx.gdc_wait()
            else:
                counter = progress.summed + (sequence * heads + head) // group
                await_count(counter, shares * tl.cdiv(keys.length, KEYS))
        return head, tile, rows, start


@triton.jit(
    do_not_specialize=["heads", "tiles", "length", "planes", "group", "shares", "key_tiles"]
)
def finish(
    sums: tl.tensor,
    result: Strided,
    owners: tl.tensor,
    offsets: tl.tensor,
    heads: tl.int32,
    tiles: tl.int32,
    length: tl.int32,
    planes: tl.int32,
    scale: tl.float32,
    progress: Progress,
    group: tl.int32,
    shares: tl.int32,
    key_tiles: tl.int32,
    TILE: tl.constexpr,
    DIM: tl.constexpr,
    TRANSPOSED: tl.constexpr,
) -> None:
    """Scale and round a tile of `sums`, [batch, head, tile, plane], over all its planes.

    With `progress`, it runs beside the kernel that adds them, on any free multiprocessors.
    """
    tlx.gdc_launch_dependents()
    if progress.states is None:
        tlx.gdc_wait()
        batch_head, tile = tl.program_id(0) // tiles, tl.program_id(0) % tiles
        sequence = owner(owners, tile)
        rows = span(offsets, sequence, length)
        start = tile_start(owners, tile, sequence, rows, TILE[0])
    else:
        sizes = heads, group, tiles, length, shares, key_tiles
        batch_head, tile, rows, start = _await_tile(progress, sizes, TILE[0])
    if start >= rows.length:
        return
    number = batch_head * tiles + tile
    HEIGHT: tl.constexpr = TILE[1] if TRANSPOSED else TILE[0]
    WIDTH: tl.constexpr = TILE[0] if TRANSPOSED else TILE[1]
    STEP: tl.constexpr = min(WIDTH & -WIDTH, 64)
    SIZE: tl.constexpr = HEIGHT * WIDTH
    source = sums + number.to(tl.int64) * planes * SIZE + tl.arange(0, ROWS * STEP)
    touched = True if progress.states is None else tl.load(progress.states + number) != 0
    parts: tl.tuple = ()
    for part in tl.static_range(SIZE // (ROWS * STEP)):
        parts += (tl.load(source + part * ROWS * STEP, touched, 0.0),)
    base, batch_stride, head_stride, stride = result
    base += (batch_head // heads).to(tl.int64) * batch_stride
    base += (batch_head % heads).to(tl.int64) * head_stride
    base += (rows.begin + start).to(tl.int64) * stride
    for plane in range(1, planes):
        more: tl.tuple = ()
        for part in tl.static_range(len(parts)):
            more += (parts[part] + tl.load(source + plane * SIZE + part * ROWS * STEP),)
        parts = more
    for part in tl.static_range(len(parts)):
        block = (parts[part] * scale).to(base.dtype.element_ty)
        block = block.reshape(STEP // 8, 4, 8, 4, 2, 2).permute(1, 4, 2, 0, 3, 5)
        block = block.reshape(ROWS, STEP)
        row = part // (WIDTH // STEP) * ROWS + tl.arange(0, ROWS)
        column = part % (WIDTH // STEP) * STEP + tl.arange(0, STEP)
        if TRANSPOSED:
            block, row, column = block.T, column, row
        present = (row < rows.length - start)[:, None] & (column < DIM)[None, :]
        starts = tl.multiple_of(base + row.to(tl.int64)[:, None] * stride, [16, 16])
        tl.store(starts + column[None, :], block, present)
