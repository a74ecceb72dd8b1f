"""transformers' eager `generate` with `attn_implementation="tlx"`, and with "sdpa".

The model has four layers of Llama 3 8B, with random bf16 weights. Times include the host's. The
first round is left out, and with it our compiling and the plan that cuDNN builds for each length.
The host's speed drifts, so the speed-up is the median of the rounds' own, with their quartiles.
"""

from __future__ import annotations

import argparse
import itertools
import statistics
import time
from typing import Any

import tlx
import torch
import transformers

LAYERS = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 4}
HEADS = {"num_attention_heads": 32, "num_key_value_heads": 8}
NEW_TOKENS = 32
WAYS = ("sdpa", "tlx")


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
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    model = make_model()
    print(torch.cuda.get_device_name(), torch.__version__, transformers.__version__)
    for batch, length in itertools.product((1, 4), args.lengths):
        prompt = prompts(model, batch, length)
        orders = itertools.islice(itertools.cycle([WAYS, WAYS[::-1]]), 1 + args.rounds)
        _, *rounds = ({way: seconds(model, way, *prompt) for way in order} for order in orders)
        sdpa, ours = (statistics.median(each[way] for each in rounds) * 1e3 for way in WAYS)
        low, middle, high = statistics.quantiles(each["sdpa"] / each["tlx"] for each in rounds)
        gain = f"{middle:.3f} x ({low:.3f} to {high:.3f})"
        print(f"{batch} x {length}: sdpa {sdpa:.1f} ms, tlx {ours:.1f} ms, {gain}")


if __name__ == "__main__":
    main()
