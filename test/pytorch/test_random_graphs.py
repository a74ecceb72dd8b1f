"""`backend="tlx"` keeps the meaning of graphs that nobody wrote with its patterns in mind.

`TLX_TEST_SEEDS=100:2000` tries other graphs.
"""

import os

import pytest
import torch

from pytorch.random_graphs import Graph

SEEDS = range(*map(int, os.environ.get("TLX_TEST_SEEDS", "0:6").split(":")))


def tensor(shape, scale, kind):
    if kind == "mask":
        return torch.rand(shape) < 0.3
    if kind == "ends":
        ends = torch.randint(scale // 8 + 1, shape).sort().values * 8
        return ends.index_fill(0, torch.tensor(-1), scale).int()
    return (torch.randn(shape) * scale).bfloat16()


def grouped_mm(a, b, ends):
    return torch._grouped_mm(a, b, ends)


def masked_mm(a, b, ends):
    groups = torch.bucketize(torch.arange(len(a)), ends, right=True)
    return (a @ b)[groups, torch.arange(len(a))]


def evaluate(function, inputs, dtype, trains):
    """The results, and then the gradients."""
    given = [t.to(dtype).detach() if t.is_floating_point() else t for t in inputs]
    leaves = [t.requires_grad_(trains) for t in given if t.is_floating_point()]
    results = function(*given)
    generator = torch.Generator().manual_seed(0)
    loss = sum((r * torch.randn(r.shape, generator=generator)).sum() for r in results)
    grads = torch.autograd.grad(loss, leaves, materialize_grads=True) if loss.requires_grad else ()
    return [t.detach() for t in (*results, *grads)]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(simulator, graph_compiler, seed):
    graph, trains = Graph(seed), seed % 3 > 0
    print(graph.source, graph.inputs, graph.dynamic, sep="\n")
    torch.manual_seed(seed)
    inputs = [tensor(*each) for each in graph.inputs]

    def function(grouped):
        scope = {"torch": torch, "F": torch.nn.functional, "grouped_mm": grouped}
        exec(graph.source, scope)
        return scope["function"]

    exact = evaluate(function(masked_mm), inputs, torch.float64, trains)
    theirs = evaluate(function(masked_mm), inputs, torch.bfloat16, trains)
    compiled = graph_compiler(function(grouped_mm), dynamic=graph.dynamic)
    ours = evaluate(compiled, inputs, torch.bfloat16, trains)
    # A broadcast input's gradient is a sum that may cancel, and eager mode may be exact by chance.
    rounding = 2**-7 * max(truth.norm() for truth in exact)
    for number, (mine, eager, truth) in enumerate(zip(ours, theirs, exact, strict=True)):
        assert (mine.shape, mine.dtype) == (eager.shape, eager.dtype)
        error, allowed = ((t.double() - truth).norm() for t in (mine, eager))
        assert error <= 2 * allowed + rounding, f"result {number}"
