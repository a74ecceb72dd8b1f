"""Asynchronous copies addressed by pointers: cp.async and bulk copies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import triton.language as tl

from tlx.language import _arguments as check
from tlx.language._core import emit, kernel, primitive
from tlx.language.pieces import buffers as pieced
from tlx.language.pieces import grids
from tlx.language.types import (
    as_barrier,
    as_buffer,
    async_token,
    buffered_tensor,
    check_tokens,
    mbarrier,
    same_bits,
)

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


def _is_plus_zero(number: float) -> bool:
    return number == 0 and math.copysign(1, number) > 0


def _fill(other: Any, buffer: buffered_tensor) -> tl.tensor | None:
    """`other` for each element, or None if all its bits are known to be 0."""
    if other is not None and not isinstance(other, (int, float, tl.tensor)):
        raise TypeError(f"other must be a number or a tensor, not {check.describe(other)}")
    if other is None or (not isinstance(other, tl.tensor) and _is_plus_zero(other)):
        return None
    return kernel().broadcast(kernel().to_tensor(other, buffer.dtype), check.shape_of(buffer))


@primitive("async_copy", instead=_STAGED)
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
    """Start copying from the pointers `src` into `result`. Masked elements become `other`, or 0.

    Group copies with `async_load_commit_group` and await them with `async_load_wait_group`.
    Or, on NVIDIA, pass a `barrier`: its open phase then also waits for the copy, so any task can
    await it and this one never blocks. That is no arrival; this task must arrive afterwards.

    NVIDIA's instruction fills only with zeros and may read from L1. So there, any `other` but a
    literal 0, `is_volatile` or ".cv" takes the tile through registers, with a warning. On AMD,
    pointers or a mask that do not allow 4 aligned bytes a lane do.
    With `bulk`, copy `bulk_size` bytes (default: all) from the first address into a 1-D
    buffer instead; they complete on `barrier`, which must expect them.
    """
    buffer = as_buffer("result", result, allow_pieces=not check.flag("bulk", bulk))
    copies = [(buffer, src, mask, other)]
    if isinstance(buffer, pieced.PiecedBuffer):
        copies = [*pieced.each_piece(buffer, src, mask, other)]
    check.pointer("src", copies[0][1])
    cache = check.choice("cache_modifier", cache_modifier, ("", ".ca", ".cg", ".cv"))
    policy, volatile = check.eviction(eviction_policy), check.flag("is_volatile", is_volatile)
    target = kernel().target
    if bulk:
        if not target.has("tma"):
            raise ValueError(
                f"{target.name} has no bulk copies; pass a tensor of pointers without bulk"
            )
        if barrier is None or mask is not None or other is not None:
            raise ValueError("a bulk copy needs a barrier, and takes no mask or other")
        if volatile or cache == ".cv":
            raise ValueError('a bulk copy cannot be volatile; leave out is_volatile and ".cv"')
        if cache == ".ca":
            kernel().warn('a bulk copy passes L1 by; cache_modifier=".ca" is ignored')
        if len(buffer.type.shape) != 1:
            raise ValueError(f"a bulk copy fills a 1-D buffer, not {buffer.type}")
        size = bulk_bytes(
            "bulk_size", buffer.type.nbytes if bulk_size is None else bulk_size, buffer
        )
        emit("bulk_load", src, buffer, size, as_barrier("barrier", barrier), eviction=policy)
        return async_token()
    if bulk_size is not None:
        raise ValueError("bulk_size needs bulk=True")
    if barrier is not None and not target.has("ptx"):
        raise ValueError(
            f"a copy cannot signal a barrier on {target.name}; await it with "
            "async_load_wait_group, then call barrier_arrive"
        )
    signalled = None if barrier is None else as_barrier("barrier", barrier)
    if not same_bits(src.dtype.element_ty, buffer.dtype):
        raise ValueError(f"src points to {src.dtype.element_ty}, but result is {buffer.type}")
    if other is not None and mask is None:
        raise ValueError("other needs a mask")
    ignored = [f"eviction_policy={policy!r}"] if policy else []
    if cache and not target.has("amdgcn"):
        ignored.append(f"cache_modifier={cache!r}")
    for piece, pointers, wanted, fill in copies:
        shape = check.shape_of(piece)
        pointers, wanted = kernel().broadcast(pointers, shape), check.mask(wanted, shape)
        fill = _fill(fill, piece)
        if target.has("ptx") and (needs := _beyond_cp_async(buffer, fill, volatile, cache)):
            kernel().warn(
                f"cp.async cannot {needs}, so this async_load goes through registers and waits "
                "for its data",
                code="warning.synchronous",
            )
            hints = {"cache_modifier": cache, "eviction_policy": policy or "", "volatile": volatile}
            if wanted is not None and fill is None:
                fill = kernel().zeros(shape, piece.dtype)
            emit("local_store", piece, kernel().call(tl.load, pointers, wanted, fill, **hints))
            continue
        if ignored:
            kernel().warn(f"async_load ignores {' and '.join(ignored)} on {target.name}")
        options = {"cache": cache or None, "eviction": policy, "is_volatile": volatile}
        emit("async_load", pointers, piece, wanted, fill, signalled, **options)
    return async_token()


def _beyond_cp_async(buffer: buffered_tensor, fill: Any, volatile: bool, cache: str) -> str | None:
    """What a copy into `buffer` needs that NVIDIA's instruction cannot do, if anything."""
    if fill is not None:
        return "fill with a value other than a literal 0"
    if volatile or cache == ".cv":
        return "be volatile"
    # Triton no longer knows that pointers are contiguous once their tensor has been cut.
    is_cut = pieced.first_of(buffer).type.shape != [*grids.piece_of(buffer.type.shape)]
    if is_cut and buffer.dtype.primitive_bitwidth < 32:
        return "fill these pieces at once (copy windows of local_slice that are 128 bytes wide)"
    return None


@primitive("async_copy", instead=_STAGED)
def async_load_commit_group(tokens: Sequence[async_token] = ()) -> async_token:
    """Make one group of all this task's uncommitted `async_load`s, listed in `tokens` or not."""
    check_tokens("tokens", tokens)
    emit("async_commit")
    return async_token()


@primitive("async_copy", instead=_STAGED)
def async_load_wait_group(pendings: int, tokens: Sequence[async_token] = ()) -> async_token:
    """Block until at most `pendings` groups of `async_load`s are unfinished, then sync the task."""
    check_tokens("tokens", tokens)
    emit("async_wait", pendings=check.constant("pendings", pendings))
    return async_token()


@primitive("tma", instead="tlx.local_load and tl.store")
def async_store(dst_global_ptr: tl.tensor, src_smem: buffered_tensor, size: Any) -> None:
    """Start copying the first `size` bytes of a buffer to global memory, as one store group.

    After a `local_store`, call `fence("async_shared")` first: this copy gets no implicit fence.
    Await it with `async_descriptor_store_wait`.
    """
    buffer = as_buffer("src_smem", src_smem)
    destination = check.pointer("dst_global_ptr", dst_global_ptr)
    emit("bulk_store", destination, buffer, bulk_bytes("size", size, buffer))
