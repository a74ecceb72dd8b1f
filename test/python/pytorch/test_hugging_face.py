"""`attn_implementation="tlx"` in the simulator, and what it refuses."""

import pytest
import tlx
import torch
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
