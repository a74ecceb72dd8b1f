"""One producer/consumer GEMM for NVIDIA and AMD.

For sm100, gfx942 and gfx950 it is compiled and simulated, not run on hardware.

Tasks, mbarriers and `tlx.pipe` mean the same on every target. What differs is how a tile is copied
and how it is multiplied, and `tlx.target_name()` chooses those at compile time.

On AMD, waves branch by role, and barriers are counters in LDS. Registers cannot be split by role
there: the producer's waves hold as many as the consumer's, and leave most of them unused.
"""

import tlx
import torch
import triton
import triton.language as tl

TARGETS = ("sm90", "sm100", "gfx942", "gfx950")
BLOCK_M, BLOCK_N, BLOCK_K = 128, 128, 32
STAGES = 3  # 48 KB; a fourth would leave gfx942's 64 KB of LDS no room for the barriers.


@triton.jit
def start_copy(tile, base, offsets, mask):
    if tlx.target_name() == "gfx942":
        tlx.local_store(tile, tlx.buffer_load(base, offsets, mask, 0.0))
    elif tlx.target_name() == "gfx950":
        tlx.buffer_load_to_local(tile, base, offsets, mask)
    else:
        tlx.async_load(base + offsets, tile, mask)


@triton.jit
def await_copies(PENDING: tl.constexpr):
    """Close a group of copies, and wait until at most `PENDING` groups are unfinished."""
    if tlx.target_name() != "gfx942":
        tlx.async_load_commit_group()
        tlx.async_load_wait_group(PENDING)


@triton.jit
def multiply(a_tile, b_tile, acc):
    if tlx.target_name() == "sm90":
        acc = tlx.async_dot_wait(0, tlx.async_dot(a_tile, b_tile, acc))
    elif tlx.target_name() == "sm100":  # Tutorial 10 keeps the whole sum in tensor memory.
        product = tlx.local_alloc(acc.shape, tl.float32, 1, tlx.storage_kind.tmem)
        tlx.async_dot(a_tile, b_tile, product[0], use_acc=False)
        acc += tlx.local_load(product[0])
    else:
        a, b = tlx.local_load(a_tile, relaxed=True), tlx.local_load(b_tile, relaxed=True)
        acc = tl.dot(a, b, acc)
    return acc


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
    DTYPE: tl.constexpr = tlx.dtype_of(a)
    ring = tlx.pipe(STAGES, ((BLOCK_M, BLOCK_K), DTYPE), ((BLOCK_K, BLOCK_N), DTYPE))
    row, column = tl.program_id(0) * BLOCK_M, tl.program_id(1) * BLOCK_N
    steps = tl.cdiv(K, BLOCK_K)

    with tlx.async_tasks():
        with tlx.async_task(num_warps=4):
            ks = tl.arange(0, BLOCK_K)
            a_offsets = (row + tl.arange(0, BLOCK_M)[:, None]) % M * K + ks[None, :]
            b_offsets = ks[:, None] * N + (column + tl.arange(0, BLOCK_N)[None, :]) % N
            for step in range(steps):
                a_tile, b_tile = ring.acquire(step)
                k = step * BLOCK_K
                start_copy(a_tile, a + k, a_offsets, ks[None, :] < K - k)
                start_copy(b_tile, b + k * N, b_offsets, ks[:, None] < K - k)
                await_copies(1)  # This step's stay in flight.
                if step > 0:
                    ring.commit(step - 1)
            await_copies(0)
            ring.commit(steps - 1)

        with tlx.async_task("default"):
            acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
            for step in range(steps):
                a_tile, b_tile = ring.wait(step)
                acc = multiply(a_tile, b_tile, acc)
                ring.release(step)
            rows = row + tl.arange(0, BLOCK_M)[:, None]
            columns = column + tl.arange(0, BLOCK_N)[None, :]
            tl.store(c + rows * N + columns, acc.to(DTYPE), (rows < M) & (columns < N))


def matmul(a, b):
    """`a @ b`, for row-major fp16 or bf16 matrices below 2 GiB, with N and K multiples of 16."""
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    grid = (triton.cdiv(M, BLOCK_M), triton.cdiv(N, BLOCK_N))
    matmul_kernel[grid](a, b, c, M, N, K, BLOCK_M, BLOCK_N, BLOCK_K, STAGES)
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
