"""A TMA pipeline: loading the next tiles while this one is being used.

The Tensor Memory Accelerator (TMA) copies a tile between global and shared memory while the warps
do something else. An mbarrier tells when a load has landed:

1. `barrier_expect_bytes` arrives on the barrier, and makes it also wait for that many bytes.
2. `async_descriptor_load` starts the copy, which reports its bytes to the barrier.
3. `barrier_wait` blocks until both have happened. That ends one *phase* of the barrier.

A barrier is used again and again, so a wait names the phase that it means, by its parity: the
n-th phase, from 0, is awaited with `n & 1`.

The kernel sums the rows of a matrix. It keeps a ring of `STAGES` buffers, each with its barrier.
"""

import tlx
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def start_load(x_desc, buffers, full, step, steps, STAGES: tl.constexpr):
    ROWS: tl.constexpr = x_desc.block_shape[0]
    COLUMNS: tl.constexpr = x_desc.block_shape[1]
    slot, at = step % STAGES, [tl.program_id(0) * ROWS, step * COLUMNS]
    if step < steps:
        tlx.barrier_expect_bytes(full[slot], ROWS * COLUMNS * tlx.size_of(x_desc.dtype))
        tlx.async_descriptor_load(x_desc, buffers[slot], at, full[slot])


@triton.jit
def row_sums_kernel(x_desc, out, M, N, STAGES: tl.constexpr):
    ROWS: tl.constexpr = x_desc.block_shape[0]
    buffers = tlx.local_alloc(x_desc.block_shape, x_desc.dtype, STAGES)
    full = tlx.alloc_barriers(STAGES)
    steps = tl.cdiv(N, x_desc.block_shape[1])

    for step in range(STAGES):
        start_load(x_desc, buffers, full, step, steps, STAGES)
    total = tl.zeros([ROWS], tl.float32)
    for step in range(steps):
        slot = step % STAGES
        tlx.barrier_wait(full[slot], step // STAGES & 1)
        # TMA fills what lies outside the matrix with zeros, so there is no mask.
        total += tl.sum(tlx.local_load(buffers[slot]).to(tl.float32), axis=1)
        start_load(x_desc, buffers, full, step + STAGES, steps, STAGES)

    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    tl.store(out + rows, total, rows < M)


def row_sums(x):
    """The sum of each row of `x`, in fp32."""
    M, N = x.shape
    out = torch.empty(M, device=x.device)
    x_desc = TensorDescriptor.from_tensor(x, [32, 128])
    row_sums_kernel[(triton.cdiv(M, 32),)](x_desc, out, M, N, STAGES=3)
    return out


def check(device):
    torch.manual_seed(0)
    x = torch.randn(100, 1000).half().to(device)
    out = row_sums(x)
    torch.testing.assert_close(out, x.float().sum(1), atol=1e-4, rtol=1e-5)
    return out


if __name__ == "__main__":
    from _runner import run

    run(check)
