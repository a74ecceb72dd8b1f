"""How int4 and int8 weights become fp16 or bf16.

Converting integers is slow. Instead a weight's bits go into a float's mantissa, and so do its
zero's. The difference of the two floats is exact, and only its product with the scale is rounded.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from tlx.ops._runtime.tiles import ROWS

_INT4_ZERO = tl.constexpr(8)
_INT8_BASE = tl.constexpr(0x4B400000)  # 1.5 · 2²³ in fp32, which leaves room for either sign.


class _Nibble(NamedTuple):
    """How a nibble becomes a float without moving. All are bit patterns."""

    mask: int
    base: int  # The float's other bits.
    unit: int  # What it is multiplied by,
    offset: int  # and what it then lacks, beside a low nibble of the same value.


# A byte's low and high nibble. In fp16 they become 1024 + q and 64 + q. The mantissa of bf16 is too
# short for that, so there they are subnormal, and the largest unit only brings them to q / 64.
_NIBBLES = {
    "fp16": (_Nibble(0x0F, 0x6400, 0x3C00, 0), _Nibble(0xF0, 0x5400, 0x3C00, 0x6380)),
    "bf16": (_Nibble(0x0F, 0, 0x7F00, 0), _Nibble(0xF0, 0, 0x7D00, 0)),
}


@triton.constexpr_function
def int4_gain(dtype: tl.dtype) -> float:
    """What sums over the weights of `dequantize_words` or `dequantize_bytes` are too small by."""
    return 1.0 if dtype == tl.float16 else 64.0


@triton.constexpr_function
def _int4_assembly(dtype: tl.dtype, pairs: int) -> str:
    """Dequantizes a word's four pairs, or one selected byte.

    Each pair stays in one register, which LLVM would take apart.
    """
    kind, nibbles = "f16x2" if dtype == tl.float16 else "bf16x2", _NIBBLES[dtype.name]
    zero, scale, word, selector = (f"${2 * pairs + number}" for number in range(4))
    lines = [
        ".reg .b32 pair, zero, scale, unit, origin",
        f"mov.b32 zero, {{{zero}, {zero}}}",
        f"mov.b32 scale, {{{scale}, {scale}}}",
        f"or.b32 zero, zero, {nibbles[0].base * 0x10001}",
    ]
    for pair in range(pairs):
        halves = nibbles if pairs == 1 else (nibbles[pair % 2],) * 2
        both = _Nibble(*(low | high << 16 for low, high in zip(*halves, strict=True)))
        lines += [
            f"mov.b32 unit, {(nibbles[0].unit | 0x8000) * 0x10001}",  # Negated.
            f"mov.b32 origin, {both.offset}",
            f"fma.rn.{kind} origin, zero, unit, origin",
            f"prmt.b32 pair, {word}, 0, {selector}"
            if pairs == 1
            else f"shr.u32 pair, {word}, {pair // 2 * 8}",
            f"lop3.b32 pair, pair, {both.mask}, {both.base}, 0xEA",  # a & b | c
            f"mov.b32 unit, {both.unit}",
            f"fma.rn.{kind} pair, pair, unit, origin",
            f"mul.{kind} pair, pair, scale",
            f"mov.b32 {{${2 * pair}, ${2 * pair + 1}}}, pair",
        ]
    return "{" + "".join(f"{line};\n" for line in lines) + "}"


@triton.jit
def dequantize_words(words: tl.tensor, scale: tl.tensor, zero: tl.tensor) -> tl.tensor:
    """The eight int4 weights of each word, of which number 2i + j + 4k goes to [..., i, j, k]."""
    w0, w4, w1, w5, w2, w6, w3, w7 = tl.inline_asm_elementwise(
        _int4_assembly(scale.dtype, 4),
        "=h,=h,=h,=h,=h,=h,=h,=h,h,h,r",
        (zero.to(tl.int16), scale, words),
        (scale.dtype,) * 8,
        is_pure=True,
        pack=1,
    )
    low = tl.join(tl.join(w0, w2), tl.join(w1, w3))
    high = tl.join(tl.join(w4, w6), tl.join(w5, w7))
    return tl.join(low, high)


@triton.jit
def dequantize_bytes(words: tl.tensor, scale: tl.tensor, zero: tl.tensor) -> tl.tensor:
    """Rows of int4 weights in their order, from [rows, words, 4] with each word four times."""
    selector = tl.arange(0, 4)[None, None, :] * 0x1111
    pair = tl.inline_asm_elementwise(
        _int4_assembly(scale.dtype, 1),
        "=h,=h,h,h,r,r",
        (zero.to(tl.int16)[:, None, None], scale[:, None, None], words, selector),
        (scale.dtype,) * 2,
        is_pure=True,
        pack=1,
    )
    return tl.join(*pair).reshape(words.shape[0], words.shape[1] * 8)


@triton.jit
def dequantize(values: tl.tensor, scale: tl.tensor, zero: tl.tensor) -> tl.tensor:
    """Rows of unpacked weights."""
    origin = (zero.to(tl.int32) + _INT8_BASE).to(tl.float32, bitcast=True)
    steps = (values.to(tl.int32) + _INT8_BASE).to(tl.float32, bitcast=True) - origin[:, None]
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
    values = tl.interleave(packed & 15, packed >> 4) if PER_BYTE == 2 else packed
    columns = (start + tl.arange(0, BLOCK_K))[None, :]
    tl.store(
        out + first + columns,
        dequantize(values, scale, zero),
        present & (columns < K),
    )
