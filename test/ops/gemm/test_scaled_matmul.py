"""`tlx.ops.scaled_matmul`: its results, its refusals and its code."""

import pytest
import tlx
import torch
from tlx.ops._gemm.scaled.hopper_configs import choose_config
from tlx.ops._gemm.scaled.op import launch_scaled_matmul

from ops import checks
from ops.calls import without_replay
from ops.gemm.scaled_reference import E4M3, E5M2, check, exact, inputs, opcheck

pytestmark = [pytest.mark.needs("wgmma"), pytest.mark.not_compiled]
simulated = pytest.mark.usefixtures("simulator")


@pytest.mark.parametrize(
    ("scaling", "fast", "sizes", "shape"),
    [
        ("block", False, (4096, 4096, 4096), (2, 256, 2, 1)),
        ("row", True, (4096, 4096, 4096), (2, 256, 2, 1)),
        ("block", True, (4096, 768, 1024), (2, 192, 1, 1)),
        ("block", False, (20, 1024, 8192), (1, 32, 1, 4)),
        pytest.param("row", False, (4096, 4096, 4096), (2, 256, 2, 1), marks=pytest.mark.sweep),
        pytest.param("row", False, (8, 16384, 4096), (1, 16, 1, 1), marks=pytest.mark.sweep),
    ],
)
def test_the_tiles_of_other_sizes(device, scaling, fast, sizes, shape, monkeypatch):
    config = choose_config(*sizes, scaling == "block" or not fast, 132)
    assert (config.consumers, config.width, config.cluster, config.splits) == shape
    monkeypatch.setattr("tlx.ops._gemm.scaled.hopper.choose_config", lambda *_: config)
    m, n = (40, 150) if config.swapped else (250, 600) if device == "cpu" else (4000, 3000)
    with without_replay():
        check(m, n, 600, scaling, device, fast=fast)


@pytest.mark.parametrize("scaling", ["tensor", "row", "block"])
def test_odd_shapes_with_bias(device, scaling):
    check(130, 131, 137, scaling, device, bias=True, a_type=E5M2, dtype=torch.float16)


@simulated
def test_fp32_result_from_unaligned_and_row_major_operands():
    a, b, *scales = inputs(20, 150, 64, "row", "cpu")
    out = tlx.ops.scaled_matmul(
        checks.unaligned(a), b.contiguous(), *scales, out_dtype=torch.float32
    )
    torch.testing.assert_close(out, exact(a, b, *scales, "row").float())


@pytest.mark.parametrize("shape", [(0, 8, 16), (8, 0, 16), (8, 8, 0)])
def test_zero_size_gives_the_bias(device, shape):
    bias = torch.randn(shape[1], device=device).bfloat16()
    out = tlx.ops.scaled_matmul(*inputs(*shape, "row", device), bias=bias)
    assert torch.equal(out, bias.expand(shape[:2]))


@simulated
def test_opcheck():
    opcheck(*inputs(8, 20, 32, "row", "cpu"))


@simulated
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": torch.zeros(8, 32)}, "a is torch.float32"),
        ({"b": torch.zeros(31, 20, dtype=E4M3)}, r"b is \[31, 20\]"),
        ({"scale_a": torch.ones(8)}, r"use \[8, 1\] and \[1, 20\]"),
        ({"scale_b": torch.ones(1, 20).half()}, "scale_b is torch.float16"),
        ({"scale_b": torch.ones(1, 20, device="meta")}, "scale_b is on meta"),
        ({"scale_a": torch.ones(8, 1, requires_grad=True)}, "no gradient for scale_a"),
        ({"bias": torch.zeros(8).bfloat16()}, r"bias is \[8\]"),
        ({"out_dtype": E4M3}, "out_dtype is torch.float8_e4m3fn"),
    ],
)
def test_refusals_name_the_cause(change, message):
    names = "a", "b", "scale_a", "scale_b"
    arguments = dict(zip(names, inputs(8, 20, 32, "row", "cpu"), strict=True))
    with pytest.raises((TypeError, ValueError), match=message):
        tlx.ops.scaled_matmul(**arguments | change)


def test_cpu_tensors_need_the_simulator():
    with pytest.raises(ValueError, match="on cpu"):
        tlx.ops.scaled_matmul(*inputs(8, 20, 32, "row", "cpu"))


@pytest.mark.parametrize(
    ("scaling", "fast", "dtype"),
    [("row", True, torch.bfloat16), ("row", False, torch.float32), ("block", False, torch.float16)],
)
def test_widest_tile_compiles_cleanly(scaling, fast, dtype):
    bias = None if fast else torch.empty(512, dtype=dtype)
    arguments = *inputs(256, 512, 256, scaling, "cpu"), bias, dtype, scaling == "block", fast
    arguments += (choose_config(8192, 8192, 8192, not fast, 132),)
    checks.assert_compiles_cleanly(*checks.launches_of(launch_scaled_matmul, *arguments))


@pytest.mark.gpu
@pytest.mark.parametrize("fast", [False, True])
def test_row_wise_is_as_accurate_as_pytorch(device, fast):
    operands = inputs(2048, 4096, 4096, "row", device)
    ours = tlx.ops.scaled_matmul(*operands, use_fast_accum=fast)
    theirs = torch._scaled_mm(*operands, out_dtype=torch.bfloat16, use_fast_accum=fast)
    checks.assert_as_accurate([ours], [theirs], [exact(*operands, "row")])


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(2000, 4000, 4200), (77, 301, 250)])
def test_block_scales(device, shape):
    check(*shape, "block", device)


@pytest.mark.gpu
def test_bias_and_mixed_types(device):
    check(2000, 4000, 300, "tensor", device, bias=True, a_type=E5M2, dtype=torch.float16)


@pytest.mark.gpu
def test_result_past_two_to_the_31(device):
    a, b, scale_a, scale_b = inputs(2**19 + 256, 4096, 128, "row", device)
    truth = exact(a[-300:], b, scale_a[-300:], scale_b, "row")
    out = tlx.ops.scaled_matmul(a, b, scale_a, scale_b)[-300:]
    checks.assert_as_accurate([out], [truth.bfloat16()], [truth])


@pytest.mark.gpu
def test_opcheck_graph_and_stream(device):
    operands = inputs(2048, 4096, 256, "row", device)
    opcheck(*operands)
    checks.assert_replays_in_a_graph(lambda: tlx.ops.scaled_matmul(*operands), operands[0])
    checks.assert_follows_its_stream(lambda: tlx.ops.scaled_matmul(*operands), operands[0])
