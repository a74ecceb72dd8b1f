"""Looks in a kernel's machine code for the faults of ptxas that cannot be ruled out beforehand."""

from __future__ import annotations

import heapq
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from tlx.errors import CompileError, SourceLine

_LINE = re.compile(
    r'^\s*//## File "(?P<file>.*?)", line (?P<line>\d+)'
    r"|^(?P<label>\.L_\w+):"
    r"|^\s*/\*\w+\*/\s+(?P<guard>@!?\w+ )?(?P<opcode>[\w.]+) ?(?P<operands>.*?) ?;",
    re.MULTILINE,
)
_REGISTER = re.compile(r"R(\d+)")
_OPERAND_REGISTERS = 4  # Of a wgmma's first operand; they start at a multiple of that.
_MAX_GROUPS = 8  # In flight.
_DISPATCH_REACH = 16  # Instructions.
# These name a predicate before the register that they write, and these only read theirs.
_PREDICATE_FIRST = ("SHFL", "LOP3", "ATOM", "MATCH")
_ONLY_READ = ("BAR", "BRX", "CALL", "NANOSLEEP", "RET", "WARPSYNC")
_UNIFORM = re.compile(r"[-~]?UR(\d+)")
_DESCRIPTORS = re.compile(r"gdesc\[UR(\d+)\]")  # Four registers: A's descriptor, then B's.
_UNIFORM_REGISTERS = frozenset(range(63))

State = TypeVar("State", bound=Hashable)


@dataclass(frozen=True)
class Instruction:
    opcode: str
    operands: tuple[str, ...]
    is_conditional: bool
    where: SourceLine | None

    def register(self, position: int) -> int | None:
        """The number of the register that is this operand, if it is one."""
        found = position < len(self.operands) and _REGISTER.match(self.operands[position])
        return int(found[1]) if found else None

    @property
    def is_wgmma(self) -> bool:
        return self.opcode[1:].startswith("GMMA.")

    def writes(self, first: int, count: int) -> bool:
        """Whether it writes any of these registers, an aligned run of four or more."""
        register = self.register(0)
        if register is None and self.opcode.startswith(_PREDICATE_FIRST):
            register = self.register(1)
        if register is None or self.opcode.startswith(_ONLY_READ):
            return False
        width = 1
        if self.is_wgmma:  # As in HGMMA.64x128x16.F32.
            _, shape, accumulator, *_ = self.opcode.split(".")
            width = int(shape.split("x")[1]) // (4 if accumulator == "F16" else 2)
        return register < first + count and first < register + width


class Program:
    """The disassembly of one kernel, with line information, as a control-flow graph."""

    def __init__(self, text: str) -> None:
        self.instructions: list[Instruction] = []
        self._labels: dict[str, int] = {}
        where = None
        for line in _LINE.finditer(text):
            if line["file"]:
                where = SourceLine(line["file"], int(line["line"]))
            elif line["label"]:
                self._labels[line["label"]] = len(self.instructions)
            else:
                operands = tuple(line["operands"].split(", "))
                conditional = bool(line["guard"]) or len(operands) > 1
                self.instructions.append(Instruction(line["opcode"], operands, conditional, where))

    def successors(self, position: int) -> list[int]:
        instruction, following = self.instructions[position], []
        kind = instruction.opcode.partition(".")[0]
        jumps = kind in ("BRA", "BRX")
        if jumps:
            labels = re.findall(r"\.L_\w+", " ".join(instruction.operands))
            following = [self._labels[label] for label in labels]
        if instruction.is_conditional or not (jumps or kind in ("EXIT", "RET")):
            following.append(position + 1)
        return [next for next in following if next < len(self.instructions)]


def _reachable(start: State, step: Callable[[State], Iterable[State]]) -> Iterator[State]:
    seen, waiting = {start}, [start]
    while waiting:
        for state in step(waiting.pop()):
            if state not in seen:
                seen.add(state)
                waiting.append(state)
                yield state


def _in_flight(program: Program, dot: int) -> Iterator[Instruction]:
    """The instructions that can run after the wgmma at `dot` and before a wait covers it."""

    def step(state: tuple[int, int]) -> list[tuple[int, int]]:
        position, commits = state
        instruction = program.instructions[position]
        if instruction.opcode.startswith("WARPGROUP.DEPBAR"):
            if commits > int(instruction.operands[-1], 16):
                return []
        elif instruction.is_wgmma and instruction.operands[-1] == "gsb0":
            commits = min(commits + 1, _MAX_GROUPS)
        return [(next, commits) for next in program.successors(position)]

    return (program.instructions[position] for position, _ in _reachable((dot, 0), step))


def check_dot_operands(program: Program) -> None:
    """Refuse a kernel that writes a dot's register operand while the dot may still read it."""
    for position, dot in enumerate(program.instructions):
        first = dot.register(1) if dot.is_wgmma else None
        if first is None:
            continue
        if any(later.writes(first, _OPERAND_REGISTERS) for later in _in_flight(program, position)):
            raise CompileError(
                "ptxas overwrites this dot's register operand while the dot is in flight, which "
                "would give wrong values; wait for the dot before its operand's next value is "
                "computed, pass the operand in a buffer, or use ptxas 13.3 or later "
                "(TRITON_PTXAS_PATH)",
                dot.where,
                code="compile.lowering",
            )


@dataclass(frozen=True)
class _Origins:
    """What the uniform registers may hold. The others hold constants."""

    addresses: frozenset[int]  # Computed from shared memory's base, or in ordinary registers.
    unrelated: frozenset[int]  # Never written, or computed from the kernel's arguments alone.

    def __or__(self, other: _Origins) -> _Origins:
        return _Origins(self.addresses | other.addresses, self.unrelated | other.unrelated)

    def after(self, instruction: Instruction) -> _Origins:
        opcode, (first, *others) = instruction.opcode, instruction.operands
        if first.startswith(("P", "UP")) and opcode.startswith(("R2UR", "ULOP3", "ELECT")):
            first, *others = others
        if not (written := _UNIFORM.match(first)) or opcode.startswith(_ONLY_READ):
            return self
        is_wide = ".64" in opcode or ".WIDE" in opcode
        results = {int(written[1]) + word for word in range(2 if is_wide else 1)}
        sources = {int(found[1]) for each in others if (found := _UNIFORM.match(each))}
        is_argument = any(each.startswith(("c[0x0]", "SR_CTAID")) for each in others)
        is_arithmetic = opcode.startswith("U") and not opcode.startswith("ULDC")
        is_address = bool(sources & self.addresses) or not (is_arithmetic or is_argument)
        is_unrelated = not is_address and (is_argument or bool(sources & self.unrelated))
        return _Origins(
            self.addresses | results if is_address else self.addresses - results,
            self.unrelated | results if is_unrelated else self.unrelated - results,
        )


def check_dot_descriptors(program: Program) -> None:
    """Refuse a kernel in which a dot can take an operand's address from unrelated registers."""
    before, waiting = {0: _Origins(frozenset(), _UNIFORM_REGISTERS)}, [0]
    while waiting:
        position = heapq.heappop(waiting)
        after = before[position].after(program.instructions[position])
        for next in program.successors(position):
            if (joined := before.get(next, after) | after) != before.get(next):
                before[next] = joined
                heapq.heappush(waiting, next)
    for position, origins in before.items():
        dot = program.instructions[position]
        if not dot.is_wgmma or not (found := _DESCRIPTORS.search(" ".join(dot.operands))):
            continue
        words = range(0 if dot.register(1) is None else 2, 4)
        if any(int(found[1]) + word in origins.unrelated for word in words):
            raise CompileError(
                "ptxas loses the address of this dot's operand, which would give wrong values; "
                "put the operand in a buffer and use tlx.async_dot, or use ptxas 13.3 or later "
                "(TRITON_PTXAS_PATH)",
                dot.where,
                code="compile.lowering",
            )


def spills_across_regions(program: Program) -> bool:
    """Whether workers spill a value before their first region, to keep it for every later one."""
    opcodes = [instruction.opcode for instruction in program.instructions]
    waits = {
        position
        for position, instruction in enumerate(program.instructions)
        if instruction.opcode.startswith("BAR.SYNC") and instruction.operands == ("0x1",)
    }
    # Triton's workers wait on barrier 1, and then load the byte that names their next task.
    dispatches = {wait for wait in waits if "LDS.U8" in opcodes[wait : wait + _DISPATCH_REACH]}

    def until_a_wait(position: int) -> list[int]:
        return [] if position in waits else program.successors(position)

    return any(
        opcodes[position].startswith("STL")
        and not dispatches.isdisjoint(_reachable(position, until_a_wait))
        for position in _reachable(0, until_a_wait)
    )
