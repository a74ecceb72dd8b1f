"""Packed batches: where each sequence and tile lies, and the rows that belong to none.

A sequence's tiles of `BLOCK` positions are numbered from `offsets[s] // BLOCK + s`: that needs no
prefix sum, and leaves at most one empty tile a sequence.

A tile must not see the next sequence, whose NaNs would survive a zero weight. So a packed batch
has Triton's ragged descriptors, with which TMA stops at a sequence's end as it does at a tensor's.
"""

import triton
import triton.language as tl
from triton.tools.ragged_tma import to_ragged_indices

from tlx import language as tlx
from tlx.ops._attention.params import Span

_BLOCK = tl.constexpr(1024)


@triton.jit
def owned_rows(offsets: tl.tensor, sequences: tl.tensor, rows: tl.tensor) -> tl.tuple:
    """The first and last offsets, kept within `rows`, and `rows`."""
    begin = tl.minimum(tl.maximum(tl.load(offsets), 0), rows)
    return begin, tl.minimum(tl.maximum(tl.load(offsets + sequences), begin), rows), rows


@triton.jit
def fill_unowned(
    tensor: tl.tensor, planes: tl.tensor, width: tl.tensor, owned: tl.tuple, VALUE: tl.constexpr
) -> None:
    """Fill the rows outside `owned` of a dense [planes, rows, width]. All CTAs share this."""
    begin, end, rows = owned
    if end - begin < rows:
        count = (rows - (end - begin)).to(tl.int64) * width
        blocks = tl.cdiv(count, _BLOCK)
        for block in range(tl.program_id(0).to(tl.int64), planes * blocks, tl.num_programs(0)):
            at = block % blocks * _BLOCK + tl.arange(0, _BLOCK)
            gap = tl.where(at < begin.to(tl.int64) * width, 0, (end - begin).to(tl.int64) * width)
            tl.store(tensor + block // blocks * rows * width + at + gap, VALUE, at < count)


@triton.jit
def fill_results(
    offsets: tl.tensor,
    sequences: tl.tensor,
    length: tl.tensor,
    results: tl.tuple,
    lse: tl.tensor,
    heads: tl.tensor,
) -> None:
    """Rows of no sequence get 0 in `results`, each (tensor, planes, width), and -inf in `lse`."""
    owned = owned_rows(offsets, sequences, length)
    for result in tl.static_range(len(results)):
        fill_unowned(*results[result], owned, 0.0)
    if lse is not None:
        fill_unowned(lse, heads, 1, owned, float("-inf"))


@triton.jit
def span(offsets: tl.tensor, sequence: tl.tensor, length: tl.tensor) -> Span:
    """Where a sequence lies. Whatever `offsets` holds, that is within `length`."""
    if offsets is None:
        return Span(length * 0, length)
    else:
        begin = tl.minimum(tl.maximum(tl.load(offsets + sequence), 0), length)
        end = tl.minimum(tl.load(offsets + sequence + 1), length)
        return Span(begin.to(tl.int32), (tl.maximum(end, begin) - begin).to(tl.int32))


@triton.jit
def owner(owners: tl.tensor, tile: tl.tensor) -> tl.tensor:
    """The sequence that a tile belongs to."""
    if owners is None:
        return tile * 0
    else:
        return tl.load(owners + tile)


@triton.jit
def first_tile(begin: tl.tensor, sequence: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """The number of the first tile of the sequence that starts at `begin`."""
    return begin // BLOCK + sequence


@triton.jit
def tile_start(
    owners: tl.tensor, tile: tl.tensor, sequence: tl.tensor, rows: Span, BLOCK: tl.constexpr
) -> tl.tensor:
    """Where a tile starts in its sequence, whose span is `rows`. An empty one starts past it."""
    start = (tile - first_tile(rows.begin, sequence, BLOCK)) * BLOCK
    if owners is not None:
        start = tl.where(start < 0, tl.cdiv(rows.length, BLOCK) * BLOCK, start)
    return start


@triton.jit
def coordinates(
    desc: tl.tensor_descriptor,
    batch: tl.tensor,
    head: tl.tensor,
    rows: Span,
    row: tl.tensor,
    column: tl.constexpr = 0,
) -> tl.tuple:
    """For TMA, of the tile from `row` of the sequence whose span is `rows`."""
    if len(desc.block_shape) == 4:
        return batch, head, row, column
    else:
        wrap, end, position = to_ragged_indices(rows.begin, rows.length, row)
        return wrap, end, head, position, column


@triton.jit(do_not_specialize=["sequences", "length", "tiles"])
def list_owners(
    owners: tl.tensor,
    offsets: tl.tensor,
    sequences: tl.int32,
    length: tl.int32,
    tiles: tl.int32,
    results: tl.tuple,
    lse: tl.tensor,
    heads: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Write each sequence's number at its tiles' places in `owners`. One program a sequence.

    It also does `fill_results`. It runs beside `list_work`, and ends after it.
    """
    tlx.gdc_launch_dependents()
    sequence = tl.program_id(0)
    if sequence < sequences:
        begin, size = span(offsets, sequence, length)
        end = tl.minimum(first_tile(begin + size, sequence + 1, BLOCK), tiles)
        # Tiles of no sequence go to the first and the last, in which they are empty.
        start = tl.where(sequence == 0, 0, first_tile(begin, sequence, BLOCK))
        end = tl.where(sequence == sequences - 1, tiles, end)
        for first in range(start, end, 128):
            tile = first + tl.arange(0, 128)
            tl.store(owners + tile, sequence, tile < end)
    fill_results(offsets, sequences, length, results, lse, heads)
    tlx.gdc_wait()
