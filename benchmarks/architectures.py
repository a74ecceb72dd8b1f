"""The models that `models.py` times. Each has bf16 weights drawn at random, and one batch.

A model's `forward` takes the name of a way to compute attention, and gives the logits and the loss.
Of its `ATTENTIONS`, the first is stock PyTorch's best. "reference" runs eagerly, and in fp32.
"""

from __future__ import annotations

import functools
import itertools
from typing import Any

import tlx
import torch
from torch import nn
from torch.nn import functional

# The layers of Llama 3 8B, GPT-2 medium and Qwen3 30B-A3B.
CONFIGS: dict[str, dict[str, Any]] = {
    "llama": {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 4}
    | {"num_attention_heads": 32, "num_key_value_heads": 8},
    "gpt2": {"n_embd": 1024, "n_head": 16, "num_hidden_layers": 6}
    | {"attn_pdrop": 0, "resid_pdrop": 0, "embd_pdrop": 0},
    "qwen3_moe": {"hidden_size": 2048, "moe_intermediate_size": 768, "num_hidden_layers": 4}
    | {"num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128}
    | {"num_experts": 128, "num_experts_per_tok": 8, "vocab_size": 32000},
}


def causal_attention(module: Any, q: Any, k: Any, v: Any, *_: Any, **options: Any) -> Any:
    """SDPA at its best. Under torch.compile, transformers' own gives it a dense mask instead."""
    if q.dtype == torch.float32:  # No fp32 kernel takes grouped heads.
        k, v = (t.repeat_interleave(q.shape[1] // k.shape[1], 1) for t in (k, v))
    out = functional.scaled_dot_product_attention(
        q, k, v, is_causal=True, scale=options.get("scaling"), enable_gqa=q.shape[1] != k.shape[1]
    )
    return out.transpose(1, 2).contiguous(), None


class LanguageModel(nn.Module):
    """A model of transformers, which is the same under every back end."""

    ATTENTIONS = ("sdpa",)

    def __init__(self, family: str, batch: int, length: int, **changes: Any) -> None:
        import transformers

        super().__init__()
        transformers.AttentionInterface.register("causal", causal_attention)
        sizes = CONFIGS[family] | {"max_position_embeddings": length} | changes
        config = transformers.AutoConfig.for_model(family, **sizes)
        self.model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, attn_implementation="causal"
        )
        self.tokens = torch.randint(config.vocab_size, (batch, length))

    def forward(self, attention: str) -> tuple[torch.Tensor, torch.Tensor]:
        out = self.model(self.tokens, labels=self.tokens, use_cache=False)
        return out.logits.detach(), out.loss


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


class Recommender(nn.Module):
    """DCAT layers: a history attends to itself causally, and each candidate to it and to itself.

    The tokens are all users' histories, of uneven lengths, and then all their candidates.
    """

    ATTENTIONS = ("flex", "ops")

    def __init__(
        self, users: int, longest: int, candidates: int = 128, width: int = 512, layers: int = 4
    ) -> None:
        from torch.nn.attention.flex_attention import create_block_mask

        super().__init__()
        self.blocks = nn.ModuleList(Block(width, 64) for _ in range(layers)).bfloat16()
        self.head = nn.Linear(width, 8, dtype=torch.bfloat16)
        lengths = (
            torch.randint(longest // 16, longest + 1, (users,)),
            torch.full((users,), candidates),
        )
        lengths[0][-1] += -lengths[0].sum() % 128  # So that FlexAttention's blocks are whole.
        self.offsets = [functional.pad(each.cumsum(0), (1, 0)).int() for each in lengths]
        self.bounds = [each.tolist() for each in self.offsets]
        self.histories = histories = int(lengths[0].sum())
        user = torch.cat([torch.arange(users).repeat_interleave(each) for each in lengths]).int()
        self.register_buffer("tokens", torch.randn(len(user), width, dtype=torch.bfloat16))
        self.clicks = torch.rand(users * candidates, 8).round()

        def sees(batch: Any, head: Any, q: Any, k: Any) -> Any:
            return (user[q] == user[k]) & (k <= q) & ((k < histories) | (k == q))

        create = torch.compile(create_block_mask) if user.is_cuda else create_block_mask
        self.mask = create(sees, None, None, len(user), len(user), user.device)

    def flex(self, *qkv: torch.Tensor) -> torch.Tensor:
        from torch.nn.attention.flex_attention import flex_attention

        out = flex_attention(*(t.transpose(0, 1)[None] for t in qkv), block_mask=self.mask)
        return out[0].transpose(0, 1)

    def ops(self, *qkv: torch.Tensor) -> torch.Tensor:
        sizes, (histories, candidates) = [self.histories, len(self.clicks)], self.offsets
        past, new = zip(*(t.split(sizes) for t in qkv), strict=True)
        encoded = tlx.ops.attention_varlen(*past, histories, histories, is_causal=True)
        crossed = tlx.ops.dedup_cross_attention(*new, *past[1:], candidates, histories)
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
    "llama-4k": functools.partial(LanguageModel, "llama", 2, 4096),
    "llama-8k": functools.partial(LanguageModel, "llama", 1, 8192),
    "gpt2-4k": functools.partial(LanguageModel, "gpt2", 4, 4096),
    "moe-4k": functools.partial(LanguageModel, "qwen3_moe", 2, 4096),
    "dcat-1k": functools.partial(Recommender, 96, 1024),
    "dcat-4k": functools.partial(Recommender, 32, 4096),
}
