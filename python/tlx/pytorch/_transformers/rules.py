"""Describes a mask of transformers by its rules, so that it need not be a tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.functional import pad
from transformers.masking_utils import eager_mask, sdpa_mask

from tlx.pytorch._transformers.masks import MaskOnlyTlxReads

# Whether SDPA could do without the mask. Only a bidirectional mask comes with the second.
_CAUSAL, _BIDIRECTIONAL = "allow_is_causal_skip", "allow_is_bidirectional_skip"
Shape = tuple[int, int, int, int]


class _WatchForUnions(torch.overrides.TorchFunctionMode):
    """Notes whether a mask function takes a union, as it does to let an image's tokens look ahead.

    Its closure would tell too, but `torch.compile` cannot read that.
    """

    def __init__(self) -> None:
        super().__init__()
        self.found = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.found |= func in (torch.Tensor.__or__, torch.Tensor.bitwise_or)
        return func(*args, **(kwargs or {}))


def _has_union(sees: Callable[..., torch.Tensor], device: Any) -> bool:
    first, watch = torch.zeros(1, dtype=torch.long, device=device), _WatchForUnions()
    with watch:
        sees(first, first, first, first)
    return watch.found


def _packed_offsets(
    sees: Callable[..., torch.Tensor], batch: int, length: int, device: Any
) -> torch.Tensor | None:
    """Where sequences start in the flattened batch: at each token that cannot see the last one.

    Each chunk is then a sequence too, wherever this release of transformers starts it.
    """
    rows = torch.arange(batch, device=device)[:, None]
    later = torch.arange(1, length, device=device)[None, :]
    continues = sees(rows, rows.new_zeros(()), later, later - 1).expand(batch, length - 1)
    if not torch.compiler.is_compiling() and continues.all():
        return None
    inner = (~pad(continues, (1, 0))).flatten()[1:].nonzero()[:, 0] + 1
    return torch.cat([rows.new_zeros(1), inner, rows.new_full((1,), batch * length)]).int()


def _real_keys(attention_mask: torch.Tensor | None, first: int, keys: int) -> torch.Tensor | None:
    if attention_mask is None:
        return None
    real = attention_mask[:, first : first + keys]
    real = real if real.shape[1] == keys else pad(real, (0, keys - real.shape[1]))
    return None if not torch.compiler.is_compiling() and real.all() else real


def _bidirectional(
    shape: Shape, offsets: tuple[Any, int], attention_mask: torch.Tensor | None, size: int | None
) -> MaskOnlyTlxReads | None:
    (_, _, queries, keys), (q_offset, kv_offset) = shape, offsets
    if size is not None and (queries != keys or torch.is_tensor(q_offset) or q_offset):
        return None
    real = _real_keys(attention_mask, kv_offset, keys)
    return MaskOnlyTlxReads(shape, keys, reach=-1 if size is None else size, real=real)


def _causal(
    shape: Shape,
    offsets: tuple[Any, int],
    attention_mask: torch.Tensor | None,
    size: int | None,
    config: Any,
) -> MaskOnlyTlxReads | None:
    (_, _, queries, keys), (q_offset, kv_offset) = shape, offsets
    if torch.is_tensor(q_offset):  # A static cache keeps its length on the GPU.
        if torch.compiler.is_compiling():
            return None
        q_offset = int(q_offset)
    if (filled := q_offset + queries - kv_offset) > keys:
        return None
    mask = MaskOnlyTlxReads(shape, filled, True, real=_real_keys(attention_mask, kv_offset, filled))
    if size is None:
        return mask
    if size != getattr(config, "attention_chunk_size", None):
        return mask._replace(reach=size - 1)
    # Chunks count from the first real token. And this may be a window of the same size.
    if mask.real is not None or kv_offset or size == getattr(config, "sliding_window", None):
        return None
    return mask._replace(chunk=size)


def _by_rules(
    shape: Shape,
    sees: Callable[..., torch.Tensor],
    offsets: tuple[Any, int],
    attention_mask: torch.Tensor | None,
    may_skip: bool,
    details: dict[str, Any],
) -> MaskOnlyTlxReads | None:
    """The mask, if it is one of transformers' own and needs no `pattern`.

    Unless SDPA `may_skip` it, it has an overlay, which only in a packed batch is a rule.
    """
    (batch, _, queries, keys), device = shape, details.get("device")
    if details.get("use_vmap") or sees.__name__ == "or_mask":
        return None
    may_be_packed = attention_mask is None and sees.__name__ == "and_mask" and queries == keys
    if not may_skip and (queries == 1 or not may_be_packed or _has_union(sees, device)):
        return None
    given = shape, offsets, attention_mask, details.get("local_size")
    if _BIDIRECTIONAL in details:
        mask = _bidirectional(*given)
    else:
        mask = _causal(*given, details.get("config"))
    if may_skip or mask is None:
        return mask
    starts = _packed_offsets(sees, batch, queries, device)
    return None if starts is None else mask._replace(offsets=starts)


def describe_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    mask_function: Callable[..., torch.Tensor],
    q_offset: Any = 0,
    kv_offset: int = 0,
    attention_mask: torch.Tensor | MaskOnlyTlxReads | None = None,
    **details: Any,
) -> MaskOnlyTlxReads | torch.Tensor:
    """A function of transformers' `AttentionMaskInterface`."""
    if isinstance(attention_mask, MaskOnlyTlxReads):  # From a model around this one.
        return attention_mask
    shape, offsets = (batch_size, 1, q_length, kv_length), (q_offset, kv_offset)
    may_skip = details.get(_BIDIRECTIONAL, details.get(_CAUSAL, True))
    kind = {"dtype": details.get("dtype", torch.float32), "device": details.get("device", "cpu")}
    kind["built"] = []
    mask = _by_rules(shape, mask_function, offsets, attention_mask, may_skip, details)
    if mask is not None:
        return mask._replace(**kind)
    given = batch_size, q_length, kv_length, *offsets, mask_function, attention_mask
    details |= {_CAUSAL: False, _BIDIRECTIONAL: False}
    if not may_skip:  # The model may compute with it, and then expects an additive one.
        return eager_mask(*given, **details)
    return MaskOnlyTlxReads(shape, kv_length, pattern=sdpa_mask(*given, **details), **kind)
