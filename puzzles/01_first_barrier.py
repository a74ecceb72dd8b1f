"""Puzzle 1: a first barrier.

Two tasks run at the same time. A worker squares some numbers and puts them in `mailbox`, a buffer
in shared memory; the default task takes them out. Nothing yet stops it from looking too early.

Make the receiver wait for the sender, with the barrier `ready`.

    tlx.barrier_arrive(barrier)          Signal. One arrival ends the barrier's first phase.
    tlx.barrier_wait(barrier, parity)    Block until that phase has ended. The first has parity 0.
"""

import tlx
import torch
import triton
import triton.language as tl


def reference(x: torch.Tensor) -> torch.Tensor:
    return x * x


@triton.jit
def send(values: tl.tensor, mailbox: tlx.buffered_tensor, ready: tlx.mbarrier) -> None:
    tlx.local_store(mailbox, values)
    ...  # Say that they are there.


@triton.jit
def receive(mailbox: tlx.buffered_tensor, ready: tlx.mbarrier) -> tl.tensor:
    ...  # Wait until they are there.
    return tlx.local_load(mailbox)


@triton.jit
def kernel(x: tl.tensor, out: tl.tensor, SIZE: tl.constexpr) -> None:
    mailbox = tlx.local_alloc((SIZE,), tl.float32, 1)
    ready = tlx.alloc_barriers(1)
    with tlx.async_tasks():
        with tlx.async_task("default"):
            tl.store(out + tl.arange(0, SIZE), receive(mailbox[0], ready[0]))
        with tlx.async_task(num_warps=1):
            values = tl.load(x + tl.arange(0, SIZE))
            send(values * values, mailbox[0], ready[0])


def launch(x: torch.Tensor) -> torch.Tensor:
    out = torch.zeros_like(x)
    kernel[(1,)](x, out, len(x))
    return out


def make_inputs(size: int) -> list[torch.Tensor]:
    return [torch.randn(size)]


if __name__ == "__main__":
    from _grader import grade

    grade(1, launch, reference, sizes=[32, 256])
