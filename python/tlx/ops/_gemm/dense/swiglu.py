"""`tlx.ops.swiglu`: a gated MLP whose pointwise work is all in the epilogues of its products."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
import triton
import triton.language as tl

from tlx.ops._gemm.activations import activate, sigmoid
from tlx.ops._gemm.dense import batching, op
from tlx.ops._gemm.epilogue import plan_epilogue
from tlx.ops._runtime import checks, transforms
from tlx.ops._runtime.plan import Plan, TensorSpec, without_padding
from tlx.ops._runtime.replay import replayed


@triton.jit
def _gated(gate: tl.tensor, up: tl.tensor) -> tl.tensor:
    return activate(gate, "silu") * up


@triton.jit
def _gated_with_slopes(gate: tl.tensor, up: tl.tensor) -> tl.tuple:
    """Also its derivatives by both arguments, which leave the backward pass two multiplications."""
    share = sigmoid(gate)
    silu = gate * share
    return silu * up, up * (share + silu * (1 - share)), silu


@triton.jit
def _times_slopes(grad: tl.tensor, by_gate: tl.tensor, by_up: tl.tensor) -> tl.tuple:
    return grad * by_gate, grad * by_up


@triton.jit
def _plus(product: tl.tensor, other: tl.tensor) -> tl.tensor:
    return product + other


class _Products:
    """Adds products to a plan. Each gives its results as matrices, without their padding."""

    def __init__(self, body: Callable[..., None], plan: Plan) -> None:
        self._body, self._plan = body, plan

    def plain(self, a: TensorSpec, b: TensorSpec) -> TensorSpec:
        (result,) = op.plan_product(self._body, self._plan, a, b, None, None, False)
        return result.view(op.product_shape(a, b), result.strides)

    def fused(
        self, function: Any, outputs: int, a: TensorSpec, bs: Sequence[TensorSpec], *inputs: Any
    ) -> list[TensorSpec]:
        shape = op.product_shape(a, bs[0])
        fusion = plan_epilogue(self._plan, function, shape, [a.dtype] * outputs, inputs)
        # Rounding before the last sum would add to the error of the result.
        fusion = replace(fusion, may_round=function is not _plus, is_short=True)
        self._body(self._plan, a, bs, fusion)
        return [result.view(shape, result.strides) for result in fusion.results]


def _plan_forward(body: Any, plan: Plan, x: TensorSpec, *others: Any) -> tuple[TensorSpec, ...]:
    (w_gate, w_up, w_down, keeps), products = others, _Products(body, plan)
    function, outputs = (_gated_with_slopes, 3) if keeps else (_gated, 1)
    kept = products.fused(function, outputs, x, [w_gate.transposed(), w_up.transposed()])
    return products.plain(kept[0], w_down.transposed()), *(kept if keeps else [None] * 3)


def _plan_backward(body: Any, plan: Plan, grad: TensorSpec, *others: Any) -> tuple[Any, ...]:
    (x, w_gate, w_up, w_down, hidden, *slopes, wanted), products = others, _Products(body, plan)
    found: list[Any] = [None] * 4
    if wanted[3]:
        found[3] = products.plain(grad.transposed(), hidden)
    if any(wanted[:3]):
        of_gate, of_up = products.fused(_times_slopes, 2, grad, [w_down], *slopes)
        if wanted[0]:
            (found[0],) = products.fused(_plus, 1, of_up, [w_up], products.plain(of_gate, w_gate))
        for place, of_half in ((1, of_gate), (2, of_up)):
            if wanted[place]:
                found[place] = products.plain(of_half.transposed(), x)
    return tuple(found)


launch_swiglu = op.launcher("swiglu", _plan_forward)
launch_swiglu_backward = op.launcher("swiglu_backward", _plan_backward)
_Shapes = Sequence[Sequence[int]]


def _result_shapes(x: torch.Tensor, *others: Any) -> _Shapes:
    w_down, keeps = others[2:]
    return [(x.shape[0], w_down.shape[0]), *[(x.shape[0], w_down.shape[1]) if keeps else (0,)] * 3]


def _gradient_shapes(grad: torch.Tensor, *others: Any) -> _Shapes:
    pairs = zip(others[:4], others[-1], strict=True)
    return [like.shape if wanted else (0,) for like, wanted in pairs]


def _kernels(launch: Callable[..., Any], shapes: Callable[..., _Shapes]) -> tuple[Any, Any]:
    """An op's kernel and its fake kernel."""

    def run(first: torch.Tensor, *others: Any) -> tuple[torch.Tensor, ...]:
        wanted = shapes(first, *others)
        if not all(tensor.numel() for tensor in (first, *others[:3])):  # No sum has a term.
            return tuple([first.new_zeros(shape) for shape in wanted])
        pairs = zip(launch(first, *others), wanted, strict=True)
        return tuple(
            [first.new_empty(0) if t is None else without_padding(t, s[-1]) for t, s in pairs]
        )

    return run, lambda first, *others: tuple(map(first.new_empty, shapes(first, *others)))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
    *tensors, ctx.keeps = inputs
    ctx.save_for_backward(*tensors, *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: torch.Tensor | None, *_: None) -> Sequence[torch.Tensor | None]:
    if grad is None:
        return ()
    saved, wanted = ctx.saved_tensors, list(ctx.needs_input_grad[:4])
    # Under `vmap`, `swiglu` cannot see that gradients are wanted, and keeps nothing.
    kept = saved[4:] if ctx.keeps else _swiglu(*saved[:4], True)[1:]
    found = _swiglu_backward(grad, *saved[:4], *kept, wanted)
    return [each if is_wanted else None for each, is_wanted in zip(found, wanted, strict=True)]


_TENSORS, _FOUR = "Tensor x, Tensor w_gate, Tensor w_up, Tensor w_down", ", ".join(["Tensor"] * 4)
_swiglu = transforms.define_op(
    f"swiglu({_TENSORS}, bool keeps) -> ({_FOUR})",
    *_kernels(launch_swiglu, _result_shapes),
    transforms.Gradients(("x", "w_gate", "w_up", "w_down"), _save, _backward),
)
_swiglu_backward = transforms.define_op(
    f"swiglu_backward(Tensor grad, {_TENSORS}, Tensor hidden, Tensor by_gate, Tensor by_up, "
    f"bool[] wanted) -> ({_FOUR})",
    *_kernels(launch_swiglu_backward, _gradient_shapes),
)


@replayed
def swiglu(
    x: torch.Tensor, w_gate: torch.Tensor, w_up: torch.Tensor, w_down: torch.Tensor
) -> torch.Tensor:
    """`(silu(x @ w_gate.T) * (x @ w_up.T)) @ w_down.T`, as in Llama. It has gradients.

    Args:
        x: fp16 or bf16, [..., features].
        w_gate, w_up: [hidden, features], as `nn.Linear` has them. They may be halves of one tensor.
        w_down: [outputs, hidden].
    """
    x, w_gate, w_up, w_down = tensors = transforms.autocast(x, w_gate, w_up, w_down)
    named = {"x": x, "w_gate": w_gate, "w_up": w_up, "w_down": w_down}
    checks.check_tensors("swiglu", checks.HALF_TYPES, **named)
    inner = (*w_down.shape[1:], *x.shape[-1:])
    if not x.dim() or w_down.dim() != 2 or any(tuple(w.shape) != inner for w in (w_gate, w_up)):
        rule = "they must be [..., features], [hidden, features] twice, and [outputs, hidden]"
        raise checks.shape_error("swiglu", rule, **named)
    rows = batching.merged(x, x.shape[:-1], 1)
    checks.check_counts("swiglu", rows=rows.shape[0], features=max(*inner, w_down.shape[0]))
    trains = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    out = _swiglu(rows, w_gate, w_up, w_down, trains)[0]
    return batching.reshaped(out, (*x.shape[:-1], w_down.shape[0]))
