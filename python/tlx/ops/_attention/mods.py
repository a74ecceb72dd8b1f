"""Carries users' jit functions through `torch.library`, whose schemas have only a name for them."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton

from tlx.ops._runtime.static import static
from tlx.ops._runtime.transforms import NoGradientError, refuse_gradients

_INDICES = ("b", "h", "q_idx", "kv_idx")
_LEADING = {
    "score_mod": ("score", *_INDICES),
    "score_grad": ("grad", "score", *_INDICES),
    "mask_mod": _INDICES,
}


class Mods(NamedTuple):
    """The functions, and for each of their own arguments whether it is a tensor or a number."""

    score_mod: Any
    score_grad: Any
    mask_mod: Any
    score_tensors: tuple[bool, ...]
    mask_tensors: tuple[bool, ...]


_REGISTERED: dict[str, Mods] = {}


def _register(op: str, *fields: Any) -> str:
    """The name of `Mods(*fields)`, which their sources decide."""
    mods = Mods(*fields)
    parts = [mods.score_tensors, mods.mask_tensors]
    for name, leading in _LEADING.items():
        if (function := getattr(mods, name)) is None:
            parts.append(())
            continue
        count = len(mods.mask_tensors if name == "mask_mod" else mods.score_tensors)
        signature = inspect.signature(function.fn)
        try:
            signature.bind(*range(len(leading) + count))
        except TypeError:
            raise TypeError(
                f"tlx.ops.{op}: {name} is {function.__name__}{signature}; it must take "
                f"({', '.join(leading)}) and then the {count} of {name.partition('_')[0]}_args"
            ) from None
        parts.append(function.cache_key)
    key = hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
    _REGISTERED[key] = mods
    return key


# `torch.compiler.assume_constant_result`, which would import Dynamo.
vars(_register)["_dynamo_marked_constant"] = True


def _check_args(op: str, device: torch.device, name: str, args: Any, function: Any) -> None:
    if not isinstance(args, (tuple, list)):
        raise TypeError(f"tlx.ops.{op}: {name}_args must be a tuple, not {type(args).__name__}")
    if args and function is None:
        raise ValueError(f"tlx.ops.{op}: {name}_args are given without a {name}_mod")
    for at, each in enumerate(args):
        if not isinstance(each, (torch.Tensor, int, float, torch.SymInt)):
            found = f"{name}_args[{at}] is a {type(each).__name__}"
            raise TypeError(f"tlx.ops.{op}: {found}; use a tensor or a number")
        if isinstance(each, torch.Tensor) and each.device != device:
            found = f"{name}_args[{at}] is on {each.device}"
            raise ValueError(f"tlx.ops.{op}: {found}; move it to {device}")
        if isinstance(each, torch.Tensor) and each.requires_grad:
            refuse_gradients(op, **{f"{name}_args[{at}]": each})


def settings(
    op: str,
    device: torch.device,
    score_mod: Any = None,
    score_grad: Any = None,
    score_args: Sequence[Any] = (),
    mask_mod: Any = None,
    mask_args: Sequence[Any] = (),
) -> dict[str, Any]:
    """The fields of `Options` for these arguments of `attention`, checked."""
    _check_args(op, device, "score", score_args, score_mod)
    _check_args(op, device, "mask", mask_args, mask_mod)
    functions = score_mod, score_grad, mask_mod
    for name, function in zip(_LEADING, functions, strict=True):
        if function is not None and not isinstance(function, triton.JITFunction):
            raise TypeError(f"tlx.ops.{op}: {name} must be a function with @triton.jit")
    if score_mod is None and score_grad is not None:
        raise ValueError(f"tlx.ops.{op}: score_grad is given without a score_mod")
    if score_mod is None and mask_mod is None:
        return {}
    kinds = [tuple([torch.is_tensor(each) for each in args]) for args in (score_args, mask_args)]
    args = (*score_args, *mask_args)
    return {
        "mods": _register(op, *functions, *kinds),
        "numbers": [each for each in args if not torch.is_tensor(each)] or None,
        "captured": [each for each in args if torch.is_tensor(each)] or None,
    }


def mapped_with(q: torch.Tensor, captured: Any) -> torch.Tensor:
    """`q`, mapped by any `vmap` of `captured`, in which list the dispatcher does not look."""
    for each in captured or ():
        if torch._C._functorch.is_batchedtensor(each):
            q = q + each.new_zeros((), dtype=q.dtype)
    return q


def _named(name: str) -> Mods:
    """The functions that `settings` gave this name."""
    if name not in _REGISTERED:
        raise ValueError(
            "tlx.ops.attention: this process has not seen the score_mod or mask_mod of this graph; "
            "first call tlx.ops.attention once with the same functions"
        )
    return _REGISTERED[name]


def check_gradient(name: str) -> None:
    """Require the derivative of the `score_mod`, if there is one."""
    if _named(name).score_mod is not None and _named(name).score_grad is None:
        raise NoGradientError(
            "tlx.ops.attention needs score_grad for the gradients of a score_mod: a jit function "
            "(grad, score, b, h, q_idx, kv_idx, *score_args), which returns grad for an addition"
        )


def hooks(name: str, numbers: Any, captured: Any) -> dict[str, Any]:
    """The fields of `Hooks`, from those of `Options`."""
    mods, sources = _named(name), (iter(numbers or ()), iter(captured or ()))
    return {
        **{name: static(getattr(mods, name)) for name in _LEADING},
        "score_args": tuple([next(sources[is_tensor]) for is_tensor in mods.score_tensors]),
        "mask_args": tuple([next(sources[is_tensor]) for is_tensor in mods.mask_tensors]),
    }
