"""Reads the instructions back out of an hsaco."""

import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from support import ROOT

sys.path.insert(0, str(ROOT / "scripts"))

import toolchain

_LINE = re.compile(r"^\t(\w+) *(.*?) *// ([0-9A-F]+):", re.MULTILINE)


@dataclass(frozen=True)
class Instruction:
    name: str
    operands: str
    address: int

    @property
    def is_direct_copy(self):
        return "load_lds" in self.name or self.operands.endswith(" lds")

    @property
    def copies_left(self):
        """How many vector memory operations a wait leaves in flight; None if it waits for none."""
        found = re.search(r"vmcnt\((\d+)\)", self.operands)
        return found and int(found[1])

    @property
    def destination(self):
        if not re.match("s_c?branch", self.name):
            return None
        words = (int(self.operands) + 2**15) % 2**16 - 2**15
        return self.address + 4 + 4 * words


def disassemble(compiled):
    objdump = toolchain.program("llvm-objdump")
    with tempfile.NamedTemporaryFile(suffix=".hsaco") as file:
        Path(file.name).write_bytes(compiled.binary)
        command = [objdump, "-d", f"--mcpu={compiled.report.target}", file.name]
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [Instruction(name, rest, int(at, 16)) for name, rest, at in _LINE.findall(text)]


def loop_with(code, wanted):
    """The shortest stretch between a backward branch and its target that has a `wanted` one."""
    loops = [
        [inner for inner in code if branch.destination <= inner.address <= branch.address]
        for branch in code
        if branch.destination is not None and branch.destination < branch.address
    ]
    return min((loop for loop in loops if any(map(wanted, loop))), key=len)


def main_loop(code):
    return loop_with(code, lambda instruction: instruction.name.startswith("v_mfma"))


def count(code, prefix):
    return sum(instruction.name.startswith(prefix) for instruction in code)
