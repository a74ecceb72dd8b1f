"""Register layouts that the kernel chooses, and that stay."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import triton.language as tl

from tlx.host.values import unwrap
from tlx.language import _arguments as check
from tlx.language import layouts
from tlx.language._core import emit, kernel, primitive
from tlx.language.types import as_buffer, buffered_tensor

_MFMA_TILES = ((32, 32), (16, 16), (64, 4), (4, 64))


class matrix_layout(layouts.layout_encoding):
    """Base class of the register layouts of AMD's matrix instructions."""

    def _attrs(self, shape: layouts.Shape) -> dict[str, Any]:
        """This layout of a `shape` tensor, as attributes of `tlx.require_layout`."""
        raise NotImplementedError


class amd_mfma_layout(matrix_layout):
    """The layout of an MFMA's result, as Gluon's `AMDMFMALayout`.

    Args:
        version: 3 for gfx942, 4 for gfx950.
        instr_shape: The instruction's M, N and K.
        transposed: Whether each lane holds neighbours in a row, and not in a column.
        warps_per_cta: The task's waves along each dimension.
        element_bitwidth: Of the result: 32 or 64.
        tiles_per_warp: Adjacent instruction tiles of one wave along each dimension.
        cga_layout: Empty; these chips have no clusters.
    """

    def __init__(
        self,
        version: int,
        instr_shape: Sequence[int],
        transposed: bool,
        warps_per_cta: Sequence[int],
        element_bitwidth: int = 32,
        tiles_per_warp: Sequence[int] | None = None,
        cga_layout: Any = None,
    ) -> None:
        self.version = check.constant("version", unwrap(version), 3, 4)
        shape = check.sequence("instr_shape", unwrap(instr_shape), 3)
        self.instr_shape = list(check.shape("instr_shape", shape))
        if shape[:2] not in _MFMA_TILES:
            raise ValueError(f"instr_shape is {list(shape)}; M and N must be one of {_MFMA_TILES}")
        self.transposed = check.flag("transposed", unwrap(transposed))
        self.warps_per_cta = list(check.shape("warps_per_cta", unwrap(warps_per_cta)))
        self.element_bitwidth = unwrap(element_bitwidth)
        if self.element_bitwidth not in (32, 64):
            raise ValueError(f"element_bitwidth is {self.element_bitwidth}; it must be 32 or 64")
        rank = len(self.warps_per_cta)
        tiles = check.sequence("tiles_per_warp", unwrap(tiles_per_warp) or (1,) * rank, rank)
        self.tiles_per_warp = list(check.shape("tiles_per_warp", tiles))
        if unwrap(cga_layout):
            raise ValueError("cga_layout must be empty: gfx942 and gfx950 have no clusters")

    def _attrs(self, shape: layouts.Shape) -> dict[str, Any]:
        target, warps = kernel().target, math.prod(self.warps_per_cta)
        if not target.has("mfma"):
            raise ValueError(f"{target.name} has no MFMA layouts; use tlx.layout(shape=, stride=)")
        if self.version != target.mfma_version:
            raise ValueError(
                f"the layout has version={self.version}; {target.name} needs {target.mfma_version}"
            )
        if len(shape) != len(self.warps_per_cta) or len(shape) not in (2, 3):
            raise ValueError(
                f"warps_per_cta is {self.warps_per_cta} and the shape {list(shape)}; "
                "both must have 2 entries, or both 3"
            )
        if warps != kernel().num_warps:
            raise ValueError(f"the layout is for {warps} warps; this task has {kernel().num_warps}")
        mfma = [self.version, *self.instr_shape, int(self.transposed), self.element_bitwidth]
        return {"mfma": mfma, "warps": self.warps_per_cta, "tiles": self.tiles_per_warp}


class dot_operand_layout(matrix_layout):
    """The layout of operand 0 or 1 of the MFMA `parent`; a lane holds runs of `k_width` along K."""

    def __init__(self, operand_index: int, parent: amd_mfma_layout, k_width: int = 8) -> None:
        self.operand_index = check.constant("operand_index", unwrap(operand_index), 0, 1)
        self.parent = unwrap(parent)
        if not isinstance(self.parent, amd_mfma_layout):
            raise TypeError(f"parent must be a tlx.amd_mfma_layout, not {self.parent!r}")
        (self.k_width,) = check.shape("k_width", (unwrap(k_width),))

    def _attrs(self, shape: layouts.Shape) -> dict[str, Any]:
        return {**self.parent._attrs(shape), "dot_operand": [self.operand_index, self.k_width]}


@primitive()
def require_layout(
    x: tl.tensor, layout: Any, pin: bool = True, late_address_compute: bool = False
) -> tl.tensor:
    """`x` in a register layout, which then follows elementwise ops, loops, calls and `tl.dot`.

    With `pin=False` the compiler may choose another. On AMD, with `late_address_compute`, the LDS
    addresses that take `x` to this layout are computed here, and hold no registers elsewhere.
    """
    shape = check.shape_of(check.block("x", x))
    if layout is None:
        raise TypeError("layout must be a register layout, not None")
    if layouts.unless_dummy(layout, shape) is None:
        return x
    if isinstance(layout, matrix_layout):
        attrs = layout._attrs(shape)
    else:
        attrs = layouts.register_attrs(layout, shape)
    late = check.flag("late_address_compute", late_address_compute)
    if late and not kernel().target.has("amdgcn"):
        kernel().warn(f"require_layout ignores late_address_compute on {kernel().target.name}")
    attrs["recompute"] = late and kernel().target.has("amdgcn")
    return emit("require_layout", x, result=x.type, hint=not check.flag("pin", pin), **attrs)


@primitive()
def release_layout(x: tl.tensor) -> tl.tensor:
    """`x`, free of its explicit layout. It is an error if it has none."""
    return emit("release_layout", check.block("x", x), result=x.type)


@primitive()
def zeros(shape: Sequence[int], dtype: tl.dtype, layout: Any = None) -> tl.tensor:
    """`tl.zeros`, pinned to `layout` if one is given."""
    if not isinstance(dtype, tl.dtype):
        raise TypeError(f"dtype must be an element type, not {check.describe(dtype)}")
    value = kernel().zeros(check.shape("shape", shape), dtype)
    return value if layout is None else require_layout(value, layout)


@primitive()
def assert_same_layout(lhs: Any, rhs: Any) -> None:
    """A compile error unless two tensors, or two buffers, end up in one layout.

    `rhs` may also be a layout. The simulator has no layouts, and checks only the arguments.
    """
    if isinstance(lhs, buffered_tensor):
        lhs = as_buffer("lhs", lhs)
        if isinstance(rhs, layouts.layout_encoding):
            attrs = layouts.shared_attrs(rhs, check.shape_of(lhs))
            rhs = emit("reinterpret", lhs, result=lhs.type, **attrs)
        rhs = as_buffer("rhs", rhs)
    else:
        check.block("lhs", lhs)
        if isinstance(rhs, layouts.layout_encoding):
            rhs = zeros(check.shape_of(lhs), tl.int32, rhs)
        check.block("rhs", rhs)
    if check.shape_of(lhs) != check.shape_of(rhs):
        raise ValueError(f"{check.describe(lhs)} and {check.describe(rhs)} differ in shape")
    emit("dump_layout", lhs, compared=True)
    emit("dump_layout", rhs, compared=True)


@primitive("amdgcn", instead="tl.reshape and tl.split")
def extract_slice(source: tl.tensor, shape: Sequence[int], offsets: Sequence[int]) -> tl.tensor:
    """The block of `shape` at `offsets` of a pinned tensor, in the same layout.

    No data moves, so it is an error if some would have to change threads.
    """
    whole = check.shape_of(check.block("source", source))
    extents = check.shape("shape", check.sequence("shape", shape, len(whole)))
    starts = check.constants("offsets", check.sequence("offsets", offsets, len(whole)))
    for start, extent, limit in zip(starts, extents, whole, strict=True):
        if start % extent or start + extent > limit:
            raise ValueError(
                f"the block {list(extents)} at {list(starts)} must lie inside {list(whole)}, "
                "at multiples of its own extents"
            )
    result = tl.block_type(source.dtype, list(extents))
    return emit("extract_slice", source, result=result, offsets=starts)
