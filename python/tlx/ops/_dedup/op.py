"""`tlx.ops.dedup_cross_attention`: argument checks, the choice of tiles, launches and autograd."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from tlx.ops._attention.options import positive_scale
from tlx.ops._dedup.hopper import candidates_kernel, history_kernel, own_keys_kernel
from tlx.ops._runtime import checks, registers, transforms
from tlx.ops._runtime.launch import Launcher
from tlx.ops._runtime.plan import Plan, TensorSpec
from tlx.ops._runtime.registers import DOTS_COPY_REGISTERS
from tlx.ops._runtime.replay import replayed
from tlx.ops._runtime.tiles import ROWS

_OP = "dedup_cross_attention"
_HEAD_DIMS = (32, 64, 128)
_RESIDENT_KEYS = 256  # As many as fit in shared memory at head dim 128, or twice at 64.
_MAX_TILES = 16  # Per CTA. By then, starting it and loading a history are a small share.
_WAVES = 3  # Of CTAs, at least, so that the GPU can even out users of different sizes.


class Config(NamedTuple):
    """The choices of the kernel over candidates."""

    consumers: int
    block_n: int
    stages: int
    residents: int  # CTAs per multiprocessor.
    chunk: int  # Candidates that share one load of their history, at most.
    span: int  # Chunks per CTA.


def _backward_block(q: TensorSpec) -> int:
    """How many rows a backward step takes: what registers hold beside the gradients."""
    return 64 if q.shape[2] <= 64 else 32


def _share(count: int, ctas: int, most: int) -> int:
    """How many of `count` pieces of work a CTA takes: a power of two up to `most`."""
    return 1 << max(1, min(most, count // ctas)).bit_length() - 1


def choose_config(k: TensorSpec, users: int, backward: bool, sms: int) -> Config:
    """The tiles for a problem, from its mean user."""
    candidates, heads, dim = k.shape
    block_n = _backward_block(k) if backward else 64 if dim > 64 and DOTS_COPY_REGISTERS else 128
    # Two consumers hide each other's latencies: in two CTAs, if two histories fit.
    consumers, stages, residents = 1, _RESIDENT_KEYS // block_n, 2 if dim <= 64 else 1
    if residents == 1 and not backward:
        if candidates > users * ROWS.value:
            consumers = 2
        else:  # Each history is used once, so it need not fit.
            block_n, stages, residents = 64, 2, 2
    ctas = _WAVES * residents * sms
    tiles = max(2, _share(candidates // ROWS.value * heads, ctas, _MAX_TILES))
    span = _share(users * heads, ctas, _MAX_TILES // tiles)
    return Config(consumers, block_n, stages, residents, tiles * ROWS.value, span)


def _tiles(plan: Plan, spec: TensorSpec, height: int) -> TensorDescriptor:
    """A descriptor of [row, head, dim] as [row, head, tile row, dim]."""
    rows, heads, dim = spec.shape
    # A descriptor cannot be empty, even if nothing is loaded through it.
    spec = plan.for_tma(spec) if rows else plan.buffer((1, heads, dim), spec.dtype)
    row, head, _ = spec.strides
    return spec.view((spec.shape[0], heads, height, dim), (row, head, row, 1)).tiles(height, dim)


def _plan(
    plan: Plan, lse: TensorSpec, out: TensorSpec, grad: TensorSpec | None, *arguments: Any
) -> None:
    """The forward pass; or given `grad`, the backward pass into the gradients that follow."""
    q, k, v, history_k, history_v, candidate_offsets, history_offsets, scale, *grads = arguments
    (candidates, heads, dim), tokens, rows = k.shape, history_k.shape[0], ROWS.value
    q, group = plan.for_tma(q), None if q.shape[1] == heads else q.shape[1] // heads
    users, lse = candidate_offsets.shape[0] - 1, plan.contiguous(lse)
    offsets = plan.contiguous(candidate_offsets), plan.contiguous(history_offsets)
    grad, delta = (
        grad and plan.for_tma(grad),
        grad and plan.buffer((q.shape[1], candidates), lse.dtype),
    )
    shares = plan.buffer(lse.shape, lse.dtype) if grad and group else None
    common = lse, delta, *offsets, scale, candidates, tokens, users, heads, group

    def grid(length: int, chunk: int, span: int) -> tuple[int]:
        chunks = (length - 1) // chunk + users
        elements = rows * q.shape[1] * dim
        checks.check_counts(_OP, rows=length, tiles=chunks * heads, elements_in_a_tile=elements)
        return (triton.cdiv(chunks, span) * heads,)

    config = choose_config(k, users, grad is not None, plan.sms)
    plan.launch(
        candidates_kernel,
        grid(candidates, config.chunk, config.span),
        *(_tiles(plan, each, config.block_n) for each in (history_k, history_v)),
        *(each and _tiles(plan, each, rows) for each in (q, k, v, grad and out, grad)),
        *(tuple(grads[:3] or [out]), shares, *common, config.chunk, config.span),
        CONSUMERS=config.consumers,
        STAGES=config.stages,
        **registers.split(config.consumers, config.residents),
    )
    if grad and group:
        factors = tuple((each, *each.strides[:2]) for each in (q, grad))
        sizes = candidates, users, heads, group
        blocks = (triton.cdiv(candidates, rows) * heads,)
        plan.launch(
            own_keys_kernel,
            blocks,
            factors,
            tuple(grads[1:3]),
            shares,
            offsets[0],
            *sizes,
            DIM=int(dim),
        )
    if grad and tokens:
        plan.launch(
            history_kernel,
            grid(tokens, rows, 1),
            *(_tiles(plan, each, rows) for each in (history_k, history_v)),
            *(_tiles(plan, each, _backward_block(q)) for each in (q, grad)),
            *(tuple(grads[3:]), *common),
            STAGES=4,
            **registers.split(consumers=1, residents=2),
        )


launch_dedup = Launcher(_OP, wgmma=_plan)


def _empty_results(q: torch.Tensor, *_: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return q.new_empty(q.shape), q.new_empty((q.shape[1], 2, q.shape[0]), dtype=torch.float32)


def _empty_gradients(*inputs: Any) -> list[torch.Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in inputs[:5]]


def _run_forward(*inputs: Any) -> tuple[torch.Tensor, torch.Tensor]:
    out, lse = _empty_results(*inputs)
    if out.numel():
        launch_dedup(lse, out, None, *inputs)
    return out, lse


def _run_backward(*arguments: Any) -> list[torch.Tensor]:
    *inputs, out, lse, grad = arguments
    gradients = _empty_gradients(*inputs)
    if not out.numel():
        return [gradient.zero_() for gradient in gradients]
    launch_dedup(lse, out, grad, *inputs, *gradients)
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, torch.Tensor]) -> None:
    *tensors, ctx.scale = inputs
    ctx.save_for_backward(*tensors, *output)
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, grad: torch.Tensor, _: Any) -> tuple[torch.Tensor | None, ...]:
    *tensors, out, lse = ctx.saved_tensors
    return tuple(_gradients(*tensors, ctx.scale, out, lse, grad))


_INPUTS = (
    "Tensor q, Tensor k, Tensor v, Tensor history_k, Tensor history_v, "
    "Tensor candidate_offsets, Tensor history_offsets, float scale"
)
_forward = transforms.define_op(
    f"{_OP}({_INPUTS}) -> (Tensor, Tensor)",
    _run_forward,
    _empty_results,
    transforms.Gradients(("q", "k", "v", "history_k", "history_v"), _save, _backward),
)
_gradients = transforms.define_op(
    f"{_OP}_backward({_INPUTS}, Tensor out, Tensor lse, Tensor grad) -> Tensor[]",
    _run_backward,
    _empty_gradients,
)


def _check_shapes(*tensors: torch.Tensor) -> None:
    q, k, v, history_k, history_v = tensors
    refuse = functools.partial(checks.shape_error, _OP)
    if q.dim() != 3 or k.dim() != 3 or k.shape != v.shape or q.shape[::2] != k.shape[::2]:
        rule = "all must be the same [candidates, heads, head_dim], but for q's heads"
        raise refuse(rule, q=q, k=k, v=v)
    if q.shape[1] != k.shape[1] and (not k.shape[1] or q.shape[1] % k.shape[1]):
        raise refuse("q's heads must be a multiple of k's", q=q, k=k, v=v)
    if q.shape[2] not in _HEAD_DIMS:
        raise refuse(f"head_dim must be one of {_HEAD_DIMS}", q=q, k=k, v=v)
    if history_k.shape != history_v.shape or history_k.shape[1:] != k.shape[1:]:
        rule = f"both must be the same [tokens, {k.shape[1]}, {k.shape[2]}]"
        raise refuse(rule, history_k=history_k, history_v=history_v)


@replayed
def dedup_cross_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    history_k: torch.Tensor,
    history_v: torch.Tensor,
    candidate_offsets: torch.Tensor,
    history_offsets: torch.Tensor,
    *,
    scale: float | None = None,
) -> torch.Tensor:
    """Each candidate's attention over its user's history and itself, under one softmax.

    This is the last row of causal attention over the history followed by the candidate, without
    a copy of the history per candidate. A history's gradient sums over its user's candidates.

    Args:
        q: [candidates, heads, head_dim], packed by user; fp16 or bf16, with head_dim 32, 64 or 128.
        k, v: [candidates, kv_heads, head_dim]; `heads` is a multiple of `kv_heads`.
        history_k, history_v: [tokens, kv_heads, head_dim], packed by user.
        candidate_offsets, history_offsets: [users + 1], int32 or int64. User u has the rows from
            offsets[u] up to offsets[u + 1], possibly none. Rows of no user give zeros. Only the
            GPU reads the offsets, so any that fall are not refused and give undefined values.
        scale: Defaults to 1 / sqrt(head_dim).
    """
    q, k, v, history_k, history_v = transforms.autocast(q, k, v, history_k, history_v)
    checks.check_tensors(
        _OP, checks.HALF_TYPES, q=q, k=k, v=v, history_k=history_k, history_v=history_v
    )
    offsets = {"candidate_offsets": candidate_offsets, "history_offsets": history_offsets}
    checks.check_companions(_OP, (torch.int32, torch.int64), q.device, **offsets)
    _check_shapes(q, k, v, history_k, history_v)
    checks.check_offsets(_OP, "users", bool(q.shape[0] or history_k.shape[0]), **offsets)
    q, scale = positive_scale(_OP, q, scale)
    return _forward(q, k, v, history_k, history_v, *offsets.values(), scale)[0]
