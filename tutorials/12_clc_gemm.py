"""A persistent GEMM that gets its tiles from the hardware's scheduler.

The grid has a CTA for each tile, as if the kernel were not persistent. With cluster launch control,
a running CTA cancels one that has not started and does its tile too. So the work spreads over
whatever SMs are free, and a CTA's ring of buffers stays full from one tile to the next.

`tlx.clc_producer` asks for a tile, and every task learns the answer from `tlx.clc_consumer`. Two
accumulators let the epilogue of one tile overlap the dots of the next.

Compiled and simulated, not run on hardware.
"""

import tlx
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

BLOCK_M, BLOCK_N, BLOCK_K = 128, 256, 64
STAGES = 4
SLICE = 64


@triton.jit
def matmul_kernel(a_desc, b_desc, c_desc, M, K, STAGES: tl.constexpr):
    BLOCK_M: tl.constexpr = a_desc.block_shape[0]
    BLOCK_K: tl.constexpr = b_desc.block_shape[0]
    BLOCK_N: tl.constexpr = b_desc.block_shape[1]
    SLICE: tl.constexpr = c_desc.block_shape[1]
    a_tiles = tlx.local_alloc((BLOCK_M, BLOCK_K), a_desc.dtype, STAGES)
    b_tiles = tlx.local_alloc((BLOCK_K, BLOCK_N), b_desc.dtype, STAGES)
    accs = tlx.local_alloc((BLOCK_M, BLOCK_N), tl.float32, 2, tlx.storage_kind.tmem)
    full = tlx.alloc_barriers(STAGES)
    empty = tlx.alloc_barriers(STAGES)
    acc_full = tlx.alloc_barriers(2)
    acc_empty = tlx.alloc_barriers(2)
    scheduler = tlx.clc_create_context(num_consumers=3)
    tile_rows, steps = tl.cdiv(M, BLOCK_M), tl.cdiv(K, BLOCK_K)

    with tlx.async_tasks():
        with tlx.async_task(num_warps=1):
            BYTES: tl.constexpr = (BLOCK_M + BLOCK_N) * BLOCK_K * tlx.size_of(a_desc.dtype)
            tile, turn = tl.program_id(0), 0
            while tile != -1:
                tlx.clc_producer(scheduler, (turn & 1) ^ 1)  # The answer comes during the loads.
                row, column = tile % tile_rows * BLOCK_M, tile // tile_rows * BLOCK_N
                for step in range(steps):
                    item = turn * steps + step
                    slot, k = item % STAGES, step * BLOCK_K
                    tlx.barrier_wait(empty[slot], (item // STAGES & 1) ^ 1)
                    tlx.barrier_expect_bytes(full[slot], BYTES)
                    tlx.async_descriptor_load(a_desc, a_tiles[slot], [row, k], full[slot])
                    tlx.async_descriptor_load(b_desc, b_tiles[slot], [k, column], full[slot])
                tile = tlx.clc_consumer(scheduler, turn & 1)
                turn += 1

        with tlx.async_task(num_warps=1):
            tile, turn = tl.program_id(0), 0
            while tile != -1:
                tlx.barrier_wait(acc_empty[turn % 2], (turn // 2 & 1) ^ 1)
                for step in range(steps):
                    item = turn * steps + step
                    slot = item % STAGES
                    tlx.barrier_wait(full[slot], item // STAGES & 1)
                    a, b = a_tiles[slot], b_tiles[slot]
                    tlx.async_dot(a, b, accs[turn % 2], step > 0, mBarriers=[empty[slot]])
                tlx.tcgen05_commit(acc_full[turn % 2])
                tile = tlx.clc_consumer(scheduler, turn & 1)
                turn += 1

        with tlx.async_task("default"):
            tile, turn = tl.program_id(0), 0
            while tile != -1:
                row, column = tile % tile_rows * BLOCK_M, tile // tile_rows * BLOCK_N
                tile = tlx.clc_consumer(scheduler, turn & 1)  # Early, so the loader can ask again.
                tlx.barrier_wait(acc_full[turn % 2], turn // 2 & 1)
                for first in tl.static_range(0, BLOCK_N, SLICE):
                    values = tlx.local_load(tlx.subslice(accs[turn % 2], first, SLICE))
                    c_desc.store([row, column + first], values.to(c_desc.dtype))
                tlx.barrier_arrive(acc_empty[turn % 2])
                turn += 1


def matmul(a, b):
    """`a @ b`, for row-major fp16 or bf16 matrices whose rows are multiples of 16 bytes."""
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    a_desc = TensorDescriptor.from_tensor(a, [BLOCK_M, BLOCK_K])
    b_desc = TensorDescriptor.from_tensor(b, [BLOCK_K, BLOCK_N])
    c_desc = TensorDescriptor.from_tensor(c, [BLOCK_M, SLICE])
    grid = (triton.cdiv(M, BLOCK_M) * triton.cdiv(N, BLOCK_N),)
    matmul_kernel[grid](a_desc, b_desc, c_desc, M, K, STAGES)
    return c


def check(device):
    torch.manual_seed(0)
    a, b = torch.randn(500, 168).half().to(device), torch.randn(168, 504).half().to(device)
    out = matmul(a, b)
    torch.testing.assert_close(out.float(), a.float() @ b.float(), atol=1e-3, rtol=1e-3)
    return out


if __name__ == "__main__":
    from _runner import run

    run(check, "sm100")
