"""DTensor's rules for attention and matmul: the ways to split each along one axis of a mesh.

DTensor takes the way that needs the least communication, and moves the operands if none fits.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding

from tlx.ops._attention.options import Options

Ways = list[tuple[list[Any], list[Any]]]  # Placements of the results, and of the arguments.

_WHOLE = Replicate()


def _groups_stay_whole(q: Any, k: Any) -> bool:
    """Whether every split of the heads leaves each query head with its key head."""
    heads, sizes = k.shape[1], q.mesh.shape
    subsets = (s for n in range(len(sizes)) for s in itertools.combinations(sizes, n + 1))
    # DTensor itself does not choose a split into more parts than there are heads.
    return q.shape[1] == heads or all(heads % n == 0 or n > heads for n in map(math.prod, subsets))


def _attention_splits(q: Any, k: Any, settings: tuple[Any, ...]) -> list[tuple[Any, Any, Any]]:
    """Placements of what goes with the queries, of the keys and values, and of their gradients."""
    splits = [(_WHOLE,) * 3]
    if Options(*settings).cu_seqlens_q is None:
        splits.append((Shard(0),) * 3)
    if _groups_stay_whole(q, k):
        splits.append((Shard(1),) * 3)
    if all(each is None for each in settings[1:]):  # A mask counts from the first query.
        splits.append((Shard(2), _WHOLE, Partial()))
    return splits


def _settings_placements(settings: tuple[Any, ...]) -> list[Any]:
    return [_WHOLE if hasattr(each, "placements") else None for each in settings]


def _attention(q: Any, k: Any, v: Any, with_lse: bool, *settings: Any) -> Ways:
    others = [None, *_settings_placements(settings)]
    return [
        ([queries, queries if with_lse else _WHOLE], [queries, keys, keys, *others])
        for queries, keys, _ in _attention_splits(q, k, settings)
    ]


def _attention_backward(q: Any, k: Any, *arguments: Any) -> Ways:
    lse_grad, settings = arguments[4], arguments[5:]
    others = _settings_placements(settings)
    return [
        (
            [queries, grads, grads],
            [queries, keys, keys, *[queries] * 3, None if lse_grad is None else queries, *others],
        )
        for queries, keys, grads in _attention_splits(q, k, settings)
    ]


def _matmul(a: Any, b: Any, bias: Any, activation: str | None, with_linear: bool) -> Ways:
    rows, columns = Shard(len(a.shape) - 2), Shard(len(a.shape) - 1)
    splits = [  # Of the result, a, b and the bias.
        (_WHOLE, _WHOLE, _WHOLE, _WHOLE),
        (rows, rows, _WHOLE, _WHOLE),
        (columns, _WHOLE, columns, Shard(0)),
    ]
    if len(a.shape) == 3:
        splits.append((Shard(0), Shard(0), Shard(0), _WHOLE))
    if activation is None:  # Each rank sums some of the terms, and adds its share of the bias.
        splits.append((Partial(), columns, rows, Partial()))
    return [
        (
            [out, out if with_linear else _WHOLE],
            [left, right, None if bias is None else added, None, None],
        )
        for out, left, right, added in splits
    ]


def _register(op: Any, rule: Any, first_setting: int) -> None:
    register_sharding(op)(rule)
    # DTensor remembers its choice by the placements and the arguments from the first integer on.
    # Ours depends on flags and strings too, for which `register_sharding` has no parameter.
    DTensor._op_dispatcher.sharding_propagator.op_to_schema_info[op].static_argnum = first_setting


_register(torch.ops.tlx.attention.default, _attention, 3)
_register(torch.ops.tlx.attention_backward.default, _attention_backward, 6)
_register(torch.ops.tlx.matmul.default, _matmul, 2)
