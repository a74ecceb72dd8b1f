"""Groups, FP8, MXFP8 and MXFP4 on Blackwell's GEMM."""

import pytest
import torch
from support.launches import tutorial
from tlx.ops import scaled_matmul

from ops.gemm import scaled_reference
from ops.gemm.grouped_reference import operands
from ops.gemm.test_grouped_matmul import check as check_grouped

pytestmark = [pytest.mark.needs("tcgen05"), pytest.mark.filterwarnings("error::tlx.KernelWarning")]
E8M0, FP4 = torch.float8_e8m0fnu, torch.float4_e2m1fn_x2
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


def test_groups_in_both_passes(device):
    check_grouped(*operands("rows", [0, 131, 131, 134, 400], 405, 72, 35, torch.bfloat16, device))


def test_row_wise_scales(device):
    scaled_reference.check(130, 131, 137, "row", device, bias=True, a_type=E5M2)


def microscaled(rows, k, dtype, device):
    """A matrix, its scales, and the values that they stand for."""
    if dtype == FP4:
        codes, sizes = torch.randint(16, (rows, k)), torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
        values = torch.cat([sizes, -sizes])[codes]
        data = (codes[:, ::2] | codes[:, 1::2] << 4).byte()
    else:
        values = torch.randint(-4, 5, (rows, k)).float()
        data = values.to(dtype).view(torch.uint8)
    exponents = torch.randint(-2, 3, (rows, k // 32))
    values = values * torch.exp2(exponents).repeat_interleave(32, 1)
    return data.to(device).view(dtype), (exponents + 127).byte().to(device).view(E8M0), values


@pytest.mark.parametrize(
    ("m", "n", "k", "types"), [(300, 200, 416, (E4M3, E5M2)), (70, 136, 288, (FP4, FP4))], ids=str
)
def test_microscales(device, m, n, k, types):
    (a, scale_a, left), (b, scale_b, right) = map(microscaled, (m, n), (k, k), types, [device] * 2)
    bias = torch.arange(float(n), device=device)
    out = scaled_matmul(a, b.T, scale_a, scale_b.T, bias=bias, out_dtype=torch.float32)
    assert torch.equal(out.cpu(), left @ right.T + bias.cpu())


@pytest.mark.not_compiled
def test_microscales_in_the_tensor_cores_order(device):
    (a, scale_a, left), (b, scale_b, right) = (
        microscaled(n, 256, E4M3, device) for n in (256, 128)
    )
    scales = (tutorial(13)["in_blocks"](x.view(torch.uint8)).flatten() for x in (scale_a, scale_b))
    out = scaled_matmul(a, b.T, *(x.view(E8M0) for x in scales), out_dtype=torch.float32)
    assert torch.equal(out.cpu(), left @ right.T)


@pytest.mark.not_compiled
def test_refusals(device):
    (a, scales, _), (narrow, _, _) = (microscaled(8, 64, dtype, device) for dtype in (E4M3, FP4))
    with pytest.raises(ValueError, match=r"scale_b is \[8, 2\]; use \[2, 8\], or \[512\]"):
        scaled_matmul(a, a.T, scales, scales)
    with pytest.raises(ValueError, match="multiple of 32"):
        scaled_matmul(a[:, :48], a.T[:48], scales, scales.T)
    with pytest.raises(TypeError, match="float4_e2m1fn_x2"):
        scaled_matmul(a, narrow.T, scales, scales.T)
    with pytest.raises(ValueError, match="no fp32 scales by blocks"):
        scaled_matmul(*scaled_reference.inputs(130, 256, 256, "block", device))
