"""Which tiles of the result each CTA of a GEMM computes."""

from typing import NamedTuple

import triton
import triton.language as tl
from triton.tools.ragged_tma import to_ragged_indices

RECORD = tl.constexpr(4)  # The words of a slot in a table of `Groups`.


class TileScheduler(NamedTuple):
    """A CTA takes the tiles `range(first, tiles_m * tiles_n, stride)`.

    A cluster computes one tall tile, of which the CTA with each `rank` takes `block_m` rows.
    """

    tiles_m: tl.tensor
    tiles_n: tl.tensor
    first: tl.tensor
    stride: tl.tensor
    rank: tl.tensor
    block_m: tl.tensor  # This and the rest are constants, which the compiler folds.
    block_n: tl.tensor
    cluster: tl.tensor
    group: tl.tensor


@triton.jit
def tile_scheduler(
    M: tl.tensor, N: tl.tensor, BLOCK: tl.tuple, GROUP: tl.constexpr, CLUSTER: tl.constexpr = 1
) -> TileScheduler:
    """For tiles of shape `BLOCK`. They go down `GROUP` rows at a time, so that L2 serves most."""
    tiles_m, tiles_n = tl.cdiv(M, BLOCK[0] * CLUSTER), tl.cdiv(N, BLOCK[1])
    first, stride = tl.program_id(0) // CLUSTER, tl.num_programs(0) // CLUSTER
    rank = tl.program_id(0) % CLUSTER
    return TileScheduler(tiles_m, tiles_n, first, stride, rank, BLOCK[0], BLOCK[1], CLUSTER, GROUP)


@triton.jit
def _quotient(dividend: tl.tensor, divisor: tl.tensor) -> tl.tensor:
    """Neither is negative, which saves a third of the instructions."""
    return (tl.cast(dividend, tl.uint32) // tl.cast(divisor, tl.uint32)).to(tl.int32)


@triton.jit
def locate(tiles: TileScheduler, tile: tl.tensor) -> tl.tuple:
    """A tile's row and column among the tiles."""
    row, column = tile, 0
    if tiles.tiles_n > 1:  # A short kernel would spend a twentieth of its time on the divisions.
        top = 0
        if tile >= tiles.group * tiles.tiles_n:
            top = _quotient(tile, tiles.group * tiles.tiles_n) * tiles.group
        height = tl.minimum(tiles.group, tiles.tiles_m - top)
        within = tile - top * tiles.tiles_n
        column = _quotient(within, height)
        row = top + within - column * height
    return row, column


@triton.jit
def corner(tiles: TileScheduler, tile: tl.tensor) -> tl.tuple:
    """The first row and column of this CTA's part of a tile."""
    m, n = locate(tiles, tile)
    return (m * tiles.cluster + tiles.rank) * tiles.block_m, n * tiles.block_n


class Groups(NamedTuple):
    """Batch entries whose rows, or whose terms, are spans of one matrix.

    That field holds a table, and the other is empty. A table's slots follow a header, and start
    with a group's number, begin and length.
    """

    rows: tl.tuple  # A slot for each row of tiles, which ends with its group's first slot.
    terms: tl.tuple  # A slot for each group, which ends with its steps.


class Schedule(NamedTuple):
    """A CTA takes the work tiles `range(first, count, stride)`, batch entry by batch entry."""

    first: tl.tensor
    count: tl.tensor
    stride: tl.tensor
    tiles: TileScheduler  # Of one entry.
    rows: tl.tensor
    columns: tl.tensor
    steps: tl.tensor
    run: tl.tensor  # Unless 0, the entries are parts of one product, of so many steps along K.
    is_batch: tl.tensor  # A constant, which the compiler folds.
    groups: Groups


class WorkTile(NamedTuple):
    """A tile of a result that has `rows` and `columns`, and the steps along K that it sums."""

    batch: tl.tensor
    row: tl.tensor
    column: tl.tensor
    rows: tl.tensor
    columns: tl.tensor
    first_step: tl.tensor
    steps: tl.tensor  # At least one.
    begin: tl.tensor = 0  # This and the next are the span in which a ragged descriptor keeps it.
    length: tl.tensor = 0


@triton.jit
def schedule(
    tiles: TileScheduler,
    M: tl.tensor,
    N: tl.tensor,
    steps: tl.tensor,
    batches: tl.tensor = None,
    run: tl.tensor = None,
    groups: Groups | None = None,
) -> Schedule:
    """The work of `batches` products, each of which has these `tiles`."""
    count = tiles.tiles_m * tiles.tiles_n
    if batches is not None:
        count *= batches
    each = 0 if run is None else run
    if groups is None:
        groups = Groups((), ())
    if len(groups.rows):
        count = tl.load(groups.rows[0]) * tiles.tiles_n
    is_batch = batches is not None
    return Schedule(tiles.first, count, tiles.stride, tiles, M, N, steps, each, is_batch, groups)


@triton.jit
def _grouped_tile(work: Schedule, number: tl.tensor) -> WorkTile:
    tiles = work.tiles
    BY_ROWS: tl.constexpr = len(work.groups.rows)
    each = tiles.tiles_n if BY_ROWS else tiles.tiles_m * tiles.tiles_n
    slot = (work.groups.rows + work.groups.terms)[0] + (1 + number // each) * RECORD
    group, begin, length, last = [tl.load(slot + word) for word in (0, 1, 2, 3)]
    end = begin + length
    if BY_ROWS:
        tiles_m = tl.maximum(tl.cdiv(length, tiles.block_m * tiles.cluster), 1)
        row, column = corner(TileScheduler(tiles_m, *tiles[1:]), number - last * each)
        return WorkTile(group, begin + row, column, end, work.columns, 0, work.steps, 0, end)
    else:
        row, column = corner(tiles, number % each)
        return WorkTile(group, row, column, work.rows, work.columns, 0, last, begin, length)


@triton.jit
def _batched_tile(work: Schedule, number: tl.tensor) -> WorkTile:
    batch, first_step, steps = 0, 0, work.steps
    if work.is_batch:
        each = work.tiles.tiles_m * work.tiles.tiles_n
        batch = number // each
        number -= batch * each
    if work.run != 0:
        first_step = batch * work.run
        steps = tl.minimum(work.run, steps - first_step)
    row, column = corner(work.tiles, number)
    return WorkTile(batch, row, column, work.rows, work.columns, first_step, steps)


@triton.jit
def work_tile(work: Schedule, number: tl.tensor) -> WorkTile:
    """This CTA's part of the work tile with that number."""
    if len(work.groups.rows + work.groups.terms):
        return _grouped_tile(work, number)
    else:
        return _batched_tile(work, number)


@triton.jit
def part_of_tile(work: Schedule, SPLITS: tl.constexpr) -> WorkTile:
    """This CTA's first tile. Where `SPLITS` CTAs share one, with only its own steps."""
    if SPLITS == 1:
        return work_tile(work, tl.minimum(work.first, work.count - 1))
    else:
        tile, rank = work_tile(work, tl.program_id(0) // SPLITS), tl.program_id(0) % SPLITS
        begin, end = tile.steps * rank // SPLITS, tile.steps * (rank + 1) // SPLITS
        return WorkTile(
            tile.batch, tile.row, tile.column, tile.rows, tile.columns, begin, end - begin
        )


@triton.jit
def shifted(tile: WorkTile, down: tl.tensor, right: tl.tensor) -> WorkTile:
    """The part of `tile` that starts so many rows and columns in."""
    return WorkTile(tile.batch, tile.row + down, tile.column + right, *tile[3:])


@triton.jit
def transposed(tile: WorkTile) -> WorkTile:
    """`tile` in the result's transpose."""
    return WorkTile(tile.batch, tile.column, tile.row, tile.columns, tile.rows, *tile[5:])


@triton.jit
def coordinates(
    desc: tl.tensor_descriptor, tile: WorkTile, row: tl.tensor, column: tl.tensor
) -> tl.tuple:
    """The offsets of an element of `tile`'s batch entry. A matrix serves every entry."""
    if len(desc.block_shape) == 2:
        return row, column
    elif len(desc.block_shape) == 3:
        return tile.batch, row, column
    elif len(desc.block_shape) == 4:  # Its rows are ragged.
        wrap, end, row = to_ragged_indices(tile.begin, tile.length, row)
        return wrap, end, row, column
    else:  # Its columns are, in units of 16 bytes. `end` makes up for `wrap`'s longer way back.
        wrap, end, column = to_ragged_indices(tile.begin, tile.length, column)
        return wrap, end // 16 + (wrap - wrap // 16), 0, row, column


def count_tiles(m: int, n: int, block_m: int, block_n: int, cluster: int = 1) -> int:
    """How many tiles an [m, n] result has."""
    return -(-m // (block_m * cluster)) * -(-n // block_n)


def persistent_grid(tiles: int, ctas: int, cluster: int = 1) -> tuple[int]:
    """Whole clusters, of at most `ctas` CTAs in all, each with a tile."""
    return (min(tiles, ctas // cluster) * cluster,)


def balanced_grid(tiles: int, ctas: int, cluster: int = 1) -> tuple[int]:
    """The fewest CTAs that take no more waves than `ctas` would, so that the last wave is full.

    They are an even number, which keeps neighbouring tiles on neighbouring multiprocessors.
    """
    waves = -(-tiles // (ctas // cluster))
    return ((-(-tiles // waves) * cluster + 1) // 2 * 2,)
