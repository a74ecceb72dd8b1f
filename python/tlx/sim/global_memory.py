"""Global memory: the host's own tensors, behind a bounds check."""

from __future__ import annotations

import bisect
import ctypes
import gc
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tlx.errors import KernelError

Array = np.ndarray[Any, Any]


class GlobalMemory:
    """The allocations that a launch may touch. Any other address is an error, not a crash."""

    def __init__(self) -> None:
        self.version = 0  # Counts changes, so that a polling loop knows when to look again.
        self.follows_pointers = False  # Whether the kernel has made a pointer out of data.
        self._starts: list[int] = []
        self._allocations: dict[int, tuple[Array, str, object]] = {}

    def add(self, start: int, size: int, name: str, owner: object) -> None:
        """Make `size` bytes reachable, and keep their `owner` alive."""
        known = self._allocations.get(start)
        if size and (known is None or known[0].size < size):
            if known is None:
                bisect.insort(self._starts, start)
            contents = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(start))
            self._allocations[start] = contents, name, owner

    def scratch(self, size: int, alignment: int) -> int:
        """The address of `size` fresh bytes."""
        contents = np.zeros(size + alignment, np.uint8)
        start = -(-contents.ctypes.data // alignment) * alignment
        self.add(start, size, "scratch memory", contents)
        return int(start)

    def window(self, start: int, size: int) -> Array:
        """The `size` bytes at `start`, in place."""
        base, contents = self._containing(start, start + size)
        return contents[start - base : start - base + size]

    def box(
        self, start: int, shape: Sequence[int], strides: Sequence[int], dtype: np.dtype[Any]
    ) -> Array:
        """A strided array at `start`, in place. Strides are in bytes, and not negative."""
        last = sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
        return np.ndarray(shape, dtype, self.window(start, last + dtype.itemsize), 0, strides)

    def gather(self, addresses: Array, dtype: np.dtype[Any]) -> Array:
        """The elements at a 1-D array of addresses."""
        values = np.empty(addresses.size, dtype)
        for which, elements, index in self._locate(addresses, dtype):
            values[which] = elements[index]
        return values

    def scatter(self, addresses: Array, values: Array) -> None:
        """Write elements to a 1-D array of addresses."""
        for which, elements, index in self._locate(addresses, values.dtype):
            elements[index] = values[which]
        self.version += 1

    def check(self, addresses: Array, dtype: np.dtype[Any]) -> None:
        """Raise what `gather` would."""
        self._locate(addresses, dtype)

    def _locate(self, addresses: Array, dtype: np.dtype[Any]) -> list[tuple[Any, Array, Array]]:
        """For each allocation touched: which addresses, its elements, and their indices."""
        size = dtype.itemsize
        if not addresses.size:
            return []
        if int(np.bitwise_or.reduce(addresses)) % size:
            raise KernelError(
                f"a {size}-byte element is accessed at a misaligned address",
                code="fault.misaligned",
            )
        low, high = int(addresses.min()), int(addresses.max())
        base, contents = self._containing(low, low + size)
        skip = -base % size
        elements = contents[skip : skip + (contents.size - skip) // size * size].view(dtype)
        index = ((addresses - np.uint64(base + skip)) // np.uint64(size)).view(np.int64)
        if high + size <= base + contents.size:
            return [(slice(None), elements, index)]
        inside = index < elements.size
        rest = np.flatnonzero(~inside)
        others = self._locate(addresses[rest], dtype)
        return [(inside, elements, index[inside]), *((rest[w], e, i) for w, e, i in others)]

    def _containing(self, start: int, end: int, search: bool = True) -> tuple[int, Array]:
        position = bisect.bisect_right(self._starts, start)
        for base in reversed(self._starts[:position]):
            if end <= base + self._allocations[base][0].size:
                return base, self._allocations[base][0]
        if search and self.follows_pointers:
            self._add_live_tensors()
            return self._containing(start, end, search=False)
        raise KernelError(
            f"global memory is accessed out of bounds{self._nearest(start, end)}",
            code="fault.out_of_bounds",
        )

    def _nearest(self, start: int, end: int) -> str:
        def distance(base: int) -> int:
            return max(base - start, end - base - self._allocations[base][0].size)

        if not self._starts:
            return ""
        base = min(self._starts, key=distance)
        contents, name, _ = self._allocations[base]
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
                storage = found.untyped_storage()
                self.add(storage.data_ptr(), storage.nbytes(), "a tensor", storage)
