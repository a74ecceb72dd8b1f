"""`tlx.local_transpose`."""

import pytest
import tlx
import torch
import triton
import triton.language as tl
from support.tiles import assert_equal, blank, dump, fill, read, sample, tiles, write

pytestmark = pytest.mark.filterwarnings("error::tlx.KernelWarning")


@pytest.mark.emulated
@pytest.mark.parametrize(
    "shape, dtype, warps",
    [
        ((128, 128), torch.int8, 4),
        ((64, 32), torch.int8, 1),
        ((16, 16), torch.int8, 8),
        ((32, 64), torch.float16, 4),
    ],
    ids=str,
)
def test_a_tile_is_transposed(device, shape, dtype, warps):
    @triton.jit
    def kernel(x, out, M: tl.constexpr, N: tl.constexpr):
        source = tlx.local_alloc((M, N), tlx.dtype_of(x), 1)[0]
        target = tlx.local_alloc((N, M), tlx.dtype_of(x), 1)[0]
        fill(source, x)
        tlx.local_transpose(target, source)
        dump(out, target)

    x, out = sample(device, *shape, dtype=dtype), blank(device, *shape[::-1], dtype=dtype)
    kernel[(1,)](x, out, *shape, num_warps=warps)
    assert_equal(out, x.T)


def test_windows_and_in_place(device):
    @triton.jit
    def kernel(x, out, half):
        buffers = tlx.local_alloc((64, 64), tl.int8, 2)
        fill(buffers[0], x)
        fill(buffers[1], x)
        tlx.local_transpose(buffers[half], buffers[half])
        rows = tlx.local_slice(buffers[0], [half * 32 - 32, 0], [32, 64])
        tlx.local_transpose(tlx.local_slice(buffers[1], [0, half * 32], [64, 32]), rows)
        dump(out, buffers[1])

    x, out = sample(device, 64, 64, dtype=torch.int8), blank(device, 64, 64)
    triton.jit(kernel.fn, do_not_specialize=["half"])[(1,)](x, out, 1)
    assert_equal(out, x.T[:, :32].repeat(1, 2))


@pytest.mark.needs("register_dots", "tma")
def test_a_producer_transposes_fp8_values_for_a_dot(device):
    @triton.jit
    def kernel(p, v, out, items):
        loaded, turned = tlx.pipe(2, v), tlx.pipe(2, ((64, 128), v.dtype))
        with tlx.async_tasks():
            with tlx.async_task(num_warps=4):
                for i in range(items):
                    loaded.load(i, (v, [i * 128, 0]))
                    tlx.local_transpose(turned.acquire(i), loaded.wait(i))
                    loaded.release(i)
                    turned.commit(i)
            with tlx.async_task("default"):
                acc = tl.zeros((64, 64), tl.float32)
                for i in range(items):
                    weights = read(p + i * 8192, (64, 128))
                    acc = tlx.async_dot(weights, tlx.local_trans(turned.wait(i)), acc)
                    acc = tlx.async_dot_wait(0, acc)
                    turned.release(i)
                write(out, acc)

    p = sample(device, 3, 64, 128, dtype=torch.float8_e4m3fn, limit=2)
    v, out = sample(device, 3, 128, 64, dtype=p.dtype, limit=2), blank(device, 64, 64)
    kernel[(1,)](p, tiles(v.view(-1, 64), 128, 64), out, 3)
    assert_equal(out, (p.double() @ v.double()).sum(0))
