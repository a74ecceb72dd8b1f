"""Rounding, reductions over lanes, and conversion to MXFP8."""

import pytest
import tlx
import torch
import triton
import triton.language as tl

# isort: split
from triton.language.extra.tlx.mxfp8_utils import (
    _cvt_e4m3x4_f32,
    _to_mxfp8_32x32_block,
    _to_mxfp8_block_with_block_amax,
)

from language.blackwell.test_tensor_memory import offsets

pytestmark = [pytest.mark.needs("tcgen05"), pytest.mark.filterwarnings("error::tlx.KernelWarning")]


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float8_e5m2, torch.float8_e4m3fn], ids=str
)
@pytest.mark.needs("stochastic_rounding")
def test_stochastic_rounding_is_unbiased_and_saturates(device, dtype):
    @triton.jit
    def kernel(x, bits, out):
        at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
        random = tl.load(bits + at).to(tl.uint32)
        tl.store(out + at, tlx.stoch_round(tl.load(x + at), tlx.dtype_of(out), random))

    step, largest = torch.finfo(dtype).eps, torch.finfo(dtype).max
    x = torch.tensor([1 + step / 4, -1 - 3 * step / 4, 1.5, 3.4e38]).repeat_interleave(4096)
    bits = torch.randint(-(2**31), 2**31, x.shape, dtype=torch.int32)
    out = torch.empty(x.shape, dtype=dtype, device=device)
    kernel[(16,)](x.to(device), bits.to(device), out)
    low, high, exact, huge = out.cpu().float().view(4, -1)
    assert set(low.tolist()) == set((-high).tolist()) == {1, 1 + step}
    # Five standard deviations of the mean of 4096 draws.
    assert (low > 1).float().mean().item() == pytest.approx(0.25, abs=0.034)
    assert (high < -1).float().mean().item() == pytest.approx(0.75, abs=0.034)
    assert (exact == 1.5).all() and (huge == largest).all()


@pytest.mark.needs("float_redux")
def test_warp_redux(device):
    @triton.jit
    def kernel(x, out):
        values = tl.load(x + offsets(64, 4))
        tl.store(out + offsets(64, 4), tlx.warp_redux(values, "max"))
        tl.store(out + 256 + offsets(64, 4), tlx.warp_redux(values, "abs_min"))

    x = torch.randn(2, 32, 4).to(device)
    x[:, :, 0] = -0.0
    x[0, 5, 0] = 0.0
    out = x.new_empty(2, 2, 32, 4)
    kernel[(1,)](x, out)
    assert torch.equal(out[0], x.amax(1, keepdim=True).expand_as(x))
    assert torch.equal(out[1], x.abs().amin(1, keepdim=True).expand_as(x))
    assert out[0, :, 0, 0].signbit().tolist() == [False, True]


@pytest.mark.parametrize(
    ("dtype", "rows"), [(torch.float8_e4m3fn, 1), (torch.float8_e5m2, 32)], ids=str
)
def test_conversion_to_mxfp8(device, dtype, rows):
    @triton.jit
    def kernel(x, out, scales, ROWS: tl.constexpr):
        values = tl.load(x + offsets(64, 64))
        if ROWS == 1:
            data, exponents = tlx._to_mxfp8_block(values, 32, tlx.dtype_of(out))
        else:
            data, exponents = _to_mxfp8_32x32_block(values, 32, tlx.dtype_of(out))
        tl.store(out + offsets(64, 64), data)
        tl.store(scales + offsets(64, 2), exponents)

    largest = torch.finfo(dtype).max
    x = torch.randn(64, 64) * torch.logspace(-9, 9, 64)[:, None]
    x[:32, :32], x[32:, 32:] = 0, 4 * largest  # The smallest scale, and one that is exact.
    out = torch.empty(64, 64, dtype=dtype, device=device)
    scales = torch.empty(64, 2, dtype=torch.uint8, device=device)
    kernel[(1,)](x.to(device), out, scales, rows)
    amax = x.double().abs().view(-1, rows, 2, 32).amax((1, 3)).repeat_interleave(rows, 0)
    powers = (amax / largest).log2().ceil().clamp(min=-127)
    assert torch.equal(scales.cpu().double(), powers + 127)
    expected = (x.double() / powers.exp2().repeat_interleave(32, 1)).float().to(dtype)
    assert torch.equal(out.cpu().float(), expected.float())


def test_conversion_with_a_given_amax_saturates(device):
    @triton.jit
    def kernel(x, out):
        values = tl.load(x + offsets(4, 32))
        amax = tl.full((4, 1), 896, tl.float32)
        halved, _ = _to_mxfp8_block_with_block_amax(values, amax, 32, tl.float8e4nv)
        tl.store(out + offsets(4, 32), halved)
        tl.store(out + 128 + offsets(4, 32), _cvt_e4m3x4_f32(values))

    x = torch.randn(4, 32) * 1000
    out = torch.empty(2, 4, 32, dtype=torch.float8_e4m3fn, device=device)
    kernel[(1,)](x.to(device), out)
    expected = torch.stack([x / 2, x]).clamp(-448, 448).to(out.dtype)
    assert torch.equal(out.cpu().float(), expected.float())
