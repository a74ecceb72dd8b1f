"""Scalar arithmetic and branches."""

import functools
import operator
import re

from compiler.amd.emulator.formulas import COMPARISONS, halves, reversed_bits, signed
from compiler.amd.emulator.wave import EXEC, VCC, WORD, Operand

_LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_LOGIC |= {"andn2": lambda a, b: a & ~b, "orn2": lambda a, b: a | ~b}
_LOGIC |= {"nand": lambda a, b: ~(a & b), "nor": lambda a, b: ~(a | b), "xnor": lambda a, b: ~a ^ b}

# Scalar instructions. These set SCC if the result is not zero.
_TESTED = _LOGIC | {
    "not": operator.invert,
    "abs": abs,
    "bcnt1": int.bit_count,
    "lshl": lambda a, b, bits: a << b % bits,
    "lshr": lambda a, b, bits: a >> b % bits,
    "ashr": lambda a, b, bits: a >> b % bits,
}
# These give the result, and SCC unless they leave it.
_SCALAR = {
    "mov": lambda scc, a: (a, scc),
    "brev": lambda scc, a: (reversed_bits(a), scc),
    "sext": lambda scc, a: (a, scc),
    "ff1": lambda scc, a: ((a & -a).bit_length() - 1, scc),
    "pack_ll": lambda scc, a, b: (halves(a, b), scc),
    "pack_lh": lambda scc, a, b: (halves(a, b >> 16), scc),
    "pack_hh": lambda scc, a, b: (halves(a >> 16, b >> 16), scc),
    "cselect": lambda scc, a, b: (a if scc else b, scc),
    "add": lambda scc, a, b: (a + b, a + b > WORD),
    "addc": lambda scc, a, b: (a + b + scc, a + b + scc > WORD),
    "sub": lambda scc, a, b: (a - b, a < b),
    "subb": lambda scc, a, b: (a - b - scc, a < b + scc),
    "mul": lambda scc, a, b: (a * b, scc),
    "mul_hi": lambda scc, a, b: (a * b >> 32, scc),
    "min": lambda scc, a, b: (min(a, b), a < b),
    "max": lambda scc, a, b: (max(a, b), a >= b),
    **{f"lshl{n}_add": lambda scc, a, b, n=n: ((a << n) + b, scc) for n in range(1, 5)},
}


def _scalar(stem, is_signed, bits, wave, op):
    short = stem in ("movk", "addk", "mulk") or stem.startswith("cmpk")
    stem = stem.replace("k", "") if short else stem
    tests = stem.startswith(("cmp", "bitcmp"))
    sources = op.operands if tests or (short and stem != "mov") else op.operands[1:]
    values = [wave.scalar(source, max(bits, 32)) for source in sources]
    values = [signed(value, bits) for value in values] if is_signed else values
    if short and is_signed:
        values[-1] = signed(values[-1], 16)
    if stem.startswith("cmp"):
        wave.scc = bool(COMPARISONS[stem[4:]](*values))
    elif tests:
        wave.scc = values[0] >> values[1] % bits & 1 == int(stem[-1])
    elif stem.endswith("_saveexec"):
        old = wave.scalar(Operand(EXEC, 2))
        new = _LOGIC[stem.removesuffix("_saveexec")](values[0], old) % 2**64
        wave.set_scalar(op.operands[0], old)
        wave.set_scalar(Operand(EXEC, 2), new)
        wave.scc = bool(new)
    elif stem in _SCALAR:
        result, wave.scc = _SCALAR[stem](wave.scc, *values)
        wave.set_scalar(op.operands[0], result)
    else:
        if stem == "bfe":
            start, width = values[1] % bits, values[1] >> 16 & 127
            result = values[0] >> start & (1 << width) - 1
            result = signed(result, width) if is_signed and width else result
        else:
            result = _TESTED[stem](*values, *[bits] * ("sh" in stem))
        wave.set_scalar(op.operands[0], result)
        wave.scc = bool(result % 2**bits)


def _branch(wave, op):
    test = op.name.removeprefix("s_cbranch_")
    if test.startswith("scc"):
        taken = wave.scc == int(test[-1])
    else:
        mask = Operand(VCC if test.startswith("vcc") else EXEC, 2)
        taken = op.name == "s_branch" or bool(wave.scalar(mask)) == test.endswith("nz")
    wave.next = op.destination if taken else wave.next


def _nop(wave, op):
    wave.clock += op.operands[0].constant


def _set_mode(wave, op):
    if op.source.operands == "hwreg(HW_REG_MODE, 2, 2), 0":
        return  # Rounds fp16 to the nearest, as the emulator always does.
    if "HW_REG_MODE, 23, 1" not in op.source.operands:
        raise NotImplementedError(f"the emulator lacks {op.source}")
    wave.saturates = bool(wave.scalar(op.operands[0]))


def _set_bit(wave, op):
    result, bit = op.operands
    mask, old = 1 << wave.scalar(bit) % (32 * result.count), wave.scalar(result)
    wave.set_scalar(result, old | mask if "bitset1" in op.name else old & ~mask)


_OTHERS = {
    r"s_c?branch\w*": _branch,
    r"s_nop": _nop,
    r"s_setprio": lambda wave, op: None,
    r"s_setreg_imm32_b32": _set_mode,
    r"s_bitset\w+": _set_bit,
    r"s_memtime": lambda wave, op: wave.set_scalar(op.operands[0], wave.clock),
    r"s_getpc_b64": lambda wave, op: wave.set_scalar(op.operands[0], op.source.address + 4),
}


def meaning(op):
    """The function that runs `op`, if it is one of these."""
    for name, run in _OTHERS.items():
        if re.fullmatch(name, op.name):
            return run
    if found := re.fullmatch(r"s_(\w+)_([biu])(8|16|32|64)", op.name):
        stem, bits = found[1].removesuffix("_b32").removesuffix("_i32"), int(found[3])
        return functools.partial(_scalar, stem, found[2] == "i", bits)
    return None
