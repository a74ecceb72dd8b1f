"""Global memory: the host's own tensors, behind a bounds check."""

from __future__ import annotations

import bisect
import contextlib
import ctypes
import gc
import operator
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tlx.errors import KernelError
from tlx.host.interpreter.arrays import Array
from tlx.sim.shadow import Box, Picked, Shadow


class _Allocation(NamedTuple):
    contents: Array
    name: str
    owner: object
    shadow: Shadow


class GlobalMemory:
    """The allocations that a launch may touch. Any other address is an error, not a crash."""

    def __init__(self) -> None:
        self.version = 0  # Counts changes, so that a polling loop knows when to look again.
        self.follows_pointers = False  # Whether the kernel has made a pointer out of data.
        self._starts: list[int] = []
        self._allocations: dict[int, _Allocation] = {}
        self._names: dict[int, str] = {}  # Arguments by address. Several may share an allocation.

    def add(
        self, start: int, size: int, name: str, owner: object, earlier: Shadow | None = None
    ) -> Shadow | None:
        """Make `size` bytes reachable, and keep their `owner` alive. Gives their shadow if new.

        That goes on from `earlier`, which a launch that this one overlaps has left.
        """
        known = self._allocations.get(start)
        if not size or (known and known.contents.size >= size):
            return None
        if known is None:
            bisect.insort(self._starts, start)
        shadow = Shadow(start, size)
        if earlier and earlier.size == shadow.size:
            shadow.cell, shadow.planes = earlier.cell, earlier.planes
        contents = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(start))
        self._allocations[start] = _Allocation(contents, name, owner, shadow)
        return shadow

    def label(self, address: int, name: str) -> None:
        """Let reports call the bytes from `address` on `name`."""
        self._names.setdefault(address, name)

    def describe(self, start: int, end: int) -> str:
        """Which bytes of which argument these are."""
        base, _ = self._containing(start, end)
        first = max((at for at in self._names if base <= at <= start), default=base)
        name = self._names.get(first) or self._allocations[base].name
        return f"bytes {start - first} to {end - first} of {name}"

    def scratch(self, size: int, alignment: int, name: str = "scratch memory") -> int:
        """The address of `size` fresh bytes."""
        contents = np.zeros(size + alignment, np.uint8)
        start = -(-contents.ctypes.data // alignment) * alignment
        self.add(start, size, name, contents)
        return int(start)

    def is_scratch(self, address: int) -> bool:
        """Whether `address` lies in what `scratch` gave."""
        base, _ = self._containing(address, address + 1)
        return isinstance(self._allocations[base].owner, np.ndarray)

    def window(self, start: int, size: int) -> Array:
        """The `size` bytes at `start`, in place."""
        base, contents = self._containing(start, start + size)
        return contents[start - base : start - base + size]

    def box(
        self, start: int, shape: Sequence[int], strides: Sequence[int], dtype: np.dtype[Any]
    ) -> Array:
        """A strided array at `start`, in place. Strides are in bytes, and not negative."""
        last = sum(map(operator.mul, shape, strides)) - sum(strides)
        return np.ndarray(shape, dtype, self.window(start, last + dtype.itemsize), 0, strides)

    def cells(self, start: int, elements: Array) -> Box:
        """The shadow of `elements`, a `window` or `box` at `start`."""
        strides = elements.strides
        reach = sum(map(operator.mul, elements.shape, strides)) - sum(strides)
        base, _ = self._containing(start, start + reach + elements.itemsize)
        return Box(self._allocations[base].shadow, start, elements)

    def gather(self, parts: Sequence[Picked], size: int, dtype: np.dtype[Any]) -> Array:
        """The `size` elements that `locate` found."""
        values = np.empty(size, dtype)
        for part in parts:
            values[part.which] = part.elements[part.index]
        return values

    def scatter(self, parts: Sequence[Picked], values: Array) -> None:
        """Write the elements that `locate` found."""
        for part in parts:
            part.elements[part.index] = values[part.which]
        self.version += 1

    def locate(self, addresses: Array, dtype: np.dtype[Any]) -> list[Picked]:
        """The elements at a 1-D array of addresses, in one part for each allocation touched."""
        size = dtype.itemsize
        if not addresses.size:
            return []
        if addresses.size == 1:
            low = high = bits = addresses.item(0)
        else:
            low, high = int(addresses.min()), int(addresses.max())
            bits = int(np.bitwise_or.reduce(addresses))
        if bits % size:
            raise KernelError(
                f"a {size}-byte element is accessed at a misaligned address",
                code="fault.misaligned",
            )
        base, contents = self._containing(low, low + size)
        skip, shadow = -base % size, self._allocations[base].shadow
        elements = contents[skip : skip + (contents.size - skip) // size * size].view(dtype)
        first, count = base + skip, addresses.size
        fits = high + size <= base + contents.size
        is_run = fits and high - low == (count - 1) * size
        if is_run and (count == 1 or np.count_nonzero(addresses[1:] > addresses[:-1]) == count - 1):
            run = slice((low - first) // size, (low - first) // size + count)
            return [Picked(shadow, first, elements, run, (low, high), slice(None))]
        index = ((addresses - np.uint64(first)) >> np.uint64(size.bit_length() - 1)).view(np.int64)
        if fits:
            return [Picked(shadow, first, elements, index, (low, high), slice(None))]
        inside = index < elements.size
        rest, bounds = np.flatnonzero(~inside), (low, int(addresses[inside].max()))
        others = self.locate(addresses[rest], dtype)
        for other in others:
            other.which = rest[other.which]
        return [Picked(shadow, first, elements, index[inside], bounds, inside), *others]

    def _containing(self, start: int, end: int, search: bool = True) -> tuple[int, Array]:
        position = bisect.bisect_right(self._starts, start)
        for base in map(self._starts.__getitem__, reversed(range(position))):
            if end <= base + self._allocations[base].contents.size:
                return base, self._allocations[base].contents
        if search and self.follows_pointers:
            self._add_live_tensors()
            return self._containing(start, end, search=False)
        raise KernelError(
            f"global memory is accessed out of bounds{self._nearest(start, end)}",
            code="fault.out_of_bounds",
        )

    def _nearest(self, start: int, end: int) -> str:
        def distance(base: int) -> int:
            return max(base - start, end - base - self._allocations[base].contents.size)

        if not self._starts:
            return ""
        base = min(self._starts, key=distance)
        contents, name, *_ = self._allocations[base]
        return (
            f": bytes {start - base} to {end - base} of {name}, which has {contents.size}; "
            "check the offsets and the mask"
        )

    def _add_live_tensors(self) -> None:
        """A table of pointers may lead to any tensor of the process."""
        torch = sys.modules.get("torch")
        for found in gc.get_objects() if torch else ():
            if torch and type(found) in (torch.Tensor, torch.nn.Parameter):
                if found.device.type != "cpu" or found.layout != torch.strided:
                    continue
                with contextlib.suppress(RuntimeError):  # A transform's wrapper has no memory.
                    storage = found.untyped_storage()
                    self.add(storage.data_ptr(), storage.nbytes(), "a tensor", storage)
