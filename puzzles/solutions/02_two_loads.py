"""One phase covers both loads, so it expects the sum of their bytes."""

import tlx
import triton
import triton.language as tl


@triton.jit
def fetch(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    row: tl.tensor,
    a_tile: tlx.buffered_tensor,
    b_tile: tlx.buffered_tensor,
    landed: tlx.mbarrier,
) -> None:
    ELEMENTS: tl.constexpr = a_tile.shape[0] * a_tile.shape[1]
    tlx.barrier_expect_bytes(landed, ELEMENTS * (tlx.size_of(a.dtype) + tlx.size_of(b.dtype)))
    tlx.async_descriptor_load(a, a_tile, [row, 0], landed)
    tlx.async_descriptor_load(b, b_tile, [row, 0], landed)
    tlx.barrier_wait(landed, 0)
