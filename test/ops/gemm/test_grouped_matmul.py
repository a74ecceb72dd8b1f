"""`tlx.ops.grouped_matmul`: its results, its refusals and its code."""

import pytest
import torch
from support.cases import on_gpu
from tlx.ops import grouped_matmul
from tlx.ops._gemm.grouped.op import launch_grouped_matmul

from ops import checks
from ops.gemm.grouped_reference import block_scaled, operands, reference, row_scaled, row_scales
from ops.gemm.scaled_reference import E4M3

pytestmark = [pytest.mark.needs("wgmma"), pytest.mark.not_compiled]
simulated = pytest.mark.usefixtures("simulator")
BF16 = torch.bfloat16
MANY = sorted(number * number % 9973 for number in range(130))


def check(a, b, offs):
    """The result and both gradients are as accurate as a loop of PyTorch's products."""
    grad = torch.randn_like(reference(a, b, offs))
    checks.assert_as_accurate(
        checks.with_gradients(lambda *t: grouped_matmul(*t, offs), (a, b), grad),
        checks.with_gradients(lambda *t: reference(*t, offs), (a, b), grad),
        checks.with_gradients(lambda *t: reference(*t, offs), (a, b), grad, torch.float64),
    )


@pytest.mark.parametrize(
    ("form", "ends", "m", "k", "n"),
    [
        ("rows", [0, 131, 131, 134, 200], 205, 72, 35),
        ("terms", [70, 70, 73], 20, 80, 35),
        ("columns", [3, 3, 30], 20, 24, 35),
        ("batches", [0, 0], 20, 24, 35),
        on_gpu("rows", MANY, 10000, 520, 776),
        on_gpu("rows", [2500, 2500, 7001], 7001, 1024, 1024),
    ],
)
def test_both_passes(device, form, ends, m, k, n):
    check(*operands(form, ends, m, k, n, BF16, device))


@pytest.mark.parametrize("ends", [[20, 5, 2**31 - 1], [-(2**31), -1, 0]])
def test_wrong_offsets_stay_within_the_tensors(device, ends):
    check(*operands("rows", ends, 30, 16, 16, BF16, device))


def test_a_nan_stays_in_its_group(device):
    a, b, offs = operands("rows", [5, 9, 20], 24, 16, 16, BF16, device)
    grad = torch.ones(24, 16, dtype=BF16, device=device)
    for rows in (a[5:9], a[20:], grad[5:9], grad[20:], b[1]):
        rows.fill_(torch.nan)
    out, grad_a, grad_b = checks.with_gradients(lambda *t: grouped_matmul(*t, offs), (a, b), grad)
    for result in (out, grad_a):
        assert result.isnan().any(1).nonzero().flatten().tolist() == [5, 6, 7, 8]
        assert not result[20:].any()
    assert grad_b.isnan().flatten(1).any(1).tolist() == [False, True, False]
    assert grad_b.stride() == b.stride()


@pytest.mark.parametrize("form", ["rows", "terms"])
@pytest.mark.parametrize(
    ("ends", "sizes"), [([0], (0, 8, 8)), ([8], (8, 0, 8)), ([8], (8, 8, 0)), ([], (8, 8, 8))]
)
def test_zero_size(device, form, ends, sizes):
    out = grouped_matmul(*operands(form, ends, *sizes, BF16, device))
    assert out.shape == (len(ends),) * (form == "terms") + sizes[::2] and not out.any()


@pytest.mark.parametrize(
    ("form", "ends", "m", "k", "n", "fast"),
    [
        ("rows", [3, 3, 70], 75, 144, 35, False),
        ("terms", [16, 16, 160, 163, 163, 170, 350], 20, 355, 35, True),
        ("columns", [3, 30], 20, 32, 35, False),
        ("batches", [0, 0], 20, 32, 35, False),
        on_gpu("rows", MANY, 10000, 256, 776, True),
        on_gpu("terms", [512, 512, 528, 701, 701, 1424], 1000, 1440, 776, False),
    ],
)
def test_fp8(device, form, ends, m, k, n, fast):
    tensors = operands(form, ends, m, k, n, E4M3, device)
    scale_a, scale_b = row_scales(*tensors)
    out = grouped_matmul(*tensors, scale_a=scale_a, scale_b=scale_b, use_fast_accum=fast)
    truth = row_scaled(*tensors, scale_a, scale_b)
    checks.assert_as_accurate([out], [truth.to(BF16)], [truth])


@pytest.mark.parametrize(("ends", "k", "n"), [([3, 3, 70], 200, 136), on_gpu(MANY, 512, 776)])
def test_fp8_with_block_scales(device, ends, k, n):
    tensors, depth = operands("rows", ends, ends[-1], k, n, E4M3, device), -(-k // 128)
    scale_a = torch.rand(ends[-1], depth, device=device)
    scale_b = torch.rand(len(ends), depth, -(-n // 128), device=device)
    out = grouped_matmul(*tensors, scale_a=scale_a, scale_b=scale_b)
    truth = block_scaled(*tensors, scale_a, scale_b)
    checks.assert_as_accurate([out], [truth.to(BF16)], [truth])


def test_an_fp8_nan_stays_in_its_group_of_terms(device):
    a, b, offs = operands("terms", [5, 20, 40], 8, 48, 8, E4M3, device)
    for terms in (a[:, 5:20], b[5:20], a[:, 40:], b[40:]):
        terms.fill_(torch.nan)
    scale_a, scale_b = row_scales(a, b, offs)
    out = grouped_matmul(a, b, offs, scale_a=scale_a, scale_b=scale_b, use_fast_accum=True)
    assert out.isnan().flatten(1).any(1).tolist() == [False, True, False]


@simulated
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": torch.zeros(8, 16)}, "a is torch.float32"),
        ({"a": torch.zeros(8, 24, dtype=BF16)}, r"\[8, 24\], \[2, 16, 8\]; they must be"),
        ({"a": torch.zeros(2, 8, 16, dtype=BF16)}, "take no offs"),
        ({"a": torch.zeros(1, 16, dtype=BF16).expand(2**30 + 1, 16)}, "no size may exceed"),
        ({"offs": None}, "offs must be a tensor"),
        ({"offs": torch.tensor([4, 8])}, "offs is torch.int64"),
        ({"offs": torch.tensor([0, 4, 8]).int()}, r"offs must be \[G\]"),
        ({"offs": torch.ones(2, device="meta").int()}, "offs is on meta"),
        ({"b": torch.zeros(16, 8, dtype=BF16), "offs": torch.ones(9000).int()}, "at most 8192"),
        ({"out_dtype": torch.float32}, "out_dtype is torch.float32"),
        ({"scale_a": torch.ones(8), "scale_b": torch.ones(2, 8)}, "a is torch.bfloat16"),
    ],
)
def test_refusals_name_the_cause(change, message):
    a, b, offs = operands("rows", [4, 8], 8, 16, 8, BF16, "cpu")
    with pytest.raises((TypeError, ValueError), match=message):
        grouped_matmul(**{"a": a, "b": b, "offs": offs} | change)


@simulated
def test_fp8_needs_scales_of_the_right_shape():
    tensors = operands("rows", [4, 8], 8, 16, 8, E4M3, "cpu")
    with pytest.raises(TypeError, match="scale_a must be a tensor"):
        grouped_matmul(*tensors)
    with pytest.raises(ValueError, match=r"use \[8\] and \[2, 8\] for row-wise scales, or"):
        grouped_matmul(*tensors, scale_a=torch.ones(8), scale_b=torch.ones(8))


@simulated
@pytest.mark.parametrize("dtype", [BF16, E4M3])
def test_compiles_into_one_graph(dtype):
    tensors = operands("rows", [3, 8], 8, 16, 8, dtype, "cpu")
    scales = {}
    if dtype == E4M3:
        scales["scale_a"], scales["scale_b"] = row_scales(*tensors)
    compiled = torch.compile(grouped_matmul, fullgraph=True, dynamic=True, backend="aot_eager")
    assert torch.equal(compiled(*tensors, **scales), grouped_matmul(*tensors, **scales))


@pytest.mark.sweep
@simulated
@pytest.mark.parametrize("form", ["rows", "terms"])
def test_opcheck(form):
    a, b, offs = operands(form, [3, 8], 8, 8, 5, BF16, "cpu")
    arguments = a.requires_grad_(), b.requires_grad_(), offs
    torch.library.opcheck(torch.ops.tlx.grouped_matmul, arguments)


@pytest.mark.parametrize("form", ["rows", pytest.param("terms", marks=pytest.mark.sweep)])
def test_compiles_cleanly(form):
    tensors = operands(form, [300, 1024], 1024, 1024, 1024, BF16, "cpu")
    for launch in checks.launches_of(launch_grouped_matmul, *tensors):
        checks.assert_compiles_cleanly(launch)


@pytest.mark.gpu
def test_a_graph_follows_new_offsets(device):
    a, b, offs = operands("rows", [2500, 2500, 7001], 7001, 1024, 1024, BF16, device)
    checks.assert_follows_its_stream(lambda: grouped_matmul(a, b, offs), a)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = grouped_matmul(a, b, offs)
    offs.copy_(torch.tensor([1, 4000, 6000]))
    graph.replay()
    truth = reference(a.double(), b.double(), offs)
    checks.assert_as_accurate([captured], [truth.to(BF16)], [truth])
