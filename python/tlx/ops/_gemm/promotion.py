"""FP8 sums in fp32, and block scales, for the GEMM kernel on Hopper.

The tensor cores keep only about 14 bits of an FP8 sum. So each step's product is *promoted*: added
to an fp32 sum outside them, where block scales apply too. One consumer does that while the other
multiplies. The scales come through the pipe, behind the operands.
"""

import math
from typing import Any, NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._gemm.tile_scheduler import WorkTile
from tlx.ops._runtime.tiles import ROWS, strips

BLOCK = 128  # What a block scale spans along K, and so a step; and along N.
_TURN = tl.constexpr(9)  # The first of two named barriers,
_BOTH = tl.constexpr(256)  # and the threads that meet there.


class Scales(NamedTuple):
    """The block scales of one operand."""

    source: Any
    batch_stride: Any
    stride: Any  # Along M or N.
    k_stride: Any
    extent: Any  # A constexpr: how many rows or columns share a scale.


@triton.constexpr_function
def _piece(width: int) -> int:
    """The columns of a product's equal pieces, each of which lies within one block."""
    return math.gcd(width, BLOCK)


@triton.constexpr_function
def column_scales(width: int, swapped: bool) -> int:
    """How many a step has: one for each token if those are the columns, or else for each piece."""
    return width if swapped else 16


@triton.jit
def pipe(
    STAGES: tl.constexpr,
    descs: tl.tuple,
    CONSUMERS: tl.constexpr,
    SHARED: tl.constexpr,
    CONFIG: tl.tuple,
) -> tlx.Pipe:
    """The pipe of the operands `descs` and their block scales."""
    OF_ROWS: tl.constexpr = ((CONSUMERS * ROWS,), tl.float32)
    OF_COLUMNS: tl.constexpr = ((column_scales(CONFIG.width, CONFIG.swapped),), tl.float32)
    FLAGS: tl.constexpr = (SHARED[0], SHARED[1], False, False)
    return tlx.pipe(STAGES, *descs, OF_ROWS, OF_COLUMNS, consumers=CONSUMERS, multicast=FLAGS)


@triton.jit
def _locate(scales: Scales, batch: tl.tensor, at: tl.tensor, end: tl.tensor) -> tl.tensor:
    """What lies past the `end` repeats the last scale, and is not stored."""
    blocks = tl.maximum(tl.minimum(at, end - 1), 0) // scales.extent
    return scales.source + batch * scales.batch_stride + blocks * scales.stride


@triton.jit
def locate_scales(scales: tl.tuple, tile: WorkTile, slot: tl.tuple, CONFIG: tl.tuple) -> tl.tuple:
    """Pointers to the first step's scales of the rows and the columns, if there are any."""
    if len(scales):
        EVERY: tl.constexpr = 1 if CONFIG.swapped else _piece(CONFIG.promoted)
        rows = tile.row + tl.arange(0, slot[2].shape[0])
        columns = tile.column + tl.arange(0, slot[3].shape[0]) * EVERY
        of_rows = _locate(scales[0], tile.batch, rows, tile.rows)
        return of_rows, _locate(scales[1], tile.batch, columns, tile.columns)
    else:
        return ()


@triton.jit
def scales_at(scales: tl.tuple, firsts: tl.tuple, step: tl.tensor) -> tl.tuple:
    """The pipe's sources for a step's scales."""
    return [firsts[side] + step * scales[side].k_stride for side in (0, 1)[: len(scales)]]


@triton.jit
def _factors(slot: tl.tuple, CONFIG: tl.tuple) -> tl.tuple:
    """What each piece of a step's product is multiplied by."""
    rows = tlx.local_slice(slot[2], (tlx.async_task_replica_id() * ROWS,), (ROWS,))
    of_rows = tlx.local_load(rows)[:, None]
    factors: tl.tuple = ()
    if CONFIG.swapped:
        factors += (of_rows * tlx.local_load(slot[3])[None, :],)
    else:
        for piece in tl.static_range(CONFIG.width // _piece(CONFIG.promoted)):
            factors += (of_rows * tlx.local_load(tlx.local_slice(slot[3], (piece,), (1,))),)
    return factors


@triton.jit
def await_turn(CONFIG: tl.tuple, ONLY: tl.constexpr = None) -> None:
    """Two consumers start their dots in turn, or those would end together and leave a gap.

    Consumer 1 starts by passing the turn, and consumer 0 ends by awaiting it.
    """
    me: tl.constexpr = tlx.async_task_replica_id()
    if CONFIG.promoted and CONFIG.consumers == 2 and (ONLY is None or me == ONLY):
        tlx.named_barrier_wait(_TURN + me, _BOTH)


@triton.jit
def pass_turn(CONFIG: tl.tuple, ONLY: tl.constexpr = None) -> None:
    """Let the other consumer start a dot. With `ONLY`, only that consumer does."""
    me: tl.constexpr = tlx.async_task_replica_id()
    if CONFIG.promoted and CONFIG.consumers == 2 and (ONLY is None or me == ONLY):
        tlx.named_barrier_arrive(_TURN + 1 - me, _BOTH)


@triton.jit
def add_step(operands: tlx.Pipe, item: tl.tensor, sums: tl.tuple, CONFIG: tl.tuple) -> tl.tuple:
    """The pieces of this consumer's `sums`, which may be None, plus the product of `item`.

    That is computed `CONFIG.promoted` columns at a time, as the registers hold no more.
    """
    WIDTH: tl.constexpr = CONFIG.promoted
    TOP: tl.constexpr = tlx.async_task_replica_id() * ROWS
    added: tl.tuple = ()
    for column in tl.static_range(0, CONFIG.width, WIDTH):
        # Waiting again, here and on the sum, costs nothing. It keeps the assembler from starting
        # a product before the last is added, for which there are no registers.
        slot = operands.wait(item)
        left = tlx.local_slice(slot[0], (TOP, 0), (ROWS, CONFIG.block_k))
        right = tlx.local_slice(slot[1], (column, 0), (WIDTH, CONFIG.block_k))
        await_turn(CONFIG)
        product = tlx.async_dot(left, tlx.local_trans(right))
        pass_turn(CONFIG)
        if len(slot) > 2 and column == 0:
            factors = _factors(slot, CONFIG)
        pieces = strips(tlx.async_dot_wait(0, product), _piece(WIDTH))
        if column + WIDTH == CONFIG.width:
            operands.release(item)
        for piece in tl.static_range(len(pieces)):
            term = pieces[piece] * factors[len(added)] if len(slot) > 2 else pieces[piece]
            added += (tlx.async_dot_wait(0, term if sums is None else sums[len(added)] + term),)
    return added
