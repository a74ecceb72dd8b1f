"""Conversion to MXFP8: FP8 elements, with a power of two (E8M0) for each 32 of a row.

A block's scale is its largest magnitude over the FP8 type's, rounded up to a power of two and
stored as the biased exponent. These are plain Triton, so they also work on Hopper.
"""

from __future__ import annotations

import triton
import triton.language as tl

__all__ = [
    "_cvt_e4m3x4_f32",
    "_to_mxfp8_32x32_block",
    "_to_mxfp8_block",
    "_to_mxfp8_block_with_block_amax",
]


@triton.jit
def _cvt_e4m3x4_f32(a: tl.tensor) -> tl.tensor:
    """fp32 rounded to the nearest E4M3, with saturation."""
    return a.to(tl.float8e4nv)


@triton.jit
def _in_blocks(data: tl.tensor, VEC_SIZE: tl.constexpr) -> tl.tensor:
    tl.static_assert(VEC_SIZE == 32, "VEC_SIZE must be 32")
    tl.static_assert(len(data.shape) == 2, "the data must be [M, K]")
    tl.static_assert(data.shape[1] >= 32, "K must be at least 32")
    return data.to(tl.float32).reshape(data.shape[0], data.shape[1] // 32, 32)


@triton.jit
def _to_mxfp8_block_with_block_amax(
    data_input: tl.tensor, block_amax: tl.tensor, VEC_SIZE: tl.constexpr, dtype: tl.constexpr
) -> tl.tuple:
    """`_to_mxfp8_block`, given the largest magnitude of each block, [M, K / 32]."""
    tl.static_assert(
        dtype == tl.float8e4nv or dtype == tl.float8e5, "dtype must be tl.float8e4nv or tl.float8e5"
    )
    LARGEST: tl.constexpr = 448.0 if dtype == tl.float8e4nv else 57344.0
    bits = tl.div_rn(block_amax.to(tl.float32), LARGEST).to(tl.uint32, bitcast=True)
    exponent = tl.minimum(((bits & 0x7FFFFFFF) + 0x7FFFFF) >> 23, 254)
    # 2^(127 - exponent). The smallest is below fp32's normal range.
    inverse = tl.maximum((254 - exponent) << 23, 1 << 22).to(tl.float32, bitcast=True)
    scaled = _in_blocks(data_input, VEC_SIZE) * inverse[:, :, None]
    return scaled.reshape(data_input.shape).to(dtype), exponent.to(tl.uint8)


@triton.jit
def _to_mxfp8_block(data_input: tl.tensor, VEC_SIZE: tl.constexpr, dtype: tl.constexpr) -> tl.tuple:
    """[M, K] as FP8 elements of `dtype`, and their uint8 scales [M, K / 32]. `VEC_SIZE` is 32."""
    amax = tl.max(tl.abs(_in_blocks(data_input, VEC_SIZE)), 2)
    return _to_mxfp8_block_with_block_amax(data_input, amax, VEC_SIZE, dtype)


@triton.jit
def _to_mxfp8_32x32_block(
    data_input: tl.tensor, VEC_SIZE: tl.constexpr, dtype: tl.constexpr
) -> tl.tuple:
    """`_to_mxfp8_block`, with the same scales in each 32 rows."""
    amax = tl.max(tl.abs(_in_blocks(data_input, VEC_SIZE)), 2)
    tl.static_assert(amax.shape[0] >= 32, "M must be at least 32")
    squares = amax.reshape(amax.shape[0] // 32, 32, amax.shape[1])
    shared = tl.max(squares, 1, keep_dims=True).broadcast_to(squares.shape).reshape(amax.shape)
    return _to_mxfp8_block_with_block_amax(data_input, shared, VEC_SIZE, dtype)
