"""Whether a candidate's results are the reference's, and if not, in what way."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from tlx.check.results import Failure
from tlx.check.source import Call, Source
from tlx.check.tensors import POISON

_RTOL = {torch.float64: 1e-7, torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 4e-2}
_RTOL_OF_FP8 = 0.25
_NUMBERS = (bool, int, float, complex, np.generic, np.ndarray)


def leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """What `value`'s tuples, lists and dicts hold, each with the expression that reaches it."""
    if isinstance(value, (tuple, list, Mapping)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(item, f"{name}[{key!r}]")
    else:
        yield name, value


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    """A row for each element."""
    flat = tensor.new_empty(tensor.numel())
    flat.view(tensor.shape).copy_(tensor.detach())
    return flat.view(torch.uint8).view(tensor.numel(), tensor.element_size())


def _identical(a: torch.Tensor, b: torch.Tensor) -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype) and torch.equal(_bytes(a), _bytes(b))


def _typical(expected: torch.Tensor) -> torch.Tensor:
    """The median size of the finite nonzero elements: in each row, or in all if that is more."""
    sizes = torch.atleast_1d(expected.abs())
    sizes = sizes.where(sizes.isfinite() & (sizes > 0), torch.nan)
    rows = sizes.nanmedian(dim=-1, keepdim=True).values
    return torch.fmax(rows, sizes.nanmedian()).nan_to_num(0.0)


def _compare_values(name: str, actual: torch.Tensor, expected: torch.Tensor, given: Source) -> None:
    dtype, shape = expected.dtype, expected.shape
    inexact = dtype.is_floating_point or dtype.is_complex
    own, right = torch.atleast_1d(actual.detach(), expected.detach())
    if inexact:
        wide = dtype if dtype.is_complex or dtype.itemsize > 4 else torch.float32
        own, right = own.to(wide), right.to(wide)
        rtol = _RTOL.get(dtype.to_real(), _RTOL_OF_FP8) if given.rtol is None else given.rtol
        atol = rtol * _typical(right) if given.atol is None else given.atol
        allowed = (atol + rtol * right.abs()).nan_to_num(0.0, 0.0)
        close = ((own - right).abs() <= allowed) | (own == right) | (own.isnan() & right.isnan())
    else:  # Tolerances are for the results that round.
        allowed, close = torch.zeros_like(right, dtype=torch.uint8), own == right
    wrong = ~close.flatten()
    if not wrong.any():
        return
    code, what = "result.values", "differ from the reference's"
    if inexact:
        unwritten = wrong & (_bytes(actual) == POISON).all(dim=1)
        not_finite = wrong & ~own.isfinite().flatten()
        if unwritten.any():
            code, what, wrong = "result.unwritten", "were never written", unwritten
            what += ", or come from memory that was not"
        elif not_finite.any():
            code, what, wrong = "result.not_finite", "are NaN or infinite", not_finite
    first = int(wrong.to(torch.uint8).argmax())
    index = ", ".join(str(int(i)) for i in np.unravel_index(first, tuple(shape)))
    found, wanted, margin = (each.flatten()[first].item() for each in (own, right, allowed))
    values = (
        f"{found:.7g}, not {wanted:.7g} +- {margin:.2g}" if inexact else f"{found}, not {wanted}"
    )
    raise Failure(
        code,
        f"{int(wrong.sum()):,} of the {wrong.numel():,} elements of {name} {what}; "
        f"the first, at [{index}], is {values}",
        given.where,
    )


def _compare_leaf(name: str, actual: Any, expected: Any, given: Source) -> None:
    if isinstance(expected, _NUMBERS) and isinstance(actual, _NUMBERS):
        actual, expected = torch.as_tensor(actual), torch.as_tensor(expected)
    if not isinstance(expected, torch.Tensor):
        if not isinstance(expected, (*_NUMBERS, str, type(None))):
            message = f"the reference's {name} is a {type(expected).__name__}; give tensors"
            raise Failure("file.reference", message)
        if type(actual) is type(expected) and actual == expected:
            return
    if not (isinstance(actual, torch.Tensor) and isinstance(expected, torch.Tensor)):
        own, right = (
            "a tensor" if isinstance(each, torch.Tensor) else f"{each!r:.60}"
            for each in (actual, expected)
        )
        raise Failure("result.type", f"{name} is {own}; the reference's is {right}", given.where)
    for code, fact, found, wanted in (
        ("result.shape", "shape", list(actual.shape), list(expected.shape)),
        ("result.dtype", "dtype", actual.dtype, expected.dtype),
    ):
        if found != wanted:
            message = f"the {fact} of {name} is {found}; the reference's is {wanted}"
            raise Failure(code, message, given.where)
    if expected.numel():
        _compare_values(name, actual.to(expected.device), expected, given)


def compare(actual: Call, expected: Call, arguments: tuple[Any, ...], given: Source) -> None:
    """Raise a `Failure` unless both calls on `arguments` gave the same and left the same."""
    own, right = (dict(leaves(each.output, "result")) for each in (actual, expected))
    if own.keys() != right.keys():
        own_names, names = (", ".join(list(each)[:8]) or "nothing" for each in (own, right))
        message = f"the candidate gives {own_names}; the reference gives {names}"
        raise Failure("result.type", message, given.where)
    for name, value in right.items():
        _compare_leaf(name, own[name], value, given)

    own, right = (dict(leaves(each.arguments, "arguments")) for each in (actual, expected))
    for name, before in leaves(arguments, "arguments"):
        if not (isinstance(before, torch.Tensor) and name in right):
            continue
        if not _identical(right[name], before):
            _compare_leaf(name, own.get(name), right[name], given)
        elif not (isinstance(own.get(name), torch.Tensor) and _identical(own[name], before)):
            message = f"the candidate changes {name}, which the reference leaves as it was"
            raise Failure("result.input_modified", message, given.where)
