"""Puzzle 6: share the loads.

The two CTAs of a cluster need the same tiles of `x`, and weigh them differently. Let each fetch
half of every tile and multicast it to both, so that `x` is read once. The block of the descriptor
`x` is half a tile.

A multicast load lands at the same place in each CTA, and reports to each CTA's own barrier. So it
overwrites a buffer that the *other* CTA may still be reading. And no CTA may exit while the other
can still signal it.

    tlx.cluster_cta_rank()                                  0 or 1.
    tlx.local_slice(tile, [row, 0], [rows, columns])        A window of a buffer.
    tlx.async_descriptor_load(..., multicast_targets=[0, 1])
    tlx.barrier_arrive(barrier, remote_cta_rank=rank)       Your own rank is allowed.
    tlx.cluster_barrier()                                   Both CTAs meet. Too slow for each tile.
"""

import tlx
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

ROWS, COLUMNS = tl.constexpr(32), tl.constexpr(32)


def reference(x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return torch.einsum("ci,irk->crk", weights, torch.stack(x.split(ROWS.value))).flatten(0, 1)


@triton.jit
def fetch(
    x: tl.tensor_descriptor,
    item: tl.tensor,
    tile: tlx.buffered_tensor,
    full: tlx.mbarrier,
    empty: tlx.mbarrier,
) -> None:
    ...  # Return when `tile` holds the ROWS rows from item * ROWS.
    return


@triton.jit
def release(empty: tlx.mbarrier) -> None:
    ...  # This CTA has read the tile. Each `empty` expects two arrivals.
    return


@triton.jit
def leave() -> None:
    ...  # The last thing that a CTA does.
    return


@triton.jit
def kernel(
    x: tl.tensor_descriptor, weights: tl.tensor, out: tl.tensor_descriptor, items: tl.int32
) -> None:
    tile = tlx.local_alloc((ROWS, COLUMNS), tl.float32, 1)
    full = tlx.alloc_barriers(1)
    empty = tlx.alloc_barriers(1, arrive_count=2)
    rank, total = tlx.cluster_cta_rank(), tl.zeros((ROWS, COLUMNS), tl.float32)
    for item in range(items):
        fetch(x, item, tile[0], full[0], empty[0])
        values = tlx.local_load(tile[0])
        release(empty[0])
        total += values * tl.load(weights + rank * items + item)
    out.store([rank * ROWS, 0], total)
    leave()


def launch(x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    out = torch.zeros(2 * ROWS.value, COLUMNS.value)
    halves = TensorDescriptor.from_tensor(x, [ROWS.value // 2, COLUMNS.value])
    tiles = TensorDescriptor.from_tensor(out, [ROWS.value, COLUMNS.value])
    kernel[(2,)](halves, weights, tiles, weights.shape[1], ctas_per_cga=(2, 1, 1))
    return out


def make_inputs(items: int) -> list[torch.Tensor]:
    return [torch.randn(items * ROWS.value, COLUMNS.value), torch.randn(2, items)]


if __name__ == "__main__":
    from _grader import grade

    grade(6, launch, reference, sizes=[1, 2, 5])
