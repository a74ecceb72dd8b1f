"""A GEMM on MXFP8 or MXFP4 operands, which the tensor cores scale as they multiply.

Every 32 elements along K share a scale, a power of two stored as its biased exponent (E8M0). The
tensor cores read scales from tensor memory. They get there in blocks of 512 bytes, for 128 rows
and 4 scales each, so the host stores them in that order and TMA loads them like any other tile.

Given scales in shared memory, `tlx.async_dot_scaled` copies them itself. `tlx.tmem_copy` is the
same step written out, for scales that several dots use.

Compiled and simulated, not run on hardware.
"""

import tlx
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

BLOCK_M, BLOCK_N, BLOCK_BYTES = 128, 256, 128  # Along K, 128 FP8 elements or 256 FP4 ones.
STAGES = 3
SLICE = 64


@triton.jit
def matmul_kernel(
    a_desc,
    a_scale_desc,
    b_desc,
    b_scale_desc,
    c_desc,
    steps,
    FORMAT: tl.constexpr,
    STAGES: tl.constexpr,
):
    BLOCK_M: tl.constexpr = a_desc.block_shape[0]
    BLOCK_N: tl.constexpr = b_desc.block_shape[0]
    DEPTH: tl.constexpr = a_desc.block_shape[1]
    BLOCKS: tl.constexpr = a_scale_desc.block_shape[2]  # Of scales along K, in each step.
    SLICE: tl.constexpr = c_desc.block_shape[1]
    a_tiles = tlx.local_alloc((BLOCK_M, DEPTH), tl.uint8, STAGES)
    b_tiles = tlx.local_alloc((BLOCK_N, DEPTH), tl.uint8, STAGES)
    a_scales = tlx.local_alloc(a_scale_desc.block_shape, tl.uint8, STAGES)
    b_scales = tlx.local_alloc(b_scale_desc.block_shape, tl.uint8, STAGES)
    acc = tlx.local_alloc((BLOCK_M, BLOCK_N), tl.float32, 1, tlx.storage_kind.tmem)
    full = tlx.alloc_barriers(STAGES)
    empty = tlx.alloc_barriers(STAGES)
    done = tlx.alloc_barriers(1)
    row, column = tl.program_id(0) * BLOCK_M, tl.program_id(1) * BLOCK_N

    with tlx.async_tasks():
        with tlx.async_task(num_warps=1):
            for step in range(steps):
                slot = step % STAGES
                tlx.barrier_wait(empty[slot], (step // STAGES & 1) ^ 1)
                tlx.barrier_expect_bytes(full[slot], (BLOCK_M + BLOCK_N) * (DEPTH + 4 * BLOCKS))
                tlx.async_descriptor_load(a_desc, a_tiles[slot], [row, step * DEPTH], full[slot])
                tlx.async_descriptor_load(b_desc, b_tiles[slot], [column, step * DEPTH], full[slot])
                a_at, b_at = (
                    [0, row // 128, step * BLOCKS, 0, 0],
                    [0, column // 128, step * BLOCKS, 0, 0],
                )
                tlx.async_descriptor_load(a_scale_desc, a_scales[slot], a_at, full[slot])
                tlx.async_descriptor_load(b_scale_desc, b_scales[slot], b_at, full[slot])

        with tlx.async_task(num_warps=1):
            for step in range(steps):
                slot = step % STAGES
                tlx.barrier_wait(full[slot], step // STAGES & 1)
                tlx.async_dot_scaled(
                    a_tiles[slot],
                    tlx.local_trans(b_tiles[slot]),
                    acc[0],
                    a_scales[slot],
                    FORMAT,
                    b_scales[slot],
                    FORMAT,
                    use_acc=step > 0,
                    mBarriers=[empty[slot]],
                )
            tlx.tcgen05_commit(done[0])

        with tlx.async_task("default"):
            tlx.barrier_wait(done[0], 0)
            for first in tl.static_range(0, BLOCK_N, SLICE):
                c_desc.store(
                    [row, column + first], tlx.local_load(tlx.subslice(acc[0], first, SLICE))
                )


def in_blocks(scales):
    """Scales [rows, K / 32] in the tensor cores' order: blocks of 128 rows by 4, interleaved."""
    rows, width = scales.shape
    blocks = scales.reshape(rows // 128, 4, 32, width // 4, 4).permute(0, 3, 2, 1, 4)
    return blocks.reshape(1, rows // 128, width // 4, 2, 256).contiguous()


def matmul(a, a_scales, b, b_scales, format):
    """`a @ b.T` in fp32, from the bytes of [M, K] and [N, K] and their scales `in_blocks`.

    M, N and K are multiples of 128.
    """
    (M, depth), N = a.shape, b.shape[0]
    c = a.new_empty(M, N, dtype=torch.float32)
    blocks = 2 if format == "e2m1" else 1
    matmul_kernel[M // BLOCK_M, triton.cdiv(N, BLOCK_N)](
        TensorDescriptor.from_tensor(a, [BLOCK_M, BLOCK_BYTES]),
        TensorDescriptor.from_tensor(a_scales, [1, BLOCK_M // 128, blocks, 2, 256]),
        TensorDescriptor.from_tensor(b, [BLOCK_N, BLOCK_BYTES]),
        TensorDescriptor.from_tensor(b_scales, [1, BLOCK_N // 128, blocks, 2, 256]),
        TensorDescriptor.from_tensor(c, [BLOCK_M, SLICE]),
        triton.cdiv(depth, BLOCK_BYTES),
        format,
        STAGES,
    )
    return c


def random_operand(rows, K, format, device):
    """Its bytes, its scales `in_blocks`, and the values that they stand for."""
    if format == "e2m1":
        codes = torch.randint(16, (rows, K), dtype=torch.uint8)
        magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
        values = torch.cat([magnitudes, -magnitudes])[codes.long()]
        data = codes[:, 0::2] | codes[:, 1::2] << 4
    else:
        values = torch.randn(rows, K).to(torch.float8_e4m3fn)
        data = values.view(torch.uint8)
    scales = torch.randint(123, 128, (rows, K // 32), dtype=torch.uint8)
    values = values.float() * torch.exp2(scales - 127.0).repeat_interleave(32, dim=1)
    return data.to(device), in_blocks(scales).to(device), values.to(device)


def check(device):
    torch.manual_seed(0)
    outs = []
    for format, K in (("e4m3", 896), ("e2m1", 512)):
        a, a_scales, a_values = random_operand(128, K, format, device)
        b, b_scales, b_values = random_operand(384, K, format, device)
        outs.append(matmul(a, a_scales, b, b_scales, format))
        torch.testing.assert_close(outs[-1], a_values @ b_values.T, atol=1e-3, rtol=1e-3)
    return torch.stack(outs)


if __name__ == "__main__":
    from _runner import run

    run(check, "sm100")
