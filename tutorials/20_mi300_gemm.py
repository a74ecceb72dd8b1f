"""A pipelined GEMM for MI300 (gfx942). Compiled and simulated, not run on hardware.

On this chip a tile reaches shared memory (LDS) through registers. So the pipeline has two stages
in two places: while the matrix cores multiply the tile in LDS, the next is on its way to registers.

`tlx.local_load` reads an operand straight in the layout that `tl.dot` needs, and the buffers are
swizzled to suit. B is stored with K innermost: each thread transposes the patch that it loaded.
The compiler adds the barriers between the stores and the loads.

`tlx.buffer_load` takes one pointer and 32-bit offsets, and its mask costs no branch.
"""

import tlx
import torch
import triton
import triton.language as tl

TARGETS = ("gfx942",)
BLOCK_M, BLOCK_N, BLOCK_K = 256, 128, 64  # 48 KB of the 64 KB of LDS.


@triton.jit
def matmul_kernel(
    a, b, c, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr
):
    a_tile = tlx.local_alloc((BLOCK_M, BLOCK_K), tlx.dtype_of(a), 1)
    b_tile = tlx.local_alloc((BLOCK_K, BLOCK_N), tlx.dtype_of(b), 1)
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    ks = tl.arange(0, BLOCK_K)
    # Rows and columns past the end wrap around, and are dropped by the final store.
    a_offsets, b_offsets = rows % M * K + ks[None, :], ks[:, None] * N + columns % N

    tlx.local_store(a_tile, tlx.buffer_load(a, a_offsets, ks[None, :] < K, 0.0))
    tlx.local_store(b_tile, tlx.buffer_load(b, b_offsets, ks[:, None] < K, 0.0))
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for k in range(BLOCK_K, K + BLOCK_K, BLOCK_K):
        a_next = tlx.buffer_load(a + k, a_offsets, ks[None, :] < K - k, 0.0)
        b_next = tlx.buffer_load(b + k * N, b_offsets, ks[:, None] < K - k, 0.0)
        tlx.amd_sched_barrier()  # Or LLVM may start those loads only after the product,
        acc = tl.dot(tlx.local_load(a_tile), tlx.local_load(b_tile), acc)
        tlx.amd_sched_barrier()  # or wait for them before it.
        tlx.local_store(a_tile, a_next)
        tlx.local_store(b_tile, b_next)
    tlx.buffer_store(acc.to(tlx.dtype_of(c)), c, rows * N + columns, (rows < M) & (columns < N))


def matmul(a, b):
    """`a @ b`, for row-major fp16 or bf16 matrices below 2 GiB."""
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    grid = (triton.cdiv(M, BLOCK_M), triton.cdiv(N, BLOCK_N))
    matmul_kernel[grid](a, b, c, M, N, K, BLOCK_M, BLOCK_N, BLOCK_K, num_warps=8)
    return c


def check(device):
    torch.manual_seed(0)
    a, b = torch.randn(300, 208).half().to(device), torch.randn(208, 272).half().to(device)
    out = matmul(a, b)
    torch.testing.assert_close(out.float(), a.float() @ b.float(), atol=1e-3, rtol=1e-3)
    return out


if __name__ == "__main__":
    from _runner import run

    run(check, *TARGETS)
