"""A plan: the kernels, constants, grids and workspace of a call, from its shapes and options.

It is made from `TensorSpec`s, and so cannot read, allocate or keep a tensor.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from triton.tools.tensor_descriptor import TensorDescriptor

from tlx.compiler import api
from tlx.targets import Target

ALIGNMENT = 16  # Bytes: all that Triton asks of an address, and TMA of an address or a stride.
_MAX_TMA_STRIDE = 2**34  # Elements; the limit of a ragged descriptor.


@dataclass(frozen=True)
class TensorSpec:
    """A tensor, or a view from its first element. Triton takes it for one when it compiles."""

    slot: int  # Its place among the call's arguments, which the workspace follows.
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    aligned: bool = True

    def data_ptr(self) -> int:
        return 0 if self.aligned else 1

    def stride(self, dim: int) -> int:
        return self.strides[dim]

    def view(self, shape: Sequence[int], strides: Sequence[int]) -> TensorSpec:
        return TensorSpec(self.slot, tuple(shape), tuple(strides), self.dtype, self.aligned)

    def transposed(self) -> TensorSpec:
        return self.view(self.shape[::-1], self.strides[::-1])

    def is_contiguous(self) -> bool:
        return is_dense(self.shape, self.strides)

    def suits_tma(self) -> bool:
        """Whether TMA can address it as it lies."""
        step, (*outer, last) = ALIGNMENT // self.dtype.itemsize, self.strides
        whole = all(0 < stride < _MAX_TMA_STRIDE and stride % step == 0 for stride in outer)
        return whole and last == 1 and self.aligned

    def tiles(self, *block: int) -> TensorDescriptor:
        """A descriptor whose tiles span `block` of the last dimensions."""
        whole = [1] * (len(self.shape) - len(block)) + [int(extent) for extent in block]
        return TensorDescriptor(self, list(self.shape), list(self.strides), whole)


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """Those of a contiguous tensor."""
    return tuple([math.prod(shape[dim + 1 :]) for dim in range(len(shape))])


def is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether a tensor with these is contiguous."""
    steps = zip(shape, strides, dense_strides(shape), strict=True)
    return all(stride == dense or size == 1 for size, stride, dense in steps)


def replaced(descriptor: TensorDescriptor, **fields: Any) -> TensorDescriptor:
    """`descriptor` with other fields. They are not checked again."""
    made = object.__new__(TensorDescriptor)
    made.__dict__ = {**vars(descriptor), **fields}
    return made


def bind(value: Any, tensors: Sequence[Any]) -> Any:
    """`value` with each spec replaced by the tensor in its slot."""
    if isinstance(value, TensorSpec):
        return tensors[value.slot]
    if isinstance(value, TensorDescriptor):
        return replaced(value, base=tensors[value.base.slot])
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)([bind(each, tensors) for each in value])
    return value


@dataclass
class Launch:
    """One launch of a kernel, with a value for each of its parameters."""

    target: Target
    kernel: Any
    grid: tuple[int, ...]
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def run(self, tensors: Sequence[Any]) -> None:
        """Launch through Triton's jit, on what `Plan.allocate` gave."""
        self.kernel[self.grid](*bind(self.arguments, tensors), **self.options)

    def compile(self) -> api.Compiled:
        """The kernel's IR and resources."""
        return api.compile(self.kernel, *self.arguments, target=self.target.name, **self.options)


class Buffer(NamedTuple):
    """A tensor of a plan's workspace."""

    spec: TensorSpec
    zeroed: bool
    source: TensorSpec | None  # Is copied to the start of each row.


@dataclass
class Plan:
    """What a planning function fills in, for a GPU with `sms` multiprocessors."""

    target: Target
    sms: int
    first_slot: int
    workspace: list[Buffer] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    results: Any = None  # The tensors of the workspace that the caller keeps.

    def buffer(
        self,
        shape: Sequence[int],
        dtype: torch.dtype,
        strides: tuple[int, ...] | None = None,
        zeroed: bool = False,
        source: TensorSpec | None = None,
    ) -> TensorSpec:
        """A new tensor of the workspace."""
        slot = self.first_slot + len(self.workspace)
        spec = TensorSpec(slot, tuple(shape), strides or dense_strides(shape), dtype)
        self.workspace.append(Buffer(spec, zeroed, source))
        return spec

    def padded(self, shape: Sequence[int], dtype: torch.dtype, **contents: Any) -> TensorSpec:
        """A `buffer` whose rows are widened to whole units of 16 bytes, as TMA writes them."""
        width = shape[-1] + -shape[-1] % (ALIGNMENT // dtype.itemsize)
        return self.buffer((*shape[:-1], width), dtype, **contents)

    def contiguous(self, spec: Any) -> Any:
        """`spec`, which may be None, or a contiguous copy."""
        fits = spec is None or spec.is_contiguous()
        return spec if fits else self.buffer(spec.shape, spec.dtype, source=spec)

    def for_tma(self, spec: TensorSpec) -> TensorSpec:
        """`spec`, or a copy if TMA cannot address it."""
        if spec.suits_tma():
            return spec
        copy = self.padded(spec.shape, spec.dtype, source=spec)
        return copy.view(spec.shape, copy.strides)

    def matrix_for_tma(self, matrix: TensorSpec) -> tuple[TensorSpec, bool]:
        """`for_tma`, or the transpose if that spares a copy; and whether it is the transpose."""
        transposed = not matrix.suits_tma() and matrix.transposed().suits_tma()
        return self.for_tma(matrix.transposed() if transposed else matrix), transposed

    def launch(self, kernel: Any, grid: tuple[int, ...], *args: Any, **keywords: Any) -> None:
        """Add the launch `kernel[grid](*args, **keywords)`."""
        named = [keywords.pop(name) for name in kernel.arg_names[len(args) :]]
        grid = (*grid, 1, 1)[:3]
        keywords.setdefault("enable_fp_fusion", True)  # Triton 3.9 warns unless it is told.
        self.launches.append(Launch(self.target, kernel, grid, (*args, *named), keywords))

    def allocate(self, args: Sequence[Any]) -> list[Any]:
        """What is in each slot: a call's arguments, and then a new workspace."""
        tensors = list(args)
        for spec, zeroed, source in self.workspace:
            tensor = args[0].new_empty_strided(spec.shape, spec.strides, dtype=spec.dtype)
            if zeroed:
                tensor.zero_()
            if source is not None:
                values = tensors[source.slot].as_strided(source.shape, source.strides)
                tensor.as_strided(source.shape, spec.strides).copy_(values)
            tensors.append(tensor)
        return tensors


def without_padding(result: torch.Tensor, width: int) -> torch.Tensor:
    """A `padded` tensor as a dense one. Never a view, which autograd would guard."""
    if result.shape[-1] == width:
        return result
    return result[..., :width].clone(memory_format=torch.contiguous_format)
