"""Lists the blocks of a kernel's own size that `block_mask` and the band leave to each tile."""

import triton
import triton.language as tl

from tlx.ops._attention import masks
from tlx.ops._attention.params import Hooks, Params, Span, WorkTile

_STEP = tl.constexpr(128)  # Blocks that a program looks at together.


@triton.jit
def _covered(
    start: tl.tensor, length: tl.tensor, BLOCK: tl.constexpr, SIZE: tl.constexpr
) -> tl.tuple:
    """The first and last of the mask's blocks of `SIZE` that `BLOCK` rows from `start` touch."""
    return start // SIZE, (tl.minimum(start + BLOCK, length) - 1) // SIZE


@triton.jit(do_not_specialize=["heads", "tiles", "width", "merged", *Params._fields])
def list_blocks(
    lists: tl.tensor,
    counter: tl.tensor,
    heads: tl.int32,
    tiles: tl.int32,
    width: tl.int32,
    merged: tl.int32,
    group: tl.int32,
    seqlen_q: tl.int32,
    seqlen_k: tl.int32,
    left: tl.tensor,
    right: tl.tensor,
    hooks: Hooks,
    TILE: tl.constexpr,
    BLOCK: tl.constexpr,
    OF_KEYS: tl.constexpr,
) -> None:
    """Fill a row of `lists`, [batch, heads, tiles, width], for `merged` heads of the mask.

    A tile that sees nothing gets one block, all of which is masked.
    """
    params, mask = Params(group, seqlen_q, seqlen_k, left, right, hooks), hooks.block_mask
    head, number = tl.program_id(0) // tiles, tl.program_id(0) % tiles
    spans = Span(0, seqlen_q), Span(0, seqlen_k)
    tile = WorkTile(head // heads, head % heads, 0, number, number * TILE, *spans)
    if OF_KEYS:
        first, last = masks.query_blocks(params, tile, tile.start, BLOCK, TILE)
    else:
        first, last = masks.key_blocks(params, tile, TILE, BLOCK)
    OWN: tl.constexpr = mask.KEYS.held if OF_KEYS else mask.QUERIES.held
    OTHER: tl.constexpr = mask.QUERIES.held if OF_KEYS else mask.KEYS.held
    own_first, own_last = _covered(tile.start, seqlen_k if OF_KEYS else seqlen_q, TILE, OWN)
    row, count = lists + tl.program_id(0).to(tl.int64) * width, 0
    for step in range(first, last + 1, _STEP):
        block = step + tl.arange(0, _STEP)
        start = tl.minimum(block, last) * BLOCK
        low, high = _covered(start, seqlen_q if OF_KEYS else seqlen_k, BLOCK, OTHER)
        state = tl.zeros([_STEP], tl.int32)
        for each in range(tile.head * merged, (tile.head + 1) * merged):
            for own in range(own_first, own_last + 1):
                for part in range((BLOCK + OTHER - 2) // OTHER + 1):
                    other = tl.minimum(low + part, high)
                    at = (other, own) if OF_KEYS else (own, other)
                    states = masks.address(mask.states, (tile.batch, each, at[0], at[1]))
                    state = tl.maximum(state, tl.load(states).to(tl.int32))
        listed = ((state > 0) & (block <= last)).to(tl.int32)
        tl.store(row + count + tl.cumsum(listed, 0), 4 * block + tl.minimum(state, 2), listed != 0)
        count += tl.sum(listed)
    tl.store(row, tl.maximum(count, 1))
    tl.store(row + 1, 4 * last, count == 0)
    tl.store(counter, 0, tl.program_id(0) == 0)
