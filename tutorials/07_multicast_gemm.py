"""A GEMM whose CTAs share their loads by multicast.

`ctas_per_cga=(2, 1, 1)` groups the grid's CTAs into clusters of two, which run side by side and
can reach each other's shared memory. Here they take neighbouring rows of tiles, so both need the
same tile of B. Each fetches half of it, and TMA delivers that half to both: B is read once.

A slot is now free only when the consumers of *both* CTAs have released it. `multicast=` makes the
pipe count and signal them all. Two things remain for the kernel: B's descriptor has the block of
one CTA's share, and the producer ends with `drain`, so that no CTA exits while it is signalled.
"""

import tlx
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

CLUSTER = 2
BLOCK_M, BLOCK_N, BLOCK_K = 128, 256, 64
STAGES = 3  # A fourth 48 KB stage would leave no room for the 64 KB output tile.


@triton.jit
def matmul_kernel(
    a_desc,
    b_desc,
    c_desc,
    K,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    STAGES: tl.constexpr,
):
    HALF: tl.constexpr = BLOCK_M // 2
    operands = tlx.pipe(STAGES, a_desc, b_desc, consumers=2, multicast=(False, True))
    row, column = tl.program_id(0) * BLOCK_M, tl.program_id(1) * BLOCK_N
    steps = tl.cdiv(K, BLOCK_K)

    with tlx.async_tasks():
        with tlx.async_task("default"):
            for step in range(steps):
                k = step * BLOCK_K
                operands.load(step, (a_desc, [row, k]), (b_desc, [k, column]))
            operands.drain(steps)

        with tlx.async_task(num_warps=4, registers=232, replicate=2):
            FIRST: tl.constexpr = tlx.async_task_replica_id() * HALF
            acc = tl.zeros((HALF, BLOCK_N), tl.float32)
            for step in range(steps):
                a, b = operands.wait(step)
                acc = tlx.async_dot(tlx.local_slice(a, [FIRST, 0], [HALF, BLOCK_K]), b, acc)
                acc = tlx.async_dot_wait(1, acc)
                operands.release(step - 1, pred=step > 0)
            acc = tlx.async_dot_wait(0, acc)
            operands.release(steps - 1)  # `drain` waits for the last item too.
            c_desc.store([row + FIRST, column], acc.to(c_desc.dtype))


def matmul(a, b):
    """`a @ b`, for row-major fp16 or bf16 matrices whose rows are multiples of 16 bytes."""
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    a_desc = TensorDescriptor.from_tensor(a, [BLOCK_M, BLOCK_K])
    b_desc = TensorDescriptor.from_tensor(b, [BLOCK_K // CLUSTER, BLOCK_N])
    c_desc = TensorDescriptor.from_tensor(c, [BLOCK_M // 2, BLOCK_N])
    # The grid is whole clusters. A CTA past the last row loads zeros, and its store is dropped.
    grid = (triton.cdiv(M, BLOCK_M * CLUSTER) * CLUSTER, triton.cdiv(N, BLOCK_N))
    matmul_kernel[grid](
        a_desc, b_desc, c_desc, K, BLOCK_M, BLOCK_N, BLOCK_K, STAGES, ctas_per_cga=(CLUSTER, 1, 1)
    )
    return c


def check(device):
    torch.manual_seed(0)
    a, b = torch.randn(300, 488).half().to(device), torch.randn(488, 304).half().to(device)
    out = matmul(a, b)
    torch.testing.assert_close(out.float(), a.float() @ b.float(), atol=1e-3, rtol=1e-3)
    return out


if __name__ == "__main__":
    from _runner import run

    run(check)
