"""`backend="tlx"` restates a cross entropy's softmax, and the sum over each token's experts."""

import math

import pytest
import tlx
import torch
from ops.checks import random
from torch.nn import functional

from pytorch.functions import decide

pytestmark = [
    pytest.mark.needs("wgmma"),
    pytest.mark.not_compiled,
    pytest.mark.time_limit(200),  # Inductor compiles.
]


def replaced(found):
    return [decision.replaced for decision in found]


@pytest.mark.parametrize(("classes", "dynamic"), [(2048, False), (2051, True)])
def test_a_cross_entropy(compiler, device, classes, dynamic):
    labels = torch.tensor([0, classes - 1, -100, 700, 5, 1500], device=device)

    def loss(logits):
        torch._dynamo.mark_static(logits, 1)
        return functional.cross_entropy(logits, labels, reduction="none")

    logits = 8 * random(6, classes, dtype=torch.bfloat16, device=device)
    assert replaced(decide(compiler, loss, [logits], "reduction", dynamic=dynamic)) == [True]


def test_logits_that_are_not_finite(compiler, device):
    logits, labels = torch.randn(7, 2100, device=device), torch.zeros(7, device=device).long()
    logits[0, 100:], logits[1], logits[2, 300], logits[3, 300] = (
        -math.inf,
        -math.inf,
        math.inf,
        math.nan,
    )
    logits[4, 1:], logits[5, :128] = torch.finfo(logits.dtype).min, -math.inf
    logits[6] -= 1e4
    compiled = compiler(functional.cross_entropy)
    with tlx.pytorch.decisions() as found:
        ours = compiled(logits, labels, reduction="none")
    theirs = functional.cross_entropy(logits, labels, reduction="none")
    torch.testing.assert_close(ours, theirs, equal_nan=True)
    assert replaced(found) == [True] and ours.isnan().tolist() == [0, 1, 1, 1, 0, 0, 0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, labels: x.log_softmax(1),
        lambda x, labels: x.softmax(1).gather(1, labels[:, None]),
        lambda x, labels: x.log_softmax(0).gather(1, labels[:, None]),
        lambda x, labels: functional.cross_entropy(x, labels, label_smoothing=0.1),
        lambda x, labels: functional.cross_entropy(x[:, :1024], labels),
        lambda x, labels: x[labels].view(2, 8, -1).sum(0),
        lambda x, labels: x[labels].view(4, 8, -1).sum(1),
        lambda x, labels: x[labels].view(4, 4, -1).sum(1),
        lambda x, labels: x[:, labels].view(2, 8, -1).sum(1),
    ],
)
def test_other_reductions_are_left(graph_compiler, simulator, function):
    with tlx.pytorch.decisions() as found:
        graph_compiler(function)(torch.randn(16, 2048), torch.arange(16))
    assert not found


@pytest.mark.parametrize(("experts", "dynamic"), [(8, False), (10, True)])
def test_the_sum_over_a_tokens_experts(compiler, device, experts, dynamic):
    def combine(x, shares):
        torch._dynamo.mark_static(shares, 1)
        order = shares.flatten().float().argsort(stable=True) - 3  # Some count from the end.
        rows = (x[:, None] * shares[:, :, None]).flatten(0, 1)
        return rows[order].view(*shares.shape, -1).sum(1)

    inputs = [random(5, width, dtype=torch.bfloat16, device=device) for width in (48, experts)]
    assert replaced(decide(compiler, combine, inputs, "reduction", dynamic=dynamic)) == [True]


@pytest.mark.gpu
def test_both_are_timed_against_inductors_kernels(compiler, device):
    labels = torch.randint(4096, (8192,), device=device)
    order = torch.randperm(8 * 8192, device=device)

    def loss(rows):
        logits = rows[order].view(-1, 8, 4096).sum(1)
        return functional.cross_entropy(logits, labels, reduction="none")

    rows = random(8 * 8192, 4096, dtype=torch.bfloat16, device=device)
    found = decide(compiler, loss, [rows], "reduction", False, options=None)
    assert len(found) == 2 and all(0.3 < each.speedup < 5 for each in found), found


def test_a_cpu_is_left_alone(graph_compiler):
    def loss(x, labels):
        rows = x[labels.repeat(8).argsort() // 8].view(-1, 8, 2048).sum(1)
        return functional.cross_entropy(rows, labels)

    with tlx.pytorch.decisions() as found:
        graph_compiler(loss, "faster")(torch.randn(4, 2048, requires_grad=True), torch.arange(4))
    assert [decision.op for decision in found] == ["scatter", "reduction", "reduction"]
    assert {decision.reason for decision in found} == {"the tensors are on cpu"}
