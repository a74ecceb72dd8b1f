"""Keeps the cache key of a kernel the same, whichever of TLX's jit functions were used before it.

Before 3.8, Triton's key lists a callee's global constants only if that callee had been hashed
earlier in the process. A kernel on disk was then compiled again by a program that used its
operators in another order.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from triton.runtime.jit import DependenciesFinder

from tlx.host.patching import wraps_method


def _update_hash(stock: Callable[..., None], finder: Any, callee: Any) -> None:
    """The callee's own key covers its constants, and TLX's never change."""
    before = dict(finder.used_global_vals)
    stock(finder, callee)
    if callee.__module__.startswith("tlx."):
        finder.used_global_vals = before


def install() -> None:
    """Patch the hashing of jit functions. Those that call none of TLX's keep their keys."""
    wraps_method(DependenciesFinder, "_update_hash", _update_hash)
