"""Tile n ends phase n of both barriers. The producer waits for phase n - 1 of `empty`."""

import tlx
import triton
import triton.language as tl


@triton.jit
def put(
    x: tl.tensor_descriptor,
    item: tl.tensor,
    tile: tlx.buffered_tensor,
    full: tlx.mbarrier,
    empty: tlx.mbarrier,
) -> None:
    tlx.barrier_wait(empty, (item & 1) ^ 1)
    tlx.barrier_expect_bytes(full, tile.shape[0] * tile.shape[1] * tlx.size_of(tile.dtype))
    tlx.async_descriptor_load(x, tile, [item * tile.shape[0], 0], full)


@triton.jit
def take(
    item: tl.tensor, tile: tlx.buffered_tensor, full: tlx.mbarrier, empty: tlx.mbarrier
) -> tl.tensor:
    tlx.barrier_wait(full, item & 1)
    values = tlx.local_load(tile)
    tlx.barrier_arrive(empty)
    return values
