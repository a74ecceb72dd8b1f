"""Asynchronous copies addressed by pointers: cp.async and bulk copies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import triton.language as tl

from tlx.language import _arguments as check
from tlx.language._core import emit, kernel, primitive
from tlx.language.types import (
    as_barrier,
    as_buffer,
    async_token,
    buffered_tensor,
    mbarrier,
    same_bits,
)
from tlx.targets import CDNA4, NVIDIA

_BULK_GRANULE = 16
_STAGED = "tl.load and tlx.local_store"


def bulk_bytes(name: str, size: Any, buffer: buffered_tensor) -> tl.tensor:
    """The size of a bulk copy into or out of `buffer`."""
    if isinstance(size, int) and (size % _BULK_GRANULE or not 0 <= size <= buffer.type.nbytes):
        raise ValueError(
            f"{name} is {size} bytes; a bulk copy moves a multiple of {_BULK_GRANULE}, "
            f"and {buffer.type} holds {buffer.type.nbytes}"
        )
    return check.integer(name, size)


@primitive(NVIDIA | CDNA4, instead=_STAGED)
def async_load(
    src: tl.tensor,
    result: buffered_tensor,
    mask: Any = None,
    other: Any = None,
    cache_modifier: str = "",
    eviction_policy: str = "",
    is_volatile: bool = False,
    bulk: bool = False,
    bulk_size: Any = None,
    barrier: mbarrier | None = None,
) -> async_token:
    """Start copying from the pointers `src` into `result`. Masked elements become 0,
    or on AMD `other`.

    Group copies with `async_load_commit_group` and await them with `async_load_wait_group`.
    With `bulk`, copy `bulk_size` bytes (default: all) from the first address into a 1-D
    buffer instead; they complete on `barrier`, which must expect them.
    """
    check.pointer("src", src)
    buffer = as_buffer("result", result)
    cache = check.choice("cache_modifier", cache_modifier, ("", ".ca", ".cg", ".cv"))
    policy = check.eviction(eviction_policy)
    on_amd = kernel().target.name in CDNA4
    if check.flag("bulk", bulk):
        if on_amd:
            raise ValueError("gfx950 has no bulk copies; pass a tensor of pointers without bulk")
        if barrier is None or mask is not None or other is not None:
            raise ValueError("a bulk copy needs a barrier, and takes no mask or other")
        if len(buffer.type.shape) != 1:
            raise ValueError(f"a bulk copy fills a 1-D buffer, not {buffer.type}")
        size = bulk_bytes(
            "bulk_size", buffer.type.nbytes if bulk_size is None else bulk_size, buffer
        )
        emit("bulk_load", src, buffer, size, as_barrier("barrier", barrier), eviction=policy)
        return async_token()
    if barrier is not None or bulk_size is not None:
        raise ValueError("barrier and bulk_size need bulk=True")
    if not same_bits(src.dtype.element_ty, buffer.dtype):
        raise ValueError(f"src points to {src.dtype.element_ty}, but result is {buffer.type}")
    if other is not None and mask is None:
        raise ValueError("other needs a mask")
    shape, fill = check.shape_of(buffer), None
    if on_amd and (isinstance(other, tl.tensor) or other):
        fill = kernel().broadcast(kernel().to_tensor(other, buffer.dtype), shape)
    elif isinstance(other, (int, float)) and other != 0:
        kernel().warn(
            f"async_load fills masked elements with 0 on NVIDIA; other={other} is ignored"
        )
    emit(
        "async_load",
        kernel().broadcast(src, shape),
        buffer,
        check.mask(mask, shape),
        fill,
        cache=cache or None,
        eviction=policy,
        is_volatile=check.flag("is_volatile", is_volatile),
    )
    return async_token()


@primitive(NVIDIA | CDNA4, instead=_STAGED)
def async_load_commit_group(tokens: Sequence[async_token] = ()) -> async_token:
    """Make one group of all this task's uncommitted `async_load`s, listed in `tokens` or not."""
    emit("async_commit")
    return async_token()


@primitive(NVIDIA | CDNA4, instead=_STAGED)
def async_load_wait_group(pendings: int, tokens: Sequence[async_token] = ()) -> async_token:
    """Block until at most `pendings` groups of `async_load`s are unfinished, then sync the task."""
    emit("async_wait", pendings=check.constant("pendings", pendings))
    return async_token()


@primitive(NVIDIA, instead="tlx.local_load and tl.store")
def async_store(dst_global_ptr: tl.tensor, src_smem: buffered_tensor, size: Any) -> None:
    """Start copying the first `size` bytes of a buffer to global memory, as one store group.

    After a `local_store`, call `fence("async_shared")` first: this copy gets no implicit fence.
    Await it with `async_descriptor_store_wait`.
    """
    buffer = as_buffer("src_smem", src_smem)
    destination = check.pointer("dst_global_ptr", dst_global_ptr)
    emit("bulk_store", destination, buffer, bulk_bytes("size", size, buffer))
