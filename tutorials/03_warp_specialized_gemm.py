"""A warp-specialized GEMM: one task loads, and two multiply.

The producer and the consumers share a ring of buffers. Each slot has two barriers: `full` says
that its tiles have landed, and `empty` that both consumers are done with them. On a fresh barrier
a wait for parity 1 passes at once, so the producer waits for the opposite parity and finds every
slot free on its first lap.

`tlx.async_dot` only starts a product, and reads its operands until `tlx.async_dot_wait` says that
it has finished. A consumer keeps one product in flight, so it releases the slot *before* this one.

The producer needs few registers. `registers=232` moves them to the consumers' accumulators.
"""

import tlx
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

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
    a_tiles = tlx.local_alloc((BLOCK_M, BLOCK_K), a_desc.dtype, STAGES)
    b_tiles = tlx.local_alloc((BLOCK_K, BLOCK_N), b_desc.dtype, STAGES)
    full = tlx.alloc_barriers(STAGES)
    empty = tlx.alloc_barriers(STAGES, arrive_count=2)  # One arrival from each consumer.
    row, column = tl.program_id(0) * BLOCK_M, tl.program_id(1) * BLOCK_N
    steps = tl.cdiv(K, BLOCK_K)

    with tlx.async_tasks():
        with tlx.async_task("default"):
            BYTES: tl.constexpr = (BLOCK_M + BLOCK_N) * BLOCK_K * tlx.size_of(a_desc.dtype)
            for step in range(steps):
                slot, k = step % STAGES, step * BLOCK_K
                tlx.barrier_wait(empty[slot], (step // STAGES & 1) ^ 1)
                tlx.barrier_expect_bytes(full[slot], BYTES)
                tlx.async_descriptor_load(a_desc, a_tiles[slot], [row, k], full[slot])
                tlx.async_descriptor_load(b_desc, b_tiles[slot], [k, column], full[slot])

        with tlx.async_task(num_warps=4, registers=232, replicate=2):
            FIRST: tl.constexpr = tlx.async_task_replica_id() * HALF
            acc = tl.zeros((HALF, BLOCK_N), tl.float32)
            for step in range(steps):
                slot = step % STAGES
                tlx.barrier_wait(full[slot], step // STAGES & 1)
                a = tlx.local_slice(a_tiles[slot], [FIRST, 0], [HALF, BLOCK_K])
                acc = tlx.async_dot(a, b_tiles[slot], acc)
                acc = tlx.async_dot_wait(1, acc)
                tlx.barrier_arrive(empty[(step + STAGES - 1) % STAGES], pred=step > 0)
            acc = tlx.async_dot_wait(0, acc)
            c_desc.store([row + FIRST, column], acc.to(c_desc.dtype))


def matmul(a, b):
    """`a @ b`, for row-major fp16 or bf16 matrices whose rows are multiples of 16 bytes."""
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    a_desc = TensorDescriptor.from_tensor(a, [BLOCK_M, BLOCK_K])
    b_desc = TensorDescriptor.from_tensor(b, [BLOCK_K, BLOCK_N])
    c_desc = TensorDescriptor.from_tensor(c, [BLOCK_M // 2, BLOCK_N])
    grid = (triton.cdiv(M, BLOCK_M), triton.cdiv(N, BLOCK_N))
    matmul_kernel[grid](a_desc, b_desc, c_desc, K, BLOCK_M, BLOCK_N, BLOCK_K, STAGES)
    return c


def check(device):
    torch.manual_seed(0)
    a, b = torch.randn(200, 488).half().to(device), torch.randn(488, 304).half().to(device)
    out = matmul(a, b)
    torch.testing.assert_close(out.float(), a.float() @ b.float(), atol=1e-3, rtol=1e-3)
    return out


if __name__ == "__main__":
    from _runner import run

    run(check)
