"""Refuses an epilogue that is not pointwise, whose results would depend on the kernel's tiles."""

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
    }
)
_BUILTINS = {id(getattr(tl, name)) for name in _NAMES if hasattr(tl, name)}


def _resolve(node: ast.AST, scope: Mapping[str, Any]) -> Any:
    """The global, or the member of a module, that `node` names; or None."""
    if isinstance(node, ast.Attribute):
        owner = _resolve(node.value, scope)
        return getattr(owner, node.attr, None) if isinstance(owner, ModuleType) else None
    return scope.get(node.id) if isinstance(node, ast.Name) else None


def check_pointwise(function: Any, callers: tuple[Any, ...] = ()) -> None:
    """Read the source of a jit function, and of the user's jit functions that it calls."""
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
            raise ValueError(
                f"{inspect.getfile(function.fn)}:{first + node.lineno - 1}: tlx.ops.Epilogue: "
                f"{ast.unparse(node)} is not pointwise, and would see only one strip of the "
                "product; reduce the outputs afterwards, and pass positions as inputs"
            )
        is_own = isinstance(named, triton.JITFunction) and named not in (*callers, function)
        if is_own and not str(named.fn.__module__).startswith("triton."):
            check_pointwise(named, (*callers, function))
