"""On-chip memory: poisoned bytes, the arrays placed in them, and views into those.

Elements lie in row-major order; swizzles and padding are not modelled.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tlx.errors import SourceLine
from tlx.host.interpreter.arrays import Array
from tlx.language.pieces import grids
from tlx.sim.allocations import Allocation
from tlx.sim.machine import Cta
from tlx.sim.races import History

_POISON = 0xFF  # NaN in every float type that NVIDIA has, and -1 in the signed integers.


class Storage:
    """The bytes of one `Backing` in one CTA."""

    def __init__(self, backing: Backing, cta: Cta) -> None:
        self.backing, self.cta = backing, cta
        earlier = backing.inherited.pop(cta, None)
        self.history: History = earlier.handed_on() if earlier else History()
        self.lifetime: tuple[int, int] | None = None  # The CTA's steps at first and last use.
        self._bytes: Array = np.empty(0, np.uint8)

    @property
    def bytes(self) -> Array:
        """The contents. They grow with the backing, as aliases are added."""
        missing = self.backing.size - self._bytes.size
        if missing > 0:
            self._bytes = np.concatenate([self._bytes, np.full(missing, _POISON, np.uint8)])
        return self._bytes

    @contextlib.contextmanager
    def showing(self, footprint: int) -> Iterator[Array]:
        """For a moment, views find all ones in these bytes and zeros in the others."""
        contents = self.bytes
        size = max(contents.size, footprint.bit_length())
        packed = np.frombuffer(footprint.to_bytes(-(-size // 8), "little"), np.uint8)
        self._bytes = np.unpackbits(packed, bitorder="little") * np.uint8(0xFF)
        try:
            yield self._bytes
        finally:
            self._bytes = contents


class Backing(Allocation):
    """A range of shared memory that one or more arrays lie in, in every CTA of a cluster."""

    def __init__(self, where: SourceLine, limit: int | None = None) -> None:
        super().__init__(where)
        self.limit = limit
        self.size = limit or 0
        self.arrays: list[BufferArray] = []
        self.inherited: dict[Cta, History] = {}  # Of the bytes' last use, until their next.
        self._storage: dict[Cta, Storage] = {}

    def succeed(self, earlier: Any) -> None:
        used = {cta: storage.history for cta, storage in earlier._storage.items()}
        self.inherited = {**earlier.inherited, **used}

    def storage(self, cta: Cta) -> Storage:
        """These bytes in `cta`."""
        if cta not in self._storage:
            self._storage[cta] = Storage(self, cta)
        return self._storage[cta]


class BufferArray(Allocation):
    """What `local_alloc` makes: `slots` buffers of `size` bytes, `group` to each `stride`."""

    def __init__(
        self, where: SourceLine, backing: Backing, slots: int, size: int, alias: BufferArray | None
    ) -> None:
        super().__init__(where)
        self.backing, self.slots, self.size, self.alias = backing, slots, size, alias
        self.start, self.stride, self.group = 0, size, 1
        self.interleaved = False
        backing.arrays.append(self)

    @property
    def allocation(self) -> Allocation:
        """Itself: an array is its own handle."""
        return self

    @property
    def owner(self) -> Allocation:
        return self.backing

    @property
    def end(self) -> int:
        """The offset past the last slot."""
        return self.offset(self.slots - 1) + self.size

    def offset(self, slot: int) -> int:
        """Where a slot starts in the backing."""
        start = self.alias.offset(0) if self.alias else self.start
        return start + slot // self.group * self.stride + slot % self.group * self.size


def _bits(count: int) -> int:
    return count.bit_length() - 1


def _dense_steps(size: int, itemsize: int) -> tuple[int, ...]:
    return tuple(1 << bit for bit in reversed(range(_bits(itemsize), _bits(size))))


@functools.lru_cache(maxsize=256)
def _footprint(steps: tuple[int, ...], itemsize: int) -> int:
    mask = (1 << itemsize) - 1
    for step in reversed(steps):
        mask |= mask << step
    return mask


@functools.lru_cache(maxsize=256)
def strided(steps: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The fewest NumPy extents and strides that visit the same offsets as `steps`."""
    extents: list[int] = []
    strides: list[int] = []
    for step in steps:
        if strides and strides[-1] == 2 * step:
            extents[-1], strides[-1] = 2 * extents[-1], step
        else:
            extents.append(2)
            strides.append(step)
    return tuple(extents), tuple(strides)


class View:
    """A buffer: some of one slot's elements, under a shape and an element type.

    Every extent is a power of two, so each bit of an element's row-major index moves its address
    by a fixed number of bytes. `steps` lists these, highest bit first. Slices, transposes and
    reshapes only drop, permute or regroup them.
    """

    __slots__ = ("allocation", "dtype", "offset", "shape", "slot", "steps")

    def __init__(
        self,
        allocation: BufferArray,
        slot: int,
        shape: Sequence[int],
        dtype: np.dtype[Any],
        offset: int = 0,
        steps: Sequence[int] | None = None,
    ) -> None:
        self.allocation, self.slot, self.offset = allocation, slot, offset
        self.shape, self.dtype = tuple(shape), dtype
        self.steps = _dense_steps(self.nbytes, dtype.itemsize) if steps is None else tuple(steps)

    def __str__(self) -> str:
        part = "part of " if self.nbytes < self.allocation.size else ""
        return f"{part}{self.allocation.name}[{self.slot}]"

    @property
    def nbytes(self) -> int:
        """The size of the elements together."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_dense(self) -> bool:
        """Whether the elements are adjacent and in row-major order."""
        return self.steps == _dense_steps(self.nbytes, self.dtype.itemsize)

    @property
    def start(self) -> int:
        """Where the first element lies in the backing."""
        return self.allocation.offset(self.slot) + self.offset

    @property
    def footprint(self) -> int:
        """The bytes of the backing that the view covers, one bit each."""
        return _footprint(self.steps, self.dtype.itemsize) << self.start

    def storage(self, cta: Cta) -> Storage:
        """The bytes that the view addresses in `cta`."""
        return self.allocation.backing.storage(cta)

    def read(self, cta: Cta) -> Array:
        """A copy of the elements in `cta`."""
        return self._elements(cta).copy().reshape(self.shape)

    def write(self, cta: Cta, values: Array) -> None:
        """Overwrite the elements in `cta` with the bits of `values`."""
        elements = self._elements(cta)
        elements[...] = values.view(self.dtype).reshape(elements.shape)

    def elements_in(self, cta: Cta, footprint: int) -> Array:
        """Which elements have a byte in `footprint`."""
        with self.storage(cta).showing(footprint):
            found: Array = self.read(cta).view(f"u{self.dtype.itemsize}") != 0
        return found

    def bytes_of(self, cta: Cta, elements: Array) -> int:
        """The footprint of the elements where `elements` is true."""
        with self.storage(cta).showing(0) as covered:
            self.write(cta, -elements.astype(f"i{self.dtype.itemsize}"))
        return int.from_bytes(np.packbits(covered, bitorder="little").tobytes(), "little")

    def addresses(self) -> Array:
        """Where each element starts in the backing."""
        offsets = np.array([self.start])
        for step in reversed(self.steps):
            offsets = np.concatenate([offsets, offsets + step])
        return offsets.reshape(self.shape)

    def window(self, starts: Sequence[int], shape: Sequence[int]) -> View:
        """The window of `shape` at `starts`."""
        if any(start % extent for start, extent in zip(starts, shape, strict=True)):
            return UnalignedView(self, starts, shape)
        offset = self.offset
        steps: list[int] = []
        for start, extent, axis in zip(starts, shape, self._steps_by_axis(), strict=True):
            offset += sum(step for bit, step in enumerate(reversed(axis)) if start >> bit & 1)
            steps.extend(axis[len(axis) - _bits(extent) :])
        return View(self.allocation, self.slot, shape, self.dtype, offset, steps)

    def moved(self, size: int) -> View:
        """The same elements of the piece that lies `size` bytes further."""
        return View(
            self.allocation, self.slot, self.shape, self.dtype, self.offset + size, self.steps
        )

    def transposed(self, order: Sequence[int]) -> View:
        """The view with its dimensions permuted."""
        axes, shape = self._steps_by_axis(), [self.shape[axis] for axis in order]
        steps = [step for axis in order for step in axes[axis]]
        return View(self.allocation, self.slot, shape, self.dtype, self.offset, steps)

    def reshaped(self, shape: Sequence[int]) -> View:
        """The same elements in row-major order under another shape."""
        return View(self.allocation, self.slot, shape, self.dtype, self.offset, self.steps)

    def reinterpreted(self, shape: Sequence[int], dtype: np.dtype[Any]) -> View:
        """The leading bytes, in row-major order, as elements of another type."""
        by_byte = self.steps + _dense_steps(self.dtype.itemsize, 1)
        kept = by_byte[len(by_byte) - _bits(math.prod(shape) * dtype.itemsize) :]
        split = len(kept) - _bits(dtype.itemsize)
        if kept[split:] != _dense_steps(dtype.itemsize, 1):
            raise ValueError(
                f"the bytes of a {dtype.itemsize}-byte element are not adjacent in this view; "
                "reinterpret the buffer first, and transpose or slice the result"
            )
        return View(self.allocation, self.slot, shape, dtype, self.offset, kept[:split])

    def _steps_by_axis(self) -> list[tuple[int, ...]]:
        axes, first = [], 0
        for extent in self.shape:
            axes.append(self.steps[first : first + _bits(extent)])
            first += _bits(extent)
        return axes

    def _axes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return strided(self.steps)

    def _elements(self, cta: Cta) -> Array:
        extents, strides = self._axes()
        return np.ndarray(extents, self.dtype, self.storage(cta).bytes, self.start, strides)


def footprint_of(addresses: Array, itemsize: int) -> int:
    """The bytes that elements at `addresses` cover, one bit each."""
    covered = np.zeros(int(addresses.max()) + itemsize, bool)
    covered[addresses.reshape(-1, 1) + np.arange(itemsize)] = True
    return int.from_bytes(np.packbits(covered, bitorder="little").tobytes(), "little")


class UnalignedView(View):
    """A window of `whole` at `starts` that are not multiples of its extents, so it has no steps."""

    __slots__ = ("_ranges", "_starts", "_whole")

    def __init__(self, whole: View, starts: Sequence[int], shape: Sequence[int]) -> None:
        super().__init__(whole.allocation, whole.slot, shape, whole.dtype, steps=())
        self._whole, self._starts = whole, starts
        self._ranges = tuple(slice(low, low + n) for low, n in zip(starts, shape, strict=True))

    @property
    def footprint(self) -> int:
        return footprint_of(self.addresses(), self.dtype.itemsize)

    def addresses(self) -> Array:
        return self._whole.addresses()[self._ranges]

    def read(self, cta: Cta) -> Array:
        return self._whole.read(cta)[self._ranges].copy()

    def write(self, cta: Cta, values: Array) -> None:
        contents = self._whole.read(cta)
        contents[self._ranges] = values.view(self.dtype).reshape(self.shape)
        self._whole.write(cta, contents)

    def window(self, starts: Sequence[int], shape: Sequence[int]) -> View:
        totals = [own + start for own, start in zip(self._starts, starts, strict=True)]
        return self._whole.window(totals, shape)

    def moved(self, size: int) -> View:
        return UnalignedView(self._whole.moved(size), self._starts, self.shape)

    def transposed(self, order: Sequence[int]) -> View:
        starts, shape = ([sizes[axis] for axis in order] for sizes in (self._starts, self.shape))
        return UnalignedView(self._whole.transposed(order), starts, shape)


class PiecedView(View):
    """`first` and the other pieces of its tile, which the dialect's `pieces` attribute places."""

    __slots__ = ("_pieces",)

    def __init__(self, first: View, pieces: Sequence[int]) -> None:
        counts, steps = pieces[: len(first.shape)], pieces[len(first.shape) :]
        shape = grids.times(first.shape, counts)
        super().__init__(first.allocation, first.slot, shape, first.dtype, first.offset, steps=())
        self._pieces = [
            (
                tuple(slice(i * n, i * n + n) for i, n in zip(at, first.shape, strict=True)),
                first.moved(sum(grids.times(at, steps))),
            )
            for at in grids.positions(counts)
        ]

    @property
    def footprint(self) -> int:
        return functools.reduce(operator.or_, (piece.footprint for _, piece in self._pieces))

    def read(self, cta: Cta) -> Array:
        values = np.empty(self.shape, self.dtype)
        for ranges, piece in self._pieces:
            values[ranges] = piece.read(cta)
        return values

    def write(self, cta: Cta, values: Array) -> None:
        for ranges, piece in self._pieces:
            piece.write(cta, values.reshape(self.shape)[ranges])


def whole(first: View, pieces: Sequence[int] | None) -> View:
    """The tile that starts with `first`."""
    return PiecedView(first, pieces) if pieces else first
