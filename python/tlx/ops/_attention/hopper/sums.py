"""The fp32 sums of gradients that several CTAs add to.

They lie in *fragments* of 64 x 16, each in the order of a dot's registers: a thread's four values
are neighbours. So shared memory has no bank conflicts, and global memory is written in whole lines.
A tile's fragments go along its rows first. Those of a transposed tile are cut from its transpose.
"""

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention.params import Strided
from tlx.ops._attention.varlen import owner, span, tile_start
from tlx.ops._runtime.tiles import ROWS, strips

SIDE = tl.constexpr(32)  # To TMA, a fragment is a square.
FRAGMENT = tl.constexpr(1024)
# For each head of keys, how many shares of its group's dQ are cleared, and how many are added.
CLEARED, SUMMED, PROGRESS = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)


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


@triton.jit(do_not_specialize=["heads", "tiles", "length", "planes", "group", "shares"])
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
    progress: tl.tensor,
    group: tl.int32,
    shares: tl.int32,
    TILE: tl.constexpr,
    DIM: tl.constexpr,
    TRANSPOSED: tl.constexpr,
) -> None:
    """Scale and round a tile of `sums`, [batch, head, tile, plane], over all its planes.

    Given `progress`, a tile starts once the `shares` of its group of heads are in, beside the tail
    of the kernel that adds them.
    """
    tlx.gdc_launch_dependents()
    number = tl.program_id(0) if progress is None else tl.num_programs(0) - 1 - tl.program_id(0)
    batch_head, tile = number // tiles, number % tiles
    if progress is None or number == 0:  # This launch must not end before that one.
        tlx.gdc_wait()
    else:
        await_count(progress + batch_head // group * PROGRESS + SUMMED, shares)
    sequence = owner(owners, tile)
    rows = span(offsets, sequence, length)
    start = tile_start(owners, tile, sequence, rows, TILE[0])
    if start >= rows.length:
        return
    HEIGHT: tl.constexpr = TILE[1] if TRANSPOSED else TILE[0]
    WIDTH: tl.constexpr = TILE[0] if TRANSPOSED else TILE[1]
    STEP: tl.constexpr = min(WIDTH & -WIDTH, 64)
    SIZE: tl.constexpr = HEIGHT * WIDTH
    source = sums + number.to(tl.int64) * planes * SIZE + tl.arange(0, ROWS * STEP)
    parts: tl.tuple = ()
    for part in tl.static_range(SIZE // (ROWS * STEP)):
        parts += (tl.load(source + part * ROWS * STEP),)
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
