"""Which registers hold a value, and the order of matrix instructions."""

from __future__ import annotations

from typing import Any

import triton.language as tl

from tlx.language import _arguments as check
from tlx.language._core import emit, kernel, primitive
from tlx.language.amd import amd_sched_barrier

_FILES = ("agpr", "vgpr")
_FILE_OF_ROLE = {"transient": "vgpr", "persistent": "agpr"}
_MAX_GROUP = 32
_ALL_BUT_MFMA = 0x7F6  # Of LLVM's sched_barrier mask; bit 0, any ALU, includes MFMA.
_NO_SUCH_FILES = "the value itself: NVIDIA has one register file"


def _hold(name: str, value: Any, file: Any, group: int = 1) -> tl.tensor:
    if check.block(name, value).dtype.is_ptr() or value.dtype.primitive_bitwidth not in (16, 32):
        raise TypeError(f"{name} is {check.describe(value)}; its elements must have 16 or 32 bits")
    file = check.choice("the register class", file, _FILES)
    return emit("register_class", value, result=value.type, file=file, group=group)


@primitive()
def assume_uniform(value: Any) -> tl.tensor:
    """Lane 0's copy of a scalar that is the same in every lane, so that AMD keeps it in an SGPR."""
    runtime = isinstance(value, tl.tensor) and not value.type.is_block()
    if not runtime and not isinstance(value, (int, float)):
        raise TypeError(f"value must be a scalar, not {check.describe(value)}")
    scalar = kernel().semantic.to_tensor(value)
    if not scalar.dtype.is_ptr() and scalar.dtype.primitive_bitwidth < 16:
        raise TypeError(f"value is {check.describe(scalar)}; it must have 16 bits or more")
    return emit("uniform", scalar, result=scalar.type) if kernel().target.has("amdgcn") else scalar


@primitive("mfma", instead=_NO_SUCH_FILES)
def amd_register_resident(
    value: tl.tensor, register_class: str = "agpr", registers_per_group: int = 1
) -> tl.tensor:
    """`value`, held in "agpr" or "vgpr" registers, in runs of 1, 2, 4, ... 32."""
    group = check.constant("registers_per_group", registers_per_group, 1, _MAX_GROUP)
    if not check.is_power_of_two(group):
        raise ValueError(f"registers_per_group is {group}; it must be a power of two")
    return _hold("value", value, register_class, group)


@primitive("mfma", instead=_NO_SUCH_FILES)
def amd_register_handoff(value: tl.tensor, register_class: str = "vgpr") -> tl.tensor:
    """`value`, as the start of a new live range in "vgpr" or "agpr" registers."""
    return _hold("value", value, register_class)


@primitive("mfma", instead="tlx.async_dot")
def amd_scheduled_mfma(
    a: tl.tensor,
    b: tl.tensor,
    acc: tl.tensor,
    accumulator_role: str,
    resident_operand: int | None = None,
    accumulator_register_class: str | None = None,
    initialize: bool = False,
) -> tl.tensor:
    """`a @ b + acc`, or with `initialize` `a @ b`, on MFMAs that keep their order in the source.

    The operands are fp16 or bf16, and `acc` is fp32. A "transient" result is held in VGPRs and
    a "persistent" one in AGPRs, unless `accumulator_register_class` says otherwise.
    `resident_operand`, 0 or 1, is read from AGPRs.
    """
    operands = [check.block("a", a), check.block("b", b)]
    half = a.dtype == b.dtype and a.dtype in (tl.float16, tl.bfloat16)
    if not half or check.block("acc", acc).dtype != tl.float32:
        found = ", ".join(map(check.describe, (a, b, acc)))
        raise TypeError(f"a and b must be both fp16 or both bf16, and acc fp32, not {found}")
    usual = _FILE_OF_ROLE[check.choice("accumulator_role", accumulator_role, _FILE_OF_ROLE)]
    if resident_operand is not None:
        which = check.constant("resident_operand", resident_operand, 0, 1)
        operands[which] = _hold("the operand", operands[which], "agpr", 4)
    if check.flag("initialize", initialize):
        acc = kernel().zeros(check.shape_of(acc), tl.float32)
    product = kernel().call(tl.dot, *operands, acc)
    product = _hold("acc", product, accumulator_register_class or usual, 4)
    amd_sched_barrier(_ALL_BUT_MFMA)
    return product


@primitive("mfma", instead="tlx.async_dot_wait")
def amd_mfma_commit(value: Any, preserve: tl.tensor | None = None) -> Any:
    """`value`, a tensor or tuple of MFMA results, past a point that no instruction crosses.

    With `preserve`, the result is a flat tuple that ends in it. LLVM adds the wait states.
    """
    values = [check.block("value", x) for x in (value if isinstance(value, tuple) else (value,))]
    amd_sched_barrier(0)
    if preserve is not None:
        return tl.tuple([*values, check.block("preserve", preserve)])
    return tl.tuple(values) if isinstance(value, tuple) else value


@primitive()
def dot_scaled(
    lhs: tl.tensor,
    lhs_scale: Any,
    lhs_format: str,
    rhs: tl.tensor,
    rhs_scale: Any,
    rhs_format: str,
    acc: tl.tensor | None = None,
    fast_math: bool = False,
    lhs_k_pack: bool = True,
    rhs_k_pack: bool = True,
    out_dtype: tl.dtype = tl.float32,
    tiles_per_warp: Any = None,
) -> tl.tensor:
    """`tl.dot_scaled`. `tiles_per_warp` is a hint that Triton lacks, so it only warns."""
    if tiles_per_warp is not None:
        kernel().warn("tlx.dot_scaled ignores tiles_per_warp")
    sides = (lhs, lhs_scale, tl.constexpr(lhs_format), rhs, rhs_scale, tl.constexpr(rhs_format))
    return kernel().call(tl.dot_scaled, *sides, acc, fast_math, lhs_k_pack, rhs_k_pack, out_dtype)
