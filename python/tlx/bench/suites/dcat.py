"""DCAT's crossing pass: candidates attend to their user's history and to themselves.

The peers get every advantage that equal users allow: they see dense batches, share each history
among its candidates, and never build a mask or concatenate keys.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator

import torch

from tlx import ops
from tlx.bench.cases import Call, Case, Problem, compiled, random

_HISTORY, _HIDDEN = 256, 512
_USERS = {16: 512, 1000: 128}  # By candidates a user; each batch is several times the L2.
Attend = Callable[..., tuple[torch.Tensor, torch.Tensor]]  # Gives the output and its log-sum-exp.


def _cudnn(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.ops.aten._scaled_dot_product_cudnn_attention(q, k, v, None, True)[:2]


def _flash(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.ops.aten._scaled_dot_product_flash_attention(q, k, v)[:2]


def _flex(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    from torch.nn.attention.flex_attention import flex_attention

    return flex_attention(q, k, v, return_lse=True)


def _products(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    scores = (q @ k.mT).float() * q.shape[-1] ** -0.5
    return scores.softmax(-1).to(v.dtype) @ v, scores.logsumexp(-1)


def _merge(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, past: torch.Tensor, lse: torch.Tensor
) -> torch.Tensor:
    """Add each candidate's own key to its attention over the history."""
    score = (q.float() * k.float()).sum(-1, keepdim=True) * q.shape[-1] ** -0.5
    share = torch.sigmoid(score - lse.reshape(score.shape))
    return torch.lerp(past.float(), v.float(), share).to(q.dtype)


def problem(users: int, candidates: int, head_dim: int, dtype: torch.dtype, device: str) -> Problem:
    """The forward pass, checked on the last user."""
    heads, counts = _HIDDEN // head_dim, [candidates] * 3 + [_HISTORY] * 2
    packed = [random(users * n, heads, head_dim, dtype=dtype, device=device) for n in counts]
    steps = torch.arange(users + 1, dtype=torch.int32, device=device)
    arguments = [*packed, steps * candidates, steps * _HISTORY]
    dense = [tensor.unflatten(0, (users, -1)).transpose(1, 2) for tensor in packed]

    def reference() -> list[torch.Tensor]:
        q, k, v, history_k, history_v = (tensor[-1].float() for tensor in dense)
        scores = torch.cat([q @ history_k.mT, (q * k).sum(-1, keepdim=True)], -1)
        weights = (scores * head_dim**-0.5).softmax(-1)
        return [weights[..., :-1] @ history_v + weights[..., -1:] * v]

    def last_user(result: torch.Tensor) -> torch.Tensor:
        return result[-1] if result.dim() == 4 else result[-candidates:].transpose(0, 1)

    def peer(attend: Attend, merge: Callable[..., torch.Tensor]) -> Call:
        return lambda: merge(*dense[:3], *attend(dense[0], *dense[3:]))

    return Problem(
        {
            "tlx": lambda: lambda: ops.dedup_cross_attention(*arguments),
            "torch": lambda: peer(_flash, _merge),
            "cudnn+compiled": lambda: peer(_cudnn, compiled(_merge)),
            "flash+compiled": lambda: peer(_flash, compiled(_merge)),
            "compiled": lambda: peer(compiled(_products), compiled(_merge)),
            "flex": lambda: peer(compiled(_flex), compiled(_merge)),
        },
        reference,
        last_user,
    )


def cases(dtype: torch.dtype) -> Iterator[Case]:
    """Memory bounds them all, so the rate counts each input read and the result written once."""
    for (candidates, users), head_dim in itertools.product(_USERS.items(), (64, 128)):
        size = users * (4 * candidates + 2 * _HISTORY) * _HIDDEN * dtype.itemsize
        build = functools.partial(problem, users, candidates, head_dim, dtype)
        group = f"DCAT crossing, {candidates:,} candidates a user"
        yield Case(group, f"head dim {head_dim}", dtype, build, "GB/s", size)
