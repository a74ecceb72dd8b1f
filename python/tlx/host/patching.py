"""The one way that TLX alters Triton: wrapping a function, with the stock one still in reach."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


def wraps_method(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Make `owner.name(*args)` call `wrapper(stock, *args)`. `owner` is a class or a module."""
    stock = getattr(owner, name)

    @functools.wraps(stock)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return wrapper(stock, *args, **kwargs)

    setattr(owner, name, patched)
