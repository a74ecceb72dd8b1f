"""Calls of Triton's builtins that fail late, or do not do as asked, in a TLX kernel.

A rule runs after its builtin has accepted the arguments, and takes the same ones. It may raise
`ValueError`, or give a result in place of the builtin's.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import triton.language as tl

from tlx.compiler import assembly_rules
from tlx.errors import CompileError
from tlx.host.frontend.builtin_calls import Call
from tlx.host.values import DESCRIPTOR_STORES
from tlx.language import descriptor_limits
from tlx.targets import having


def _make_descriptor(
    call: Call, base: Any, shape: Any, strides: Any, *args: Any, **kwargs: Any
) -> None:
    descriptor_limits.check_tensor(shape, strides, base.dtype.element_ty.primitive_bitwidth // 8)


def _load_tile(call: Call, desc: Any, offsets: Any, *args: Any, **kwargs: Any) -> None:
    descriptor_limits.check_offsets(offsets, desc.dtype, stores=False)


def _store_tile(call: Call, desc: Any, offsets: Any, *args: Any, **kwargs: Any) -> None:
    descriptor_limits.check_offsets(offsets, desc.dtype, stores=True)


def _move_rows(call: Call, desc: Any, *args: Any, **kwargs: Any) -> None:
    if call.arch in having("tma") - having("tma_gather"):
        raise ValueError(
            f"TMA gathers and scatters rows on Blackwell, not on {call.arch}; use tl.load or "
            "tl.store with a tensor of pointers"
        )


def is_symmetric(x: Any, low: Any, high: Any) -> bool:
    """Whether NVIDIA clamps by one instruction, which takes a NaN to the bound of its sign."""
    numbers = isinstance(low, (int, float)) and isinstance(high, (int, float))
    is_narrow = isinstance(x, tl.tensor) and x.type.is_block() and not x.dtype.is_fp64()
    return numbers and is_narrow and low == -high and high > 0


def _clamp(
    call: Call, x: Any, min: Any, max: Any, propagate_nan: Any = tl.PropagateNan.NONE
) -> Any:
    """Else a NaN's result would depend on which bounds Triton's passes find to be symmetric.

    On fp64 they also choose an instruction that does not exist.
    """
    if is_symmetric(x, min, max) or not call.kernel.is_tlx:
        return None
    raised = tl.maximum(x, min, propagate_nan, _semantic=call.semantic)
    return tl.minimum(raised, max, propagate_nan, _semantic=call.semantic)


def _histogram(call: Call, input: Any, *args: Any, **kwargs: Any) -> None:
    if input.dtype.primitive_bitwidth != 32:
        raise ValueError(f"it counts 32-bit integers, not {input.dtype}; use .to(tl.int32)")


def _assembly(call: Call, asm: str, *args: Any, **kwargs: Any) -> None:
    kernel = call.kernel
    kernel.warn_at_end(
        call.where, "warning.assembly", lambda: assembly_rules.hazard(asm, kernel.workers)
    )


_ON_NVIDIA: dict[str, Callable[..., Any]] = {
    "make_tensor_descriptor": _make_descriptor,
    "load_tensor_descriptor": _load_tile,
    "store_tensor_descriptor": _store_tile,
    "tensor_descriptor_base.load": _load_tile,
    **{f"tensor_descriptor_base.{name}": _store_tile for name in DESCRIPTOR_STORES},
    "tensor_descriptor_base.gather": _move_rows,
    "tensor_descriptor_base.scatter": _move_rows,
    "clamp": _clamp,
}
RULES = {**_ON_NVIDIA, "histogram": _histogram, "inline_asm_elementwise": _assembly}


def apply(call: Call, args: Any, kwargs: Any) -> Any:
    """What the rule for this call gives, if it has one on this target."""
    if call.name in _ON_NVIDIA and call.arch not in having("ptx"):
        return None
    rule = RULES[call.name]
    try:
        return rule(call, *args, **kwargs)
    except ValueError as error:
        spelled = f"tl.{call.name}".replace("tl.tensor_descriptor_base", "descriptor")
        code = "compile.unsupported" if rule is _move_rows else "compile.argument"
        raise CompileError(f"{spelled}: {error}", call.where, code) from error


# Options of `tl.range` for passes of Triton's that a TLX kernel does not go through.
LOOP_OPTIONS = {
    "warp_specialize": "use tlx.async_tasks",
    "flatten": "write one loop",
    "num_stages": "write the pipeline with buffers",
}
_OWN_PIPELINE = {"alloc", "alloc_barriers", "tasks"}


def check_loop_option(option: Call, value: Any) -> None:
    """Warn if this keyword of a loop asks for something, and that turns out to be ignored."""
    name, kernel = option.name, option.kernel

    def message() -> str | None:
        is_ignored = kernel.ops & _OWN_PIPELINE if name == "num_stages" else kernel.has_markers
        advice = LOOP_OPTIONS[name]
        return f"tl.range ignores {name}={value} in this kernel; {advice}" if is_ignored else None

    if isinstance(value, int) and value > (name == "num_stages"):
        kernel.warn_at_end(option.where, "warning.ignored", message)
