"""`tlx.ops.rope` on a GPU."""

import op_checks
import pytest
import tlx
import torch
from op_checks.rope import check, reference, tables


@pytest.mark.parametrize(("dtype", "interleaved"), [(torch.float16, False), (torch.bfloat16, True)])
def test_strided_view(dtype, interleaved):
    x = op_checks.random(3, 333, 7, 128, dtype=dtype, device="cuda").transpose(1, 2)
    check(x, 64, interleaved=interleaved)


def test_unaligned_partial_rotation_at_given_positions():
    x = op_checks.unaligned(op_checks.random(5, 3, 17, 80, dtype=torch.float16, device="cuda"))
    check(x, 10, torch.randint(500, (5, 17), device="cuda"))


def test_past_two_to_the_31():
    x = torch.randn(65, 32, 8192, 128, dtype=torch.float16, device="cuda")
    angles = tables(8192, 64, "cuda")
    torch.testing.assert_close(tlx.ops.rope(x, *angles)[-1:], reference(x[-1:], *angles))


def test_opcheck_graph_and_stream():
    x, angles = torch.randn(2, 4, 96, 128, device="cuda").half(), tables(96, 64, "cuda")
    op_checks.assert_replays_in_a_graph(lambda: tlx.ops.rope(x, *angles), x)
    op_checks.assert_follows_its_stream(lambda: tlx.ops.rope(x, *angles), x)
    torch.library.opcheck(torch.ops.tlx.rope, (x.requires_grad_(), *angles, None, False, False))
