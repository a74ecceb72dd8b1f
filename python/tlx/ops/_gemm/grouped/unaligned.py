"""The FP8 groups along K whose bounds are no multiples of 16.

FP8 operands have K contiguous, and TMA starts and stops only at multiples of 16 bytes there. The
main kernel therefore takes such a group for empty, and this one follows it and computes the group
with ordinary loads. Only the GPU knows the offsets, so it is always launched.
"""

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._gemm.epilogue import EpilogueArgs, Fusion, evaluate, store_by_pointers
from tlx.ops._gemm.promotion import BLOCK
from tlx.ops._gemm.tile_scheduler import WorkTile
from tlx.ops._runtime.plan import ALIGNMENT, Plan, TensorSpec

_ALIGNMENT = tl.constexpr(ALIGNMENT)
_TILE = tl.constexpr(128)
_STEP = tl.constexpr(BLOCK)
_WARPS = 8


@triton.jit
def _product(rows: tl.tensor, columns: tl.tensor, terms: tl.tensor, mask: tl.tensor) -> tl.tensor:
    left = tl.load(rows[:, None] + terms[None, :], mask[None, :], 0.0)
    return tl.dot(left, tl.load(columns[None, :] + terms[:, None], mask[:, None], 0.0))


@triton.jit
def _sum(rows: tl.tensor, columns: tl.tensor, begin: tl.tensor, end: tl.tensor) -> tl.tensor:
    """The terms before the first multiple of 16 and after the last make one step of their own."""
    first = tl.cdiv(begin, _ALIGNMENT) * _ALIGNMENT
    last = tl.maximum(end // _ALIGNMENT * _ALIGNMENT, first)
    each = tl.arange(0, 2 * _ALIGNMENT) - _ALIGNMENT
    edges = tl.where(each < 0, first, last) + each
    acc = _product(rows, columns, edges, (edges >= begin) & (edges < end))
    for start in range(first, last, _STEP):
        terms = tl.multiple_of(start, _ALIGNMENT) + tl.arange(0, _STEP)
        acc += _product(rows, columns, terms, terms < last)
    return acc


@triton.jit(do_not_specialize=["M", "N"])
def unaligned_groups_kernel(
    a: tl.tensor,
    b: tl.tensor,
    listed: tl.tensor,
    epilogue: EpilogueArgs,
    a_stride: tl.tensor,
    b_stride: tl.tensor,
    M: tl.int32,
    N: tl.int32,
) -> None:
    """Compute the groups that are `listed`: a count, and then each one's number, begin and end."""
    tlx.gdc_launch_dependents()
    tlx.gdc_wait()
    down, across = tl.cdiv(M, _TILE), tl.cdiv(N, _TILE)
    for number in range(tl.program_id(0), tl.load(listed) * down * across, tl.num_programs(0)):
        record = listed + 1 + number // (down * across) * 3
        group, begin, end = tl.load(record), tl.load(record + 1), tl.load(record + 2)
        row, column = number % down * _TILE, number // down % across * _TILE
        # What lies past an edge repeats the edge, and is not stored.
        rows = a + tl.minimum(row + tl.arange(0, _TILE), M - 1).to(tl.int64) * a_stride
        columns = b + tl.minimum(column + tl.arange(0, _TILE), N - 1).to(tl.int64) * b_stride
        tile = WorkTile(group, row, column, M, N, 0, 1)
        acc = _sum(rows, columns, begin, end)
        store_by_pointers(epilogue, evaluate(epilogue, (acc,), tile), tile)


def plan_unaligned(
    plan: Plan, a: TensorSpec, b: TensorSpec, listed: TensorSpec, fusion: Fusion
) -> None:
    """Add the launch. K is contiguous in `a` [M, K] and `b` [K, N]."""
    sizes = a.strides[0], b.strides[1], a.shape[0], b.shape[1]
    arguments = a, b, listed, fusion.by_pointers(), *sizes
    plan.launch(unaligned_groups_kernel, (plan.sms,), *arguments, num_warps=_WARPS, launch_pdl=True)
