"""`tlx.ops.dedup_cross_attention`: its results, its refusals and its code."""

import pytest
import tlx
import torch
from tlx.ops._dedup.op import choose_config, launch_dedup

from ops import checks
from ops.dedup.reference import check, inputs, oracle

pytestmark = [pytest.mark.needs("wgmma"), pytest.mark.not_compiled]
simulated = pytest.mark.usefixtures("simulator")
attend = tlx.ops.dedup_cross_attention


def test_the_oracle_is_the_last_row_of_causal_attention():
    (q, k, v, history_k, history_v), offsets = inputs([(2, 3), (1, 5)], 2, 32, torch.float32, "cpu")
    rows = [torch.cat([past[3:], own[2:]]) for past, own in [(history_k, k), (history_v, v)]]
    sequence = [t.transpose(0, 1) for t in (q[2:].expand(6, -1, -1), *rows)]
    causal = torch.nn.functional.scaled_dot_product_attention(*sequence, is_causal=True)
    torch.testing.assert_close(oracle(q, k, v, history_k, history_v, *offsets)[2], causal[:, -1])


@pytest.mark.parametrize(
    ("dim", "dtype"), [(32, torch.float16), (64, torch.bfloat16), (128, torch.float16)]
)
def test_resident_streamed_and_empty_histories(device, dim, dtype):
    users = [(16, 256), (0, 40), (140, 260), (5, 0), (0, 0), (1, 1), (70, 100)]
    check(*inputs(users, 1, dim, dtype, device))


@pytest.mark.parametrize(
    ("dim", "heads", "group"), [(64, 2, 3), pytest.param(128, 1, 2, marks=pytest.mark.sweep)]
)
def test_grouped_heads(device, dim, heads, group):
    users = [(0, 9), (150, 70), (5, 260), (2, 0)]
    check(*inputs(users, heads, dim, torch.bfloat16, device, group))


@simulated
def test_two_consumers_share_a_history():
    tensors, offsets = inputs([(200, 130), (60, 270)], 1, 128, torch.bfloat16, "cpu")
    assert choose_config(tensors[0], 2, backward=False, sms=4).consumers == 2
    exact = oracle(*(tensor.float() for tensor in tensors), *offsets)
    ours, theirs = attend(*tensors, *offsets), oracle(*tensors, *offsets)
    checks.assert_as_accurate([ours], [theirs], [exact])


@simulated
def test_a_cta_takes_several_small_users():
    users = [(number % 4, number * 7 % 11) for number in range(50)]
    tensors, offsets = inputs(users, 1, 32, torch.float16, "cpu")
    assert choose_config(tensors[0], len(users), backward=False, sms=4).span > 1
    check(tensors, offsets)


@pytest.mark.parametrize("scale", [0.3, 0, -0.3])
def test_views_and_any_scale(device, scale):
    (_, _, v, *history), offsets = inputs([(3, 20), (4, 9)], 3, 32, torch.float16, device)
    q, k = torch.randn(7, 2, 3, 32, device=device).half().unbind(1)
    check([q, k, checks.unaligned(v), *history], [ends.long() for ends in offsets], scale)


def test_a_nan_stays_with_its_user(device):
    tensors, offsets = inputs([(2, 5), (3, 4), (2, 6)], 1, 32, torch.float16, device)
    middles = [slice(2, 5)] * 3 + [slice(5, 9)] * 2
    for tensor, rows in zip(tensors, middles, strict=True):
        tensor[rows] = float("nan")
    grad = torch.ones_like(tensors[0])
    results = checks.with_gradients(lambda *t: attend(*t, *offsets), tensors, grad)
    for result, source in zip(results, [tensors[0], *tensors], strict=True):
        assert torch.equal(result.isnan(), source.isnan())


@simulated
def test_wrong_offsets_stay_inside_the_tensors():
    tensors, _ = inputs([(4, 6)], 1, 32, torch.float16, "cpu")
    offsets, falling = torch.tensor([[-5, 2**40, 2**41], [-5, 2**40, 1]])
    whole = [torch.tensor([0, len(tensors[number])]) for number in (0, 3)]
    assert torch.equal(attend(*tensors, offsets, offsets), attend(*tensors, *whole))
    with pytest.raises(tlx.RaceError, match="two writes"):  # Rows are a user's, and also no one's.
        attend(*tensors, falling, falling)


def test_without_candidates_the_history_has_zero_gradients(device):
    tensors, offsets = inputs([(0, 5)], 2, 32, torch.float16, device)
    out, *grads = checks.with_gradients(lambda *t: attend(*t, *offsets), tensors, tensors[0])
    assert out.shape == (0, 2, 32)
    assert not any(grad.any() for grad in grads)


def test_without_history_a_candidate_gets_its_own_value(device):
    tensors, offsets = inputs([(3, 0)], 2, 32, torch.float16, device)
    grad = torch.randn_like(tensors[0])
    out, _, _, dv, *_ = checks.with_gradients(lambda *t: attend(*t, *offsets), tensors, grad)
    assert torch.equal(out, tensors[2])
    assert torch.equal(dv, grad)


@simulated
def test_opcheck():
    tensors, offsets = inputs([(3, 5)], 1, 32, torch.float16, "cpu")
    leaves = [tensor.requires_grad_() for tensor in tensors]
    torch.library.opcheck(torch.ops.tlx.dedup_cross_attention, (*leaves, *offsets, 0.2))


@simulated
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({0: torch.zeros(3, 1, 32)}, "q is torch.float32"),
        ({1: torch.zeros(4, 1, 32).half()}, r"same \[candidates, heads, head_dim\]"),
        (dict.fromkeys(range(5), torch.zeros(3, 1, 48).half()), "head_dim must be one of"),
        (dict.fromkeys((1, 2), torch.zeros(3, 2, 32).half()), "heads must be a multiple"),
        ({3: torch.zeros(5, 2, 32).half()}, r"same \[tokens, 1, 32\]"),
        ({5: torch.tensor([0.0, 3.0])}, "candidate_offsets is torch.float32"),
        ({6: torch.tensor([0, 2, 5])}, r"\[users \+ 1\]"),
    ],
)
def test_refusals_name_the_cause(changes, message):
    tensors, offsets = inputs([(3, 5)], 1, 32, torch.float16, "cpu")
    with pytest.raises((TypeError, ValueError), match=message):
        attend(*(dict(enumerate(tensors + offsets)) | changes).values())


KERNELS = ["forward", "candidates' gradients", "histories' gradients"]


@pytest.mark.parametrize("dim", [64, 128])
@pytest.mark.parametrize("kernel", KERNELS)
def test_compiles_cleanly(kernel, dim):
    tensors, offsets = inputs([(128, 64)], 2, dim, torch.bfloat16, "cpu")
    q, lse = tensors[0], torch.empty(2, 2, 128)
    (forward,) = checks.launches_of(launch_dedup, lse, q, None, *tensors, *offsets, 1.0)
    backward = checks.launches_of(launch_dedup, lse, q, q, *tensors, *offsets, 1.0, *tensors)
    launches = dict(zip(KERNELS, [forward, *backward], strict=True))
    checks.assert_compiles_cleanly(launches[kernel])


USERS = [(16, 256), (0, 40), (1000, 256), (5, 0), (321, 700), (1, 1), (64, 129), (0, 0), (3, 9)]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dim", "dtype"), [(32, torch.float16), (64, torch.bfloat16), (128, torch.float16)]
)
def test_ragged_users(device, dim, dtype):
    check(*inputs(USERS, 3, dim, dtype, device))


@pytest.mark.gpu
@pytest.mark.parametrize("dim", [64, 128])
def test_many_small_users(device, dim):
    users = [(number % 19, number * 37 % 300) for number in range(300)]
    check(*inputs(users, 8, dim, torch.bfloat16, device))


@pytest.mark.gpu
def test_a_nan_stays_with_its_user_at_scale(device):
    tensors, offsets = inputs([(5, 70), (9, 33), (4, 100)], 2, 64, torch.bfloat16, device)
    for tensor, rows in zip(tensors, [slice(5, 14)] * 3 + [slice(70, 103)] * 2, strict=True):
        tensor[rows] = float("nan")
    out = tlx.ops.dedup_cross_attention(*tensors, *offsets)
    assert out.isnan().flatten(1).any(1).tolist() == [False] * 5 + [True] * 9 + [False] * 4


@pytest.mark.gpu
def test_past_two_to_the_31(device):
    q = torch.randn(2**22 + 100, 8, 64, dtype=torch.bfloat16, device=device)
    history = torch.randn(90, 8, 64, dtype=torch.bfloat16, device=device)
    offsets = torch.tensor([[0, len(q) - 50, len(q)], [0, 20, 90]], device=device).int()
    out = tlx.ops.dedup_cross_attention(q, q, q, history, history, *offsets, scale=0.02)
    last, ends = [q[-50:]] * 3 + [history[20:]] * 2, torch.tensor([[0, 50], [0, 70]])
    exact = oracle(*(tensor.float() for tensor in last), *ends, 0.02)
    checks.assert_as_accurate([out[-50:]], [oracle(*last, *ends, 0.02)], [exact])


@pytest.mark.gpu
def test_opcheck_graph_and_stream(device):
    tensors, offsets = inputs(USERS, 3, 64, torch.bfloat16, device)
    grad = torch.randn_like(tensors[0])

    def both_passes():
        out, *gradients = checks.with_gradients(
            lambda *t: tlx.ops.dedup_cross_attention(*t, *offsets), tensors, grad
        )
        return out.detach(), *gradients

    checks.assert_replays_in_a_graph(both_passes, tensors[3])
    checks.assert_follows_its_stream(both_passes, tensors[3])
    leaves = [tensor.requires_grad_() for tensor in tensors]
    torch.library.opcheck(torch.ops.tlx.dedup_cross_attention, (*leaves, *offsets, 0.125))
