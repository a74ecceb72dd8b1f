"""Two vector additions in two tasks.

An ordinary Triton kernel runs one program on all of a CTA's warps. `tlx.async_tasks` splits the
CTA: each `tlx.async_task` is ordinary Triton code on warps of its own, and they run at the same
time. The default task takes the launch's `num_warps`; every other task, a worker, adds more.

A worker may use scalars and pointers from outside, but no tensors, because those live in other
warps' registers. No value leaves a task, and the region ends when all of its tasks have.
"""

import tlx
import torch
import triton
import triton.language as tl


@triton.jit
def add_block(x, y, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    tl.store(out + offsets, tl.load(x + offsets, mask) + tl.load(y + offsets, mask), mask)


@triton.jit
def add_twice_kernel(x, y, xy, a, b, ab, n, BLOCK: tl.constexpr):
    with tlx.async_tasks():
        with tlx.async_task("default"):
            add_block(x, y, xy, n, BLOCK)
        with tlx.async_task(num_warps=2):
            add_block(a, b, ab, n, BLOCK)


def add_twice(x, y, a, b):
    """`x + y` and `a + b`, for vectors of one length."""
    xy, ab, n = torch.empty_like(x), torch.empty_like(a), x.numel()
    add_twice_kernel[(triton.cdiv(n, 1024),)](x, y, xy, a, b, ab, n, BLOCK=1024, num_warps=4)
    return xy, ab


def check(device):
    torch.manual_seed(0)
    x, y, a, b = torch.randn(4, 5000).to(device)
    out = torch.stack(add_twice(x, y, a, b))
    torch.testing.assert_close(out, torch.stack([x + y, a + b]))
    return out


if __name__ == "__main__":
    from _runner import run

    run(check)
