"""PTX's types: their bits as numbers, and numbers rounded to their bits.

A register's bits are held as uint64, and a float as fp64.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tlx.host.interpreter.arrays import Array
from tlx.sim.ptx.syntax import NotModelled

_FLOATS: dict[str, Any] = {
    "f64": np.float64,
    "f32": np.float32,
    "tf32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "ue8m0": ml_dtypes.float8_e8m0fnu,
}
_TF32_MANTISSA = 10
_TYPE = re.compile(rf"(pred|[bus](?:8|16|32|64)|{'|'.join(_FLOATS)})(x2)?")

TO_INTEGRAL: dict[str, Callable[[Array], Array]] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
    "rna": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
}


def ones(bits: int) -> np.uint64:
    """A mask of the low `bits` bits."""
    return np.uint64((1 << bits) - 1)


def split(bits: Array, width: int, count: int) -> list[Array]:
    """The lowest `count` fields of `width` bits, from the lowest."""
    return [bits >> np.uint64(width * n) & ones(width) for n in range(count)]


def join(fields: Sequence[Array], width: int) -> Array:
    """The inverse of `split`."""
    bits = fields[0] & ones(width)
    for n, field in enumerate(fields[1:], 1):
        bits = bits | (field & ones(width)) << np.uint64(width * n)
    return bits


class Type(NamedTuple):
    """`lanes` packed elements of `width` bits."""

    element: str
    width: int
    lanes: int

    @property
    def bits(self) -> int:
        """The size of all lanes together."""
        return self.width * self.lanes

    @property
    def is_float(self) -> bool:
        """Whether the elements are floats."""
        return self.element in _FLOATS

    @property
    def is_signed(self) -> bool:
        """Whether the elements are signed integers."""
        return self.element[0] == "s"

    def decode(self, bits: Array, ftz: bool = False) -> Array:
        """Numbers of fp64, int64 or uint64, with one row for each lane."""
        lanes = np.stack(split(bits, self.width, self.lanes))
        if self.is_float:
            dtype = np.dtype(_FLOATS[self.element])
            values = lanes.astype(f"u{dtype.itemsize}").view(dtype).astype(np.float64)
            return self._flushed(values) if ftz else values
        unused = 64 - self.width
        return lanes.view(np.int64) << unused >> unused if self.is_signed else lanes

    def encode(
        self, values: Array, rounding: str = "rn", ftz: bool = False, satfinite: bool = False
    ) -> Array:
        """The inverse of `decode`. Integers wrap; an inexact float must come rounded to odd."""
        if not self.is_float:
            return join(list(values.astype(np.uint64)), self.width)
        if self.element == "f64":
            if rounding != "rn":
                raise NotModelled(f".{rounding} with an fp64 result")
            return values[0].view(np.uint64)
        rounded = self._rounded(values, rounding, satfinite)
        dtype = np.dtype(_FLOATS[self.element])
        narrow = (self._flushed(rounded) if ftz else rounded).astype(np.float32).astype(dtype)
        lanes = narrow.view(f"u{dtype.itemsize}").astype(np.uint64)
        # All ones but the sign is the canonical NaN, or else the largest number.
        nan = ones(ml_dtypes.finfo(dtype).bits - (self.element != "ue8m0"))
        if self.element == "tf32":
            nan &= ~ones(23 - _TF32_MANTISSA)
        return join(list(np.where(np.isnan(values), nan, lanes)), self.width)

    def _flushed(self, values: Array) -> Array:
        tiny = float(ml_dtypes.finfo(_FLOATS[self.element]).tiny)
        return np.where(np.abs(values) < tiny, np.copysign(0, values), values)

    def _rounded(self, values: Array, rounding: str, satfinite: bool) -> Array:
        limits = ml_dtypes.finfo(_FLOATS[self.element])
        mantissa = _TF32_MANTISSA if self.element == "tf32" else limits.nmant
        if self.element == "ue8m0":  # It has neither a sign nor a zero.
            values = np.maximum(np.abs(values), float(limits.tiny))
        step = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - 1, limits.minexp) - mantissa)
        rounded = TO_INTEGRAL[rounding](values / step) * step
        last_step = 2.0 ** (limits.maxexp - 1 - mantissa)
        largest = float(limits.max) // last_step * last_step
        inward: Any = {"rz": True, "rm": values > 0, "rp": values < 0}.get(rounding, False)
        stays_finite = satfinite | (inward & np.isfinite(values))
        beyond = np.copysign(np.where(stays_finite, largest, np.inf), values)
        return np.where(np.abs(rounded) > largest, beyond, rounded)


def type_named(suffix: str) -> Type | None:
    """The type that an instruction's suffix names, if it names one."""
    if not (match := _TYPE.fullmatch(suffix)):
        return None
    element, lanes = match[1], 2 if match[2] else 1
    if element in _FLOATS:
        return Type(element, 4 if element == "e2m1" else 8 * _FLOATS[element](1).itemsize, lanes)
    return Type(element, 1 if element == "pred" else int(element[1:]), lanes)
