"""The online softmax of Hopper's forward kernel, in which a weight takes one multiply-add and exp2.

A weight is 2^(score * factor - shift), where `shift` is the row's largest score times `factor`.
That product's rounding is common to the row, and cancels. Where it could overflow the weights, the
scores are so large that a neighbouring float already weighs next to nothing. There `factor` is not
the scale but the next power of two, whose products are exact.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention.softmax import NO_SCORE

_MANTISSA = tl.constexpr(0x7FFFFF)
_FP8_TOP = tl.constexpr(8)  # FP8 weights reach 2^8, so that small ones do not vanish.


class Rows(NamedTuple):
    """The softmax so far."""

    max: tl.tensor
    factor: tl.tensor
    shift: tl.tensor
    sums: tl.tensor  # Eight a row: none crosses threads, and a vote on them stays in registers.


@triton.jit
def _under(row_max: tl.tensor, sums: tl.tensor, scale: tl.tensor, dtype: tl.constexpr) -> Rows:
    IS_FP8: tl.constexpr = dtype.primitive_bitwidth == 8
    bits = (scale.to(tl.int32, bitcast=True) + _MANTISSA) & ~_MANTISSA
    is_huge = tl.abs(row_max * scale) > (2.0**22 if IS_FP8 else 2.0**27)
    factor = tl.where(is_huge, bits.to(tl.float32, bitcast=True), scale)
    shift = tl.maximum(row_max * factor, NO_SCORE)
    if IS_FP8:
        shift = tl.where(is_huge, shift, shift - _FP8_TOP)
    return Rows(row_max, factor, shift, sums)


@triton.jit
def _partial_sums(p: tl.tensor) -> tl.tensor:
    if p.shape[1] & (p.shape[1] - 1):  # It lies in pieces.
        folded = p.pieces[0]
        for piece in tl.static_range(1, len(p.pieces)):
            folded += p.pieces[piece]
    else:
        folded = p
    return tl.sum(folded.reshape(p.shape[0], folded.shape[1] // 8, 8), 1)


@triton.jit
def any_negative(rows: Rows) -> tl.tensor:
    """Whether some row's maximum is below zero."""
    # The sums only lend the vote their layout.
    return tlx.task_any(rows.max[:, None] + rows.sums * 0 < 0)


@triton.jit
def weigh(scores: tl.tensor, rows: Rows) -> tl.tuple:
    """A block's weights under the rows' present maxima, and their `sums`."""
    p = tl.exp2(tl.fma(scores, rows.factor[:, None], -rows.shift[:, None]))
    return p, _partial_sums(p)


@triton.jit
def start(scores: tl.tensor, scale: tl.tensor, dtype: tl.constexpr) -> tl.tuple:
    """A first block's weights, and the rows with it."""
    rows = _under(tl.maximum(tl.max(scores, 1), NO_SCORE), 0.0, scale, dtype)
    p, sums = weigh(scores, rows)
    return p, Rows(rows.max, rows.factor, rows.shift, sums)


@triton.jit
def advance(
    scores: tl.tensor, old: Rows, scale: tl.tensor, negative: tl.tensor, dtype: tl.constexpr
) -> tl.tuple:
    """The rows under the maxima with a later block, and the factor that rescales what came before.

    `negative` may be false only if `any_negative` is. Then only positive scores matter. Those have
    the order of their bits, and integers are compared in threes, at twice the floats' speed.
    """
    if negative:
        largest = tl.max(scores, 1)
    else:
        largest = tl.max(scores.to(tl.int32, bitcast=True), 1).to(tl.float32, bitcast=True)
    rows = _under(tl.maximum(largest, old.max), old.sums, scale, dtype)
    rescale = tl.exp2(old.shift - rows.shift)[:, None]
    return Rows(rows.max, rows.factor, rows.shift, old.sums * rescale), rescale


@triton.jit
def add(rows: Rows, sums: tl.tensor) -> Rows:
    """`rows` with a block's `sums`."""
    return Rows(rows.max, rows.factor, rows.shift, rows.sums + sums)


@triton.jit
def totals(rows: Rows) -> tl.tuple:
    """`row_max` and `row_sum` as `softmax` has them, and the factor that makes weights such."""
    top = tl.where(rows.max == NO_SCORE, 0, tl.fma(rows.max, rows.factor, -rows.shift))
    unit = tl.exp2(-top)
    return rows.max, tl.sum(rows.sums, 1) * unit, unit
