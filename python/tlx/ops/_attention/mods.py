"""Checks a user's `score_mod` and `mask_mod`, and carries them through the ops' schemas."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from tlx.ops._runtime.jit_functions import constant_result, name_of, named
from tlx.ops._runtime.pointwise import first_offence
from tlx.ops._runtime.static import static
from tlx.ops._runtime.transforms import NoGradientError, refuse_gradients

_INDICES = ("b", "h", "q_idx", "kv_idx")
_LEADING = {
    "score_mod": ("score", *_INDICES),
    "score_grad": ("grad", "score", *_INDICES),
    "mask_mod": _INDICES,
}


class _Mods(NamedTuple):
    """The functions' names, and for each of their own arguments "t" (tensor) or "n" (number).

    With commas between them, these are the `mods` of `Options`. What is absent is empty.
    """

    score_mod: str
    score_grad: str
    mask_mod: str
    score_args: str
    mask_args: str


@constant_result
def _signature_error(role: str, name: str, count: int) -> str:
    function, leading = named("attention", name), _LEADING[role]
    signature = inspect.signature(function.fn)
    try:
        signature.bind(*range(len(leading) + count))
    except TypeError:
        return (
            f"{role} is {function.__name__}{signature}; it must take "
            f"({', '.join(leading)}) and then the {count} of {role.partition('_')[0]}_args"
        )
    return ""


@functools.cache
def _offence(name: str) -> tuple[str, str] | None:
    return first_offence(named("attention", name))


@constant_result
def _pointwise_error(op: str, role: str, name: str) -> str:
    if not (offence := _offence(name)):
        return ""
    place, source = offence
    return (
        f"{place}: tlx.ops.{op}: {source} is not pointwise, and {role} sees only one block of "
        "scores, which may be transposed; compute each score from its own indices alone"
    )


def _checked_name(op: str, role: str, function: Any, args: Sequence[Any]) -> str:
    if function is None:
        return ""
    if (name := name_of(function)) is None:
        raise TypeError(f"tlx.ops.{op}: {role} must be a function with @triton.jit")
    if error := _signature_error(role, name, len(args)):
        raise TypeError(f"tlx.ops.{op}: {error}")
    if error := _pointwise_error(op, role, name):
        raise ValueError(error)
    return str(name)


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
    if score_mod is None and score_grad is not None:
        raise ValueError(f"tlx.ops.{op}: score_grad is given without a score_mod")
    if score_mod is None and mask_mod is None:
        return {}
    fields = [
        _checked_name(op, "score_mod", score_mod, score_args),
        _checked_name(op, "score_grad", score_grad, score_args),
        _checked_name(op, "mask_mod", mask_mod, mask_args),
    ]
    for own in (score_args, mask_args):
        fields.append("".join(["t" if torch.is_tensor(each) else "n" for each in own]))
    args = (*score_args, *mask_args)
    return {
        "mods": ",".join(fields),
        "numbers": [each for each in args if not torch.is_tensor(each)] or None,
        "captured": [each for each in args if torch.is_tensor(each)] or None,
    }


def mapped_with(q: torch.Tensor, captured: Any) -> torch.Tensor:
    """`q`, mapped by any `vmap` of `captured`, in which list the dispatcher does not look."""
    for each in captured or ():
        if torch._C._functorch.is_batchedtensor(each):
            q = q + each.new_zeros((), dtype=q.dtype)
    return q


def only_masks(text: str) -> bool:
    """Whether there is no `score_mod`, and at most one tensor."""
    return not (mods := _Mods(*text.split(","))).score_mod and mods.mask_args.count("t") <= 1


def reads_score(text: str) -> bool:
    """Whether there is a `score_grad` that mentions its score, as that of an addition does not."""
    if not (name := _Mods(*text.split(",")).score_grad):
        return False
    function = named("attention", name)
    names = (node.id for node in ast.walk(function.parse()) if isinstance(node, ast.Name))
    return function.arg_names[1] in names


def alters_scores(text: str) -> bool:
    """Whether there is a `score_mod`."""
    return bool(_Mods(*text.split(",")).score_mod)


def check_gradient(text: str) -> None:
    """Require the derivative of the `score_mod`, if there is one."""
    if (mods := _Mods(*text.split(","))).score_mod and not mods.score_grad:
        raise NoGradientError(
            "tlx.ops.attention needs score_grad for the gradients of a score_mod: a jit function "
            "(grad, score, b, h, q_idx, kv_idx, *score_args), which returns grad for an addition"
        )


def hooks(text: str, numbers: Any, captured: Any) -> dict[str, Any]:
    """The fields of `Hooks`, from those of `Options`."""
    sources = {"n": iter(numbers or ()), "t": iter(captured or ())}
    made: dict[str, Any] = {}
    for role, field in _Mods(*text.split(","))._asdict().items():
        if role not in _LEADING:
            made[role] = tuple([next(sources[kind]) for kind in field])
        elif field:
            made[role] = static(named("attention", field))
    return made
