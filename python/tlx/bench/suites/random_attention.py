"""Attention on shapes that are drawn at random from those of real models."""

from __future__ import annotations

import math
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

import torch

from tlx.bench.cases import Case
from tlx.bench.suites.attention import PASSES, Workload

_CASES = 50
_TOKENS = 4096, 32768  # Of a batch.


class _Model(NamedTuple):
    name: str
    heads: int
    kv_heads: int
    head_dim: int
    lengths: tuple[int, int] = 512, 16384
    causal: bool = True
    window: int | None = None
    value_dim: int | None = None


_MODELS = [
    _Model("Llama 2 7B", 32, 32, 128, (512, 4096)),
    _Model("Llama 3 8B", 32, 8, 128),
    _Model("Llama 3 70B", 64, 8, 128),
    _Model("Llama 3.2 1B", 32, 8, 64),
    _Model("Qwen2.5 7B", 28, 4, 128),
    _Model("Qwen3 235B", 64, 4, 128),
    _Model("Mistral 7B", 32, 8, 128, window=4096),
    _Model("Gemma 2 9B", 16, 8, 256, (512, 8192)),
    _Model("Gemma 3 27B", 32, 16, 128, window=1024),
    _Model("gpt-oss", 64, 8, 64, window=128),
    _Model("Phi-3 mini", 32, 32, 96, (512, 4096)),
    _Model("Phi-2", 32, 32, 80, (512, 2048)),
    _Model("Falcon 7B", 71, 1, 64, (512, 2048)),
    _Model("GPT-2 XL", 25, 25, 64, (256, 1024)),
    _Model("DeepSeek-V2 Lite", 16, 16, 192, value_dim=128),
    _Model("BERT large", 16, 16, 64, (128, 512), causal=False),
    _Model("Whisper large", 20, 20, 64, (1500, 1500), causal=False),
    _Model("ViT-H", 16, 16, 80, (257, 1025), causal=False),
    _Model("SigLIP 400M", 16, 16, 72, (256, 4096), causal=False),
    _Model("Stable Diffusion 3", 24, 24, 64, (1178, 4250), causal=False),
    _Model("FLUX.1", 24, 24, 128, (1536, 16896), causal=False),
]


def _log_uniform(draw: Random, low: int, high: int) -> int:
    return round(math.exp(draw.uniform(math.log(low), math.log(high))))


def cases(dtype: torch.dtype, seed: int) -> Iterator[Case]:
    """A model, its share under tensor parallelism, a length, a batch and a pass."""
    draw = Random(seed)
    for number in range(1, _CASES + 1):
        model = draw.choice(_MODELS)
        ranks = draw.choice([n for n in (1, 1, 2, 4) if model.kv_heads % n == 0])
        heads, kv_heads = model.heads // ranks, model.kv_heads // ranks
        length = _log_uniform(draw, *model.lengths)
        if model.causal and draw.random() < 0.5:  # Training pads its sequences.
            length += -length % 256
        batch = max(_log_uniform(draw, *_TOKENS) // length, 1)
        work = Workload(
            *(batch, heads, length, model.head_dim, model.causal, draw.random() < 0.5),
            kv_heads=kv_heads if kv_heads < heads else None,
            value_dim=model.value_dim,
            window=model.window if model.window and model.window < length else None,
        )
        shape = f"{number}. {model.name} {[batch, heads, length, model.head_dim]}"
        yield work.case(f"Attention on random shapes, {PASSES[work.backward]}", shape, dtype)
