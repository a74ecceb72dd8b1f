"""PyTorch's pointwise operations that Triton's language lacks, or defines otherwise."""

import math

import triton
import triton.language as tl
from triton.language.extra import libdevice

from tlx.ops._runtime.tiles import LOG2_E

# Below this, x is nearer to tanh(x) than the formula is: both err by 2e-5 of it there.
_TANH_IS_LINEAR = tl.constexpr(2.0**-7)
# log2(erfc(x)) / x from the highest power down: a minimax fit that leaves erf within 1e-6.
_ERFC = tl.constexpr((-0.00299609872, 0.0297972616, -0.148936942, -0.918376505, -1.62790823))
_ERF_IS_CUBIC = tl.constexpr(2.0**-4)  # Below this, 1 - erfc(x) loses more digits than the series.
_ERF_SLOPE = tl.constexpr(2 / math.sqrt(math.pi))


@triton.jit
def _logistic(exponent: tl.tensor) -> tl.tensor:
    """1 / (1 + 2^exponent). A root is one instruction, where a division guards its range."""
    root = tl.rsqrt(1 + tl.exp2(exponent))
    return root * root


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    return _logistic(x * -LOG2_E)


@triton.jit
def tanh_of_score(x: tl.tensor) -> tl.tensor:
    """It errs by 1e-6, which is much of a tiny x. Only a score's absolute error matters."""
    return 1 - 2 * _logistic(x * (2 * LOG2_E))


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    """Without libdevice's branch, which takes both ways in nearly every warp."""
    return tl.where(tl.abs(x) < _TANH_IS_LINEAR, x, tanh_of_score(x))


@triton.jit
def erf(x: tl.tensor) -> tl.tensor:
    """Within 5e-6 of itself. With libdevice's two polynomials, a GELU's epilogue spills."""
    size = tl.abs(x)
    exponent = size * _ERFC[0] + _ERFC[1]
    for power in tl.static_range(2, 5):
        exponent = exponent * size + _ERFC[power]
    large = 1 - tl.exp2(exponent * size)
    small = x * (_ERF_SLOPE - _ERF_SLOPE / 3 * (x * x))
    return tl.where(size < _ERF_IS_CUBIC, small, tl.where(x < 0, -large, large))


@triton.jit
def remainder(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """It has the divisor's sign, as in Python."""
    rest = fmod(x, y)
    return tl.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


@triton.jit
def fmod(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """It has the dividend's sign, as in C."""
    if x.dtype.is_floating():
        return libdevice.fmod(x, y)
    else:
        return x % y


@triton.jit
def floor_divide(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    if x.dtype.is_floating():
        return libdevice.rint(tl.div_rn(x - remainder(x, y), y))
    else:
        return x // y - ((x % y != 0) & ((x < 0) != (y < 0))).to(x.dtype)


@triton.jit
def trunc_divide(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    if x.dtype.is_floating():
        return libdevice.trunc(tl.div_rn(x, y))
    else:
        return x // y
