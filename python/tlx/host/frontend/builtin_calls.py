"""Shows a kernel's calls of Triton's builtins to TLX's rules, and corrects two of Triton's own."""

from __future__ import annotations

import ast
import math
import struct
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import triton.language as tl
from triton.compiler.code_generator import CodeGenerator
from triton.language.semantic import TritonSemantic

from tlx.errors import SourceLine
from tlx.host.frontend import generation
from tlx.host.frontend.functions import definition_line
from tlx.host.frontend.markers import current_line
from tlx.host.patching import wraps_method
from tlx.host.values import unwrap


class Call(NamedTuple):
    """One use of the builtin, or of the loop's keyword, that is called `name`."""

    name: str
    kernel: generation.Generation
    semantic: Any
    arch: str
    where: SourceLine


def _call(name: str, kernel: generation.Generation, generator: Any, node: ast.AST) -> Call:
    arch = generator.builder.options.arch
    return Call(name, kernel, generator.semantic, arch, current_line(generator, node))


def watch_builtins(names: Collection[str], rule: Callable[[Call, Any, Any], Any]) -> None:
    """Give `rule` each accepted call of these, with plain arguments. It may replace the result."""

    def call(stock: Any, generator: Any, node: ast.AST, fn: Any, args: Any, kwargs: Any) -> Any:
        result = stock(generator, node, fn, args, kwargs)
        name, kernel = getattr(fn, "__qualname__", ""), generation.current()
        is_watched = name in names and fn.__module__.startswith("triton.language")
        if not (is_watched and kernel and kernel.is_checked):
            return result
        owner = [fn.__self__] if hasattr(fn, "__self__") else []
        keywords = {key: unwrap(value) for key, value in kwargs.items()}
        replaced = rule(_call(name, kernel, generator, node), (*owner, *unwrap(args)), keywords)
        return result if replaced is None else replaced

    wraps_method(CodeGenerator, "call_Function", call)


def watch_loop_options(names: Collection[str], rule: Callable[[Call, Any], None]) -> None:
    """Give `rule` each of these keywords of a TLX kernel's loops, with its value."""

    def visit_for(stock: Any, generator: Any, node: Any) -> Any:
        kernel = generation.current()
        for keyword in getattr(node.iter, "keywords", ()):
            if kernel and keyword.arg in names and kernel.is_tlx:
                value = unwrap(generator.visit(keyword.value))
                rule(_call(keyword.arg, kernel, generator, node), value)
        return stock(generator, node)

    wraps_method(CodeGenerator, "visit_For", visit_for)


def rewrite_in_clusters(rewrite: Callable[[Any, Callable[[Any], ast.expr]], None]) -> None:
    """Give `rewrite` each function's definition, and a way to name an object in that."""

    def visit_definition(stock: Any, generator: Any, node: Any) -> Any:
        options = vars(generator.builder.options)
        largest = options.get("preferred_ctas_per_cga") or options.get("ctas_per_cga") or ()
        if math.prod(largest) > 1:
            rewrite(node, ast.Constant)
        return stock(generator, node)

    wraps_method(CodeGenerator, "visit_FunctionDef", visit_definition)


def _has_native_tma(stock: Callable[..., bool], semantic: Any) -> bool:
    """Triton asks the machine's own GPU, which need not be the target, or exist."""
    if not generation.is_checked():
        return stock(semantic)
    arch = str(semantic.builder.options.arch)
    return arch.startswith("sm") and int(arch[2:]) >= 90


def _bf16_bits(value: float) -> int:
    bits = int.from_bytes(struct.pack("<f", value), "little")
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16


def _scalar_constant(stock: Callable[..., Any], semantic: Any, value: Any, dtype: Any) -> Any:
    """Triton makes a bf16 constant from text with six decimals, so that 1e-7 becomes 0.

    From 16 up, six decimals tell all fp32 apart.
    """
    kernel = generation.current()
    if dtype is not tl.bfloat16 or kernel is None or not kernel.is_checked:
        return stock(semantic, value, dtype)
    if not abs(value) < 16 or _bf16_bits(value) == _bf16_bits(round(value, 6)):
        return stock(semantic, value, dtype)
    if kernel.is_tlx:
        return semantic.cast(stock(semantic, value, tl.float32), dtype)
    text = f"Triton compiles the bf16 constant {value} as {value:.6f}; convert an fp32 one instead"
    kernel.warn_at_end(definition_line(kernel.kernel), "warning.simulation", lambda: text)
    return stock(semantic, value, dtype)


def install() -> None:
    """Apply the corrections."""
    wraps_method(TritonSemantic, "_has_native_tma", _has_native_tma)
    wraps_method(TritonSemantic, "scalar_constant", _scalar_constant)
