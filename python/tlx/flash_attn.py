"""FlashAttention's three main functions, on `tlx.ops`.

Positional arguments and results are FlashAttention-2's. Later versions' arguments are keywords.
Tensors are [batch, position, head, dim], and masks are aligned to the last key.
"""

from __future__ import annotations

from typing import Any

import torch

from tlx import ops
from tlx.ops._runtime.replay import replayed

__all__ = ["flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache"]

# These only tune FlashAttention's kernels, or bound what ours find out for themselves.
_HINTS = ("num_splits", "pack_gqa", "scheduler_metadata", "max_seqlen_q", "min_seqlen_k")
# Arguments that pass only at their defaults: None, 0 or False.
_LACKING = (
    *("qv", "sm_margin", "seqused_q", "seqused_k", "block_table", "page_table", "rotary_seqlens"),
    *("cu_seqlens_q", "cu_seqlens_k_new", "q_descale", "k_descale", "v_descale", "score_mod"),
    *("score_mod_bwd", "mask_mod", "aux_tensors", "aux_scalars", "block_sparse_tensors"),
    *("block_sparse_tensors_bwd", "gather_kv_indices", "seqlen_k_per_split"),
)
_SCALES = ("q_descale", "k_descale", "v_descale")


def _refuse(function: str, **arguments: Any) -> None:
    for name, value in arguments.items():
        if name not in _HINTS and name not in _LACKING:
            raise TypeError(f"tlx.flash_attn.{function} has no argument {name}")
        if name in _LACKING and value is not None and (torch.is_tensor(value) or value != 0):
            raise NotImplementedError(
                f"tlx.flash_attn.{function} does not support {name}; leave it out"
            )


def _check_rank(function: str, axes: str, **tensors: Any) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor):
            found = type(tensor).__name__
            raise TypeError(f"tlx.flash_attn.{function}: {name} must be a tensor, not {found}")
        if tensor.dim() != axes.count(",") + 1:
            raise ValueError(
                f"tlx.flash_attn.{function}: {name} is {list(tensor.shape)}; it must be [{axes}]"
            )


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


def _attend(
    function: str, op: Any, tensors: Any, with_probs: bool, others: Any, **keywords: Any
) -> Any:
    """Call `op` with `keywords`, and with those of the `others` that it has."""
    scales = {name: others[name] for name in _SCALES if others.get(name) is not None}
    _refuse(function, **{name: value for name, value in others.items() if name not in scales})
    if with_probs and keywords["dropout_p"]:
        raise NotImplementedError(
            f"tlx.flash_attn.{function} does not support return_attn_probs with dropout, as it "
            "keeps no weights; return_lse=True gives the log-sum-exps"
        )
    results = op(*tensors, align="bottom_right", **keywords, **scales)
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
    _check_rank(name, "batch, length, heads, head_dim", q=q, k=k, v=v)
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


def flash_attn_varlen_func(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    cu_seqlens_k: torch.Tensor,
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
    attention_chunk: int = 0,
    learnable_sink: torch.Tensor | None = None,
    return_lse: bool = False,
    **others: Any,
) -> Any:
    """`flash_attn_func` on a packed batch, [tokens, heads, head_dim]: `tlx.ops.attention_varlen`.

    The log-sum-exps are [heads, tokens]. The longest lengths are not needed.
    """
    name, tensors = "flash_attn_varlen_func", (q, k, v, cu_seqlens_q, cu_seqlens_k)
    _refuse(name, block_table=block_table)
    return _attend(
        *(name, ops.attention_varlen, tensors, return_attn_probs, others),
        **_features(name, softmax_scale, causal, window_size, softcap, attention_chunk),
        dropout_p=dropout_p,
        alibi_slopes=alibi_slopes,
        sinks=learnable_sink,
        deterministic=deterministic,
        return_lse=return_lse or return_attn_probs,
    )


def _rotated(
    x: torch.Tensor, tables: Any, lengths: torch.Tensor, advances: bool, interleaved: bool
) -> torch.Tensor:
    """`x` at the positions from `lengths` on, or all of it at `lengths`."""
    steps = torch.arange(x.shape[1], device=x.device, dtype=torch.int32) * int(advances)
    positions = lengths[:, None] + steps
    cos, sin = tables
    return ops.rope(x.transpose(1, 2), cos, sin, positions, interleaved=interleaved).transpose(1, 2)


@replayed
def _decode(*tensors: Any, **keywords: Any) -> Any:
    transposed = (tensor if tensor is None else tensor.transpose(1, 2) for tensor in tensors)
    return _heads_second(ops.attention_decode(*transposed, **keywords))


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
    attention_chunk: int = 0,
    learnable_sink: torch.Tensor | None = None,
    **others: Any,
) -> Any:
    """`tlx.ops.attention_decode` on caches [batch or pages, rows, kv_heads, head_dim].

    `k` and `v` are appended in place, after `rotary_cos` and `rotary_sin` have rotated `q` and `k`.
    `page_table` is another name for `block_table`. `num_splits=1` keeps a sequence's keys together,
    and any other number leaves their splitting to the operator.
    """
    name = "flash_attn_with_kvcache"
    _refuse(name, **others)
    new = {} if k is None and v is None else {"k": k, "v": v}
    _check_rank(
        name, "batch, length, heads, head_dim", q=q, k_cache=k_cache, v_cache=v_cache, **new
    )
    if cache_batch_idx is not None:  # A table with one page for each sequence.
        _check_rank(name, "batch", cache_batch_idx=cache_batch_idx)
        cache_batch_idx = cache_batch_idx[:, None]
    tables = [table for table in (block_table, page_table, cache_batch_idx) if table is not None]
    if len(tables) > 1:
        raise NotImplementedError(
            f"tlx.flash_attn.{name} takes only one of block_table, page_table and cache_batch_idx"
        )
    if isinstance(cache_seqlens, int):
        cache_seqlens = q.new_full(q.shape[:1], cache_seqlens, dtype=torch.int32)
    features = _features(name, softmax_scale, causal, window_size, softcap, attention_chunk)
    if rotary_cos is not None or rotary_sin is not None:
        if k is None or cache_seqlens is None:
            raise ValueError(f"tlx.flash_attn.{name}: rotary_cos needs k, v and cache_seqlens")
        _check_rank(name, "batch", cache_seqlens=cache_seqlens)
        masked = bool(causal or attention_chunk) or features["window_size"] != (-1, -1)
        q = _rotated(q, (rotary_cos, rotary_sin), cache_seqlens, masked, rotary_interleaved)
        k = _rotated(k, (rotary_cos, rotary_sin), cache_seqlens, True, rotary_interleaved)
    return _decode(
        *(q, k_cache, v_cache, k, v),
        **features,
        cache_seqlens=cache_seqlens,
        cache_starts=cache_leftpad,
        page_table=tables[0] if tables else None,
        alibi_slopes=alibi_slopes,
        sinks=learnable_sink,
        split_keys=num_splits != 1,
        return_lse=return_softmax_lse,
    )
