"""`tlx.ops.grouped_matmul`: argument checks, autograd, and the `torch.library` ops."""

from __future__ import annotations

import functools
from typing import Any

import torch

from tlx.ops._gemm.dense.op import _matmul
from tlx.ops._gemm.grouped import blackwell, experts, hopper
from tlx.ops._gemm.groups import MAX_EXTENT, MAX_GROUPS
from tlx.ops._gemm.scaled.op import FP8_TYPES, check_operands, count_blocks
from tlx.ops._runtime import checks, transforms
from tlx.ops._runtime.launch import Launcher
from tlx.ops._runtime.plan import without_padding
from tlx.ops._runtime.replay import replayed

_OP = "grouped_matmul"
launch_grouped_matmul = Launcher(
    _OP, wgmma=hopper.plan_grouped_matmul, tcgen05=blackwell.plan_grouped_matmul
)
launch_scaled_grouped_matmul = Launcher(f"scaled_{_OP}", wgmma=hopper.plan_scaled_grouped_matmul)


def _empty_result(a: torch.Tensor, b: torch.Tensor, offs: torch.Tensor, *fp8: Any) -> torch.Tensor:
    return a.new_empty(hopper.result_shape(a, b, offs), dtype=fp8[2] if fp8 else a.dtype)


def _run(a: torch.Tensor, b: torch.Tensor, offs: torch.Tensor, *fp8: Any) -> torch.Tensor:
    """`fp8` are the further arguments of the scaled op."""
    if not a.numel() or not b.numel() or not offs.numel():
        return _empty_result(a, b, offs, *fp8).zero_()
    launch = launch_scaled_grouped_matmul if fp8 else launch_grouped_matmul
    return without_padding(launch(a, b, offs, *fp8), b.shape[-1])


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    (a, b, offs), (wants_a, wants_b) = ctx.saved_tensors, ctx.needs_input_grad[:2]
    grad_a = grad_b = None
    if wants_a and b.dim() == 3:
        grad_a = _grouped_matmul(grad, b.mT, offs)
    elif wants_a:
        grad_a = _grouped_matmul(b, grad.mT, offs).T
    if wants_b and b.dim() == 3 and b.stride(1) == 1:  # It lies as `b` does, which spares a copy.
        grad_b = _grouped_matmul(grad.T, a, offs).mT
    elif wants_b:
        grad_b = _grouped_matmul(a.T, grad, offs)
    return grad_a, grad_b


_OPERANDS = "Tensor a, Tensor b, Tensor offs"
_grouped_matmul = transforms.define_op(
    f"{_OP}({_OPERANDS}) -> Tensor",
    _run,
    _empty_result,
    transforms.Gradients(("a", "b"), _save, _backward),
)
_scaled_grouped_matmul = transforms.define_op(
    f"scaled_{_OP}({_OPERANDS}, Tensor scale_a, Tensor scale_b, ScalarType out_dtype, "
    "bool use_fast_accum) -> Tensor",
    _run,
    _empty_result,
)


def _count_groups(a: torch.Tensor, b: torch.Tensor, offs: Any) -> int:
    """Require operands and offsets that fit each other."""
    refuse = functools.partial(checks.shape_error, _OP, a=a, b=b)
    if a.dim() not in (2, 3) or b.dim() not in (2, 3) or a.shape[-1] != b.shape[-2]:
        raise refuse("they must be [M, K] or [G, M, K], and [K, N] or [G, K, N]")
    if max(*a.shape, *b.shape) > MAX_EXTENT:
        raise refuse(f"no size may exceed {MAX_EXTENT}")
    counts = [operand.shape[0] for operand in (a, b) if operand.dim() == 3]
    if len(counts) == 2:
        if offs is not None or counts[0] != counts[1]:
            raise refuse("two batches must have the same number of groups, and take no offs")
        return counts[0]
    checks.check_companions(_OP, [torch.int32], a.device, offs=offs)
    if offs.dim() != 1 or (counts and counts[0] != offs.shape[0]):
        raise refuse("offs must be [G], with the end of each group", offs=offs)
    if offs.shape[0] > MAX_GROUPS:
        raise refuse(f"there may be at most {MAX_GROUPS} groups", offs=offs)
    return offs.shape[0]


def _check_scales(
    a: torch.Tensor, b: torch.Tensor, groups: int, scale_a: torch.Tensor, scale_b: torch.Tensor
) -> None:
    (m, k), n = a.shape[-2:], b.shape[-1]
    forms = {"row-wise": ((*a.shape[:-2], m), (*b.shape[:-2], n))}
    if a.dim() == b.dim() == 2:
        forms["row-wise"] = (groups * m,), (groups * n,)
    elif b.dim() == 3:
        depth = count_blocks(k)
        forms["block"] = (*a.shape[:-1], depth), (groups, depth, count_blocks(n))
    if not any(scale_a.shape == left and scale_b.shape == right for left, right in forms.values()):
        rules = [f"{list(x)} and {list(y)} for {kind} scales" for kind, (x, y) in forms.items()]
        raise checks.shape_error(
            _OP, f"use {', or '.join(rules)}", scale_a=scale_a, scale_b=scale_b
        )


def _scaled(
    a: torch.Tensor, b: torch.Tensor, offs: Any, scale_a: Any, scale_b: Any, *settings: Any
) -> torch.Tensor:
    check_operands(_OP, a, b, scale_a, scale_b, settings[0])
    groups = _count_groups(a, b, offs)
    _check_scales(a, b, groups, scale_a, scale_b)
    transforms.refuse_gradients(_OP, a=a, b=b, scale_a=scale_a, scale_b=scale_b)
    if a.dim() == 2:
        return _scaled_grouped_matmul(a, b, offs, scale_a, scale_b, *settings)
    if b.dim() == 2:
        return _scaled_grouped_matmul(b.T, a.mT, offs, scale_b, scale_a, *settings).T
    offs = torch.arange(1, groups + 1, dtype=torch.int32, device=a.device) * a.shape[1]
    rows, row_scales = a.flatten(0, 1), scale_a.flatten(0, 1)
    _count_groups(rows, b, offs)
    out = _scaled_grouped_matmul(rows, b, offs, row_scales, scale_b, *settings)
    return out.view(groups, a.shape[1], b.shape[2])


@replayed
def grouped_matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    offs: torch.Tensor | None = None,
    *,
    scale_a: torch.Tensor | None = None,
    scale_b: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> torch.Tensor:
    """A product for each of G groups, as `torch._grouped_mm` and `_scaled_grouped_mm` compute it.

    In fp16 and bf16 it has gradients.

    Args:
        a, b: fp16 or bf16; or FP8, with scales. Their ranks decide what `offs` cuts:
            [M, K] and [G, K, N] give [M, N], with M cut; [M, K] and [K, N] give [G, M, N], with K
            cut; [G, M, K] and [K, N] give [M, N], column-major, with N cut; and two batches give
            [G, M, N].
        offs: int32 [G], on the operands' device: where each group ends. None for two batches.
            Rows or columns of the result past the last group are 0.
        scale_a, scale_b: fp32, with a value for each row of `a` and each column of `b`; if K is
            cut, [G · M] and [G · N]. With a batch `b` they may instead be by blocks, as in
            `scaled_matmul`.
        out_dtype: For FP8: bf16, which is the default, fp16 or fp32.
        use_fast_accum: For FP8, as in `scaled_matmul`.
    """
    if scale_a is not None or scale_b is not None or getattr(a, "dtype", None) in FP8_TYPES:
        settings = out_dtype or torch.bfloat16, bool(use_fast_accum)
        return _scaled(a, b, offs, scale_a, scale_b, *settings)
    a, b = transforms.autocast(a, b)
    checks.check_tensors(_OP, checks.HALF_TYPES, a=a, b=b)
    if out_dtype not in (None, a.dtype):
        raise TypeError(f"tlx.ops.{_OP}: out_dtype is {out_dtype}; use None or {a.dtype}")
    _count_groups(a, b, offs)
    if a.dim() == 2:
        return (experts.by_experts if experts.are_sharded(b) else _grouped_matmul)(a, b, offs)
    if b.dim() == 2:
        return _grouped_matmul(b.T, a.mT, offs).T
    return _matmul(a, b, None, None, False)[0]
