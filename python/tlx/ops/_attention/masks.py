"""Which blocks a tile visits, and the band of keys that a query sees: window, chunk and alignment.

`q_start` and `k_start` are a block's first query and key, counted in their sequence. A query's
position is the key that it is aligned to, which may be negative. Scores are [query, key], unless
they are called transposed. Blocks are counted by an index, which `block_at` makes their number.
"""

from typing import Any

import triton
import triton.language as tl

from tlx.ops._attention.params import Broadcast, Params, Site, WorkTile

_NEVER = tl.constexpr(2**30)  # A column that no block reaches.


@triton.jit
def address(tensor: Broadcast, indices: tl.tuple) -> tl.tensor:
    """Pointers to the elements at `indices`, which may leave out the last dimensions."""
    pointer = tensor.base
    for dim in tl.static_range(len(indices)):
        if tensor.VARIES.held[dim]:
            pointer += tl.cast(indices[dim], tl.int64) * tensor.strides[dim]
    return pointer


@triton.constexpr_function
def has_whole_columns(granule: Any, columns: int) -> bool:
    """Whether no block of so many columns passes the sequence's end, by `Hooks.granule`."""
    return granule is not None and granule.held.value % columns == 0


@triton.jit
def queries_and_keys(block: tl.tensor, site: Site, TRANSPOSED: tl.constexpr) -> tl.tuple:
    """Of each element of `block`, to which they broadcast."""
    if TRANSPOSED:
        query = site.q_start + tl.arange(0, block.shape[1])[None, :]
        return query, site.k_start + tl.arange(0, block.shape[0])[:, None]
    else:
        query = queries_from(site.q_start, block.shape[0])[:, None]
        return query, site.k_start + tl.arange(0, block.shape[1])[None, :]


@triton.jit
def position_of(params: Params, tile: WorkTile, query: tl.tensor) -> tl.tensor:
    """The key that `query` is aligned to."""
    return query if params.hooks.bottom_right is None else query + (tile.k.length - tile.q.length)


@triton.jit
def queries_from(q_start: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    """A block's queries. Where its rows mix heads, `q_start` already lists them."""
    if len(tl.cast(q_start, tl.int32).shape) == 0:
        return q_start + tl.arange(0, COUNT)
    else:
        return q_start


@triton.jit
def _query_at(params: Params, tile: WorkTile, position: tl.tensor) -> tl.tensor:
    if params.hooks.bottom_right is not None:
        position -= tile.k.length - tile.q.length
    return position


@triton.jit
def _reach_back(params: Params, position: tl.tensor, before: tl.tensor) -> tl.tensor:
    """The first position that is at most `before` back, and in the same chunk."""
    chunk = params.hooks.chunk
    return position - (before if chunk is None else tl.minimum(before, position % chunk))


@triton.jit
def _reach_ahead(params: Params, position: tl.tensor, after: tl.tensor) -> tl.tensor:
    """The position after the last that is at most `after` ahead, and in the same chunk."""
    end, chunk = position + after + 1, params.hooks.chunk
    if chunk is not None:
        end = tl.minimum(end, tl.where(position < 0, 0, position - position % chunk + chunk))
    return end


@triton.jit
def key_range(params: Params, tile: WorkTile, BLOCK_M: tl.constexpr) -> tl.tuple:
    """Where the keys begin and end that any of a tile's queries sees."""
    begin, end, position = 0, tile.k.length, position_of(params, tile, tile.start)
    if params.left is not None:
        begin = tl.maximum(_reach_back(params, position, params.left), 0)
        if params.hooks.block_mask is not None:  # Steps from here must not straddle its blocks.
            begin -= begin % params.hooks.block_mask.KEYS.held
        if params.hooks.granule is not None:  # Nor the end.
            begin -= begin % params.hooks.granule.held
    if params.right is not None:
        end = tl.minimum(end, _reach_ahead(params, position + (BLOCK_M - 1), params.right))
    return begin, end


@triton.jit
def _list_of(params: Params, tile: WorkTile) -> tl.tensor:
    lists = params.hooks.block_lists
    return address(lists.lists, (tile.batch, tile.head, tile.start // lists.TILE.held))


@triton.jit
def block_at(params: Params, tile: WorkTile, index: tl.tensor) -> tl.tensor:
    """The number of the block that `tile` visits at `index`."""
    if params.hooks.block_lists is not None:
        index = tl.load(_list_of(params, tile) + 1 + index) >> 2
    return index


@triton.jit
def listed_state(params: Params, tile: WorkTile, index: tl.tensor) -> tl.tensor:
    """What `block_mask` says of the block at `index`. The lists must be `EXACT`."""
    return tl.load(_list_of(params, tile) + 1 + index) & 3


@triton.jit
def key_blocks(params: Params, tile: WorkTile, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr) -> Any:
    """The first and last indices of a tile's blocks. There is one, even if all of it is masked."""
    if params.hooks.block_lists is None:
        begin, end = key_range(params, tile, BLOCK_M)
        last = tl.where(tile.start < tile.q.length, tl.maximum(end - 1, 0) // BLOCK_N, 0)
        return tl.minimum(begin // BLOCK_N, last), last
    else:
        return tile.start * 0, tl.load(_list_of(params, tile)) - 1


@triton.jit
def query_blocks(
    params: Params, tile: WorkTile, k_start: tl.tensor, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr
) -> tl.tuple:
    """Likewise, of the queries that see any key of the block from `k_start`."""
    if params.hooks.block_lists is None:
        begin, end = 0, tile.q.length
        if params.right is not None:
            begin = _query_at(params, tile, _reach_back(params, k_start, params.right))
            begin = tl.maximum(begin, 0)
        if params.left is not None:
            stop = _reach_ahead(params, k_start + (BLOCK_N - 1), params.left)
            end = tl.minimum(end, _query_at(params, tile, stop))
        last = tl.where(k_start < tile.k.length, tl.maximum(end - 1, 0) // BLOCK_M, 0)
        return tl.minimum(begin // BLOCK_M, last), last
    else:
        return tile.start * 0, tl.load(_list_of(params, tile)) - 1


@triton.jit
def unmasked_blocks(
    params: Params,
    tile: WorkTile,
    q_start: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    BLOCK: tl.tuple,
    CUTS_SEVERAL: tl.constexpr,
) -> tl.tuple:
    """Which of the blocks of shape `BLOCK` need no `apply_mask`: from `low` up to `high`.

    The last block never counts. Unless `CUTS_SEVERAL`, the band's right edge cuts no other. To
    listed blocks `features.modify_scores` applies the band.
    """
    low, high, position = first, last, position_of(params, tile, q_start)
    if params.hooks.block_lists is None:
        if CUTS_SEVERAL:
            whole = _reach_ahead(params, position, params.right) // BLOCK[1]
            high = tl.maximum(tl.minimum(whole, high), low)
        if params.left is not None:
            inside = tl.cdiv(_reach_back(params, position + (BLOCK[0] - 1), params.left), BLOCK[1])
            low = tl.minimum(tl.maximum(inside, low), high)
    return low, high


@triton.jit
def needs_mask(
    params: Params, tile: WorkTile, q_start: tl.tensor, k_start: tl.tensor, BLOCK: tl.tuple
) -> tl.tensor:
    """Whether the band or the keys' end cuts a block of `BLOCK` (queries, keys)."""
    cut, position = k_start + BLOCK[1] > tile.k.length, position_of(params, tile, q_start)
    if params.right is not None:
        cut |= k_start + BLOCK[1] > _reach_ahead(params, position, params.right)
    if params.left is not None:
        cut |= _reach_back(params, position + (BLOCK[0] - 1), params.left) > k_start
    return cut


@triton.jit
def _keep_band(scores: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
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
def apply_mask(
    scores: tl.tensor, params: Params, tile: WorkTile, q_start: tl.tensor, k_start: tl.tensor
) -> tl.tensor:
    """`scores`, with -inf outside the band and past the keys' end."""
    position = queries_from(position_of(params, tile, q_start), scores.shape[0])
    low = None if params.left is None else _reach_back(params, position, params.left) - k_start
    high = tl.full([scores.shape[0]], tile.k.length - k_start, tl.int32)
    if params.right is not None:
        high = tl.minimum(high, _reach_ahead(params, position, params.right) - k_start)
    return _keep_band(scores, low, high)


@triton.jit
def apply_mask_transposed(
    scores: tl.tensor, params: Params, tile: WorkTile, q_start: tl.tensor, k_start: tl.tensor
) -> tl.tensor:
    """As `apply_mask`, for [key, query]."""
    left, right, position = params.left, params.right, position_of(params, tile, q_start)
    key = k_start + tl.arange(0, scores.shape[0])
    high = None if left is None else _reach_ahead(params, key, left) - position
    if right is None:  # Comparisons of columns with a constant bound would each hold a predicate.
        return _keep_band(tl.where(key[:, None] < tile.k.length, scores, float("-inf")), None, high)
    else:
        low = _reach_back(params, key, right) - position
        return _keep_band(scores, tl.where(key < tile.k.length, low, _NEVER), high)
