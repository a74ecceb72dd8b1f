"""Runs an epilogue on Hopper with its traffic hidden under the dots.

A consumer's accumulators are in its registers, so its tensor cores idle during the epilogue. It
therefore fetches the inputs while a tile is summed, and holds the outputs that its staging buffers
have no room for in registers, to store them while the next tile is summed.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._gemm.epilogue import (
    EpilogueArgs,
    Fusion,
    Input,
    alloc_staging,
    apply,
    is_tile,
    load_input,
    store_by_tma,
    widened,
)
from tlx.ops._gemm.tile_scheduler import WorkTile, coordinates, shifted, transposed
from tlx.ops._runtime.tiles import ROWS, strips


class Strips(NamedTuple):
    """How a consumer's accumulators are cut, and where the strips wait. All are constexprs."""

    blocks: Any  # Accumulators of 64 rows, one below the other.
    across: Any  # Strips of each.
    width: Any
    swapped: Any  # Whether the accumulators hold the result's transpose.
    fetched: Any  # How many strips of the inputs have a buffer,
    staged: Any  # how many of the outputs,
    held: Any  # and how many of those stay in registers until the next tile.


class Buffers(NamedTuple):
    """One consumer's shared memory."""

    staging: tl.tuple
    inputs: tl.tuple  # For each: a pipe of strips, a vector's buffer, or None for a scalar.


@triton.jit
def _alloc_input(given: Input, CUT: Strips) -> tl.tensor:
    if given.by_row and given.by_column:
        return tlx.pipe(CUT.fetched, given.source)
    elif given.by_row or given.by_column:
        LENGTH: tl.constexpr = (
            CUT.blocks * ROWS if given.by_column == CUT.swapped else CUT.across * CUT.width
        )
        return tlx.local_alloc((triton.next_power_of_2(LENGTH),), tlx.dtype_of(given.source), 1)[0]
    else:
        return 0


@triton.jit
def alloc_buffers(epilogue: EpilogueArgs, CUT: Strips) -> Buffers:
    """Call it once for each consumer, ahead of the tasks."""
    inputs = [_alloc_input(given, CUT) for given in epilogue.inputs]
    return Buffers(alloc_staging(epilogue, CUT.staged), inputs)


@triton.jit
def strip_at(tile: WorkTile, CUT: Strips, STRIP: tl.constexpr) -> WorkTile:
    """Where a strip of a consumer's `tile` lies in the result."""
    at = shifted(tile, STRIP // CUT.across * ROWS, STRIP % CUT.across * CUT.width)
    return transposed(at) if CUT.swapped else at


@triton.jit
def cut(accs: tl.tuple, CUT: Strips) -> tl.tuple:
    """For each strip a tuple with its part of each product, as it lies in the result.

    `accs` are the blocks of the first product, and then those of any second.
    """
    parts: tl.tuple = ()
    for number in tl.static_range(len(accs)):
        parts += strips(accs[number], CUT.width)
    if CUT.swapped:
        parts = [part.T for part in parts]
    COUNT: tl.constexpr = CUT.blocks * CUT.across
    products: tl.tuple = ()
    for strip in tl.static_range(COUNT):
        if len(parts) == COUNT:
            products += ((parts[strip],),)
        else:
            products += ((parts[strip], parts[COUNT + strip]),)
    return products


@triton.jit
def _fetch_strip(desc: tl.tensor_descriptor, pipe: tlx.Pipe, item: tl.tensor, at: WorkTile) -> None:
    pipe.load(item, (desc, coordinates(desc, at, at.row, at.column)))


@triton.jit
def _fetch_input(
    given: Input, buffer: tlx.Pipe, tile: WorkTile, turn: tl.tensor, CUT: Strips
) -> tl.tensor:
    if given.by_row and given.by_column:
        first = turn * (CUT.blocks * CUT.across)
        for strip in tl.static_range(CUT.fetched):
            _fetch_strip(given.source, buffer, first + strip, strip_at(tile, CUT, strip))
        return 0
    elif given.by_row or given.by_column:
        along = tl.arange(0, buffer.shape[0])
        return load_input(given, strip_at(tile, CUT, 0), along, along)
    else:
        return load_input(given, tile, 0, 0)


@triton.jit
def fetch_inputs(
    epilogue: EpilogueArgs, buffers: Buffers, tile: WorkTile, turn: tl.tensor, CUT: Strips
) -> tl.tuple:
    """Start on the inputs of the consumer's tile number `turn`. Gives those bound for registers."""
    loaded: tl.tuple = ()
    for number in tl.static_range(len(epilogue.inputs)):
        loaded += (_fetch_input(epilogue.inputs[number], buffers.inputs[number], tile, turn, CUT),)
    return loaded


@triton.jit
def _prefetch_input(given: Input, tile: WorkTile, CUT: Strips) -> None:
    if given.by_row and given.by_column:
        for strip in tl.static_range(CUT.fetched, CUT.blocks * CUT.across):
            at = strip_at(tile, CUT, strip)
            offsets = coordinates(given.source, at, at.row, at.column)
            tlx.async_descriptor_prefetch_tensor(given.source, offsets)


@triton.jit
def prefetch_inputs(epilogue: EpilogueArgs, tile: WorkTile, CUT: Strips) -> None:
    """Bring the strips that have no buffer yet into L2."""
    for number in tl.static_range(len(epilogue.inputs)):
        _prefetch_input(epilogue.inputs[number], tile, CUT)


@triton.jit
def spread_vectors(epilogue: EpilogueArgs, buffers: Buffers, loaded: tl.tuple) -> None:
    """Put the vectors where every thread finds its columns. Call it before the last dot's wait."""
    for number in tl.static_range(len(loaded)):
        if epilogue.inputs[number].by_row != epilogue.inputs[number].by_column:
            tlx.local_store(buffers.inputs[number], loaded[number])


@triton.jit
def _read_input(
    given: Input,
    buffer: tlx.Pipe,
    loaded: tl.tensor,
    tile: WorkTile,
    turn: tl.tensor,
    CUT: Strips,
    STRIP: tl.constexpr,
) -> tl.tensor:
    COUNT: tl.constexpr = CUT.blocks * CUT.across
    if given.by_row and given.by_column:
        item = turn * COUNT + STRIP
        values = tlx.local_load(buffer.wait(item))
        buffer.release(item)
        if STRIP + CUT.fetched < COUNT:
            ahead = strip_at(tile, CUT, STRIP + CUT.fetched)
            _fetch_strip(given.source, buffer, item + CUT.fetched, ahead)
    elif given.by_row or given.by_column:
        if given.by_column == CUT.swapped:
            window = tlx.local_slice(buffer, (STRIP // CUT.across * ROWS,), (ROWS,))
        else:
            window = tlx.local_slice(buffer, (STRIP % CUT.across * CUT.width,), (CUT.width,))
        values = tl.expand_dims(tlx.local_load(window), 0 if given.by_column else 1)
    else:
        values = loaded
    return widened(given, values)


@triton.jit
def finish_tile(
    epilogue: EpilogueArgs,
    buffers: Buffers,
    accs: tl.tuple,
    loaded: tl.tuple,
    tile: WorkTile,
    turn: tl.tensor,
    CUT: Strips,
) -> tl.tuple:
    """Apply the epilogue and start storing its outputs. Gives the strips that it holds back."""
    products = cut(accs, CUT)
    held: tl.tuple = ()
    for strip in tl.static_range(len(products)):
        values: tl.tuple = ()
        for number in tl.static_range(len(loaded)):
            own = buffers.inputs[number], loaded[number]
            values += (_read_input(epilogue.inputs[number], *own, tile, turn, CUT, strip),)
        outputs = apply(epilogue, products[strip], values)
        if strip < len(products) - CUT.held:
            store_by_tma(epilogue, buffers.staging, outputs, strip_at(tile, CUT, strip), strip)
        else:
            held += (outputs,)
    return held


@triton.jit
def nothing_held(buffers: Buffers, CUT: Strips) -> tl.tuple:
    """Stands for what `finish_tile` gives, before the first tile."""
    held: tl.tuple = ()
    for _ in tl.static_range(CUT.held):
        held += ([tl.zeros(array[0].shape, array.dtype) for array in buffers.staging],)
    return held


@triton.jit
def store_held(
    epilogue: EpilogueArgs,
    buffers: Buffers,
    held: tl.tuple,
    tile: WorkTile,
    CUT: Strips,
    first: tl.tensor,
    end: tl.tensor,
) -> None:
    """Start storing `held[first:end]`, which `tile` held back."""
    START: tl.constexpr = CUT.blocks * CUT.across - CUT.held
    for number in tl.static_range(CUT.held):
        if first <= number and number < end:
            at = strip_at(tile, CUT, START + number)
            store_by_tma(epilogue, buffers.staging, held[number], at, START + number)


def kernel_argument(fusion: Fusion, cut: Strips) -> EpilogueArgs:
    """The epilogue with descriptors for its outputs, and for the inputs that are as large."""
    block = (cut.width, ROWS.value) if cut.swapped else (ROWS.value, cut.width)
    inputs = [
        given._replace(source=given.source.tiles(*block), batch_stride=0, row_stride=0)
        if is_tile(given)
        else given
        for given in fusion.inputs
    ]
    return replace(fusion, inputs=tuple(inputs)).by_tma(*block)
