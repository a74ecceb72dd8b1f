"""`attn_implementation="tlx"` in the simulator, and what it refuses."""

import pytest
import tlx
import torch
import transformers
from model_checks import tiny_model
from model_checks.hugging_face import *  # noqa: F403
from model_checks.hugging_face import on_tlx

TOKENS = torch.arange(3, 11)[None]


@pytest.fixture
def device():
    torch.manual_seed(0)
    with tlx.simulate():
        yield "cpu"


def test_generation_under_autocast(device):
    model = tiny_model("llama", device).float()
    how = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    with torch.autocast("cpu", torch.float16):
        ours, theirs = (each.generate(TOKENS, **how) for each in (on_tlx(model), model))
    torch.testing.assert_close(ours.logits, theirs.logits, atol=2e-2, rtol=0)


@pytest.mark.parametrize(
    ("family", "changes", "call", "message"),
    [
        ("gpt2", {"attn_pdrop": 0.1}, lambda m: m(TOKENS), r"dropout \(0.1\); set it to 0"),
        ("gemma2", {}, lambda m: m(TOKENS), "a soft cap"),
        ("llama", {"head_dim": 32}, lambda m: m(TOKENS), "head_dim must be"),
        ("llama", {}, lambda m: m(TOKENS, torch.ones(1, 1, 8, 8).bool()), "a ready-made mask"),
        (
            "llama",
            {},
            lambda m: m.generate(TOKENS, max_new_tokens=4, cache_implementation="static"),
            "a static cache",
        ),
    ],
)
def test_refusals(device, family, changes, call, message):
    with pytest.raises(ValueError, match=message):
        call(on_tlx(tiny_model(family, device, **changes)))


def test_a_model_with_attention_of_its_own_fails_rather_than_go_unmasked(device):
    tlx.pytorch.register_with_transformers()
    config = transformers.BloomConfig(vocab_size=96, hidden_size=64, n_layer=1, n_head=1)
    with pytest.raises(TypeError, match="MaskOnlyTlxReads"):
        transformers.AutoModel.from_config(config, attn_implementation="tlx")(TOKENS)


@torch.no_grad()
@torch._dynamo.config.patch(error_on_recompile=True)
def test_one_graph_serves_every_length(device):
    model = tiny_model("llama", device).half()
    torch._dynamo.reset()
    compiled = torch.compile(on_tlx(model), backend="aot_eager", fullgraph=True, dynamic=True)
    for length in (9, 30):
        tokens, real = torch.randint(96, (2, length)), torch.ones(2, length, dtype=torch.long)
        real[1, length // 2 :] = 0
        ours, theirs = (each(tokens, real).logits[real > 0] for each in (compiled, model))
        torch.testing.assert_close(ours, theirs, atol=2e-2, rtol=0)
