"""Blackwell's dots, which accumulate in tensor memory and report their end to barriers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import triton.language as tl

from tlx.language import _arguments as check
from tlx.language import barriers, tensor_memory
from tlx.language._core import emit, kernel, primitive
from tlx.language.pieces.registers import pieced_tensor
from tlx.language.tensor_memory import as_tmem
from tlx.language.types import (
    TMEM_LANES,
    as_barrier,
    as_buffer,
    buffered_tensor,
    buffered_tensor_type,
    mbarrier,
    mbarrier_type,
    storage_kind,
)

_MAX_N = 256
_INTEGER_STEP_N = 16  # From twice that on.
_DEPTH_BITS = 256  # How much of K one instruction consumes.
_SCALED_ELEMENTS = 32  # Along K, for each scale.
_FORMATS = {"e4m3": tl.float8e4nv, "e5m2": tl.float8e5, "e2m1": None}


def paired(two_ctas: Any) -> bool:
    """The `two_ctas` argument, if the launch can pair its CTAs."""
    if not check.flag("two_ctas", two_ctas):
        return False
    if not kernel().target.has("tcgen05"):
        raise ValueError(
            f"two_ctas needs paired CTAs, which {kernel().target.name} lacks; "
            "to share a tile between CTAs, load it with multicast_targets"
        )
    if kernel().cluster[0] % 2:
        raise ValueError(
            f"two_ctas pairs neighbouring CTAs, but the cluster is {kernel().cluster}; "
            "launch with ctas_per_cga=(2, 1, 1), or another even first extent"
        )
    return True


def operands(A: Any, B: Any, allow_pieces: bool = False) -> tuple[buffered_tensor, buffered_tensor]:
    """The two factors of a dot."""
    if isinstance(A, (tl.tensor, pieced_tensor)):
        raise TypeError(
            f"A is {check.describe(A)}, but Blackwell's tensor cores read only memory; "
            "local_store it to a buffer in tensor or shared memory first"
        )
    a = as_buffer("A", A, allow_tmem=True, allow_pieces=allow_pieces)
    if a.type.in_tmem and a.type.holds_scales:
        raise TypeError(f"A is {a.type}, which holds scales; keep integer A in shared memory")
    return a, as_buffer("B", B, allow_pieces=allow_pieces)


def accumulator(
    value: Any,
    a: buffered_tensor,
    b: buffered_tensor,
    dtype: tl.dtype,
    pair: bool,
    packed: Sequence[bool] = (False, False),
) -> buffered_tensor:
    """The argument `acc`, if the hardware can sum `a @ b` into it as `dtype`.

    An operand that is `packed` has two elements along K in each byte.
    """
    acc = as_tmem("acc", value)
    if dtype.is_int() and not kernel().target.has("int8_dots"):
        raise TypeError(f"{kernel().target.name} has no dots of int8; use FP8 or 16-bit operands")
    left, right = a.type.shape, b.type.shape
    if len(left) != 2 or len(right) != 2 or left[1] << packed[0] != right[0] << packed[1]:
        halved = ", with K halved where it is e2m1" * any(packed)
        raise ValueError(
            f"A is {left} and B is {right}; they must be [M, K] and [K, N]{halved} "
            "(tlx.local_trans transposes a buffer)"
        )
    m, k, n = left[0], left[1] << packed[0], right[1] << pair
    min_k = max(16, _DEPTH_BITS // b.type.element_bits)
    min_n = 8 if not pair else 32 if dtype.is_int() else 16
    if m not in (TMEM_LANES // 2, TMEM_LANES) or k < min_k or not min_n <= n <= _MAX_N:
        raise ValueError(
            f"M, N, K are {m}, {n}, {k}; with {b.dtype}, M must be 64 or 128, N from {min_n} to "
            f"{_MAX_N} and K at least {min_k}"
        )
    step_n = max(min_n, _INTEGER_STEP_N * (dtype.is_int() and n > 2 * _INTEGER_STEP_N))
    if k % min_k or n % step_n:
        raise ValueError(
            f"N and K are {n} and {k}; with {b.dtype} use multiples of {step_n} and {min_k}"
        )
    if acc.type.shape != [m, n] or acc.dtype != dtype:
        halves = " (with two_ctas, each CTA's B is half of the columns)" if pair else ""
        wanted = check.tile_name((m, n), dtype)
        raise ValueError(f"acc is {acc.type}, but the product is {wanted}{halves}")
    return acc


def report_end(mBarriers: Any, pred: tl.tensor, pair: bool, force_async: Any) -> None:
    """Signal `mBarriers` when the dot that was just started ends, or else wait for that."""
    listed = check.sequence("mBarriers", () if mBarriers is None else mBarriers)
    signalled = tuple(as_barrier("each of mBarriers", barrier) for barrier in listed)
    if signalled:
        emit("mma_commit", signalled, pred, two_ctas=pair)
    elif not check.flag("force_async", force_async):
        _block(pred, pair)


def _block(pred: tl.tensor, pair: bool) -> None:
    """Wait for the task's dots. Each barrier passes two phases a call, so no parity is kept."""
    own, started = emit("private_barriers", result=mbarrier_type(1))[0], pred
    if pair:  # The even CTA cannot know whether the odd one calls, and so never waits for it.
        started = kernel().binary("and_", pred, emit("cta_role", result=tl.int1, field="is_leader"))
    emit("mma_commit", (own,), pred, two_ctas=pair, local=pair)
    barriers.barrier_wait(own, 0, started)
    barriers.barrier_arrive(own, pred=started)
    if pair:
        semaphore = emit("private_barriers", result=mbarrier_type(1), semaphores=True)[0]
        emit("pair_relay", semaphore, pred)


@primitive("tcgen05", instead="tlx.async_dot_wait, then tlx.barrier_arrive")
def tcgen05_commit(mBarrier: mbarrier, two_ctas: bool = False) -> None:
    """Arrive once on `mBarrier` when this task's earlier dots and `tmem_copy`s have finished.

    In paired CTAs, the even one's call signals the barrier in both, and the odd one's is skipped.
    """
    always = check.predicate("pred", None)
    emit("mma_commit", (as_barrier("mBarrier", mBarrier),), always, two_ctas=paired(two_ctas))


def _format(name: str, value: Any, operand: buffered_tensor) -> str:
    chosen = check.choice(f"{name}_format", value, _FORMATS)
    own = _FORMATS[chosen]
    if not operand.type.holds_scales and (own is None or operand.dtype != own):
        fitting = "tl.uint8, two to a byte" if own is None else f"{own} or tl.uint8"
        raise TypeError(f"{name} is {operand.type}; {chosen} elements are stored as {fitting}")
    return chosen


def _scales(name: str, value: Any, used: int, width: int, pred: tl.tensor) -> Any:
    """The argument `name` as scales in tensor memory, `width` for each of `used` rows."""
    given, rows = as_buffer(name, value, allow_tmem=True), max(used, TMEM_LANES)
    if not given.type.in_tmem:
        source = tensor_memory.scale_blocks(name, given, rows, width)
        array = buffered_tensor_type(given.dtype, (rows, width), 1, storage_kind.tmem)
        copy = emit("tmem_alloc", None, result=array)[0]
        emit("tmem_copy", source, copy, pred)
        return copy
    fits = used <= given.type.shape[0] <= rows and given.type.shape[1] >= width
    if not given.type.holds_scales or not fits:
        wanted = check.tile_name((rows, width), tl.uint8)
        raise ValueError(f"{name} is {given.type}; this dot needs {wanted}")
    return given if given.type.shape[1] == width else tensor_memory.subslice(given, 0, width)


@primitive("tcgen05", instead="tl.dot_scaled")
def async_dot_scaled(
    A: buffered_tensor,
    B: buffered_tensor,
    acc: buffered_tensor,
    A_scale: buffered_tensor,
    A_format: str,
    B_scale: buffered_tensor,
    B_format: str,
    use_acc: Any = None,
    pred: Any = None,
    mBarriers: Sequence[Any] = (),
    two_ctas: bool = False,
    force_async: bool = False,
    out_dtype: tl.dtype = tl.float32,
) -> None:
    """`async_dot` with an E8M0 scale for each 32 elements along K of A's rows and B's columns.

    Each format is "e4m3", "e5m2" or "e2m1", which packs two elements along K into a byte, the
    first in the low half. Beside FP8, an "e2m1" buffer is padded to twice its size. M is 128, and
    K at least 128. Scales are [128, K / 32] for A and [max(N, 128), K / 32] for B in tensor
    memory, where 64 rows also do for N up to 64, or in shared memory as `tmem_copy` takes them.
    With `two_ctas`, each CTA holds the scales of all N columns.
    """
    a, b = operands(A, B)
    formats = _format("A", A_format, a), _format("B", B_format, b)
    packed = [format == "e2m1" for format in formats]
    if out_dtype != tl.float32:
        raise TypeError(f"out_dtype is {out_dtype}; a scaled dot sums in tl.float32")
    pair = paired(two_ctas)
    target = accumulator(acc, a, b, tl.float32, pair, packed)
    (m, n), k = target.type.shape, b.type.shape[0] << packed[1]
    min_k = _SCALED_ELEMENTS * tensor_memory.SCALES_PER_CELL
    if m != TMEM_LANES or k < min_k:
        raise ValueError(
            f"M and K are {m} and {k}; a scaled dot needs {TMEM_LANES} and at least {min_k}"
        )
    flags = check.predicate("use_acc", use_acc), check.predicate("pred", pred)
    scales = (
        _scales("A_scale", A_scale, m, k // _SCALED_ELEMENTS, flags[1]),
        _scales("B_scale", B_scale, n, k // _SCALED_ELEMENTS, flags[1]),
    )
    emit(
        "mma", a, b, target, *flags, scales, a_format=formats[0], b_format=formats[1], two_ctas=pair
    )
    report_end(mBarriers, flags[1], pair, force_async)
