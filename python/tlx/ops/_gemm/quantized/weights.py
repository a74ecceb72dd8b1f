"""How int4 and int8 weights become fp16 or bf16."""

import triton
import triton.language as tl

from tlx.ops._runtime.tiles import ROWS

_INT4_ZERO = tl.constexpr(8)
_INT8_BASE = tl.constexpr(0x4B400000)  # 1.5 · 2²³ in fp32, which leaves room for either sign.


@triton.constexpr_function
def _int4_base(dtype: tl.dtype) -> int:
    """The bits of the float whose last bit is worth 1."""
    return 0x6400 if dtype == tl.float16 else 0x4300


@triton.constexpr_function
def _int4_assembly(dtype: tl.dtype, pairs: int) -> str:
    """Dequantizes a byte or a word in pairs, each in one register, which LLVM would take apart."""
    kind, source = "f16x2" if dtype == tl.float16 else "bf16x2", 2 * pairs
    lines = [
        ".reg .b32 pair, origin, scale",
        f"mov.b32 origin, {{${source + 1}, ${source + 1}}}",
        f"mov.b32 scale, {{${source + 2}, ${source + 2}}}",
    ]
    for pair in range(pairs):
        lines += [
            f"mul.lo.u32 pair, ${source}, 0x1001"
            if pairs == 1
            else f"shr.u32 pair, ${source}, {4 * pair}",
            f"lop3.b32 pair, pair, 0x000F000F, {_int4_base(dtype) * 0x10001}, 0xEA",  # a & b | c
            f"sub.{kind} pair, pair, origin",
            f"mul.{kind} pair, pair, scale",
            f"mov.b32 {{${2 * pair}, ${2 * pair + 1}}}, pair",
        ]
    return "{" + "".join(f"{line};\n" for line in lines) + "}"


@triton.jit
def _int4_pairs(
    packed: tl.tensor, scale: tl.tensor, zero: tl.tensor, PAIRS: tl.constexpr
) -> tl.tuple:
    return tl.inline_asm_elementwise(
        _int4_assembly(scale.dtype, PAIRS),
        _int4_constraints(PAIRS),
        (packed.to(tl.int32), zero.to(tl.int16) + _int4_base(scale.dtype), scale),
        (scale.dtype,) * (2 * PAIRS),
        is_pure=True,
        pack=1,
    )


@triton.constexpr_function
def _int4_constraints(pairs: int) -> str:
    return "=h,=h," * pairs + "r,h,h"


@triton.jit
def dequantize_words(words: tl.tensor, scale: tl.tensor, zero: tl.tensor) -> tl.tensor:
    """The same for words of eight int4 weights, whose weight 2i + j + 4k goes to [..., i, j, k]."""
    w0, w4, w1, w5, w2, w6, w3, w7 = _int4_pairs(words, scale, zero, 4)
    low = tl.join(tl.join(w0, w2), tl.join(w1, w3))
    high = tl.join(tl.join(w4, w6), tl.join(w5, w7))
    return tl.join(low, high)


@triton.jit
def dequantize(
    packed: tl.tensor, scale: tl.tensor, zero: tl.tensor, dtype: tl.constexpr
) -> tl.tensor:
    """(weight - zero) · scale, rounded once, for bytes of `dtype` and a scale and a zero per row.

    Converting integers is slow. Instead they go into the low bits of a float whose last bit is
    worth 1, and so does the zero; the difference of the two floats is exact.
    """
    if dtype == tl.uint8:
        return tl.interleave(*_int4_pairs(packed, scale[:, None], zero[:, None], 1))
    else:
        origin = (zero.to(tl.int32) + _INT8_BASE).to(tl.float32, bitcast=True)
        steps = (packed.to(tl.int32) + _INT8_BASE).to(tl.float32, bitcast=True) - origin[:, None]
        return steps.to(scale.dtype) * scale[:, None]


@triton.jit
def load_group(
    scales: tl.tensor, zeros: tl.tensor | None, at: tl.tensor, dtype: tl.constexpr
) -> tl.tuple:
    """The scales and zeros at the offsets `at`, for weights stored as `dtype`."""
    if zeros is None:
        zero = tl.full(at.shape, _INT4_ZERO if dtype == tl.uint8 else 0, dtype)
    else:
        zero = tl.load(zeros + at)
    return tl.load(scales + at), zero


@triton.jit
def join_group(scale: tl.tensor, zero: tl.tensor) -> tl.tensor:
    """A scale and a zero as one word."""
    return scale.to(tl.uint16, bitcast=True).to(tl.int32) | zero.to(tl.int32) << 16


@triton.jit
def split_group(joined: tl.tensor, dtype: tl.constexpr) -> tl.tuple:
    """The scale, of type `dtype`, and the zero."""
    return joined.to(tl.int16).to(dtype, bitcast=True), joined >> 16


@triton.jit(do_not_specialize=["N", "groups"])
def dequantize_kernel(
    weight: tl.tensor,
    scales: tl.tensor,
    zeros: tl.tensor | None,
    out: tl.tensor,
    N: tl.int32,
    K: tl.int32,
    groups: tl.int32,
    BLOCK_K: tl.constexpr,
) -> None:
    """out[N, K] = the dequantized weight. `BLOCK_K` columns never span two groups."""
    PER_BYTE: tl.constexpr = 2 if weight.dtype.element_ty == tl.uint8 else 1
    steps = tl.cdiv(K, BLOCK_K)
    rows = tl.program_id(0) // steps * ROWS + tl.arange(0, ROWS)
    start, present = tl.program_id(0) % steps * BLOCK_K, (rows < N)[:, None]
    at = tl.minimum(rows, N - 1) * groups + start // (K // groups)
    scale, zero = load_group(scales, zeros, at, weight.dtype.element_ty)
    first = rows.to(tl.int64)[:, None] * K
    read = (start // PER_BYTE + tl.arange(0, BLOCK_K // PER_BYTE))[None, :]
    packed = tl.load(weight + first // PER_BYTE + read, present & (read < K // PER_BYTE), 0)
    columns = (start + tl.arange(0, BLOCK_K))[None, :]
    tl.store(
        out + first + columns,
        dequantize(packed, scale, zero, packed.dtype),
        present & (columns < K),
    )
