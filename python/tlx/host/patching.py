"""The ways that TLX alters Triton: wrapping a function for good, or replacing it for a while."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any


def wraps_method(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Make `owner.name(*args)` call `wrapper(stock, *args)`. `owner` is a class or a module."""
    stock = getattr(owner, name)

    @functools.wraps(stock)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return wrapper(stock, *args, **kwargs)

    setattr(owner, name, patched)


class TemporaryPatches:
    """A context in which attributes are replaced. It nests, and threads may share it."""

    def __init__(self, patches: Callable[[], list[tuple[Any, str, Any]]]) -> None:
        self._patches = patches
        self._lock = threading.Lock()
        self._users = 0
        self._stock: list[tuple[Any, str, Any]] = []

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                for owner, name, value in self._patches():
                    self._stock.append((owner, name, vars(owner).get(name, self)))
                    setattr(owner, name, value)

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            while self._stock and not self._users:
                owner, name, value = self._stock.pop()
                if value is self:
                    delattr(owner, name)
                else:
                    setattr(owner, name, value)
