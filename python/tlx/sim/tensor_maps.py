"""Tensor descriptors: which tile of global memory a TMA copy moves."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tlx.errors import KernelError
from tlx.language import descriptor_limits
from tlx.language.descriptor_limits import (
    ALIGNMENT,
    MAX_RANK,
)
from tlx.sim import numerics
from tlx.sim.global_memory import Array, GlobalMemory

if TYPE_CHECKING:
    from tlx.sim.access_records import Record
    from tlx.sim.clocks import Clock

SLOT_BYTES = 128
_MAGIC = b"tensrmap"
_SLOT = struct.Struct(f"8sQBB?{MAX_RANK}i{MAX_RANK}q{MAX_RANK}i")


def _fault(reason: str) -> KernelError:
    return KernelError(reason, code="fault.descriptor")


def _require(limit: Callable[..., None], *args: Any) -> None:
    try:
        limit(*args)
    except ValueError as error:
        raise _fault(str(error)) from None


@dataclass(eq=False)
class PrivateSlot:
    """Where one `tl.make_tensor_descriptor` of a CTA puts its descriptor, each time it runs."""

    writer: int  # The lane of its task, whose own copies the compiler waits for.
    copies: dict[int, Record] = field(default_factory=dict)  # Those of other tasks, by lane.


@dataclass(frozen=True)
class TensorMap:
    """A tensor in global memory and the shape of its tiles. Strides are in elements."""

    alignment: ClassVar[int] = ALIGNMENT  # Of `base`.
    base: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block: tuple[int, ...]
    dtype: np.dtype[Any]
    pad_nan: bool = False
    round_to_tf32: bool = False
    slot: PrivateSlot | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.base % self.alignment:
            raise _fault(f"a descriptor's base must be aligned to {ALIGNMENT} bytes")
        *outer, last = self.strides
        if last != 1 or any(s < 0 or s * self.dtype.itemsize % ALIGNMENT for s in outer):
            raise _fault(
                f"a descriptor's strides are {list(self.strides)} elements; the last must be 1, "
                f"and the others multiples of {ALIGNMENT} bytes"
            )

    def check_limits(self) -> None:
        """Refuse what the driver and PTX forbid. AMD's descriptors are pointers, with no limits."""
        _require(descriptor_limits.check_tensor, self.shape, self.strides, self.dtype.itemsize)
        _require(descriptor_limits.check_block, self.block, self.dtype.itemsize)

    def check_store(self, offsets: Sequence[int]) -> None:
        """Refuse a TMA store or reduction at `offsets` that may not stop at the tensor's edge."""
        if min(offsets) < 0:
            raise _fault(
                f"a TMA store's offsets are {list(offsets)}; a negative one faults on the GPU"
            )
        _require(descriptor_limits.check_stored_rows, self.shape[-1], self.dtype.itemsize)

    def resolve(self, memory: GlobalMemory) -> TensorMap:
        """Itself. A `DescriptorSlot` has to be read first."""
        return self

    def tile(self, memory: GlobalMemory, offsets: Sequence[int]) -> Tile:
        """The tile that starts at the coordinates `offsets`."""
        itemsize = self.dtype.itemsize
        if offsets[-1] * itemsize % ALIGNMENT:
            raise _fault(
                f"the last offset is {offsets[-1]}; a tile starts on a {ALIGNMENT}-byte boundary, "
                f"so it must be a multiple of {ALIGNMENT // itemsize}"
            )
        address, extents, inside = self.base, [], []
        for offset, size, limit, stride in zip(
            offsets, self.block, self.shape, self.strides, strict=True
        ):
            low, high = max(offset, 0), min(offset + size, limit)
            if low >= high:
                return Tile(self, memory, None, (), 0)
            address += low * stride * itemsize
            extents.append(high - low)
            inside.append(slice(low - offset, high - offset))
        strides = [stride * itemsize for stride in self.strides]
        address %= 2**64  # Ragged descriptors rely on it.
        elements = memory.box(address, extents, strides, self.dtype)
        return Tile(self, memory, elements, tuple(inside), address)

    def encode(self) -> Array:
        """The words of a slot that holds this descriptor."""
        unused = (0,) * (MAX_RANK - len(self.block))
        lists = (*self.shape, *unused, *self.strides, *unused, *self.block, *unused)
        head = _MAGIC, self.base, len(self.block), self.dtype.itemsize, self.pad_nan
        return np.frombuffer(_SLOT.pack(*head, *lists).ljust(SLOT_BYTES, b"\0"), np.uint64)


@dataclass(frozen=True)
class DescriptorSlot:
    """A descriptor in global memory. A copy uses what the slot holds when the copy starts."""

    address: int
    block: tuple[int, ...]
    dtype: np.dtype[Any]
    acquired: Clock = field(compare=False)  # What its task knew at the fence that made this.

    def resolve(self, memory: GlobalMemory) -> TensorMap:
        """The descriptor that the slot holds now."""
        fields = _SLOT.unpack_from(memory.window(self.address, SLOT_BYTES).data)
        magic, base, rank, itemsize, pad_nan = fields[:5]
        if magic != _MAGIC:
            raise _fault(
                "this descriptor's slot was never written; call tlx.make_tensor_descriptor first"
            )
        shape, strides, block = (fields[5 + i * MAX_RANK :][:rank] for i in range(3))
        if block != self.block or itemsize != self.dtype.itemsize:
            raise _fault(
                f"the slot describes tiles {list(block)} of {itemsize}-byte elements, but is "
                f"used for tiles {list(self.block)} of {self.dtype.itemsize}-byte elements"
            )
        memory.follows_pointers = True
        return TensorMap(base, shape, strides, block, self.dtype, pad_nan)


@dataclass(frozen=True)
class Tile:
    """The part of a tile that lies inside its tensor: `elements`, at `inside` of the block."""

    map: TensorMap
    memory: GlobalMemory
    elements: Array | None
    inside: tuple[slice, ...]
    address: int

    def read(self) -> Array:
        """The whole block, padded."""
        if self.elements is not None and self.elements.shape == self.map.block:
            values = self.elements.copy()
        else:
            values = np.full(self.map.block, np.nan if self.map.pad_nan else 0, self.map.dtype)
            if self.elements is not None:
                values[self.inside] = self.elements
        return numerics.round_to_tf32(values) if self.map.round_to_tf32 else values

    def clipped(self, values: Array) -> Array:
        """The part of a block that lies inside the tensor."""
        return values.view(self.map.dtype).reshape(self.map.block)[self.inside]

    def write(self, values: Array, reduce: str | None = None) -> None:
        """Store the block, or combine it by `reduce`. What lies outside the tensor is dropped."""
        if self.elements is not None:
            new = self.clipped(values)
            self.elements[...] = numerics.COMBINE[reduce](self.elements, new) if reduce else new
            self.memory.version += 1
