"""Attention that `tlx.ops` has no kernel for: it is padded, or else PyTorch computes it."""

from __future__ import annotations

import functools
from typing import Any, cast

import torch
from torch.nn import functional

from tlx.ops._attention.op import check_supported
from tlx.ops._runtime.launch import target_of
from tlx.pytorch import _decisions
from tlx.pytorch._transformers.masks import combined, warn

_DIM_STEP, _MAX_DIM = 8, 256
Dims = tuple[int, int]  # Of the queries and keys, and of the values.


@functools.cache
def _search(target: str, device: torch.device, dtype: torch.dtype, *problem: Any) -> Dims | str:
    """The least head dims that have a kernel on `target`, or why none has."""
    *own, trains = problem
    dim, value_dim = (n + -n % _DIM_STEP for n in own)
    equal = range(max(dim, value_dim), _MAX_DIM + 1, _DIM_STEP)
    reasons = []
    for dims in ((dim, value_dim), *zip(equal, equal, strict=True)):
        q, v = (torch.empty(0, 1, 0, n, dtype=dtype, device=device) for n in dims)
        try:
            check_supported(q, q, v, trains)
        except (TypeError, ValueError) as refusal:
            reasons.append(str(refusal))
        else:
            return dims
    return reasons[0]


@torch.compiler.assume_constant_result
def padded_dims(
    device: torch.device, dtype: torch.dtype, dim: int, value_dim: int, trains: bool
) -> Dims | None:
    """The head dims to pad to. If there are none, this warns and notes why in `decisions`."""
    found = _search(target_of(device), device, dtype, dim, value_dim, trains)
    if not isinstance(found, str):
        return found
    warn(f"leaves attention to PyTorch: {found}")
    problem = f"{str(dtype).removeprefix('torch.')} with head dims {dim} and {value_dim}"
    _decisions.note(_decisions.Decision("attention", problem, "", False, found))
    return None


def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    attn_mask: torch.Tensor | None,
    scale: float,
    dropout_p: float = 0.0,
    softcap: float | None = None,
    sinks: torch.Tensor | None = None,
    is_causal: bool = False,
) -> torch.Tensor:
    """As `tlx.ops.attention`. `is_causal` goes with none of the other options."""
    k, v = (t.repeat_interleave(q.shape[1] // t.shape[1], 1) for t in (k, v))
    if softcap is None and sinks is None:
        if attn_mask is not None and attn_mask.dtype != torch.bool:
            attn_mask = attn_mask.to(q.dtype)
        return functional.scaled_dot_product_attention(
            q, k, v, attn_mask, dropout_p, is_causal, scale=scale
        )
    scores = (q @ k.mT).float() * scale
    scores = scores if softcap is None else (scores / softcap).tanh() * softcap
    scores = cast(torch.Tensor, combined(scores, attn_mask))
    # Without sinks, the last column keeps a query that sees no key from giving NaN.
    sink = scores.new_full((1,), torch.finfo(torch.float).min) if sinks is None else sinks.float()
    sink = sink.view(-1, 1, 1).expand(*scores.shape[:3], 1)
    weights = torch.cat([scores, sink], -1).softmax(-1)[..., :-1]
    return functional.dropout(weights, dropout_p).to(v.dtype) @ v
