"""A mask that consists of rules, and becomes a tensor only if a model computes with it."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple, cast

import torch
from torch.nn.functional import pad


@torch.compiler.assume_constant_result
def warn(message: str) -> None:
    """Warn, also while `torch.compile` traces."""
    warnings.warn(f'attn_implementation="tlx" {message}', RuntimeWarning, stacklevel=3)


class MaskOnlyTlxReads(NamedTuple):
    """Stands for the additive mask of "eager", which it builds for a model that reads it.

    A model that adds it to scores computes attention by itself. That fails, and names this class.

    A query sees a key if every field lets it. The queries are the last of the `keys` tokens.
    """

    shape: tuple[int, int, int, int]
    keys: int  # Fewer than the shape's, in a static cache that is not full.
    causal: bool = False
    reach: int = -1  # How far from its own position a query sees, or -1.
    chunk: int | None = None
    real: torch.Tensor | None = None  # [batch, keys]: which keys are not padding.
    offsets: torch.Tensor | None = None  # Of packed sequences, in the flattened batch.
    pattern: torch.Tensor | None = None  # 4-D, boolean or additive.
    dtype: torch.dtype = torch.float32  # Of the additive mask, as is the device.
    device: Any = "cpu"
    built: Any = ()  # A list, for the additive mask. Once that is there, it replaces the rules.
    ndim: int = 4

    def hides_nothing(self) -> bool:
        rules = self.chunk, self.real, self.offsets, self.pattern
        is_open = not (self.causal or self.reach >= 0 or self.built)
        return is_open and all(rule is None for rule in rules)

    def visible(self, device: torch.device) -> torch.Tensor:
        """All but `pattern` as a boolean [batch or 1, 1, queries, keys]."""
        batch, _, queries, _ = self.shape
        key = torch.arange(self.keys, device=device)
        query = torch.arange(self.keys - queries, self.keys, device=device)[None, None, :, None]
        seen = key <= (query if self.causal else torch.full_like(query, self.keys))
        if self.reach >= 0:
            seen = seen & ((query - key).abs() <= self.reach)
        if self.chunk and self.offsets is None:
            seen = seen & (query // self.chunk == key // self.chunk)
        if self.real is not None:
            seen = seen & self.real[:, None, None]
        if self.offsets is not None:
            tokens = torch.arange(batch * self.keys, device=device).view(batch, 1, 1, -1)
            sequence = torch.bucketize(tokens, self.offsets.long(), right=True)
            seen = seen & (sequence == sequence.mT)
            if self.chunk:  # They count from each sequence's start.
                chunk = (tokens - self.offsets[sequence - 1]) // self.chunk
                seen = seen & (chunk == chunk.mT)
        return seen

    def _additive(self) -> torch.Tensor:
        if self.built:
            return self.built[0]
        warn("builds a dense mask, as the model computes with it")
        seen = cast(torch.Tensor, combined(self.pattern, self.visible(self.device)))
        seen = pad(seen, (0, self.shape[3] - self.keys))
        zeros = torch.zeros(self.shape, dtype=self.dtype, device=self.device)
        return zeros.masked_fill(~seen, torch.finfo(self.dtype).min)

    def _kept(self) -> torch.Tensor:
        """The additive mask, for a use that may change it in place."""
        if not self.built:
            self.built.append(self._additive())
        return self.built[0]

    def to(self, *args: Any, **kwargs: Any) -> MaskOnlyTlxReads:
        """As a tensor's. Accelerate calls it for each layer of a model on several GPUs."""
        like = torch.empty(0, dtype=self.dtype, device=self.device).to(*args, **kwargs)
        if self.built or not like.is_floating_point():
            return self._additive().to(like)
        if like.dtype == self.dtype and like.device == torch.device(self.device):
            return self
        real, offsets, pattern = (
            None if rule is None else rule.to(like.device)
            for rule in (self.real, self.offsets, self.pattern)
        )
        moved = self._replace(real=real, offsets=offsets, pattern=pattern)
        return moved._replace(dtype=like.dtype, device=like.device, built=[])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(torch.Tensor, name):
            raise AttributeError(f"MaskOnlyTlxReads has no attribute {name!r}")
        return getattr(self._kept(), name)

    def __getitem__(self, index: Any) -> torch.Tensor:
        return self._kept()[index]

    def __eq__(self, other: Any) -> torch.Tensor:
        return self._additive() == other

    def __ne__(self, other: Any) -> torch.Tensor:
        return self._additive() != other

    def __add__(self, other: Any) -> torch.Tensor:
        return self._additive() + other

    def __radd__(self, other: Any) -> Any:
        """BEiT adds its mask to a position bias, unless that mask is None."""
        return other + 0 if self.hides_nothing() else NotImplemented


def combined(first: torch.Tensor | None, second: torch.Tensor | None) -> torch.Tensor | None:
    """One mask that does what two do. Each is boolean, additive or None."""
    if first is None or second is None:
        return second if first is None else first
    if first.dtype == torch.bool:
        first, second = second, first
    if second.dtype != torch.bool:
        return first + second
    return first & second if first.dtype == torch.bool else first.where(second, -torch.inf)
