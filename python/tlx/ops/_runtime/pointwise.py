"""Finds what is not pointwise in a user's function, whose results would depend on our tiles."""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import triton
import triton.language as tl

# The builtins, and methods of tensors, that combine elements or depend on their positions.
_NAMES = frozenset(
    {
        *("sum", "max", "min", "argmax", "argmin", "xor_sum", "reduce_or", "reduce", "softmax"),
        *("cumsum", "cumprod", "associative_scan", "sort", "topk", "histogram", "dot"),
        *("flip", "trans", "permute", "T", "gather", "arange", "program_id"),
        *("dot_scaled", "bitonic_merge", "num_programs"),
    }
)
_BUILTINS = {id(getattr(tl, name)) for name in _NAMES if hasattr(tl, name)}


def _resolve(node: ast.AST, scope: Mapping[str, Any]) -> Any:
    """The global, or the member of a module, that `node` names; or None."""
    if isinstance(node, ast.Attribute):
        owner = _resolve(node.value, scope)
        return getattr(owner, node.attr, None) if isinstance(owner, ModuleType) else None
    return scope.get(node.id) if isinstance(node, ast.Name) else None


def first_offence(function: Any, callers: tuple[Any, ...] = ()) -> tuple[str, str] | None:
    """Its "file:line" and its source, in a jit function or the user's others that it calls."""
    lines, first = inspect.getsourcelines(function.fn)
    found = inspect.getclosurevars(function.fn)
    scope = {**function.fn.__globals__, **found.nonlocals}
    scope = {name: scope[name] for name in scope.keys() - set(function.fn.__code__.co_varnames)}
    for node in ast.walk(ast.parse(textwrap.dedent("".join(lines)))):
        if not isinstance(node, (ast.Attribute, ast.Name)):
            continue
        named = _resolve(node, scope)
        is_method = isinstance(node, ast.Attribute) and _resolve(node.value, scope) is None
        if id(named) in _BUILTINS or (is_method and getattr(node, "attr", None) in _NAMES):
            return f"{inspect.getfile(function.fn)}:{first + node.lineno - 1}", ast.unparse(node)
        is_own = isinstance(named, triton.JITFunction) and named not in (*callers, function)
        is_own = is_own and not str(named.fn.__module__).startswith("triton.")
        if is_own and (offence := first_offence(named, (*callers, function))):
            return offence
    return None
