"""`tlx.ops.quantized_matmul`: its results, its refusals and its code."""

import pytest
import tlx
import torch
from support.cases import on_gpu
from tlx.ops._gemm.quantized.hopper_configs import TILINGS
from tlx.ops._gemm.quantized.op import launch_quantized_matmul

from ops import checks
from ops.gemm.quantized_reference import check, quantized

pytestmark = [pytest.mark.needs("wgmma"), pytest.mark.not_compiled]
simulated = pytest.mark.usefixtures("simulator")
both_types = pytest.mark.parametrize(
    "dtype", [torch.bfloat16, pytest.param(torch.float16, marks=pytest.mark.sweep)]
)


@pytest.mark.parametrize(
    ("m", "n", "k", "bits", "groups", "dtype", "asymmetric"),
    [
        pytest.param(3, 70, 1152, 4, 3, torch.float16, True, id="few tokens"),
        pytest.param(9, 70, 2304, 4, 6, torch.float16, True, id="parts inside a group"),
        pytest.param(260, 390, 64, 4, 2, torch.bfloat16, False, id="several tiles a CTA"),
        pytest.param(8, 20, 96, 4, 1, torch.bfloat16, False, id="few tokens, one group"),
        pytest.param(1, 20, 72, 4, 1, torch.bfloat16, True, id="one token, odd runs"),
        pytest.param(40, 131, 201, 8, 1, torch.bfloat16, True, id="odd shapes"),
        pytest.param(17, 64, 384, 8, 2, torch.float16, False, id="groups of 192"),
        on_gpu(1, 9000, 1056, 4, 33, torch.bfloat16, True),
        on_gpu(12, 4096, 2176, 4, 17, torch.float16, True),
        on_gpu(3, 4096, 4096, 4, 32, torch.float16, True),
        on_gpu(30, 4096, 4096, 4, 32, torch.bfloat16, True),
        on_gpu(250, 4096, 4096, 4, 32, torch.bfloat16, True),
        on_gpu(1500, 4000, 2048, 4, 64, torch.bfloat16, False),
        on_gpu(100, 1001, 1030, 8, 1, torch.bfloat16, False),
        on_gpu(1500, 4000, 1024, 8, 4, torch.float16, True),
    ],
)
def test_is_as_accurate_as_a_linear_layer(device, m, n, k, bits, groups, dtype, asymmetric):
    check(m, n, k, bits, groups, dtype, device, asymmetric)


@both_types
@pytest.mark.parametrize("zero", [-128, 127])
def test_every_int8_value_is_dequantized_exactly(device, dtype, zero):
    weight = checks.unaligned(torch.arange(-128, 128, device=device).to(torch.int8).view(16, 16))
    zeros = torch.full([16], zero, dtype=torch.int8, device=device)
    a, scales = torch.eye(16).to(device, dtype), torch.ones(16).to(device, dtype)
    out = tlx.ops.quantized_matmul(a, weight, scales, zeros)
    assert torch.equal(out.T.int(), weight.int() - zero)


@both_types
@pytest.mark.parametrize("m", [8, 16])
def test_every_int4_value_is_rounded_once(device, dtype, m):
    values = (torch.arange(17 * 16)[:, None] + torch.arange(32) * 3) % 16
    zeros, scales = torch.arange(17 * 16) // 16, (torch.rand(17 * 16) + 0.5).to(dtype)
    weight = values[:, ::2] | values[:, 1::2] << 4
    tensors = torch.eye(m, 32, dtype=dtype), weight.byte(), scales, zeros.byte()
    out = tlx.ops.quantized_matmul(*(tensor.to(device) for tensor in tensors))
    assert torch.equal(out.cpu(), (values.T[:m] - zeros).to(dtype) * scales)


@pytest.mark.parametrize(("m", "n", "k"), [(0, 8, 32), (4, 0, 32), (4, 8, 0)])
def test_zero_size(device, m, n, k):
    check(m, n, k, 4, 1, torch.float16, device)


@simulated
@pytest.mark.parametrize("n", [16, 17])
def test_the_result_may_be_changed_in_place(n):
    weights, _ = quantized(n, 32, 8, 1, torch.float16, "cpu")
    bias = torch.zeros(n).half().requires_grad_()
    out = tlx.ops.quantized_matmul(torch.randn(1, 32).half(), *weights, bias=bias)
    out.mul_(3).sum().backward()
    assert bias.grad.tolist() == [3] * n


@simulated
def test_opcheck():
    weights, _ = quantized(16, 64, 4, 1, torch.float16, "cpu", asymmetric=True)
    a, bias = (torch.randn(shape).half().requires_grad_() for shape in [(4, 64), 16])
    torch.library.opcheck(torch.ops.tlx.quantized_matmul, (a, *weights, bias))


@simulated
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": torch.zeros(4, 64)}, "a is torch.float32"),
        ({"weight": torch.zeros(16, 8, dtype=torch.int32)}, "weight is torch.int32"),
        ({"weight": torch.zeros(16, 64, dtype=torch.uint8)}, r"\[N, K / 2\]"),
        ({"scales": torch.ones(15).half()}, r"scales must be \[N\]"),
        ({"scales": torch.ones(16, 4).half()}, "multiples of 32"),
        ({"scales": torch.ones(16).half().requires_grad_()}, "no gradient for scales"),
        ({"zeros": torch.zeros(16).half()}, "zeros is torch.float16"),
        ({"zeros": torch.zeros(16, 2, dtype=torch.uint8)}, r"zeros is \[16, 2\]"),
    ],
)
def test_refusals_name_the_cause(change, message):
    (weight, scales, _), _ = quantized(16, 64, 4, 1, torch.float16, "cpu")
    arguments = {"a": torch.zeros(4, 64).half(), "weight": weight, "scales": scales}
    with pytest.raises((TypeError, ValueError), match=message):
        tlx.ops.quantized_matmul(**arguments | change)


@pytest.mark.parametrize(
    ("m", "bits"), [(256, 4), *(pytest.param(16, bits, marks=pytest.mark.sweep) for bits in (4, 8))]
)
def test_compiles_cleanly(m, bits):
    weights, _ = quantized(128, 256, bits, 2, torch.bfloat16, "cpu", asymmetric=True)
    a, bias = torch.empty(m, 256).bfloat16(), torch.empty(128).bfloat16()
    (config,) = (tiling for tiling in TILINGS if tiling.block_m == m)
    launches = checks.launches_of(launch_quantized_matmul, a, *weights, bias, config)
    checks.assert_compiles_cleanly(*launches)


@pytest.mark.parametrize("asymmetric", [True, pytest.param(False, marks=pytest.mark.sweep)])
def test_few_tokens_keep_their_operands_in_the_threads_that_load_them(asymmetric):
    weights, _ = quantized(128, 1024, 4, 8, torch.bfloat16, "cpu", asymmetric)
    a = torch.empty(1, 1024).bfloat16()
    (launch,) = checks.launches_of(launch_quantized_matmul, a, *weights, None)
    checks.assert_compiles_cleanly(launch)
    before_the_sums = launch.compile().ir["sass"].rpartition("HMMA")[0]
    assert before_the_sums and "STS" not in before_the_sums and "SHFL" not in before_the_sums


def test_few_tokens_load_whole_vectors_at_any_stride_that_needs_no_copy():
    weights, _ = quantized(128, 1024, 4, 8, torch.bfloat16, "cpu")
    codes = set()
    for stride in 1024, 1032:
        a = torch.empty(4, stride).bfloat16()[:, :1024]
        (launch,) = checks.launches_of(launch_quantized_matmul, a, *weights, None)
        codes.add(launch.compile().ir["sass"])
    assert len(codes) == 1


@pytest.mark.parametrize(("bits", "groups"), [(4, 4), (4, 32), (8, 4), (8, 32)])
def test_every_variant_has_stages_enough_not_to_hang(bits, groups):
    weights, _ = quantized(128, 1024, bits, groups, torch.bfloat16, "cpu")
    in_parts = [tiling._replace(parts=2) for tiling in TILINGS]
    for config in *TILINGS, *in_parts, *(tiling._replace(splits=2) for tiling in TILINGS[:-1]):
        arguments = torch.empty(config.block_m, 1024).bfloat16(), *weights, None, config
        launch = checks.launches_of(launch_quantized_matmul, *arguments)[0]
        named = dict(zip(launch.kernel.arg_names, launch.arguments, strict=True))
        is_whole_step = named["descs"][0].block_shape[1] > 64
        assert named["A_STAGES"] >= (2 if is_whole_step else 3) and named["W_STAGES"] >= 2


@pytest.mark.gpu
def test_result_past_two_to_the_31(device):
    weights, exact = quantized(4096, 128, 4, 1, torch.float16, device)
    a = torch.randn(2**19 + 256, 128, dtype=torch.float16, device=device)
    out, last = tlx.ops.quantized_matmul(a, *weights)[-300:], a[-300:]
    checks.assert_as_accurate([out], [last @ exact.half().T], [last.double() @ exact.T])


@pytest.mark.gpu
def test_opcheck_graph_and_stream(device):
    weights, _ = quantized(1024, 2048, 4, 16, torch.float16, device, asymmetric=True)
    a, bias = (torch.randn(shape, device=device).half() for shape in [(8, 2048), 1024])

    def call():
        return tlx.ops.quantized_matmul(a, *weights, bias=bias)

    checks.assert_replays_in_a_graph(call, a)
    checks.assert_follows_its_stream(call, a)
    arguments = a.requires_grad_(), *weights, bias.requires_grad_()
    torch.library.opcheck(torch.ops.tlx.quantized_matmul, arguments)
