"""What becomes of the tensors that a candidate's host code makes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tlx.check import places

POISON = 0xFF  # In every byte it reads as NaN or -1, as the simulator's buffers do.

_ALLOCATORS = (
    torch.empty,
    torch.empty_like,
    torch.empty_strided,
    torch.Tensor.new_empty,
    torch.Tensor.new_empty_strided,
)


def poison(tensor: torch.Tensor) -> None:
    """Overwrite all of `tensor`'s storage."""
    if tensor.layout == torch.strided and not tensor.is_meta:
        tensor.untyped_storage().fill_(POISON)


def _off_gpu(value: Any) -> Any:
    names_gpu = isinstance(value, (str, torch.device)) and str(value).startswith("cuda")
    return "cpu" if names_gpu else value


class Host(TorchFunctionMode):
    """Poisons what `torch.empty` and its kin give, which might else hold an earlier result.

    If `simulated`, the CPU stands in wherever the code asks for "cuda".
    """

    def __init__(self, simulated: bool) -> None:
        super().__init__()
        self._simulated = simulated

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = dict(kwargs or {})
        if self._simulated:
            if func is torch.Tensor.cuda:
                return args[0]
            if func == torch.Tensor.is_cuda.__get__:
                return places.is_users(sys._getframe(1).f_code.co_filename) or func(*args)
            if func in (torch.Tensor.to, torch._C._nn._parse_to):
                args = [_off_gpu(value) for value in args]
            if "device" in kwargs:
                kwargs["device"] = _off_gpu(kwargs["device"])
        result = func(*args, **kwargs)
        if func in _ALLOCATORS and type(result) is torch.Tensor:
            poison(result)
        return result
