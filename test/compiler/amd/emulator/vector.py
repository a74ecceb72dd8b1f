"""Vector instructions: their operands' types and parts, and those that cross lanes."""

import functools
import re

import numpy as np

from compiler.amd.emulator.formulas import (
    COMPARISONS,
    FORMULAS,
    LANE,
    bf16,
    f16,
    from_fp8,
    halves,
    signed,
    to_fp8,
)
from compiler.amd.emulator.wave import FIRST_VECTOR, LANES, WORD, Operand, lanes_of, mask_of

_PARTS = {"DWORD": (0, 32), "WORD_0": (0, 16), "WORD_1": (16, 16)}
_PARTS |= {f"BYTE_{i}": (8 * i, 8) for i in range(4)}


def _typed(words, kind, operand):
    if kind in "zs":
        return words.astype(np.uint16 if kind == "z" else np.int16).astype(np.int64)
    if kind in "ui":
        return (words if kind == "u" else words.view(np.int32)).astype(np.int64)
    values = words.view(np.float32) if kind == "f" else words.astype(np.uint16).view(np.float16)
    values = np.abs(values) if operand.absolute else values
    return values.astype(np.float64) * (-1 if operand.negated else 1)


def _read(wave, operand, kind, part=None):
    if kind == "m":
        return lanes_of(wave.scalar(operand, 64))
    rows = wave.rows(operand, {"w": 64, "W": 64, "h": 16}.get(kind, 32))
    if kind in "wW":
        return rows.T.copy().view(np.int64 if kind == "w" else np.uint64)[:, 0]
    words = rows[0]
    if part:
        start, width = _PARTS[part]
        words = words >> start & 2**width - 1
        if operand.extended:
            words = signed(words.astype(np.int64), width).astype(np.uint32)
    if kind == "u" and (operand.negated or operand.absolute):
        words = words & WORD >> operand.absolute ^ operand.negated << 31
    return _typed(words, kind, operand)


def _words(values, kind):
    if kind == "w":
        return values[:, None].view(np.uint32).T
    if kind == "f":
        return values.astype(np.float32).view(np.uint32)
    return values.astype(np.uint32) & (0xFFFF if kind == "z" else WORD)


def _write_part(wave, result, values, part, keeps=True):
    start, width = _PARTS[part]
    mask = 2**width - 1 << start
    # The hardware merges the parts, so the old one is not subject to a source's wait states.
    old = wave.vectors[result.first - FIRST_VECTOR] & WORD - mask if keeps else 0
    wave.set_rows(result, (values << start & mask | old).astype(np.uint32))


def _shuffled(wave, op, values):
    """DPP: a first source from other lanes, and the lanes that are written."""
    if "quad_perm" in op.flags:
        source = LANE // 4 * 4 + np.array(op.numbers("quad_perm", None))[LANE % 4]
    elif "row_shr" in op.flags:
        source = np.where(op.number("row_shr") <= LANE % 16, LANE - op.number("row_shr"), -1)
    elif "row_shl" in op.flags:
        source = np.where(op.number("row_shl") + LANE % 16 < 16, LANE + op.number("row_shl"), -1)
    elif "row_ror" in op.flags:
        source = LANE // 16 * 16 + (LANE - op.number("row_ror")) % 16
    elif op.flags.keys() & {"row_mirror", "row_half_mirror"}:
        source = LANE ^ (15 if "row_mirror" in op.flags else 7)
    elif "wave_shr" in op.flags:
        source = LANE - 1
    else:
        group = int(op.flags["row_bcast"]) + 1
        source = LANE // group * group - 1
    valid = (source >= 0) & wave.active[source]
    chosen = op.number("row_mask") >> LANE // 16 & op.number("bank_mask") >> LANE // 4 % 4 & 1
    lanes = wave.active & (chosen == 1) & (valid | ("bound_ctrl" in op.flags))
    return np.where(valid, values[source], 0), lanes


def _vector(types, function, wave, op):
    result, *sources = op.operands
    carry = sources.pop(0) if "+" in types else None
    sources += [result] * bool(re.match(r"v_(fmac|dot\dc)_", op.name))
    parts = [op.flags.get(f"{name}_sel") for name in ("src0", "src1", "src2", "dst")]
    if high := op.numbers("op_sel", []):
        parts = [*(f"WORD_{n}" if n else None for n in high[:-1]), "WORD_1" * high[-1]]
    values = [
        _read(wave, source, kind, parts[i])
        for i, (source, kind) in enumerate(zip(sources, types[1:].lstrip("+"), strict=False))
    ]
    lanes = None
    if op.kind == "dpp":
        values[0], lanes = _shuffled(wave, op, values[0])
    outcome = function(*values)
    if "clamp" in op.flags:
        outcome = outcome.clip(0, {"u": WORD, "z": 0xFFFF, "f": 1}[types[0]])
    if types[0] == "m":
        return wave.set_scalar(result, mask_of(outcome & wave.active))
    if carry:
        wave.set_scalar(carry, mask_of(wave.active & (types[0] == "u" and outcome >> 32 != 0)))
    words = _words(outcome, types[0])
    if parts[-1]:
        keeps = op.flags.get("dst_unused") != "UNUSED_PAD"
        return _write_part(wave, result, words, parts[-1], keeps)
    return wave.set_rows(result, words, lanes)


def _bitop3(table, a, b, c):
    terms = [(a ^ (n >> 2 & 1) - 1) & (b ^ (n >> 1 & 1) - 1) & (c ^ (n & 1) - 1) for n in range(8)]
    return sum((term for n, term in enumerate(terms) if table >> n & 1), a * 0)


def _packed(wave, op):
    """Two operations at once, on pairs of registers or on the halves of one."""
    name, is_wide = op.name.replace("_pk", ""), op.name.endswith("32")
    bits = 32 if is_wide or not op.name.endswith("f16") else 16
    pairs = [wave.rows(x, 64 if x.count and is_wide else bits) for x in op.operands[1:]]
    pairs = [[*p, p[0] * 0][:2] if is_wide else [p[0], p[0] >> 16] for p in pairs]
    lows = op.numbers("op_sel", [0] * 3)
    if name == "v_mov_b32":
        return wave.set_rows(op.operands[0], np.array([pairs[0][lows[0]], pairs[1][lows[1]]]))
    (types, function), results = FORMULAS[re.sub("(add|sub)_i16", r"\1_u16", name)], []
    for picks, signs in ((lows, "neg_lo"), (op.numbers("op_sel_hi", [1] * 3), "neg_hi")):
        sources = zip(pairs, picks, types[1:], op.numbers(signs, [0] * 3), strict=False)
        values = [_typed(pair[at], kind, Operand(negated=sign)) for pair, at, kind, sign in sources]
        results.append(function(*values))
    words = _words(np.array(results), "f") if is_wide else _words(halves(*results), "u")
    return wave.set_rows(op.operands[0], words)


def _mixed(wave, op):
    """A multiply-add whose sources are floats or halves, and whose result may be a half."""
    choices = zip(op.numbers("op_sel_hi", [0] * 3), op.numbers("op_sel", [0] * 3), strict=True)
    a, b, c = (
        _read(wave, source, "h", f"WORD_{high}") if half else _read(wave, source, "f")
        for source, (half, high) in zip(op.operands[1:], choices, strict=True)
    )
    if op.name == "v_fma_mix_f32":
        return wave.set_rows(op.operands[0], _words(a * b + c, "f"))
    old, new = _read(wave, op.operands[0], "u"), f16(a * b + c)
    both = halves(new, old >> 16) if "mixlo" in op.name else halves(old, new)
    return wave.set_rows(op.operands[0], _words(both, "u"))


# The values of each lane's words, by the last part of an MFMA's name.
_ELEMENTS = {
    "f16": lambda words: words.view(np.float16),
    "bf16": lambda words: (words.view(np.uint16).astype(np.uint32) << 16).view(np.float32),
    "i8": lambda words: words.view(np.int8),
    **dict.fromkeys(("f32", "xf32"), lambda words: words.view(np.float32)),
    **dict.fromkeys(("fp8_fp8", "f8f6f4"), lambda words: from_fp8(words.view(np.uint8))),
}


def _mfma(size, elements, wave, op):
    """Lane `l` has row `l % size` of A and that column of B and of the result.

    The lanes' groups share out K, or with a size of 4 each have a product of their own.
    """
    if "blgp" in op.flags or ("cbsz" in op.flags and size != 4):
        raise NotImplementedError(f"the emulator lacks a modifier of {op.source}")
    (result, *factors, c), dtype = op.operands, np.int32 if "_i32_" in op.name else np.float32
    a, b = (
        elements(wave.rows(x).T.copy()).astype(np.float64).reshape(LANES // size, size, -1)
        for x in factors
    )
    if size == 4:  # Each 2^cbsz groups take one group's A.
        shared = np.arange(len(a)) >> op.number("cbsz") << op.number("cbsz")
        product = (a[shared + op.number("abid")] @ b.swapaxes(1, 2)).swapaxes(0, 1)
    else:
        product = (a @ b.swapaxes(1, 2)).sum(0).reshape(-1, LANES // size, 4, size).swapaxes(1, 2)
    total = product.reshape(-1, LANES).astype(dtype) + wave.rows(c).view(dtype)
    wave.set_rows(result, total.view(np.uint32), True)


def _read_lane(wave, op):
    lane = wave.scalar(op.operands[2]) if op.operands[2:] else wave.active.argmax()
    wave.set_scalar(op.operands[0], int(wave.rows(op.operands[1])[0, lane]))


def _write_lane(wave, op):
    result, value, lane = op.operands
    wave.set_rows(result, wave.rows(value), wave.scalar(lane) == LANE)


def _swap(wave, op):
    """The odd groups of lanes of one register for the even ones of another."""
    size = int(op.name[len("v_permlane") :][:2])
    a, b = (wave.rows(operand).reshape(-1, 2, size).copy() for operand in op.operands)
    a[:, 1], b[:, 0] = b[:, 0].copy(), a[:, 1].copy()
    for operand, words in zip(op.operands, (a, b), strict=True):
        wave.set_rows(operand, words.reshape(LANES))


def _from_fp8(wave, op):
    """Two FP8 values of a half of a register, times a scale."""
    result, source, scale = op.operands
    pair = _read(wave, source, "u") >> 16 * op.numbers("op_sel", [0])[0]
    values = from_fp8(np.array([pair, pair >> 8])) * _read(wave, scale, "f")
    kind = op.name.split("_")[-2]
    words = _words(values, "f") if kind == "f32" else halves(*map(_NARROW[kind], values))
    wave.set_rows(result, _words(words, "u"))


def _to_fp8(wave, op):
    """Two floats, over a scale, into one half of a register."""
    low, high, scale = (_read(wave, source, "f") for source in op.operands[1:])
    pair = to_fp8(low / scale, wave.saturates) | to_fp8(high / scale, wave.saturates) << 8
    _write_part(wave, op.operands[0], pair, f"WORD_{op.numbers('op_sel', [0] * 4)[3]}")


_NARROW = {"f16": f16, "bf16": bf16}
_OTHERS = {
    r"v_pk_\w+": _packed,
    r"v_fma_mix\w+": _mixed,
    r"v_read(first)?lane_b32": _read_lane,
    r"v_writelane_b32": _write_lane,
    r"v_permlane\d+_swap_b32": _swap,
    r"v_cvt_scalef32_pk_\w+_fp8": _from_fp8,
    r"v_cvt_scalef32_pk_fp8_f32": _to_fp8,
}
_TYPES = {"u16": "z", "i16": "s", "u32": "u", "i32": "i", "u64": "W", "i64": "w"}
_TYPES |= {"f16": "h", "f32": "f"}


def meaning(op):
    """The function that runs `op`."""
    is_clamped = "clamp" in op.flags and not re.fullmatch(r"v_\w\w\w_(u16|[uf]32)", op.name)
    if is_clamped or op.flags.keys() & {"mul", "div"}:
        raise NotImplementedError(f"the emulator lacks a modifier of {op.source}")
    if op.name in FORMULAS:
        return functools.partial(_vector, *FORMULAS[op.name])
    for name, run in _OTHERS.items():
        if re.fullmatch(name, op.name):
            return run
    if found := re.fullmatch(r"v_bitop3_b(16|32)", op.name):
        types = "uuuu" if found[1] == "32" else "zzzz"
        return functools.partial(_vector, types, functools.partial(_bitop3, op.number("bitop3")))
    if (found := re.fullmatch(r"v_cmp_(\w+)_(\w+)", op.name)) and found[1] in COMPARISONS:
        return functools.partial(_vector, "m" + 2 * _TYPES[found[2]], COMPARISONS[found[1]])
    if found := re.fullmatch(r"v_mfma_[fi]32_(4|16|32)x\d+x\d+_(?:16b_)?(\w+)", op.name):
        return functools.partial(_mfma, int(found[1]), _ELEMENTS[found[2]])
    raise NotImplementedError(f"the emulator lacks {op.source}")
