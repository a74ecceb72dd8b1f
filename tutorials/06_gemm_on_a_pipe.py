"""The GEMM of tutorial 03, on a `tlx.pipe`.

Most hangs come from four numbers that tutorial 03 writes by hand: the slot, the parity, the byte
count and the arrival count. A pipe holds the ring's buffers and barriers, and derives all four
from its tiles, its number of consumers and an item's number: 0, 1, 2, ... without wrapping.

The producer calls `load`. Each consumer calls `wait`, and `release` once nothing reads the item.
The pipe exists only at compile time: it turns into the same barriers and copies.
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
    operands = tlx.pipe(STAGES, a_desc, b_desc, consumers=2)
    row, column = tl.program_id(0) * BLOCK_M, tl.program_id(1) * BLOCK_N
    steps = tl.cdiv(K, BLOCK_K)

    with tlx.async_tasks():
        with tlx.async_task("default"):
            for step in range(steps):
                k = step * BLOCK_K
                operands.load(step, (a_desc, [row, k]), (b_desc, [k, column]))

        with tlx.async_task(num_warps=4, registers=232, replicate=2):
            FIRST: tl.constexpr = tlx.async_task_replica_id() * HALF
            acc = tl.zeros((HALF, BLOCK_N), tl.float32)
            for step in range(steps):
                a, b = operands.wait(step)
                acc = tlx.async_dot(tlx.local_slice(a, [FIRST, 0], [HALF, BLOCK_K]), b, acc)
                acc = tlx.async_dot_wait(1, acc)
                operands.release(step - 1, pred=step > 0)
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
