"""Gives a user's jit function a name, by which it passes through a `torch.library` schema."""

from __future__ import annotations

import threading
from typing import Any

import torch
import triton

_FUNCTIONS: dict[str, Any] = {}
_TRACED = threading.local()


def _register(function: Any) -> str | None:
    if not isinstance(function, triton.JITFunction):
        return None
    _FUNCTIONS[name := f"{function.__name__}_{function.cache_key[:16]}"] = function
    return name


def _note_traced(context: Any) -> None:
    """Runs while Dynamo traces `name_of`. It guards on a jit function, but cannot pass one on."""
    variable = context.get_local("function")._i_will_not_complain_if_bc_breaks_VariableTracker()
    variable = variable.realize()
    _TRACED.name = _register(getattr(variable, "kernel", None))


def constant_result(function: Any) -> Any:
    """`torch.compiler.assume_constant_result`, without the import of Dynamo."""
    function._dynamo_marked_constant = True
    return function


@constant_result
def _traced_name() -> Any:
    return _TRACED.name


@constant_result
def _constant_name(function: Any) -> Any:
    return _register(function)


def name_of(function: Any) -> Any:
    """A name that follows the function's source; or None if it is no jit function."""
    if not torch.compiler.is_dynamo_compiling():
        return _register(function)
    from torch._dynamo.comptime import comptime

    comptime(_note_traced)
    # Without a GPU, Dynamo takes it for any other object.
    return _traced_name() or _constant_name(function)


def named(op: str, name: str) -> Any:
    """The function of that name."""
    if name not in _FUNCTIONS:
        raise ValueError(
            f"tlx.ops.{op}: this graph uses the jit function {name}, which this process has not "
            f"seen; first call tlx.ops.{op} once with it"
        )
    return _FUNCTIONS[name]
