"""`tlx.ops.matmul`: argument checks, autograd, and the `torch.library` op."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import triton.language as tl

from tlx.ops._gemm.activations import ACTIVATION_GRADIENTS
from tlx.ops._gemm.dense import amd, batching, blackwell, hopper, mma_sync
from tlx.ops._gemm.epilogue import bias_activation, plan_epilogue
from tlx.ops._runtime import checks, transforms
from tlx.ops._runtime.launch import Launcher, check_device
from tlx.ops._runtime.plan import Plan, TensorSpec, without_padding
from tlx.ops._runtime.replay import replayed

BODIES = {
    "wgmma": hopper.plan_matmul,
    "tcgen05": blackwell.plan_matmul,
    "amdgcn": amd.plan_matmul,
    "mma_sync": mma_sync.plan_matmul,
}


def launcher(op: str, planner: Callable[..., Any]) -> Launcher:
    """For each GPU, `planner` with that GPU's body as its first argument."""
    return Launcher(op, **{key: functools.partial(planner, body) for key, body in BODIES.items()})


def product_shape(a: Any, b: Any) -> tuple[int, ...]:
    """That of the product of two matrices, or of two batches."""
    return *a.shape[:-1], b.shape[-1]


def plan_product(
    body: Callable[..., None],
    plan: Plan,
    a: TensorSpec,
    b: TensorSpec,
    bias: TensorSpec | None,
    activation: str | None,
    with_linear: bool,
) -> tuple[TensorSpec, ...]:
    """The `padded` result of `matmul`, and the activation's input if that is wanted."""
    inputs, no_bias = ([], [None]) if bias is None else ([bias], [])
    settings = [*map(tl.constexpr, (*no_bias, activation or "", with_linear))]
    dtypes = [a.dtype] * (1 + with_linear)
    fusion = plan_epilogue(plan, bias_activation, product_shape(a, b), dtypes, inputs, settings)
    body(plan, a, [b], fusion)
    return fusion.results


launch_matmul = launcher("matmul", plan_product)


def with_a_term(a: torch.Tensor, *bs: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The operands; or, if K is 0, zeros with the same product, as the epilogue still applies."""
    if a.shape[-1]:
        return a, *bs
    zeros = a.new_zeros((*bs[0].shape[:-2], 1, bs[0].shape[-1]))
    return a.new_zeros((*a.shape[:-1], 1)), *[zeros] * len(bs)


def _empty_results(a: torch.Tensor, b: torch.Tensor, *others: Any) -> tuple[torch.Tensor, ...]:
    shape, (_, _, with_linear) = product_shape(a, b), others
    return a.new_empty(shape), a.new_empty(shape if with_linear else (0,))


def _run(a: torch.Tensor, b: torch.Tensor, *others: Any) -> tuple[torch.Tensor, ...]:
    if not all(product_shape(a, b)):
        return _empty_results(a, b, *others)
    results = launch_matmul(*with_a_term(a, b), *others)
    out, *linear = (without_padding(result, b.shape[-1]) for result in results)
    return out, linear[0] if linear else a.new_empty(0)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
    a, b, bias, ctx.activation, ctx.with_linear = inputs
    ctx.save_for_backward(a, b, output[1] if ctx.with_linear else bias if ctx.activation else None)
    if not ctx.with_linear:
        ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _backward(
    ctx: Any, grad: torch.Tensor | None, linear_grad: torch.Tensor | None
) -> tuple[torch.Tensor | None, ...]:
    """A second gradient comes back through the activation's input, as `linear_grad`."""
    a, b, saved = ctx.saved_tensors
    if ctx.activation and grad is not None:
        # Under `vmap`, `matmul` cannot see that gradients are wanted, and does not keep the input.
        linear = saved if ctx.with_linear else _matmul(a, b, saved, None, False)[0]
        grad = ACTIVATION_GRADIENTS[ctx.activation](grad, linear)
    if ctx.with_linear and linear_grad is not None:
        grad = linear_grad if grad is None else grad + linear_grad
    if grad is None:
        return ()
    wants_a, wants_b, wants_bias = ctx.needs_input_grad[:3]
    return (
        _matmul(grad, b.mT, None, None, False)[0] if wants_a else None,
        _matmul(a.mT, grad, None, None, False)[0] if wants_b else None,
        grad.sum_to_size(b.shape[-1]) if wants_bias else None,
    )


_matmul = transforms.define_op(
    "matmul(Tensor a, Tensor b, Tensor? bias, str? activation, bool with_linear) "
    "-> (Tensor, Tensor)",
    _run,
    _empty_results,
    transforms.Gradients(("a", "b", "bias"), _save, _backward),
)


def check_supported(a: torch.Tensor, b: torch.Tensor) -> None:
    """Raise what `matmul` would for these tensors."""
    checks.check_tensors("matmul", checks.HALF_TYPES, a=a, b=b)
    batching.result_shape("matmul", a, b)
    check_device("matmul", a.device)


@replayed
def matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    bias: torch.Tensor | None = None,
    *,
    activation: str | None = None,
) -> torch.Tensor:
    """`activation(a @ b + bias)`, computed in fp32 and rounded once. It has gradients.

    Args:
        a, b: fp16 or bf16, [..., M, K] and [..., K, N], which broadcast as in `torch.matmul`.
            Either may be a transposed view; one whose rows are not 16-byte aligned is copied first.
        bias: [N], of the same type.
        activation: "relu", "gelu", "gelu_tanh" or "silu".
    """
    a, b, bias = transforms.autocast(a, b, bias)
    checks.check_tensors("matmul", checks.HALF_TYPES, a=a, b=b)
    shape = batching.result_shape("matmul", a, b)
    a, (b,), _ = batching.flattened(a, [b])
    checks.check_bias("matmul", bias, b.shape[-1], a.dtype, a.device)
    if activation is not None and activation not in ACTIVATION_GRADIENTS:
        raise ValueError(
            f"tlx.ops.matmul: activation is {activation!r}; "
            f"use None or one of {', '.join(ACTIVATION_GRADIENTS)}"
        )
    trains = torch.is_grad_enabled() and any(
        t is not None and t.requires_grad for t in (a, b, bias)
    )
    out = _matmul(a, b, bias, activation, trains and activation is not None)[0]
    return batching.reshaped(out, shape)
