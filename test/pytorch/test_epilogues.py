"""`backend="tlx"` fuses the pointwise operations after a product, in both passes."""

import pytest
import tlx
import torch
from ops.checks import assert_as_accurate, random, with_gradients
from tlx.ops._gemm.dense import fused
from tlx.pytorch import _fused
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from pytorch.functions import decide, swept

pytestmark = [
    pytest.mark.needs("wgmma"),
    pytest.mark.not_compiled,
    pytest.mark.time_limit(200),  # Inductor compiles.
]


def operands(device, *shapes):
    return [random(*shape, dtype=torch.bfloat16, device=device) / 2 for shape in shapes]


def fusions(found):
    assert all(decision.replaced for decision in found), found
    return [decision.problem.partition(", then ")[2] for decision in found]


def spelled_out_gelu(x):
    return 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x**3)))


@pytest.mark.parametrize(
    ("after", "words"),
    [
        (lambda y, x: y.relu(), "relu"),
        (lambda y, x: 1 / (1 + y.exp()), "exp, add, reciprocal, mul, keeping the product"),
        (lambda y, x: spelled_out_gelu(y), "mul, pow, add, tanh, keeping the product"),
        (lambda y, x: y * x[0, 0].exp() + x.sum(2, True), "mul, add, keeping the product"),
        swept(lambda y, x: y.masked_fill(x[:, :1].sum((0, 1)) > 0, 2).view(40, 2, 24), "where"),
        (lambda y, x: functional.silu(y) * y.flip(1), ""),  # Inductor fuses these two.
        swept(lambda y, x: y * (x + x.flip(1)), ""),  # And these.
        (lambda y, x: (y + 1).square().mean(2), ""),  # And these.
    ],
)
def test_linear_layers(compiler, device, after, words):
    def layer(x, weight, bias):
        return after(functional.linear(x, weight, bias), x)

    found = decide(compiler, layer, operands(device, (2, 20, 48), (48, 48), (48,)), "matmul")
    assert fusions(found)[0] == words


def test_sums_ahead_of_a_norm_are_fused_in_both_passes(compiler, device):
    def layer(x, out, q, k):
        normed = functional.rms_norm(x + x @ out, x.shape[-1:])
        return (normed @ q).cumsum(1) * (normed @ k).cumsum(1)

    inputs = operands(device, (2, 20, 32), *[(32, 32)] * 3)
    found = fusions(decide(compiler, layer, inputs, "matmul"))
    assert found[0] == "add" and found.count("add") == 3  # The gradients of `normed` and of `x`.


@pytest.mark.parametrize(("trains", "words"), [(True, "where"), (False, "")])
def test_a_mask_is_fused_if_the_backward_pass_reads_its_result(compiler, device, trains, words):
    unused = torch.arange(24, device=device)[:, None] >= 20

    def layer(x, weight, shares):
        out = (x.masked_fill(unused, 0) @ weight).masked_fill(unused, 0)
        return (out * shares).flip(0).view(12, 2, 16).sum(1)

    inputs = operands(device, (24, 32), (32, 16), (24, 1))
    assert fusions(decide(compiler, layer, inputs, "matmul", trains))[0] == words


def swiglu(x, gate, up, down):
    return x + (functional.silu(x @ gate) * (x @ up)) @ down


def test_a_swiglu_leaves_no_pointwise_kernel_in_either_pass(compiler, device, graphs):
    inputs = operands(device, (2, 20, 32), (32, 48), (32, 48), (48, 32))
    found = fusions(decide(compiler, swiglu, inputs, "matmul"))
    assert found[:2] == ["neg, exp, add, div, mul, keeping both products", "add"]
    assert sum("sub" in each for each in found) == 1  # The derivative has 1 - sigmoid.
    if device == "cpu":  # Only there does `compiler` keep the graph.
        (graph,) = graphs
        assert not [op for op in graph if torch.Tag.pointwise in getattr(op, "tags", ())]


@pytest.mark.sweep
def test_with_checkpoints_and_dynamic_sizes(compiler, device):
    compiled = compiler(lambda *t: checkpoint(swiglu, *t, use_reentrant=False), dynamic=True)
    with tlx.pytorch.decisions() as found:
        for length in (20, 9):
            inputs = operands(device, (2, length, 32), (32, 48), (32, 48), (48, 32))
            grad = torch.randn_like(inputs[0])
            results = [with_gradients(f, inputs, grad) for f in (compiled, swiglu)]
            assert_as_accurate(*results, with_gradients(swiglu, inputs, grad, torch.float32))
    assert len(found) == 8 and "keeping both products" in fusions(found)[0]


@pytest.mark.sweep
def test_a_graph_from_inductors_cache_brings_its_epilogue(simulator, monkeypatch):
    inputs, counts = operands("cpu", (24, 32), (32, 16)), torch._dynamo.utils.counters
    for _ in range(2):
        torch._dynamo.reset()
        monkeypatch.setattr(fused, "_EPILOGUES", {})  # As in a new process.
        _fused._epilogue.cache_clear()
        hits = counts["inductor"]["fxgraph_cache_hit"]
        out = torch.compile(lambda a, b: (a @ b).relu(), backend=tlx.pytorch.backend)(*inputs)
        torch.testing.assert_close(out, torch.mm(*inputs).relu())
    assert counts["inductor"]["fxgraph_cache_hit"] == hits + 1 and fused._EPILOGUES
    _fused._epilogue.cache_clear()


@pytest.mark.sweep
def test_under_inductors_cpp_wrapper(simulator):
    def layers(a, b, c):
        product = a @ b
        return torch.cat([product.relu() @ c, (product.tanh() @ c).sin() @ c], 1)

    def compiler(function):
        return torch.compile(function, backend=tlx.pytorch.backend, options={"cpp_wrapper": True})

    inputs = operands("cpu", (24, 32), (32, 16), (16, 16))
    found = decide(compiler, layers, inputs, "matmul", trains=False)
    assert found[0].replaced and "relu, tanh" in found[0].problem, found
    assert all(each.replaced or "cpp_wrapper" in each.reason for each in found), found


def test_an_input_that_needs_the_product_is_not_fused(compiler, device):
    def layer(a, b):
        product = a @ b
        return product * product.cumsum(1)

    inputs = operands(device, (24, 32), (32, 16))
    assert fusions(decide(compiler, layer, inputs, "matmul", trains=False)) == [""]


@pytest.mark.sweep
def test_an_input_that_is_overwritten_is_not_read_again(compiler, device):
    def layer(a, b, c, state):
        gate = state.sigmoid()
        state.add_(5)
        return ((a @ b) * gate) @ c

    *inputs, state = operands(device, (24, 16), (16, 32), (32, 16), (24, 32))
    grad, compiled = torch.randn_like(inputs[0]), compiler(layer)
    ours, theirs, exact = (
        with_gradients(lambda *t, f=f: f(*t, state.to(t[0].dtype, copy=True)), inputs, grad, dtype)
        for f, dtype in ((compiled, None), (layer, None), (layer, torch.float32))
    )
    assert_as_accurate(ours, theirs, exact)


def test_the_experts_of_a_mixture(compiler, device):
    """As in transformers. The rows past the last group are undefined, until a mask hides them."""
    ends = torch.tensor([16, 16, 40], dtype=torch.int32, device=device)
    unused = torch.arange(48, device=device)[:, None] >= 40

    def experts(x, weights, down):
        both = torch._grouped_mm(x.masked_fill(unused, 0), weights.mT, ends)
        gate, up = both.masked_fill(unused, 1).chunk(2, -1)
        hidden = functional.silu(gate) * up
        out = torch._grouped_mm(hidden, down.mT, ends).masked_fill(unused, 0)
        return out + hidden.detach()

    inputs = operands(device, (48, 32), (3, 64, 32), (3, 32, 32))
    found = fusions(decide(compiler, experts, inputs, "matmul"))
    assert len(found) == 6 and found[0].endswith("keeping both products")
    assert sum(each.endswith("side by side") for each in found) == 1


@pytest.mark.sweep
@pytest.mark.parametrize("dynamic", [False, True])
def test_one_weight_for_gate_and_up(compiler, device, dynamic):
    def block(x, weight, down):
        torch._dynamo.mark_static(weight)  # As a module's parameters are.
        gate, up = (x @ weight).chunk(2, -1)
        return (functional.silu(gate) * up) @ down

    inputs = operands(device, (2, 20, 48), (48, 64), (32, 16))
    found = decide(compiler, block, inputs, "matmul", dynamic=dynamic)
    assert "in halves" in found[0].problem and all(d.replaced for d in found), found


@pytest.mark.sweep
def test_a_batch_of_products(compiler, device):
    def layer(a, b, bias, scale):
        return (a @ b * scale + bias).relu()

    inputs = operands(device, (3, 20, 48), (3, 48, 32), (32,), (3, 20, 1))
    assert fusions(decide(compiler, layer, inputs, "matmul"))[0].startswith("mul, add, relu")


@pytest.mark.gpu
def test_inductors_kernels_are_the_rival(compiler, device):
    inputs = operands(device, (8192, 512), (512, 2048))
    found = decide(compiler, lambda a, b: (a @ b).relu() * 3, inputs, "matmul", False, options=None)
    assert "then relu, mul" in found[0].problem and 0.3 < found[0].speedup < 3, found
