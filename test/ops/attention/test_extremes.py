"""The attention operators on large scores, beside hostile neighbours, and in a fixed order."""

import pytest
import tlx
import torch

from ops.attention.reference import check_dense, make, reference
from ops.checks import deterministic, random, with_gradients
from ops.dedup import reference as dedup

pytestmark = [pytest.mark.needs("wgmma"), pytest.mark.not_compiled]


def assert_exact_softmax(ours, exact, values):
    """A softmax that picks one key, or splits between equal ones, leaves only rounding.

    The scores' gradients are then 0 but for rounding, which the large q and k multiply.
    """
    assert all(result.isfinite().all() for result in ours)
    for index in values:
        torch.testing.assert_close(ours[index].double(), exact[index], atol=1e-2, rtol=1e-2)


def check_large_scores(device, dtype, size, dim, gradients=True, **options):
    q, k, v = make(device, 200, 300, dim, heads=(2, 1), dtype=dtype)
    q[:, :, 70:] *= size  # Rows of ordinary queries have merely large scores.
    k *= size
    k[:, :, 150:] = k[:, :, :150].clone()  # Ties, between blocks.
    ours, theirs = (lambda *t, f=f: f(*t, **options) for f in (tlx.ops.attention, reference))
    exact = with_gradients(theirs, (q, k, v), grad := torch.randn_like(q), torch.float64)
    if gradients:
        assert_exact_softmax(with_gradients(ours, (q, k, v), grad), exact, (0, 3))
    else:
        assert_exact_softmax([ours(q, k, v)], exact, (0,))


@pytest.mark.parametrize(
    ("dtype", "size", "dim", "options"),
    [
        (torch.bfloat16, 3e4, 64, {}),
        (torch.bfloat16, 1e17, 128, {"is_causal": True}),
        (torch.float16, 4e3, 128, {"window_size": (90, 200)}),
    ],
)
def test_large_scores(device, dtype, size, dim, options):
    check_large_scores(device, dtype, size, dim, **options)


@pytest.mark.parametrize("offset", [-2e4, 2e4])
def test_a_large_offset_of_all_scores_changes_nothing(device, offset):
    q, k, v = (t.round() for t in make(device, 100, 300, 128, heads=(1, 1), dtype=torch.bfloat16))
    q[..., 0], k[..., 0] = 256, 0
    grad = torch.randn_like(q)
    plain = with_gradients(tlx.ops.attention, (q, k, v), grad)
    k[..., 0] = offset
    shifted = with_gradients(tlx.ops.attention, (q, k, v), grad)
    for mine, theirs in zip(shifted, plain, strict=True):
        assert (mine - theirs)[..., 1:].float().norm() < 5e-3 * theirs[..., 1:].float().norm()


@pytest.mark.parametrize("dim", [32, 128])
def test_large_scores_of_candidates(device, dim):
    tensors, offsets = dedup.inputs([(70, 150), (5, 9)], 1, dim, torch.bfloat16, device)
    for index in (0, 1, 3):
        tensors[index] *= 3e4
    grad = torch.randn_like(tensors[0])
    ours = with_gradients(lambda *t: tlx.ops.dedup_cross_attention(*t, *offsets), tensors, grad)
    exact = with_gradients(lambda *t: dedup.oracle(*t, *offsets), tensors, grad, torch.float64)
    assert_exact_softmax(ours, exact, (0, 3, 5))


def offsets_of(device, *ends):
    return torch.tensor(ends, dtype=torch.int32, device=device)


def packed(device, dim, **options):
    """The operator, its inputs, and the middle sequence's part of each. Some rows are no one's."""
    offsets = offsets_of(device, 130, 135, 270, 275), offsets_of(device, 3, 9, 280, 300)
    inputs = [t[0].transpose(0, 1) for t in make(device, 290, 310, dim, heads=(2, 1))]
    own = [slice(135, 270), slice(9, 280), slice(9, 280)]
    return lambda *t: tlx.ops.attention_varlen(*t, *offsets, **options), inputs, own


def users(device, dim):
    offsets = offsets_of(device, 130, 135, 205, 215), offsets_of(device, 3, 9, 80, 100)
    inputs = [random(n, 1, dim, dtype=torch.float16, device=device) for n in [220] * 3 + [110] * 2]
    own = [slice(135, 205)] * 3 + [slice(9, 80)] * 2
    return lambda *t: tlx.ops.dedup_cross_attention(*t, *offsets), inputs, own


def heads(device, dim):
    return tlx.ops.attention, make(device, 70, 135, dim, batch=2), [(1, 0)] * 3


@pytest.mark.parametrize("poison", [torch.nan, torch.inf, 50])
@pytest.mark.parametrize(("problem", "dim"), [(packed, 128), (users, 64), (heads, 64)])
def test_neighbours_change_no_bit(device, problem, dim, poison):
    function, inputs, own = problem(device, dim)
    grad = torch.randn_like(inputs[0])

    def poisoned(tensor, part):
        result = tensor * poison
        result[part] = tensor[part]
        return result

    with deterministic():
        before = with_gradients(function, inputs, grad)
        after = with_gradients(function, map(poisoned, inputs, own), poisoned(grad, own[0]))
    for old, new, part in zip(before, after, [own[0], *own], strict=True):
        assert torch.equal(old[part], new[part])


@pytest.mark.parametrize("problem", [packed, users])
def test_rows_of_no_sequence_are_zero(device, problem):
    function, inputs, _ = problem(device, 64)
    with deterministic():  # New tensors are then full of NaN.
        results = with_gradients(function, inputs, torch.randn_like(inputs[0]))
    for result in results:
        assert result.isfinite().all() and result.any()
        assert not result[:3].any() and not result[-5:].any()


def test_rows_of_no_sequence_see_no_key(device):
    _, lse = packed(device, 64, return_lse=True)[0](*packed(device, 64)[1])
    assert (lse == -torch.inf).tolist() == [[True] * 130 + [False] * 145 + [True] * 15] * 2


@pytest.mark.parametrize(
    ("dim", "options"), [(64, {}), (128, {"is_causal": True}), (128, {"window_size": (70, 10)})]
)
def test_gradients_in_a_fixed_order(device, dim, options):
    with deterministic():
        check_dense(make(device, 270, 390, dim, heads=(2, 1)), **options)


def in_a_fixed_order(q, offsets):
    with deterministic():
        return with_gradients(lambda *t: tlx.ops.attention_varlen(*t, offsets, offsets), [q] * 3, q)


def test_offsets_outside_the_tensors_are_clamped(device):
    q = random(400, 1, 64, dtype=torch.float16, device=device)
    wild, tame = offsets_of(device, -5, 130, 2**30), offsets_of(device, 0, 130, 400)
    torch.testing.assert_close(in_a_fixed_order(q, wild), in_a_fixed_order(q, tame), atol=0, rtol=0)


def test_offsets_that_fall_do_not_hang(device):
    """Their sequences overlap, which the simulator reports."""
    q = random(400, 1, 64, dtype=torch.float16, device=device)
    offsets = offsets_of(device, 130, 400, 0, 390, -5, 2**30)
    if tlx.is_simulating():
        with pytest.raises(tlx.RaceError, match="two writes"):
            in_a_fixed_order(q, offsets)
    else:
        assert in_a_fixed_order(q, offsets)[1].cpu().shape == q.shape


@pytest.mark.gpu
def test_large_scores_at_head_dim_256(device):
    check_large_scores(device, torch.bfloat16, 3e4, 256)


@pytest.mark.gpu
@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    ("dim", "options"), [(64, {}), (128, {"is_causal": True}), (128, {"window_size": (700, 10)})]
)
def test_gradients_repeat_over_many_waves(device, dim, options, is_packed):
    inputs, ends = make(device, 9000, 9000, dim, heads=(16, 8)), (0, 5, 4000, 4000, 4129, 8990)
    offsets = [offsets_of(device, *ends)] * 2 if is_packed else []
    inputs = [t[0].transpose(0, 1) for t in inputs] if is_packed else inputs
    operator = tlx.ops.attention_varlen if is_packed else tlx.ops.attention
    grad = torch.randn_like(inputs[0])

    def run():
        return with_gradients(lambda *t: operator(*t, *offsets, **options), inputs, grad)

    with deterministic():
        runs = [run() for _ in range(5)]
    torch.testing.assert_close(runs, runs[:1] * 5, atol=0, rtol=0)
    torch.testing.assert_close(runs[0], run(), atol=1e-4, rtol=2e-3)
