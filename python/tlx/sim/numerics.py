"""Arithmetic that rounds as the hardware does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

Array = np.ndarray[Any, Any]

_TF32_KEPT = np.uint32(0xFFFFE000)  # Sign, exponent and 10 bits of mantissa.

COMBINE: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "min": np.fmin,
    "max": np.fmax,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "exchange": lambda old, new: new,
}


def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether `dtype` is a float type, of NumPy or of ml_dtypes."""
    return dtype.kind not in "iub"


def convert(values: Array, dtype: np.dtype[Any], toward_zero: bool = False) -> Array:
    """`values` as `dtype`. Floats round to nearest even; FP8 and integers from floats saturate."""
    if is_float(values.dtype) and values.dtype.itemsize < 4:
        values = values.astype(np.float32)
    if not is_float(dtype):
        return _to_integer(values, dtype) if is_float(values.dtype) else values.astype(dtype)
    if dtype.itemsize == 1:
        largest = float(ml_dtypes.finfo(dtype).max)
        values = np.clip(values, -largest, largest)
    result = values.astype(dtype)
    if toward_zero:
        bits = result.view(f"u{dtype.itemsize}")
        bits -= np.abs(result.astype(values.dtype)) > np.abs(values)
    return result


def _to_integer(values: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.kind == "b":
        return values.astype(dtype)
    limits, wide = np.iinfo(dtype), np.nan_to_num(values.astype(np.float64))
    too_large = wide >= float(limits.max)
    result = np.where(too_large, 0, np.maximum(wide, limits.min)).astype(dtype)
    result[too_large] = limits.max
    return result


def round_to_tf32(values: Array) -> Array:
    """fp32 rounded to the nearest TF32, as a TMA load can do it."""
    bits = values.view(np.uint32)
    rounded = (bits + np.uint32(0xFFF) + (bits >> np.uint32(13) & np.uint32(1))) & _TF32_KEPT
    return np.where(np.isfinite(values), rounded.view(np.float32), values)


def dot(a: Array, b: Array, acc: Array | None, dtype: np.dtype[Any], tf32: bool) -> Array:
    """`a @ b + acc` on tensor cores. With `tf32`, fp32 operands lose their low 13 bits."""
    if tf32 and a.dtype == np.float32:
        a, b = ((x.view(np.uint32) & _TF32_KEPT).view(np.float32) for x in (a, b))
    # Sums of int8 products are exact in fp64, which, unlike int32, has a fast matmul.
    wide = np.float32 if is_float(dtype) and dtype.itemsize <= 4 else np.float64
    product: Array = np.matmul(a.astype(wide, copy=False), b.astype(wide, copy=False))
    if not is_float(dtype):
        product = product.astype(np.int64)
    if acc is not None:
        product += acc
    return product.astype(dtype, copy=False)
