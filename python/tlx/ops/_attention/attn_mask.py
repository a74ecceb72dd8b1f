"""Reads blocks of `attn_mask`, and adds to its gradient. Each thread takes its own elements."""

from typing import Any

import triton
import triton.language as tl

from tlx.ops._attention import masks
from tlx.ops._attention.params import Broadcast, Site
from tlx.ops._runtime.direct import add_directly, load_directly


@triton.constexpr_function
def _integer(bits: int) -> tl.dtype:
    return tl.dtype(f"uint{bits}")


@triton.jit
def _elements(
    tensor: Broadcast, site: Site, block: tl.tensor, TRANSPOSED: tl.constexpr, RUN: tl.constexpr = 1
) -> Any:
    """Pointers to the first of each `RUN` columns, and whether it is there. Rows are clamped."""
    tile, columns = site.tile, tl.arange(0, block.shape[1])[None, :]
    query, key = masks.queries_and_keys(block, site, TRANSPOSED)
    if TRANSPOSED:
        at = (tile.batch, site.head, 0, tl.minimum(key, tile.k.length - 1))
        start, length = site.q_start, tile.q.length
    else:
        at = (tile.batch, site.head, tl.minimum(query, tile.q.length - 1), site.k_start)
        start, length = site.k_start, tile.k.length
    pointers = masks.address(tensor, at)
    DIM: tl.constexpr = 2 if TRANSPOSED else 3
    inside = tl.full([1, 1], 1, tl.int1)
    if tensor.VARIES.held[DIM]:
        # As in `masks`: with a thread's own bits apart, each of its columns is a constant.
        own, constant, stride = columns & 6, columns & (~6 & -RUN), tensor.strides[DIM]
        pointers += own.to(tl.int64) * stride
        # Products that did not change from block to block would each hold two registers.
        pointers += (start + constant if TRANSPOSED else constant).to(tl.int64) * stride
        if not masks.has_whole_columns(site.params.hooks.granule, block.shape[1]):
            inside = constant < length - start - own
    return pointers + tl.zeros([1, 1], tl.int32), inside


@triton.jit
def load_block(scores: tl.tensor, site: Site, TRANSPOSED: tl.constexpr) -> tl.tensor:
    """What `attn_mask` has for `scores`, to which it broadcasts."""
    mask = site.params.hooks.attn_mask
    if TRANSPOSED or not mask.IN_PAIRS.held:
        return load_directly(*_elements(mask, site, scores, TRANSPOSED))
    else:  # A thread holds both of a pair, and ptxas merges their equal loads.
        TYPE: tl.constexpr = mask.base.dtype.element_ty
        BITS: tl.constexpr = max(TYPE.primitive_bitwidth, 8)
        pointers, inside = _elements(mask, site, scores, False, 2)
        pairs = load_directly(pointers.to(tl.pointer_type(_integer(2 * BITS))), inside)
        shift = (tl.arange(0, scores.shape[1])[None, :] & 1) * BITS
        bits = (pairs >> shift.to(pairs.dtype)).to(_integer(BITS))
        return bits.to(TYPE, bitcast=True) if TYPE.is_floating() else bits


@triton.jit
def add_to_gradient(ds: tl.tensor, site: Site, TRANSPOSED: tl.constexpr) -> None:
    """Add a block to `attn_mask_grad`, which has a column for each key."""
    grad, tile = site.params.hooks.attn_mask_grad, site.tile
    query, key = masks.queries_and_keys(ds, site, TRANSPOSED)
    # Zeros go to the sequence's last query and key, as a masked addition would be a branch.
    ds = tl.where((query < tile.q.length) & (key < tile.k.length), ds, 0.0)
    at = tl.minimum(query, tile.q.length - 1), tl.minimum(key, tile.k.length - 1)
    pointers = masks.address(grad, (tile.batch, site.head, at[0], at[1]))
    if grad.VARIES.held[2]:
        add_directly(pointers, ds)
    else:
        tl.atomic_add(pointers, tl.sum(ds, 1 if TRANSPOSED else 0, True), sem="relaxed")
