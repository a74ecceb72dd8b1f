"""transformers' eager `generate` with `attn_implementation="tlx"`, and with "sdpa".

The model has four layers of Llama 3 8B, with random bf16 weights. Times include the host's, whose
speed drifts by more than the two differ. So they take turns token by token, and a speed-up is the
median over neighbouring tokens, with its 95% interval. The first two rounds are left out, and with
them our compiling and the plan that cuDNN builds for each length.
"""

from __future__ import annotations

import argparse
import itertools
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from typing import Any

import tlx
import torch
import transformers

LAYERS = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 4}
HEADS = {"num_attention_heads": 32, "num_key_value_heads": 8}
NEW_TOKENS = 32
WAYS = ("sdpa", "tlx")

Turn = dict[str, float]  # The seconds that each of the `WAYS` took.


def token_times(model: Any, ways: Sequence[str], tokens: Any, real: Any) -> list[float]:
    """Generate a token by each of `ways`, and give the seconds that each took."""
    starts, ends = [], []

    def next_turn(_: Any = None, scores: Any = None) -> Any:
        torch.cuda.synchronize()
        ends.append(time.perf_counter())
        model.config._attn_implementation = ways[len(starts) % len(ways)]
        starts.append(time.perf_counter())
        return scores

    options = {"min_new_tokens": len(ways), "max_new_tokens": len(ways), "do_sample": False}
    next_turn()
    model.generate(
        tokens, attention_mask=real, pad_token_id=0, logits_processor=[next_turn], **options
    )
    return [end - start for start, end in zip(starts, ends[1:], strict=False)]


def one_round(model: Any, order: Sequence[str], *prompt: Any) -> tuple[Turn, list[Turn]]:
    """The times of the first token, and those of the later ones."""
    firsts = {way: token_times(model, [way], *prompt)[0] for way in order}
    _, *times = token_times(model, [order[0], *order * (NEW_TOKENS // 2)], *prompt)
    pairs = zip(times[::2], times[1::2], strict=True)
    return firsts, [dict(zip(order, pair, strict=True)) for pair in pairs]


def rounds(model: Any, *prompt: Any) -> Iterator[tuple[Turn, list[Turn]]]:
    """Endless ones, in alternating order."""
    for order in itertools.cycle([WAYS, WAYS[::-1]]):
        yield one_round(model, order, *prompt)


def summary(turns: Sequence[Turn]) -> str:
    sdpa, ours = (statistics.median(turn[way] for turn in turns) * 1e3 for way in WAYS)
    ratios = sorted(turn["sdpa"] / turn["tlx"] for turn in turns)
    outside = max(0, int(len(ratios) / 2 - math.sqrt(len(ratios))))  # As in the sign test.
    gain = f"{statistics.median(ratios):.3f} x ({ratios[outside]:.3f} to {ratios[~outside]:.3f})"
    return f"sdpa {sdpa:.2f} ms, tlx {ours:.2f} ms, {gain}"


def make_model() -> Any:
    tlx.pytorch.register_with_transformers()
    with torch.device("cuda"):
        config = transformers.LlamaConfig(**LAYERS, **HEADS, max_position_embeddings=1 << 17)
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def prompts(model: Any, batch: int, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Tokens, and which are real: each sequence has more left padding than the one before."""
    tokens = torch.randint(1, model.config.vocab_size, (batch, length), device=model.device)
    padding = torch.arange(batch, device=model.device)[:, None] * length // 8
    return tokens, (torch.arange(length, device=model.device) >= padding).long()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--lengths", type=int, nargs="+", default=[128, 1024, 4096, 16384])
    parser.add_argument("--rounds", type=int, default=12)
    args = parser.parse_args()
    model = make_model()
    print(torch.cuda.get_device_name(), torch.__version__, transformers.__version__)
    for batch, length in itertools.product(args.batches, args.lengths):
        each = rounds(model, *prompts(model, batch, length))
        firsts, later = zip(*itertools.islice(each, 2, 2 + args.rounds), strict=True)
        print(f"{batch} x {length}, the first token: {summary(firsts)}")
        print(f"{batch} x {length}, a later token: {summary([*itertools.chain(*later)])}")


if __name__ == "__main__":
    main()
