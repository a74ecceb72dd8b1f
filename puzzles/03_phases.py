"""Puzzle 3: phases.

A producer passes many tiles to a consumer through one buffer. That takes a barrier in each
direction: `full` says that a tile has landed, and `empty` that it has been read.

A barrier starts over after each phase, and a wait names its phase by parity: 0, 1, 0, 1, ...
A fresh barrier acts as if a phase of parity 1 had just ended.

Write both sides, for tile number `item`, which starts at row `item * ROWS` of `x`.
"""

import tlx
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

ROWS, COLUMNS = tl.constexpr(16), tl.constexpr(32)


def reference(x: torch.Tensor) -> torch.Tensor:
    return sum(x.split(ROWS.value))


@triton.jit
def put(
    x: tl.tensor_descriptor,
    item: tl.tensor,
    tile: tlx.buffered_tensor,
    full: tlx.mbarrier,
    empty: tlx.mbarrier,
) -> None:
    ...  # When the buffer is free, start loading into it.
    return


@triton.jit
def take(
    item: tl.tensor, tile: tlx.buffered_tensor, full: tlx.mbarrier, empty: tlx.mbarrier
) -> tl.tensor:
    ...
    values = tlx.local_load(tile)
    ...
    return values


@triton.jit
def kernel(x: tl.tensor_descriptor, out: tl.tensor_descriptor, items: tl.int32) -> None:
    tile = tlx.local_alloc((ROWS, COLUMNS), tl.float32, 1)
    full = tlx.alloc_barriers(1)
    empty = tlx.alloc_barriers(1)
    with tlx.async_tasks():
        with tlx.async_task(num_warps=1):
            for item in range(items):
                put(x, item, tile[0], full[0], empty[0])
        with tlx.async_task("default"):
            total = tl.zeros((ROWS, COLUMNS), tl.float32)
            for item in range(items):
                total += take(item, tile[0], full[0], empty[0])
            out.store([0, 0], total)


def launch(x: torch.Tensor) -> torch.Tensor:
    out = torch.zeros(ROWS.value, COLUMNS.value)
    descs = [TensorDescriptor.from_tensor(each, list(out.shape)) for each in (x, out)]
    kernel[(1,)](*descs, len(x) // len(out))
    return out


def make_inputs(items: int) -> list[torch.Tensor]:
    return [torch.randn(items * ROWS.value, COLUMNS.value)]


if __name__ == "__main__":
    from _grader import grade

    grade(3, launch, reference, sizes=[1, 2, 5])
