"""`grouped_matmul` of a DTensor whose experts are spread over the ranks.

A rank's share of `offs` does not say where its first group starts, so this op is told that too.
"""

from __future__ import annotations

from typing import Any

import torch

from tlx.ops._runtime import transforms


def _empty_result(
    a: torch.Tensor, b: torch.Tensor, starts: torch.Tensor, ends: torch.Tensor
) -> Any:
    return a.new_empty((*ends.shape[: 3 - b.dim()], a.shape[0], b.shape[-1]))


def _run(a: torch.Tensor, b: torch.Tensor, starts: torch.Tensor, ends: torch.Tensor) -> Any:
    """Rotates what the offsets cut, so that the first group starts at 0."""
    if not ends.numel() or not a.numel():
        return _empty_result(a, b, starts, ends).zero_()
    length = a.shape[3 - b.dim()]
    start, at = starts[0].clamp(0, length), torch.arange(length, device=a.device)
    offs, rotated = ends.clamp(max=length) - start, (at + start) % length
    if b.dim() == 2:
        return torch.ops.tlx.grouped_matmul(a.T[rotated].T, b[rotated], offs)
    return torch.ops.tlx.grouped_matmul(a[rotated], b, offs)[(at - start) % length]


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    (a, b, *offsets), (wants_a, wants_b) = ctx.saved_tensors, ctx.needs_input_grad[:2]
    product = grouped_matmul_between
    if b.dim() == 3:
        grad_a = product(grad, b.mT, *offsets) if wants_a else None
    else:
        grad_a = product(b, grad.mT, *offsets).T if wants_a else None
    return grad_a, product(a.T, grad, *offsets) if wants_b else None


grouped_matmul_between = transforms.define_op(
    "_grouped_matmul_between(Tensor a, Tensor b, Tensor starts, Tensor ends) -> Tensor",
    _run,
    _empty_result,
    transforms.Gradients(("a", "b"), _save, _backward),
)


def are_sharded(b: Any) -> bool:
    """Whether `b` is a DTensor that is split by experts."""
    return hasattr(b, "placements") and b.dim() == 3 and any(p.is_shard(0) for p in b.placements)


def by_experts(a: torch.Tensor, b: Any, offs: Any) -> torch.Tensor:
    """`grouped_matmul`, with each rank computing the rows of its own experts."""
    from torch.distributed.tensor import Replicate

    whole = offs.redistribute(placements=[Replicate()] * len(b.placements))
    starts = torch.cat([whole[:1] * 0, whole[:-1]])
    split = [each if each.is_shard(0) else Replicate() for each in b.placements]
    return grouped_matmul_between(
        a, b, *(t.redistribute(placements=split) for t in (starts, whole))
    )
