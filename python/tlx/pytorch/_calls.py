"""Has Inductor's generated code call our ops through their replays, not through the dispatcher.

Passing a call's arguments into C++ and back takes the host longer than launching its kernels.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._inductor.codegen.wrapper import ExternKernelAllocLine
from torch._inductor.select_algorithm import extern_kernels
from torch._inductor.virtualized import V

from tlx.ops._runtime.replay import replayed
from tlx.ops._runtime.trace import KERNELS

CALLERS: dict[Any, Callable[..., Any]] = {}  # For each op, what generated code calls.


def _name(op: Any) -> str:
    return f"tlx_{op._opname}"


def _caller(op: Any) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        return op(*args)

    call.__name__ = _name(op)
    return replayed(call)


def _write_call(applies: Callable[[], bool], node: Any, writeline: Callable[..., None]) -> None:
    if applies() and not (V.graph.cpp_wrapper or V.graph.fx_wrapper):
        args = ", ".join(node.codegen_args())  # This also fills `kwargs` with the defaults,
        if all(value is None for value in node.kwargs.values()):  # of which ours are all None.
            writeline(f"{node.get_name()} = extern_kernels.{_name(node.op_overload)}({args})")
            return
    writeline(ExternKernelAllocLine(V.graph.wrapper_code, node))


def register(applies: Callable[[], bool]) -> None:
    """For every op so far, in each graph that is compiled while `applies` gives true."""
    if torch.__version__ < "2.11":  # Inductor has no such registry.
        return
    from torch._inductor.codegen import custom_extern_kernel_codegen as registry

    codegen = registry.CustomCodegen(python=functools.partial(_write_call, applies))
    for op in KERNELS:
        CALLERS[op] = _caller(op)
        setattr(extern_kernels, _name(op), CALLERS[op])
        registry.CUSTOM_EXTERN_KERNEL_CODEGEN[f"torch.ops.{op}"] = codegen
