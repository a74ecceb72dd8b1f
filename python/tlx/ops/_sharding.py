"""DTensor's rules for the operators: the ways to split each along one axis of a mesh.

DTensor takes the way that needs the least communication, and moves the operands if none fits.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding

from tlx.ops._attention.decode.plan import Cache
from tlx.ops._attention.options import Options
from tlx.ops._gemm.dense import fused
from tlx.ops._gemm.grouped.experts import grouped_matmul_between

Ways = list[tuple[list[Any], list[Any]]]  # Placements of the results, and of the tensors given.

_PROPAGATOR = DTensor._op_dispatcher.sharding_propagator
_WHOLE = Replicate()
_BATCH, _HEADS, _QUERIES = range(3)
# The last axis of [batch, heads, queries, keys] with which each of these settings lines up.
_LAST_AXES = {"attn_mask": 3, "block_mask": 3, "alibi_slopes": _HEADS, "sinks": _HEADS}
_LAST_AXES |= dict.fromkeys(("q_descale", "k_descale", "v_descale"), _HEADS)


def _broadcast(tensor: Any, axis: int | None, last_axis: int) -> Any:
    """The placement of what broadcasts to the axes up to `last_axis`, if `axis` is split."""
    dim = -1 if axis is None else len(tensor.shape) - 1 - (last_axis - axis)
    return Shard(dim) if 0 <= dim < len(tensor.shape) and tensor.shape[dim] > 1 else _WHOLE


def _groups_stay_whole(q: Any, k: Any) -> bool:
    """Whether every split of the heads leaves each query head with its key head."""
    heads, sizes = k.shape[1], q.mesh.shape
    subsets = (s for n in range(len(sizes)) for s in itertools.combinations(sizes, n + 1))
    # DTensor itself does not choose a split into more parts than there are heads.
    return q.shape[1] == heads or all(heads % n == 0 or n > heads for n in map(math.prod, subsets))


def _attention_axes(q: Any, k: Any, options: Options) -> Iterator[int | None]:
    """The axes that may be split. A rank counts each from 0, so nothing may read its indices."""
    yield None
    if options.mods is not None or options.dropout_p is not None:
        return
    if options.cu_seqlens_q is None:
        yield _BATCH
    if _groups_stay_whole(q, k):
        yield _HEADS
    positional = options.left, options.right, options.alibi_slopes, options.block_mask
    if options.cu_seqlens_q is None and all(each is None for each in positional):
        yield _QUERIES


def _attention_splits(q: Any, k: Any, settings: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    """Placements of what goes with the queries, of the keys and values, and of each setting."""
    options = Options(*settings)
    tensors = {name: t for name, t in options._asdict().items() if hasattr(t, "placements")}
    for axis in _attention_axes(q, k, options):
        queries = _WHOLE if axis is None else Shard(axis)
        others = {
            name: _broadcast(tensor, axis, _LAST_AXES[name]) if name in _LAST_AXES else _WHOLE
            for name, tensor in tensors.items()
        }
        others |= {f"captured {at}": _WHOLE for at in range(len(options.captured or ()))}
        yield queries, _WHOLE if axis == _QUERIES else queries, others


def _attention(q: Any, k: Any, v: Any, with_lse: bool, *settings: Any) -> Ways:
    return [
        ([queries, queries if with_lse else _WHOLE], [queries, keys, keys, *others.values()])
        for queries, keys, others in _attention_splits(q, k, settings)
    ]


def _attention_backward(q: Any, k: Any, *arguments: Any, of_mask: bool = False) -> Ways:
    ways, rows = [], 3 if arguments[4] is None else 4  # The result, `lse`, and their gradients.
    for queries, keys, others in _attention_splits(q, k, arguments[5:]):
        # What every rank has whole gets a part of its gradient from each.
        wrt = [keys, keys, *([others["attn_mask"]] if of_mask else [])]
        grads = [Partial() if each == _WHOLE != queries else each for each in wrt]
        ways.append(([queries, *grads], [queries, keys, keys, *[queries] * rows, *others.values()]))
    return ways


def _biased_attention_backward(*arguments: Any) -> Ways:
    return _attention_backward(*arguments, of_mask=True)


def _decode(q: Any, k_cache: Any, v_cache: Any, with_lse: bool, *arguments: Any) -> Ways:
    count, ways = len(Cache._fields), []
    k, v, lengths, starts, table, _ = arguments[:count]
    for queries, _, others in _attention_splits(q, k_cache, arguments[count:]):
        if queries == Shard(_QUERIES) or (queries == Shard(_BATCH) and table is not None):
            continue  # The queries are a sequence's last, and any sequence may have any page.
        rows = queries if queries == Shard(_BATCH) else _WHOLE
        given = [queries for t in (q, k_cache, v_cache, k, v) if t is not None]
        given += [rows for t in (lengths, starts, table) if t is not None]
        ways.append(([queries, queries if with_lse else _WHOLE], [*given, *others.values()]))
    return ways


def _product_splits(a: Any) -> Iterator[tuple[int | None, Any, Any]]:
    """The axis of the result that is split, and the placements of `a` and `b`."""
    rows, columns = len(a.shape) - 2, len(a.shape) - 1
    yield from ((None, _WHOLE, _WHOLE), (rows, Shard(rows), _WHOLE))
    yield columns, _WHOLE, Shard(columns)
    if rows:
        yield _BATCH, Shard(0), Shard(0)


def _matmul(a: Any, b: Any, bias: Any, activation: str | None, with_linear: bool) -> Ways:
    last, biases = len(a.shape) - 1, [] if bias is None else [bias]
    splits = [
        (
            _WHOLE if axis is None else Shard(axis),
            *both,
            *(_broadcast(t, axis, last) for t in biases),
        )
        for axis, *both in _product_splits(a)
    ]
    if activation is None:  # Each rank sums some of the terms, and adds its share of the bias.
        splits.append((Partial(), Shard(last), Shard(last - 1), *[Partial()] * len(biases)))
    return [([out, out if with_linear else _WHOLE], given) for out, *given in splits]


def _fused_matmul(a: Any, bs: Any, inputs: Any, *_: Any) -> Ways:
    return [
        (
            [_WHOLE if axis is None else Shard(axis)],
            [left, *[right] * len(bs), *(_broadcast(t, axis, len(a.shape) - 1) for t in inputs)],
        )
        for axis, left, right in _product_splits(a)
    ]


def _swiglu_splits() -> Iterator[tuple[Any, ...]]:
    """Placements of the result, of the hidden tensors, and of `x` and the three weights."""
    yield _WHOLE, _WHOLE, [_WHOLE] * 4
    yield Shard(0), Shard(0), [Shard(0), *[_WHOLE] * 3]
    yield Partial(), Shard(1), [_WHOLE, Shard(0), Shard(0), Shard(1)]  # Tensor parallelism.


def _swiglu(x: Any, w_gate: Any, w_up: Any, w_down: Any, keeps: bool) -> Ways:
    return [
        ([out, *[hidden if keeps else _WHOLE] * 3], given)
        for out, hidden, given in _swiglu_splits()
    ]


def _swiglu_backward(*arguments: Any) -> Ways:
    ways = []
    for _, hidden, given in _swiglu_splits():
        grads = [Partial() if each == _WHOLE != hidden else each for each in given]
        pairs = zip(grads, arguments[-1], strict=True)
        wanted = [grad if is_wanted else _WHOLE for grad, is_wanted in pairs]
        ways.append((wanted, [given[0], *given, *[hidden] * 3]))
    return ways


def _grouped_matmul(a: Any, b: Any, *offsets: Any) -> Ways:
    """What the offsets cut stays whole."""
    splits = [(_WHOLE, _WHOLE, _WHOLE)]  # Of the result, a and b.
    if len(b.shape) == 3:
        splits += [(Shard(1), _WHOLE, Shard(2)), (Partial(), Shard(1), Shard(1))]
    else:
        splits += [(Shard(1), Shard(0), _WHOLE), (Shard(2), _WHOLE, Shard(1))]
    return [([out], [*given, *[_WHOLE] * len(offsets)]) for out, *given in splits]


def _scaled_grouped_matmul(a: Any, b: Any, offs: Any, scale_a: Any, scale_b: Any, *_: Any) -> Ways:
    """Experts with a scale for each column split as others do. A block of scales stays whole."""
    ways = [([_WHOLE], [_WHOLE] * 5)]
    if len(b.shape) == 3 and len(scale_b.shape) == 2:
        ways.append(([Shard(1)], [_WHOLE, Shard(2), _WHOLE, _WHOLE, Shard(1)]))
        ways.append(([Partial()], [Shard(1), Shard(1), *[_WHOLE] * 3]))
    return ways


def _grouped_matmul_between(a: Any, b: Any, starts: Any, ends: Any) -> Ways:
    """Each rank may have some of the experts. It gives zeros for the rows of the others."""
    out, right = (Partial(), Shard(0)) if len(b.shape) == 3 else (Shard(0), _WHOLE)
    return [*_grouped_matmul(a, b, starts, ends), ([out], [_WHOLE, right, Shard(0), Shard(0)])]


def _for_each_output(call: Any, ways: list[Any]) -> list[Any]:
    """`register_sharding` gives a list of results one placement, and they need one each."""
    for way in ways:
        way.output_specs = (way.output_specs,) * len(fused.find(call.args_schema[-1]).out_dtypes)
    return ways


def _leaving_caches_in_place(call: Any, ways: list[Any]) -> list[Any]:
    """DTensor would move a cache by copying it, and the new keys would go to the copy."""
    found = [cache.strategies[0].output_spec.placements for cache in call.args_strategy[1:3]]
    if kept := [way for way in ways if [s.placements for s in way.input_specs[1:3]] == found]:
        return kept
    raise ValueError(
        f"tlx.ops.attention_decode cannot append to caches that are placed as {found}; replicate "
        "both, or shard both by heads or, without a page_table, by batch"
    )


def _register(op: Any, rule: Any, first_setting: int, amend: Any = None) -> None:
    """`amend` takes the call and DTensor's ways for the whole mesh, and gives those to keep."""
    register_sharding(op)(rule)
    # DTensor remembers its choice by the placements and the arguments from the first integer on.
    # Ours depends on flags and strings too, for which `register_sharding` has no parameter.
    _PROPAGATOR.op_to_schema_info[op].static_argnum = first_setting
    expand = _PROPAGATOR.op_strategy_funcs[op]

    def amended(call: Any) -> Any:
        strategy = expand(call)
        strategy.strategies = amend(call, strategy.strategies)
        return strategy

    if amend:
        _PROPAGATOR.op_strategy_funcs[op] = amended


_register(torch.ops.tlx.attention.default, _attention, 3)
_register(torch.ops.tlx.attention_backward.default, _attention_backward, 6)
_register(torch.ops.tlx.matmul.default, _matmul, 2)
_register(torch.ops.tlx.biased_attention_backward.default, _biased_attention_backward, 6)
_register(torch.ops.tlx.attention_decode.default, _decode, 3)
_register(torch.ops.tlx.attention_decode_append.default, _decode, 3, _leaving_caches_in_place)
_register(torch.ops.tlx.fused_matmul.default, _fused_matmul, 3, _for_each_output)
_register(torch.ops.tlx.grouped_matmul.default, _grouped_matmul, 3)
_register(torch.ops.tlx.scaled_grouped_matmul.default, _scaled_grouped_matmul, 5)
_register(torch.ops.tlx.swiglu.default, _swiglu, 4)
_register(torch.ops.tlx.swiglu_backward.default, _swiglu_backward, 8)
_register(grouped_matmul_between, _grouped_matmul_between, 4)
