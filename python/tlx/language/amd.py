"""AMD's buffer instructions, warp pipelines and scheduling controls."""

from __future__ import annotations

from typing import Any

import triton.language as tl

from tlx.host.values import kernel_callable
from tlx.language import _arguments as check
from tlx.language._core import emit, kernel, primitive
from tlx.language.copies import async_load
from tlx.language.types import as_buffer, async_token, buffered_tensor

_MAX_SCHED_MASK = 0xFFF


def _pointers(ptr: Any, offsets: Any, contiguity: Any = 1, is_atomic: bool = False) -> tl.tensor:
    """`ptr + offsets`, marked for buffer instructions."""
    if check.pointer("ptr", ptr).type.is_block():
        raise TypeError(
            f"ptr must be one pointer, not {check.describe(ptr)}; offsets holds the rest"
        )
    shape = check.shape_of(check.block("offsets", offsets))
    if offsets.dtype not in (tl.int32, tl.uint32):
        raise TypeError(f"offsets must be int32 or uint32, not {offsets.dtype}")
    run = check.constant("contiguity", contiguity, 1, shape[-1])
    if not check.is_power_of_two(run):
        raise ValueError(f"contiguity is {run}; it must be a power of two")
    result = tl.block_type(ptr.dtype, list(shape))
    paired = is_atomic and run > 1 and ptr.dtype.element_ty.primitive_bitwidth == 16
    return emit("buffer_pointers", ptr, offsets, result=result, contiguity=run, paired=paired)


def _cache(value: Any, options: tuple[str, ...]) -> str:
    return check.choice("cache", "" if value is None else value, ("", *options))


@primitive("amdgcn", instead="tl.load")
def buffer_load(
    ptr: tl.tensor,
    offsets: tl.tensor,
    mask: Any = None,
    other: Any = None,
    cache: str | None = None,
    contiguity: int = 1,
) -> tl.tensor:
    """The values at `ptr + offsets`, read by buffer instructions, whose masks cost no branch.

    `ptr` is one pointer. `offsets` count elements, from 0 and within 2 GiB of it. `contiguity`
    promises that their last dimension has aligned runs of that many consecutive values.
    """
    if other is not None and mask is None:
        raise ValueError("other needs a mask")
    pointers, modifier = _pointers(ptr, offsets, contiguity), _cache(cache, (".ca", ".cg", ".cv"))
    wanted = check.mask(mask, check.shape_of(offsets))
    return kernel().call(tl.load, pointers, wanted, other, cache_modifier=modifier)


@primitive("amdgcn", instead="tl.store")
def buffer_store(
    stored_value: Any,
    ptr: tl.tensor,
    offsets: tl.tensor,
    mask: Any = None,
    cache: str | None = None,
) -> None:
    """Write to `ptr + offsets` by buffer instructions; see `buffer_load`."""
    pointers, modifier = _pointers(ptr, offsets), _cache(cache, (".wb", ".cg", ".cs", ".wt"))
    wanted = check.mask(mask, check.shape_of(offsets))
    kernel().call(tl.store, pointers, stored_value, wanted, cache_modifier=modifier)


@primitive("amdgcn", instead="tl.atomic_add")
def buffer_atomic_add(
    ptr: tl.tensor,
    offsets: tl.tensor,
    value: Any,
    mask: Any = None,
    sem: str | None = None,
    scope: str | None = None,
    contiguity: int = 1,
) -> tl.tensor:
    """Add atomically at `ptr + offsets`, and give the old values; see `buffer_load`.

    16-bit floats are added in pairs, so they need `contiguity >= 2`, a `ptr` that is aligned to 4
    bytes, and a mask that is equal over each pair.
    """
    pointers = _pointers(ptr, offsets, contiguity, is_atomic=True)
    dtype = ptr.dtype.element_ty
    if dtype.primitive_bitwidth < (16 if dtype.is_floating() else 32):
        raise TypeError(
            f"ptr points to {dtype}; use 16- to 64-bit floats or 32- or 64-bit integers"
        )
    if dtype.is_bf16() and not kernel().target.has("bf16_buffer_atomics"):
        raise TypeError(f"{kernel().target.name} has no bf16 buffer atomic; use tl.atomic_add")
    if dtype.primitive_bitwidth == 16 and contiguity < 2:
        raise ValueError(f"{dtype} values are added in pairs; promise contiguity=2 or more")
    wanted = check.mask(mask, check.shape_of(offsets))
    return kernel().call(tl.atomic_add, pointers, value, wanted, sem, scope)


@primitive(
    "buffer_load_to_lds", instead="tlx.async_load on NVIDIA, or tlx.buffer_load and tlx.local_store"
)
def buffer_load_to_local(
    dest: buffered_tensor,
    ptr: tl.tensor,
    offsets: tl.tensor,
    mask: Any = None,
    other: Any = None,
    cache_modifier: str = "",
) -> async_token:
    """Start copying from `ptr + offsets` straight into LDS, like `async_load`.

    Masked elements become `other`, by default 0. See `buffer_load` for the offsets.
    """
    buffer = as_buffer("dest", dest)
    spread = kernel().broadcast(check.block("offsets", offsets), check.shape_of(buffer))
    return async_load(_pointers(ptr, spread), buffer, mask, other, cache_modifier)


@kernel_callable
class warp_pipeline_stage:
    """`with tlx.warp_pipeline_stage():` is one stage of a loop, or of straight-line code.

    A barrier follows each stage, and waves 4 and up run one stage behind the others. So two
    accesses to a buffer, one of them a write, need a whole stage between them, and so do a wait
    and the reads that it covers. Waits stand between stages, and loops outside them.

    Args:
        label: A name for the reader.
        priority: The waves' issue priority during the stage, from 0 to 3.
    """

    @primitive("mfma", instead="tlx.async_tasks on NVIDIA")
    def __init__(self, label: str | None = None, *, priority: int | None = None) -> None:
        if label is not None and not isinstance(label, str):
            raise TypeError(f"label must be a string, not {check.describe(label)}")
        self.priority = None if priority is None else check.constant("priority", priority, 0, 3)

    @primitive("amdgcn")
    def __enter__(self) -> None:
        emit("stage_begin", priority=self.priority)

    @primitive("amdgcn")
    def __exit__(self, *error: Any) -> None:
        emit("stage_end")


@primitive("amdgcn", instead="nothing: ptxas alone orders instructions")
def amd_sched_barrier(mask: int = 0) -> None:
    """Keep LLVM from moving instructions past here, except the kinds in `mask`. Syncs nothing."""
    emit("sched_barrier", mask=check.constant("mask", mask, 0, _MAX_SCHED_MASK))


@primitive("amdgcn", instead="tl.arange")
def rematerialized_range(start: int, end: int, identity: int, placement: Any = None) -> tl.tensor:
    """`tl.arange(start, end)`, computed anew for each `identity` so that it need not stay live.

    It is computed after `placement`, an integer scalar.
    """
    after = None if placement is None else check.integer("placement", placement)
    zero = emit(
        "opaque_zero", after, result=tl.int32, identity=check.constant("identity", identity)
    )
    return kernel().binary("add", kernel().call(tl.arange, start, end), zero)
