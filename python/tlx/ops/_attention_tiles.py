"""What attention's kernels share: which tile a CTA takes, where its sequence lies, and masks.

Tensors are [batch, head, position, dim]. A packed batch is one batch entry, with sequence `s`
at positions `offsets[s]` to `offsets[s + 1]`. Its tiles of `BLOCK` positions are numbered from
`offsets[s] // BLOCK + s`: that needs no prefix sum, and leaves at most one empty tile a sequence.
"""

import triton
import triton.language as tl

import tlx

ROWS = tl.constexpr(64)  # Per consumer: the height of one wgmma.


@triton.jit
def _tile_number(step: tl.tensor) -> tl.tensor:
    """Tiles are dealt back and forth, which evens out lengths that change steadily."""
    cta, ctas = tl.program_id(0), tl.num_programs(0)
    return step * ctas + tl.where(step % 2 == 0, cta, ctas - 1 - cta)


@triton.jit
def count_steps(order: tl.tuple) -> tl.tensor:
    """How many tiles this CTA computes."""
    batch_heads, _, tiles, _ = order
    total = (batch_heads * tiles).to(tl.int32)
    rounds = total // tl.num_programs(0)
    return rounds + (_tile_number(rounds) < total)


@triton.jit
def deal(step: tl.tensor, order: tl.tuple, SLOPE: tl.constexpr) -> tl.tuple:
    """The batch entry, head and tile that this CTA takes at `step`.

    `SLOPE` is 1 if later tiles of a head take longer, -1 if earlier ones do, and else 0.
    """
    batch_heads, heads, tiles, section = order
    number = _tile_number(step).to(tl.uint32)
    if SLOPE == 0:
        head, tile = number // tiles, number % tiles
    else:
        # A section is a few heads, whose operands stay in L2. Its tiles go by length, falling and
        # rising in turn from section to section, and falling in the last.
        first_head = number // (section * tiles) * section
        width = tl.minimum(section, batch_heads - first_head)
        within = number - first_head * tiles
        backwards = (batch_heads - 1 - first_head) // section % 2 == (0 if SLOPE > 0 else 1)
        tile = tl.where(backwards, tiles - 1 - within // width, within // width)
        head = first_head + within % width
    return (head // heads).to(tl.int32), (head % heads).to(tl.int32), tile.to(tl.int32)


@triton.jit
def span(offsets: tl.tensor, sequence: tl.tensor, length: tl.tensor) -> tl.tuple:
    """A sequence's first position and length. Whatever `offsets` holds, both stay in bounds."""
    if offsets is None:
        return length * 0, length
    else:
        begin = tl.minimum(tl.maximum(tl.load(offsets + sequence), 0), length)
        return begin, tl.maximum(tl.minimum(tl.load(offsets + sequence + 1), length) - begin, 0)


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


@triton.jit(do_not_specialize=["length", "tiles"])
def list_owners(
    owners: tl.tensor, offsets: tl.tensor, length: tl.int32, tiles: tl.int32, BLOCK: tl.constexpr
) -> None:
    """Write each sequence's number at its tiles' places in `owners`. One program a sequence."""
    sequence = tl.program_id(0)
    begin, size = span(offsets, sequence, length)
    end = tl.minimum(first_tile(begin + size, sequence + 1, BLOCK), tiles)
    for first in range(first_tile(begin, sequence, BLOCK), end, 128):
        tile = first + tl.arange(0, 128)
        tl.store(owners + tile, sequence, tile < end)


@triton.jit
def keep_band(scores: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    """`scores`, with -inf outside each row's columns `low` to `high - 1`. A bound may be None."""
    # A thread's columns differ from its neighbours' only in bits 1 and 2. With those moved to the
    # other side, each comparison is with a constant and no column number takes a register.
    columns = tl.arange(0, scores.shape[1])[None, :]
    if low is not None:
        scores = tl.where(columns & ~6 >= low[:, None] - (columns & 6), scores, float("-inf"))
    if high is not None:
        scores = tl.where(columns & ~6 < high[:, None] - (columns & 6), scores, float("-inf"))
    return scores


@triton.jit
def store_rows(
    output: tl.tuple, staging: tlx.buffered_tensor, tile: tl.tensor, at: tl.tuple, rows: tl.tensor
) -> None:
    """Start storing the first `rows` rows of `tile` through `staging`.

    `output` is a descriptor and, for a packed batch, a pointer: TMA stops only at the end of the
    whole tensor, so a sequence's last rows take masked stores.
    """
    desc, pointer = output
    WIDTH: tl.constexpr = staging.shape[1]
    tlx.async_descriptor_store_wait(0, read_only=True)
    tlx.local_store(staging, tile.to(desc.dtype))
    if pointer is None or rows >= ROWS:
        tlx.async_descriptor_store(desc, staging, at)
    else:
        corner = pointer + at[1] * desc.strides[1] + at[2] * desc.strides[2] + at[3]
        for part in tl.static_range(0, ROWS, 16):  # In parts, to spare registers.
            row = part + tl.arange(0, 16)[:, None]
            starts = tl.multiple_of(corner + row * desc.strides[2], [16, 16])
            values = tlx.local_load(tlx.local_slice(staging, (part, 0), (16, WIDTH)))
            tl.store(starts + tl.arange(0, WIDTH)[None, :], values, row < rows)
