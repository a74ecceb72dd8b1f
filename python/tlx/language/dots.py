"""Asynchronous matrix products on the tensor cores."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl

from tlx.language import _arguments as check
from tlx.language import tensor_cores
from tlx.language._core import emit, kernel, primitive
from tlx.language.buffers import local_load
from tlx.language.pieces import buffers as pieced
from tlx.language.pieces import registers
from tlx.language.types import as_buffer, buffered_tensor

_FP8 = (tl.float8e4nv, tl.float8e5)
_OPERAND_TYPES = (tl.float16, tl.bfloat16, tl.float32, tl.int8, *_FP8)
_SUMMED_IN_FP32 = (tl.bfloat16, tl.float32)
_PRECISIONS = ("tf32", "tf32x3", "ieee", "bf16x3", "bf16x6")
_WARP_GROUP = 4  # Warps that issue one wgmma together,
_ROWS = 64  # the rows that they produce,
_COLUMNS = 8  # the step of their width,
_DEPTH_BITS = 256  # and how much of K they consume.


def _result_type(a: tl.dtype, b: tl.dtype, out_dtype: Any) -> tl.dtype:
    if a not in _OPERAND_TYPES or (a != b and not (a in _FP8 and b in _FP8)):
        supported = ", ".join(map(str, _OPERAND_TYPES))
        raise TypeError(f"A is {a} and B is {b}; both must be the same one of {supported}")
    if a != tl.int8 and out_dtype not in (tl.float32, tl.float16):
        raise TypeError(f"out_dtype is {out_dtype}; use tl.float32 or tl.float16, then convert")
    dtype = tl.int32 if a == tl.int8 else tl.float32 if a in _SUMMED_IN_FP32 else out_dtype
    if out_dtype not in (dtype, tl.float32):
        kernel().warn(f"a dot of {a} gives {dtype}; out_dtype={out_dtype} is ignored")
    return dtype


def _product_shape(a: Any, b: Any) -> tuple[int, int]:
    left, right = check.shape_of(a), check.shape_of(b)
    if len(left) != 2 or len(right) != 2 or left[1] != right[0]:
        raise ValueError(
            f"A is {list(left)} and B is {list(right)}; they must be [M, K] and [K, N] "
            "(tlx.local_trans transposes a buffer)"
        )
    (m, k), n = left, right[1]
    warps, min_k = kernel().num_warps, max(16, _DEPTH_BITS // a.dtype.primitive_bitwidth)
    if not kernel().target.has("wgmma"):
        if k % min_k:
            raise ValueError(f"K is {k}; with {a.dtype} it must be a multiple of {min_k}")
        return m, n
    if warps % _WARP_GROUP:
        raise ValueError(f"this task has {warps} warp(s); a dot needs a multiple of {_WARP_GROUP}")
    # Warp groups split M first, and N when the rows run out.
    min_n = _COLUMNS * max(1, warps // _WARP_GROUP * _ROWS // max(m, _ROWS))
    if m < _ROWS or k < min_k or n < min_n:
        raise ValueError(
            f"M, N, K are {m}, {n}, {k}; with {a.dtype} on {warps} warps "
            f"they must be at least {_ROWS}, {min_n}, {min_k}"
        )
    return m, n


def _places(a: Any, b: Any) -> dict[str, Any]:
    """The attributes that place the operands' pieces."""
    in_registers = isinstance(a, registers.pieced_tensor)
    left = (*registers.counts_of(a), 0, 0) if in_registers else pieced.placement_of(a)
    return {"a_pieces": left, "b_pieces": pieced.placement_of(b)}


def _check_pieces(a: Any, b: Any, dtype: tl.dtype) -> None:
    """Such a dot's warp groups all lie along M."""
    (m, k), n, warps = check.shape_of(a), b.type.shape[1], kernel().num_warps
    rows, depth = warps // _WARP_GROUP * _ROWS, _DEPTH_BITS // a.dtype.primitive_bitwidth
    if m % rows or n % _COLUMNS or k % depth:
        raise ValueError(
            f"M, N, K are {m}, {n}, {k}; with {a.dtype} in pieces, on {warps} warps, they must be "
            f"multiples of {rows}, {_COLUMNS}, {depth}"
        )
    if dtype == tl.float16:
        raise TypeError("a dot of tiles in pieces sums in tl.float32; convert its result")


def _check_precision(operands: tl.dtype, input_precision: str | None) -> None:
    if input_precision and str(input_precision).lower() not in _PRECISIONS:
        kernel().warn(f"input_precision={input_precision!r} is unknown, and is ignored")
    precision = input_precision or os.environ.get("TRITON_F32_DEFAULT") or "tf32"
    if operands == tl.float32 and str(precision).lower() != "tf32":
        raise ValueError(f'input_precision is {precision!r}; fp32 operands need "tf32", or tl.dot')


@triton.jit
def _blocking_dot(
    a: tl.tensor,
    b: tl.tensor,
    acc: tl.tensor,
    use_acc: tl.tensor,
    pred: tl.tensor,
    LOAD_A: tl.constexpr,
) -> tl.tensor:
    """Where the tensor cores read only registers, a dot is its loads and a `tl.dot`."""
    if pred:
        left, start = local_load(a) if LOAD_A else a, tl.where(use_acc, acc, tl.zeros_like(acc))
        acc = tl.dot(left, local_load(b), start, "tf32", out_dtype=acc.dtype)
    return acc


@primitive("register_dots", "tcgen05", instead="tl.dot")
def async_dot(
    A: buffered_tensor | tl.tensor,
    B: buffered_tensor,
    acc: Any = None,
    use_acc: Any = None,
    pred: Any = None,
    mBarriers: Sequence[Any] = (),
    two_ctas: bool = False,
    force_async: bool = False,
    input_precision: str | None = None,
    out_dtype: tl.dtype = tl.float32,
) -> Any:
    """Start `A @ B + acc`, as one commit group. `A` is a buffer or registers, `B` a buffer.

    The result is in flight: only another dot's `acc` may take it before `async_dot_wait`, and
    the operands' buffers stay in use until then. A false `use_acc` leaves `acc` out of the sum;
    a false `pred` skips the product and gives `acc`. fp32 operands are read as TF32.
    N is any multiple of 8, and K of 32 bytes. With only `mma.sync`, as on sm120, the call blocks.

    With tensor memory, as on sm100, `acc` is a buffer there, updated in place and returned, and
    `A` is in shared or tensor memory. Each of `mBarriers` gets an arrival when the dot has
    finished; with none, and no `force_async`, the call blocks until then. With `two_ctas`, the
    CTAs of ranks 2j and 2j + 1 share one product: each has its own `A` and `acc` and half of the
    columns of `B`, and the even one starts it, so it must know that the other is ready.
    """
    if kernel().target.has("tcgen05"):
        left, right = tensor_cores.operands(A, B, allow_pieces=True)
        _check_precision(left.dtype, input_precision)
        dtype, pair = (
            _result_type(left.dtype, right.dtype, out_dtype),
            tensor_cores.paired(two_ctas),
        )
        target = tensor_cores.accumulator(acc, left, right, dtype, pair)
        flags = check.predicate("use_acc", use_acc), check.predicate("pred", pred)
        firsts, places = map(pieced.first_of, (left, right)), _places(left, right)
        emit("mma", *firsts, target, *flags, (), two_ctas=pair, **places)
        tensor_cores.report_end(mBarriers, flags[1], pair, force_async)
        return target
    in_registers = isinstance(A, (tl.tensor, registers.pieced_tensor))
    a = (
        check.block("A", A, allow_pieces=True)
        if in_registers
        else as_buffer("A", A, allow_pieces=True)
    )
    b = as_buffer("B", B, allow_pieces=True)
    dtype = _result_type(a.dtype, b.dtype, out_dtype)
    shape = _product_shape(a, b)
    _check_precision(a.dtype, input_precision)
    tensor_cores.paired(two_ctas)
    check.flag("force_async", force_async)  # Hopper's dots always are.
    if check.sequence("mBarriers", mBarriers or ()):
        kernel().warn(
            "async_dot signals mBarriers only with tensor memory; "
            "call async_dot_wait, then barrier_arrive"
        )
    if acc is None:
        acc = kernel().apply(tl.full, shape, 0, dtype)
        use_acc = pred is not None  # A skipped product must still give zeros.
    elif check.shape_of(check.block("acc", acc, allow_pieces=True)) != shape or acc.dtype != dtype:
        wanted = check.tile_name(shape, dtype)
        raise ValueError(f"acc is {check.describe(acc)}, but the product is {wanted}")
    flags = check.predicate("use_acc", use_acc), check.predicate("pred", pred)
    if not kernel().target.has("wgmma"):
        return kernel().apply(_blocking_dot, a, b, acc, *flags, not in_registers)
    if not any((places := _places(a, b)).values()):
        return emit("dot", a, b, acc, *flags, result=acc.type)
    _check_pieces(a, b, dtype)
    lefts, sums = (tuple(registers.parts_of(x)) for x in (pieced.first_of(a), acc))
    return emit("pieced_dot", lefts, pieced.first_of(b), sums, *flags, result=acc.type, **places)


@primitive(
    "register_dots",
    instead="mBarriers or tlx.tcgen05_commit, then tlx.barrier_wait; on AMD, tl.dot",
)
def async_dot_wait(pendings: int, inp: tl.tensor) -> tl.tensor:
    """Block until at most `pendings` of this task's dots are in flight, and give back `inp`.

    Dots finish in order. Use the returned tensor from here on.
    """
    parts = tuple(registers.parts_of(check.block("inp", inp, allow_pieces=True)))
    count = check.constant("pendings", pendings)
    if not kernel().target.has("wgmma"):
        return inp
    return emit("dot_wait", parts, result=inp.type, pendings=count)
