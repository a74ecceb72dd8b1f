"""Adds the wait states around an MFMA that LLVM misses when several paths lead to a use.

LLVM visits each block once as it searches back from the use, so it may count along a longer path
than the one a wave takes. The counts here are the lowest in the CDNA manuals' tables.
"""

from __future__ import annotations

import re

_MFMA = re.compile(r"v_mfma_[fi]32_(\d+)x")
_VALU = re.compile(r"v_(?!s?mfma)")
_VECTOR_REGISTERS = re.compile(r"\b([va])(?:(\d+)\b|\[(\d+):(\d+)])")
_LONGEST_NOP = 8
_AFTER_VALU = 2  # Wait states before one of these reads what another vector instruction wrote.
_EARLY_READER = re.compile(r"v_mfma|v_permlane|\w+_dpp")


def _registers(text: str) -> set[tuple[str, int]]:
    return {
        (file, number)
        for file, only, first, last in _VECTOR_REGISTERS.findall(text)
        for number in range(int(only or first), int(only or last) + 1)
    }


def _latency(mfma: str, rows: int, arch: str) -> int:
    passes = max(rows // 4, 2)
    return passes + (2 if mfma.endswith("_f32") else 3 + (arch == "gfx950" and passes > 2))


def _exposed(name: str, operands: str, after_mfma: bool) -> str:
    """The operands of an instruction that must wait for an earlier one's result."""
    if not after_mfma:
        return operands.partition(",")[2] if _EARLY_READER.match(name) else ""
    # An MFMA may accumulate into another's result at once, so only its A and B count.
    return ",".join(operands.split(",")[1:3]) if name.startswith("v_mfma") else operands


def with_wait_states(assembly: str, arch: str) -> str:
    """`assembly`, with an `s_nop` before each use that can follow its write too soon."""
    lines = assembly.split("\n")
    code = [[*line.partition(";")[0].split(None, 1), "", ""][:2] for line in lines]
    labels = {name[:-1]: at for at, (name, _) in enumerate(code) if name.endswith(":")}
    missing: dict[int, int] = {}
    for start, (writer, operands) in enumerate(code):
        shape = _MFMA.match(writer)
        if not shape and not _VALU.match(writer):
            continue
        result = _registers(operands.partition(",")[0])
        paths = [(start + 1, _latency(writer, int(shape[1]), arch) if shape else _AFTER_VALU)]
        while paths:
            at, left = paths.pop()
            if left <= 0 or at == len(code):
                continue
            name, operands = code[at]
            if not name or name.startswith(".") or name.endswith(":"):
                paths.append((at + 1, left))
                continue
            if result & _registers(_exposed(name, operands, bool(shape))):
                missing[at] = max(missing.get(at, 0), left)
                continue
            left -= 1 + (int(operands) if name == "s_nop" and operands.strip().isdigit() else 0)
            if "branch" in name and operands.strip() in labels:
                paths.append((labels[operands.strip()], left))
            if name not in ("s_branch", "s_endpgm"):
                paths.append((at + 1, left))
    for at, count in missing.items():
        nops = [min(left, _LONGEST_NOP) for left in range(count, 0, -_LONGEST_NOP)]
        lines[at] = "".join(f"\ts_nop {each - 1}\n" for each in nops) + lines[at]
    return "\n".join(lines)
