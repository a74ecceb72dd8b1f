"""What `torch.utils.flop_counter.FlopCounterMode` counts for the operators.

As for PyTorch's own, only matrix products count, and attention counts the scores that a mask hides.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack
from torch.utils.flop_counter import flop_registry, register_flop_formula

from tlx.ops._attention.options import Options


def counts(op: Any, formula: Callable[..., int]) -> None:
    """Have `op` count `formula(its results, *its arguments)`."""

    @register_flop_formula(op, get_raw=True)
    def count(*args: Any, out_val: Any = None, **kwargs: Any) -> int:
        return formula(out_val, *args, **kwargs)

    # A counter copies the registry, and `tlx.ops` may first be named inside its block.
    for mode in _get_current_dispatch_mode_stack():
        getattr(getattr(mode, "counter", None), "flop_registry", {})[op] = flop_registry[op]


def _has_values(tensor: Tensor | None) -> bool:
    return tensor is not None and not tensor.is_meta and not is_fake(tensor)


def _pairs(queries: int, keys: int, q_offsets: Tensor | None, k_offsets: Tensor | None) -> int:
    """How many scores a head has. Sequences whose offsets have no values count as equally long."""
    if q_offsets is None or k_offsets is None:
        return queries * keys
    if not _has_values(q_offsets):
        return queries * keys // max(q_offsets.shape[0] - 1, 1)
    return int((q_offsets.diff().long() * k_offsets.diff()).sum())


def attention(qkv: Sequence[Tensor], options: Options, backward: bool) -> int:
    """The forward pass has two products. The backward pass repeats the first, and has four more."""
    q, k, v = qkv
    pairs = _pairs(q.shape[2], k.shape[2], options.cu_seqlens_q, options.cu_seqlens_k)
    terms = 3 * q.shape[3] + 2 * v.shape[3] if backward else q.shape[3] + v.shape[3]
    return 2 * q.shape[0] * q.shape[1] * pairs * terms


def _decode(_: Any, q: Tensor, k_cache: Tensor, v_cache: Tensor, *others: Any) -> int:
    """Counts the cache's rows in use, or all of them if the lengths have no values."""
    new, _, lengths, starts, table = others[1:6]
    capacity = k_cache.shape[2] * (1 if table is None else table.shape[1])
    keys: Any = capacity
    if _has_values(lengths):
        keys = (lengths.long() + (0 if new is None else new.shape[2])).clamp(0, capacity)
    if _has_values(starts):
        keys = (keys - starts).clamp(min=0)
    pairs = q.shape[0] * q.shape[2] * keys
    if isinstance(keys, Tensor):
        offsets = Options(*others[7:]).cu_seqlens_q
        pairs = int((keys * (q.shape[2] if offsets is None else offsets.diff())).sum())
    return 2 * q.shape[1] * pairs * (q.shape[3] + v_cache.shape[3])


def _dedup(products: int) -> Callable[..., int]:
    def formula(_: Any, q: Tensor, k: Tensor, v: Tensor, history_k: Tensor, *others: Any) -> int:
        pairs = _pairs(q.shape[0], history_k.shape[0], *others[1:3]) + q.shape[0]
        return 2 * products * pairs * q.shape[1] * q.shape[2]

    return formula


def product(results: Any, a: Tensor, *_: Any) -> int:
    """Of an op whose first result is its first argument times a matrix."""
    out = results if torch.is_tensor(results) else results[0]
    return 2 * math.prod(out.shape) * a.shape[-1]


def register() -> None:
    """Give each operator its formula, once all are defined."""
    ops = torch.ops.tlx
    counts(ops.attention, lambda _, *args: attention(args[:3], Options(*args[4:]), False))
    for op in (ops.attention_backward, ops.biased_attention_backward):
        counts(op, lambda _, *args: attention(args[:3], Options(*args[7:]), True))
    for op in (ops.attention_decode, ops.attention_decode_append):
        counts(op, _decode)
    counts(ops.dedup_cross_attention, _dedup(2))
    counts(ops.dedup_cross_attention_backward, _dedup(5))
    for op in (ops.matmul, ops.scaled_matmul, ops.quantized_matmul):
        counts(op, product)
    counts(ops.microscaled_matmul, lambda out, a, *rest: product(out, a) << (rest[-1] == "e2m1"))
    counts(ops.fused_matmul, lambda results, a, bs, *_: len(bs) * product(results, a))
    for op in (ops.grouped_matmul, ops.scaled_grouped_matmul, ops._grouped_matmul_between):
        counts(op, lambda _, a, b, *others: 2 * math.prod(a.shape) * b.shape[-1])
