"""`tlx.ops.rope`: argument checks, the launch, and autograd."""

from __future__ import annotations

import functools
from typing import Any

import torch
import triton

from tlx.ops._rope.kernel import rope_kernel
from tlx.ops._runtime import checks, transforms
from tlx.ops._runtime.launch import Launcher
from tlx.ops._runtime.plan import Plan, TensorSpec
from tlx.ops._runtime.replay import replayed

_OP = "rope"
_TYPES = (*checks.HALF_TYPES, torch.float32)
_LOAD_BYTES = 128 * 16  # One widest load by each thread of four warps.
_HEADS = 2  # Enough to make the angles a small share of the loads.
_MAX_DIMS = 1024


def _plan(plan: Plan, out: TensorSpec, x: TensorSpec, *others: Any) -> None:
    """A CTA takes as many tokens as give each thread one load from either half of a head."""
    (batch, heads, length, dim), (cos, sin, positions, interleaved, inverse) = x.shape, others
    half = triton.next_power_of_2(dim) // 2 * x.dtype.itemsize
    cta_tokens, cta_heads = max(1, _LOAD_BYTES // half), min(_HEADS, heads)
    ctas = triton.cdiv(batch * length, cta_tokens) * triton.cdiv(heads, cta_heads)
    checks.check_counts(_OP, tokens=batch * length, tiles=ctas, positions=cos.shape[0])
    x, position_strides = x if x.strides[3] == 1 else plan.contiguous(x), (0, 0)
    if positions is not None:
        per_batch = len(positions.shape) == 2 and positions.shape[0] > 1
        position_strides = positions.strides[0] if per_batch else 0, positions.strides[-1]
    plan.launch(
        rope_kernel,
        (ctas,),
        *(x, out, plan.contiguous(cos), plan.contiguous(sin), positions),
        *(x.strides, out.strides, position_strides, batch * length, length, heads, cos.shape[0]),
        PAIRS=cos.shape[1],
        DIM=dim,
        INTERLEAVED=interleaved,
        INVERSE=inverse,
        TOKENS=cta_tokens,
        HEADS=cta_heads,
    )


launch_rope = Launcher(_OP, ptx=_plan, amdgcn=_plan)


def _empty_result(x: torch.Tensor, *_: Any) -> torch.Tensor:
    """In `x`'s order of dimensions, if that has the features last, as the kernel stores them."""
    out = torch.empty_like(x)
    return out if out.stride(3) == 1 else x.new_empty(x.shape)


def _run(x: torch.Tensor, *others: Any) -> torch.Tensor:
    out = _empty_result(x)
    if x.numel():
        launch_rope(out, x, *others)
    return out


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    _, *angles, ctx.interleaved, ctx.inverse = inputs
    ctx.save_for_backward(*angles)


def _backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    """A rotation's transpose turns the other way."""
    return (_rope(grad, *ctx.saved_tensors, ctx.interleaved, not ctx.inverse),)


_rope = transforms.define_op(
    f"{_OP}(Tensor x, Tensor cos, Tensor sin, Tensor? positions, bool interleaved, bool inverse) "
    "-> Tensor",
    _run,
    _empty_result,
    transforms.Gradients(("x",), _save, _backward),
)


def _check_shapes(
    x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, positions: torch.Tensor | None
) -> None:
    refuse = functools.partial(checks.shape_error, _OP, x=x, cos=cos, sin=sin)
    if x.dim() != 4 or x.shape[3] > _MAX_DIMS:
        raise refuse(f"x must be [batch, heads, length, head_dim], head_dim up to {_MAX_DIMS}")
    batch, _, length, dim = x.shape
    if cos.dim() != 2 or cos.shape != sin.shape or not 1 <= cos.shape[1] <= dim // 2:
        raise refuse(f"cos and sin must both be [positions, pairs], with 1 to {dim // 2} pairs")
    if positions is None:
        if cos.shape[0] < length:
            raise refuse(f"cos and sin need a row for each of {length} positions")
    elif positions.shape not in ((length,), (1, length), (batch, length)):
        raise refuse(f"positions is {list(positions.shape)}, not [{length}] or [{batch}, {length}]")


@replayed
def rope(
    x: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    positions: torch.Tensor | None = None,
    *,
    interleaved: bool = False,
) -> torch.Tensor:
    """Rotary position embedding: pair (a, b) becomes (a·cos - b·sin, b·cos + a·sin), in fp32.

    Args:
        x: [batch, heads, length, head_dim], fp16, bf16 or fp32, and possibly a strided view.
        cos, sin: [positions, pairs], fp32 or of `x`'s type. They get no gradient. Features from
            `2 * pairs` on are left as they are.
        positions: Each token's row of `cos` and `sin`: int32 or int64, [length] or
            [batch, length]. Defaults to 0, 1, 2, ... A position that has no row gives NaN.
        interleaved: Pair feature 2i with 2i + 1 (GPT-J), not i with i + pairs (GPT-NeoX, Llama).
    """
    checks.check_tensors(_OP, _TYPES, x=x)
    checks.check_companions(_OP, {torch.float32, x.dtype}, x.device, cos=cos, sin=sin)
    if positions is not None:
        checks.check_companions(_OP, (torch.int32, torch.int64), x.device, positions=positions)
    _check_shapes(x, cos, sin, positions)
    transforms.refuse_gradients(_OP, cos=cos, sin=sin)
    return _rope(x, cos, sin, positions, bool(interleaved), False)
