"""A call's settings on the host, and the kernels' arguments that they become."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from tlx.ops._attention import mods
from tlx.ops._attention.block_lists import list_blocks
from tlx.ops._attention.params import (
    Activation,
    BlockLists,
    BlockMask,
    Broadcast,
    Dropout,
    Hooks,
    Params,
)
from tlx.ops._attention.pointwise import ACTIVATIONS
from tlx.ops._runtime.plan import Plan
from tlx.ops._runtime.static import static

SETTINGS = (
    "float scale, int? left, int? right, Tensor? q_offsets, Tensor? k_offsets, "
    "bool? bottom_right=None, int? chunk=None, float? softcap=None, Tensor? alibi_slopes=None, "
    "Tensor? sinks=None, Tensor? attn_mask=None, float? dropout_p=None, Tensor? seed=None, "
    "str? activation=None, float? activation_scale=None, Tensor? block_mask=None, "
    "int? block_queries=None, int? block_keys=None, Tensor? q_descale=None, "
    "Tensor? k_descale=None, Tensor? v_descale=None, bool? deterministic=None, str? mods=None, "
    "Scalar[]? numbers=None, Tensor[]? captured=None"
)
_GRANULE = 128  # Most kernels' blocks divide it. Each further one would mean more kernels.


def _strides(tensor: Any, rank: int) -> tuple[Any, ...]:
    """Of `tensor` broadcast to `rank` dimensions."""
    dims = zip(tensor.shape, tensor.strides, strict=True)
    return *[0] * (rank - len(tensor.shape)), *[0 if size == 1 else step for size, step in dims]


def _is_in_pairs(tensor: Any, strides: Any) -> bool:
    is_dense = tensor.aligned and strides[3] == 1
    return is_dense and all(size % 2 == 0 for size in (*strides[:3], *tensor.shape[-1:]))


def _broadcast(tensor: Any, rank: int, strides: Any = None) -> Broadcast | None:
    if tensor is None:
        return None
    strides = strides or _strides(tensor, rank)
    varies = tuple([stride != 0 for stride in strides])
    in_pairs = rank == 4 and _is_in_pairs(tensor, strides)
    return Broadcast(tensor, strides, static(varies), static(in_pairs))


class Options(NamedTuple):
    """The `SETTINGS` of the ops' schemas, in that order, and then what only plans have."""

    scale: float
    left: int | None = None
    right: int | None = None
    cu_seqlens_q: Any = None
    cu_seqlens_k: Any = None
    bottom_right: bool | None = None
    chunk: int | None = None  # `left` and `right` are then set too.
    softcap: float | None = None
    alibi_slopes: Any = None
    sinks: Any = None
    attn_mask: Any = None
    dropout_p: float | None = None
    seed: Any = None
    activation: str | None = None
    activation_scale: float | None = None
    block_mask: Any = None
    block_queries: Any = None
    block_keys: Any = None
    q_descale: Any = None
    k_descale: Any = None
    v_descale: Any = None
    deterministic: bool | None = None
    mods: str | None = None  # These three are from `mods.settings`.
    numbers: Any = None
    captured: Any = None
    attn_mask_grad: Any = None  # [batch or 1, heads or 1, queries or 1, keys], contiguous.
    block_lists: BlockLists | None = None

    def settings(self) -> tuple[Any, ...]:
        """The arguments for the schemas, up to the last that is set."""
        count = len(self)
        while count > 5 and self[count - 1] is None:
            count -= 1
        return tuple(self)[:count]

    def pack(self) -> tuple[Any, ...]:
        """The arguments for a `Launcher`, which looks for no tensors within lists."""
        if not self.captured:
            return self.settings()
        return *self._replace(captured=None), *[each.contiguous() for each in self.captured]

    @classmethod
    def unpack(cls, arguments: Sequence[Any]) -> Options:
        """The inverse of `pack`."""
        count = len(cls._fields)
        if len(arguments) <= count:
            return cls(*arguments)
        return cls(*arguments[:count])._replace(captured=list(arguments[count:]))

    def is_deterministic(self) -> bool:
        """Whether the call or PyTorch asks for gradients that are summed in a fixed order."""
        return bool(self.deterministic) or torch.are_deterministic_algorithms_enabled()

    def loads_directly(self) -> bool:
        """Whether the hooks load tensors, which forbids a plan to begin with a dependent launch."""
        tensors = self.alibi_slopes, self.attn_mask, self.seed, self.block_mask
        return bool(self.captured) or any(each is not None for each in tensors)

    def hooks(self) -> Hooks:
        """The features, as kernels take them."""
        made = {} if self.mods is None else mods.hooks(self.mods, self.numbers, self.captured)
        if (chance := self.dropout_p) is not None:
            threshold = min(round(chance * 2**32), 2**32 - 1) - 2**31
            made["dropout"] = Dropout(self.seed, threshold, 1 / (1 - chance) if chance < 1 else 0.0)
        if self.activation is not None:
            function, derivative = map(static, ACTIVATIONS[self.activation])
            made["activation"] = Activation(function, derivative, self.activation_scale)
        if states := _broadcast(self.block_mask, 4):
            sizes = (static(int(size)) for size in (self.block_queries, self.block_keys))
            made["block_mask"] = BlockMask(states, *sizes)
        if (grad := self.attn_mask_grad) is not None:
            made["attn_mask_grad"] = _broadcast(grad, 4, (*_strides(grad, 4)[:3], 1))
        return Hooks(
            bottom_right=static(True) if self.bottom_right else None,
            chunk=self.chunk,
            softcap=self.softcap,
            alibi_slopes=_broadcast(self.alibi_slopes, 2),
            sinks=_broadcast(self.sinks, 2),
            attn_mask=_broadcast(self.attn_mask, 4),
            block_lists=self.block_lists,
            **made,
        )

    def descales(self) -> list[Broadcast | None]:
        """Those of q, k and v, as kernels take them."""
        return [_broadcast(each, 2) for each in (self.q_descale, self.k_descale, self.v_descale)]

    def has_whole_blocks(self, q: Any, k: Any) -> bool:
        """Whether hooks can use their indices without a clamp."""
        return self.cu_seqlens_q is None and all(t.shape[2] % _GRANULE == 0 for t in (q, k))

    def has_light_mask(self, q: Any, k: Any) -> bool:
        """Whether `attn_mask` or the mods take at most half a register for each score."""
        if self.dropout_p is not None or self.alibi_slopes is not None:
            return False
        if self.attn_mask is None:
            is_light = self.mods is not None and mods.only_masks(self.mods)
        else:
            in_pairs = _is_in_pairs(self.attn_mask, _strides(self.attn_mask, 4))
            is_light = self.mods is None and in_pairs and self.attn_mask.dtype.itemsize <= 2
        return is_light and self.has_whole_blocks(q, k)

    def keywords(self, q: Any, k: Any) -> dict[str, Any]:
        """The arguments that every kernel takes: `Params`' fields."""
        sizes = q.shape[1] // k.shape[1], q.shape[2], k.shape[2]
        hooks = self.hooks()
        if (self.attn_mask is not None or self.mods) and self.has_whole_blocks(q, k):
            hooks = hooks._replace(granule=static(_GRANULE))
        return Params(*sizes, self.left, self.right, hooks)._asdict()

    def with_block_lists(
        self, plan: Plan, q: Any, k: Any, block: tuple[int, int], of_keys: bool = False
    ) -> Options:
        """Have a kernel with blocks of (queries, keys) skip those that `block_mask` hides.

        Its tiles are of a head's queries; or `of_keys`, and then serve a whole group of heads.
        """
        if self.block_mask is None:
            return self
        mask = self.hooks().block_mask
        tiled, other = (k, q) if of_keys else (q, k)
        tile, step = map(int, block[::-1] if of_keys else block)
        batch, heads = (tiled.shape[d] if mask.states.strides[d] else 1 for d in (0, 1))
        merged = q.shape[1] // tiled.shape[1] if mask.states.strides[1] else 1
        tiles, width = -(-tiled.shape[2] // tile), 1 - (-other.shape[2] // step)
        lists = plan.buffer((batch, heads, tiles, width), torch.int32)
        counter = plan.buffer((1,), torch.int32)
        hooks = Hooks(self.hooks().bottom_right, self.chunk, block_mask=mask)
        plan.launch(
            list_blocks,
            (batch * heads * tiles,),
            *(lists, counter, heads, tiles, width, merged),
            **{**self.keywords(q, k), "hooks": hooks},
            TILE=tile,
            BLOCK=step,
            OF_KEYS=of_keys,
        )
        is_within = self.block_queries % block[0] == 0 and self.block_keys % block[1] == 0
        exact = static(bool(is_within and merged == 1))
        made = BlockLists(_broadcast(lists, 4), counter, static(tile), exact)
        return self._replace(block_lists=made)


def positive_scale(op: str, q: torch.Tensor, scale: float | None) -> tuple[torch.Tensor, float]:
    """The same scores with a positive scale: the kernels mask and take `row_max` before scaling."""
    scale = q.shape[-1] ** -0.5 if scale is None else float(scale)
    if not -math.inf < scale < math.inf:  # torch.compile cannot trace `isfinite`.
        raise ValueError(f"tlx.ops.{op}: scale is {scale}; it must be finite")
    if not scale > 0 and q.dtype.itemsize == 1:
        raise ValueError(f"tlx.ops.{op}: scale is {scale}; with {q.dtype} it must be positive")
    return (q, scale) if scale > 0 else (-q, -scale) if scale else (q * 0, 1.0)
