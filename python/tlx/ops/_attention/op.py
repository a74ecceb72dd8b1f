"""`tlx.ops.attention` and `attention_varlen`: argument checks, and the `torch.library` ops."""

from __future__ import annotations

import math
from typing import Any

import torch

from tlx.ops._attention import amd, blackwell
from tlx.ops._attention.hopper.backward_plan import plan_backward
from tlx.ops._attention.hopper.forward_plan import plan_forward
from tlx.ops._attention.options import Options, positive_scale
from tlx.ops._runtime import checks, transforms
from tlx.ops._runtime.launch import Launcher, check_device, planner, target_of
from tlx.ops._runtime.replay import replayed

_AXES = ("batch", "heads", "length", "head_dim")
_HEAD_DIMS = (64, 128, 256)
_BACKWARD_HEAD_DIMS = (64, 128)
_MAX_POSITIONS = 2**29  # A position plus a window stays far inside 32 bits.
_SETTINGS = "float scale, int? left, int? right, Tensor? q_offsets, Tensor? k_offsets"

launch_forward = Launcher(
    "attention", wgmma=plan_forward, tcgen05=blackwell.plan_forward, mfma=amd.plan_forward
)
launch_varlen = Launcher("attention_varlen", wgmma=plan_forward)
launch_backward = Launcher("attention_backward", wgmma=plan_backward)


def _dense_like(tensor: torch.Tensor) -> torch.Tensor:
    """An uninitialized tensor that is [batch, position, head, dim] in memory if `tensor` is."""
    batch, heads, length, dim = tensor.shape
    if tensor.stride(1) < tensor.stride(2):
        return tensor.new_empty((batch, length, heads, dim)).transpose(1, 2)
    return tensor.new_empty(tensor.shape)


def _empty_results(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, with_lse: bool, *_: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    return _dense_like(q), q.new_empty(q.shape[:3] if with_lse else (0,), dtype=torch.float32)


def _run_forward(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, with_lse: bool, *settings: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    (out, lse), options = _empty_results(q, k, v, with_lse), Options(*settings)
    if not q.numel() or not k.numel():
        return out.zero_(), lse.fill_(-math.inf)
    if not options.scale > 0:
        raise ValueError(f"torch.ops.tlx.attention needs a positive scale, not {options.scale}")
    launch = launch_forward if options.cu_seqlens_q is None else launch_varlen
    launch(q, k, v, out, lse if with_lse else None, *settings)
    return out, lse


def _empty_gradients(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *_: Any
) -> tuple[torch.Tensor, ...]:
    return _dense_like(q), _dense_like(k), _dense_like(v)


def _check_gradients(q: torch.Tensor) -> None:
    """Require a GPU and a head dim that have a backward kernel."""
    check_device("attention", q.device)
    if not planner("attention_backward", target := target_of(q.device)):
        raise transforms.NoGradientError(
            f"tlx.ops.attention has no gradients on {target}, only on Hopper"
        )
    if q.shape[3] not in _BACKWARD_HEAD_DIMS:
        raise transforms.NoGradientError(
            f"tlx.ops.attention has gradients for head_dim 64 and 128, not {q.shape[3]}"
        )


def _run_backward(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *others: Any) -> Any:
    out, lse, out_grad, lse_grad, *settings = others
    _check_gradients(q)
    grads = _empty_gradients(q, k, v)
    if not q.numel() or not k.numel():
        return tuple(grad.zero_() for grad in grads)
    deterministic = torch.are_deterministic_algorithms_enabled()
    launch_backward(q, k, v, out, out_grad, lse, lse_grad, *grads, deterministic, *settings)
    return grads


def _as_reported(result: torch.Tensor) -> torch.Tensor:
    """`result`, or a copy if it is a DTensor whose shard does not lie as its strides say.

    DTensor infers those from the operands' strides, which a redistribution does not keep.
    """
    if not hasattr(result, "device_mesh"):
        return result
    shard = result.to_local()
    agrees = (shard.stride(1) < shard.stride(2)) == (result.stride(1) < result.stride(2))
    if agrees or shard.shape[1] == 1 or shard.shape[2] == 1:
        return result
    return result.clone(memory_format=torch.contiguous_format)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
    q, k, v, ctx.with_lse, *settings = inputs
    ctx.settings = [None if torch.is_tensor(each) else each for each in settings]
    ctx.save_for_backward(q, k, v, *output, *(t if torch.is_tensor(t) else None for t in settings))
    if not ctx.with_lse:
        ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, out_grad: Any, lse_grad: Any) -> tuple[torch.Tensor, ...]:
    q, k, v, out, lse, *saved = ctx.saved_tensors
    settings = [each if t is None else t for each, t in zip(ctx.settings, saved, strict=True)]
    if not ctx.with_lse:  # Under `vmap`, `attention` cannot see that gradients are wanted.
        lse, lse_grad = _forward(q, k, v, True, *settings)[1], None
    out_grad = torch.zeros_like(out) if out_grad is None else out_grad
    return tuple(map(_as_reported, _gradients(q, k, v, out, lse, out_grad, lse_grad, *settings)))


_forward = transforms.define_op(
    f"attention(Tensor q, Tensor k, Tensor v, bool with_lse, {_SETTINGS}) -> (Tensor, Tensor)",
    _run_forward,
    _empty_results,
    transforms.Gradients(("q", "k", "v"), _save, _backward),
)
_gradients = transforms.define_op(
    "attention_backward(Tensor q, Tensor k, Tensor v, Tensor out, Tensor lse, Tensor out_grad, "
    f"Tensor? lse_grad, {_SETTINGS}) -> (Tensor, Tensor, Tensor)",
    _run_backward,
    _empty_gradients,
)


def _check_shapes(
    op: str, axes: tuple[str, ...], q: torch.Tensor, k: torch.Tensor, v: torch.Tensor
) -> None:
    checks.check_tensors(op, checks.HALF_TYPES, q=q, k=k, v=v)
    if q.dim() != len(axes) or k.dim() != len(axes) or k.shape != v.shape:
        rule = f"each must be [{', '.join(axes)}], with k and v alike"
    elif q.shape[-1] != k.shape[-1] or (axes[0] == "batch" and q.shape[0] != k.shape[0]):
        rule = "they must agree in all but heads and length"
    elif q.shape[-1] not in _HEAD_DIMS:
        rule = f"head_dim must be one of {_HEAD_DIMS}"
    elif q.shape[1] != k.shape[1] and (not k.shape[1] or q.shape[1] % k.shape[1]):
        rule = "q's heads must be a multiple of k's"
    elif max(q.shape[axes.index("length")], k.shape[axes.index("length")]) > _MAX_POSITIONS:
        rule = f"length must be at most {_MAX_POSITIONS}"
    else:
        return
    raise checks.shape_error(op, rule, q=q, k=k, v=v)


def check_supported(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, trains: bool) -> None:
    """Raise what `attention`, and with `trains` its backward pass, would for these tensors."""
    _check_shapes("attention", _AXES, q, k, v)
    check_device("attention", q.device)
    if planner("attention", target_of(q.device)) is blackwell.plan_forward:
        blackwell.check_head_dim(q.shape[3])
    if trains:
        _check_gradients(q)


def _band(op: str, is_causal: bool, window_size: Any) -> tuple[int | None, int | None]:
    """How many keys a query sees before and after its own position; None is all."""
    pair = isinstance(window_size, (tuple, list)) and len(window_size) == 2
    if not pair or not all(isinstance(side, int) and side >= -1 for side in window_size):
        raise ValueError(
            f"tlx.ops.{op}: window_size is {window_size!r}; it must be (left, right), "
            "each a number of keys or -1 for all"
        )
    left, right = (side if 0 <= side < _MAX_POSITIONS else None for side in window_size)
    return left, 0 if is_causal else right


def _attend(
    op: str, qkv: tuple[torch.Tensor, ...], return_lse: bool, scale: float | None, *settings: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    """`settings` are those of the schema that follow the scale."""
    q, k, v = qkv
    q, scale = positive_scale(op, q, scale)
    trains = torch.is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad)
    out, lse = _forward(q, k, v, bool(return_lse) or trains, scale, *settings)
    return _as_reported(out), lse


@replayed
def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    window_size: tuple[int, int] = (-1, -1),
    return_lse: bool = False,
) -> Any:
    """softmax(q kᵀ · scale) v, as `torch.nn.functional.scaled_dot_product_attention` computes it.

    Gradients exist for head_dim 64 and 128. A query that sees no key gives zeros.

    Args:
        q: [batch, heads, q_len, head_dim], fp16 or bf16, with head_dim 64, 128 or 256. Strided
            views need no copy while their rows are contiguous and 16-byte aligned.
        k, v: [batch, kv_heads, kv_len, head_dim]; `heads` is a multiple of `kv_heads`.
        is_causal: Query i sees no key after key i.
        scale: Defaults to 1 / sqrt(head_dim).
        window_size: (left, right): query i sees keys i - left to i + right; -1 is no limit.
        return_lse: Also return each query's log-sum-exp of scores: fp32 [batch, heads, q_len].
    """
    q, k, v = transforms.autocast(q, k, v)
    _check_shapes("attention", _AXES, q, k, v)
    band = _band("attention", is_causal, window_size)
    out, lse = _attend("attention", (q, k, v), return_lse, scale, *band, None, None)
    return (out, lse) if return_lse else out


@replayed
def attention_varlen(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    cu_seqlens_k: torch.Tensor,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    window_size: tuple[int, int] = (-1, -1),
    return_lse: bool = False,
) -> Any:
    """`attention` on each sequence of a packed batch. Sequences may be empty.

    No sequence's values affect another's results. Rows that belong to none give zeros.

    Args:
        q: [total_q, heads, head_dim].
        k, v: [total_k, kv_heads, head_dim].
        cu_seqlens_q, cu_seqlens_k: int32 [sequences + 1] on q's device: where each sequence
            starts, rising, and then where the last ends. They are not read on the host.
        return_lse: Also return the log-sum-exps, as fp32 [heads, total_q].
    """
    op = "attention_varlen"
    q, k, v = transforms.autocast(q, k, v)
    _check_shapes(op, ("length", "heads", "head_dim"), q, k, v)
    named = {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    checks.check_companions(op, [torch.int32], q.device, **named)
    checks.check_offsets(op, "sequences", bool(q.numel() or k.numel()), **named)
    qkv = tuple(tensor.unsqueeze(0).transpose(1, 2) for tensor in (q, k, v))
    offsets = cu_seqlens_q.contiguous(), cu_seqlens_k.contiguous()
    out, lse = _attend(op, qkv, return_lse, scale, *_band(op, is_causal, window_size), *offsets)
    out = out.transpose(1, 2).squeeze(0)
    return (out, lse.squeeze(0)) if return_lse else out
