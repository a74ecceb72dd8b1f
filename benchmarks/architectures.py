"""The models that `models.py` times. Each has bf16 weights drawn at random, and one batch.

A model's `forward` takes the name of a way to compute attention, and gives the logits and the loss.
Of its `ATTENTIONS`, the first is stock PyTorch's best. "reference" runs eagerly, and in fp32.
Its `regions` are what to compile: each layer, so that all share one graph, and the head.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import BlockMask, flex_attention

# Llama 3 8B, Llama 3.2 1B, GPT-2 medium and Qwen3 30B-A3B: each one's family, and its sizes.
CONFIGS: dict[str, dict[str, Any]] = {
    "llama-8b": {"model_type": "llama", "num_hidden_layers": 32, "vocab_size": 128256}
    | {"hidden_size": 4096, "intermediate_size": 14336}
    | {"num_attention_heads": 32, "num_key_value_heads": 8},
    "llama-1b": {"model_type": "llama", "num_hidden_layers": 16, "vocab_size": 128256}
    | {"hidden_size": 2048, "intermediate_size": 8192}
    | {"num_attention_heads": 32, "num_key_value_heads": 8},
    "gpt2": {"model_type": "gpt2", "num_hidden_layers": 24, "vocab_size": 50257}
    | {"n_embd": 1024, "n_head": 16, "attn_pdrop": 0, "resid_pdrop": 0, "embd_pdrop": 0},
    "qwen3-30b": {"model_type": "qwen3_moe", "num_hidden_layers": 48, "vocab_size": 151936}
    | {"hidden_size": 2048, "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128}
    | {"moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8}
    | {"norm_topk_prob": True},
}
FASTEST_FIRST = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION]
FASTEST_FIRST += [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def causal_attention(module: Any, q: Any, k: Any, v: Any, *_: Any, **options: Any) -> Any:
    """SDPA at its best. Under torch.compile, transformers' own gives it a dense mask instead."""
    if q.dtype == torch.float32:  # No fp32 kernel takes grouped heads.
        k, v = (t.repeat_interleave(q.shape[1] // k.shape[1], 1) for t in (k, v))
    out = functional.scaled_dot_product_attention(
        q, k, v, is_causal=True, scale=options.get("scaling"), enable_gqa=q.shape[1] != k.shape[1]
    )
    return out.transpose(1, 2).contiguous(), None


class Head(nn.Module):
    """The logits, and their cross entropy in fp32."""

    def __init__(self, width: int, vocabulary: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, vocabulary, False, dtype=torch.bfloat16)

    def forward(self, x: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits = self.linear(x.flatten(0, 1))
        return logits.detach(), functional.cross_entropy(logits.float(), labels.flatten())


class LanguageModel(nn.Module):
    """A model of transformers, cut down to `layers`. It is the same under every back end.

    The vocabulary shrinks in proportion, so that the head keeps its share of a step.
    """

    ATTENTIONS = ("sdpa",)

    def __init__(self, name: str, batch: int, length: int, layers: int) -> None:
        import transformers

        super().__init__()
        transformers.AttentionInterface.register("causal", causal_attention)
        sizes = CONFIGS[name] | {"max_position_embeddings": length, "num_hidden_layers": layers}
        words = sizes["vocab_size"] * layers / CONFIGS[name]["num_hidden_layers"]
        sizes["vocab_size"] = math.ceil(words / 128) * 128
        config = transformers.AutoConfig.for_model(**sizes)
        self.model = transformers.AutoModel.from_config(
            config, dtype=torch.bfloat16, attn_implementation="causal"
        )
        self.head = Head(config.hidden_size, config.vocab_size)
        self.tokens, self.labels = (torch.randint(config.vocab_size, (batch, length)) for _ in "xy")

    def regions(self) -> list[nn.Module]:
        if hasattr(self.model, "h"):
            return [*self.model.h, self.model.ln_f, self.head]
        return [*self.model.layers, self.model.norm, self.head]

    def forward(self, attention: str) -> tuple[torch.Tensor, torch.Tensor]:
        with sdpa_kernel(FASTEST_FIRST, set_priority=True):
            hidden = self.model(self.tokens, use_cache=False).last_hidden_state
        return self.head(hidden, self.labels)


class Block(nn.Module):
    """A transformer layer with a SwiGLU, on [tokens, width]."""

    def __init__(self, width: int, head_dim: int) -> None:
        super().__init__()
        self.head_dim = head_dim
        self.norms = nn.ModuleList(nn.RMSNorm(width) for _ in range(2))
        self.q, self.k, self.v, self.out = (nn.Linear(width, width, False) for _ in range(4))
        self.gate, self.up = (nn.Linear(width, 3 * width, False) for _ in range(2))
        self.down = nn.Linear(3 * width, width, False)

    def forward(self, x: torch.Tensor, attend: Any) -> torch.Tensor:
        normed = self.norms[0](x)
        qkv = (f(normed).unflatten(1, (-1, self.head_dim)) for f in (self.q, self.k, self.v))
        x = x + self.out(attend(*qkv).flatten(1))
        normed = self.norms[1](x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


def block_mask(mask_mod: Any, length: int, device: torch.device, size: int = 128) -> BlockMask:
    """What `create_block_mask` gives, without its gigabytes of memory or its compilation."""
    at, seen = torch.arange(length, device=device), []
    for rows in at.split(16 * size):
        pairs = mask_mod(0, 0, rows[:, None], at).view(-1, size, length // size, size)
        seen.append(pairs.sum((1, 3), dtype=torch.int32))
    counts, lists = torch.cat(seen)[None, None], []
    for listed in ((counts > 0) & (counts < size**2), counts == size**2):
        order = listed.int().argsort(dim=-1, descending=True, stable=True)
        lists += [listed.sum(-1).int(), order.int()]
    return BlockMask.from_kv_blocks(*lists, BLOCK_SIZE=size, mask_mod=mask_mod)


class Recommender(nn.Module):
    """DCAT layers: a history attends to itself causally, and each candidate to it and to itself.

    The tokens are all users' histories, of uneven lengths, and then all their candidates.
    """

    ATTENTIONS = ("flex", "ops")

    def __init__(
        self, users: int, longest: int, layers: int, candidates: int = 128, width: int = 512
    ) -> None:
        super().__init__()
        lengths = (
            torch.randint(longest // 16, longest + 1, (users,)),
            torch.full((users,), candidates),
        )
        lengths[0][-1] += -lengths[0].sum() % 128  # So that FlexAttention's blocks are whole.
        self.offsets = [functional.pad(each.cumsum(0), (1, 0)).int() for each in lengths]
        self.bounds = [each.tolist() for each in self.offsets]
        self.histories = histories = int(lengths[0].sum())
        user = torch.cat([torch.arange(users).repeat_interleave(each) for each in lengths]).int()
        self.tokens = nn.Parameter(torch.randn(len(user), width, dtype=torch.bfloat16))  # Embedded.
        self.clicks = torch.rand(users * candidates, 8).round()
        self.blocks = nn.ModuleList(Block(width, 64) for _ in range(layers)).bfloat16()
        self.head = nn.Linear(width, 8, dtype=torch.bfloat16)

        def sees(batch: Any, head: Any, q: Any, k: Any) -> Any:
            return (user[q] == user[k]) & (k <= q) & ((k < histories) | (k == q))

        self.mask = block_mask(sees, len(user), user.device)

    def regions(self) -> list[nn.Module]:
        return list(self.blocks)

    def flex(self, *qkv: torch.Tensor) -> torch.Tensor:
        out = flex_attention(*(t.transpose(0, 1)[None] for t in qkv), block_mask=self.mask)
        return out[0].transpose(0, 1)

    def ops(self, *qkv: torch.Tensor) -> torch.Tensor:
        from tlx import ops  # Not above, so that Inductor's own processes run without TLX.

        sizes, (histories, candidates) = [self.histories, len(self.clicks)], self.offsets
        past, new = zip(*(t.split(sizes) for t in qkv), strict=True)
        encoded = ops.attention_varlen(*past, histories, histories, is_causal=True)
        crossed = ops.dedup_cross_attention(*new, *past[1:], candidates, histories)
        return torch.cat([encoded, crossed])

    def reference(self, *qkv: torch.Tensor) -> torch.Tensor:
        """SDPA with a dense mask, for one user at a time."""
        sizes = [b - a for ends in self.bounds for a, b in itertools.pairwise(ends)]
        users, parts, outs = len(sizes) // 2, [t.split(sizes) for t in qkv], []
        for user in range(users):
            own = [torch.cat([p[user], p[users + user]]).transpose(0, 1)[None] for p in parts]
            at = torch.arange(own[0].shape[2], device=own[0].device)
            seen = (at <= at[:, None]) & ((at < sizes[user]) | (at == at[:, None]))
            out = functional.scaled_dot_product_attention(*own, seen)[0].transpose(0, 1)
            outs.append(out.split([sizes[user], sizes[users + user]]))
        return torch.cat([out[part] for part in (0, 1) for out in outs])

    def forward(self, attention: str) -> tuple[torch.Tensor, torch.Tensor]:
        x = self.tokens
        for block in self.blocks:
            x = block(x, getattr(self, attention))
        logits = self.head(x[self.histories :])
        loss = functional.binary_cross_entropy_with_logits(logits.float(), self.clicks)
        return logits.detach(), loss


MODELS = {
    "llama-8b": functools.partial(LanguageModel, "llama-8b", 2, 4096),
    "llama-1b": functools.partial(LanguageModel, "llama-1b", 2, 4096),
    "gpt2": functools.partial(LanguageModel, "gpt2", 4, 4096),
    "moe": functools.partial(LanguageModel, "qwen3-30b", 2, 4096),
    "dcat-1k": functools.partial(Recommender, 96, 1024),
    "dcat-4k": functools.partial(Recommender, 32, 4096),
}
