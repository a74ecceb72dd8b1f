"""What each vector instruction computes, for those that TLX's kernels have been seen to use."""

import operator

import numpy as np
import torch

from compiler.amd.emulator.wave import LANES, WORD

COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
COMPARISONS |= {"lg": lambda a, b: (a < b) | (a > b), "neq": operator.ne}
COMPARISONS |= {"o": lambda a, b: (a == a) & (b == b), "u": lambda a, b: (a != a) | (b != b)}
COMPARISONS |= {
    f"n{name}": lambda a, b, name=name: ~COMPARISONS[name](a, b)
    for name in ("lt", "le", "gt", "ge")
}
LANE = np.arange(LANES)


def signed(value, bits):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def field(value, start, width):
    return value >> (start & 31) & (1 << (width & 31)) - 1


def signed_field(value, start, width):
    sign = 1 << (width & 31) >> 1
    return (field(value, start, width) ^ sign) - sign


def reversed_bits(value):
    return sum((value >> bit & 1) << 31 - bit for bit in range(32))


def halves(low, high):
    return low & 0xFFFF | high << 16


def f16(value):
    return value.astype(np.float16).view(np.uint16).astype(np.int64)


def bf16(value):
    bits = value.astype(np.float32).view(np.uint32).astype(np.int64)
    return np.where(value != value, 0x7FC0, bits + 0x7FFF + (bits >> 16 & 1) >> 16)


def from_fp8(words):
    """The E4M3 values of their low bytes."""
    return torch.from_numpy(words.astype(np.uint8)).view(torch.float8_e4m3fn).double().numpy()


def to_fp8(values, saturates):
    largest = torch.finfo(torch.float8_e4m3fn).max if saturates else np.inf
    rounded = torch.from_numpy(values.clip(-largest, largest)).to(torch.float8_e4m3fn)
    return rounded.view(torch.uint8).long().numpy()


def _truncated(low, high):
    return lambda a: np.nan_to_num(a).clip(low, high).astype(np.int64)


def _set_bits(value):
    return sum(value >> bit & 1 for bit in range(32))


def _leading_zeros(value):
    return np.where(value, 32 - np.frexp(value)[1], -1)


def _median(a, b, c):
    """With a NaN among them, the least of the others."""
    values = np.array([a, b, c])
    return np.where((values != values).any(0), np.fmin.reduce(values), np.sort(values, 0)[1])


def _class(value, wanted):
    """Bits 0 and 1 ask for NaNs, the next for -inf, normals, subnormals, -0 and so on to inf."""
    size = np.searchsorted(
        [0, np.finfo("f4").smallest_subnormal, np.finfo("f4").tiny, np.inf], abs(value), "right"
    )
    bit = np.where(value != value, 1, np.where(np.signbit(value), 6 - size, 5 + size))
    return wanted >> bit & 1 == 1


def _dot(bits):
    def products(a, b, c):
        return c + sum(signed(a >> at, bits) * signed(b >> at, bits) for at in range(0, 32, bits))

    return products


def _dot_of_bfloats(a, b, c):
    def half(words, at):
        return (words >> at << 16).astype(np.uint32).view(np.float32)

    return c + half(a, 0) * half(b, 0) + half(a, 16) * half(b, 16)


def _dot_of_halves(a, b, c):
    def half(words, at):
        return (words >> at).astype(np.uint16).view(np.float16).astype(np.float32)

    return c + half(a, 0) * half(b, 0) + half(a, 16) * half(b, 16)


def _pick_bytes(high, low, picks):
    picks = [picks >> shift & 0xFF for shift in (0, 8, 16, 24)]
    found = [
        np.where(n < 8, (high << 32 | low) >> n % 8 * 8 & 0xFF, 0xFF * (n > 12)) for n in picks
    ]
    return sum(byte << 8 * i for i, byte in enumerate(found))


# The types of the result and the sources, and the function. Unsigned and signed integers are z and
# s with 16 bits, u and i with 32, and W and w with 64; all are worked on in 64. The others are
# float, half and mask, and + stands for a carry.
FORMULAS = {
    "mov_b32 accvgpr_mov_b32 accvgpr_read_b32 accvgpr_write_b32": ("uu", lambda a: a),
    "mov_b64": ("ww", lambda a: a),
    "cndmask_b32": ("uuum", lambda a, b, m: np.where(m, b, a)),
    "not_b32": ("uu", operator.invert),
    "and_b32": ("uuu", operator.and_),
    "or_b32": ("uuu", operator.or_),
    "xor_b32": ("uuu", operator.xor),
    "or3_b32": ("uuuu", lambda a, b, c: a | b | c),
    "and_or_b32": ("uuuu", lambda a, b, c: a & b | c),
    "bfi_b32": ("uuuu", lambda a, b, c: a & b | ~a & c),
    "bfe_u32": ("uuuu", field),
    "bfe_i32": ("uiuu", signed_field),
    "bfrev_b32": ("uu", reversed_bits),
    "perm_b32": ("uuuu", _pick_bytes),
    "alignbit_b32": ("uuuu", lambda a, b, c: (a << 32 | b) >> (c & 31)),
    "alignbyte_b32": ("uuuu", lambda a, b, c: (a << 32 | b) >> 8 * (c & 3)),
    "xnor_b32": ("uuu", lambda a, b: ~a ^ b),
    "bcnt_u32_b32": ("uuu", lambda a, b: _set_bits(a) + b),
    "ffbh_u32": ("uu", _leading_zeros),
    "ffbh_i32": ("ui", lambda a: _leading_zeros(a ^ a >> 31)),
    "lshlrev_b16": ("zzz", lambda a, b: b << (a & 15)),
    "lshrrev_b16": ("zzz", lambda a, b: b >> (a & 15)),
    "ashrrev_i16": ("zzs", lambda a, b: b >> (a & 15)),
    "add_u16": ("zzz", operator.add),
    "sub_u16": ("zzz", operator.sub),
    "subrev_u16": ("zzz", lambda a, b: b - a),
    "mul_lo_u16 mad_u16 mad_legacy_u16 mad_i16": ("zzzz", lambda a, b, c=0: a * b + c),
    "mad_u32_u16": ("uzzu", lambda a, b, c: a * b + c),
    "mad_i32_i16": ("ussu", lambda a, b, c: a * b + c),
    "dot4_i32_i8 dot4c_i32_i8": ("uuuu", _dot(8)),
    "dot2_i32_i16 dot2c_i32_i16": ("uuuu", _dot(16)),
    "dot2c_f32_bf16": ("fuuf", _dot_of_bfloats),
    "dot2c_f32_f16": ("fuuf", _dot_of_halves),
    "cvt_pk_u16_u32": ("uuu", lambda a, b: halves(a.clip(0, 0xFFFF), b.clip(0, 0xFFFF))),
    "lshlrev_b32": ("uuu", lambda a, b: b << (a & 31)),
    "lshlrev_b64": ("wuw", lambda a, b: b << (a & 63)),
    "lshrrev_b32": ("uuu", lambda a, b: b >> (a & 31)),
    "lshrrev_b64": ("wuw", lambda a, b: (b.view("u8") >> (a & 63).view("u8")).view("i8")),
    "ashrrev_i32": ("uui", lambda a, b: b >> (a & 31)),
    "ashrrev_i64": ("wuw", lambda a, b: b >> (a & 63)),
    "lshl_or_b32": ("uuuu", lambda a, b, c: a << (b & 31) | c),
    "lshl_add_u32": ("uuuu", lambda a, b, c: (a << (b & 31)) + c),
    "lshl_add_u64": ("wwuw", lambda a, b, c: (a << b) + c),
    "add_lshl_u32": ("uuuu", lambda a, b, c: a + b << (c & 31)),
    "add_u32": ("uuu", operator.add),
    "add3_u32": ("uuuu", lambda a, b, c: a + b + c),
    "xad_u32": ("uuuu", lambda a, b, c: (a ^ b) + c),
    "sub_u32": ("uuu", operator.sub),
    "subrev_u32": ("uuu", lambda a, b: b - a),
    "add_co_u32": ("u+uu", operator.add),
    "addc_co_u32": ("u+uum", lambda a, b, m: a + b + m),
    "sub_co_u32": ("u+uu", operator.sub),
    "subb_co_u32": ("u+uum", lambda a, b, m: a - b - m),
    "subrev_co_u32": ("u+uu", lambda a, b: b - a),
    "subbrev_co_u32": ("u+uum", lambda a, b, m: b - a - m),
    "mul_hi_i32": ("uii", lambda a, b: a * b >> 32),
    "mul_hi_u32_u24": ("uuu", lambda a, b: a % 2**24 * (b % 2**24) >> 32),
    "mul_hi_i32_i24": ("uuu", lambda a, b: signed(a, 24) * signed(b, 24) >> 32),
    "mul_lo_u32": ("uuu", operator.mul),
    "mul_hi_u32": ("uuu", lambda a, b: a * b >> 32),
    "mul_u32_u24 mad_u32_u24": ("uuuu", lambda a, b, c=0: a % 2**24 * (b % 2**24) + c),
    "mul_i32_i24 mad_i32_i24": ("uuuu", lambda a, b, c=0: signed(a, 24) * signed(b, 24) + c),
    "mad_u64_u32": ("w+uuw", lambda a, b, c: a * b + c),
    "mad_i64_i32": ("w+iiw", lambda a, b, c: a * b + c),
    "mbcnt_lo_u32_b32": ("uuu", lambda a, b: _set_bits(a & (1 << LANE.clip(0, 32)) - 1) + b),
    "mbcnt_hi_u32_b32": ("uuu", lambda a, b: _set_bits(a & (1 << (LANE - 32).clip(0)) - 1) + b),
    "add_f32": ("fff", operator.add),
    "sub_f32": ("fff", operator.sub),
    "subrev_f32": ("fff", lambda a, b: b - a),
    "mul_f32": ("fff", operator.mul),
    "fma_f32 fmac_f32 fmaak_f32 fmamk_f32": ("ffff", lambda a, b, c: a * b + c),
    "minimum3_f32": ("ffff", lambda *values: np.minimum.reduce(values)),
    "cmp_class_f32": ("mfu", _class),
    "floor_f32": ("ff", np.floor),
    "ceil_f32": ("ff", np.ceil),
    "trunc_f32": ("ff", np.trunc),
    "rndne_f32": ("ff", np.rint),
    "sqrt_f32": ("ff", np.sqrt),
    "rsq_f32": ("ff", lambda a: a**-0.5),
    "maximum3_f32": ("ffff", lambda *values: np.maximum.reduce(values)),
    "exp_f32": ("ff", np.exp2),
    "log_f32": ("ff", np.log2),
    "rcp_f32 rcp_iflag_f32": ("ff", np.reciprocal),
    "ldexp_f32": ("ffi", np.ldexp),
    # Of the steps of a division, the last does it all.
    "div_scale_f32": ("f+fff", lambda a, b, c: a),
    "div_fmas_f32": ("ffff", lambda a, b, c: a),
    "div_fixup_f32": ("ffff", lambda a, b, c: c / b),
    "cvt_f32_u32": ("fu", lambda a: a),
    "cvt_f32_i32": ("fi", lambda a: a),
    "cvt_f32_f16": ("fh", lambda a: a),
    "cvt_u32_f32": ("uf", _truncated(0, WORD)),
    "cvt_i32_f32": ("uf", _truncated(-(2**31), 2**31 - 1)),
    "cvt_i16_f16": ("zh", _truncated(-(2**15), 2**15 - 1)),
    "cvt_u16_f16": ("zh", _truncated(0, 2**16 - 1)),
    "cvt_f16_i16": ("us", f16),
    "cvt_f16_u16": ("uz", f16),
    "cvt_f32_bf16": ("uz", lambda a: a << 16),
    **{f"cvt_f32_ubyte{n}": ("fu", lambda a, n=n: a >> 8 * n & 0xFF) for n in range(4)},
    "cvt_f16_f32": ("uf", f16),
    "add_f16": ("uhh", lambda a, b: f16(a + b)),
    "sub_f16": ("uhh", lambda a, b: f16(a - b)),
    "mul_f16 fma_f16": ("uhhh", lambda a, b, c=-0.0: f16(a * b + c)),
    "max_f16": ("uhh", lambda a, b: f16(np.fmax(a, b))),
    "min_f16": ("uhh", lambda a, b: f16(np.fmin(a, b))),
    "pack_b32_f16": ("uhh", lambda a, b: halves(f16(a), f16(b))),
    "cvt_pk_f16_f32": ("uff", lambda a, b: halves(f16(a), f16(b))),
    "cvt_pk_bf16_f32": ("uff", lambda a, b: halves(bf16(a), bf16(b))),
}
for _name, _type in {"u16": "z", "i16": "s", "u32": "u", "i32": "i", "f32": "f"}.items():
    _types = {"s": "z"}.get(_type, _type) + 3 * _type
    FORMULAS[f"max_{_name} max3_{_name}"] = _types, lambda *values: np.fmax.reduce(values)
    FORMULAS[f"min_{_name} min3_{_name}"] = _types, lambda *values: np.fmin.reduce(values)
    FORMULAS[f"med3_{_name}"] = _types, _median
FORMULAS = {f"v_{name}": entry for names, entry in FORMULAS.items() for name in names.split()}
