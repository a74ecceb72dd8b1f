"""`tlx.ops.attention_decode`: argument checks, and the `torch.library` ops."""

from __future__ import annotations

from typing import Any

import torch

from tlx.ops._attention.arguments import FP8, MAX_POSITIONS, options_of
from tlx.ops._attention.decode.plan import Cache, plan_cached
from tlx.ops._attention.options import SETTINGS, Options, positive_scale
from tlx.ops._runtime import checks, transforms
from tlx.ops._runtime.launch import Launcher
from tlx.ops._runtime.plan import ALIGNMENT
from tlx.ops._runtime.replay import replayed

_OP = "attention_decode"
_MAX_HEAD_DIM = 256
_INDEX_TYPES = (torch.int32, torch.int64)
_CACHE = "Tensor? k, Tensor? v, Tensor? lengths, Tensor? starts, Tensor? table, bool may_split"

launch_decode = Launcher(_OP, wgmma=plan_cached)


def _empty_results(
    q: torch.Tensor, k_cache: torch.Tensor, v_cache: torch.Tensor, with_lse: bool, *_: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    batch, heads, length, _ = q.shape
    out = q.new_empty((batch, length, heads, v_cache.shape[3])).transpose(1, 2)
    return out, q.new_empty(q.shape[:3] if with_lse else (0,), dtype=torch.float32)


def _run(
    q: torch.Tensor, k_cache: torch.Tensor, v_cache: torch.Tensor, with_lse: bool, *rest: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    (out, lse), count = _empty_results(q, k_cache, v_cache, with_lse), len(Cache._fields)
    if q.numel():
        settings = *rest[:count], *Options(*rest[count:]).pack()
        launch_decode(q, k_cache, v_cache, out, lse if with_lse else None, *settings)
    return out, lse


def _define(name: str, caches: str) -> Any:
    schema = f"{name}(Tensor q, {caches}, bool with_lse, {_CACHE}, {SETTINGS}) -> (Tensor, Tensor)"
    return transforms.define_op(schema, _run, _empty_results)


_attend = _define(_OP, "Tensor k_cache, Tensor v_cache")
_append_and_attend = _define(f"{_OP}_append", "Tensor(a!) k_cache, Tensor(b!) v_cache")


def _check_types(q: Any, k_cache: Any, v_cache: Any) -> None:
    if getattr(k_cache, "dtype", None) == FP8:
        checks.check_tensors(_OP, [FP8], k_cache=k_cache, v_cache=v_cache)
        checks.check_companions(_OP, (*checks.HALF_TYPES, FP8), k_cache.device, q=q)
    else:
        checks.check_tensors(_OP, checks.HALF_TYPES, q=q, k_cache=k_cache, v_cache=v_cache)


def _packed(q: torch.Tensor, offsets: Any) -> torch.Tensor:
    """Packed queries as a batch of one, as the ops take them."""
    checks.check_companions(_OP, [torch.int32], q.device, cu_seqlens_q=offsets)
    if q.dim() != 3 or offsets.dim() != 1 or offsets.shape[0] < (2 if q.numel() else 1):
        rule = "they must be [tokens, heads, head_dim] and [batch + 1]"
        raise checks.shape_error(_OP, rule, q=q, cu_seqlens_q=offsets)
    return q.unsqueeze(0).transpose(1, 2)


def _check_caches(
    q: torch.Tensor, k_cache: torch.Tensor, v_cache: torch.Tensor, batch: int, table: Any
) -> None:
    step = ALIGNMENT // k_cache.dtype.itemsize
    if q.dim() != 4 or k_cache.dim() != 4 or k_cache.shape[:-1] != v_cache.shape[:-1]:
        rule = "each must be [batch or pages, heads, length, dim], the caches alike but for dim"
    elif q.shape[3] != k_cache.shape[3]:
        rule = "q and k_cache must agree in head_dim"
    elif any(dim % step or not 0 < dim <= _MAX_HEAD_DIM for dim in (q.shape[3], v_cache.shape[3])):
        rule = f"head dims must be multiples of {step}, up to {_MAX_HEAD_DIM}"
    elif table is None and batch != k_cache.shape[0]:
        rule = "without a page_table they must agree in batch"
    elif not k_cache.shape[1] or q.shape[1] % k_cache.shape[1]:
        rule = "q's heads must be a multiple of the caches'"
    elif q.numel() and not k_cache.numel():
        rule = "the caches must have room for a key"
    else:
        return
    raise checks.shape_error(_OP, rule, q=q, k_cache=k_cache, v_cache=v_cache)


def _check_places(q: torch.Tensor, k_cache: torch.Tensor, batch: int, cache: Cache) -> None:
    named = {
        "cache_seqlens": cache.lengths,
        "cache_starts": cache.starts,
        "page_table": cache.table,
    }
    for name, tensor in named.items():
        if tensor is not None:
            checks.check_companions(_OP, _INDEX_TYPES, q.device, **{name: tensor})
            axes = "[batch, entries], with an entry or more" if name == "page_table" else "[batch]"
            fits = tensor.dim() == (2 if name == "page_table" else 1) and 0 not in tensor.shape[1:]
            if not fits or tensor.shape[0] != batch:
                rule = f"{name} must be {axes}, for a batch of {batch}"
                raise checks.shape_error(_OP, rule, q=q, **{name: tensor})
    entries = 1 if cache.table is None else cache.table.shape[1]
    if cache.starts is not None and (cache.lengths is None or entries > 1):
        raise ValueError(
            f"tlx.ops.{_OP}: cache_starts needs cache_seqlens, and one page for each sequence"
        )
    if (longest := max(entries * k_cache.shape[2], q.shape[2])) > MAX_POSITIONS:
        raise ValueError(
            f"tlx.ops.{_OP}: a sequence may have {longest} rows; the limit is {MAX_POSITIONS}"
        )


def _check_new(
    q: torch.Tensor, k_cache: torch.Tensor, v_cache: torch.Tensor, batch: int, cache: Cache
) -> None:
    k, v = cache.k_new, cache.v_new
    checks.check_tensors(_OP, (*checks.HALF_TYPES, FP8), k_cache=k_cache, k=k, v=v)
    if cache.lengths is None:
        raise ValueError(f"tlx.ops.{_OP}: k and v need cache_seqlens, which says where they go")
    rows = batch, k_cache.shape[1], k.shape[2] if k.dim() == 4 else 0
    if k.shape != (*rows, k_cache.shape[3]) or v.shape != (*rows, v_cache.shape[3]):
        rule = "k and v must be [batch, kv_heads, new rows, their cache's dim]"
    elif k.numel() and not q.numel():
        rule = "new rows need a query"
    else:
        return
    raise checks.shape_error(_OP, rule, q=q, k_cache=k_cache, v_cache=v_cache, k=k, v=v)


@replayed
def attention_decode(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    k: torch.Tensor | None = None,
    v: torch.Tensor | None = None,
    *,
    cache_seqlens: torch.Tensor | None = None,
    cache_starts: torch.Tensor | None = None,
    page_table: torch.Tensor | None = None,
    cu_seqlens_q: torch.Tensor | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    window_size: tuple[int, int] = (-1, -1),
    chunk_size: int | None = None,
    softcap: float | None = None,
    sinks: torch.Tensor | None = None,
    alibi_slopes: torch.Tensor | None = None,
    q_descale: torch.Tensor | None = None,
    k_descale: torch.Tensor | None = None,
    v_descale: torch.Tensor | None = None,
    split_keys: bool = True,
    return_lse: bool = False,
) -> Any:
    """`attention` of each sequence's latest queries on its KV cache. It has no gradients.

    The last query has the last key's position, and the keywords not listed here are `attention`'s.
    Unused rows of the caches may hold anything. Only the GPU reads the lengths and the table, so a
    CUDA graph follows their changes.

    Args:
        q: [batch, heads, q_len, head_dim], fp16 or bf16. Head dims are multiples of 8 up to 256.
        k_cache, v_cache: [batch, kv_heads, capacity, dim], or with a `page_table`
            [pages, kv_heads, page_size, dim]. They may be transposed views, and differ in dim.
            They have q's type, or are float8_e4m3fn with dims that are multiples of 16.
        k, v: [batch, kv_heads, new rows, dim]. They are written to the caches from row
            `cache_seqlens` on, as far as there is room, and the queries see them.
        cache_seqlens: [batch], int32 or int64: the rows in use before this call, which does not
            change them. The default is all.
        cache_starts: [batch]: each sequence's first row, where a dense cache is padded on the left.
        page_table: [batch, entries]: each sequence's pages, in order.
        cu_seqlens_q: int32 [batch + 1], for sequences with different numbers of queries. `q` and
            the results are then packed, as in `attention_varlen`.
        q_descale, k_descale, v_descale: With FP8 caches, as in `attention`. `q` may then be FP8
            too, which gives a bf16 result.
        split_keys: Share a sequence's keys among CTAs. If false, a small batch is slower, but a
            sequence's results have the same bits in any batch.
    """
    q, k, v = (
        t if getattr(t, "dtype", None) == FP8 else transforms.autocast(t)[0] for t in (q, k, v)
    )
    _check_types(q, k_cache, v_cache)
    if cu_seqlens_q is not None:
        q = _packed(q, cu_seqlens_q)
    batch = (q.shape[0] if q.dim() else 0) if cu_seqlens_q is None else cu_seqlens_q.shape[0] - 1
    cache = Cache(k, v, cache_seqlens, cache_starts, page_table, bool(split_keys))
    _check_caches(q, k_cache, v_cache, batch, page_table)
    _check_places(q, k_cache, batch, cache)
    if k is not None or v is not None:
        _check_new(q, k_cache, v_cache, batch, cache)
    q, scale = positive_scale(_OP, q.bfloat16() if q.dtype == FP8 else q, scale)
    options = options_of(
        *(_OP, q, k_cache, scale, (cu_seqlens_q, None)),
        descales=(q_descale, k_descale, v_descale),
        is_causal=is_causal,
        window_size=window_size,
        chunk_size=chunk_size,
        softcap=softcap,
        sinks=sinks,
        alibi_slopes=alibi_slopes,
    )
    settings = options._replace(bottom_right=True).settings()
    op = _attend if k is None else _append_and_attend
    out, lse = op(q, k_cache, v_cache, bool(return_lse), *cache, *settings)
    if cu_seqlens_q is not None:
        out, lse = out.transpose(1, 2).squeeze(0), lse.squeeze(0)
    return (out, lse) if return_lse else out
