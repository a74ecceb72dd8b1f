"""A GEMM's operands as TMA reads them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import triton
import triton.language as tl

from tlx.ops._gemm.tile_scheduler import WorkTile, coordinates
from tlx.ops._runtime.plan import ALIGNMENT, Plan, TensorSpec

_LINE_BYTES = 128


class Operand(NamedTuple):
    """The descriptors of one matrix or batch, or of a pair that lie alike."""

    descs: Any
    k_major: Any  # A constexpr: whether their rows run along K.
    start: Any = None  # Unless None, where the product's first tile lies along M or N.


@triton.jit
def offsets(
    desc: tl.tensor_descriptor, tile: WorkTile, at: tl.tensor, k: tl.tensor, K_MAJOR: tl.constexpr
) -> tl.tuple:
    """Those of an operand's tile that starts at `at` along M or N, and at `k`."""
    return coordinates(desc, tile, at, k) if K_MAJOR else coordinates(desc, tile, k, at)


def swap_last(spec: TensorSpec) -> TensorSpec:
    """The transpose of each matrix."""
    (*batch, rows, columns), (*steps, down, right) = spec.shape, spec.strides
    return spec.view((*batch, columns, rows), (*steps, right, down))


def without_repeats(spec: TensorSpec) -> TensorSpec:
    """`spec`, as one matrix if its batch only repeats that."""
    repeats = len(spec.shape) == 3 and (spec.strides[0] == 0 or spec.shape[0] == 1)
    return spec.view(spec.shape[1:], spec.strides[1:]) if repeats else spec


def _with_row_stride(spec: TensorSpec) -> TensorSpec:
    """A single row's stride means nothing, so it gets one that suits TMA."""
    if spec.strides[-1] != 1 or spec.shape[-2] != 1:
        return spec
    return spec.view(spec.shape, (*spec.strides[:-2], ALIGNMENT, 1))


def is_transposed(spec: TensorSpec) -> bool:
    """Whether TMA reads the transpose of `spec`, or of its copy, as it lies."""
    spec = without_repeats(spec)
    if spec.suits_tma():
        return False
    flipped = swap_last(spec)
    return flipped.suits_tma() or (spec.strides[-1] != 1 and flipped.strides[-1] == 1)


def straddles_lines(spec: TensorSpec) -> bool:
    """Whether the rows that TMA reads of `spec` start in the middle of L2's lines."""
    stored = swap_last(spec) if is_transposed(spec) else spec
    return bool(stored.strides[-2] * spec.dtype.itemsize % _LINE_BYTES)


def plan_operand(
    plan: Plan, specs: Sequence[TensorSpec], is_b: bool, extent: int, block_k: int, shares: int = 1
) -> Operand:
    """Tiles of `extent` along M or N, each of which `shares` CTAs fetch together."""
    transposed = is_transposed(specs[0])
    k_major = transposed == is_b
    block = (extent // shares, block_k) if k_major else (block_k // shares, extent)
    stored = [without_repeats(swap_last(spec) if transposed else spec) for spec in specs]
    descs = [
        plan.for_tma(spec if spec.suits_tma() else _with_row_stride(spec)).tiles(*block)
        for spec in stored
    ]
    return Operand(tuple(descs), tl.constexpr(k_major))
