"""`matmul` is as accurate as PyTorch, gradients included."""

import pytest
import tlx
import torch

from ops import checks
from ops.checks import unaligned
from ops.gemm.reference import ACTIVATIONS, check, matrix

pytestmark = pytest.mark.not_compiled


@pytest.mark.parametrize("a_transposed", [False, True])
@pytest.mark.parametrize("b_transposed", [False, True])
def test_transposes(device, a_transposed, b_transposed):
    check([matrix(device, 520, 200, a_transposed), matrix(device, 200, 264, b_transposed)])


@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (3, 301, 77), (257, 5, 130)])
def test_odd_sizes_and_addresses_in_bf16(device, m, n, k):
    a, b = matrix(device, m, k, dtype=torch.bfloat16), matrix(device, k, n, dtype=torch.bfloat16)
    check([unaligned(a), b])


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_bias_and_activation(device, activation):
    a, b, bias = matrix(device, 130, 64) / 8, matrix(device, 64, 200), matrix(device, 1, 200)[0]
    check([a, b, bias], activation)
    fused = tlx.ops.matmul(a, b, bias, activation=activation)
    exact = ACTIVATIONS[activation](a.float() @ b.float() + bias)
    torch.testing.assert_close(fused, exact.half(), atol=1e-4, rtol=2e-3)


@pytest.mark.parametrize(("m", "n", "k"), [(0, 8, 8), (8, 0, 8), (8, 8, 0)])
def test_empty_matrices(device, m, n, k):
    check([matrix(device, m, k), matrix(device, k, n), matrix(device, 1, n)[0]], "relu")


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((2, 1, 9, 16), (3, 16, 24)),
        ((3, 5, 16), (16, 13)),
        ((16,), (2, 16, 24)),
        ((2, 9, 16), (16,)),
        ((16,), (16,)),
        ((1, 9, 16), (1, 16, 8)),
        ((0, 9, 16), (0, 16, 8)),
        ((9, 16), (3, 16, 13)),
    ],
    ids=str,
)
@pytest.mark.needs("wgmma")
def test_operands_broadcast_as_in_torch_matmul(device, left, right):
    a, b = (checks.random(*shape, dtype=torch.float16, device=device) for shape in (left, right))
    bias = [matrix(device, 1, right[-1])[0]] if len(right) > 1 else []
    check([a, b, *bias])


def test_matmul_opcheck(device):
    inputs = matrix(device, 24, 16), matrix(device, 16, 40), matrix(device, 1, 40)[0].clone()
    torch.library.opcheck(
        torch.ops.tlx.matmul, (*(t.requires_grad_() for t in inputs), "gelu", True)
    )


@pytest.mark.parametrize("activation", [name for name in ACTIVATIONS if name])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_activations_round_as_the_exact_ones(device, dtype, activation):
    """Over all the type's range, each value is the true one or its neighbour, and NaN stays NaN."""
    bias = torch.arange(-(2**15), 2**15, 31, dtype=torch.int16, device=device).view(dtype)
    bias = bias[~bias.isinf()]
    zeros = bias.new_zeros(8, len(bias))
    out = tlx.ops.matmul(zeros[:1, :8], zeros, bias, activation=activation)[0]
    exact = ACTIVATIONS[activation](bias.double()).to(dtype)
    torch.testing.assert_close(out, exact, rtol=torch.finfo(dtype).eps, atol=1e-7, equal_nan=True)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("m", "n"), [(4096, 4096), (384, 11008), (1500, 1400), (4096, 768), (128, 4096)]
)
def test_each_tile_shape(device, m, n):
    a, b = matrix(device, m, 1000), matrix(device, 1000, n)
    checks.assert_as_accurate([tlx.ops.matmul(a, b)], [a @ b], [a.double() @ b.double()])
