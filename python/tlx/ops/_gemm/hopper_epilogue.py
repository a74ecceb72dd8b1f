"""Runs an epilogue on Hopper with its traffic hidden under the dots.

A consumer's accumulators are in its registers, so its tensor cores idle during the epilogue. The
inputs therefore arrive while a tile is summed. Outputs for which the staging buffers have no room
are held in registers, and stored while the next tile is summed.

If the products may be rounded to 16 bits first, the epilogue can be *deferred*: the registers hold
the products, and its loads and arithmetic run under the next tile's dots as well.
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
    as_tuple,
    is_tile,
    load_input,
    pair_conversion,
    store_by_tma,
    widened,
)
from tlx.ops._gemm.tile_scheduler import WorkTile, coordinates, shifted, transposed
from tlx.ops._runtime.tiles import ROWS, strips

_PREFETCHED = tl.constexpr(2)  # Strips of a deferred epilogue's inputs that wait in L2.


class Strips(NamedTuple):
    """How a consumer's accumulators are cut, and where the strips wait. All are constexprs."""

    blocks: Any  # Accumulators of 64 rows, one below the other.
    across: Any  # Strips of each.
    width: Any
    swapped: Any  # Whether the accumulators hold the result's transpose.
    fetched: Any  # How many strips of the inputs have a buffer,
    staged: Any  # how many of the outputs,
    held: Any  # and how many of those stay in registers until the next tile.
    deferred: Any = False  # Whether those are the products,
    dtype: Any = None  # rounded to this type.


class Held(NamedTuple):
    """What a tile leaves to be stored while the next is summed."""

    strips: tl.tuple  # For each, a tuple of outputs; or of products, if the epilogue is deferred.
    loaded: tl.tuple
    tile: WorkTile
    turn: tl.tensor


class Buffers(NamedTuple):
    """One consumer's shared memory."""

    staging: tl.tuple
    vectors: tl.tuple  # For each input: its buffer, or 0 if it is no vector.
    fetched: Any  # A pipe of strips of the inputs that are tiles, or 0 if none is.


@triton.jit
def tile_inputs(epilogue: EpilogueArgs) -> tl.tuple:
    """The descriptors of the inputs that vary along both rows and columns."""
    descs: tl.tuple = ()
    for number in tl.static_range(len(epilogue.inputs)):
        if epilogue.inputs[number].by_row and epilogue.inputs[number].by_column:
            descs += (epilogue.inputs[number].source,)
    return descs


@triton.jit
def _alloc_vector(given: Input, CUT: Strips) -> tl.tensor:
    if given.by_row != given.by_column:
        LENGTH: tl.constexpr = (
            CUT.blocks * ROWS if given.by_column == CUT.swapped else CUT.across * CUT.width
        )
        return tlx.local_alloc((triton.next_power_of_2(LENGTH),), tlx.dtype_of(given.source), 1)[0]
    else:
        return 0


@triton.jit
def alloc_buffers(epilogue: EpilogueArgs, CUT: Strips) -> Buffers:
    """Call it once for each consumer, ahead of the tasks."""
    vectors = [_alloc_vector(given, CUT) for given in epilogue.inputs]
    fetched = tlx.pipe(CUT.fetched, *tile_inputs(epilogue)) if CUT.fetched else 0
    return Buffers(alloc_staging(epilogue, CUT.staged), vectors, fetched)


@triton.jit
def strip_at(tile: WorkTile, CUT: Strips, strip: tl.tensor) -> WorkTile:
    """Where a strip of a consumer's `tile` lies in the result."""
    at = shifted(tile, strip // CUT.across * ROWS, strip % CUT.across * CUT.width)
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
def _sources(epilogue: EpilogueArgs, tile: WorkTile, CUT: Strips, strip: tl.tensor) -> tl.tuple:
    at = strip_at(tile, CUT, strip)
    return [(desc, coordinates(desc, at, at.row, at.column)) for desc in tile_inputs(epilogue)]


@triton.jit
def prefetch_strip(
    epilogue: EpilogueArgs, tile: WorkTile, CUT: Strips, strip: tl.tensor, CONSUMERS: tl.constexpr
) -> None:
    """For the producer: bring that strip of every consumer's inputs into L2."""
    for consumer in tl.static_range(CONSUMERS):
        sources = _sources(epilogue, shifted(tile, consumer * CUT.blocks * ROWS, 0), CUT, strip)
        for number in tl.static_range(len(sources)):
            tlx.async_descriptor_prefetch_tensor(*sources[number])


@triton.jit
def fetch_strips(
    epilogue: EpilogueArgs,
    buffers: tl.tuple,
    tile: WorkTile,
    turn: tl.tensor,
    CUT: Strips,
    first: tl.tensor,
    end: tl.tensor,
) -> None:
    """For the producer: load these strips of its tile number `turn` into all the `buffers`."""
    for strip in range(first, end):
        for consumer in tl.static_range(len(buffers)):
            sources = _sources(epilogue, shifted(tile, consumer * CUT.blocks * ROWS, 0), CUT, strip)
            buffers[consumer].fetched.load(turn * (CUT.blocks * CUT.across) + strip, *sources)


@triton.jit
def _load_small(
    given: Input, buffer: tlx.buffered_tensor, tile: WorkTile, CUT: Strips
) -> tl.tensor:
    if given.by_row and given.by_column:
        return 0
    elif given.by_row or given.by_column:
        along = tl.arange(0, buffer.shape[0])
        return load_input(given, strip_at(tile, CUT, 0), along, along)
    else:
        return load_input(given, tile, 0, 0)


@triton.jit
def load_small_inputs(
    epilogue: EpilogueArgs, buffers: Buffers, tile: WorkTile, CUT: Strips
) -> tl.tuple:
    """Start loading a tile's vectors and scalars."""
    return [
        _load_small(epilogue.inputs[number], buffers.vectors[number], tile, CUT)
        for number in tl.static_range(len(epilogue.inputs))
    ]


@triton.jit
def spread_vectors(epilogue: EpilogueArgs, buffers: Buffers, loaded: tl.tuple) -> None:
    """Put the vectors where every thread finds its columns. Call it before the last dot's wait."""
    for number in tl.static_range(len(loaded)):
        if epilogue.inputs[number].by_row != epilogue.inputs[number].by_column:
            tlx.local_store(buffers.vectors[number], loaded[number])


@triton.jit
def _read_vector(
    given: Input, buffer: tlx.buffered_tensor, CUT: Strips, STRIP: tl.constexpr
) -> tl.tensor:
    if given.by_column == CUT.swapped:
        window = tlx.local_slice(buffer, (STRIP // CUT.across * ROWS,), (ROWS,))
    else:
        window = tlx.local_slice(buffer, (STRIP % CUT.across * CUT.width,), (CUT.width,))
    vector = tl.expand_dims(tlx.local_load(window), 0 if given.by_column else 1)
    if given.by_row:
        SHAPE: tl.constexpr = (CUT.width, ROWS) if CUT.swapped else (ROWS, CUT.width)
        vector = _as_accumulated(tl.broadcast_to(vector, SHAPE), CUT)
    return vector


@triton.jit
def _as_accumulated(strip: tl.tensor, CUT: Strips) -> tl.tensor:
    """`strip` in the accumulator's layout.

    Triton cannot infer that in a deferred epilogue. In another, it may compute a long function of
    an input in a second layout, and then convert through shared memory for which there is no room.
    """
    ROW: tl.constexpr = 1 if CUT.swapped else CUT.width
    COLUMN: tl.constexpr = ROWS if CUT.swapped else 1
    layout: tl.constexpr = tlx.layout(
        shape=((4, 8, 4), (2, 2, CUT.width // 8)),
        stride=((2 * COLUMN, ROW, 16 * ROW), (COLUMN, 8 * ROW, 8 * COLUMN)),
    )
    return tlx.require_layout(strip, layout)


@triton.jit
def _read_inputs(
    epilogue: EpilogueArgs,
    buffers: Buffers,
    loaded: tl.tuple,
    turn: tl.tensor,
    CUT: Strips,
    STRIP: tl.constexpr,
) -> tl.tuple:
    tiles: tl.tuple = ()
    if CUT.fetched:
        item = turn * (CUT.blocks * CUT.across) + STRIP
        tiles = [tlx.local_load(tile) for tile in as_tuple(buffers.fetched.wait(item))]
        buffers.fetched.release(item)
        tiles = [_as_accumulated(tile, CUT) for tile in tiles]
    values: tl.tuple = ()
    for number in tl.static_range(len(loaded)):
        if epilogue.inputs[number].by_row and epilogue.inputs[number].by_column:
            value, tiles = tiles[0], tiles[1:]
        elif epilogue.inputs[number].by_row or epilogue.inputs[number].by_column:
            value = _read_vector(epilogue.inputs[number], buffers.vectors[number], CUT, STRIP)
        else:
            value = loaded[number]
        values += (widened(epilogue.inputs[number], value),)
    return values


@triton.jit
def _fetch_own(
    epilogue: EpilogueArgs,
    buffers: Buffers,
    tiles: tl.tuple,
    turn: tl.tensor,
    CUT: Strips,
    STRIP: tl.constexpr,
) -> None:
    """Load a strip of the inputs. `STRIP` counts on from the first of two `tiles` to the second."""
    COUNT: tl.constexpr = CUT.blocks * CUT.across
    LATER: tl.constexpr = STRIP + _PREFETCHED
    sources = _sources(epilogue, tiles[STRIP // COUNT], CUT, STRIP % COUNT)
    buffers.fetched.load(turn * COUNT + STRIP, *sources)
    if CUT.fetched + _PREFETCHED <= COUNT:
        prefetch_strip(epilogue, tiles[LATER // COUNT], CUT, LATER % COUNT, 1)


@triton.jit
def _packed(strip: tl.tensor, CUT: Strips) -> tl.tensor:
    """Two values to a word. A loop would carry each 16-bit value in a register of its own."""
    pairs = (strip.T if CUT.swapped else strip).reshape(ROWS, CUT.width // 2, 2).split()
    return tl.inline_asm_elementwise(
        pair_conversion(CUT.dtype), "=r,f,f", pairs, tl.uint32, True, 1
    )


@triton.jit
def _each_packed(strips: tl.tuple, CUT: Strips) -> tl.tuple:
    return [_packed(strip, CUT) for strip in strips]


@triton.jit
def _unpacked(words: tl.tensor, CUT: Strips) -> tl.tensor:
    """The impure move keeps the epilogue where it is, and not ahead of the main loop."""
    words = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", (words,), tl.uint32, False, 1)
    pairs = tl.join(words.to(tl.uint16), (words >> 16).to(tl.uint16)).to(CUT.dtype, bitcast=True)
    strip = pairs.to(tl.float32).reshape(ROWS, CUT.width)
    return _as_accumulated(strip.T if CUT.swapped else strip, CUT)


@triton.jit
def _finish_deferred(
    epilogue: EpilogueArgs,
    buffers: Buffers,
    held: Held,
    products: tl.tuple,
    following: WorkTile,
    CUT: Strips,
    STRIP: tl.constexpr,
) -> None:
    """The consumer refills an input's buffer itself, so that the producer never waits for one."""
    values = _read_inputs(epilogue, buffers, held.loaded, held.turn, CUT, STRIP)
    if CUT.fetched:
        _fetch_own(epilogue, buffers, (held.tile, following), held.turn, CUT, STRIP + CUT.fetched)
    outputs = apply(epilogue, [_unpacked(words, CUT) for words in products], values)
    store_by_tma(epilogue, buffers.staging, outputs, strip_at(held.tile, CUT, STRIP), STRIP)


@triton.jit
def finish_tile(
    epilogue: EpilogueArgs,
    buffers: Buffers,
    accs: tl.tuple,
    loaded: tl.tuple,
    tile: WorkTile,
    turn: tl.tensor,
    CUT: Strips,
    following: WorkTile | None = None,
) -> Held:
    """Apply the epilogue and start storing its outputs. Gives the strips that it holds back."""
    products = cut(accs, CUT)
    NOW: tl.constexpr = len(products) - CUT.held
    if CUT.deferred:
        products = [_each_packed(strip, CUT) for strip in products]
        held = Held(products[NOW:], loaded, tile, turn)
        for strip in tl.static_range(NOW):
            _finish_deferred(epilogue, buffers, held, products[strip], following, CUT, strip)
        return held
    else:
        kept: tl.tuple = ()
        for strip in tl.static_range(len(products)):
            values = _read_inputs(epilogue, buffers, loaded, turn, CUT, strip)
            # ptxas pairs lone conversions itself, and right after the dots' wait that can make it
            # serialize the dots. LLVM leaves them lone where a mask picks a sum or a constant.
            outputs = apply(epilogue, products[strip], values, IN_PAIRS=strip == 0)
            if strip < NOW:
                store_by_tma(epilogue, buffers.staging, outputs, strip_at(tile, CUT, strip), strip)
            else:
                kept += (outputs,)
        return Held(kept, (), tile, turn)


@triton.jit
def begin(
    epilogue: EpilogueArgs, buffers: Buffers, tile: WorkTile, CUT: Strips, PRODUCTS: tl.constexpr
) -> Held:
    """Call it ahead of the first `tile`. Its result stands for that of `finish_tile`."""
    for output in tl.static_range(len(epilogue.outputs)):
        tlx.prefetch(epilogue.outputs[output].target, tensormap=True)
    if CUT.deferred:
        for strip in tl.static_range(CUT.fetched):
            _fetch_own(epilogue, buffers, (tile, tile), 0, CUT, strip)
        zeros = [tl.zeros((ROWS, CUT.width // 2), tl.uint32) for _ in tl.static_range(PRODUCTS)]
        loaded = load_small_inputs(epilogue, buffers, tile, CUT)
    else:
        zeros, loaded = [tl.zeros(array[0].shape, array.dtype) for array in buffers.staging], ()
    return Held([zeros for _ in tl.static_range(CUT.held)], loaded, tile, -1)


@triton.jit
def store_held(
    epilogue: EpilogueArgs,
    buffers: Buffers,
    held: Held,
    following: WorkTile,
    CUT: Strips,
    first: tl.tensor,
    end: tl.tensor,
) -> None:
    """Start storing the outputs of `held.strips[first:end]`."""
    START: tl.constexpr = CUT.blocks * CUT.across - CUT.held
    for number in tl.static_range(CUT.held):
        if first <= number and number < end:
            strip = held.strips[number]
            if CUT.deferred:
                _finish_deferred(epilogue, buffers, held, strip, following, CUT, START + number)
            else:
                at = strip_at(held.tile, CUT, START + number)
                store_by_tma(epilogue, buffers.staging, strip, at, START + number)


@triton.jit
def end(
    epilogue: EpilogueArgs, buffers: Buffers, held: Held, CUT: Strips, count: tl.tensor
) -> None:
    """After the last tile: store the `count` strips that it held, and await all copies."""
    store_held(epilogue, buffers, held, held.tile, CUT, 0, count)
    if CUT.deferred:
        for strip in tl.static_range(CUT.fetched):  # These were loaded for no tile.
            buffers.fetched.wait((held.turn + 1) * (CUT.blocks * CUT.across) + strip)
    tlx.async_descriptor_store_wait(0, read_only=True)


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
