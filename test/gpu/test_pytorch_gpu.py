"""`tlx.ops` under `torch.compile`, `backend="tlx"` and transformers, on a GPU."""

import functools

import pytest
import tlx
import torch
from op_checks import assert_as_accurate, with_gradients
from torch.nn.attention import SDPBackend, sdpa_kernel

pytest.importorskip("transformers")
TIME_LIMIT = 200  # Inductor compiles.

from model_checks.backend import *  # noqa: E402, F403
from model_checks.backend import additive, decide, qkv, repeated, sdpa  # noqa: E402
from model_checks.hugging_face import *  # noqa: E402, F403
from model_checks.operators import *  # noqa: E402, F403


@pytest.fixture
def compiler():
    torch._dynamo.reset()
    options = {"tlx.replace": "supported"}
    backend = tlx.pytorch.backend
    return functools.partial(torch.compile, backend=backend, options=options, fullgraph=True)


@pytest.mark.parametrize("kernel", ["CUDNN", "FLASH", "EFFICIENT"])
def test_each_of_pytorchs_kernels(compiler, kernel):
    with sdpa_kernel(getattr(SDPBackend, f"{kernel}_ATTENTION")):
        inputs, grad = qkv("cuda", heads=(4, 2)), qkv("cuda", heads=(4, 2))[0]
        with tlx.pytorch.decisions() as found:
            ours = with_gradients(compiler(repeated), inputs, grad)
    exact = with_gradients(repeated, inputs, grad, torch.float32)
    assert_as_accurate(ours, with_gradients(repeated, inputs, grad), exact)
    assert [decision.replaced for decision in found] == [True]


def test_dropout_is_left(compiler):
    with tlx.pytorch.decisions() as found:
        compiler(lambda *t: sdpa(*t, dropout_p=0.1))(*qkv("cuda"))
    assert [decision.reason for decision in found] == ["it has dropout"]


def test_timing_takes_long_attention_and_leaves_short(compiler):
    state = torch.cuda.get_rng_state()
    inputs = [torch.ones(1, 16, 4096, 128, dtype=torch.bfloat16, device="cuda")] * 3
    with tlx.pytorch.decisions() as found:
        compiler(additive, options=None)(*(tensor.clone() for tensor in inputs))
    assert torch.equal(state, torch.cuda.get_rng_state())
    assert found[0].replaced and found[0].speedup > 1.03, found
    (short,) = decide(compiler, repeated, qkv("cuda", heads=(4, 2)), "attention", options=None)
    assert not short.replaced, short


def test_in_cuda_graphs(compiler):
    compiled = compiler(additive, options={"tlx.replace": "supported", "triton.cudagraphs": True})
    torch._dynamo.utils.counters.clear()
    for _ in range(4):
        inputs, grad = qkv("cuda"), qkv("cuda")[0]
        exact = with_gradients(additive, inputs, grad, torch.float32)
        ours = with_gradients(compiled, inputs, grad)
        assert_as_accurate(ours, with_gradients(additive, inputs, grad), exact)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
