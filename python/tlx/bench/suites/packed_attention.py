"""Causal attention on packed batches of random lengths, forward and backward."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from random import Random

import torch

from tlx import ops
from tlx.bench import flash_attention
from tlx.bench.cases import Call, Case, Problem, backward_of, random
from tlx.bench.suites.attention import PASSES, TOKENS, Attend, Workload, exact, exact_gradients

_HIDDEN = 2048


def _implementations(offsets: torch.Tensor, longest: int) -> dict[str, Callable[[], Attend]]:
    aten, packing = torch.ops.aten, (offsets, offsets, longest, longest)
    names = "cu_seqlens_q", "cu_seqlens_k", "max_seqlen_q", "max_seqlen_k"
    options = dict(zip(names, packing, strict=True), causal=True)
    return {
        "tlx": lambda: functools.partial(
            ops.attention_varlen, cu_seqlens_q=offsets, cu_seqlens_k=offsets, is_causal=True
        ),
        "flash": lambda: (
            lambda *qkv: aten._flash_attention_forward(*qkv, *packing, 0.0, True, False)[0]
        ),
        **{
            peer: functools.partial(
                flash_attention.function, peer, "flash_attn_varlen_func", **options
            )
            for peer in ("fa3", "fa4")
        },
    }


def problem(
    lengths: Sequence[int],
    heads: int,
    head_dim: int,
    backward: bool,
    dtype: torch.dtype,
    device: str,
) -> Problem:
    """Checked on the last head of the last sequence."""
    shape = sum(lengths), heads, head_dim
    *inputs, grad = (random(*shape, dtype=dtype, device=device) for _ in range(4))
    offsets = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=device)

    def sample(tensor: torch.Tensor) -> torch.Tensor:
        return tensor[-lengths[-1] :, -1]

    def reference() -> Sequence[torch.Tensor]:
        attend, (q, k, v) = functools.partial(exact, causal=True), map(sample, inputs)
        if backward:
            return exact_gradients(attend, q[None], k, v, sample(grad)[None])
        return [attend(q.float(), k.float(), v.float())]

    def prepare(make: Callable[[], Attend]) -> Call:
        return backward_of(make(), inputs, grad) if backward else functools.partial(make(), *inputs)

    makers = _implementations(offsets, max(lengths))
    # In PyTorch 2.11, cuDNN's packed operator waits for the device, and its gradients are infinite.
    names = ["tlx", "flash", *flash_attention.peers(full_build=backward)]
    return Problem({n: functools.partial(prepare, makers[n]) for n in names}, reference, sample)


def cases(dtype: torch.dtype) -> Iterator[Case]:
    """About 32,768 tokens, in sequences whose lengths are uniform up to a limit."""
    for backward, (longest, dim) in itertools.product(
        PASSES, ((512, 128), (4096, 128), (2048, 64))
    ):
        draw, heads = Random(longest), _HIDDEN // dim
        lengths = [draw.randint(16, longest) for _ in range(4 * TOKENS // longest)]
        yield Case(
            f"Attention variants, packed, {PASSES[backward]}",
            f"up to {longest}, head dim {dim}",
            dtype,
            functools.partial(problem, lengths, heads, dim, backward, dtype),
            "TFLOP/s",
            sum(Workload(1, heads, length, dim, True, backward).flops for length in lengths),
        )
