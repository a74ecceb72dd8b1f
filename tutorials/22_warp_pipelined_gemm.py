"""A warp-pipelined GEMM for MI350 (gfx950). Compiled and simulated, not run on hardware.

With 8 waves, each of a compute unit's four SIMDs holds two. `tlx.warp_pipeline_stage` cuts the
loop into stages and keeps waves 4 to 7 one stage behind waves 0 to 3. So on every SIMD one wave
multiplies while the other moves data:

    waves 0-3:  load 0 | multiply 0 | load 1     | multiply 1 | ...
    waves 4-7:         | load 0     | multiply 0 | load 1     | ...

The price is that one barrier no longer orders two accesses. A whole stage must lie between a wait
and the reads that it covers, and between a read and the copy that refills its buffer. Here the
multiplying stage lies between both. The simulator reports a pipeline that gets this wrong.
"""

import tlx
import torch
import triton
import triton.language as tl

TARGETS = ("gfx950",)
BLOCK_M, BLOCK_N, BLOCK_K = 256, 256, 32
STAGES = 3  # One being read, one being awaited and one being refilled.


@triton.jit
def start_copies(a, b, a_offsets, b_offsets, a_tile, b_tile, k, N, K):
    inside = tl.arange(0, a_tile.shape[1]) < K - k
    tlx.buffer_load_to_local(a_tile, a + k, a_offsets, inside[None, :])
    tlx.buffer_load_to_local(b_tile, b + k * N, b_offsets, inside[:, None])
    tlx.async_load_commit_group()


@triton.jit
def matmul_kernel(
    a,
    b,
    c,
    M,
    N,
    K,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    STAGES: tl.constexpr,
):
    a_tiles = tlx.local_alloc((BLOCK_M, BLOCK_K), tlx.dtype_of(a), STAGES)
    b_tiles = tlx.local_alloc((BLOCK_K, BLOCK_N), tlx.dtype_of(b), STAGES)
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    ks = tl.arange(0, BLOCK_K)
    a_offsets, b_offsets = rows % M * K + ks[None, :], ks[:, None] * N + columns % N

    for i in tl.static_range(STAGES - 1):
        start_copies(a, b, a_offsets, b_offsets, a_tiles[i], b_tiles[i], i * BLOCK_K, N, K)
    tlx.async_load_wait_group(STAGES - 2)
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for step in range(tl.cdiv(K, BLOCK_K)):
        with tlx.warp_pipeline_stage("load", priority=1):
            free, k = (step + STAGES - 1) % STAGES, (step + STAGES - 1) * BLOCK_K
            start_copies(a, b, a_offsets, b_offsets, a_tiles[free], b_tiles[free], k, N, K)
            a_tile = tlx.local_load(a_tiles[step % STAGES], relaxed=True)
            b_tile = tlx.local_load(b_tiles[step % STAGES], relaxed=True)
        tlx.async_load_wait_group(STAGES - 2)  # For the next step's tiles.
        with tlx.warp_pipeline_stage("multiply", priority=0):
            acc = tl.dot(a_tile, b_tile, acc)
    tlx.async_load_wait_group(0)  # The store may use this LDS as scratch.
    tlx.buffer_store(acc.to(tlx.dtype_of(c)), c, rows * N + columns, (rows < M) & (columns < N))


def matmul(a, b):
    """`a @ b`, for row-major fp16 or bf16 matrices below 2 GiB, with N and K multiples of 16."""
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    grid = (triton.cdiv(M, BLOCK_M), triton.cdiv(N, BLOCK_N))
    matmul_kernel[grid](a, b, c, M, N, K, BLOCK_M, BLOCK_N, BLOCK_K, STAGES, num_warps=8)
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
