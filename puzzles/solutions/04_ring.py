"""Each slot is puzzle 3 by itself, with the lap in place of the item."""

import tlx
import triton
import triton.language as tl


@triton.jit
def make_barriers(STAGES: tl.constexpr) -> tl.tuple:
    full = tlx.alloc_barriers(STAGES)
    empty = tlx.alloc_barriers(STAGES, arrive_count=2)
    return full, empty


@triton.jit
def put(
    x: tl.tensor_descriptor,
    item: tl.tensor,
    tiles: tlx.buffered_tensor,
    full: tlx.mbarrier,
    empty: tlx.mbarrier,
    STAGES: tl.constexpr,
) -> None:
    slot, lap = item % STAGES, item // STAGES
    tlx.barrier_wait(empty[slot], (lap & 1) ^ 1)
    tlx.barrier_expect_bytes(full[slot], tiles.shape[0] * tiles.shape[1] * tlx.size_of(x.dtype))
    tlx.async_descriptor_load(x, tiles[slot], [item * tiles.shape[0], 0], full[slot])


@triton.jit
def take(
    item: tl.tensor,
    tiles: tlx.buffered_tensor,
    full: tlx.mbarrier,
    empty: tlx.mbarrier,
    STAGES: tl.constexpr,
) -> tl.tensor:
    slot, lap = item % STAGES, item // STAGES
    tlx.barrier_wait(full[slot], lap & 1)
    values = tlx.local_load(tiles[slot])
    tlx.barrier_arrive(empty[slot])
    return values
