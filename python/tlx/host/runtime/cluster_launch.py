"""Starts a kernel with a preferred size of cluster, for which Triton's C launcher cannot ask."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tlx.host.runtime import cuda, tensor_maps
from tlx.host.version import TRITON

_TENSOR_MAP_BYTES = 128
_FORMATS = {"i1": "b", "i8": "b", "i16": "h", "i32": "i", "i64": "q"}
_FORMATS |= {f"u{kind[1:]}": letter.upper() for kind, letter in _FORMATS.items()}
_FORMATS |= {"fp16": "e", "bf16": "f", "fp32": "f", "f32": "f", "fp64": "d"}


def _pointer(value: Any) -> bytes:
    if not isinstance(value, int):
        value = 0 if value is None else cuda.device_address(value.data_ptr())
    return struct.pack("Q", value)


def parameters(kinds: Sequence[Any], values: Sequence[Any]) -> Iterator[bytes]:
    """The bytes of each of a kernel's parameters. Its descriptors are already tensor maps."""
    for kind, value in zip(kinds, values, strict=True):
        if isinstance(kind, tuple):
            yield from parameters(kind, value)
        elif kind == "nvTmaDesc":  # Triton's object ends in the map, and has no accessor.
            end = id(value) + type(value).__basicsize__
            yield ctypes.string_at(end - _TENSOR_MAP_BYTES, _TENSOR_MAP_BYTES)
        elif kind.startswith("*"):
            yield _pointer(value)
        elif kind != "constexpr":
            yield struct.pack(_FORMATS[kind], value)[2 * (kind == "bf16") :]


def launcher(kinds: Sequence[Any], metadata: Any) -> Callable[..., None]:
    """A function that takes the same arguments as Triton's C launcher for the types `kinds`."""

    def start(x: int, y: int, z: int, stream: int, function: int, *more: Any) -> None:
        cooperative, overlaps, *rest = more
        if TRITON >= (3, 7):
            (_, about, enter, leave), scratch, values = rest[:4], rest[4:6], rest[-1]
        else:
            scratch, (_, about, enter, leave), values = rest[:2], rest[2:6], rest[6:]
        tensor_maps.ensure_context()
        given = [*parameters(kinds, values), *map(_pointer, scratch)]
        attributes = {
            "cluster": metadata.ctas_per_cga,
            "preferred_cluster": metadata.preferred_ctas_per_cga,
            **({"cooperative": (1,)} if cooperative else {}),
            **({"overlaps": (1,)} if overlaps else {}),
        }
        if enter:
            enter(about)
        if x * y * z:
            threads = metadata.num_warps * metadata.warp_size
            cuda.launch(function, (x, y, z), threads, metadata.shared, stream, attributes, given)
        if leave:
            leave(about)

    return start
