"""Which tiles each CTA of an attention kernel takes."""

from typing import NamedTuple

import triton
import triton.language as tl

from tlx.ops._attention.params import Params, Span, WorkTile
from tlx.ops._attention.varlen import owner, span, tile_start


class TileScheduler(NamedTuple):
    """Persistent CTAs loop over the tiles; or each takes the one of the `ticket` that it drew."""

    owners: tl.tensor  # Each tile's sequence. These three are None unless the batch is packed.
    cu_seqlens_q: tl.tensor
    cu_seqlens_k: tl.tensor
    batch_heads: tl.tensor
    heads: tl.tensor
    tiles: tl.tensor  # Of a head.
    section: tl.tensor  # How many heads run together, so that their operands stay in L2.
    ticket: tl.tensor = None


# For `do_not_specialize`: one compiled kernel serves every size.
SIZES = ("batch_heads", "heads", "tiles", "section", "q_tiles", *Params._fields)


@triton.jit
def tile_number(step: tl.tensor, CLUSTER: tl.constexpr = 1) -> tl.tensor:
    """Clusters take tiles forwards and backwards in turn, which evens out lengths that change."""
    cta, ctas = tl.program_id(0) // CLUSTER, tl.num_programs(0) // CLUSTER
    return step * ctas + tl.where(step % 2 == 0, cta, ctas - 1 - cta)


@triton.jit
def count_steps(scheduler: TileScheduler) -> tl.tensor:
    """How many tiles this CTA computes."""
    if scheduler.ticket is None:
        count = (scheduler.batch_heads * scheduler.tiles).to(tl.int32)
        waves = count // tl.num_programs(0)
        return waves + (tile_number(waves) < count)
    else:
        return 1


@triton.jit
def _head_and_tile(scheduler: TileScheduler, number: tl.tensor, SLOPE: tl.constexpr) -> tl.tuple:
    """`SLOPE` is 1 if later tiles of a head take longer, -1 if earlier ones do, and else 0."""
    batch_heads, tiles, section = scheduler.batch_heads, scheduler.tiles, scheduler.section
    if scheduler.ticket is None and SLOPE == 0:
        return number // tiles, number % tiles
    else:
        first_head = number // (section * tiles) * section
        width = tl.minimum(section, batch_heads - first_head)
        within = number - first_head * tiles
        if scheduler.ticket is None:
            # Tiles go by length: falling and rising in turn by section, and falling in the last.
            backwards = (batch_heads - 1 - first_head) // section % 2 == (0 if SLOPE > 0 else 1)
            tile = tl.where(backwards, tiles - 1 - within // width, within // width)
            return first_head + within % width, tile
        else:  # A head's later tiles get the earlier tickets.
            return first_head + within % width, tiles - 1 - within // width


@triton.jit
def work_tile(
    scheduler: TileScheduler,
    params: Params,
    step: tl.tensor,
    BLOCK: tl.constexpr,
    OF_KEYS: tl.constexpr = False,
) -> WorkTile:
    """The tile of `BLOCK` queries, or keys, that this CTA takes at `step`."""
    number = tile_number(step) if scheduler.ticket is None else scheduler.ticket
    return numbered_tile(scheduler, params, number, BLOCK, OF_KEYS)


@triton.jit
def numbered_tile(
    scheduler: TileScheduler,
    params: Params,
    number: tl.tensor,
    BLOCK: tl.constexpr,
    OF_KEYS: tl.constexpr,
) -> WorkTile:
    """The tile that is `number` in the order of all heads' tiles."""
    SLOPE: tl.constexpr = 0 if params.right is None else -1 if OF_KEYS else 1
    head, number = _head_and_tile(scheduler, number.to(tl.uint32), SLOPE)
    batch, head = (head // scheduler.heads).to(tl.int32), (head % scheduler.heads).to(tl.int32)
    number = number.to(tl.int32)
    sequence = owner(scheduler.owners, number)
    q = span(scheduler.cu_seqlens_q, sequence, params.seqlen_q)
    k = span(scheduler.cu_seqlens_k, sequence, params.seqlen_k)
    start = tile_start(scheduler.owners, number, sequence, k if OF_KEYS else q, BLOCK)
    return WorkTile(batch, head, sequence, number, start, q, k)


@triton.jit
def single_tile(params: Params, heads: tl.tensor, BLOCK: tl.constexpr) -> WorkTile:
    """With a CTA for each tile of queries. The last starts first, as under a mask it is longest."""
    tiles = tl.cdiv(params.seqlen_q, BLOCK)
    head, number = tl.program_id(0) // tiles, tiles - 1 - tl.program_id(0) % tiles
    q, k = Span(0, params.seqlen_q), Span(0, params.seqlen_k)
    return WorkTile(head // heads, head % heads, 0, number, number * BLOCK, q, k)
