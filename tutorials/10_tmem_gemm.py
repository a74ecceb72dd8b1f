"""A GEMM on Blackwell, whose accumulator lives in tensor memory.

One thread starts a whole tile's product, so one warp is enough to multiply, and it never waits for
a dot. Instead the tensor cores signal barriers: `mBarriers` hands a slot back to the loader when
the dot has read it, and `tlx.tcgen05_commit` tells the epilogue when all dots have finished.

`use_acc=False` starts a new sum, so nothing has to clear the accumulator. The epilogue takes it in
slices, which keeps its registers and its staging buffer small.

Compiled and simulated, not run on hardware.
"""

import tlx
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

BLOCK_M, BLOCK_N, BLOCK_K = 128, 256, 64
STAGES = 4  # Of 48 KB each, beside 16 KB to stage a slice of the output.
SLICE = 64


@triton.jit
def matmul_kernel(a_desc, b_desc, c_desc, K, STAGES: tl.constexpr):
    BLOCK_M: tl.constexpr = a_desc.block_shape[0]
    BLOCK_K: tl.constexpr = b_desc.block_shape[0]
    BLOCK_N: tl.constexpr = b_desc.block_shape[1]
    SLICE: tl.constexpr = c_desc.block_shape[1]
    a_tiles = tlx.local_alloc((BLOCK_M, BLOCK_K), a_desc.dtype, STAGES)
    b_tiles = tlx.local_alloc((BLOCK_K, BLOCK_N), b_desc.dtype, STAGES)
    acc = tlx.local_alloc((BLOCK_M, BLOCK_N), tl.float32, 1, tlx.storage_kind.tmem)
    full = tlx.alloc_barriers(STAGES)
    empty = tlx.alloc_barriers(STAGES)
    done = tlx.alloc_barriers(1)
    row, column = tl.program_id(0) * BLOCK_M, tl.program_id(1) * BLOCK_N
    steps = tl.cdiv(K, BLOCK_K)

    with tlx.async_tasks():
        with tlx.async_task(num_warps=1):
            BYTES: tl.constexpr = (BLOCK_M + BLOCK_N) * BLOCK_K * tlx.size_of(a_desc.dtype)
            for step in range(steps):
                slot, k = step % STAGES, step * BLOCK_K
                tlx.barrier_wait(empty[slot], (step // STAGES & 1) ^ 1)
                tlx.barrier_expect_bytes(full[slot], BYTES)
                tlx.async_descriptor_load(a_desc, a_tiles[slot], [row, k], full[slot])
                tlx.async_descriptor_load(b_desc, b_tiles[slot], [k, column], full[slot])

        with tlx.async_task(num_warps=1):
            for step in range(steps):
                slot = step % STAGES
                tlx.barrier_wait(full[slot], step // STAGES & 1)
                a, b = a_tiles[slot], b_tiles[slot]
                tlx.async_dot(a, b, acc[0], use_acc=step > 0, mBarriers=[empty[slot]])
            tlx.tcgen05_commit(done[0])

        with tlx.async_task("default"):  # Four warps, one for each quarter of the lanes.
            tlx.barrier_wait(done[0], 0)
            for first in tl.static_range(0, BLOCK_N, SLICE):
                values = tlx.local_load(tlx.subslice(acc[0], first, SLICE))
                c_desc.store([row, column + first], values.to(c_desc.dtype))


def matmul(a, b):
    """`a @ b`, for row-major fp16 or bf16 matrices whose rows are multiples of 16 bytes."""
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    a_desc = TensorDescriptor.from_tensor(a, [BLOCK_M, BLOCK_K])
    b_desc = TensorDescriptor.from_tensor(b, [BLOCK_K, BLOCK_N])
    c_desc = TensorDescriptor.from_tensor(c, [BLOCK_M, SLICE])
    grid = (triton.cdiv(M, BLOCK_M), triton.cdiv(N, BLOCK_N))
    matmul_kernel[grid](a_desc, b_desc, c_desc, K, STAGES)
    return c


def check(device):
    torch.manual_seed(0)
    a, b = torch.randn(200, 600).half().to(device), torch.randn(600, 248).half().to(device)
    out = matmul(a, b)
    torch.testing.assert_close(out.float(), a.float() @ b.float(), atol=1e-3, rtol=1e-3)
    return out


if __name__ == "__main__":
    from _runner import run

    run(check, "sm100")
