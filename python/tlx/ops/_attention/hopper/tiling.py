"""How both passes' plans cut tensors into tiles."""

from __future__ import annotations

from typing import Any

import torch
from triton.tools.ragged_tma import create_ragged_descriptor
from triton.tools.tensor_descriptor import TensorDescriptor

from tlx.ops._attention.options import Options
from tlx.ops._attention.tile_scheduler import TileScheduler
from tlx.ops._attention.varlen import list_owners
from tlx.ops._runtime.plan import Plan, TensorSpec


def tiles_of(spec: TensorSpec, options: Options, rows: int, columns: int) -> TensorDescriptor:
    """A descriptor whose tiles stop at the end of their sequence."""
    if options.cu_seqlens_q is None:
        return spec.tiles(rows, columns)
    packed = spec.view(spec.shape[1:], spec.strides[1:])
    return create_ragged_descriptor(packed, [1, int(rows), int(columns)], ragged_dim=1)


def schedule(
    plan: Plan, options: Options, offsets: Any, block: int, *results: TensorSpec, lse: Any = None
) -> TileScheduler:
    """Cut `results` into tiles of `block` positions, and fill the rows that no tile will write."""
    batch, heads, length, dim = results[0].shape
    tiles, owners = -(-length // block), None
    if offsets is not None:
        sequences = offsets.shape[0] - 1
        tiles = length // block + sequences
        owners = plan.buffer((tiles,), torch.int32)
        planes = [(t, heads, dim) if t.is_contiguous() else (t, 1, heads * dim) for t in results]
        grid, sizes = (max(sequences, 4 * plan.sms),), (sequences, length, tiles, tuple(planes))
        plan.launch(list_owners, grid, owners, offsets, *sizes, lse, heads, BLOCK=block)
    # Two waves of tiles balance, as one goes forwards and one backwards. More would push the
    # section's operands out of L2.
    section = min(max(1, round(2 * plan.sms / tiles)), batch * heads)
    packing = owners, options.cu_seqlens_q, options.cu_seqlens_k
    return TileScheduler(*packing, batch * heads, heads, tiles, section)
