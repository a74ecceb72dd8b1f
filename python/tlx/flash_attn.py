"""FlashAttention's functions, on `tlx.ops`.

Positional arguments and results are FlashAttention-2's. Later versions' arguments are keywords.
Tensors are [batch, position, head, dim], and masks are aligned to the last key.
"""

from __future__ import annotations

from typing import Any

import torch

from tlx import ops
from tlx.ops._runtime.replay import replayed

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
]

# These only tune FlashAttention's kernels, or bound what ours find out for themselves.
_HINTS = ("num_splits", "pack_gqa", "scheduler_metadata", "max_seqlen_q", "min_seqlen_k")
# Arguments that pass only at their defaults: None, 0 or False.
_LACKING = (
    *(
        "qv",
        "sm_margin",
        "seqused_q",
        "cu_seqlens_k_new",
        "gather_kv_indices",
        "seqlen_k_per_split",
    ),
    *("score_mod", "score_mod_bwd", "mask_mod", "aux_tensors", "aux_scalars"),
    *("block_sparse_tensors", "block_sparse_tensors_bwd"),
)
_AXES, _PACKED_AXES = "batch, length, heads, head_dim", "tokens, heads, head_dim"
_SCALES = ("q_descale", "k_descale", "v_descale")


def _refuse(function: str, **arguments: Any) -> None:
    for name, value in arguments.items():
        if name not in _HINTS and name not in _LACKING:
            raise TypeError(f"tlx.flash_attn.{function} has no argument {name}")
        if name in _LACKING and value is not None and (torch.is_tensor(value) or value != 0):
            raise NotImplementedError(
                f"tlx.flash_attn.{function} does not support {name}; leave it out"
            )


def _shape_error(function: str, name: str, tensor: torch.Tensor, axes: str) -> ValueError:
    found = list(tensor.shape)
    return ValueError(f"tlx.flash_attn.{function}: {name} is {found}; it must be [{axes}]")


def _check_rank(function: str, axes: str, **tensors: Any) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor):
            found = type(tensor).__name__
            raise TypeError(f"tlx.flash_attn.{function}: {name} must be a tensor, not {found}")
        if tensor.dim() != axes.count(",") + 1:
            raise _shape_error(function, name, tensor, axes)


def _features(
    function: str, scale: Any, causal: Any, window_size: Any, softcap: Any, chunk: Any
) -> dict[str, Any]:
    """The keywords of `tlx.ops` for what FlashAttention spells otherwise."""
    if isinstance(scale, bool):  # FlashAttention-3 has `causal` in this place.
        raise TypeError(
            f"tlx.flash_attn.{function}: softmax_scale is {scale}; pass it and causal as keywords"
        )
    if isinstance(window_size, (tuple, list)):
        window_size = tuple(-1 if side is None or side < 0 else side for side in window_size)
    return {
        "scale": scale,
        "is_causal": causal,
        "window_size": window_size,
        "softcap": softcap or None,
        "chunk_size": chunk or None,
    }


def _descales(function: str, others: dict[str, Any]) -> dict[str, Any]:
    """Those among `others`, of which the rest must be hints or have their defaults."""
    _refuse(function, **{name: value for name, value in others.items() if name not in _SCALES})
    return {name: others[name] for name in _SCALES if others.get(name) is not None}


def _attend(
    function: str, op: Any, tensors: Any, with_probs: bool, others: Any, **keywords: Any
) -> Any:
    """Call `op` with `keywords`, and with those of the `others` that it has."""
    if with_probs and keywords["dropout_p"]:
        raise NotImplementedError(
            f"tlx.flash_attn.{function} does not support return_attn_probs with dropout, as it "
            "keeps no weights; return_lse=True gives the log-sum-exps"
        )
    results = op(*tensors, align="bottom_right", **keywords, **_descales(function, others))
    return (*results, results[0].new_empty(0)) if with_probs else results


def _heads_second(results: Any) -> Any:
    """An operator's results, with the output in FlashAttention's layout."""
    if isinstance(results, tuple):
        return results[0].transpose(1, 2), *results[1:]
    return results.transpose(1, 2)


@replayed
def flash_attn_func(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int | None, int | None] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: torch.Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    *,
    attention_chunk: int = 0,
    learnable_sink: torch.Tensor | None = None,
    return_lse: bool = False,
    **others: Any,
) -> Any:
    """`tlx.ops.attention` of [batch, length, heads, head_dim] tensors, with gradients.

    Gives the output; with `return_lse` also the log-sum-exps, [batch, heads, length]; and with
    `return_attn_probs` those two and an empty tensor. FP8 takes `q_descale`, `k_descale` and
    `v_descale`.
    """
    name = "flash_attn_func"
    _check_rank(name, _AXES, q=q, k=k, v=v)
    tensors = [tensor.transpose(1, 2) for tensor in (q, k, v)]
    results = _attend(
        *(name, ops.attention, tensors, return_attn_probs, others),
        **_features(name, softmax_scale, causal, window_size, softcap, attention_chunk),
        dropout_p=dropout_p,
        alibi_slopes=alibi_slopes,
        sinks=learnable_sink,
        deterministic=deterministic,
        return_lse=return_lse or return_attn_probs,
    )
    return _heads_second(results)


@replayed
def _decode(q: torch.Tensor, *tensors: Any, **keywords: Any) -> Any:
    """`tlx.ops.attention_decode` in FlashAttention's layouts."""
    transposed = (tensor if tensor is None else tensor.transpose(1, 2) for tensor in tensors)
    if q.dim() == 3:
        return ops.attention_decode(q, *transposed, **keywords)
    return _heads_second(ops.attention_decode(q.transpose(1, 2), *transposed, **keywords))


def _one_table(function: str, **tables: Any) -> torch.Tensor | None:
    given = [table for table in tables.values() if table is not None]
    if len(given) > 1:
        raise NotImplementedError(
            f"tlx.flash_attn.{function} takes only one of {' and '.join(tables)}"
        )
    return given[0] if given else None


def _attend_to_cache(
    *tensors: Any, align: str, dropout_p: float, deterministic: bool, **keywords: Any
) -> Any:
    """`attention_varlen`'s call for keys that are paged, partly used, or not packed."""
    name, (q, k, v, cu_seqlens_q, cu_seqlens_k, used, table) = "flash_attn_varlen_func", tensors
    is_packed = table is None and cu_seqlens_k is not None
    _check_rank(name, _AXES if cu_seqlens_q is None else _PACKED_AXES, q=q)
    _check_rank(name, _PACKED_AXES if is_packed else _AXES, k=k, v=v)
    if dropout_p or (torch.is_grad_enabled() and any(t.requires_grad for t in (q, k, v))):
        raise NotImplementedError(
            f"tlx.flash_attn.{name} has gradients and dropout only with both cu_seqlens_q and "
            "cu_seqlens_k, and without seqused_k and block_table"
        )
    if used is not None:
        _check_rank(name, "batch", seqused_k=used)
    if cu_seqlens_k is not None:
        _check_rank(name, "batch + 1", cu_seqlens_k=cu_seqlens_k)
        starts = cu_seqlens_k[:-1]
        if used is None:
            used = cu_seqlens_k[1:] - starts
        elif used.shape != starts.shape:
            raise ValueError(
                f"tlx.flash_attn.{name}: seqused_k has {len(used)} sequences, but cu_seqlens_k "
                f"has {len(starts)}"
            )
        if is_packed:  # All sequences lie on one page.
            k, v, used, table = k[None], v[None], starts + used, torch.zeros_like(starts)[:, None]
            keywords["cache_starts"] = starts
    return _decode(
        q, k, v, cu_seqlens_q=cu_seqlens_q, cache_seqlens=used, page_table=table, **keywords
    )


def flash_attn_varlen_func(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    cu_seqlens_q: torch.Tensor | None = None,
    cu_seqlens_k: torch.Tensor | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int | None, int | None] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: torch.Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: torch.Tensor | None = None,
    *,
    seqused_k: torch.Tensor | None = None,
    page_table: torch.Tensor | None = None,
    attention_chunk: int = 0,
    learnable_sink: torch.Tensor | None = None,
    return_lse: bool = False,
    **others: Any,
) -> Any:
    """`flash_attn_func` on a packed batch, [tokens, heads, head_dim]: `tlx.ops.attention_varlen`.

    The log-sum-exps are [heads, tokens]. The longest lengths are not needed. With `block_table` (or
    `page_table`), `seqused_k`, or without one of the `cu_seqlens`, the call goes to
    `tlx.ops.attention_decode`, and has no gradients.
    """
    name, tensors = "flash_attn_varlen_func", [q, k, v, cu_seqlens_q, cu_seqlens_k]
    op: Any = ops.attention_varlen
    table = _one_table(name, block_table=block_table, page_table=page_table)
    if table is not None or seqused_k is not None or cu_seqlens_q is None or cu_seqlens_k is None:
        op, tensors = _attend_to_cache, [*tensors, seqused_k, table]
    return _attend(
        *(name, op, tensors, return_attn_probs, others),
        **_features(name, softmax_scale, causal, window_size, softcap, attention_chunk),
        dropout_p=dropout_p,
        alibi_slopes=alibi_slopes,
        sinks=learnable_sink,
        deterministic=deterministic,
        return_lse=return_lse or return_attn_probs,
    )


def _unbound(function: str, name: str, tensor: Any, outer: str) -> tuple[torch.Tensor, ...]:
    """The tensors that `tensor` stacks: one for each letter of its `name`."""
    axes = f"{outer}, {len(name)}, heads, head_dim"
    _check_rank(function, axes, **{name: tensor})
    if tensor.shape[-3] != len(name):
        raise _shape_error(function, name, tensor, axes)
    return tuple(tensor.unbind(-3))


def flash_attn_qkvpacked_func(qkv: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """`flash_attn_func` of `qkv` [batch, length, 3, heads, head_dim]."""
    q, k, v = _unbound("flash_attn_qkvpacked_func", "qkv", qkv, "batch, length")
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_kvpacked_func(q: torch.Tensor, kv: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """`flash_attn_func` of `q` and `kv` [batch, length, 2, kv_heads, head_dim]."""
    k, v = _unbound("flash_attn_kvpacked_func", "kv", kv, "batch, length")
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_varlen_qkvpacked_func(
    qkv: torch.Tensor,
    cu_seqlens: torch.Tensor,
    max_seqlen: int | None = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """`flash_attn_varlen_func` of `qkv` [tokens, 3, heads, head_dim]."""
    q, k, v = _unbound("flash_attn_varlen_qkvpacked_func", "qkv", qkv, "tokens")
    packing = cu_seqlens, cu_seqlens, max_seqlen, max_seqlen
    return flash_attn_varlen_func(q, k, v, *packing, *args, **kwargs)


def flash_attn_varlen_kvpacked_func(
    q: torch.Tensor, kv: torch.Tensor, *args: Any, **kwargs: Any
) -> Any:
    """`flash_attn_varlen_func` of `q` and `kv` [tokens, 2, kv_heads, head_dim]."""
    k, v = _unbound("flash_attn_varlen_kvpacked_func", "kv", kv, "tokens")
    return flash_attn_varlen_func(q, k, v, *args, **kwargs)


def _rotated(
    x: torch.Tensor, tables: Any, lengths: torch.Tensor, advances: bool, interleaved: bool
) -> torch.Tensor:
    """`x` at the positions from `lengths` on, or all of it at `lengths`."""
    steps = torch.arange(x.shape[1], device=x.device, dtype=torch.int32) * int(advances)
    positions = lengths[:, None] + steps
    cos, sin = tables
    return ops.rope(x.transpose(1, 2), cos, sin, positions, interleaved=interleaved).transpose(1, 2)


def flash_attn_with_kvcache(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    k: torch.Tensor | None = None,
    v: torch.Tensor | None = None,
    rotary_cos: torch.Tensor | None = None,
    rotary_sin: torch.Tensor | None = None,
    cache_seqlens: int | torch.Tensor | None = None,
    cache_batch_idx: torch.Tensor | None = None,
    cache_leftpad: torch.Tensor | None = None,
    block_table: torch.Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int | None, int | None] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: torch.Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
    *,
    page_table: torch.Tensor | None = None,
    cu_seqlens_q: torch.Tensor | None = None,
    rotary_seqlens: torch.Tensor | None = None,
    attention_chunk: int = 0,
    learnable_sink: torch.Tensor | None = None,
    **others: Any,
) -> Any:
    """`tlx.ops.attention_decode` on caches [batch or pages, rows, kv_heads, head_dim].

    `k` and `v` are appended in place, after `rotary_cos` and `rotary_sin` have rotated `q` and `k`.
    `page_table` is another name for `block_table`. `num_splits=1` keeps a sequence's keys together,
    and any other number leaves their splitting to the operator. With `cu_seqlens_q`, `q` is packed.
    """
    name = "flash_attn_with_kvcache"
    new = {} if k is None and v is None else {"k": k, "v": v}
    if not new:  # It describes only them.
        others.pop("cu_seqlens_k_new", None)
    descales = _descales(name, others)
    _check_rank(name, _AXES if cu_seqlens_q is None else _PACKED_AXES, q=q)
    _check_rank(name, _AXES, k_cache=k_cache, v_cache=v_cache, **new)
    if cache_batch_idx is not None:  # A table with one page for each sequence.
        _check_rank(name, "batch", cache_batch_idx=cache_batch_idx)
        cache_batch_idx = cache_batch_idx[:, None]
    table = _one_table(
        name, block_table=block_table, page_table=page_table, cache_batch_idx=cache_batch_idx
    )
    if isinstance(cache_seqlens, int):
        batch = (table if isinstance(table, torch.Tensor) else k_cache).shape[:1]
        cache_seqlens = q.new_full(batch, cache_seqlens, dtype=torch.int32)
    features = _features(name, softmax_scale, causal, window_size, softcap, attention_chunk)
    if rotary_cos is not None or rotary_sin is not None:
        if k is None or cache_seqlens is None:
            raise ValueError(f"tlx.flash_attn.{name}: rotary_cos needs k, v and cache_seqlens")
        if cu_seqlens_q is not None:
            raise NotImplementedError(
                f"tlx.flash_attn.{name} does not support rotary_cos with cu_seqlens_q; rotate first"
            )
        first = cache_seqlens if rotary_seqlens is None else rotary_seqlens
        _check_rank(name, "batch", cache_seqlens=cache_seqlens, rotary_seqlens=first)
        masked = bool(causal or attention_chunk) or features["window_size"] != (-1, -1)
        q = _rotated(q, (rotary_cos, rotary_sin), first, masked, rotary_interleaved)
        k = _rotated(k, (rotary_cos, rotary_sin), first, True, rotary_interleaved)
    return _decode(
        q,
        *(k_cache, v_cache, k, v),
        **features,
        cache_seqlens=cache_seqlens,
        cache_starts=cache_leftpad,
        page_table=table,
        cu_seqlens_q=cu_seqlens_q,
        **descales,
        alibi_slopes=alibi_slopes,
        sinks=learnable_sink,
        split_keys=num_splits != 1,
        return_lse=return_softmax_lse,
    )
