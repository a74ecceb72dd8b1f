"""`tlx.ops.quantized_matmul`: argument checks, autograd, and the `torch.library` ops."""

from __future__ import annotations

import functools
from typing import Any

import torch

from tlx.ops._gemm.dense.op import _matmul
from tlx.ops._gemm.quantized.plan import PER_BYTE, plan_dequantize, plan_quantized_matmul
from tlx.ops._runtime import checks, transforms
from tlx.ops._runtime.launch import Launcher
from tlx.ops._runtime.plan import without_padding
from tlx.ops._runtime.replay import replayed

_OP = "quantized_matmul"
_GROUP_GRANULE = 32  # Half as many bytes are the shortest row that TMA copies.
launch_quantized_matmul = Launcher(_OP, wgmma=plan_quantized_matmul)
_launch_dequantize = Launcher("_dequantize", wgmma=plan_dequantize)


def _run(a: torch.Tensor, weight: torch.Tensor, scales: Any, zeros: Any, bias: Any) -> torch.Tensor:
    m, n = a.shape[0], weight.shape[0]
    if not a.numel() or not n:
        return a.new_zeros(m, n) if bias is None else a.new_zeros(m, n).add_(bias)
    return without_padding(launch_quantized_matmul(a, weight, scales, zeros, bias), n)


def _empty_result(a: torch.Tensor, weight: torch.Tensor, *_: Any) -> torch.Tensor:
    return a.new_empty(a.shape[0], weight.shape[0])


def _empty_weight(weight: torch.Tensor, scales: torch.Tensor, *_: Any) -> torch.Tensor:
    return scales.new_empty(weight.shape[0], weight.shape[1] * PER_BYTE[weight.dtype])


def _run_dequantize(*weights: Any) -> torch.Tensor:
    out = _empty_weight(*weights)
    if out.numel():
        _launch_dequantize(out, *weights)
    return out


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs[1:4])


def _backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    """The weight is dequantized for the moment, as the sum now runs across its rows."""
    wants_a, wants_bias = ctx.needs_input_grad[0], ctx.needs_input_grad[4]
    grad_a = None
    if wants_a:
        grad_a = _matmul(grad, _dequantize(*ctx.saved_tensors), None, None, False)[0]
    return grad_a, None, None, None, grad.sum(0) if wants_bias else None


_WEIGHTS = "Tensor weight, Tensor scales, Tensor? zeros"
_dequantize = transforms.define_op(
    f"_dequantize({_WEIGHTS}) -> Tensor", _run_dequantize, _empty_weight
)
_quantized_matmul = transforms.define_op(
    f"{_OP}(Tensor a, {_WEIGHTS}, Tensor? bias) -> Tensor",
    _run,
    _empty_result,
    transforms.Gradients(("a", "bias"), _save, _backward),
)


def _check_shapes(
    a: torch.Tensor, weight: torch.Tensor, scales: torch.Tensor, zeros: torch.Tensor | None
) -> None:
    refuse = functools.partial(checks.shape_error, _OP, a=a, weight=weight, scales=scales)
    per_byte = PER_BYTE[weight.dtype]
    if a.dim() != 2 or weight.dim() != 2 or a.shape[1] != weight.shape[1] * per_byte:
        depth = "K" if per_byte == 1 else "K / 2"
        raise refuse(f"a must be [M, K], and a weight in {weight.dtype} [N, {depth}]")
    if scales.dim() not in (1, 2) or scales.shape[0] != weight.shape[0]:
        raise refuse("scales must be [N] or [N, groups]")
    groups = scales.shape[1] if scales.dim() == 2 else 1
    if groups != 1 and a.shape[1] and (not groups or a.shape[1] % (groups * _GROUP_GRANULE)):
        raise refuse(f"the groups must share K equally, in multiples of {_GROUP_GRANULE}")
    if zeros is not None and zeros.shape != scales.shape:
        raise refuse(f"zeros is {list(zeros.shape)}, but must have the shape of scales")


@replayed
def quantized_matmul(
    a: torch.Tensor,
    weight: torch.Tensor,
    scales: torch.Tensor,
    zeros: torch.Tensor | None = None,
    *,
    bias: torch.Tensor | None = None,
) -> torch.Tensor:
    """a @ ((weight - zeros) · scales)ᵀ + bias: a linear layer whose weight stays quantized.

    `a` and `bias` get gradients.

    Args:
        a: [M, K], fp16 or bf16.
        weight: int8 [N, K]; or for int4, uint8 [N, K / 2], where each byte holds two values from
            0 to 15, the earlier in its low half.
        scales: In `a`'s type. [N], or [N, groups] for equal groups of a multiple of 32 along K.
        zeros: The weight that stands for 0, in `weight`'s type and the shape of `scales`, one to
            a byte. Defaults to 0 for int8 and 8 for int4.
        bias: [N], in `a`'s type.
    """
    a, scales, bias = transforms.autocast(a, scales, bias)
    checks.check_tensors(_OP, checks.HALF_TYPES, a=a, scales=scales)
    checks.check_companions(_OP, PER_BYTE, a.device, weight=weight)
    if zeros is not None:
        checks.check_companions(_OP, [weight.dtype], a.device, zeros=zeros)
    _check_shapes(a, weight, scales, zeros)
    checks.check_bias(_OP, bias, weight.shape[0], a.dtype, a.device)
    transforms.refuse_gradients(_OP, scales=scales)
    if scales.dim() == 1:
        scales, zeros = scales.unsqueeze(1), None if zeros is None else zeros.unsqueeze(1)
    return _quantized_matmul(a, weight, scales, zeros, bias)
