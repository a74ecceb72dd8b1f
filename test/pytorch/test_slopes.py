"""`backend="tlx"` saves a gate's derivatives for the backward pass, where that is safe."""

import math

import pytest
import torch
from ops.checks import random
from tlx.pytorch import _slopes
from tlx.pytorch._pointwise.program import parse, used_steps
from torch.nn import functional

from pytorch.functions import decide

pytestmark = [
    pytest.mark.needs("wgmma"),
    pytest.mark.not_compiled,
    pytest.mark.time_limit(200),  # Inductor compiles.
]


@pytest.fixture
def gradients(monkeypatch):
    """The operations in each epilogue of a gradient that was given slopes."""
    found, move = [], _slopes._move

    def watched(node):
        before = node.args[4]
        move(node)
        if node.args[4] != before:
            _, steps, results = parse(node.args[4])
            found.append([steps[n][0] for n in used_steps(steps, results)])

    monkeypatch.setattr(_slopes, "_move", watched)
    with torch._inductor.config.patch(fx_graph_cache=False):
        yield found


def weights(device, dtype, *shapes):
    return [random(*shape, dtype=dtype, device=device) / 4 for shape in shapes]


def block(activation):
    return lambda x, gate, up, down: (activation(x @ gate) * (x @ up)) @ down


@pytest.mark.parametrize("activation", [functional.silu, functional.gelu, torch.nn.GELU("tanh")])
def test_the_gradient_only_multiplies(compiler, device, gradients, activation):
    """The sizes are multiples of 8. On a GPU, Inductor may pad others, and then nothing fuses."""
    inputs = weights(device, torch.bfloat16, (2, 148, 64), (64, 272), (64, 272), (272, 64))
    found = decide(compiler, block(activation), inputs, "matmul")
    assert [sorted(steps) for steps in gradients] == [["argument"] * 3 + ["mul"] * 2], str(found)


def test_fp16_has_too_narrow_a_range(compiler, device, gradients):
    inputs = weights(device, torch.float16, (24, 32), (32, 48), (32, 48), (48, 32))
    found = decide(compiler, block(functional.gelu), inputs, "matmul")
    assert sum("erf" in each.problem for each in found) == 2 and not gradients


@pytest.mark.parametrize(
    ("combine", "count"),
    [
        (lambda saved, y: y * saved.exp(), 1),
        (lambda saved, y: y - saved.exp(), 0),  # It would magnify the rounding.
        (lambda saved, y: y * y * saved.exp(), 0),
        (lambda saved, y: saved.exp() / y, 0),
        (lambda saved, y: torch.where(saved > 0, y, 0), 0),
        (lambda saved, y: (y * saved.exp()).cumsum(0) + saved.cumsum(0), 0),  # It has another use.
    ],
)
def test_only_a_factor_is_a_slope(graph_compiler, simulator, gradients, combine, count):
    def layers(x, gate, up, down):
        product = x @ gate
        result = combine(product, (product * (x @ up)).sigmoid() @ down.abs())
        return result @ down

    inputs = weights("cpu", torch.bfloat16, (24, 32), *[(32, 32)] * 3)
    found = decide(graph_compiler, layers, inputs, "matmul", trains=False)
    assert "twice" in found[0].problem and len(gradients) == count


def test_the_experts_mask_still_hides_what_is_not_a_number(compiler, device, gradients):
    ends = torch.tensor([16, 16, 48], dtype=torch.int32, device=device)
    unused = torch.arange(48, device=device)[:, None] >= 40

    def experts(x, both, down):
        gate, up = torch._grouped_mm(x, both.mT, ends).masked_fill(unused, 0).chunk(2, -1)
        return torch._grouped_mm(functional.silu(gate) * up, down.mT, ends)

    x, *others = weights(device, torch.bfloat16, (48, 32), (3, 64, 32), (3, 32, 32))
    grad = torch.randn_like(x).masked_fill(unused, math.nan)
    ours, theirs = (
        torch.autograd.grad(f(x.requires_grad_(), *others), x, grad)[0]
        for f in (compiler(experts), experts)
    )
    torch.testing.assert_close(ours, theirs, atol=0.02, rtol=0.02)
    assert [steps.count("mul") for steps in gradients] == [2] and "where" in gradients[0]
