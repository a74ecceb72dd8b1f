"""Registers operators, with rules for PyTorch's transforms: autograd, `torch.func` and autocast.

Each transform gives the right value or raises `NotImplementedError`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from tlx.ops._runtime.replay import Replayer
from tlx.ops._runtime.trace import KERNELS

_LIBRARY = torch.library.Library("tlx", "FRAGMENT")


class NoGradientError(NotImplementedError, ValueError):
    """An operator lacks a derivative. Callers may catch it as either of its bases."""


@dataclass(frozen=True)
class Gradients:
    """An op's backward pass: functions as `torch.library.register_autograd` takes them."""

    names: Collection[str]  # Of the arguments that get a gradient.
    save: Callable[..., None]
    backward: Callable[..., Sequence[torch.Tensor | None]]


def refuse_tangents(op: str, *arguments: Any) -> None:
    """Require that forward-mode differentiation follows none of `arguments`."""
    if forward_ad._current_level < 0:
        return
    for argument in arguments:
        if torch.is_tensor(argument) and forward_ad.unpack_dual(argument).tangent is not None:
            raise NoGradientError(
                f"tlx.ops.{op} has no forward-mode derivative (jvp, jacfwd, dual tensors); "
                "use reverse mode (backward, grad, vjp, jacrev)"
            )


def refuse_gradients(op: str, **tensors: torch.Tensor | None) -> None:
    """Require that autograd wants no gradient for `tensors`, as `op` computes none."""
    for name, tensor in tensors.items():
        if tensor is not None and tensor.requires_grad and torch.is_grad_enabled():
            raise _no_gradient(op, name)


def _no_gradient(op: str, name: str) -> NoGradientError:
    if op.endswith("_backward"):
        forward = op.removesuffix("_backward")
        return NoGradientError(f"tlx.ops.{forward} has no gradients of its gradients")
    return NoGradientError(f"tlx.ops.{op} has no gradient for {name}; pass {name}.detach()")


@functools.cache
def _keys_below_autograd(bits: int) -> Any:
    """The dispatch keys that a call with these has left; None if only a device's kernel is."""
    left = torch._C.DispatchKeySet.from_raw_repr(bits) & torch._C._after_autograd_keyset
    devices = torch._C.DispatchKey.CUDA, torch._C.DispatchKey.CPU
    return None if left.highestPriorityTypeId() in devices else left


def _autograd_kernel(op: Any, replayer: Replayer, gradients: Gradients | None) -> Any:
    """Records `op` on one level of autograd, as PyTorch's own operators do.

    `torch.library.register_autograd` drops tangents silently, and fails under `torch.func.grad`.
    """
    name, arguments = op._opname, [argument.name for argument in op._schema.arguments]

    def forward(ctx: Any, *inputs: Any) -> Any:
        results = inputs[-1].pop()
        if gradients:
            gradients.save(ctx, inputs[:-1], results)
        return tuple(results) if isinstance(results, list) else results

    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        for argument, wanted in zip(arguments, ctx.needs_input_grad, strict=False):
            if wanted and (not gradients or argument not in gradients.names):
                raise _no_gradient(name, argument)
        found = gradients.backward(ctx, *grads) if gradients else ()
        return *found, *[None] * (len(arguments) + 1 - len(found))

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    node: Any = type(f"tlx_{name}", (torch.autograd.function._SingleLevelFunction,), methods)

    def kernel(keys: Any, *inputs: Any) -> Any:
        refuse_tangents(name, *inputs)
        # Outside `forward`, which would turn gradients off for the transforms further out.
        with torch._C._AutoDispatchBelowAutograd():
            left = _keys_below_autograd(keys.raw_repr())
            results = replayer.call(inputs, {}) if left is None else op.redispatch(left, *inputs)
        if not torch.is_grad_enabled() or not torch._C._any_requires_grad(*inputs):
            return results
        with enable_single_level_autograd_function():
            return node.apply(*inputs, [results])

    return kernel


def _entries(argument: Any, dim: Any, count: int) -> Sequence[Any]:
    """What each of `count` calls gets of an argument. A list has a `dim` for each item."""
    if not isinstance(dim, (list, tuple)):
        return [argument] * count if dim is None else argument.unbind(dim)
    items = [_entries(*pair, count) for pair in zip(argument, dim, strict=True)]
    return [[item[entry] for item in items] for entry in range(count)]


def _vmap_rule(op: Any) -> Callable[..., Any]:
    """Calls `op` once for each entry."""

    def rule(info: Any, dims: Sequence[int | None], *inputs: Any) -> tuple[Any, int]:
        if not info.batch_size:
            raise NotImplementedError(f"tlx.ops.{op._opname} cannot be mapped over no entries")
        columns = [_entries(*pair, info.batch_size) for pair in zip(inputs, dims, strict=True)]
        results = [op(*entry) for entry in zip(*columns, strict=True)]
        if torch.is_tensor(results[0]):
            return torch.stack(results), 0
        return tuple(map(torch.stack, zip(*results, strict=True))), 0

    return rule


def define_op(
    schema: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
    gradients: Gradients | None = None,
) -> Any:
    """Register the op `tlx::<schema>`, whose calls of `run` go through a `Replayer`."""
    name, replayer = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,)), Replayer(run)
    _LIBRARY.impl(name, lambda *inputs: replayer.call(inputs, {}), "CompositeExplicitAutograd")
    torch.library.register_fake(f"tlx::{name}", fake, lib=_LIBRARY)
    op = getattr(torch.ops.tlx, name).default
    KERNELS[op] = run

    def refuse_batches(*_: Any) -> None:
        raise NotImplementedError(
            f"tlx.ops.{op._opname} takes no is_grads_batched or vectorize; use torch.func.jacrev"
        )

    _LIBRARY.impl(op, _autograd_kernel(op, replayer, gradients), "Autograd", with_keyset=True)
    torch.library.register_vmap(op, _vmap_rule(op), lib=_LIBRARY)
    if isinstance(op._schema.returns[0].type, torch.ListType):  # PyTorch loops over the others.
        _LIBRARY.impl(op, refuse_batches, "Batched")
    return op


def autocast(*tensors: Any) -> Sequence[Any]:
    """`tensors` as autocast gives them to PyTorch's own products and attention."""
    device = "cuda" if getattr(tensors[0], "is_cuda", False) else "cpu"
    if not torch.is_autocast_enabled(device):
        return tensors
    dtype = torch.get_autocast_dtype(device)
    return [
        t.to(dtype)
        if torch.is_tensor(t) and t.is_floating_point() and t.dtype != torch.double
        else t
        for t in tensors
    ]
