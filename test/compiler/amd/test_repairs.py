"""Kernels that Triton's AMD back end gets wrong unless TLX steps in. The emulator runs them."""

import pytest
import tlx
import torch
import triton
import triton.language as tl
from support.tiles import assert_equal, blank, sample

pytestmark = pytest.mark.emulated


@triton.jit
def cells(M: tl.constexpr, N: tl.constexpr):
    return tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :]


@pytest.mark.targets("gfx942")
def test_a_workers_scratch_leaves_the_buffers_alone(device):
    @triton.jit
    def kernel(x, out):
        kept = tlx.local_alloc((32, 32), tl.float32, 1)[0]
        tlx.local_store(kept, tl.load(x + cells(32, 32)))
        with tlx.async_tasks():
            with tlx.async_task("default"):
                pass
            with tlx.async_task(num_warps=4):
                tl.store(out + cells(32, 32), 2 * tl.load(x + cells(32, 32)).T)
        tl.store(out + 1024 + cells(32, 32), tlx.local_load(kept))

    x, out = sample(device, 32, 32), blank(device, 2, 32, 32)
    kernel[(1,)](x, out)
    assert_equal(out, torch.stack([2 * x.T, x]))


@pytest.mark.targets("gfx942")
def test_a_dot_of_eight_columns(device):
    @triton.jit
    def kernel(a, b, out):
        left = tlx.local_alloc((64, 64), tl.float16, 1)[0]
        tlx.local_store(left, tl.load(a + cells(64, 64)))
        tl.store(out + cells(64, 8), tl.dot(tlx.local_load(left), tl.load(b + cells(64, 8))))

    a, b, out = (
        sample(device, 64, 64, limit=4),
        sample(device, 64, 8, limit=4),
        blank(device, 64, 8),
    )
    kernel[(1,)](a.half(), b.half(), out)
    assert_equal(out, a @ b)


@pytest.mark.targets("gfx942")
def test_old_values_of_an_atomic_smaller_than_the_task(device):
    @triton.jit
    def kernel(x, out):
        first = tl.atomic_add(x + cells(8, 16), 1.0, sem="relaxed")
        second = tlx.buffer_atomic_add(x + 128, cells(8, 16), first)
        tl.store(out + cells(16, 8), (first + second).T)
        tl.atomic_xchg(x + cells(8, 16), second, sem="relaxed")

    x, out = sample(device, 2, 8, 16), blank(device, 16, 8)
    expected = x.sum(0).T
    kernel[(1,)](x, out)
    assert_equal(out, expected)


@pytest.mark.targets("gfx942")
def test_a_load_stays_before_the_barrier_that_frees_its_buffer(device):
    @triton.jit
    def kernel(x, out, refills):
        at, row = tl.arange(0, 256), tlx.local_alloc((256,), tl.float32, 1)[0]
        tlx.local_store(row, tl.load(x + at))
        values = tlx.local_load(tlx.local_trans(tlx.local_reshape(row, (16, 16))))
        tl.debug_barrier()
        if refills:
            tlx.local_store(row, tl.load(x + 256 + at))
            tl.store(out + 256 + at, tlx.local_load(row))
        tl.store(out + cells(16, 16), values)

    x, out = sample(device, 2, 16, 16), blank(device, 2, 16, 16)
    kernel[(1,)](x, out, 2)
    assert_equal(out, torch.stack([x[0].T, x[1]]))


@triton.jit
def padded_copies(x, out, INTERVAL: tl.constexpr):
    PADDED: tl.constexpr = tlx.padded_shared_layout_encoding.with_identity_for(
        [(INTERVAL, 4)], [32, 32]
    )
    tiles = tlx.local_alloc((32, 32), tl.float32, 2, layout=PADDED)
    tlx.buffer_load_to_local(tiles[0], x, cells(32, 32))
    tlx.async_load(x + 1024 + cells(32, 32), tiles[1])
    tlx.async_load_commit_group()
    tlx.async_load_wait_group(0)
    tl.store(out + cells(32, 32), tlx.local_load(tiles[0]) - tlx.local_load(tiles[1]))


@pytest.mark.targets("gfx950")
def test_direct_copies_stop_at_padding(device):
    x, out = sample(device, 2, 32, 32), blank(device, 32, 32)
    padded_copies[(1,)](x, out, 128)
    assert_equal(out, x[0] - x[1])
    with pytest.raises(tlx.CompileError, match=r"direct copy|straight to LDS"):
        tlx.compile(padded_copies, x, out, 32, target="gfx950")


@pytest.mark.targets("gfx950")
def test_a_reduction_of_a_reshaped_product(device):
    @triton.jit
    def kernel(a, b, out):
        left = tlx.local_alloc((64, 32), tl.float16, 1)[0]
        tlx.local_store(left, tl.load(a + cells(64, 32)))
        product = tl.dot(tlx.local_load(left), tl.load(b + cells(32, 16)))
        tl.store(out + tl.arange(0, 8), tl.sum(product.reshape(8, 128), 1))

    a, b, out = sample(device, 64, 32, limit=4), sample(device, 32, 16, limit=4), blank(device, 8)
    kernel[(1,)](a.half(), b.half(), out)
    assert_equal(out, (a @ b).view(8, 128).sum(1))


@pytest.mark.targets("gfx942")
@pytest.mark.parametrize("k", [16, 32])
def test_a_small_fp32_dot(device, k):
    @triton.jit
    def kernel(a, b, out, K: tl.constexpr):
        left = tlx.local_alloc((128, K), tl.float32, 1)[0]
        tlx.local_store(left, tl.load(a + cells(128, K)))
        tl.store(out + cells(128, 16), tl.dot(tlx.local_load(left), tl.load(b + cells(K, 16))))

    a, b = sample(device, 128, k, limit=4), sample(device, k, 16, limit=4)
    out = blank(device, 128, 16)
    kernel[(1,)](a, b, out, k, num_warps=8)
    assert_equal(out, a @ b)
