"""Recognizes a causal or sliding mask that a model builds as a tensor, as transformers does."""

from __future__ import annotations

import operator

import torch
from torch.fx import Node

from tlx.pytorch import _graphs
from tlx.pytorch._graphs import Unsuited

# The highest bias that SDPA itself turns a boolean mask into, for cuDNN.
_HIDDEN = torch.finfo(torch.float16).min
Band = tuple[int | None, int | None]  # How many keys a query sees before and after; None is all.


def _is_repeatable(node: Node) -> bool:
    if node.op == "get_attr" or node.target is operator.getitem:
        return True
    return (
        getattr(node.target, "namespace", None) in ("aten", "prims")
        and torch.Tag.nondeterministic_seeded not in node.target.tags
        and not node.target.name().startswith("prims::inductor_")
    )


def _constant(bias: Node) -> torch.Tensor:
    nodes = _graphs.between((), [bias])
    if any(node.op == "placeholder" and torch.is_tensor(_graphs.value(node)) for node in nodes):
        raise Unsuited("its mask depends on an input or a buffer, so it may be anything")
    if any(isinstance(_graphs.value(node), torch.SymInt) for node in nodes):
        raise Unsuited("its mask depends on a dynamic size; compile with dynamic=False")
    if not all(map(_is_repeatable, nodes)):
        raise Unsuited("its mask comes from a random or custom operator")
    return _graphs.runner({}, [bias])()[0]


def band_of(bias: Node, queries: int, keys: int) -> Band:
    """The band that the additive mask `bias` lets through, shown by computing all of it."""
    with _graphs.real_tensors():
        mask = _constant(bias)
        mask = mask[tuple(slice(None) if step else slice(1) for step in mask.stride())]
        seen = mask == 0
        if not (seen | (mask <= _HIDDEN)).all():
            raise Unsuited("its mask adds a bias to the scores")
        first = seen[(0,) * (seen.dim() - 2)].expand(queries, keys)
        right = int(first[0].sum()) - 1
        left = queries - 1 - int(first[-1].to(torch.uint8).argmax())
        # PyTorch's kernels disagree on a query that sees no key.
        if min(left, right) < 0 or not first[-1].any():
            raise Unsuited("its mask is not causal or a sliding window")
        if not (seen == torch.ones_like(first).tril(right).triu(-left)).all():
            raise Unsuited("its mask is not causal or a sliding window")
    return left if left < queries - 1 else None, right if right < keys - 1 else None
