"""Tile copies by the Tensor Memory Accelerator, and the descriptors that drive them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import triton.language as tl

from tlx.host.values import Record, RecordType, descriptor_type, with_extents
from tlx.language import _arguments as check
from tlx.language import descriptor_limits, paging
from tlx.language._core import emit, kernel, primitive
from tlx.language.pieces import buffers as pieced
from tlx.language.pieces import descriptors, grids
from tlx.language.tensor_cores import paired
from tlx.language.types import as_barrier, as_buffer, buffered_tensor, mbarrier, same_bits

_DESCRIPTOR_BYTES = 128
_LINE_BYTES = 128  # The widest swizzle, and the alignment of a copy in shared memory.

_BITS = (tl.int32, tl.uint32, tl.uint64)  # On int64 the GPU faults.
_INTEGERS = (*_BITS, tl.int64)
_REDUCIBLE = {
    "add": (tl.float16, tl.bfloat16, tl.float32, tl.int32, tl.uint32, tl.uint64),
    "min": (tl.float16, tl.bfloat16, *_INTEGERS),
    "max": (tl.float16, tl.bfloat16, *_INTEGERS),
    "and": _BITS,
    "or": _BITS,
    "xor": _BITS,
}


def _coordinates(desc: Any, offsets: Any, stores: bool = False) -> tuple[tl.tensor, ...]:
    starts = check.sequence("offsets", offsets, len(desc.block_shape))
    descriptor_limits.check_offsets(starts, desc.dtype, stores)
    return tuple(check.integer("each offset", start) for start in starts)


def _cut_alike(name: str, buffer: buffered_tensor, desc: Any) -> buffered_tensor:
    """`buffer`, if each of the descriptor's boxes lies in one of its pieces."""
    own, other = pieced.first_of(buffer).type, descriptors.piece_of(desc)
    box = [*other[:-1], min(other[-1], _LINE_BYTES * 8 // own.element_bits)]
    if own.shape[:-1] != box[:-1] or own.shape[-1] % box[-1]:
        raise ValueError(
            f"{name} lies in pieces of {own.shape}, but the descriptor moves {box} at a time; "
            "allocate buffers of its block's shape, or give it a block of one piece"
        )
    if own.nbytes < _LINE_BYTES:
        raise ValueError(
            f"{name} lies in pieces of {own.shape}, or {own.nbytes} bytes, and TMA needs "
            f"{_LINE_BYTES}; round its extents to multiples of a larger power of two"
        )
    return buffer


def tile_buffer(name: str, value: Any, desc: Any) -> buffered_tensor:
    """The buffer `value`, viewed in the shape of the descriptor's block."""
    buffer = as_buffer(name, value, allow_pieces=True)
    block = tuple(int(extent) for extent in desc.block_shape)
    if math.prod(block) != math.prod(buffer.type.shape) or not same_bits(desc.dtype, buffer.dtype):
        raise ValueError(
            f"the descriptor's tile is {check.tile_name(block, desc.dtype)}, but {name} is "
            f"{buffer.type}; they must have the same element type and number of elements"
        )
    if buffer.type.is_pieced:
        return _cut_alike(name, pieced.reshaped(buffer, block), desc)
    if block == check.shape_of(buffer):
        return buffer
    return emit("reshape", buffer, result=buffer.type.view(block))


@primitive("tma", instead="tl.load and tlx.local_store, or tlx.buffer_load_to_local")
def async_descriptor_load(
    desc: Any,
    result: buffered_tensor,
    offsets: Sequence[Any],
    barrier: mbarrier,
    pred: Any = None,
    cache_modifier: str = "",
    eviction_policy: str = "",
    multicast_targets: Sequence[Any] = (),
    two_ctas: bool = False,
) -> None:
    """Start copying the tile at `offsets` into `result`. Its bytes complete on `barrier`.

    The call does not arrive: pair it with `barrier_expect_bytes`. Elements outside the tensor
    read as the descriptor's padding. With `multicast_targets`, a list of CTA ranks, the tile
    lands in each of those CTAs and completes on each one's own barrier. With `two_ctas`, on
    Blackwell, the bytes complete on the barrier of the pair's even CTA.

    If the first offset comes from `lookup_pages`, one copy for each page fills `result`.
    """
    descriptors.checked("desc", desc)
    if cache_modifier:
        raise ValueError("TMA has no cache_modifier; use eviction_policy")
    targets = check.sequence("multicast_targets", multicast_targets or ())
    if targets and not kernel().target.has("tma_multicast"):
        reason = f"{kernel().target.name} multicasts by a slow routine; load the tile in each CTA"
        kernel().warn(reason, "warning.emulated")
    copies = [(result, offsets)]
    if paging.is_paged(offsets):
        copies = [*paging.page_copies(desc, result, offsets, check.predicate("pred", pred))]
    for buffer, starts in copies:
        coordinates, tile = _coordinates(desc, starts), tile_buffer("result", buffer, desc)
        emit(
            "descriptor_load",
            descriptors.first_of(desc),
            coordinates,
            pieced.first_of(tile),
            as_barrier("barrier", barrier),
            check.predicate("pred", pred),
            tuple(check.cta_rank("each multicast target", rank) for rank in targets),
            eviction=check.eviction(eviction_policy),
            two_ctas=paired(two_ctas),
            pieces=pieced.placement_of(tile),
        )


@primitive("tma", instead="tlx.local_load and tl.store")
def async_descriptor_store(
    desc: Any,
    source: buffered_tensor,
    offsets: Sequence[Any],
    eviction_policy: str = "",
    store_reduce: str = "",
) -> None:
    """Start storing `source` to the tile at `offsets`, as one commit group.

    Elements past the tensor's end are dropped. TMA drops whole 16-byte units only, so the
    tensor's rows must be made of such units, and no offset may be negative. `store_reduce` ("add",
    "min", "max", "and", "or", "xor") combines atomically with what is there. Call
    `async_descriptor_store_wait` before `source` is overwritten or the kernel ends.
    """
    descriptors.checked("desc", desc)
    reduce = check.choice("store_reduce", store_reduce, ("", *_REDUCIBLE))
    if reduce and desc.dtype not in _REDUCIBLE[reduce]:
        supported = ", ".join(map(str, _REDUCIBLE[reduce]))
        raise ValueError(f"TMA cannot {reduce} {desc.dtype}, only {supported}")
    coordinates, tile = (
        _coordinates(desc, offsets, stores=True),
        tile_buffer("source", source, desc),
    )
    emit(
        "descriptor_store",
        descriptors.first_of(desc),
        coordinates,
        pieced.first_of(tile),
        pieces=pieced.placement_of(tile),
        eviction=check.eviction(eviction_policy),
        reduce=reduce or None,
    )


@primitive("tma", instead="tlx.local_load and tl.store")
def async_descriptor_store_wait(pendings: int, *, read_only: bool = False) -> None:
    """Block until at most `pendings` of this task's store groups are unfinished.

    With `read_only`, a store counts as finished once it has read its buffer, which comes sooner:
    the buffer may be overwritten, but global memory may not hold the tile yet.
    """
    count = check.constant("pendings", pendings)
    emit("store_wait", pendings=count, read_only=check.flag("read_only", read_only))


@primitive("tma", instead="tl.load and tlx.local_store, or tlx.buffer_load_to_local")
def async_descriptor_prefetch_tensor(
    desc: Any, offsets: Sequence[Any], pred: Any = None, eviction_policy: str = ""
) -> None:
    """Start fetching the tile at `offsets` into L2."""
    coordinates = _coordinates(descriptors.checked("desc", desc), offsets)
    policy = check.eviction(eviction_policy)
    first, counts = descriptors.first_of(desc), getattr(desc, "_settings", ())
    pieces = (*counts, *[0] * len(counts)) or None
    emit(
        "descriptor_prefetch",
        first,
        coordinates,
        check.predicate("pred", pred),
        eviction=policy,
        pieces=pieces,
    )


class tensor_descriptor_ptr_type(RecordType):
    """The type of a `tensor_descriptor_ptr`."""

    @property
    def num(self) -> int:
        """How many slots it points to."""
        return int(self.settings)


class tensor_descriptor_ptr(Record):
    """Points to descriptor slots in global memory. `p[i]` is slot `i`."""

    _type_class = tensor_descriptor_ptr_type

    @primitive("tma", instead="tl.make_tensor_descriptor")
    def __getitem__(self, index: Any) -> tensor_descriptor_ptr:
        slot = check.index("the index", index, self._settings)
        address = kernel().binary(
            "add", self._parts[0], kernel().binary("mul", slot, _DESCRIPTOR_BYTES)
        )
        return tensor_descriptor_ptr([address], 1)


def slot_address(name: str, value: Any) -> tl.tensor:
    """The address of the descriptor slot `value`, which may also be a plain pointer."""
    if isinstance(value, tensor_descriptor_ptr):
        return value._parts[0]
    if check.pointer(name, value).type.is_block():
        raise TypeError(f"{name} must be one pointer, not {check.describe(value)}")
    return kernel().to_tensor(value, tl.pointer_type(tl.int8))


@primitive("tma", instead="tl.make_tensor_descriptor")
def allocate_tensor_descriptor(num: int) -> tensor_descriptor_ptr:
    """`num` descriptor slots for this CTA, in global scratch (needs `triton.set_allocator`)."""
    count = check.constant("num", num, 1)
    address = emit("descriptor_slots", result=tl.pointer_type(tl.int8), num=count)
    return tensor_descriptor_ptr([address], count)


def _block(block_shape: Any, dtype: tl.dtype) -> tuple[int, ...]:
    block = check.extents("block_shape", block_shape)
    descriptor_limits.check_block(block, dtype.primitive_bitwidth // 8)
    return block


@primitive("tma", instead="tl.make_tensor_descriptor")
def make_tensor_descriptor(
    desc_ptr: tensor_descriptor_ptr | None,
    base: tl.tensor,
    shape: Sequence[Any],
    strides: Sequence[Any],
    block_shape: Sequence[int],
    padding_option: str = "zero",
) -> Any:
    """`tl.make_tensor_descriptor`, written into the slot `desc_ptr` (None: a fresh slot)."""
    dtype = check.pointer("base", base).dtype.element_ty
    block = _block(block_shape, dtype)
    extents = check.sequence("shape", shape, len(block))
    steps = check.sequence("strides", strides, len(block))
    padding = check.choice("padding_option", padding_option, ("zero", "nan"))
    descriptor_limits.check_tensor(extents, steps, dtype.primitive_bitwidth // 8)
    if grids.needs_pieces(block):
        make = functools.partial(
            make_tensor_descriptor, desc_ptr, base, extents, steps, padding_option=padding
        )
        return descriptors.with_block(block, dtype, make)
    if desc_ptr is None:
        return kernel().make_descriptor(base, list(extents), list(steps), list(block), padding)
    if padding == "nan" and dtype.is_int():
        raise ValueError(f'{dtype} has no NaN; use padding_option="zero"')
    extents = tuple(check.integer("each extent", extent) for extent in extents)
    steps = tuple(check.integer("each stride", step, tl.int64) for step in steps)
    made = emit(
        "make_descriptor",
        slot_address("desc_ptr", desc_ptr),
        base,
        extents,
        steps,
        result=descriptor_type(dtype, block),
        pad_nan=padding == "nan",
    )
    return with_extents(made, extents, steps)


@primitive("tma", instead="tl.make_tensor_descriptor")
def reinterpret_tensor_descriptor(
    desc_ptr: tensor_descriptor_ptr, block_shape: Sequence[int], dtype: tl.dtype
) -> Any:
    """The descriptor that was already written to the slot `desc_ptr`.

    The call acquires it for TMA. If another task or CTA writes the slot, wait for that first.
    """
    block = _block(block_shape, check.element_type("dtype", dtype))
    cast = functools.partial(emit, "reinterpret_descriptor", slot_address("desc_ptr", desc_ptr))
    return descriptors.with_block(block, dtype, lambda x: cast(result=descriptor_type(dtype, x)))
