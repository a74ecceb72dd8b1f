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
from tlx.ops._runtime.tiles import strips

_MANTISSA = tl.constexpr(0x7FFFFF)
_FP8_TOP = tl.constexpr(8)  # FP8 weights reach 2^8, so that small ones do not vanish.
_MIN_SUM = tl.constexpr(1.75)  # Of a row whose largest weight, 1, does not dominate it.
_MAX_SUM = tl.constexpr(48.0)  # Of an eighth of a block's weights under a stale maximum.
# The maximum of so few keys says little about a row. Its weights start 2^6 times as small instead.
FEW_KEYS, _HEADROOM = tl.constexpr(31), tl.constexpr(6)


class Rows(NamedTuple):
    """The softmax so far."""

    max: tl.tensor
    shift: tl.tensor
    sums: tl.tensor  # Eight a row: none crosses threads, and a vote on them stays in registers.


@triton.jit
def _is_huge(row_max: tl.tensor, scale: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    return tl.abs(row_max * scale) > (2.0**22 if dtype.primitive_bitwidth == 8 else 2.0**27)


@triton.jit
def _factor(row_max: tl.tensor, scale: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    bits = (scale.to(tl.int32, bitcast=True) + _MANTISSA) & ~_MANTISSA
    return tl.where(_is_huge(row_max, scale, dtype), bits.to(tl.float32, bitcast=True), scale)


@triton.jit
def _shift(row_max: tl.tensor, scale: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    shift = tl.maximum(row_max * _factor(row_max, scale, dtype), NO_SCORE)
    if dtype.primitive_bitwidth == 8:
        shift = tl.where(_is_huge(row_max, scale, dtype), shift, shift - _FP8_TOP)
    return shift


@triton.jit
def side_by_side(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """Two tiles as one. No value changes threads."""
    return tl.join(left, right).permute(0, 2, 1).reshape(left.shape[0], 2 * left.shape[1])


@triton.jit
def exponentiate(x: tl.tensor, BEGIN: tl.constexpr, END: tl.constexpr) -> tl.tensor:
    """`x`, with powers of 2 in its quarters of columns from `BEGIN` up to `END`."""
    if END == BEGIN:
        return x
    elif END - BEGIN == 4:
        return tl.exp2(x)
    else:
        quarters = strips(x, x.shape[1] // 4)
        done: tl.tuple = ()
        for at in tl.static_range(4):
            if at >= BEGIN and at < END:
                done += (tl.exp2(quarters[at]),)
            else:
                done += (quarters[at],)
        return side_by_side(side_by_side(done[0], done[1]), side_by_side(done[2], done[3]))


@triton.jit
def exponents(scores: tl.tensor, rows: Rows, scale: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """Of a block's weights, under the maxima that `advance` gave."""
    return tl.fma(scores, _factor(rows.max, scale, dtype)[:, None], -rows.shift[:, None])


@triton.jit
def stale_exponents(scores: tl.tensor, rows: Rows, scale: tl.tensor) -> tl.tensor:
    """Likewise, under maxima of which `may_guess` holds."""
    return tl.fma(scores, scale, -rows.shift[:, None])


@triton.jit
def sums_of(p: tl.tensor) -> tl.tensor:
    """What a block's weights add to `Rows.sums`."""
    if p.shape[1] & (p.shape[1] - 1):  # It lies in pieces.
        folded = p.pieces[0]
        for piece in tl.static_range(1, len(p.pieces)):
            folded += p.pieces[piece]
    else:
        folded = p
    return tl.sum(folded.reshape(p.shape[0], folded.shape[1] // 8, 8), 1)


@triton.jit
def _any_above(sums: tl.tensor, LIMIT: tl.constexpr) -> tl.tensor:
    """A vote on a tensor like `Rows.sums`, in which each thread compares only its largest."""
    own = sums.reshape(4, 2, 8, 4, 2).permute(0, 2, 3, 1, 4).reshape(128, 4)
    return tlx.task_any(tl.max(own, 1) > LIMIT)


@triton.jit
def _any_positive(values: tl.tensor, rows: Rows) -> tl.tensor:
    return _any_above(values[:, None] + rows.sums * 0, 0)  # The sums only lend their layout.


@triton.jit
def any_negative(rows: Rows) -> tl.tensor:
    """Whether some row's maximum is below zero."""
    return _any_positive(-rows.max, rows)


@triton.jit
def start(scores: tl.tensor, scale: tl.tensor, dtype: tl.constexpr, few: tl.tensor) -> tl.tuple:
    """A first block's weights, and the rows with it. `few` marks those of at most `FEW_KEYS`."""
    row_max = tl.maximum(tl.max(scores, 1), NO_SCORE)
    shift = _shift(row_max, scale, dtype)
    if few is not None:
        shift += tl.where(few, _HEADROOM, 0)
    p = tl.exp2(exponents(scores, Rows(row_max, shift, 0.0), scale, dtype))
    return p, Rows(row_max, shift, sums_of(p))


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
    row_max = tl.maximum(largest, old.max)
    shift = _shift(row_max, scale, dtype)
    rescale = tl.exp2(old.shift - shift)[:, None]
    return Rows(row_max, shift, old.sums * rescale), rescale


@triton.jit
def may_guess(rows: Rows, scale: tl.tensor, dtype: tl.constexpr, few: tl.tensor) -> tl.tensor:
    """Whether no score is huge, and no key dominates a row that has not seen too `few`."""
    lacking = _MIN_SUM - tl.sum(rows.sums, 1)
    if few is not None:
        lacking = tl.where(few, 0, lacking)
    return not _any_positive(tl.where(_is_huge(rows.max, scale, dtype), 1, lacking), rows)


@triton.jit
def any_dominates(sums: tl.tensor) -> tl.tensor:
    """Whether a block's `sums` under stale maxima show a key that dominates its row."""
    return _any_above(sums, _MAX_SUM)


@triton.jit
def add(rows: Rows, sums: tl.tensor) -> Rows:
    """`rows` with a block's `sums`."""
    return Rows(rows.max, rows.shift, rows.sums + sums)


@triton.jit
def totals(rows: Rows, scale: tl.tensor, dtype: tl.constexpr) -> tl.tuple:
    """`row_max` and `row_sum` as `softmax` has them, and the factor that makes weights such."""
    top = tl.fma(rows.max, _factor(rows.max, scale, dtype), -rows.shift)
    unit = tl.exp2(-tl.where(rows.max == NO_SCORE, 0, top))
    return rows.max, tl.sum(rows.sums, 1) * unit, unit
