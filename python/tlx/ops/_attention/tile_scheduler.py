"""Which tiles each CTA of an attention kernel takes."""

from typing import NamedTuple

import triton
import triton.language as tl

from tlx.ops._attention.params import Params, Span, WorkTile


class TileScheduler(NamedTuple):
    """The fixed order in which persistent CTAs take a dense batch's tiles of queries."""

    batch_heads: tl.tensor
    heads: tl.tensor
    tiles: tl.tensor  # Of a head.
    section: tl.tensor  # How many heads run together, so that their operands stay in L2.


# For `do_not_specialize`: one compiled kernel serves every size.
SIZES = (*TileScheduler._fields, "q_tiles", *Params._fields)


@triton.jit
def tile_number(step: tl.tensor) -> tl.tensor:
    """CTAs take tiles forwards and backwards in turn, which evens out lengths that change."""
    cta, ctas = tl.program_id(0), tl.num_programs(0)
    return step * ctas + tl.where(step % 2 == 0, cta, ctas - 1 - cta)


@triton.jit
def _dense_tile(
    params: Params, heads: tl.tensor, head: tl.tensor, number: tl.tensor, BLOCK: tl.constexpr
) -> WorkTile:
    batch, head = (head // heads).to(tl.int32), (head % heads).to(tl.int32)
    number, q, k = number.to(tl.int32), Span(0, params.seqlen_q), Span(0, params.seqlen_k)
    return WorkTile(batch, head, 0, number, number * BLOCK, q, k)


@triton.jit
def numbered_tile(
    scheduler: TileScheduler, params: Params, number: tl.tensor, BLOCK: tl.constexpr
) -> WorkTile:
    """The tile that is `number` in the order of all heads' tiles."""
    DRAWN: tl.constexpr = params.hooks.block_lists is not None
    batch_heads, heads, tiles, section = scheduler
    number = number.to(tl.uint32)
    if params.right is None and not DRAWN:
        return _dense_tile(params, heads, number // tiles, number % tiles, BLOCK)
    else:
        first_head = number // (section * tiles) * section
        width = tl.minimum(section, batch_heads - first_head)
        within = number - first_head * tiles
        # Tiles go by length. Dealt ones fall and rise in turn by section, and fall in the last.
        falls = DRAWN or (batch_heads - 1 - first_head) // section % 2 == 0
        tile = tl.where(falls, tiles - 1 - within // width, within // width)
        return _dense_tile(params, heads, first_head + within % width, tile, BLOCK)


@triton.jit
def single_tile(params: Params, heads: tl.tensor, BLOCK: tl.constexpr) -> WorkTile:
    """With a CTA for each tile of queries. The last starts first, as under a mask it is longest."""
    tiles = tl.cdiv(params.seqlen_q, BLOCK)
    head, number = tl.program_id(0) // tiles, tiles - 1 - tl.program_id(0) % tiles
    return _dense_tile(params, heads, head, number, BLOCK)
