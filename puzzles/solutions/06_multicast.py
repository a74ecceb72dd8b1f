"""Each CTA sends half a tile and expects a whole one, and tells both CTAs when it has read it."""

import tlx
import triton
import triton.language as tl


@triton.jit
def fetch(
    x: tl.tensor_descriptor,
    item: tl.tensor,
    tile: tlx.buffered_tensor,
    full: tlx.mbarrier,
    empty: tlx.mbarrier,
) -> None:
    ROWS: tl.constexpr = tile.shape[0]
    first = tlx.cluster_cta_rank() * (ROWS // 2)
    half = tlx.local_slice(tile, [first, 0], x.block_shape)
    tlx.barrier_wait(empty, (item & 1) ^ 1)
    tlx.barrier_expect_bytes(full, ROWS * tile.shape[1] * tlx.size_of(tile.dtype))
    tlx.async_descriptor_load(x, half, [item * ROWS + first, 0], full, multicast_targets=[0, 1])
    tlx.barrier_wait(full, item & 1)


@triton.jit
def release(empty: tlx.mbarrier) -> None:
    for rank in tl.static_range(2):
        tlx.barrier_arrive(empty, remote_cta_rank=rank)


@triton.jit
def leave() -> None:
    tlx.cluster_barrier()
