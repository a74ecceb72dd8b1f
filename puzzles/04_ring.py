"""Puzzle 4: a ring.

With one buffer, the producer and the consumer only ever wait for each other. A ring of `STAGES`
buffers, each with its own two barriers, lets the loads run ahead of the work.

There are two consumers now, and both read every tile: one finds the largest value at each position,
and the other the smallest. Write the ring so that the producer can be `STAGES` tiles ahead.

    tiles[slot], full[slot]                     An index may be a runtime value.
    tlx.alloc_barriers(n, arrive_count=1)       A task's arrival counts once, whatever its warps.
"""

import tlx
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

STAGES, ROWS, COLUMNS = tl.constexpr(3), tl.constexpr(8), tl.constexpr(32)


def reference(x: torch.Tensor) -> torch.Tensor:
    tiles = torch.stack(x.split(ROWS.value))
    return torch.cat([tiles.amax(0), tiles.amin(0)])


@triton.jit
def make_barriers(STAGES: tl.constexpr) -> tl.tuple:
    ...  # Are these the right counts?
    full = tlx.alloc_barriers(STAGES, arrive_count=1)
    empty = tlx.alloc_barriers(STAGES, arrive_count=1)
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
    ...  # Start loading the tile at row item * ROWS.
    return


@triton.jit
def take(
    item: tl.tensor,
    tiles: tlx.buffered_tensor,
    full: tlx.mbarrier,
    empty: tlx.mbarrier,
    STAGES: tl.constexpr,
) -> tl.tensor:
    ...  # Read this item's slot, not slot 0.
    return tlx.local_load(tiles[0])


@triton.jit
def kernel(x: tl.tensor_descriptor, out: tl.tensor_descriptor, items: tl.int32) -> None:
    tiles = tlx.local_alloc((ROWS, COLUMNS), tl.float32, STAGES)
    full, empty = make_barriers(STAGES)
    with tlx.async_tasks():
        with tlx.async_task("default"):
            for item in range(items):
                put(x, item, tiles, full, empty, STAGES)
        with tlx.async_task(num_warps=2, replicate=2):
            me: tl.constexpr = tlx.async_task_replica_id()
            sign: tl.constexpr = 1 - 2 * me
            best = tl.full((ROWS, COLUMNS), float("-inf"), tl.float32)
            for item in range(items):
                best = tl.maximum(best, sign * take(item, tiles, full, empty, STAGES))
            out.store([me * ROWS, 0], sign * best)


def launch(x: torch.Tensor) -> torch.Tensor:
    out, block = torch.zeros(2 * ROWS.value, COLUMNS.value), [ROWS.value, COLUMNS.value]
    x_desc, out_desc = (TensorDescriptor.from_tensor(each, block) for each in (x, out))
    kernel[(1,)](x_desc, out_desc, len(x) // ROWS.value)
    return out


def make_inputs(items: int) -> list[torch.Tensor]:
    return [torch.randn(items * ROWS.value, COLUMNS.value)]


if __name__ == "__main__":
    from _grader import grade

    grade(4, launch, reference, sizes=[1, 3, 8])
