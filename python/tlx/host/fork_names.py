"""Small additions that Meta's fork makes to Triton's own classes and tables."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import triton.language as tl
from triton import _utils
from triton.backends.compiler import GPUTarget
from triton.language import core

from tlx.host.patching import wraps_method
from tlx.host.values import as_argument, kernel_callable
from tlx.host.version import TRITON


def _aggregate(stock: Callable[..., Any], cls: Any) -> Any:
    """Give a class without a constructor one that takes its fields, as Triton 3.8 does."""
    if cls.__init__ is object.__init__:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        fields = inspect.Signature([inspect.Parameter(name, kind) for name in cls.__annotations__])

        def take_fields(self: Any, *args: Any, **kwargs: Any) -> None:
            for name, value in fields.bind(*args, **kwargs).arguments.items():
                setattr(self, name, as_argument(value, nested=True))

        cls.__init__ = kernel_callable(take_fields)
    return stock(cls)


def _init_range(stock: Callable[..., Any], *args: Any, multi_cta: Any = False, **more: Any) -> None:
    """`language/shared_loops.py` gives `multi_cta` its meaning."""
    stock(*args, **more)


def install() -> None:
    """Each turns an error of the stock release into a result."""
    if TRITON < (3, 8):
        wraps_method(core, "_aggregate", _aggregate)
    wraps_method(tl.range, "__init__", _init_range)
    _utils.type_canonicalisation_dict.setdefault("float8_e8m0fnu", "u8")
    GPUTarget.is_cuda_backend = lambda target: target.backend == "cuda"
