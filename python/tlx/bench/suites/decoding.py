"""Attention of a few queries on a KV cache, in bytes of the cache a second."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

import torch
from torch.nn.attention import SDPBackend

from tlx import ops
from tlx.bench import flash_attention
from tlx.bench.cases import Call, Case, Problem, random
from tlx.bench.suites.attention import exact, sdpa

# Batches, and their keys in units of 1,024.
_SIZES = (1, 2), (1, 8), (1, 64), (4, 16), (16, 4), (24, 8), (128, 2)


@dataclass(frozen=True)
class Step:
    """One step of decoding. Without pages, the cache is full and no lengths are passed."""

    batch: int
    capacity: int
    heads: int = 32
    kv_heads: int = 8
    head_dim: int = 128
    queries: int = 1
    page: int | None = None
    ragged: bool = False

    @property
    def lengths(self) -> list[int]:
        draw, shortest = Random(0), self.capacity // 16 if self.ragged else self.capacity
        return [draw.randint(shortest, self.capacity) for _ in range(self.batch)]

    def case(self, group: str, dtype: torch.dtype, note: str = "") -> Case:
        shape = f"{self.batch} x {self.capacity >> 10}k{note}"
        size = 2 * sum(self.lengths) * self.kv_heads * self.head_dim * dtype.itemsize
        build = functools.partial(problem, self, dtype)
        return Case(f"Decoding, {group}", shape, dtype, build, "GB/s", size)


def _paged(caches: Sequence[torch.Tensor], page: int) -> tuple[list[torch.Tensor], torch.Tensor]:
    """The pools that hold `caches` in shuffled pages, and their table."""
    pages = [cache.unflatten(1, (-1, page)).flatten(0, 1) for cache in caches]
    order = torch.randperm(len(pages[0]), device=pages[0].device)
    return [each[order] for each in pages], order.argsort().int().view(len(caches[0]), -1)


def problem(step: Step, dtype: torch.dtype, device: str) -> Problem:
    """Tensors are [batch, position, head, dim]. Peers without pages get a dense cache."""
    q = random(step.batch, step.queries, step.heads, step.head_dim, dtype=dtype, device=device)
    shape = step.batch, step.capacity, step.kv_heads, step.head_dim
    dense = [random(*shape, dtype=dtype, device=device) for _ in "kv"]
    pools, table = _paged(dense, step.page) if step.page else (dense, None)
    lengths = torch.tensor(step.lengths, dtype=torch.int32, device=device) if step.page else None
    causal = step.queries > 1

    def heads_first(attend: Any, caches: Sequence[torch.Tensor], **options: Any) -> Call:
        tensors = [tensor.transpose(1, 2) for tensor in (q, *caches)]
        return lambda: attend(*tensors, **options).transpose(1, 2)

    def flash(peer: str) -> Call:
        has_pages = peer in flash_attention.peers(full_build=True)
        options = {"causal": causal, "page_table": table if has_pages else None}
        if peer == "fa3":
            name, options["cache_seqlens"] = "flash_attn_with_kvcache", lengths
        else:
            name, options["seqused_k"] = "flash_attn_varlen_func", lengths
        attend = flash_attention.function(peer, name, **options)
        return functools.partial(attend, q, *(pools if has_pages else dense))

    def reference() -> Sequence[torch.Tensor]:
        """All heads of the last sequence: the error of one head's row is too noisy to compare."""
        k, v = (cache[-1, : step.lengths[-1]].float() for cache in dense)
        group = step.heads // step.kv_heads
        heads = [
            exact(q[-1, :, head].float(), k[:, head // group], v[:, head // group], causal)
            for head in range(step.heads)
        ]
        return [torch.stack(heads, 1)]

    own = {"cache_seqlens": lengths, "page_table": table, "is_causal": causal}
    contenders = {"tlx": functools.partial(heads_first, ops.attention_decode, pools, **own)}
    contenders |= {peer: functools.partial(flash, peer) for peer in flash_attention.peers()}
    if not step.ragged and not causal:
        for name in ("cudnn", "flash"):
            attend = sdpa(getattr(SDPBackend, f"{name.upper()}_ATTENTION"), False)
            contenders[name] = functools.partial(heads_first, attend, dense)
    return Problem(contenders, reference, lambda out: out[-1])


def cases(dtype: torch.dtype) -> Iterator[Case]:
    """Llama 3 8B's heads on dense and paged caches, and then other models and steps."""
    steps = [Step(batch, keys << 10) for batch, keys in _SIZES]
    yield from (step.case("dense", dtype) for step in steps)
    yield from (replace(step, page=16).case("pages of 16", dtype) for step in steps)
    for note, step in {
        "ragged": Step(32, 8192, page=128, ragged=True),
        "4 queries": Step(8, 8192, queries=4, page=128),
        "16 queries": Step(8, 8192, queries=16, page=128),
        "8 heads on 1": Step(4, 32768, heads=8, kv_heads=1),
        "32 heads on 32": Step(8, 4096, kv_heads=32),
        "head dim 64": Step(16, 8192, heads=64, head_dim=64),
        "head dim 256": Step(8, 8192, heads=16, head_dim=256),
    }.items():
        yield step.case("other steps", dtype, f", {note}")
