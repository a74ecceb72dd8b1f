"""What the portable kernels share: a CTA's tile, blocks of rows by pointers, and their scores."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tlx.ops._attention import features, masks
from tlx.ops._attention.params import Params, Span, WorkTile
from tlx.ops._attention.varlen import fill_unowned, first_tile, owned_rows, span, tile_start

# For `do_not_specialize`: one compiled kernel serves every size.
SIZES = ("heads", "tiles", "sequences", *Params._fields)


class Rows(NamedTuple):
    """A tensor [batch, head, position, dim], whose rows start at multiples of 16 bytes."""

    base: Any
    batch_stride: Any
    head_stride: Any
    stride: Any
    DIM: Any


class Packing(NamedTuple):
    """The offsets are None unless the batch is packed."""

    cu_seqlens_q: tl.tensor
    cu_seqlens_k: tl.tensor
    sequences: tl.tensor


@triton.constexpr_function
def padded(dim: Any) -> int:
    """The width of a block in registers."""
    return max(16, triton.next_power_of_2(int(dim)))


@triton.jit
def _owner(offsets: tl.tensor, sequences: tl.tensor, number: tl.tensor, BLOCK: tl.constexpr) -> Any:
    """The last sequence whose first tile is not after the tile `number`, by bisection."""
    low, high = number * 0, sequences
    while high - low > 1:
        middle = (low + high) // 2
        begun = first_tile(tl.load(offsets + middle), middle, BLOCK) <= number
        low, high = tl.where(begun, middle, low), tl.where(begun, high, middle)
    return low


@triton.jit
def own_tile(
    params: Params,
    packing: Packing,
    heads: tl.tensor,
    tiles: tl.tensor,
    BLOCK: tl.constexpr,
    OF_KEYS: tl.constexpr = False,
) -> WorkTile:
    """This CTA's tile of queries or keys. Those that are longest under a mask start first."""
    head, number = tl.program_id(0) // tiles, tl.program_id(0) % tiles
    number = number if OF_KEYS else tiles - 1 - number
    offsets, sequence = packing.cu_seqlens_k if OF_KEYS else packing.cu_seqlens_q, number * 0
    if offsets is not None:
        sequence = _owner(offsets, packing.sequences, number, BLOCK)
    q = span(packing.cu_seqlens_q, sequence, params.seqlen_q)
    k = span(packing.cu_seqlens_k, sequence, params.seqlen_k)
    start = tile_start(offsets, number, sequence, k if OF_KEYS else q, BLOCK)
    return WorkTile(head // heads, head % heads, sequence, number, start, q, k)


@triton.jit
def _block(tensor: Rows, at: tl.tuple, rows: Span, start: tl.tensor, BLOCK: tl.constexpr) -> Any:
    batch, head = at
    DIM: tl.constexpr = tensor.DIM.held
    corner = batch.to(tl.int64) * tensor.batch_stride + head.to(tl.int64) * tensor.head_stride
    corner += (rows.begin + start).to(tl.int64) * tensor.stride
    own, columns = tl.arange(0, BLOCK)[:, None], tl.arange(0, padded(DIM))[None, :]
    starts = tl.multiple_of(tensor.base + corner + own.to(tl.int64) * tensor.stride, [16, 16])
    inside = own < rows.length - start
    return starts + columns, inside if padded(DIM) == DIM else inside & (columns < DIM)


@triton.jit
def load(tensor: Rows, at: tl.tuple, rows: Span, start: tl.tensor, BLOCK: tl.constexpr) -> Any:
    """`BLOCK` rows from `start` of a sequence, at (batch, head). Zeros pad them."""
    return tl.load(*_block(tensor, at, rows, start, BLOCK), 0.0)


@triton.jit
def store(tensor: Rows, at: tl.tuple, rows: Span, start: tl.tensor, block: tl.tensor) -> None:
    """The inverse of `load`."""
    pointers, inside = _block(tensor, at, rows, start, block.shape[0])
    tl.store(pointers, block.to(tensor.base.dtype.element_ty), inside)


@triton.jit
def zero_unowned(
    result: Rows, heads: tl.tensor, offsets: tl.tensor, sequences: tl.tensor, length: tl.tensor
) -> None:
    """Zero the rows of a packed batch that belong to no sequence."""
    if offsets is not None:
        planes = tl.maximum(heads * result.DIM.held // result.stride, 1)
        width = heads * result.DIM.held // planes
        fill_unowned(result.base, planes, width, owned_rows(offsets, sequences, length), 0.0)


@triton.jit
def scores_of(products: tl.tensor, site: features.Site, TRANSPOSED: tl.constexpr = False) -> Any:
    """`products` after the hooks and the band."""
    scores = features.modify_scores(products, site, TRANSPOSED)
    QUERIES: tl.constexpr = 1 if TRANSPOSED else 0
    block = (site.params, site.tile, site.q_start, site.k_start)
    if masks.needs_mask(*block, (scores.shape[QUERIES], scores.shape[1 - QUERIES])):
        if TRANSPOSED:
            scores = masks.apply_mask_transposed(scores, *block)
        else:
            scores = masks.apply_mask(scores, *block)
    return scores
