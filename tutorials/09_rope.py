"""Rotary position embedding (RoPE), in three tasks joined by two pipes.

RoPE turns each pair `(x[i], x[i + dim / 2])` by an angle that depends on the position. It is bound
by memory, so the kernel keeps loads and stores in flight while it computes: one warp loads, the
default task rotates, and one warp stores.

A pipe need not be filled by TMA. The rotating task takes a free slot with `acquire`, writes the
two halves through `local_slice` views, and hands the slot on with `commit`.
"""

import tlx
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def rope_kernel(x_desc, out_desc, angles, heads, length, STAGES: tl.constexpr):
    ROWS: tl.constexpr = x_desc.block_shape[1]
    HALF: tl.constexpr = x_desc.block_shape[2] // 2
    loaded = tlx.pipe(STAGES, x_desc)
    rotated = tlx.pipe(STAGES, out_desc)
    first = tl.program_id(0) * ROWS

    with tlx.async_tasks():
        with tlx.async_task(num_warps=1):
            for head in range(heads):
                loaded.load(head, (x_desc, [head, first, 0]))

        with tlx.async_task("default"):
            rows = first + tl.arange(0, ROWS)[:, None]
            angle = tl.load(angles + rows * HALF + tl.arange(0, HALF)[None, :], rows < length, 0)
            cos, sin = tl.cos(angle), tl.sin(angle)
            for head in range(heads):
                tile = loaded.wait(head)
                x = tlx.local_load(tlx.local_slice(tile, [0, 0], [ROWS, HALF]))
                y = tlx.local_load(tlx.local_slice(tile, [0, HALF], [ROWS, HALF]))
                loaded.release(head)
                left, right = (x * cos - y * sin).to(x.dtype), (y * cos + x * sin).to(x.dtype)
                tile = rotated.acquire(head)
                tlx.local_store(tlx.local_slice(tile, [0, 0], [ROWS, HALF]), left)
                tlx.local_store(tlx.local_slice(tile, [0, HALF], [ROWS, HALF]), right)
                rotated.commit(head)

        with tlx.async_task(num_warps=1):
            for head in range(heads):
                tlx.async_descriptor_store(out_desc, rotated.wait(head), [head, first, 0])
                tlx.async_descriptor_store_wait(0, read_only=True)  # The buffer has been read.
                rotated.release(head)
            tlx.async_descriptor_store_wait(0)


def rope(x, angles):
    """Rotate `x`, of shape [heads, length, dim], by fp32 `angles` of shape [length, dim / 2]."""
    heads, length, dim = x.shape
    out = torch.empty_like(x)
    x_desc, out_desc = (TensorDescriptor.from_tensor(t, [1, 32, dim]) for t in (x, out))
    rope_kernel[(triton.cdiv(length, 32),)](x_desc, out_desc, angles, heads, length, STAGES=3)
    return out


def check(device):
    torch.manual_seed(0)
    x = torch.randn(8, 100, 128).half().to(device)
    angles = torch.outer(torch.arange(100), 10000 ** -(torch.arange(64) / 64)).to(device)
    out = rope(x, angles)
    turned = torch.complex(*x.float().chunk(2, -1)) * torch.polar(torch.ones_like(angles), angles)
    torch.testing.assert_close(out, torch.cat([turned.real, turned.imag], -1).half())
    return out


if __name__ == "__main__":
    from _runner import run

    run(check)
