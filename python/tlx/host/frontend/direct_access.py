"""Lets each thread read and add to global memory where it holds its elements.

Triton gives a tensor's load the layout that coalesces best, and converts it, or what it meets,
through shared memory. Beside an accumulator that costs barriers, and scratch that a pipelined
kernel lacks. Inline assembly is elementwise to Triton, and so takes the layout of its users.
Such a load is pure too, so it may leave a loop, or start before a wait for the tensor cores.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import triton.language as tl
from triton.language.semantic import TritonSemantic

from tlx.host.patching import Patch, TemporaryPatches, temporarily, wrapping
from tlx.host.values import unwrap

_IS_DIRECT = ContextVar("is_direct", default=False)
_INTEGERS = {8: tl.int8, 16: tl.int16, 32: tl.int32, 64: tl.int64}


def _assembly(semantic: Any, text: str, kinds: str, operands: Any, dtype: Any, pure: bool) -> Any:
    pointer, *others = operands
    operands = [semantic.cast(pointer, tl.int64), *others]
    return tl.inline_asm_elementwise(text, kinds, operands, dtype, pure, 1, _semantic=semantic)


def _load(stock: Callable[..., Any], semantic: Any, *args: Any) -> Any:
    loaded = stock(semantic, *args)  # Checks the arguments. Unused, it is erased.
    pointer, mask, other, is_volatile = *args[:3], args[-1]
    if not _IS_DIRECT.get() or is_volatile:
        return loaded
    dtype = loaded.dtype
    bits = max(dtype.primitive_bitwidth, 8)
    width, kind = {64: (64, "l"), 32: (32, "r")}.get(bits, (16, "h"))
    text, kinds, operands = f"ld.global.nc.b{bits} $0, [$1];", f"={kind},l", [pointer]
    if mask is not None:
        fill = semantic.to_tensor(0) if other is None else other
        fill = semantic.cast(fill, dtype)
        if dtype != tl.int1:
            fill = semantic.bitcast(fill, _INTEGERS[bits])
        text = f"{{ .reg .pred p; setp.ne.b32 p, $2, 0; mov.b{width} $0, $3; @p {text} }}"
        kinds = f"=&{kind},l,r,{kind}"  # The result is written before the address is read.
        operands += [semantic.cast(mask, tl.int32), semantic.cast(fill, _INTEGERS[width])]
    word = _assembly(semantic, text, kinds, operands, _INTEGERS[width], True)
    word = semantic.cast(word, _INTEGERS[bits])
    return semantic.cast(word, dtype) if dtype == tl.int1 else semantic.bitcast(word, dtype)


def _atomic_add(stock: Callable[..., Any], semantic: Any, *args: Any) -> Any:
    pointer, value, mask, order, _ = args
    shape = pointer.type.get_block_shapes() if pointer.type.is_block() else []
    # Assembly runs in every thread that holds an element. Of a wgmma's tile, only one does.
    is_whole = len(shape) == 2 and shape[0] % 64 == 0 and shape[1] >= 8
    suits = is_whole and semantic.builder.options.arch == "sm90" if _IS_DIRECT.get() else False
    if not suits or order != "relaxed" or pointer.dtype.element_ty != tl.float32:
        return stock(semantic, *args)
    pointer, value, mask = semantic.atom_red_typechecking_impl(pointer, value, mask, "add")
    text = (
        "{ .reg .pred p; setp.ne.b32 p, $3, 0; @p atom.relaxed.gpu.global.add.f32 $0, [$1], $2; }"
    )
    operands = pointer, value, semantic.cast(mask, tl.int32)
    return _assembly(semantic, text, "=f,l,f,r", operands, tl.float32, False)


def _patches() -> list[Patch]:
    return [
        wrapping(TritonSemantic, "load", _load),
        wrapping(TritonSemantic, "atomic_add", _atomic_add),
    ]


_PATCHES = TemporaryPatches(_patches)


@tl.core.builtin
def directly(function: Any, *args: Any, _semantic: Any = None, _generator: Any = None) -> Any:
    """Call a jit function that loads only from memory that the kernel does not write."""
    options = getattr(getattr(_generator, "builder", None), "options", None)  # None if simulated.
    is_nvidia = str(getattr(options, "arch", "")).startswith("sm")
    with _PATCHES, temporarily(_IS_DIRECT, is_nvidia):
        return _generator.call_JitFunction(unwrap(function), list(args), {})
