"""Every operator under PyTorch's transforms and modes, and on odd views of its arguments."""

import pytest
import tlx
import torch
from torch import func
from torch.autograd import forward_ad

from ops.checks import deterministic, unaligned, with_gradients
from ops.rope import reference as rope
from ops.table import CASES, OPERATORS

pytestmark = [pytest.mark.needs("wgmma"), pytest.mark.not_compiled]


def loss(f):
    return lambda *inputs: f(*inputs).float().square().sum()


def leaves(inputs):
    return [tensor.detach().requires_grad_() for tensor in inputs]


def every(inputs):
    return tuple(range(len(inputs)))


def grad(f, *inputs):
    return func.grad(loss(f), every(inputs))(*inputs)


def jacrev(f, *inputs):
    return func.jacrev(lambda *t: f(*t).flatten()[-2:], every(inputs))(*inputs)


def vmap(f, first, *rest):
    return [func.vmap(lambda x: f(x, *rest), 1)(torch.stack([first, first * 2], 1))]


def vmap_of_grad(f, first, *rest):
    return [func.vmap(lambda x: func.grad(loss(f))(x, *rest))(torch.stack([first, first * 2]))]


def backward_of_vmap(f, *inputs):
    stacked = leaves(torch.stack([t, t / 2]) for t in inputs)
    return torch.autograd.grad(loss(func.vmap(f))(*stacked), stacked)


def double_backward(f, *inputs):
    inputs = leaves(inputs)
    first = torch.autograd.grad(loss(f)(*inputs), inputs, create_graph=True)
    return torch.autograd.grad(sum(g.float().square().mean() for g in first), inputs)


def grad_of_grad(f, *inputs):
    return grad(lambda *t: func.grad(loss(f))(*t) / 8, *inputs)


def jvp(f, *inputs):
    return func.jvp(f, inputs, inputs)


def dual(f, *inputs):
    with forward_ad.dual_level(), torch.no_grad():
        return forward_ad.unpack_dual(f(*inputs[:-1], forward_ad.make_dual(*inputs[-1:] * 2)))


def jvp_of_vmap(f, *inputs):
    return jvp(func.vmap(f), *(t[None] for t in inputs))


def jvp_of_backward(f, *inputs):
    out, backward = func.vjp(f, *inputs)
    return jvp(backward, out)


FIRST_ORDER = [grad, jacrev, vmap_of_grad, backward_of_vmap]
SECOND_ORDER = [double_backward, grad_of_grad]
FORWARD_MODE = [jvp, dual, jvp_of_vmap, jvp_of_backward]
TRANSFORMS = [vmap, *FIRST_ORDER, *SECOND_ORDER, *FORWARD_MODE]
REFUSED = {
    "attention": SECOND_ORDER,
    "attention_varlen": SECOND_ORDER,
    "dedup_cross_attention": SECOND_ORDER,
    "swiglu": SECOND_ORDER,
    "scaled_matmul": FIRST_ORDER + SECOND_ORDER,
}


def assert_near(ours, exact):
    for mine, truth in zip(ours, exact, strict=True):
        assert mine.shape == truth.shape
        assert (mine.double() - truth).norm() <= 5e-3 * truth.double().norm()


@pytest.mark.parametrize(
    ("name", "transform", "compiled"),
    [
        *((name, transform, False) for name in OPERATORS for transform in TRANSFORMS),
        *((name, t, False) for name in CASES if name not in OPERATORS for t in SECOND_ORDER),
        *((name, transform, True) for name in OPERATORS for transform in (vmap_of_grad, jvp)),
        *(("matmul-gelu", transform, True) for transform in (vmap, grad_of_grad, dual)),
    ],
)
def test_a_transform_is_right_or_refused(device, name, transform, compiled):
    case = CASES[name](device)

    def run(*inputs):
        return transform(lambda *t: case.ours(*t, *case.others), *inputs)

    refused = transform in FORWARD_MODE + REFUSED.get(name, [])
    if compiled:
        torch._dynamo.reset()
        run = torch.compile(run, backend="aot_eager", fullgraph=not refused)
    if refused:
        with pytest.raises(NotImplementedError, match=r"tlx\.ops\.\w+ has no"):
            run(*case.inputs)
    else:
        assert_near(run(*case.inputs), transform(case.theirs, *(t.float() for t in case.inputs)))


def test_what_gets_no_gradient_is_refused_under_vmap_too(device):
    x, (cos, sin) = torch.ones(1, 1, 4, 8, device=device), rope.tables(4, 4, device)
    out = func.vmap(lambda cos: tlx.ops.rope(x, cos, sin))(cos[None].requires_grad_())
    with pytest.raises(NotImplementedError, match="no gradient for cos"):
        out.sum().backward()


@pytest.mark.parametrize(
    ("name", "compiled"), [*((name, False) for name in OPERATORS), ("attention", True)]
)
def test_autocast(device, name, compiled):
    case = CASES[name](device)
    casts = name not in ("rope", "scaled_matmul")  # As with PyTorch's own.
    inputs = case.inputs if name == "scaled_matmul" else leaves(t.float() for t in case.inputs)

    def function(*inputs):
        return case.ours(*inputs, *case.others)

    expected = function(*(t.half() if casts else t for t in inputs))
    if compiled:
        function = torch.compile(function, backend="aot_eager", fullgraph=True)
    with torch.autocast(device, torch.bfloat16):
        assert function(*inputs).dtype == (torch.bfloat16 if casts else expected.dtype)
    with torch.autocast(device, torch.float16):
        out = function(*inputs)
    assert torch.equal(out, expected)
    if out.requires_grad:
        assert_near(*(torch.autograd.grad(t, inputs, t.detach()) for t in (out, expected)))


def strided(t):
    return torch.stack([t, t], -1)[..., 0]


def reversed_dimensions(t):
    order = list(range(t.dim()))[::-1]
    return t.permute(order).contiguous().permute(order)


def overlapping(t):
    return t.contiguous().as_strided(t.shape, [1] * t.dim())


def overlapping_aligned(t):
    return t.contiguous().as_strided(t.shape, [*[8] * (t.dim() - 1), 1])


def expanded(t):
    return t[:1].expand(t.shape)


def constant(t):
    return t.as_strided(t.shape, [0] * t.dim())


def padded(t):
    return torch.cat([t, t], -1)[..., : t.shape[-1]]


VIEWS = [unaligned, strided, reversed_dimensions, padded]
VIEWS += [overlapping, overlapping_aligned, expanded, constant]


def assert_views_act_as_copies(case, view, gradients=True):
    def seen(t):
        is_offsets = t.dtype == torch.int32  # They must go on rising.
        fits = view is not overlapping_aligned or t.shape[-1] >= 8
        return view(t) if fits and (not is_offsets or view in VIEWS[:4]) else t

    def run(inputs, others, grad):
        if not gradients:
            return [case.ours(*inputs, *others)]
        return with_gradients(lambda *t: case.ours(*t, *others), inputs, grad[0])

    grad = torch.randn_like(case.theirs(*case.inputs))
    views = [list(map(seen, group)) for group in (case.inputs, case.others, [grad])]
    copies = [[t.clone(memory_format=torch.contiguous_format) for t in group] for group in views]
    for _ in range(2 if grad.is_cuda else 1):  # The second launch is a replay.
        assert_near(run(*views), run(*copies))


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("name", OPERATORS)
def test_a_view_gives_what_its_copy_does(device, name, view):
    assert_views_act_as_copies(CASES[name](device), view, gradients=name != "scaled_matmul")


@pytest.mark.parametrize("name", OPERATORS)
def test_deterministic_algorithms(device, name):
    """That mode also fills new tensors with NaN, which shows any element left unwritten."""
    case = CASES[name](device)

    def run(f, inputs):
        return [f(*inputs)] if name == "scaled_matmul" else grad(f, *inputs)

    with deterministic():
        ours = run(lambda *t: case.ours(*t, *case.others), case.inputs)
    assert_near(ours, run(case.theirs, [t.float() for t in case.inputs]))
