"""A pretrained model's perplexity with `attn_implementation="tlx"`, and with "sdpa".

Without a GPU it runs in the simulator. It downloads the model. It exits with 1 if our
log-probabilities are more than twice as far from those of fp32 as the ones of "sdpa" are.
"""

from __future__ import annotations

import argparse
import contextlib
import sys
from typing import Any

import tlx
import torch
import transformers

# From the Gettysburg Address.
TEXT = (
    "Four score and seven years ago our fathers brought forth on this continent, a new nation, "
    "conceived in Liberty, and dedicated to the proposition that all men are created equal. Now we "
    "are engaged in a great civil war, testing whether that nation, or any nation so conceived and "
    "so dedicated, can long endure. We are met on a great battle-field of that war. We have come "
    "to dedicate a portion of that field, as a final resting place for those who here gave their "
    "lives that that nation might live. It is altogether fitting and proper that we should do this."
)


@torch.no_grad()
def log_probabilities(model: Any, tokens: torch.Tensor, attention: str) -> torch.Tensor:
    """Of each token but the first. Only attention runs in fp16, so that nothing hides its error."""
    model.set_attn_implementation(attention)
    logits = model(tokens).logits[0, :-1]
    return logits.log_softmax(-1).gather(1, tokens[0, 1:, None])


def in_fp16(attention: Any) -> Any:
    def attend(module: Any, q: Any, k: Any, v: Any, *args: Any, **options: Any) -> Any:
        return attention(module, q.half(), k.half(), v.half(), *args, **options)[0].float(), None

    return attend


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="openai-community/gpt2")
    name, device = parser.parse_args().model, "cuda" if torch.cuda.is_available() else "cpu"
    tokens = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)
    exact = log_probabilities(model, tokens.to(device), "sdpa")
    print(f"{name}, {tokens.shape[1]} tokens\nfp32: perplexity {(-exact.mean()).exp():.4f}")
    tlx.pytorch.register_with_transformers()
    errors, attentions = {}, transformers.AttentionInterface()
    for attention in ("sdpa", "tlx"):
        attentions.register(attention, in_fp16(attentions[attention]))
        with tlx.simulate() if device == "cpu" else contextlib.nullcontext():
            found = log_probabilities(model, tokens.to(device), attention)
        errors[attention] = (found - exact).square().mean().sqrt()
        perplexity = (-found.mean()).exp()
        print(f"{attention}: perplexity {perplexity:.4f}, RMS error {errors[attention]:.1e}")
    return int(not errors["tlx"] <= 2 * errors["sdpa"])


if __name__ == "__main__":
    sys.exit(main())
