"""Brings operands that broadcast as in `torch.matmul` to matrices, or to batches of them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import torch

from tlx.ops._runtime import checks

_TILE_EXTENT = 16  # No tile is smaller, and kernels number the tiles in 32 bits.


def _batch_shape(a: torch.Tensor, b: torch.Tensor) -> list[int] | None:
    """What the dimensions in front of the matrices broadcast to, if they do."""
    pairs = list(itertools.zip_longest(a.shape[:-2][::-1], b.shape[:-2][::-1], fillvalue=1))
    if any(left != right and left != 1 and right != 1 for left, right in pairs):
        return None
    return [right if left == 1 else left for left, right in pairs[::-1]]


def result_shape(op: str, a: torch.Tensor, b: torch.Tensor) -> tuple[int, ...]:
    """That of `a @ b`. Raises if there is no such product, or if it is too large."""
    batch = _batch_shape(a, b)
    if batch is None or not a.dim() or not b.dim() or a.shape[-1] != b.shape[-min(2, b.dim())]:
        raise ValueError(
            f"tlx.ops.{op}: a is {list(a.shape)} and b is {list(b.shape)}; they must be [M, K] and "
            "[K, N], or vectors [K], or batches that broadcast"
        )
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.dim() > 1 else ()
    m, n = math.prod([*batch, *rows]), math.prod(columns)
    checks.check_counts(op, rows=m, terms=a.shape[-1], columns=n)
    if batch:
        checks.check_counts(op, tiles=math.prod(batch) * (n // _TILE_EXTENT))
    return *batch, *rows, *columns


def reshaped(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """`tensor` itself if it has the shape, which spares autograd a view."""
    is_same = tensor.dim() == len(shape) and tuple(tensor.shape) == tuple(shape)
    return tensor if is_same else tensor.reshape(shape)


def merged(tensor: torch.Tensor, leading: Sequence[int], kept: int) -> torch.Tensor:
    """`tensor` broadcast to `leading` ahead of its last `kept` dimensions, and those made one."""
    last = (1, 1, *tensor.shape)[-kept:]
    if tuple(tensor.shape[:-kept]) != tuple(leading):
        tensor = tensor.expand(*leading, *last)
    return reshaped(tensor, (math.prod(leading), *last))


def flattened(
    a: torch.Tensor, bs: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor] = ()
) -> tuple[torch.Tensor, list[torch.Tensor], list[torch.Tensor]]:
    """The operands, all matrices or all batches, and inputs that broadcast to their product.

    Like `torch.matmul`, it copies a tensor whose batch dimensions no one stride can walk.
    """
    if bs[0].dim() == 1:
        bs, inputs = [b.unsqueeze(1) for b in bs], [given.unsqueeze(-1) for given in inputs]
    if a.dim() == 1:
        a, inputs = a.unsqueeze(0), [t.unsqueeze(-2) if t.dim() else t for t in inputs]
    if a.dim() == 2 and bs[0].dim() == 2:
        return a, list(bs), list(inputs)
    rows = tuple(a.shape[:-1])
    same_in_all_rows = [math.prod(given.shape[:-1]) == 1 for given in inputs]
    pairs = list(zip(inputs, same_in_all_rows, strict=True))
    if bs[0].dim() == 2 and all(same or tuple(t.shape[:-1]) == rows for t, same in pairs):
        inputs = [reshaped(t, t.shape[-1:]) if same else merged(t, rows, 1) for t, same in pairs]
        return merged(a, rows, 1), list(bs), inputs
    batch = _batch_shape(a, bs[0]) or []
    inputs = [given if given.dim() <= 2 else merged(given, batch, 2) for given in inputs]
    return merged(a, batch, 2), [merged(b, batch, 2) for b in bs], inputs
