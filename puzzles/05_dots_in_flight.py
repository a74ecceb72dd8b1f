"""Puzzle 5: keep the tensor cores busy.

`tlx.pipe` is the ring that you have just written. The producer here fills one with tiles of `a`
and `b`. Write the consumer of a matrix product.

A dot, like a load, has only started when its call returns, and it reads its buffers until it
finishes. Start each dot before the last has finished, and give every slot back as early as you can.

    a, b = operands.wait(item)
    operands.release(item, pred=condition)
    acc = tlx.async_dot(a, b, acc)          The next dot may take `acc` while it is in flight.
    acc = tlx.async_dot_wait(n, acc)        Block until at most n dots are in flight.
"""

import tlx
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

BLOCK = tl.constexpr(64)


def reference(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a @ b


@triton.jit
def multiply(operands: tlx.Pipe, items: tl.tensor, acc: tl.tensor) -> tl.tensor:
    ...  # Add the product of each item's two tiles to `acc`.
    return acc


@triton.jit
def kernel(
    a: tl.tensor_descriptor, b: tl.tensor_descriptor, out: tl.tensor_descriptor, items: tl.int32
) -> None:
    operands = tlx.pipe(3, a, b)
    with tlx.async_tasks():
        with tlx.async_task(num_warps=1):
            for item in range(items):
                operands.load(item, (a, [0, item * BLOCK]), (b, [item * BLOCK, 0]))
        with tlx.async_task("default"):
            out.store([0, 0], multiply(operands, items, tl.zeros((BLOCK, BLOCK), tl.float32)))


def launch(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    out = torch.zeros(BLOCK.value, BLOCK.value)
    descs = [TensorDescriptor.from_tensor(x, list(out.shape)) for x in (a, b, out)]
    kernel[(1,)](*descs, len(b) // len(out))
    return out


def make_inputs(items: int) -> list[torch.Tensor]:
    depth = items * BLOCK.value
    return [torch.randn(BLOCK.value, depth).half(), torch.randn(depth, BLOCK.value).half()]


if __name__ == "__main__":
    from _grader import grade

    grade(5, launch, reference, sizes=[1, 2, 7])
