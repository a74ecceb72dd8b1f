"""`tlx.ops.rope`: its results, its refusals and its code."""

import pytest
import tlx
import torch
from tlx.ops._rope.op import launch_rope

from ops import checks
from ops.rope.reference import check, reference, tables

pytestmark = pytest.mark.not_compiled
simulated = pytest.mark.usefixtures("simulator")


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(("dim", "pairs"), [(64, 32), (80, 10), (7, 3)])
def test_whole_and_partial_rotation_of_a_view(device, dim, pairs, interleaved):
    x = torch.randn(2, 19, 5, dim).to(device).half().transpose(1, 2)
    check(x, pairs, interleaved=interleaved)


@pytest.mark.parametrize("shape", [(9,), (1, 9), (3, 9)])
def test_given_positions(device, shape):
    x = checks.unaligned(torch.randn(3, 2, 9, 32).to(device).bfloat16())
    check(x, 16, torch.randint(50, shape).to(device), table_type=torch.bfloat16)


def test_fp32_with_strided_features(device):
    check(torch.randn(1, 2, 16, 5).to(device).mT, 8)


def test_a_position_without_a_row_gives_nan(device):
    x, positions = torch.ones(1, 1, 3, 8, device=device), torch.tensor([-1, 3, 4], device=device)
    out = tlx.ops.rope(x, *tables(4, 4, device), positions)
    assert out[0, 0].isnan().tolist() == [[True] * 8, [False] * 8, [True] * 8]


@pytest.mark.parametrize("shape", [(0, 2, 4, 8), (2, 0, 4, 8), (2, 2, 0, 8)])
def test_zero_size(device, shape):
    assert tlx.ops.rope(torch.ones(shape, device=device), *tables(4, 4, device)).shape == shape


@simulated
def test_opcheck():
    x = torch.randn(2, 4, 3, 16).half().transpose(1, 2).requires_grad_()
    torch.library.opcheck(torch.ops.tlx.rope, (x, *tables(4, 8, "cpu"), None, False, False))


@simulated
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.ones(1, 1, 4, 8).double()}, "x is torch.float64"),
        ({"x": torch.ones(4, 8)}, r"x must be \[batch"),
        ({"x": torch.ones(1, 1, 5, 8)}, "each of 5 positions"),
        ({"x": torch.ones(1, 1, 4, 6)}, "1 to 3 pairs"),
        ({"cos": torch.ones(4, 4, requires_grad=True)}, "no gradient for cos"),
        ({"positions": torch.zeros(4)}, "positions is torch.float32"),
        ({"positions": torch.arange(3)}, r"positions is \[3\]"),
    ],
)
def test_refusals_name_the_cause(change, message):
    arguments = {"x": torch.ones(1, 1, 4, 8), "cos": torch.ones(4, 4), "sin": torch.ones(4, 4)}
    with pytest.raises((TypeError, ValueError), match=message):
        tlx.ops.rope(**arguments | change)


@pytest.mark.parametrize("interleaved", [False, True])
def test_moves_sixteen_bytes_at_a_time(interleaved):
    x = torch.empty(2, 8, 64, 128).half()
    arguments = x, x, *tables(64, 64, "cpu"), None, interleaved, False
    compiled = checks.launches_of(launch_rope, *arguments)[0].compile()
    accesses = [line for line in compiled.ir["sass"].splitlines() if "LDG" in line or "STG" in line]
    assert accesses
    assert all(".128" in line for line in accesses)
    assert compiled.report.spill_bytes == 0


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "interleaved"), [(torch.float16, False), (torch.bfloat16, True)])
def test_strided_view(device, dtype, interleaved):
    x = checks.random(3, 333, 7, 128, dtype=dtype, device=device).transpose(1, 2)
    check(x, 64, interleaved=interleaved)


@pytest.mark.gpu
def test_unaligned_partial_rotation_at_given_positions(device):
    x = checks.unaligned(checks.random(5, 3, 17, 80, dtype=torch.float16, device=device))
    check(x, 10, torch.randint(500, (5, 17), device=device))


@pytest.mark.gpu
def test_past_two_to_the_31(device):
    x = torch.randn(65, 32, 8192, 128, dtype=torch.float16, device=device)
    angles = tables(8192, 64, device)
    torch.testing.assert_close(tlx.ops.rope(x, *angles)[-1:], reference(x[-1:], *angles))


@pytest.mark.gpu
def test_opcheck_graph_and_stream(device):
    x, angles = torch.randn(2, 4, 96, 128, device=device).half(), tables(96, 64, device)
    checks.assert_replays_in_a_graph(lambda: tlx.ops.rope(x, *angles), x)
    checks.assert_follows_its_stream(lambda: tlx.ops.rope(x, *angles), x)
    torch.library.opcheck(torch.ops.tlx.rope, (x.requires_grad_(), *angles, None, False, False))
