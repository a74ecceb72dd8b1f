"""Makes a jit function's cache key follow its meaning, and nothing else.

Triton's key leaves out the dtype or builtin that a captured name stands for. Two epilogues from one
factory, one for each type, then had one key and ran the same code.

Before 3.8, Triton's key lists a callee's global constants only if that callee had been hashed
earlier in the process. A kernel on disk was then compiled again by a program that used its
operators in another order.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import triton.language as tl
from triton.runtime.jit import DependenciesFinder

from tlx.host.patching import wraps_method


def _update_hash(stock: Callable[..., None], finder: Any, callee: Any) -> None:
    """The callee's own key covers its constants, and TLX's never change."""
    before = dict(finder.used_global_vals)
    stock(finder, callee)
    if callee.__module__.startswith("tlx."):
        finder.used_global_vals = before


def _alias_of(value: Any, name: str, in_closure: bool) -> str:
    """What `name` stands for, if the source does not tell and Triton does not hash it."""
    if isinstance(value, tl.dtype):
        return repr(value)
    if isinstance(value, ModuleType):
        return value.__name__ if in_closure else ""
    is_builtin = isinstance(value, FunctionType) and value.__module__.startswith("triton.")
    if is_builtin and (in_closure or value.__name__ != name):
        return f"{value.__module__}.{value.__name__}"
    return ""


def _record_reference(
    stock: Callable[..., None], finder: Any, value: Any, scope: Any = None, name: Any = None
) -> None:
    stock(finder, value, scope, name)
    if name and (meaning := _alias_of(value, name, scope is finder.nonlocals)):
        finder.hasher.update(f"{name}={meaning}".encode())


def install() -> None:
    """Patch the hashing of jit functions. A plain one without such aliases keeps its key."""
    wraps_method(DependenciesFinder, "record_reference", _record_reference)
    wraps_method(DependenciesFinder, "_update_hash", _update_hash)
