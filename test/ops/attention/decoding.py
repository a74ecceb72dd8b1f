"""KV caches for `attention_decode`, and a check of one step against the definition."""

import tlx
import torch

from ops.checks import assert_as_accurate, random


def reference(q, k, v, is_causal=False, window_size=(-1, -1), chunk_size=None, **hooks):
    """The output and log-sum-exps of one sequence, [heads, position, dim]."""
    k, v = (t.repeat_interleave(len(q) // len(k), 0) for t in (k, v))
    scores = q @ k.mT * q.shape[-1] ** -0.5
    key = torch.arange(k.shape[1], device=q.device)
    position = torch.arange(k.shape[1] - q.shape[1], k.shape[1], device=q.device)[:, None]
    if cap := hooks.get("softcap"):
        scores = (scores / cap).tanh() * cap
    if "alibi_slopes" in hooks:
        scores -= (hooks["alibi_slopes"][:, None, None] * (key - position).abs()).to(q.dtype)
    left, right = window_size[0], 0 if is_causal else window_size[1]
    hidden = (left >= 0) & (position - key > left) | (right >= 0) & (key - position > right)
    if chunk_size:
        hidden |= key // chunk_size != position // chunk_size
    sinks = hooks.get("sinks", q.new_full((len(q),), -torch.inf)).to(q.dtype)
    scores = scores.masked_fill(hidden, -torch.inf)
    scores = torch.cat([scores, sinks[:, None, None].expand(-1, q.shape[1], 1)], 2)
    return scores.softmax(-1).nan_to_num()[..., :-1] @ v, scores.logsumexp(-1)


def caches_of(sequences, capacity, page):
    """K and V with NaN in every unused row, and their page table. `sequences` are K's and V's."""
    caches = []
    for rows in sequences:
        cache = rows[0].new_full((len(rows), capacity, *rows[0].shape[::2]), torch.nan)
        for place, each in zip(cache, rows, strict=True):
            place[: each.shape[1]] = each.transpose(0, 1)
        caches.append(cache)
    if not page:
        return [cache.transpose(1, 2) for cache in caches], None
    count = len(caches[0]) * capacity // page
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0)).to(caches[0].device)
    pools = [c.view(count, page, *c.shape[2:])[order].transpose(1, 2) for c in caches]
    return pools, order.argsort().int().view(len(caches[0]), -1)


def check_step(
    device,
    lengths,
    heads=(4, 2),
    dims=(64, 64),
    queries=1,
    page=None,
    new=0,
    dtype=torch.float16,
    capacity=0,
    call=None,
    split_keys=True,
    **options,
):
    """`lengths` are the caches' before `new` rows are appended."""
    capacity = max(capacity, max(lengths) + new + 3)
    capacity += -capacity % (page or 1)
    q = random(len(lengths), heads[0], queries, dims[0], dtype=dtype, device=device)
    k, v = (
        [random(heads[1], n + new, d, dtype=dtype, device=device) for n in lengths] for d in dims
    )
    old = [[each[:, :n] for each, n in zip(rows, lengths, strict=True)] for rows in (k, v)]
    caches, table = caches_of(old, capacity, page)
    added = [torch.stack([each[:, -new:] for each in rows]) for rows in (k, v) if new]
    out, lse = (call or tlx.ops.attention_decode)(
        q,
        *caches,
        *added,
        cache_seqlens=torch.tensor(lengths, dtype=torch.int32, device=device),
        page_table=table,
        split_keys=split_keys,
        return_lse=True,
        **options,
    )

    def expected(dtype):
        each = (
            reference(*(t.to(dtype) for t in qkv), **options) for qkv in zip(q, k, v, strict=True)
        )
        return [torch.stack(results) for results in zip(*each, strict=True)]

    exact, exact_lse = expected(torch.float64)
    assert_as_accurate([out], expected(dtype)[:1], [exact])
    torch.testing.assert_close(lse, exact_lse.float(), atol=5e-3, rtol=1e-4)
    after = caches_of((k, v), capacity, page)[0]
    torch.testing.assert_close(caches, after, atol=0, rtol=0, equal_nan=True)
