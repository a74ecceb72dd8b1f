"""KV caches for `attention_decode`, and a check of one step against the definition."""

import tlx
import torch
from torch.nn.functional import pad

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
    fp8=False,
    **options,
):
    """`lengths` are the caches' before `new` rows are appended. A list of `queries` is packed."""
    capacity = max(capacity, max(lengths) + new + 3)
    capacity += -capacity % (page or 1)
    packed, stored = isinstance(queries, list), torch.float8_e4m3fn if fp8 else dtype
    counts = queries if packed else [queries] * len(lengths)
    q = [random(heads[0], n, dims[0], dtype=dtype, device=device) for n in counts]
    k, v = (
        [random(heads[1], n + new, d, dtype=stored, device=device).to(dtype) for n in lengths]
        for d in dims
    )
    old = [[each[:, :n] for each, n in zip(rows, lengths, strict=True)] for rows in (k, v)]
    caches, table = caches_of(old, capacity, page)
    caches = [cache.to(stored) for cache in caches]
    added = [torch.stack([each[:, -new:] for each in rows]).to(stored) for rows in (k, v) if new]
    own = {"page_table": table, "split_keys": split_keys, "return_lse": True}
    factors = 2.0 ** (torch.randint(-1, 2, (2, len(lengths), heads[1]), device=device) * fp8)
    if fp8:
        own["k_descale"], own["v_descale"] = factors
    if packed:  # The last two tokens belong to no sequence.
        own["cu_seqlens_q"] = torch.tensor([0, *counts], device=device).cumsum(0).int()
        given = pad(torch.cat(q, 1), (0, 0, 0, 2), value=torch.nan).transpose(0, 1)
    out, lse = (call or tlx.ops.attention_decode)(
        given if packed else torch.stack(q),
        *caches,
        *added,
        cache_seqlens=torch.tensor(lengths, dtype=torch.int32, device=device),
        **own,
        **options,
    )
    if packed:
        assert not out[-2:].any() and lse[:, -2:].isneginf().all()
        out, lse = out[:-2].transpose(0, 1), lse[:, :-2]

    def expected(dtype):
        sequences = zip(q, k, v, *factors[..., None, None], strict=True)
        each = (
            reference(*(t.to(dtype) for t in (rows, keys * of_keys, values * of_values)), **options)
            for rows, keys, values, of_keys, of_values in sequences
        )
        return [torch.cat(r, 1) if packed else torch.stack(r) for r in zip(*each, strict=True)]

    exact, exact_lse = expected(torch.float64)
    assert_as_accurate([out], expected(dtype)[:1], [exact])
    torch.testing.assert_close(lse, exact_lse.float(), atol=5e-3, rtol=1e-4)
    after = caches_of((k, v), capacity, page)[0]
    torch.testing.assert_close([c.to(dtype) for c in caches], after, atol=0, rtol=0, equal_nan=True)
