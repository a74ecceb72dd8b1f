"""Explicit layouts, for shared memory and for registers.

Every layout here is linear over bits: each bit of a shared-memory offset, or of a register,
lane or warp number, has a *basis*, the row-major index of the element that it selects, and
the bases of the set bits are combined by XOR.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import triton.language as tl

from tlx.host.values import Constant, unwrap
from tlx.language import _arguments as check
from tlx.language._core import anywhere, emit, kernel, primitive
from tlx.language.types import as_buffer, buffered_tensor
from tlx.targets import having

Shape = tuple[int, ...]

# TMA moves boxes of up to 256 a side, whose 16-byte chunks it permutes by their 128-byte line.
_MAX_BOX, _CHUNK_BYTES, _LINE_BYTES = 256, 16, 128


def _powers(extent: int) -> list[int]:
    return [1 << bit for bit in range(extent.bit_length() - 1)]


def _strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _order(order: Any, rank: int) -> Shape:
    axes = tuple(reversed(range(rank))) if order is None else check.constants("order", order)
    if sorted(axes) != list(range(rank)):
        raise ValueError(f"order is {list(axes)}; it must list the {rank} axes, fastest first")
    return axes


def _pivots(bases: Sequence[int]) -> list[int]:
    """What Gaussian elimination leaves of `bases`: each has a highest bit of its own."""
    pivots: list[int] = []
    for basis in bases:
        for pivot in pivots:
            basis = min(basis, basis ^ pivot)
        if basis:
            pivots.append(basis)
    return pivots


def _spans(bases: Sequence[int], size: int) -> bool:
    """Whether XORs of `bases` reach every element of `range(size)`, and no other."""
    return 1 << len(_pivots(bases)) == size and all(basis < size for basis in bases)


class layout_encoding(Constant):
    """Base class of layouts. They are compile-time values, made on the host or in a kernel."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


class shared_layout_encoding(layout_encoding):
    """Base class of shared-memory layouts."""

    def _attrs(self, shape: Shape) -> dict[str, Any]:
        """This layout of a `shape` buffer, as attributes of `tlx.alloc`."""
        raise TypeError("shared_layout_encoding is a base class; use one of its subclasses")

    def _rank(self) -> int | None:
        """None if it suits any."""
        order = getattr(self, "order", None)
        return None if order is None else len(order)


def _swizzled(shape: Shape, order: Any, vec: int, per_phase: int, max_phase: int) -> list[int]:
    axes, strides = _order(order, len(shape)), _strides(shape)
    bases = []
    for position, axis in enumerate(axes):
        for step in _powers(shape[axis]):
            shift = vec * (step // per_phase % max_phase) % shape[axes[0]] if position == 1 else 0
            bases.append(step * strides[axis] ^ shift * strides[axes[0]])
    return bases


class swizzled_shared_layout_encoding(shared_layout_encoding):
    """Triton's swizzle: row r's vectors are permuted by XOR with `r // perPhase % maxPhase`."""

    def __init__(
        self,
        vectorSize: int,
        perPhase: int,
        maxPhase: int,
        order: Sequence[int],
        numCTAs: Any,
        numCTAsPerCGA: Any,
        numCTASplit: Any,
        numCTAOrder: Any,
    ) -> None:
        sizes = check.shape(
            "vectorSize, perPhase, maxPhase", unwrap((vectorSize, perPhase, maxPhase))
        )
        self.vectorSize, self.perPhase, self.maxPhase = sizes
        self.order = list(unwrap(order))
        self.numCTAs, self.numCTAsPerCGA = unwrap(numCTAs), unwrap(numCTAsPerCGA)
        self.numCTASplit, self.numCTAOrder = unwrap(numCTASplit), unwrap(numCTAOrder)

    @classmethod
    @anywhere
    def make_default(cls, rank: int) -> swizzled_shared_layout_encoding:
        """Row-major, unswizzled."""
        ones, order = [1] * rank, _order(None, rank)
        return cls(1, 1, 1, order, ones, ones, ones, order)

    def _attrs(self, shape: Shape) -> dict[str, Any]:
        swizzle = self.vectorSize, self.perPhase, self.maxPhase
        return {"bases": _swizzled(shape, tuple(self.order), *swizzle)}


class swizzled_layout(shared_layout_encoding):
    """CuTe's `Swizzle<bits, base, shift>`, in elements, on a row-major or `order`ed tile."""

    def __init__(
        self, bits: int, base: int = 0, shift: int = 0, order: Sequence[int] | None = None
    ) -> None:
        self.bits, self.base, self.shift = check.constants(
            "the swizzle", unwrap((bits, base, shift))
        )
        self.order = unwrap(order)

    @classmethod
    @anywhere
    def make_default(cls, rank: int) -> swizzled_layout:
        """Row-major, unswizzled."""
        return cls(0, order=_order(None, rank))

    def _attrs(self, shape: Shape) -> dict[str, Any]:
        row = shape[_order(self.order, len(shape))[0]]
        period = 1 << (self.shift + self.base)
        if self.bits and period < row:
            raise ValueError(
                f"{self} repeats every {period} elements, inside a row of {row}; "
                f"shift + base must be at least {row.bit_length() - 1}"
            )
        per_phase = period // row if self.bits else 1
        return {"bases": _swizzled(shape, self.order, 1 << self.base, per_phase, 1 << self.bits)}


class padded_shared_layout_encoding(shared_layout_encoding):
    """A layout with `paddings[i]` unused elements after every `intervals[i]` elements."""

    def __init__(
        self,
        intervals: Sequence[int],
        paddings: Sequence[int],
        order: Sequence[int],
        shape: Sequence[int],
        numCTAsPerCGA: Any,
        numCTASplit: Any,
        numCTAOrder: Any,
        offset_bases: Sequence[Sequence[int]] | None = None,
        block_bases: Any = None,
    ) -> None:
        self.intervals = list(check.shape("intervals", unwrap(intervals)))
        pads = check.sequence("paddings", unwrap(paddings), len(self.intervals))
        self.paddings = list(check.shape("paddings", pads))
        if len(set(self.intervals)) != len(self.intervals):
            raise ValueError(f"intervals is {self.intervals}; each may appear only once")
        self.shape = list(check.shape("shape", unwrap(shape)))
        self.order = list(_order(unwrap(order), len(self.shape)))
        self.numCTAsPerCGA = unwrap(numCTAsPerCGA)
        self.numCTASplit, self.numCTAOrder = unwrap(numCTASplit), unwrap(numCTAOrder)
        self.offset_bases, self.block_bases = unwrap(offset_bases), unwrap(block_bases)

    @classmethod
    @anywhere
    def with_identity_for(
        cls, interval_padding_pairs: Any, shape: Sequence[int], order: Any = None
    ) -> padded_shared_layout_encoding:
        """Elements in plain `order` (default row-major), padded by (interval, padding) pairs."""
        intervals, paddings = zip(*interval_padding_pairs, strict=True)
        ones, axes = [1] * len(shape), _order(order, len(shape))
        return cls(intervals, paddings, axes, shape, ones, ones, axes)

    @classmethod
    @anywhere
    def with_bases(
        cls,
        interval_padding_pairs: Any,
        offset_bases: Any,
        shape: Sequence[int],
        block_bases: Any = None,
    ) -> padded_shared_layout_encoding:
        """Padded likewise, with one coordinate vector for each bit of the unpadded offset."""
        made = cls.with_identity_for(interval_padding_pairs, shape)
        made.offset_bases, made.block_bases = offset_bases, block_bases
        return made

    def _attrs(self, shape: Shape) -> dict[str, Any]:
        if list(shape) != self.shape:
            raise ValueError(f"the layout is for shape {self.shape}, not {list(shape)}")
        if self.offset_bases is None:
            bases = _swizzled(shape, tuple(self.order), 1, 1, 1)
        else:
            bases = [
                sum(x * stride for x, stride in zip(basis, _strides(shape), strict=True))
                for basis in self.offset_bases
            ]
        pairs = zip(self.intervals, self.paddings, strict=True)
        return {"bases": bases, "padding": [number for pair in pairs for number in pair]}


class nv_mma_shared_layout_encoding(shared_layout_encoding):
    """The layout that TMA writes and NVIDIA's tensor cores read, in the widest swizzle that fits.

    `order[0]` is the contiguous axis: the last one, or at rank 2 either. The arguments about
    CTAs are kept, and have no effect: every CTA holds whole buffers.
    """

    targets = having("tma")

    def __init__(
        self,
        shape: Sequence[int],
        order: Sequence[int],
        elemType: tl.dtype,
        numCTAsPerCGA: Any,
        numCTASplit: Any,
        numCTAOrder: Any,
        fp4Padded: bool,
        swizzled: bool,
    ) -> None:
        self.shape = list(check.shape("shape", unwrap(shape)))
        self.order = list(_order(unwrap(order), len(self.shape)))
        self.elemType = check.element_type("elemType", unwrap(elemType))
        self.numCTAsPerCGA = unwrap(numCTAsPerCGA)
        self.numCTASplit, self.numCTAOrder = unwrap(numCTASplit), unwrap(numCTAOrder)
        self.fp4Padded = check.flag("fp4Padded", unwrap(fp4Padded))
        self.swizzled = check.flag("swizzled", unwrap(swizzled))

    @classmethod
    @anywhere
    def make_default(
        cls, shape: Sequence[int], elemType: tl.dtype, fp4Padded: bool = False
    ) -> nv_mma_shared_layout_encoding:
        """Row-major and swizzled."""
        ones, order = [1] * len(shape), _order(None, len(shape))
        return cls(shape, order, elemType, ones, ones, order, fp4Padded, True)

    def _attrs(self, shape: Shape) -> dict[str, Any]:
        if list(shape) != self.shape:
            raise ValueError(f"the layout is for shape {self.shape}, not {list(shape)}")
        if self.fp4Padded:
            raise ValueError("leave out an fp4Padded layout: async_dot_scaled pads where it must")
        if len(shape) > 2 and tuple(self.order) != _order(None, len(shape)):
            raise ValueError(f"order is {self.order}; above rank 2 this layout is row-major")
        element_bytes, inner = self.elemType.primitive_bitwidth // 8, self.order[0]
        box = [min(extent, _MAX_BOX) for extent in shape]
        width = min(shape[inner] * element_bytes, _LINE_BYTES)
        if self.swizzled and width >= 2 * _CHUNK_BYTES and math.prod(box) // box[inner] >= 8:
            box[inner] = width // element_bytes
        else:
            width = _CHUNK_BYTES  # A row of one chunk has nothing to permute.
        strides = _strides(shape)
        bases: list[int] = []
        for axis in self.order:
            for step in _powers(box[axis]):
                chunk = (element_bytes << len(bases)) // _LINE_BYTES % (width // _CHUNK_BYTES)
                shift = chunk * _CHUNK_BYTES // element_bytes
                bases.append(step * strides[axis] ^ shift * strides[inner])
        for extent, side, stride in zip(shape, box, strides, strict=True):
            bases += [step * side * stride for step in _powers(extent // side)]
        return {"bases": bases}


class shared_linear_layout_encoding(shared_layout_encoding):
    """A layout with one coordinate vector for each bit of an element's offset.

    `block_bases` must be empty. Every buffer is aligned to at least 128 bytes.
    """

    def __init__(
        self, offset_bases: Sequence[Sequence[int]], block_bases: Any = None, alignment: int = 16
    ) -> None:
        vectors = check.sequence("offset_bases", unwrap(offset_bases))
        self.offset_bases = [list(check.constants("each basis", basis)) for basis in vectors]
        if unwrap(block_bases):
            raise ValueError("block_bases must be empty: a buffer lies in one CTA")
        self.block_bases: list[list[int]] = []
        self.alignment = check.constant("alignment", unwrap(alignment), 1, 128)

    def _rank(self) -> int | None:
        return len(self.offset_bases[0]) if self.offset_bases else None

    def _attrs(self, shape: Shape) -> dict[str, Any]:
        bases = []
        for basis in self.offset_bases:
            if len(basis) != len(shape) or any(x >= n for x, n in zip(basis, shape, strict=True)):
                raise ValueError(f"the basis {basis} is not an element of shape {list(shape)}")
            bases.append(sum(x * step for x, step in zip(basis, _strides(shape), strict=True)))
        return {"bases": bases}


def _flatten(modes: Any) -> list[int]:
    if isinstance(modes, tuple):
        return [mode for part in modes for mode in _flatten(part)]
    return [check.constant("each mode", modes)]


class layout(layout_encoding):
    """A register layout in CuTe's notation; `layout(swizzled_layout(...))` is that shared layout.

    `shape` and `stride` are each (thread modes, value modes). A mode of extent 2**k and stride
    s contributes the bases s, 2s, ... as row-major element offsets. The first thread bases
    are lanes and the rest warps; value bases are registers. Bases combine by XOR, so a stride
    may have several bits set.
    """

    def __new__(cls, spec: Any = None, *, shape: Any = None, stride: Any = None) -> Any:
        shared = unwrap(spec)
        if shared is None:
            return super().__new__(cls)
        if (
            not isinstance(shared, shared_layout_encoding)
            or shape is not None
            or stride is not None
        ):
            raise TypeError("give either a swizzled_layout, or shape= and stride=")
        return shared

    def __init__(self, spec: Any = None, *, shape: Any = None, stride: Any = None) -> None:
        self.shape = check.sequence("shape", unwrap(shape), 2)
        self.stride = check.sequence("stride", unwrap(stride), 2)
        for part in (0, 1):
            self._bases(part)

    def _bases(self, part: int) -> list[int]:
        extents = _flatten(self.shape[part])
        strides = check.sequence("stride", tuple(_flatten(self.stride[part])), len(extents))
        check.shape("shape", (1, *extents))
        modes = zip(extents, strides, strict=True)
        return [step * stride for extent, stride in modes for step in _powers(extent)]


class DummyRegisterLayoutEncoding(layout_encoding):
    """Stands where a register layout is expected, and leaves the choice to the compiler.

    `tmem_compatible` has no effect, since an access to tensor memory converts as it needs.
    """

    def __init__(
        self, shape: Sequence[int], element_type: tl.dtype, tmem_compatible: bool = False
    ) -> None:
        self.shape = list(check.shape("shape", unwrap(shape)))
        self.element_type = check.element_type("element_type", unwrap(element_type))
        self.tmem_compatible = check.flag("tmem_compatible", unwrap(tmem_compatible))


def unless_dummy(given: Any, shape: Shape) -> Any:
    """The register layout `given` for a tensor of `shape`, or None if it leaves the choice open."""
    if not isinstance(given, DummyRegisterLayoutEncoding):
        return given
    if list(shape) != given.shape:
        raise ValueError(f"the layout is for shape {given.shape}, not {list(shape)}")
    return None


def _shared(given: Any) -> shared_layout_encoding:
    if not isinstance(given, shared_layout_encoding):
        raise TypeError(f"layout must be a shared-memory layout, not {check.describe(given)}")
    return given


def _check_places(given: Any, bases: Sequence[int], shape: Shape) -> None:
    if 1 << len(bases) != math.prod(shape) or not _spans(bases, math.prod(shape)):
        raise ValueError(f"{given} does not give each element of {list(shape)} exactly one place")


def shared_attrs(given: Any, shape: Shape) -> dict[str, Any]:
    """The `layout=` argument of an allocation, as op attributes."""
    if given is None:
        return {}
    attrs = _shared(given)._attrs(shape)
    _check_places(given, attrs["bases"], shape)
    return attrs


def view_attrs(given: Any, shape: Shape) -> dict[str, Any]:
    """The same for a reinterpretation. If there are `gaps`, they extend the first dimension."""
    if given is None:
        return {}
    tile = shape[-(_shared(given)._rank() or len(shape)) :]
    attrs, size = given._attrs(tile), math.prod(shape)
    _check_places(given, [basis for basis in attrs["bases"] if basis], tile)
    bases = attrs["bases"] + _powers(size)[len(_powers(math.prod(tile))) :]
    gaps = [bit for bit, basis in enumerate(bases) if not basis]
    for number, bit in enumerate(gaps):
        bases[bit] = size << number
    return {**attrs, "bases": bases, **({"gaps": gaps} if gaps else {})}


def register_attrs(given: Any, shape: Shape) -> dict[str, Any]:
    """The `layout=` argument of a load, as op attributes."""
    if given is None:
        return {}
    if not isinstance(given, layout):
        raise TypeError(
            f"layout must be a tlx.layout(shape=, stride=), not {check.describe(given)}"
        )
    threads, values = given._bases(0), given._bases(1)
    available = kernel().num_warps * kernel().target.warp_size
    if 1 << len(threads) != available:
        raise ValueError(
            f"the layout is for {1 << len(threads)} threads; this task has {available}"
        )
    nonzero = [basis for basis in values + threads if basis]
    if not _spans(nonzero, math.prod(shape)) or 1 << len(nonzero) != math.prod(shape):
        raise ValueError(
            f"{given} does not cover shape {list(shape)}; "
            "XORs of its non-zero bases must give each element's offset once"
        )
    if all(basis.bit_count() == 1 for basis in nonzero):
        return {"thread_bases": threads, "register_bases": values}
    # Triton's layouts have one bit in each base; lib/Transforms/ApplyPins.cpp does the rest.
    nonzero.sort(key=lambda basis: basis.bit_count() > 1)  # Those of one bit stay as they are.
    pivots = zip(nonzero, _pivots(nonzero), strict=True)
    plain = {0: 0} | {basis: 1 << pivot.bit_length() - 1 for basis, pivot in pivots}
    return {
        "thread_bases": [plain[basis] for basis in threads],
        "register_bases": [plain[basis] for basis in values],
        "swizzle": sorted(nonzero, key=plain.__getitem__),
    }


@primitive()
def dump_layout(x: Any) -> None:
    """Print the final layout of a tensor or buffer in CuTe's notation, at compile time."""
    emit(
        "dump_layout", as_buffer("x", x) if isinstance(x, buffered_tensor) else check.block("x", x)
    )
