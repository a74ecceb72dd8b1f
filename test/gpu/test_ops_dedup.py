"""`tlx.ops.dedup_cross_attention` on a GPU."""

import op_checks
import pytest
import tlx
import torch
from op_checks.dedup import check, inputs, oracle

USERS = [(16, 256), (0, 40), (1000, 256), (5, 0), (321, 700), (1, 1), (64, 129), (0, 0), (3, 9)]


@pytest.mark.parametrize(
    ("dim", "dtype"), [(32, torch.float16), (64, torch.bfloat16), (128, torch.float16)]
)
def test_ragged_users(dim, dtype):
    check(*inputs(USERS, 3, dim, dtype, "cuda"))


@pytest.mark.parametrize("dim", [64, 128])
def test_many_small_users(dim):
    users = [(number % 19, number * 37 % 300) for number in range(300)]
    check(*inputs(users, 8, dim, torch.bfloat16, "cuda"))


def test_a_nan_stays_with_its_user():
    tensors, offsets = inputs([(5, 70), (9, 33), (4, 100)], 2, 64, torch.bfloat16, "cuda")
    for tensor, rows in zip(tensors, [slice(5, 14)] * 3 + [slice(70, 103)] * 2, strict=True):
        tensor[rows] = float("nan")
    out = tlx.ops.dedup_cross_attention(*tensors, *offsets)
    assert out.isnan().flatten(1).any(1).tolist() == [False] * 5 + [True] * 9 + [False] * 4


def test_past_two_to_the_31():
    q = torch.randn(2**22 + 100, 8, 64, dtype=torch.bfloat16, device="cuda")
    history = torch.randn(90, 8, 64, dtype=torch.bfloat16, device="cuda")
    offsets = torch.tensor([[0, len(q) - 50, len(q)], [0, 20, 90]], device="cuda").int()
    out = tlx.ops.dedup_cross_attention(q, q, q, history, history, *offsets, scale=0.02)
    last, ends = [q[-50:]] * 3 + [history[20:]] * 2, torch.tensor([[0, 50], [0, 70]])
    exact = oracle(*(tensor.float() for tensor in last), *ends, 0.02)
    op_checks.assert_as_accurate([out[-50:]], [oracle(*last, *ends, 0.02)], [exact])


def test_opcheck_graph_and_stream():
    tensors, offsets = inputs(USERS, 3, 64, torch.bfloat16, "cuda")
    grad = torch.randn_like(tensors[0])

    def both_passes():
        out, *gradients = op_checks.with_gradients(
            lambda *t: tlx.ops.dedup_cross_attention(*t, *offsets), tensors, grad
        )
        return out.detach(), *gradients

    op_checks.assert_replays_in_a_graph(both_passes, tensors[3])
    op_checks.assert_follows_its_stream(both_passes, tensors[3])
    leaves = [tensor.requires_grad_() for tensor in tensors]
    torch.library.opcheck(torch.ops.tlx.dedup_cross_attention, (*leaves, *offsets, 0.125))
