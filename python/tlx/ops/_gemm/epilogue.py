"""The GEMMs' epilogue: a pointwise jit function from the products and inputs to the outputs.

A kernel calls it on one strip of its tile at a time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._gemm.activations import activate
from tlx.ops._gemm.tile_scheduler import WorkTile, coordinates
from tlx.ops._runtime.plan import ALIGNMENT, Plan, TensorSpec

_ALIGNMENT = tl.constexpr(ALIGNMENT)


class Input(NamedTuple):
    """A tensor that broadcasts to the result."""

    source: Any  # A pointer; or a descriptor, if the kernel fetches it by TMA.
    batch_stride: Any
    row_stride: Any
    by_row: Any  # This and the rest are constexprs: whether it varies from row to row,
    by_column: Any  # and from column to column, where it is then contiguous.
    is_bool: Any  # TMA has no bools, so they come as bytes.


class Output(NamedTuple):
    """A `padded` tensor of the product's shape."""

    target: Any  # A pointer or a descriptor.
    is_bool: Any


class EpilogueArgs(NamedTuple):
    """The one argument by which a kernel gets its epilogue."""

    function: Any
    inputs: Any
    numbers: Any
    outputs: Any


@triton.jit
def bias_activation(
    acc: tl.tensor, bias: tl.tensor, ACTIVATION: tl.constexpr, WITH_LINEAR: tl.constexpr
) -> tl.tuple:
    """The epilogue of `matmul`. `bias` may be None."""
    if bias is not None:
        acc += bias
    if WITH_LINEAR:
        return activate(acc, ACTIVATION), acc
    else:
        return (activate(acc, ACTIVATION),)


@triton.jit
def widened(given: Input, values: tl.tensor) -> tl.tensor:
    """An input's values in the type in which the function gets them."""
    if given.is_bool:
        return values != 0
    elif values.dtype.is_floating():
        return values.to(tl.float32)
    else:
        return values


@triton.jit
def load_input(given: Input, at: WorkTile, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """An input's values at these offsets from `at`. What lies outside the result is undefined."""
    pointers, inside = given.source + tl.cast(at.batch, tl.int64) * given.batch_stride, True
    if given.by_row:
        pointers += (at.row + rows).to(tl.int64) * given.row_stride
        inside &= at.row + rows < at.rows
    if given.by_column:
        pointers += at.column + columns
        inside &= at.column + columns < at.columns
    return tl.load(pointers, inside, 0.0)


@triton.constexpr_function
def _is_tuple(value: Any) -> bool:
    return isinstance(value, (tuple, tl.tuple))


@triton.jit
def as_tuple(value: tl.tensor) -> tl.tuple:
    """`value` if it is a tuple, or else a tuple of it."""
    return value if _is_tuple(value) else (value,)


@triton.constexpr_function
def pair_conversion(dtype: tl.dtype) -> str:
    """The PTX that rounds two floats into one word."""
    return f"cvt.rn.{'f16' if dtype == tl.float16 else 'bf16'}x2.f32 $0, $2, $1;"


@triton.constexpr_function
def _is_rounded(values: Any, dtype: tl.dtype) -> bool:
    is_strip = isinstance(values, tl.tensor) and len(values.shape) == 2
    return is_strip and values.dtype == tl.float32 and dtype in (tl.float16, tl.bfloat16)


@triton.jit
def _as_output(
    output: Output, values: tl.tensor, SHAPE: tl.constexpr, IN_PAIRS: tl.constexpr
) -> tl.tensor:
    DTYPE: tl.constexpr = tlx.dtype_of(output.target)
    if output.is_bool:
        values = values != 0
    if IN_PAIRS and _is_rounded(values, DTYPE):
        strip = tl.broadcast_to(values, SHAPE)
        return tl.inline_asm_elementwise(
            pair_conversion(DTYPE), "=r,f,f", (strip,), tlx.dtype_of(output.target), True, 2
        )
    else:
        return tl.broadcast_to(tl.cast(values, DTYPE), SHAPE)


@triton.jit
def apply(
    epilogue: EpilogueArgs, products: tl.tuple, values: tl.tuple, IN_PAIRS: tl.constexpr = False
) -> tl.tuple:
    """A strip of each output, from that of each product and the inputs' values there.

    `IN_PAIRS` spells out, in PTX, that floats are rounded to 16 bits two at a time.
    """
    results = as_tuple(epilogue.function(*products, *values, *epilogue.numbers))
    tl.static_assert(
        len(results) == len(epilogue.outputs),
        "the epilogue must return one value for each of its out_dtypes",
    )
    cast: tl.tuple = ()
    for number in tl.static_range(len(results)):
        cast += (
            _as_output(epilogue.outputs[number], results[number], products[0].shape, IN_PAIRS),
        )
    return cast


@triton.jit
def evaluate(epilogue: EpilogueArgs, products: tl.tuple, at: WorkTile) -> tl.tuple:
    """`apply`, with the inputs loaded through pointers."""
    rows = tl.arange(0, products[0].shape[0])[:, None]
    columns = tl.arange(0, products[0].shape[1])[None, :]
    values = [widened(given, load_input(given, at, rows, columns)) for given in epilogue.inputs]
    return apply(epilogue, products, values)


@triton.jit
def _store_strip(target: tl.tensor, strip: tl.tensor, at: WorkTile) -> None:
    VECTOR: tl.constexpr = _ALIGNMENT // tlx.size_of(strip.dtype)
    width = tl.cdiv(at.columns, VECTOR) * VECTOR
    rows = at.row + tl.arange(0, strip.shape[0])[:, None]
    columns = tl.multiple_of(at.column, VECTOR) + tl.arange(0, strip.shape[1])[None, :]
    offsets = (tl.cast(at.batch, tl.int64) * at.rows + rows) * width + columns
    tl.store(target + offsets, strip, (rows < at.rows) & (columns < width))


@triton.jit
def store_by_pointers(epilogue: EpilogueArgs, strips: tl.tuple, at: WorkTile) -> None:
    """Store a strip of each output. It starts at a multiple of 16 columns."""
    for number in tl.static_range(len(strips)):
        _store_strip(epilogue.outputs[number].target, strips[number], at)


@triton.jit
def _alloc_strips(desc: tl.tensor_descriptor, DEPTH: tl.constexpr) -> tlx.buffered_tensor:
    RANK: tl.constexpr = len(desc.block_shape)
    return tlx.local_alloc(
        (desc.block_shape[RANK - 2], desc.block_shape[RANK - 1]), desc.dtype, DEPTH
    )


@triton.jit
def alloc_staging(epilogue: EpilogueArgs, DEPTH: tl.constexpr) -> tl.tuple:
    """One task's buffers for `store_by_tma`: `DEPTH` strips of each output."""
    return [_alloc_strips(output.target, DEPTH) for output in epilogue.outputs]


@triton.jit
def store_by_tma(
    epilogue: EpilogueArgs, staging: tl.tuple, strips: tl.tuple, at: WorkTile, STRIP: tl.constexpr
) -> None:
    """Start storing each output's strip number `STRIP` of a tile. Strips must come in order."""
    DEPTH: tl.constexpr = staging[0].type.num
    if STRIP == 0:
        tlx.async_descriptor_store_wait(0, read_only=True)
    elif STRIP >= DEPTH:
        tlx.async_descriptor_store_wait((DEPTH - 1) * len(strips), read_only=True)
    for number in tl.static_range(len(strips)):
        tlx.local_store(staging[number][STRIP % DEPTH], strips[number])
    for number in tl.static_range(len(strips)):
        desc = epilogue.outputs[number].target
        offsets = coordinates(desc, at, at.row, at.column)
        tlx.async_descriptor_store(desc, staging[number][STRIP % DEPTH], offsets)


def is_tile(given: Input) -> bool:
    """Whether a planned input varies along both rows and columns."""
    return bool(given.by_row and given.by_column)


@dataclass(frozen=True)
class Fusion:
    """An epilogue in a plan."""

    function: Any
    inputs: tuple[Input, ...]
    numbers: tuple[Any, ...]
    outputs: tuple[Output, ...]
    may_round: bool = False  # Whether the products may be rounded to the operands' type first.
    is_short: bool = False  # Whether the function is known to need next to no registers.

    @property
    def results(self) -> tuple[TensorSpec, ...]:
        """The outputs, `padded`."""
        return tuple([output.target for output in self.outputs])

    @property
    def output_bytes(self) -> int:
        """What it stores for each element of the product."""
        return sum(result.dtype.itemsize for result in self.results)

    @property
    def input_bytes(self) -> int:
        """What it loads for each element of the product."""
        return sum(given.source.dtype.itemsize for given in self.inputs if is_tile(given))

    def by_pointers(self) -> EpilogueArgs:
        """The kernel's argument, for `store_by_pointers`."""
        return EpilogueArgs(self.function, self.inputs, self.numbers, self.outputs)

    def by_tma(self, rows: int, columns: int) -> EpilogueArgs:
        """The kernel's argument, for `store_by_tma` of strips of this shape."""
        outputs = [Output(target.tiles(rows, columns), flag) for target, flag in self.outputs]
        return replace(self, outputs=tuple(outputs)).by_pointers()


def _plan_input(plan: Plan, spec: TensorSpec, is_bool: bool) -> Input:
    shape, strides = (1, 1, 1, *spec.shape)[-3:], (0, 0, 0, *spec.strides)[-3:]
    varies = [size != 1 and stride != 0 for size, stride in zip(shape, strides, strict=True)]
    if varies[2]:
        kept = [dim for dim in range(3) if varies[dim]]
        spec = spec.view([shape[dim] for dim in kept], [strides[dim] for dim in kept])
        spec = plan.for_tma(spec) if varies[1] else plan.contiguous(spec)
        strides = tuple([spec.strides[kept.index(dim)] if varies[dim] else 0 for dim in range(3)])
    steps = [strides[dim] if varies[dim] else 0 for dim in range(2)]
    return Input(spec, *steps, *map(tl.constexpr, (*varies[1:], is_bool)))


def plan_epilogue(
    plan: Plan,
    function: Any,
    shape: Sequence[int],
    out_dtypes: Sequence[torch.dtype],
    inputs: Sequence[TensorSpec] = (),
    numbers: Sequence[Any] = (),
    bools: Sequence[int] = (),
) -> Fusion:
    """Allocate the outputs of `function(*products, *inputs, *numbers)`, for products of `shape`.

    `bools` are the places of the inputs whose bytes stand for bools. Such outputs are bytes too.
    """
    outputs = [
        Output(plan.padded(shape, torch.uint8 if is_bool else dtype), tl.constexpr(is_bool))
        for dtype, is_bool in [(dtype, dtype == torch.bool) for dtype in out_dtypes]
    ]
    planned = [_plan_input(plan, spec, place in bools) for place, spec in enumerate(inputs)]
    return Fusion(function, tuple(planned), tuple(numbers), tuple(outputs))
