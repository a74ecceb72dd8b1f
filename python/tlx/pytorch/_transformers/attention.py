"""A layer's attention: chooses the call of `tlx.ops` that computes a described mask."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn.functional import pad

from tlx import ops
from tlx.ops._runtime.replay import replayed
from tlx.ops._runtime.transforms import autocast
from tlx.pytorch._transformers import keywords, unsupported
from tlx.pytorch._transformers.masks import MaskOnlyTlxReads, combined, warn

Operands = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def _tokens(tensor: torch.Tensor) -> torch.Tensor:
    """[batch, heads, length, dim] as [batch * length, heads, dim]."""
    return tensor.transpose(1, 2).flatten(0, 1)


def _attend_padded(qkv: Operands, real: torch.Tensor, causal: bool, **options: Any) -> torch.Tensor:
    """Attend with the real keys moved to the front. No size depends on the mask's values."""
    q, k, v = qkv
    (batch, _, queries, _), keys = q.shape, k.shape[2]
    order = (~real).flatten().to(torch.uint8).argsort(stable=True)
    starts = pad(real.sum(1).cumsum(0), (1, 0)).int()
    total = starts.new_full((1,), batch * keys)
    k, v = _tokens(k)[order], _tokens(v)[order]
    if not causal:  # A query's position does not matter.
        q_starts = torch.arange(batch + 2, device=q.device).clamp(max=batch).int() * queries
        offsets = q_starts, torch.cat([starts, total])
        return ops.attention_varlen(_tokens(q), k, v, *offsets, **options).unflatten(0, (batch, -1))
    # Each query moves with its own key. The padding forms two sequences, one without keys and
    # one without queries, and so takes no work.
    q = _tokens(q)[order]
    offsets = torch.cat([starts, total, total]), torch.cat([starts, starts[-1:], total])
    out = ops.attention_varlen(q, k, v, *offsets, is_causal=True, **options)
    return out[order.argsort()].unflatten(0, (batch, keys))


def _attend_ours(qkv: Operands, mask: MaskOnlyTlxReads, **options: Any) -> torch.Tensor:
    """The result as [batch, queries, heads, dim]."""
    q, k, _ = qkv
    queries, real, pattern = q.shape[2], mask.real, mask.pattern
    if mask.chunk:
        options["chunk_size"] = mask.chunk
    if mask.reach >= 0:
        options["window_size"] = mask.reach, mask.reach
    if mask.offsets is not None and pattern is None:
        packed = *map(_tokens, qkv), mask.offsets, mask.offsets
        out = ops.attention_varlen(*packed, is_causal=mask.causal, **options)
        return out.unflatten(0, (q.shape[0], queries))
    if mask.offsets is not None:
        pattern = combined(pattern, mask.visible(q.device))
    elif real is not None:
        # A window counts padding, so its keys must stay where they are.
        can_move = pattern is None and mask.reach < 0 and (queries == k.shape[2] or not mask.causal)
        if can_move and queries > 1:  # For one, moving the keys costs more than their padding.
            return _attend_padded(qkv, real, mask.causal, **options)
        pattern = combined(pattern, real.unsqueeze(1).unsqueeze(1))
    causal = mask.causal and not (queries == 1 and mask.reach < 0)
    if (mask.causal or mask.reach >= 0) and queries != k.shape[2]:
        options["align"] = "bottom_right"
    return ops.attention(*qkv, pattern, is_causal=causal, **options).transpose(1, 2)


def _attend_in_pytorch(qkv: Operands, mask: MaskOnlyTlxReads, **options: Any) -> torch.Tensor:
    q, k, _ = qkv
    alters_scores = "softcap" in options or "sinks" in options
    is_plain = not alters_scores and mask._replace(causal=False).hides_nothing()
    if is_plain and (q.shape[2] == k.shape[2] or not mask.causal):
        return unsupported.attention(*qkv, None, is_causal=mask.causal, **options).transpose(1, 2)
    dense = combined(mask.pattern, mask.visible(q.device))
    return unsupported.attention(*qkv, dense, **options).transpose(1, 2)


def _compute(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: MaskOnlyTlxReads, **options: Any
) -> torch.Tensor:
    """By our kernels, at a wider head dim if need be, or else by PyTorch."""
    q, k, v = autocast(q, k, v)
    dim, value_dim = q.shape[3], v.shape[3]
    trains = torch.is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad)
    dims = unsupported.padded_dims(q.device, q.dtype, int(dim), int(value_dim), trains)
    if dims is None:
        out = _attend_in_pytorch((q, k, v), mask, **options)
    elif dims == (dim, value_dim):
        out = _attend_ours((q, k, v), mask, **options)
    else:
        q, k = (pad(tensor, (0, dims[0] - dim)) for tensor in (q, k))
        qkv = q, k, pad(v, (0, dims[1] - value_dim))
        out = _attend_ours(qkv, mask, **options)[..., :value_dim]
    return out.contiguous()


@replayed
def _step(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *rules: Any, **options: Any
) -> torch.Tensor:
    """`_compute` for one query, where the host's time is the limit. `rules` are a mask's fields."""
    mask = MaskOnlyTlxReads((q.shape[0], 1, 1, k.shape[2]), k.shape[2], *rules)
    return _compute(q, k, v, mask, **options)


def _chosen_keys(
    module: Any, mask: MaskOnlyTlxReads, details: dict[str, Any]
) -> torch.Tensor | None:
    """The keys that an indexer chose. Models put them in the mask only for "sdpa" and "eager"."""
    if (indices := details.get("indices")) is not None:
        keys = mask.shape[3]  # An index of -1 chooses no key, and marks a column after them.
        unseen = indices.new_zeros((*indices.shape[:-1], keys + 1), dtype=torch.bool)
        seen = unseen.scatter(-1, indices.long().clamp(-1, keys) % (keys + 1), True)[..., :keys]
        return seen if seen.dim() == 4 else seen[:, None]
    if (blocks := details.get("block_indices")) is None:
        return None
    if not hasattr(getattr(module, "indexer", None), "build_block_mask"):
        raise ValueError(
            'attn_implementation="tlx" got block_indices, but the layer has no indexer that says '
            'which keys they stand for; use attn_implementation="sdpa" or "eager"'
        )
    every_key = torch.ones((), dtype=torch.bool, device=blocks.device)
    how = mask.shape[3], torch.half, blocks.device, None
    return module.indexer.build_block_mask(blocks, every_key, *how) == 0


def _mask_of(
    given: Any, shape: tuple[int, int, int, int], causal: bool, details: dict[str, Any]
) -> MaskOnlyTlxReads:
    if isinstance(given, MaskOnlyTlxReads) and given.built:
        given = given.built[0]
    if torch.is_tensor(given):
        if given.dim() == 2:  # As models give it to "flash_attention_2".
            return MaskOnlyTlxReads(shape, shape[3], causal, real=given.bool())
        return MaskOnlyTlxReads(shape, shape[3], pattern=given)
    mask = MaskOnlyTlxReads(shape, shape[3], causal) if given is None else given
    if mask.shape[3] != shape[3] and mask.hides_nothing():  # "eager" has no mask then.
        mask = MaskOnlyTlxReads(shape, shape[3])
    elif mask.shape[3] != shape[3]:
        raise ValueError(
            f'attn_implementation="tlx" got a mask for {mask.shape[3]} keys on a layer with '
            f'{shape[3]}; use attn_implementation="sdpa" or "eager"'
        )
    ends = details.get("cu_seq_lens_q")
    if ends is not None and mask.real is None and len(ends) > shape[0] + 1:
        if shape[2] != shape[3]:
            raise ValueError(
                f'attn_implementation="tlx" got cu_seq_lens_q with {shape[2]} queries on '
                f"{shape[3]} keys; pack sequences only where each token has a query and a key"
            )
        if mask.chunk and mask.offsets is not None:  # Those also say where the chunks start.
            ends = torch.cat([ends.int(), mask.offsets]).sort().values
        return mask._replace(offsets=ends.int())
    return mask


def attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: MaskOnlyTlxReads | torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    position_bias: torch.Tensor | None = None,
    output_attentions: bool = False,
    **details: Any,
) -> tuple[torch.Tensor, None]:
    """A function of transformers' `AttentionInterface`."""
    if output_attentions:
        warn('gives no weights for output_attentions; use attn_implementation="eager"')
    keywords.check(module, details)
    if query.shape[0] != key.shape[0]:  # Such as learned queries, which SDPA broadcasts.
        batch = max(query.shape[0], key.shape[0])
        query, key, value = (each.expand(batch, -1, -1, -1) for each in (query, key, value))
    (batch, _, queries, dim), keys = query.shape, key.shape[2]
    causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    mask = _mask_of(attention_mask, (batch, 1, queries, keys), causal, details)
    if (added := combined(position_bias, _chosen_keys(module, mask, details))) is not None:
        mask = mask._replace(pattern=combined(mask.pattern, added[..., : mask.keys]))
    if mask.keys != keys:
        key, value = key[:, :, : mask.keys], value[:, :, : mask.keys]
    options: dict[str, Any] = {"scale": dim**-0.5 if scaling is None else scaling}
    if dropout:
        options["dropout_p"] = dropout
    if softcap is not None:
        options["softcap"] = softcap
    if s_aux is not None:
        options["sinks"] = s_aux
    if queries == 1 and mask.offsets is None and mask.pattern is None:
        rules = mask.causal, mask.reach, mask.chunk, mask.real
        return _step(query, key, value, *rules, **options), None
    return _compute(query, key, value, mask, **options), None
