"""Puzzle 2: two loads at once.

TMA copies a tile from global to shared memory while the warps go on, and reports the bytes to a
barrier as they land. The barrier must be told how many to expect, and telling it is an arrival.

Each CTA adds a tile of `a` to a tile of `b`. Fetch both, with both in flight at the same time.

    tlx.barrier_expect_bytes(barrier, size)
    tlx.async_descriptor_load(desc, buffer, [row, column], barrier)
    tlx.size_of(buffer.dtype), buffer.shape
"""

import tlx
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

ROWS, COLUMNS = 16, 64


def reference(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a + b


@triton.jit
def fetch(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    row: tl.tensor,
    a_tile: tlx.buffered_tensor,
    b_tile: tlx.buffered_tensor,
    landed: tlx.mbarrier,
) -> None:
    ...  # Fill both buffers with the tiles at [row, 0], and return when they are there.
    return


@triton.jit
def kernel(a: tl.tensor_descriptor, b: tl.tensor_descriptor, out: tl.tensor_descriptor) -> None:
    a_tile = tlx.local_alloc(a.block_shape, a.dtype, 1)
    b_tile = tlx.local_alloc(b.block_shape, b.dtype, 1)
    landed = tlx.alloc_barriers(1)
    row = tl.program_id(0) * a.block_shape[0]
    fetch(a, b, row, a_tile[0], b_tile[0], landed[0])
    out.store([row, 0], tlx.local_load(a_tile[0]) + tlx.local_load(b_tile[0]))


def launch(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    out = torch.zeros_like(b)
    descs = [TensorDescriptor.from_tensor(x, [ROWS, COLUMNS]) for x in (a, b, out)]
    kernel[(len(a) // ROWS,)](*descs)
    return out


def make_inputs(tiles: int) -> list[torch.Tensor]:
    return [torch.randn(tiles * ROWS, COLUMNS).half(), torch.randn(tiles * ROWS, COLUMNS)]


if __name__ == "__main__":
    from _grader import grade

    grade(2, launch, reference, sizes=[1, 3])
