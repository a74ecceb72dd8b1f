"""`fused_matmul` applies the user's epilogue to every kind of input and output."""

import pytest
import tlx
import torch
import triton
import triton.language as tl
from tlx.ops._gemm.dense.fused import launch_fused_matmul

from ops import checks
from ops.gemm.epilogues import EVERYTHING, GATE, RESIDUAL, arguments, check, integers

pytestmark = pytest.mark.not_compiled


@pytest.mark.parametrize("epilogue", [GATE, EVERYTHING], ids=["gate", "everything"])
def test_a_batch_with_ragged_edges(device, epilogue):
    check(*arguments(device, epilogue, 20, 77, 40, batch=(2,)))


@pytest.mark.parametrize("shape", [(2, 1, 24), (2, 9, 24), (9, 1), ()], ids=str)
@pytest.mark.needs("wgmma")
def test_inputs_broadcast_over_a_batch_of_rows(device, shape):
    a, b = integers(device, 2, 9, 16), integers(device, 16, 24)
    check(a, b, RESIDUAL, integers(device, 48)[::2], integers(device, *shape))


@pytest.mark.parametrize(("m", "k"), [(0, 8), (8, 0)])
@pytest.mark.needs("wgmma")
def test_empty_matrices(device, m, k):
    check(*arguments(device, RESIDUAL, m, 8, k))


@pytest.mark.needs("wgmma")
def test_under_torch_compile(device):
    compiled = torch.compile(tlx.ops.fused_matmul, fullgraph=True, backend="aot_eager")
    check(*arguments(device, EVERYTHING, 9, 24, 16), call=compiled)


@pytest.mark.needs("wgmma")
def test_under_vmap(device):
    def mapped(a, b, epilogue, bias, residual):
        return torch.vmap(tlx.ops.fused_matmul, (0, 0, None, None, 0))(
            a, b, epilogue, bias, residual
        )

    check(*arguments(device, RESIDUAL, 9, 24, 16, batch=(2,)), call=mapped)


@pytest.mark.gpu
def test_replays_and_graphs_follow_their_inputs(device):
    for rows in (300, 300, 300, 290, 280):
        given = arguments(device, RESIDUAL, rows, 520, 136)
        check(*given)
    checks.assert_replays_in_a_graph(lambda: tlx.ops.fused_matmul(*given), given[-1])


@triton.jit
def twice(acc):
    return acc, acc


def test_epilogues_of_one_name_get_kernels_of_their_own():
    @triton.jit
    def epilogue(acc):
        return acc + 1

    first = tlx.ops.Epilogue(epilogue)

    @triton.jit
    def epilogue(acc):
        return acc * acc

    def code(key):
        (launch,) = checks.launches_of(launch_fused_matmul, half(8, 8), key, 1, (), (), half(8, 8))
        return launch.compile().ir["ttir"]

    assert "arith.mulf" not in code(first.key)
    assert "arith.mulf" in code(tlx.ops.Epilogue(epilogue).key)


def half(*shape):
    return torch.zeros(shape, dtype=torch.float16)


@pytest.mark.parametrize(
    ("b", "others", "message"),
    [
        (half(8, 8), (twice,), "make one with tlx.ops.Epilogue"),
        (half(8, 8), (RESIDUAL, half(8)), r"takes \(acc, bias, residual\), but would get 1"),
        (
            half(8, 8),
            (RESIDUAL, half(8), half(3, 8)),
            r"inputs\[1\] is \[3, 8\]; it must broadcast",
        ),
        (half(8, 8), (RESIDUAL, 1.0, half(8)), "put numbers after tensors"),
        (half(8, 8), (RESIDUAL, half(8), half(8).double()), "is torch.float64"),
        (half(8, 8).requires_grad_(), (RESIDUAL, 1.0, 1.0), "has no gradient for b"),
        ((half(8, 8), half(8, 16)), (GATE,), "they must have one shape"),
        ((half(8, 8),) * 3, (GATE,), "give one or a pair"),
    ],
)
def test_refusals(b, others, message):
    with tlx.simulate(), pytest.raises((TypeError, ValueError), match=message):
        tlx.ops.fused_matmul(half(4, 8), b, *others)


def test_an_epilogue_must_match_its_out_dtypes():
    with pytest.raises(TypeError, match="decorate it with"):
        tlx.ops.Epilogue(lambda acc: acc)
    with pytest.raises(TypeError, match="give a tuple"):
        tlx.ops.Epilogue(twice, torch.float32)
    with tlx.simulate(), pytest.raises(Exception, match="one value for each of its out_dtypes"):
        tlx.ops.fused_matmul(half(4, 8), half(8, 8), tlx.ops.Epilogue(twice))


@triton.jit
def centred(acc):
    return acc - acc.max(1)[:, None]


@triton.jit
def numbered(acc):
    return acc + tl.arange(0, acc.shape[1])


@triton.jit
def through_a_helper(acc):
    return tl.maximum(numbered(acc), 0.0)


@pytest.mark.parametrize(
    ("function", "call"), [(centred, "acc.max"), (through_a_helper, "tl.arange")]
)
def test_an_epilogue_that_is_not_pointwise_is_refused(function, call):
    with pytest.raises(ValueError, match=rf"test_fused_matmul.py:\d+: .* {call} is not pointwise"):
        tlx.ops.Epilogue(function)


def test_epilogues_from_one_factory_stay_apart(device):
    def rounding(direction):
        @triton.jit
        def halved(acc):
            return direction(acc / 2)

        return tlx.ops.Epilogue(halved)

    down, up = rounding(tl.floor), rounding(tl.ceil)
    a, b = integers(device, 24, 16), integers(device, 16, 32)
    assert torch.equal(tlx.ops.fused_matmul(a, b, down), (a @ b / 2).floor())
    assert torch.equal(tlx.ops.fused_matmul(a, b, up), (a @ b / 2).ceil())
