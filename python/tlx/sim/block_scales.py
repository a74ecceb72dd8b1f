"""The values of a scaled dot's operands."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from tlx.host.interpreter.arrays import Array

_FORMATS = {
    "E4M3": ml_dtypes.float8_e4m3fn,
    "E5M2": ml_dtypes.float8_e5m2,
    "BF16": ml_dtypes.bfloat16,
    "FP16": np.float16,
}


def decode(
    data: Array, name: str, packed_along_k: bool, scales: Array | None, dtype: type = np.float32
) -> Array:
    """An operand whose last dimension is K, as `dtype` and times its blocks' `scales`."""
    if name == "E2M1":  # Two to a byte, low half first.
        axis = -1 if packed_along_k else -2
        bytes_ = np.moveaxis(data.view(np.uint8), axis, -1)
        halves = np.stack([bytes_ & 15, bytes_ >> 4], -1).reshape(*bytes_.shape[:-1], -1)
        values: Array = np.moveaxis(halves.view(ml_dtypes.float4_e2m1fn), -1, axis).astype(dtype)
    else:
        values = data.view(_FORMATS[name]).astype(dtype)
    if scales is None:
        return values
    if scales.dtype.kind in "iu":
        scales = scales.view(ml_dtypes.float8_e8m0fnu)
    return values * scales.astype(dtype).repeat(values.shape[-1] // scales.shape[-1], -1)
