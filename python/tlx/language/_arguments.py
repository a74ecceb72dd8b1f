"""Checks on the arguments of primitives. Each returns its argument in normal form."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import triton.language as tl

from tlx.errors import ResourceError
from tlx.host.values import Composite
from tlx.language._core import kernel

_MAX_INT32 = 2**31 - 1


def describe(value: Any) -> str:
    """`value` as an error message names it."""
    if isinstance(value, tl.tensor):
        if value.type.is_block():
            return f"a register tensor {tile_name(shape_of(value), value.dtype)}"
        return f"a runtime {value.dtype} scalar"
    return str(value.type) if hasattr(value, "handle") else repr(value)


def tile_name(shape: tuple[int, ...], dtype: tl.dtype) -> str:
    """For example `fp16[64, 128]`."""
    return f"{dtype}{list(shape)}"


def shape_of(value: Any) -> tuple[int, ...]:
    """The shape of a tensor or buffer."""
    return tuple(int(extent) for extent in value.shape)


def is_power_of_two(value: int) -> bool:
    """Whether `value` is 1, 2, 4, ..."""
    return value > 0 and value & (value - 1) == 0


def constant(name: str, value: Any, low: int = 0, high: int = _MAX_INT32) -> int:
    """A compile-time integer from `low` to `high`."""
    if not isinstance(value, int):
        raise TypeError(
            f"{name} must be a compile-time integer (tl.constexpr), not {describe(value)}"
        )
    if not low <= value <= high:
        bounds = (
            f"at least {low}" if value < low and high == _MAX_INT32 else f"from {low} to {high}"
        )
        raise ValueError(f"{name} is {value}; it must be {bounds}")
    return int(value)


def constants(name: str, values: Any) -> tuple[int, ...]:
    """A list of compile-time integers, none negative."""
    return tuple(constant(f"each entry of {name}", value) for value in sequence(name, values))


def flag(name: str, value: Any) -> bool:
    """A compile-time boolean."""
    if not isinstance(value, int):
        raise TypeError(f"{name} must be a compile-time True or False, not {describe(value)}")
    return bool(value)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """One of the strings `options`."""
    if not isinstance(value, str) or value not in options:
        listed = ", ".join(repr(option) for option in options)
        raise ValueError(f"{name} is {describe(value)}; it must be one of {listed}")
    return value


def sequence(name: str, values: Any, length: int | None = None) -> tuple[Any, ...]:
    """A list or tuple, of `length` entries if that is given."""
    if not isinstance(values, tuple):
        raise TypeError(f"{name} must be a list or tuple, not {describe(values)}")
    if length is not None and len(values) != length:
        raise ValueError(f"{name} has {len(values)} entries; it must have {length}")
    return values


def shape(name: str, value: Any) -> tuple[int, ...]:
    """A tile's shape: one or more powers of two."""
    listed = constants(name, value)
    if not listed or not all(is_power_of_two(extent) for extent in listed):
        raise ValueError(f"{name} is {list(listed)}; it must be one or more powers of two")
    return listed


def extents(name: str, value: Any) -> tuple[int, ...]:
    """The shape of a tile that may lie in pieces: one or more positive integers."""
    if not (listed := constants(name, value)) or 0 in listed:
        raise ValueError(f"{name} is {list(listed)}; it must be one or more positive integers")
    return listed


def shared_bytes(what: str, size: int, slack: int = 1) -> None:
    """Refuse one allocation of more than `slack` times all of the target's shared memory."""
    target = kernel().target
    if size > slack * target.shared_bytes:
        raise ResourceError(
            f"{what} needs {size:,} bytes of shared memory, but {target.name} has "
            f"{target.shared_bytes:,}; make it smaller",
            kernel().where(),
            code="resource.shared_memory",
        )


def element_type(name: str, value: Any) -> tl.dtype:
    """A type that memory can hold: an integer or float of 8 bits or more."""
    if not isinstance(value, tl.dtype) or value.is_block() or value.is_ptr() or value.is_bool():
        raise TypeError(
            f"{name} must be an integer or float type of at least 8 bits, such as tl.float16, "
            f"not {describe(value)}"
        )
    return value


def integer(name: str, value: Any, dtype: tl.dtype = tl.int32) -> tl.tensor:
    """An integer scalar, compile-time or runtime."""
    runtime = isinstance(value, tl.tensor) and not value.type.is_block() and value.dtype.is_int()
    if not runtime and not isinstance(value, int):
        raise TypeError(f"{name} must be an integer scalar, not {describe(value)}")
    return kernel().to_tensor(value, dtype)


def index(name: str, value: Any, count: int) -> tl.tensor:
    """An integer scalar which, if it is known now, lies in `range(count)`."""
    return integer(name, constant(name, value, 0, count - 1) if isinstance(value, int) else value)


def predicate(name: str, value: Any) -> tl.tensor:
    """A boolean scalar; None means true."""
    return integer(name, True if value is None else value, tl.int1)


def block(name: str, value: Any, allow_pieces: bool = False) -> tl.tensor:
    """A register tensor of rank 1 or more."""
    if isinstance(value, Composite) and hasattr(value, "pieces"):
        if allow_pieces:
            return value
        raise TypeError(
            f"{name} is {describe(value)}, but here extents must be powers of two; "
            "pass each of its .pieces"
        )
    if not isinstance(value, tl.tensor) or not value.type.is_block():
        raise TypeError(f"{name} must be a register tensor, not {describe(value)}")
    return value


def pointer(name: str, value: Any) -> tl.tensor:
    """A pointer or a tensor of pointers."""
    if not isinstance(value, tl.tensor) or not value.dtype.is_ptr():
        raise TypeError(f"{name} must be a pointer or a tensor of pointers, not {describe(value)}")
    return value


def mask(value: Any, to_shape: tuple[int, ...]) -> tl.tensor | None:
    """An optional mask, broadcast to `to_shape`."""
    if value is None:
        return None
    if not isinstance(value, (int, tl.tensor)):
        raise TypeError(f"mask must be a boolean tensor or scalar, not {describe(value)}")
    return kernel().broadcast(kernel().to_tensor(value, tl.int1), to_shape)


def cta_rank(name: str, value: Any) -> tl.tensor:
    """The rank of a CTA in this kernel's cluster."""
    size = kernel().max_cluster_size
    if isinstance(value, int) and not 0 <= value < size:
        raise ValueError(
            f"{name} is {value}, but the cluster has {size} CTA(s); "
            "set its shape with ctas_per_cga=(x, y, z) at the launch"
        )
    return integer(name, value)


def eviction(value: Any) -> str | None:
    """An L2 eviction policy, or None for the default."""
    return choice("eviction_policy", value, ("", "evict_first", "evict_last")) or None
