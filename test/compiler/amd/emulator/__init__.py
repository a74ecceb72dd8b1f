"""Runs an hsaco's disassembly on the CPU, under the rules in docs/amd.md.

The simulator runs a kernel's source, and this runs what it was compiled to. Nothing in memory
completes before a wait demands it, and each wave runs as far ahead of the others as it can.
"""

import contextlib
import itertools
import re
import struct
from unittest import mock

import numpy as np
import tlx
from triton.runtime.jit import JITFunction

from compiler.amd.disassembly import disassemble
from compiler.amd.emulator import memory, scalar, vector
from compiler.amd.emulator.wave import LANES, Decoded, Violation, Wave

__all__ = ["Violation", "emulated", "run_machine_code"]

_ARGUMENTS_AT = 1 << 32
_HIDDEN_BYTES = 320  # Of the arguments that Triton and the runtime add.
_BLOCK_COUNTS = re.compile(r"\.offset: +(\d+)\s+\.size: +4\s+\.value_kind: +hidden_block_count_x")
_FORMATS = {"i1": "?", "u1": "?", "i32": "i", "u32": "I", "i64": "q", "u64": "Q", "fp32": "f"}


@contextlib.contextmanager
def emulated(target, edit=lambda code: code):
    """Run each launch from its machine code, after `edit`. Gives each `tlx.Compiled`."""
    kernels = []

    def run(kernel, *args, grid, warmup, **meta):
        kernels.append(compiled := tlx.compile(kernel, *args, target=target, **meta))
        given = dict(zip(kernel.arg_names, args, strict=False)) | meta
        run_machine_code(compiled, grid, given, edit)

    with tlx.simulate(target), mock.patch.object(JITFunction, "run", run):
        yield kernels


def _leaves(kind, value):
    if isinstance(kind, tuple):
        for pair in zip(kind, value, strict=True):
            yield from _leaves(*pair)
    elif kind != "constexpr":
        yield kind, value


def _global_memory(compiled, given, extents):
    """The arguments, the tensors among them, and the hsaco's own constants."""
    spaces, formats, values = {}, "@", []
    for name, kinds in compiled.kernel.src.signature.items():
        for kind, value in _leaves(kinds, given.get(name)):
            if kind.startswith("*"):
                storage = value.untyped_storage()
                whole = value.detach().new_empty(0, dtype=memory.BYTE).set_(storage)
                spaces[storage.data_ptr()] = whole.numpy()
            formats += "Q" if kind.startswith("*") else _FORMATS[kind]
            values.append(value.data_ptr() if kind.startswith("*") else value)
    arguments = bytearray(struct.pack(formats, *values) + bytes(_HIDDEN_BYTES))
    if hidden := _BLOCK_COUNTS.search(compiled.ir["amdgcn"]):
        struct.pack_into("3I", arguments, int(hidden[1]), *extents)
    spaces[_ARGUMENTS_AT] = np.frombuffer(arguments, np.uint8)
    # An hsaco's first segment has its constants, at addresses equal to their offsets.
    spaces[0] = np.frombuffer(compiled.binary, np.uint8)
    return memory.Global(spaces)


@np.errstate(all="ignore")
def run_machine_code(compiled, grid, given, edit=lambda code: code):
    """Launch a compiled kernel on the arguments that `given` has by name."""
    code = edit(disassemble(compiled))
    settings = dict(re.findall(r"\.amdhsa_(\w+) (\d+)", compiled.ir["amdgcn"]))
    if settings["tg_split"] != "0":
        raise Violation("the waves of a workgroup may not share an L1")
    extents = [*grid, 1, 1][:3]
    space = _global_memory(compiled, given, extents)
    places = {instruction.address: index for index, instruction in enumerate(code)}
    program = [Decoded(instruction, places, compiled.report.target) for instruction in code]
    for turn, ids in enumerate(itertools.product(*map(range, extents))):
        lds = memory.Lds(compiled.report.shared_bytes)
        waves = [Wave(space, lds) for _ in range(compiled.report.num_warps)]
        for number, wave in enumerate(waves):
            wave.vectors[0] = number * LANES + np.arange(LANES)
            # The code begins by loading the arguments that the hardware may preload.
            pointer = 2 * int(settings["user_sgpr_dispatch_ptr"])
            pointer += 2 * int(settings["user_sgpr_queue_ptr"])
            wave.scalars[pointer : pointer + 2] = divmod(_ARGUMENTS_AT, 1 << 32)[::-1]
            wanted = [settings[f"system_sgpr_workgroup_id_{axis}"] == "1" for axis in "xyz"]
            for at, value in enumerate(itertools.compress(ids, wanted)):
                wave.scalars[int(settings["user_sgpr_count"]) + at] = value
        _run_workgroup(waves[:: -1 if turn % 2 else 1], program, lds)


def _run_workgroup(waves, program, lds):
    states, idle_rounds = dict.fromkeys(waves), 0
    while states:
        before = lds.atomics, dict(states)
        for wave in [wave for wave, state in states.items() if state != "s_barrier"]:
            states[wave] = _run_wave(wave, program)
            if states[wave] == "s_endpgm":
                del states[wave]
        idle_rounds = idle_rounds + 1 if before == (lds.atomics, states) else 0
        if set(states.values()) == {"s_barrier"}:
            states = dict.fromkeys(states)
        if idle_rounds > 1:
            raise Violation(f"the workgroup hangs at {sorted(set(states.values()))}")


def _run_wave(wave, program):
    """Up to an instruction that lets another wave run, whose name is the result."""
    polled = None
    while True:
        op = wave.op = program[wave.next]
        wave.next += 1
        wave.clock += 1
        if op.name == "s_barrier":
            wave.release()
        if op.name in ("s_barrier", "s_sleep", "s_endpgm"):
            return op.name
        op.run = op.run or memory.meaning(op) or scalar.meaning(op) or vector.meaning(op)
        op.run(wave, op)
        if "_atomic_" in op.name or op.name == "buffer_inv":  # It may be polling a flag.
            return op.name
        if op.name.startswith("global_load") and "sc0" in op.flags:
            # LLVM turns an atomic that adds 0 into such a load. It polls if nothing has changed.
            before, polled = polled, (wave.next, list(wave.scalars), wave.vectors.tobytes())
            if before == polled:
                return op.name
