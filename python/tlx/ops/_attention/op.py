"""`tlx.ops.attention` and `attention_varlen`: argument checks, and the `torch.library` ops."""

from __future__ import annotations

import math
from typing import Any

import torch

from tlx.ops._attention import amd, blackwell, mma_sync, mods
from tlx.ops._attention.arguments import FP8, MAX_POSITIONS, options_of
from tlx.ops._attention.decode.plan import plan_attention
from tlx.ops._attention.hopper.backward_plan import plan_backward
from tlx.ops._attention.hopper.forward_plan import plan_forward
from tlx.ops._attention.options import SETTINGS, Options, positive_scale
from tlx.ops._attention.portable import plans as portable
from tlx.ops._runtime import checks, transforms
from tlx.ops._runtime.launch import Launcher, check_device, planner, target_of
from tlx.ops._runtime.replay import replayed

_AXES = ("batch", "heads", "length", "head_dim")
_MAX_HEAD_DIM = 256
_SAVED = "Tensor q, Tensor k, Tensor v, Tensor out, Tensor lse, Tensor out_grad, Tensor? lse_grad"

_OTHERS = {
    "tcgen05": blackwell.plan_forward,
    "mma_sync": mma_sync.plan_forward,
    "mfma": amd.plan_forward,
    "amdgcn": portable.plan_forward,
}
launch_forward = Launcher("attention", wgmma=plan_attention, **_OTHERS)
launch_varlen = Launcher("attention_varlen", wgmma=plan_forward, **_OTHERS)
launch_backward = Launcher(
    "attention_backward",
    wgmma=plan_backward,
    ptx=portable.plan_backward,
    amdgcn=portable.plan_backward,
)


def _dense_like(tensor: torch.Tensor, dim: int | None = None, dtype: Any = None) -> torch.Tensor:
    """An uninitialized tensor that is [batch, position, head, dim] in memory if `tensor` is."""
    (batch, heads, length), dim = tensor.shape[:3], tensor.shape[3] if dim is None else dim
    if tensor.stride(1) < tensor.stride(2):
        return tensor.new_empty((batch, length, heads, dim), dtype=dtype).transpose(1, 2)
    return tensor.new_empty((batch, heads, length, dim), dtype=dtype)


def _empty_results(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, with_lse: bool, *_: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    out = _dense_like(q, v.shape[3], torch.bfloat16 if q.dtype == FP8 else q.dtype)
    return out, q.new_empty(q.shape[:3] if with_lse else (0,), dtype=torch.float32)


def _check_kernel(q: torch.Tensor) -> None:
    """Require a GPU that has a forward kernel for `q`'s type."""
    check_device("attention", q.device)
    if q.dtype == FP8 and planner("attention", target := target_of(q.device)) is not plan_attention:
        raise TypeError(f"tlx.ops.attention has {FP8} only on Hopper, not on {target}; use bf16")


def _run_forward(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, with_lse: bool, *settings: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    (out, lse), options = _empty_results(q, k, v, with_lse), Options(*settings)
    if not q.numel() or not k.numel():
        if with_lse and options.sinks is not None:
            return out.zero_(), lse.copy_(options.sinks.unsqueeze(1))
        return out.zero_(), lse.fill_(-math.inf)
    if not options.scale > 0:
        raise ValueError(f"torch.ops.tlx.attention needs a positive scale, not {options.scale}")
    _check_kernel(q)
    launch = launch_forward if options.cu_seqlens_q is None else launch_varlen
    launch(q, k, v, out, lse if with_lse else None, *options.pack())
    return out, lse


def _empty_gradients(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *_: Any
) -> tuple[torch.Tensor, ...]:
    return _dense_like(q), _dense_like(k), _dense_like(v)


def _check_gradients(q: torch.Tensor) -> None:
    """Require a GPU and a type that have a backward kernel."""
    check_device("attention", q.device)
    if q.dtype == FP8:
        raise transforms.NoGradientError(f"tlx.ops.attention has no gradients for {FP8}")


def _run_backward(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *others: Any, mask_grad: Any = None
) -> Any:
    options = Options(*others[4:])._replace(attn_mask_grad=mask_grad)
    out, lse, out_grad, lse_grad = others[:4]
    _check_gradients(q)
    if options.mods is not None:
        mods.check_gradient(options.mods)
    grads = _empty_gradients(q, k, v)
    if not q.numel() or not k.numel():
        return tuple(grad.zero_() for grad in grads)
    deterministic = options.is_deterministic()
    launch_backward(q, k, v, out, out_grad, lse, lse_grad, *grads, deterministic, *options.pack())
    return grads


def _empty_biased_gradients(*arguments: Any) -> tuple[torch.Tensor, ...]:
    mask = Options(*arguments[7:]).attn_mask
    return *_empty_gradients(*arguments), mask.new_empty(mask.shape)


def _run_biased_backward(q: torch.Tensor, k: torch.Tensor, *others: Any) -> Any:
    """Also gives the gradient of `attn_mask`."""
    mask = (options := Options(*others[5:])).attn_mask
    rows = (1, 1, 1, 1, *mask.shape)[-4:-1]
    if options.is_deterministic():  # No two additions may then meet.
        rows = q.shape[:3]
    sums = q.new_zeros((*rows, k.shape[2]), dtype=torch.float32)
    grads = _run_backward(q, k, *others, mask_grad=sums)
    return *grads, sums.sum_to_size(mask.shape).to(mask.dtype)


def _sinks_gradient(sinks: Any, out: Any, lse: Any, out_grad: Any, lse_grad: Any) -> torch.Tensor:
    """A sink is a score whose value is zero."""
    products = out * (out_grad.float() if out.dtype == torch.float16 else out_grad)  # For range.
    change = (0 if lse_grad is None else lse_grad) - products.sum(3, dtype=torch.float32)
    terms = (sinks.float()[:, None] - lse).exp() * change
    return terms.masked_fill(lse == -math.inf, 0).sum((0, 2)).to(sinks.dtype)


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
    settings = list(Options(*settings).pack())
    ctx.settings = [None if torch.is_tensor(each) else each for each in settings]
    ctx.save_for_backward(q, k, v, *output, *(t if torch.is_tensor(t) else None for t in settings))
    if not ctx.with_lse:
        ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, out_grad: Any, lse_grad: Any) -> tuple[Any, ...]:
    q, k, v, out, lse, *saved = ctx.saved_tensors
    pairs = zip(ctx.settings, saved, strict=True)
    options = Options.unpack([each if tensor is None else tensor for each, tensor in pairs])
    settings, wanted = options.settings(), Options(*ctx.needs_input_grad[4:-1])
    if not ctx.with_lse:  # Under `vmap`, `attention` cannot see that gradients are wanted.
        lse, lse_grad = _forward(q, k, v, True, *settings)[1], None
    out_grad = torch.zeros_like(out) if out_grad is None else out_grad
    results = out, lse, out_grad, lse_grad
    grads = (_biased_gradients if wanted.attn_mask else _gradients)(q, k, v, *results, *settings)
    of_settings = dict.fromkeys(Options._fields[: len(settings)])
    if wanted.attn_mask:
        of_settings["attn_mask"] = grads[3]
    if wanted.sinks:
        of_settings["sinks"] = _sinks_gradient(options.sinks, *results)
    return *map(_as_reported, grads[:3]), None, *of_settings.values()


_forward = transforms.define_op(
    f"attention(Tensor q, Tensor k, Tensor v, bool with_lse, {SETTINGS}) -> (Tensor, Tensor)",
    _run_forward,
    _empty_results,
    transforms.Gradients(("q", "k", "v", "sinks", "attn_mask"), _save, _backward),
)
_gradients = transforms.define_op(
    f"attention_backward({_SAVED}, {SETTINGS}) -> (Tensor, Tensor, Tensor)",
    _run_backward,
    _empty_gradients,
)
_biased_gradients = transforms.define_op(
    f"biased_attention_backward({_SAVED}, {SETTINGS}) -> (Tensor, Tensor, Tensor, Tensor)",
    _run_biased_backward,
    _empty_biased_gradients,
)


def _check_shapes(
    op: str, axes: tuple[str, ...], q: torch.Tensor, k: torch.Tensor, v: torch.Tensor
) -> None:
    checks.check_tensors(op, (*checks.HALF_TYPES, FP8), q=q, k=k, v=v)
    if q.dim() != len(axes) or k.dim() != len(axes) or k.shape[:-1] != v.shape[:-1]:
        rule = f"each must be [{', '.join(axes)}], with k and v alike but for head_dim"
    elif q.shape[-1] != k.shape[-1] or (axes[0] == "batch" and q.shape[0] != k.shape[0]):
        rule = "q and k must agree in all but heads and length"
    elif not all(0 < dim <= _MAX_HEAD_DIM and dim % 8 == 0 for dim in (q.shape[-1], v.shape[-1])):
        rule = f"head_dim must be a multiple of 8, up to {_MAX_HEAD_DIM}"
    elif q.shape[1] != k.shape[1] and (not k.shape[1] or q.shape[1] % k.shape[1]):
        rule = "q's heads must be a multiple of k's"
    elif max(q.shape[axes.index("length")], k.shape[axes.index("length")]) > MAX_POSITIONS:
        rule = f"length must be at most {MAX_POSITIONS}"
    else:
        return
    raise checks.shape_error(op, rule, q=q, k=k, v=v)


def check_supported(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, trains: bool) -> None:
    """Raise what `attention`, and with `trains` its backward pass, would for these tensors."""
    _check_shapes("attention", _AXES, q, k, v)
    _check_kernel(q)
    if trains:
        _check_gradients(q)


def _either(short: str, first: Any, long: str, second: Any) -> Any:
    if (first is None) == (second is None):
        raise TypeError(f"tlx.ops.attention needs the tensor {long} (or {short}), once")
    return second if first is None else first


def _autocast(*qkv: Any) -> Any:
    return qkv if getattr(qkv[0], "dtype", None) == FP8 else transforms.autocast(*qkv)


def _attend(
    op: str, qkv: Any, offsets: Any, return_lse: bool, scale: Any, **features: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    q, k, v = qkv
    q, scale = positive_scale(op, q, scale)
    options = options_of(op, q, k, scale, offsets, **features)
    if return_lse and options.activation is not None:
        raise ValueError(f"tlx.ops.{op}: with an activation there is no log-sum-exp to return")
    q = mods.mapped_with(q, options.captured)
    inputs = q, k, v, options.sinks, options.attn_mask
    trains = torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in inputs)
    out, lse = _forward(q, k, v, bool(return_lse) or trains, *options.settings())
    return _as_reported(out), lse


@replayed
def attention(
    q: torch.Tensor | None = None,
    k: torch.Tensor | None = None,
    v: torch.Tensor | None = None,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = True,
    window_size: tuple[int, int] = (-1, -1),
    align: str = "top_left",
    chunk_size: int | None = None,
    softcap: float | None = None,
    sinks: torch.Tensor | None = None,
    alibi_slopes: torch.Tensor | None = None,
    score_mod: Any = None,
    score_grad: Any = None,
    score_args: tuple[Any, ...] = (),
    mask_mod: Any = None,
    mask_args: tuple[Any, ...] = (),
    block_mask: torch.Tensor | None = None,
    block_size: int | tuple[int, int] = (128, 128),
    activation: str | None = None,
    activation_scale: float = 1.0,
    q_descale: torch.Tensor | None = None,
    k_descale: torch.Tensor | None = None,
    v_descale: torch.Tensor | None = None,
    deterministic: bool = False,
    return_lse: bool = False,
    query: torch.Tensor | None = None,
    key: torch.Tensor | None = None,
    value: torch.Tensor | None = None,
) -> Any:
    """softmax(q kᵀ · scale) v, as `torch.nn.functional.scaled_dot_product_attention` computes it.

    Features combine freely, and one that is off costs nothing. Scores pass through `softcap`,
    `alibi_slopes`, `attn_mask` and `score_mod` in that order. A query that sees no key gives zeros.

    Args:
        q: [batch, heads, q_len, head_dim], fp16, bf16 or float8_e4m3fn; `head_dim` is a multiple
            of 8 up to 256. Strided views need no copy while their rows are contiguous and 16-byte
            aligned. FP8 gives a bf16 result, has no gradients, and is for Hopper.
        k, v: [batch, kv_heads, kv_len, head_dim]; `heads` is a multiple of `kv_heads`. `v` may have
            a `head_dim` of its own, which is the result's.
        attn_mask: Broadcasts to [batch, heads, q_len, kv_len]. A boolean one is true where a query
            sees a key. A floating one is added to the scaled scores, and has a gradient.
        dropout_p: The chance that a weight is dropped. It follows `torch.manual_seed`.
        is_causal: A query sees no key after its own position.
        scale: Defaults to 1 / sqrt(head_dim).
        enable_gqa: If false, `kv_heads` must be `heads` or 1.
        window_size: (left, right): position i sees keys i - left to i + right; -1 is no limit.
        align: Query i has position i for "top_left", and i + kv_len - q_len for "bottom_right".
        chunk_size: Position i sees only keys j with i // chunk_size == j // chunk_size.
        softcap: Scores become softcap · tanh(score / softcap).
        sinks: [heads]: a further score in each softmax, whose value is zero. It has a gradient.
        alibi_slopes: [heads] or [batch, heads]: scores lose slope · |position - key|.
        score_mod: A jit function (score, b, h, q_idx, kv_idx, *score_args) that gives new scores.
        score_grad: A jit function (grad, score, b, h, q_idx, kv_idx, *score_args) that gives the
            old scores' gradient from the new ones'. The backward pass of a `score_mod` needs it.
        mask_mod: A jit function (b, h, q_idx, kv_idx, *mask_args), true where a query sees a key.
        score_args, mask_args: Numbers, and tensors, which arrive as pointers to contiguous data.
        block_mask: [batch or 1, heads or 1, query blocks, key blocks]: 0 hides a block, which is
            then not loaded; 1 leaves it to `mask_mod`, if there is one; 2 shows it without asking.
        block_size: The (queries, keys) of those blocks.
        activation: "silu", "relu", "sigmoid" or "identity". In place of the softmax, the weights
            are then activation(score) · activation_scale, and 0 where a key is hidden.
        q_descale, k_descale, v_descale: fp32, broadcastable to [batch, kv_heads]: what FP8 values
            are multiplied by. If that of q times that of k is negative, the result is NaN.
        deterministic: Sum gradients in a fixed order, as `torch.use_deterministic_algorithms` asks.
        return_lse: Also return each query's log-sum-exp of scores: fp32 [batch, heads, q_len].
        query, key, value: SDPA's names for `q`, `k` and `v`.
    """
    q, k = _either("q", q, "query", query), _either("k", k, "key", key)
    qkv = _autocast(q, k, _either("v", v, "value", value))
    _check_shapes("attention", _AXES, *qkv)
    if not enable_gqa and qkv[1].shape[1] not in (1, qkv[0].shape[1]):
        rule = "with enable_gqa=False they must have as many heads"
        raise checks.shape_error("attention", rule, q=qkv[0], k=qkv[1])
    out, lse = _attend(
        *("attention", qkv, (None, None), return_lse, scale),
        attn_mask=attn_mask,
        block_mask=block_mask,
        block_size=block_size,
        dropout_p=dropout_p,
        is_causal=is_causal,
        window_size=window_size,
        align=align,
        chunk_size=chunk_size,
        softcap=softcap,
        sinks=sinks,
        alibi_slopes=alibi_slopes,
        score_mod=score_mod,
        score_grad=score_grad,
        score_args=score_args,
        mask_mod=mask_mod,
        mask_args=mask_args,
        activation=activation,
        activation_scale=activation_scale,
        descales=(q_descale, k_descale, v_descale),
        deterministic=deterministic,
    )
    return (out, lse) if return_lse else out


@replayed
def attention_varlen(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    cu_seqlens_k: torch.Tensor,
    *,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    window_size: tuple[int, int] = (-1, -1),
    align: str = "top_left",
    chunk_size: int | None = None,
    softcap: float | None = None,
    sinks: torch.Tensor | None = None,
    alibi_slopes: torch.Tensor | None = None,
    score_mod: Any = None,
    score_grad: Any = None,
    score_args: tuple[Any, ...] = (),
    mask_mod: Any = None,
    mask_args: tuple[Any, ...] = (),
    activation: str | None = None,
    activation_scale: float = 1.0,
    q_descale: torch.Tensor | None = None,
    k_descale: torch.Tensor | None = None,
    v_descale: torch.Tensor | None = None,
    deterministic: bool = False,
    return_lse: bool = False,
) -> Any:
    """`attention` on each sequence of a packed batch. Sequences may be empty.

    No sequence's values affect another's results. Rows that belong to none give zeros. Positions
    and indices count within a sequence, whose number takes the place of the batch entry's.

    Args:
        q: [total_q, heads, head_dim].
        k, v: [total_k, kv_heads, head_dim].
        cu_seqlens_q, cu_seqlens_k: int32 [sequences + 1] on q's device: where each sequence
            starts, rising, and then where the last ends. They are not read on the host.
        return_lse: Also return the log-sum-exps, as fp32 [heads, total_q].
    """
    op = "attention_varlen"
    q, k, v = _autocast(q, k, v)
    _check_shapes(op, ("length", "heads", "head_dim"), q, k, v)
    named = {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    checks.check_companions(op, [torch.int32], q.device, **named)
    checks.check_offsets(op, "sequences", bool(q.numel() or k.numel()), **named)
    qkv = tuple(tensor.unsqueeze(0).transpose(1, 2) for tensor in (q, k, v))
    offsets = cu_seqlens_q.contiguous(), cu_seqlens_k.contiguous()
    out, lse = _attend(
        *(op, qkv, offsets, return_lse, scale),
        dropout_p=dropout_p,
        is_causal=is_causal,
        window_size=window_size,
        align=align,
        chunk_size=chunk_size,
        softcap=softcap,
        sinks=sinks,
        alibi_slopes=alibi_slopes,
        score_mod=score_mod,
        score_grad=score_grad,
        score_args=score_args,
        mask_mod=mask_mod,
        mask_args=mask_args,
        activation=activation,
        activation_scale=activation_scale,
        descales=(q_descale, k_descale, v_descale),
        deterministic=deterministic,
    )
    out = out.transpose(1, 2).squeeze(0)
    return (out, lse.squeeze(0)) if return_lse else out
