"""Buffers in on-chip memory: allocation, views, loads and stores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import triton.language as tl

from tlx.language import _arguments as check
from tlx.language import layouts, pins, tensor_memory
from tlx.language._core import emit, kernel, primitive
from tlx.language.aliasing import storage_alias_spec_type_class, tensor_or_spec
from tlx.language.pieces import buffers as pieced
from tlx.language.pieces import grids, registers
from tlx.language.types import (
    as_buffer,
    buffered_tensor,
    buffered_tensor_type,
    check_fits,
    check_tokens,
    same_bits,
    storage_kind,
)


@primitive()
def local_alloc(
    shape: Sequence[int],
    dtype: tl.dtype,
    num: int,
    storage: storage_kind = storage_kind.smem,
    reuse: buffered_tensor | storage_alias_spec_type_class | None = None,
    layout: Any = None,
) -> buffered_tensor:
    """An array of `num` uninitialized buffers. They lie in pieces unless `shape` is powers of two.

    `reuse` places the array at the start of another array, or in a `storage_alias_spec`.
    Without `layout`, the buffers' uses decide how elements are arranged.

    On Blackwell, `storage_kind.tmem` gives buffers of 64 or 128 rows in tensor memory.
    """
    return allocate(shape, dtype, num, storage, reuse, layout)


def allocate(
    shape: Any,
    dtype: Any,
    num: Any,
    storage: Any = storage_kind.smem,
    reuse: Any = None,
    layout: Any = None,
    share: Sequence[int] = (),
) -> buffered_tensor:
    """`local_alloc`, in the pieces of one `share` of the buffer if that is given."""
    extents = check.extents("shape", shape)
    check.element_type("dtype", dtype)
    count = check.constant("num", num, 1)
    tensor_memory.check_storage(storage)
    array_type = buffered_tensor_type(dtype, extents, count, storage, layout)
    # A kernel that is only somewhat too large is refused later, with a table of all its buffers.
    check.shared_bytes(str(array_type), count * array_type.nbytes, slack=16)
    backing = None if reuse is None else tensor_or_spec(reuse, array_type)
    if array_type.in_tmem:
        if layout is not None:
            raise ValueError("layout is for shared memory; in tensor memory the dots decide it")
        return emit("tmem_alloc", backing, result=tensor_memory.checked_tile(array_type))
    if grids.needs_pieces(extents):
        if layout is not None:
            raise ValueError(f"a layout needs powers of two, not {list(extents)}; leave it out")
        piece = grids.stored_piece_of(share or extents, array_type.element_bits // 8)
        return pieced.allocate(array_type, piece, backing)
    return emit("alloc", backing, result=array_type, **layouts.shared_attrs(layout, extents))


@primitive()
def local_view(local_allocated_buffers: Any, buffer_idx: Any) -> Any:
    """Slot `buffer_idx` of an array of buffers or barriers; the same as `x[buffer_idx]`.

    On a single buffer it drops the leading dimension, or gives shape [1] at rank 1.
    """
    if not isinstance(local_allocated_buffers, buffered_tensor):
        found = check.describe(local_allocated_buffers)
        raise TypeError(f"only buffers and barriers can be indexed, not {found}")
    return local_allocated_buffers[buffer_idx]


@primitive()
def local_slice(buffer: buffered_tensor, offset: Sequence[Any], shape: Sequence[int]) -> Any:
    """The window of `shape` at `offset`. A constant offset is a multiple of the window's extent.

    So is a runtime one, unless the window is only sliced, transposed, loaded, stored (remotely
    too), gathered or scattered. Of a buffer in pieces, a window is whole pieces or lies inside one.
    A window that must cut through a swizzle's rows is accessed element by element, with a warning.
    """
    source = as_buffer("buffer", buffer, allow_tmem=True, allow_pieces=True)
    whole = check.shape_of(source)
    may_be_any = source.type.is_pieced or source.type.in_tmem
    extents = (check.extents if may_be_any else check.shape)(
        "shape", check.sequence("shape", shape, len(whole))
    )
    starts = check.sequence("offset", offset, len(whole))
    if source.type.in_tmem:
        if not isinstance(starts[0], int) or (starts[0], extents[0]) != (0, whole[0]):
            raise ValueError(f"a slice of {source.type} must keep all {whole[0]} rows")
        return tensor_memory.subslice(source, starts[1], extents[1])
    for axis, (start, extent, limit) in enumerate(zip(starts, extents, whole, strict=True)):
        known = start if isinstance(start, int) else 0
        if known < 0 or known + extent > limit:
            raise ValueError(
                f"the window [{known}, {known + extent}) leaves dimension {axis} of {source.type}"
            )
        if known % extent and not source.type.is_pieced:
            raise ValueError(
                f"offset {known} in dimension {axis} must be a multiple of the window's {extent}"
            )
    if source.type.is_pieced:
        return pieced.window(source, starts, extents)
    offsets = tuple(check.integer("each offset", start) for start in starts)
    return emit("slice", source, offsets, result=source.type.view(extents))


@primitive()
def local_trans(input: buffered_tensor, dims: Sequence[int] = (1, 0)) -> Any:
    """A view with its dimensions permuted. No data moves."""
    source = as_buffer("input", input, allow_pieces=True)
    order, shape = check.constants("dims", dims), check.shape_of(source)
    if sorted(order) != list(range(len(shape))):
        raise ValueError(f"dims is {list(order)}; it must permute the dimensions of {source.type}")
    if isinstance(source, pieced.PiecedBuffer):
        return pieced.transposed(source, order)
    result = source.type.view([shape[axis] for axis in order])
    return emit("trans", source, result=result, order=order)


@primitive()
def local_reshape(src: buffered_tensor, shape: Sequence[int]) -> Any:
    """A view of the same elements, in row-major order, under another shape."""
    source = as_buffer("src", src, allow_pieces=True)
    if source.type.is_pieced:
        return pieced.reshaped(source, check.extents("shape", shape))
    extents = check.shape("shape", shape)
    if math.prod(extents) != math.prod(source.type.shape):
        raise ValueError(f"shape {list(extents)} does not have as many elements as {source.type}")
    return emit("reshape", source, result=source.type.view(extents))


@primitive()
def local_reinterpret(
    src: buffered_tensor, dtype: tl.dtype, shape: Sequence[int] | None = None, layout: Any = None
) -> Any:
    """A view of the same bytes under another element type, and optionally shape and layout.

    Of an array in shared memory, it sees the buffers end to end. A `layout` of lower rank applies
    to each tile along the leading dimensions, and a zero basis in it passes over those offsets.
    """
    is_array = type(src) is buffered_tensor and src.type.num > 1 and not src.type.in_tmem
    source = src if is_array else as_buffer("src", src, allow_tmem=True)
    checked = check.extents if source.type.in_tmem else check.shape
    extents = check.shape_of(source) if shape is None else checked("shape", shape)
    result = source.type.view(extents, check.element_type("dtype", dtype))
    if source.type.in_tmem:
        if layout is not None:
            raise ValueError("layout is for shared memory; in tensor memory the dots decide it")
        return tensor_memory.reinterpret(source, result)
    attrs = layouts.view_attrs(layout, extents)
    spread = 1 << len(attrs.get("gaps", ()))
    needed, size = spread * result.nbytes, max(1, source.type.num) * source.type.nbytes
    if needed > size:
        raise ValueError(f"{result} takes {needed} bytes, but {source.type} has only {size}")
    if is_array and needed <= source.type.nbytes:
        source = source[0]
    if spread == 1:
        return emit("reinterpret", source, result=result, **attrs)
    wider = [spread * extents[0], *extents[1:]]
    whole = emit("reinterpret", source, result=result.view(wider), **attrs)
    return local_slice(whole, (0,) * len(extents), extents)


def _in_pieces(buffer: buffered_tensor) -> bool:
    return buffer.type.is_pieced or (buffer.type.in_tmem and grids.needs_pieces(buffer.type.shape))


def _each_piece(buffer: Any, *tiles: Any) -> list[tuple[Any, ...]]:
    """Tensor memory takes any width, but registers do not."""
    if not buffer.type.in_tmem:
        return list(pieced.each_piece(buffer, *tiles))
    width, size = buffer.type.shape[1], grids.piece_of(buffer.type.shape)[1]
    slices = [tensor_memory.subslice(buffer, first, size) for first in range(0, width, size)]
    return list(zip(slices, *map(registers.parts_of, tiles), strict=True))


@primitive()
def local_load(
    src: buffered_tensor,
    token: Any = None,
    layout: Any = None,
    relaxed: bool = False,
    rematerialize_coordinates: bool = False,
    rematerialize_coordinates_group: int | None = None,
) -> tl.tensor:
    """Read a buffer into registers, in the register `layout` if one is given.

    `token` never waits. On AMD it, or `relaxed`, promises that an earlier wait covers the
    buffer, so that the load does not wait for other copies.

    On AMD, `rematerialize_coordinates` has each lane compute its addresses here, so that they hold
    no registers elsewhere. The loads in a block that give one `rematerialize_coordinates_group`, a
    number, do that once between them.
    """
    source = as_buffer("src", src, allow_tmem=True, allow_pieces=True)
    if _in_pieces(source):
        if layout is not None:
            raise ValueError(f"{source.type} lies in pieces, which take no layout; leave it out")
        hints = relaxed, rematerialize_coordinates, rematerialize_coordinates_group
        parts = [piece for (piece,) in _each_piece(source)]
        counts = grids.counts_of(source.type.shape, parts[0].type.shape)
        return registers.assembled([local_load(x, token, None, *hints) for x in parts], counts)
    recompute = check.flag("rematerialize_coordinates", rematerialize_coordinates)
    if (group := rematerialize_coordinates_group) is not None:
        group = check.constant("rematerialize_coordinates_group", group)
    if recompute and group is not None:
        raise ValueError("give rematerialize_coordinates or its group, not both")
    check_tokens("token", token)
    check.flag("relaxed", relaxed)
    if (recompute or group is not None) and not kernel().target.has("amdgcn"):
        kernel().warn(f"local_load ignores rematerialize_coordinates on {kernel().target.name}")
    result = tl.block_type(source.dtype, source.type.shape)
    layout = layouts.unless_dummy(layout, check.shape_of(source))
    if kernel().target.has("amdgcn") or isinstance(layout, pins.matrix_layout):
        if source.type.in_tmem:
            raise ValueError("tensor memory has no MFMA layouts; use tlx.layout(shape=, stride=)")
        covered = bool(relaxed) or token is not None
        attrs = {"relaxed": covered, "recompute": recompute, "address_group": group}
        loaded = emit("local_load", source, result=result, **attrs)
        return loaded if layout is None else pins.require_layout(loaded, layout)
    pinned = layouts.register_attrs(layout, check.shape_of(source))
    if source.type.in_tmem:
        tensor_memory.check_warps()
    op = "tmem_load" if source.type.in_tmem else "local_load"
    if "swizzle" in pinned:  # Only a pin of its own can say that.
        return pins.require_layout(emit(op, source, result=result), layout)
    return emit(op, source, result=result, **pinned)


@primitive()
def local_store(dst: buffered_tensor, src: tl.tensor) -> None:
    """Write a register tensor to a buffer of the same shape and element type.

    A scalar of that type, or a number, fills the buffer. To write one element, store to a
    `local_slice` of it.
    """
    buffer = as_buffer("dst", dst, allow_tmem=True, allow_pieces=True)
    if _in_pieces(buffer):
        tile = check_fits("src", src, buffer) if registers.shape_of(src) else None
        for piece, *part in _each_piece(buffer, *([] if tile is None else [tile])):
            local_store(piece, *part or [src])
        return
    if buffer.type.in_tmem:
        tensor_memory.check_warps()
    emit(
        "tmem_store" if buffer.type.in_tmem else "local_store",
        buffer,
        check_fits("src", src, buffer),
    )


@primitive()
def local_transpose(dst: buffered_tensor, src: buffered_tensor) -> None:
    """Write the transpose of the buffer `src`, [M, N], to the buffer `dst`, [N, M].

    Unlike `local_trans` it moves the data, as Hopper's dots need for an 8-bit operand whose rows
    do not run along K. The two may share their bytes. On NVIDIA, 8-bit tiles of at least 16 x 16
    go through `ldmatrix` and `stmatrix`; any other tile is a `local_load` and a `local_store`.
    """
    target, source = as_buffer("dst", dst), as_buffer("src", src)
    shape = check.shape_of(source)
    if len(shape) != 2:
        raise ValueError(f"src is {source.type}; it must have two dimensions")
    if check.shape_of(target) != shape[::-1] or not same_bits(target.dtype, source.dtype):
        wanted = check.tile_name(shape[::-1], source.dtype)
        raise ValueError(f"dst is {target.type}; the transpose of src is {wanted}")
    emit("local_transpose", target, source)


def _gather_indices(buffer: buffered_tensor, indices: Any, axis: Any) -> tuple[tl.tensor, int]:
    whole = check.shape_of(buffer)
    along = check.constant("axis", axis, -len(whole), len(whole) - 1) % len(whole)
    shape = check.shape_of(check.block("indices", indices))
    if not indices.dtype.is_int():
        raise TypeError(f"indices must be integers, not {indices.dtype}")
    if len(shape) != len(whole) or any(
        extent > whole[dim] for dim, extent in enumerate(shape) if dim != along
    ):
        raise ValueError(
            f"indices is {check.describe(indices)}; it needs the rank of {buffer.type}, "
            f"and no larger extent except along axis {along}"
        )
    return indices, along


@primitive()
def local_gather(src: buffered_tensor, indices: tl.tensor, axis: int, token: Any = None) -> Any:
    """Read `src` at each position of `indices`, with the index as the `axis` coordinate."""
    buffer = as_buffer("src", src)
    where, along = _gather_indices(buffer, indices, axis)
    check_tokens("token", token)
    result = tl.block_type(buffer.dtype, list(check.shape_of(where)))
    return emit("gather", buffer, where, result=result, axis=along)


@primitive()
def local_scatter(
    dst: buffered_tensor, src: tl.tensor, indices: tl.tensor, axis: int, token: Any = None
) -> None:
    """Write `src` to the elements that `local_gather(dst, indices, axis)` would read."""
    buffer = as_buffer("dst", dst)
    where, along = _gather_indices(buffer, indices, axis)
    values = check.block("src", src)
    check_tokens("token", token)
    if check.shape_of(values) != check.shape_of(where) or not same_bits(values.dtype, buffer.dtype):
        wanted = check.tile_name(check.shape_of(where), buffer.dtype)
        raise ValueError(f"src is {check.describe(values)}; it must be {wanted}")
    emit("scatter", buffer, values, where, axis=along)
