"""transformers' eager `generate` with `attn_implementation="tlx"`, and with "sdpa".

The model has four layers of Llama 3 8B, with random bf16 weights. Times include the host's. The
best round counts, which leaves out our compiling, and the plan that cuDNN builds for each length.
"""

from __future__ import annotations

import argparse
import itertools
import time
from typing import Any

import tlx
import torch
import transformers

LAYERS = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 4}
HEADS = {"num_attention_heads": 32, "num_key_value_heads": 8}
NEW_TOKENS = 32


def seconds(model: Any, attention: str, tokens: torch.Tensor, real: torch.Tensor) -> float:
    model.set_attn_implementation(attention)
    counts = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    torch.cuda.synchronize()
    start = time.perf_counter()
    model.generate(tokens, attention_mask=real, do_sample=False, pad_token_id=0, **counts)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def make_model() -> Any:
    tlx.pytorch.register_with_transformers()
    with torch.device("cuda"):
        config = transformers.LlamaConfig(**LAYERS, **HEADS, max_position_embeddings=1 << 17)
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def prompts(model: Any, batch: int, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Tokens, and which are real: each sequence has more left padding than the one before."""
    tokens = torch.randint(1, model.config.vocab_size, (batch, length), device="cuda")
    padding = torch.arange(batch, device="cuda")[:, None] * length // 8
    return tokens, (torch.arange(length, device="cuda") >= padding).long()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", type=int, nargs="+", default=[128, 1024, 4096, 16384])
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    model = make_model()
    print(torch.cuda.get_device_name(), torch.__version__, transformers.__version__)
    for batch, length in itertools.product((1, 4), args.lengths):
        prompt = prompts(model, batch, length)
        rounds = [
            [seconds(model, attention, *prompt) for attention in ("sdpa", "tlx")]
            for _ in range(args.rounds)
        ]
        sdpa, ours = (min(times) * 1e3 for times in zip(*rounds, strict=True))
        print(f"{batch} x {length}: sdpa {sdpa:.1f} ms, tlx {ours:.1f} ms ({sdpa / ours:.2f} x)")


if __name__ == "__main__":
    main()
