"""How both passes' plans cut tensors into tiles."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from triton.tools.ragged_tma import create_ragged_descriptor
from triton.tools.tensor_descriptor import TensorDescriptor

from tlx.ops._attention.options import Options
from tlx.ops._attention.varlen import list_owners
from tlx.ops._attention.work_queue import ENTRY, SORTED, list_work
from tlx.ops._runtime.plan import Plan, TensorSpec
from tlx.ops._runtime.symbolic import choice


def tiles_of(spec: TensorSpec, options: Options, rows: int, columns: int) -> TensorDescriptor:
    """A descriptor whose tiles stop at the end of their sequence."""
    if options.cu_seqlens_q is None:
        return spec.tiles(rows, columns)
    packed = spec.view(spec.shape[1:], spec.strides[1:])
    return create_ragged_descriptor(packed, [1, int(rows), int(columns)], ragged_dim=1)


def _planes(results: tuple[TensorSpec, ...]) -> tuple[Any, ...]:
    """A packed batch's dense results, as `fill_results` takes them."""
    sides = [(t, t.shape[1], t.shape[3]) for t in results]
    return tuple((t, n, dim) if t.is_contiguous() else (t, 1, n * dim) for t, n, dim in sides)


def _section(ctas: int, tiles: int, batch_heads: int) -> int:
    # Two waves of tiles balance, as one goes forwards and one backwards. More would push the
    # section's operands out of L2.
    return min(max(1, round(2 * ctas / tiles)), batch_heads)


def busiest_share(ctas: int, tiles: int, batch_heads: int, reach: int, section: int) -> float:
    """The busiest CTA's work over the mean, in `tile_scheduler`'s order under a causal window.

    The window is `reach` tiles long.
    """
    number = np.arange(batch_heads * tiles)
    first_head = number // (section * tiles) * section
    tile = (number - first_head * tiles) // np.minimum(section, batch_heads - first_head)
    tile = np.where((batch_heads - 1 - first_head) // section % 2, tile, tiles - 1 - tile)
    cta = np.where(number // ctas % 2, ctas - 1 - number % ctas, number % ctas)
    work = np.bincount(cta, np.minimum(tile, reach) + 1.5)
    return float(work.max() / work.mean())


@choice
def section_under_window(ctas: int, tiles: int, batch_heads: int, reach: int) -> int:
    """A window leaves few short tiles, which the usual section may give to the same CTAs each time.

    It also needs less of each head in L2, so a section may be larger if that evens out the work.
    """
    usual = _section(ctas, tiles, batch_heads)
    sizes = {min(max(1, usual * halves // 2), batch_heads) for halves in range(7)}

    def cost(section: int) -> float:
        crowding = 1 + 0.01 * abs(section / usual - 1)
        return busiest_share(ctas, tiles, batch_heads, reach, section) * crowding

    return min(sorted(sizes), key=cost)


@choice
def _ctas_out_of_step(sms: int, tiles: int, batch_heads: int) -> int:
    """If each head's last tile is ragged: CTAs that take turns at those, in as few waves."""
    count = batch_heads * tiles
    fewest = -(-count // -(-count // sms))
    return next((ctas for ctas in range(sms, fewest - 1, -1) if math.gcd(ctas, tiles) == 1), sms)


def list_tiles(
    plan: Plan,
    options: Options,
    heads: int,
    block: int,
    lengths: tuple[int, int],
    results: tuple[TensorSpec, ...] = (),
    lse: Any = None,
    of_keys: bool = False,
    **launch_options: Any,
) -> TensorSpec:
    """A packed batch's list of tiles. The arguments are as for `queue_work`."""
    sequences = options.cu_seqlens_q.shape[0] - 1
    tiles = lengths[of_keys] // block + sequences
    work = plan.buffer((1 + heads * tiles, ENTRY.value), torch.int32)
    plan.launch(
        list_work,
        (max(min(sequences, SORTED.value), plan.sms),),
        *(work, options.cu_seqlens_q, options.cu_seqlens_k, sequences, *lengths),
        *(heads, tiles, plan.sms, _planes(results), lse, lse and results[0].shape[1]),
        BLOCK=block,
        OF_KEYS=of_keys,
        **launch_options,
    )
    return work


def queue_work(
    plan: Plan,
    options: Options,
    tile: tuple[int, int],
    lengths: tuple[int, int],
    *results: TensorSpec,
    lse: Any = None,
    of_keys: bool = False,
    splits: int = 1,
) -> dict[str, Any]:
    """The grid and keywords of a kernel with a `WorkQueue`, whose tiles are (heads, positions).

    `lengths` are those of q and k. Rows of `results` and `lse` that no tile will write are filled.
    Each head counts as `splits`.
    """
    batch, all_heads, length, _ = results[0].shape
    heads, block, ctas = all_heads // tile[0] * splits, tile[1], plan.sms
    if options.cu_seqlens_q is None:
        tiles, work = -(-length // block), None
        if not of_keys and options.right is None and length % block:
            ctas = _ctas_out_of_step(ctas, tiles, batch * heads)
        if of_keys or options.left is None or options.right is None or options.left >= length:
            section = _section(ctas, tiles, batch * heads)
        else:
            section = section_under_window(ctas, tiles, batch * heads, -(-options.left // block))
    else:
        work = list_tiles(plan, options, heads, block, lengths, results, lse, of_keys)
        tiles, section = length // block + options.cu_seqlens_q.shape[0] - 1, 1
    return {
        "grid": (min(batch * heads * tiles, ctas),),
        "work": work,
        "batch_heads": batch * heads,
        "heads": heads,
        "tiles": tiles,
        "section": section,
        "launch_pdl": work is not None,
    }


class Tiling(NamedTuple):
    """The tiles of each head, numbered as `varlen` says."""

    owners: Any  # Each tile's sequence. These two are None unless the batch is packed.
    offsets: Any
    heads: int
    tiles: int
    length: int


def number_tiles(plan: Plan, offsets: Any, block: int, result: TensorSpec) -> Tiling:
    """Cut `result` into tiles of `block` positions, and zero the rows of no sequence."""
    _, heads, length, _ = result.shape
    if offsets is None:
        return Tiling(None, None, heads, -(-length // block), length)
    sequences = offsets.shape[0] - 1
    tiles = length // block + sequences
    owners = plan.buffer((tiles,), torch.int32)
    sizes = sequences, length, tiles, _planes((result,))
    plan.launch(
        list_owners,
        (max(sequences, plan.sms),),
        owners,
        offsets,
        *sizes,
        None,
        heads,
        BLOCK=block,
        launch_pdl=True,
    )
    return Tiling(owners, offsets, heads, tiles, length)
