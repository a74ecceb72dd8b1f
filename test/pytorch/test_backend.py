"""`backend="tlx"` sends attention and linear layers to `tlx.ops`, or says why not."""

import pytest
import tlx
import torch
from ops.checks import assert_as_accurate, random, with_gradients
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from pytorch.functions import additive, additive_mask, ahead, decide, qkv, repeated, sdpa, swept
from pytorch.models import outputs_and_gradients, references, tiny_model

pytestmark = [
    pytest.mark.needs("wgmma"),
    pytest.mark.not_compiled,
    pytest.mark.time_limit(200),  # Inductor compiles.
]


ATTENTIONS = {
    "plain": (lambda q, k, v: sdpa(q, k, v, scale=0.2), {"keys": 40}, "40 keys"),
    "grouped": (lambda *t: sdpa(*t, is_causal=True, enable_gqa=True), {"heads": (4, 2)}, "causal"),
    "repeated": (repeated, {"heads": (4, 2)}, "causal"),
    "additive": (additive, {}, "causal"),
    "as for cuDNN": (lambda *t: sdpa(*t, additive_mask(*t[:2], -65504)), {}, "causal"),
    "from the end": (lambda q, k, v: sdpa(q, k, v, ahead(q, k) <= 8), {"keys": 80}, "(-1, 8)"),
    "sliding": (lambda q, k, v: sdpa(q, k, v, (ahead(q, k) + 3).abs() <= 5), {}, "(8, 2)"),
    "checkpointed": (lambda *t: checkpoint(additive, *t, use_reentrant=False), {}, "causal"),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_is_replaced(compiler, device, name):
    function, sizes, words = ATTENTIONS[name]
    (decision,) = decide(compiler, function, qkv(device, **sizes), "attention")
    assert decision.replaced, decision
    assert decision.problem.endswith(f"{words}, with gradients")
    is_shared = name in ("repeated", "additive", "checkpointed")
    assert ("pytorch/functions.py:" if is_shared else "test_backend.py:") in decision.source


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_flash_op_is_causal_from_the_last_key(compiler, device, dynamic):
    """`causal_lower_right` calls it so. SDPA's own `is_causal` counts from the first key."""

    def flash(*operands):
        return torch.ops.aten._scaled_dot_product_flash_attention(*operands, is_causal=True)[0]

    def reference(q, k, v):
        return sdpa(q, k, v, ahead(q, k) <= 30)

    inputs = qkv(device, 20, 50)
    grad = torch.randn_like(inputs[0])
    with tlx.pytorch.decisions() as found:
        ours = with_gradients(compiler(flash, dynamic=dynamic), inputs, grad)
    assert [decision.replaced for decision in found] == [True], found
    exact = with_gradients(reference, inputs, grad, torch.float32)
    assert_as_accurate(ours, with_gradients(reference, inputs, grad), exact)


LEFT = {
    "float32": (sdpa, {"dtype": torch.float32}),
    "head_dim": (sdpa, {"dim": 264}),
    "depends on an input": (lambda q, k, v: sdpa(q, k, v, k[:1, :1, None, :, 0] > -1), {}),
    "adds a bias": (lambda q, k, v: sdpa(q, k, v, (-ahead(q, k).abs() / 8).to(q.dtype)), {}),
    "not causal or a sliding": (lambda q, k, v: sdpa(q, k, v, ahead(q, k) % 2 == 0), {}),
}


@pytest.mark.parametrize("reason", LEFT)
def test_attention_is_left_with_a_reason(compiler, device, reason):
    function, sizes = LEFT[reason]
    inputs = qkv(device, **sizes)
    with tlx.pytorch.decisions() as found:
        out = compiler(function)(*inputs)
    torch.testing.assert_close(out, function(*inputs), atol=2e-2, rtol=2e-2)
    assert [(d.replaced, reason in d.reason) for d in found] == [(False, True)], found
    assert reason in str(found)


def test_dynamic_sizes_compile_once(compiler, device):
    def block(q, k, v, weight):
        out = repeated(q, k, v).transpose(1, 2).flatten(2)
        return functional.gelu(out @ weight)

    compiled = compiler(block, dynamic=True)
    weight = random(256, 32, dtype=torch.bfloat16, device=device) / 16
    with tlx.pytorch.decisions() as found:
        for length in (24, 50):
            inputs = [*qkv(device, length, length, heads=(4, 2)), weight]
            grad = torch.randn_like(block(*inputs))
            results = [with_gradients(f, inputs, grad) for f in (compiled, block)]
            assert_as_accurate(*results, with_gradients(block, inputs, grad, torch.float32))
    assert [(d.op, d.replaced) for d in found] == [("attention", True)] + [("matmul", True)] * 3


def through_inductor(function):
    options = {"tlx.replace": "supported"}
    return torch.compile(function, backend=tlx.pytorch.backend, options=options, fullgraph=True)


def test_inductor_takes_both_passes(device):
    def block(q, k, v, weight):
        return (sdpa(q, k, v, is_causal=True) @ weight).relu()

    inputs = [*qkv(device), random(64, 32, dtype=torch.bfloat16, device=device) / 8]
    assert [d.replaced for d in decide(through_inductor, block, inputs, "matmul")] == [True] * 3


@pytest.mark.parametrize(
    ("family", "whole"),
    [("llama", False), ("gpt2", False), swept("llama", True), swept("gpt2", True)],
)
def test_models_of_transformers(compiler, device, family, whole):
    model = tiny_model(family, device)
    tokens = torch.randint(96, (2, 40), device=device)

    def logits(model):
        return model(tokens, use_cache=False).logits

    compiled = (through_inductor if whole else compiler)(logits)
    with tlx.pytorch.decisions() as found:
        ours = outputs_and_gradients(model, compiled)
    assert_as_accurate(ours, *references(model, logits))
    assert all(d.replaced for d in found if d.problem.startswith("bfloat16")), found
    assert found[0].problem.endswith("causal, with gradients")
    assert any("tanh" in d.problem for d in found) == (family == "gpt2")


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", ["CUDNN", "FLASH", "EFFICIENT"])
def test_each_of_pytorchs_kernels(device, compiler, kernel):
    with sdpa_kernel(getattr(SDPBackend, f"{kernel}_ATTENTION")):
        inputs, grad = qkv(device, heads=(4, 2)), qkv(device, heads=(4, 2))[0]
        with tlx.pytorch.decisions() as found:
            ours = with_gradients(compiler(repeated), inputs, grad)
    exact = with_gradients(repeated, inputs, grad, torch.float32)
    assert_as_accurate(ours, with_gradients(repeated, inputs, grad), exact)
    assert [decision.replaced for decision in found] == [True]


@pytest.mark.gpu
def test_dropout_is_left(device, compiler):
    with tlx.pytorch.decisions() as found:
        compiler(lambda *t: sdpa(*t, dropout_p=0.1))(*qkv(device))
    assert [decision.reason for decision in found] == ["it has dropout"]


@pytest.mark.gpu
def test_timing_takes_long_attention_and_leaves_short(device, compiler):
    state = torch.cuda.get_rng_state()
    inputs = [torch.ones(1, 16, 4096, 128, dtype=torch.bfloat16, device=device)] * 3
    with tlx.pytorch.decisions() as found:
        compiler(additive, options=None)(*(tensor.clone() for tensor in inputs))
    assert torch.equal(state, torch.cuda.get_rng_state())
    assert found[0].replaced and found[0].speedup > 1.03, found
    (short,) = decide(compiler, repeated, qkv(device, heads=(4, 2)), "attention", options=None)
    assert not short.replaced, short


@pytest.mark.gpu
def test_in_cuda_graphs(device, compiler):
    compiled = compiler(additive, options={"tlx.replace": "supported", "triton.cudagraphs": True})
    torch._dynamo.utils.counters.clear()
    for _ in range(4):
        inputs, grad = qkv(device), qkv(device)[0]
        exact = with_gradients(additive, inputs, grad, torch.float32)
        ours = with_gradients(compiled, inputs, grad)
        assert_as_accurate(ours, with_gradients(additive, inputs, grad), exact)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
