"""The helper modules and keywords that existing kernels use from outside the `tlx` namespace."""

import pytest
import tlx
import torch
import triton
import triton.language as tl
from support.tiles import assert_equal, blank, read, sample, tiles, write
from triton.language.extra.cuda.inline_ptx_lib import (
    _fma_f32x2,
    _mul_f32x2,
    _sub_f32x2,
    tanh_approx_fp32,
)
from triton.language.extra.subtile_ops import _join_n_2D, _split_n_2D
from triton.language.extra.tlx.warp_spec import get_bufidx_phase


@triton.jit
def slots(out):
    for i in range(7):
        slot, phase = get_bufidx_phase(i, 3)
        tl.store(out + i, slot * 10 + phase)
    slot, phase = tlx.warp_spec.get_bufidx_phase(10, NUM_BUFFERS=3)
    tl.store(out + 7, slot * 10 + phase)


def test_get_bufidx_phase(device):
    out = blank(device, 8, dtype=torch.int32)
    slots[(1,)](out)
    assert_equal(out, [0, 10, 20, 1, 11, 21, 0, 11])


@triton.jit
def arithmetic(x, out, scale):
    at = tl.arange(0, 16)[:, None] * 64 + tl.arange(0, 64)[None, :]
    a, row = tl.load(x + at), tl.load(x + tl.arange(0, 16))[:, None]
    tl.store(out + at, _mul_f32x2(a, row))
    tl.store(out + 1024 + at, _sub_f32x2(a, row))
    tl.store(out + 2048 + at, _fma_f32x2(a, scale, -row))
    tl.store(out + 3072 + at, tanh_approx_fp32(a))


def test_inline_ptx_lib(device):
    x, out = torch.randn(16, 64, device=device), blank(device, 4, 16, 64)
    arithmetic[(1,)](x, out, 0.5)
    row = x[0, :16, None]
    assert_equal(out[:3], torch.stack([x * row, x - row, x * 0.5 - row]))
    torch.testing.assert_close(out[3], x.tanh(), rtol=2**-10, atol=0)  # tanh.approx's bound.


@triton.jit
def subtiles(x, blocks, joined, PARTS: tl.constexpr):
    at = tl.arange(0, 16)[:, None] * 64 + tl.arange(0, 64)[None, :]
    parts = _split_n_2D(tl.load(x + at), PARTS)
    size: tl.constexpr = 1024 // PARTS
    for i in tl.static_range(PARTS):
        tl.store(blocks + i * size + tl.arange(0, size), parts[i].reshape(size))
    tl.store(joined + at, _join_n_2D(parts))


@pytest.mark.parametrize("parts", [1, 4])
def test_subtile_ops(device, parts):
    x = sample(device, 16, 64)
    blocks, joined = blank(device, parts, 16, 64 // parts), blank(device, 16, 64)
    subtiles[(1,)](x, blocks, joined, parts)
    assert_equal(blocks, torch.stack(x.chunk(parts, dim=1)))
    assert_equal(joined, x)


@triton.jit
def reduce_into(desc, HOW: tl.constexpr):
    desc.store([0, 0], tl.full((8, 8), 6, tl.int32), store_reduce=HOW)


@pytest.mark.needs("tma")
@pytest.mark.parametrize(
    ("how", "expected"),
    [("", 6), ("add", 9), ("min", 3), ("max", 6), ("and", 2), ("or", 7), ("xor", 5)],
)
def test_store_reduce_keyword(device, how, expected):
    x = torch.full((8, 8), 3, dtype=torch.int32, device=device)
    reduce_into[(1,)](tiles(x, 8, 8), how)
    assert x.unique().tolist() == [expected]


@triton.jit
def concatenate(x, out, DIM: tl.constexpr):
    at = tl.arange(0, 8)[:, None] * 16 + tl.arange(0, 16)[None, :]
    both = tl.cat(tl.load(x + at), tl.load(x + 128 + at), dim=DIM)
    tl.store(out + tl.arange(0, 256), both.reshape(256))


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_cat_along_a_dimension(device, dim):
    x, out = sample(device, 2, 8, 16), blank(device, 256)
    concatenate[(1,)](x, out, dim)
    assert_equal(out, torch.cat([x[0], x[1]], dim).flatten())


@pytest.mark.needs("register_dots", "tma")
def test_dot_on_explicit_mma_layouts(device):
    @triton.jit
    def kernel(x, out):
        rows: tl.constexpr = tlx.nv_mma_shared_layout_encoding.make_default((64, 64), tl.float16)
        columns: tl.constexpr = tlx.nv_mma_shared_layout_encoding(
            (64, 64), (0, 1), tl.float16, (1, 1), (1, 1), (1, 0), False, True
        )
        a = tlx.local_alloc((64, 64), tl.float16, 1, layout=rows)
        b = tlx.local_alloc((64, 64), tl.float16, 1, layout=columns)
        tlx.local_store(a, read(x, (64, 64)))
        tlx.local_store(b, read(x + 4096, (64, 64)))
        write(out, tlx.async_dot_wait(0, tlx.async_dot(a, b)))

    x, out = sample(device, 2, 64, 64, dtype=torch.float16, limit=8), blank(device, 64, 64)
    kernel[(1,)](x, out)
    assert_equal(out, x[0].float() @ x[1].float())
