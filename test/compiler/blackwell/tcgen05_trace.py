"""Evaluates straight-line PTX far enough to know the operands of its tcgen05 instructions."""

import operator
import re

TMEM_BASE = 0  # What every load of a word from shared memory gives.

_BINARY = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "shr": operator.rshift,
}


def _operands(text):
    return re.findall(r"\{[^}]*\}|\[[^\]]*\]|[^,\s]+", text)


class _Registers(dict):
    def read(self, operand):
        """The value of a number, register, address or pair of words; None if unknown."""
        if operand[0] in "[{":
            parts = [self.read(part.strip()) for part in re.split(r"[+,]", operand[1:-1])]
            if None in parts:
                return None
            return (
                sum(parts) if operand[0] == "[" else sum(v << 32 * i for i, v in enumerate(parts))
            )
        return int(operand.rstrip("U"), 0) if re.match(r"-?\d", operand) else self.get(operand)

    def execute(self, opcode, target, sources):
        name, values = opcode.split(".")[0], [self.read(source) for source in sources]
        if opcode == "ld.shared.b32":
            result = TMEM_BASE
        elif None in values:
            result = None
        elif name in ("mov", "cvt", "shfl"):
            result = values[0]
        elif name == "bfe":
            result = values[0] >> values[1] & (1 << values[2]) - 1
        elif name == "mad":
            result = values[0] * values[1] + values[2]
        else:
            result = _BINARY[name](*values) if name in _BINARY else None
        bits = 1 if "pred" in opcode else 64 if re.search("64|wide", opcode) else 32
        self[target] = None if result is None else result % (1 << bits)


def trace(ptx, thread=0, prefix="tcgen05"):
    """Each such instruction of rank 0 as (opcode, operand values), with every branch ignored."""
    registers = _Registers({"%tid.x": thread, "%cluster_ctarank": 0, "global_smem": 0})
    body = re.sub(
        r"//.*|^\s*\.loc.*|(?<!\S)[$\w]+:(?!\S)", "", ptx[ptx.index(".reqntid") :], flags=re.M
    )
    found = []
    for statement in body.split(";"):
        match = re.fullmatch(r"[\s{}]*(?:@\S+\s+)?([a-z][\w.:]*)\s+(\S.*)", statement, re.S)
        if not match:
            continue
        opcode, operands = match[1], _operands(match[2])
        if opcode.startswith(prefix):
            found.append((opcode, [registers.read(operand) for operand in operands]))
        elif len(operands) > 1:
            registers.execute(opcode, operands[0], operands[1:])
    return found
