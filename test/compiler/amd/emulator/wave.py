"""A wave's registers and counters, and the wait states between its instructions."""

import re
import struct
from collections import deque
from typing import NamedTuple

import numpy as np

LANES, WORD = 64, 2**32 - 1
VCC, M0, EXEC = 106, 124, 126
_NAMED = {"vcc": (VCC, 2), "vcc_lo": (VCC, 1), "vcc_hi": (VCC + 1, 1), "m0": (M0, 1)}
_NAMED |= {"exec": (EXEC, 2), "exec_lo": (EXEC, 1), "exec_hi": (EXEC + 1, 1)}
_FIRST = {"s": 0, "v": 128, "a": 384}  # All registers are numbered in one row.
FIRST_VECTOR = _FIRST["v"]
_MOST = {"vmcnt": 63, "lgkmcnt": 15}  # What the counters can hold.
_SCRATCH_BYTES = 4096  # Of each lane, for spills.
_BITS = np.arange(LANES, dtype=np.uint64)

# The instructions that must lie between the write of a register and a read, by their kinds.
_VALU = ("valu", "trans", "dpp", "lane")
_AFTER_VECTOR_WRITE = {(w, r): n for w in _VALU for r, n in (("mfma", 2), ("dpp", 2), ("lane", 1))}
_AFTER_VECTOR_WRITE["trans", "valu"] = 1
_AFTER_SCALAR_WRITE = {(w, r): 5 if r == "vmem" else 2 for w in _VALU for r in (*_VALU, "vmem")}
_KINDS = {
    "v_mfma": "mfma",
    r"v_(exp|log|rcp|rsq|sqrt|sin|cos)_": "trans",
    r"v_permlane|\w+_dpp": "dpp",
    r"v_read(first)?lane": "lane",
    "v_": "valu",
    "buffer_|global_|scratch_": "vmem",
    "ds_": "lds",
    "": "salu",
}


class Violation(AssertionError):
    """The code breaks a rule of the hardware."""


class Operand(NamedTuple):
    first: int = 0
    count: int = 0  # Of registers; none for a constant.
    constant: float = 0
    negated: bool = False
    absolute: bool = False
    extended: bool = False  # Whether a part of it has its sign extended.

    @classmethod
    def parse(cls, text):
        if text.startswith("sext:"):
            return cls.parse(text[5:])._replace(extended=True)
        if text.startswith("neg:"):
            return cls.parse(text[4:])._replace(negated=True)
        if text in _NAMED:
            return cls(*_NAMED[text])
        if found := re.fullmatch(r"(-?)(\|?)([sva])\[?(\d+):?(\d*)]?\|?", text):
            minus, bar, file, low, high = found.groups()
            count = int(high or low) - int(low) + 1
            return cls(_FIRST[file] + int(low), count, 0, bool(minus), bool(bar))
        return cls(constant=0 if text == "off" else float(text) if "." in text else int(text, 0))

    @property
    def is_vector(self):
        return self.first >= FIRST_VECTOR


class Decoded:
    def __init__(self, instruction, places, target):
        self.source, self.run = instruction, None
        self.name = re.sub("_(e32|e64|dpp|sdwa)$", "", instruction.name)
        self.kind = next(
            kind for start, kind in _KINDS.items() if re.match(start, instruction.name)
        )
        self.destination = places.get(instruction.destination)
        self.operands, self.flags = [], {}
        text = re.sub(r"lit\((\w+)\)", r"\1", instruction.operands)
        text = re.sub(r"\S*(swizzle|hwreg)\(.*\)", "", text)
        text = re.sub(r"\b(sext|neg)\(([\w.]+)\)", r"\1:\2", text)
        for word in re.findall(r"[^\s,\[]+(?:\[[^]]*]\|?)?", text):
            if (
                re.fullmatch(r"(sext:|neg:)?-?\|?([sva](\d+|\[.*])\|?|\d[\w.]*|off)", word)
                or word in _NAMED
            ):
                self.operands.append(Operand.parse(word))
            else:
                name, value = re.match(r"(\w*)[:(\[]*([^])]*)", word).groups()
                self.flags[name] = value
        if shape := re.match(r"v_mfma_[fi]32_(\d+)x\d+x(\d+)", self.name):
            passes = max(int(shape[1]) // 4, 2)  # At least.
            is_slower = target == "gfx950" and passes > 2
            self.latency = passes + (2 if self.name.endswith("_f32") else 3 + is_slower)

    def number(self, flag):
        return int(self.flags.get(flag, "0"), 0)

    def numbers(self, flag, default):
        return [int(n) for n in self.flags[flag].split(",")] if flag in self.flags else default


def lanes_of(mask):
    return (np.uint64(mask) >> _BITS & np.uint64(1)).astype(bool)


def mask_of(lanes):
    return int.from_bytes(np.packbits(lanes, bitorder="little").tobytes(), "little")


class Wave:
    def __init__(self, space, lds):
        self.space, self.lds = space, lds
        self.scalars, self.scc = [0] * EXEC + [WORD, WORD], False
        self.vectors = np.full((512, LANES), WORD, np.uint32)
        self.active = np.ones(LANES, bool)
        self.saturates = False  # Whether conversions to FP8 do.
        self.scratch = np.zeros((LANES, _SCRATCH_BYTES), np.uint8)
        self.next, self.clock, self.op = 0, 0, None
        self.written = {}  # For each register, the op that last wrote it, and when.
        self.loading = {}  # For each register, the entry of a queue that is yet to fill it.
        self.queues = {"vmcnt": deque(), "lgkmcnt": deque()}

    def fail(self, problem):
        source = self.op.source
        raise Violation(f"{source.address:x}: {source.name} {source.operands}: {problem}")

    def _wait_states(self, writer, register, reads):
        kinds = writer.kind, self.op.kind
        if writer.kind == "mfma":
            accumulates = self.op.kind == "mfma" and self.op.operands[3] == writer.operands[0]
            overwrites = not reads and self.op.kind in ("mfma", "vmem", "lds")
            return 0 if accumulates or overwrites else writer.latency - 2 * (kinds[1] == "mfma")
        if register == M0 and self.op.source.is_direct_copy:
            return 1
        table = _AFTER_VECTOR_WRITE if register >= FIRST_VECTOR else _AFTER_SCALAR_WRITE
        return table.get(kinds, 0) * reads

    def _touch(self, operand, reads):
        for register in range(operand.first, operand.first + operand.count):
            if register in self.loading and (reads or self.op.kind not in ("vmem", "lds")):
                self.fail("no wait covers the load of its register")
            writer, when = self.written.get(register, (None, -99))
            between = self.clock - when - 1
            if 0 <= between < 20 and between < self._wait_states(writer, register, reads):
                self.fail(f"too few wait states after {writer.source.name}")
            if not reads:
                self.written[register] = self.op, self.clock

    def scalar(self, operand, bits=32):
        if operand.count:
            self._touch(operand, reads=True)
            words = self.scalars[operand.first : operand.first + operand.count]
            return sum(word << 32 * i for i, word in enumerate(words))
        if isinstance(operand.constant, float):
            packed = struct.pack({16: "e", 32: "f", 64: "d"}[bits], operand.constant)
            return int.from_bytes(packed, "little")
        return operand.constant % 2**bits

    def set_scalar(self, operand, value):
        self._touch(operand, reads=False)
        for i in range(operand.count):
            self.scalars[operand.first + i] = value >> 32 * i & WORD
        if operand.first >= EXEC:
            self.active = lanes_of(self.scalars[EXEC] | self.scalars[EXEC + 1] << 32)

    def rows(self, operand, bits=32):
        """An operand's words, one row of lanes for each register."""
        if operand.is_vector:
            self._touch(operand, reads=True)
            return self.vectors[operand.first - FIRST_VECTOR :][: operand.count]
        value = self.scalar(operand, bits)
        words = [[value >> shift & WORD] for shift in range(0, max(bits, 32), 32)]
        return np.array(words, np.uint32).repeat(LANES, 1)

    def set_rows(self, operand, rows, lanes=None):
        self._touch(operand, reads=False)
        target = self.vectors[operand.first - FIRST_VECTOR :][: operand.count]
        np.copyto(target, rows, where=self.active if lanes is None else lanes)

    def issue(self, counter, result=Operand(), finish=None):  # noqa: B008
        """Count the current op, which fills `result` and calls `finish` when it is waited for."""
        entry = self.op, range(result.first, result.first + result.count), finish
        self.queues[counter].append(entry)
        self.loading.update(dict.fromkeys(entry[1], entry))
        if len(self.queues[counter]) > _MOST[counter]:
            self.wait(counter, _MOST[counter])

    def wait(self, counter, left):
        queue = self.queues[counter]
        if left and any(op.kind == "salu" for op, _, _ in queue):
            # Scalar loads return in any order, so they may be all that has returned.
            scalar = [entry for entry in queue if entry[0].kind == "salu"]
            self.queues[counter] = deque(entry for entry in queue if entry[0].kind != "salu")
            self.wait(counter, left)
            self.queues[counter].extendleft(scalar)
            return
        while len(queue) > left:
            _, registers, finish = entry = queue.popleft()
            for register in registers:
                if self.loading.get(register) is entry:
                    del self.loading[register]
            if finish:
                finish()

    def release(self):
        """Other waves are about to be told that this one has finished with LDS."""
        for op, _, _ in self.queues["lgkmcnt"]:
            if op.name.startswith(("ds_read", "ds_write")):
                self.fail(f"no wait covers the {op.name} before it")
