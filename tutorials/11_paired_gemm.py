"""A GEMM in which two CTAs share each product.

A pair computes 256 rows by 256 columns. Each CTA holds its own 128 rows of A and of the result, but
only half of B: the tensor cores of both SMs read both halves. That saves a third of the loads and
of the shared memory.

The even CTA, the leader, starts every dot, so it must know when its peer's tiles have landed. With
`two_ctas=True` the loads of both complete on the leader's barrier. The other way round, each commit
signals the same barrier in both CTAs. The compiler adds a cluster sync at the entry and the exit.

Compiled and simulated, not run on hardware.
"""

import tlx
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

BLOCK_M, BLOCK_N, BLOCK_K = 128, 256, 64  # Of each CTA's result.
STAGES = 6  # Of 32 KB each.
SLICE = 64


@triton.jit
def matmul_kernel(a_desc, b_desc, c_desc, K, STAGES: tl.constexpr):
    BLOCK_M: tl.constexpr = a_desc.block_shape[0]
    BLOCK_K: tl.constexpr = b_desc.block_shape[0]
    HALF_N: tl.constexpr = b_desc.block_shape[1]
    SLICE: tl.constexpr = c_desc.block_shape[1]
    a_tiles = tlx.local_alloc((BLOCK_M, BLOCK_K), a_desc.dtype, STAGES)
    b_tiles = tlx.local_alloc((BLOCK_K, HALF_N), b_desc.dtype, STAGES)
    acc = tlx.local_alloc((BLOCK_M, 2 * HALF_N), tl.float32, 1, tlx.storage_kind.tmem)
    full = tlx.alloc_barriers(STAGES)  # Only the leader's are used.
    empty = tlx.alloc_barriers(STAGES)
    done = tlx.alloc_barriers(1)
    rank = tlx.cluster_cta_rank()
    row, column = tl.program_id(0) * BLOCK_M, tl.program_id(1) * 2 * HALF_N
    steps = tl.cdiv(K, BLOCK_K)

    with tlx.async_tasks():
        with tlx.async_task(num_warps=1):
            BYTES: tl.constexpr = (BLOCK_M + HALF_N) * BLOCK_K * tlx.size_of(a_desc.dtype)
            own = column + rank * HALF_N
            for step in range(steps):
                slot, k = step % STAGES, step * BLOCK_K
                a, b = a_tiles[slot], b_tiles[slot]
                tlx.barrier_wait(empty[slot], (step // STAGES & 1) ^ 1)
                tlx.barrier_expect_bytes(full[slot], 2 * BYTES, pred=rank == 0)
                tlx.async_descriptor_load(a_desc, a, [row, k], full[slot], two_ctas=True)
                tlx.async_descriptor_load(b_desc, b, [k, own], full[slot], two_ctas=True)

        with tlx.async_task(num_warps=1):
            if rank == 0:
                for step in range(steps):
                    slot = step % STAGES
                    tlx.barrier_wait(full[slot], step // STAGES & 1)
                    a, b = a_tiles[slot], b_tiles[slot]
                    tlx.async_dot(a, b, acc[0], step > 0, mBarriers=[empty[slot]], two_ctas=True)
                tlx.tcgen05_commit(done[0], two_ctas=True)

        with tlx.async_task("default"):
            tlx.barrier_wait(done[0], 0)
            for first in tl.static_range(0, 2 * HALF_N, SLICE):
                values = tlx.local_load(tlx.subslice(acc[0], first, SLICE))
                c_desc.store([row, column + first], values.to(c_desc.dtype))


def matmul(a, b):
    """`a @ b`, for row-major fp16 or bf16 matrices whose rows are multiples of 16 bytes."""
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    a_desc = TensorDescriptor.from_tensor(a, [BLOCK_M, BLOCK_K])
    b_desc = TensorDescriptor.from_tensor(b, [BLOCK_K, BLOCK_N // 2])
    c_desc = TensorDescriptor.from_tensor(c, [BLOCK_M, SLICE])
    grid = (2 * triton.cdiv(M, 2 * BLOCK_M), triton.cdiv(N, BLOCK_N))
    matmul_kernel[grid](a_desc, b_desc, c_desc, K, STAGES, ctas_per_cga=(2, 1, 1))
    return c


def check(device):
    torch.manual_seed(0)
    a, b = torch.randn(200, 840).half().to(device), torch.randn(840, 248).half().to(device)
    out = matmul(a, b)
    torch.testing.assert_close(out.float(), a.float() @ b.float(), atol=1e-3, rtol=1e-3)
    return out


if __name__ == "__main__":
    from _runner import run

    run(check, "sm100")
