"""Runs one generated file in the simulator and on the GPU, and compares their memory.

The simulator runs a few CTAs. The GPU runs thousands, of which CTA i starts from the arena of the
simulator's CTA i mod that few, and must end with the same bytes. With no such GPU, AMD's emulator
runs the machine code of one.
"""

from __future__ import annotations

import contextlib
import functools
import math
import os
import re
import runpy
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import tlx
import torch
from compiler.amd.emulator import Violation, run_machine_code
from support.cases import installed_gpu
from support.tiles import set_allocator
from tlx.targets import TARGETS
from triton.tools.tensor_descriptor import TensorDescriptor

from fuzz.arena import DTYPES, LIMIT
from fuzz.outcome import AGREED, FAILED, REFUSED, Outcome
from fuzz.storage import HOST_DESCRIPTORS

CTAS = 4224  # 32 for each of an H100's multiprocessors.
MAX_BYTES = 1 << 30
LAUNCHES = 4
HANG_SECONDS = 4.0

_NOBODY = (0, 0, "int8", False, "")
_PTXAS_FAULTS = ("ptxas overwrites", "ptxas loses")
_LEAK = re.compile(r"MLIR|bug in TLX|Error\(|[#!']t(t|tg|tng|lx)\.")


class _File:
    """A generated file, loaded."""

    def __init__(self, path: str) -> None:
        names = runpy.run_path(path)
        self.kernel, self.options = names["kernel"], names["OPTIONS"]
        self.target = TARGETS[names["TARGET"]]
        self.environment, self.parts = names["ENVIRONMENT"], names["ARENA"]
        self.descriptors, self.reference = names["DESCRIPTORS"], names.get("reference")
        cluster = self.options.get("ctas_per_cga", (1,))
        few, self.axis = max(2, *cluster), cluster.index(max(cluster))
        self.start = torch.zeros(few, names["BYTES"].value, dtype=torch.int8)
        rng = np.random.RandomState(0)  # Its stream is frozen.
        for start, end, dtype, random, _ in self.parts:
            part = self.start[:, start:end].view(getattr(torch, dtype))
            if random:
                part.copy_(torch.from_numpy(rng.randint(-LIMIT, LIMIT + 1, part.shape)).float())

    def arguments(self, memory: torch.Tensor) -> list[Any]:
        """Mostly of the same kinds, because Triton 3.6 builds a launcher for each signature."""
        spare = len(HOST_DESCRIPTORS) * self.target.has("tma") - len(self.descriptors)
        unused = [("int32", (8, 16))] * spare
        descriptors = [
            TensorDescriptor.from_tensor(
                memory.view(getattr(torch, dtype)).view(-1, *block[1:]), list(block)
            )
            for dtype, block in [*self.descriptors, *unused]
        ]
        passed = [tuple(descriptors)] if "host_tiles" in self.kernel.arg_names else descriptors
        return [*(memory.view(getattr(torch, dtype.torch)) for dtype in DTYPES), *passed, 0]

    def launch(self, memory: torch.Tensor, compile_only: bool = False) -> None:
        set_allocator(memory.device)
        grid = (1,) * self.axis + (len(memory),)
        self.kernel.run(*self.arguments(memory), grid=grid, warmup=compile_only, **self.options)

    def simulate(self, schedule: int) -> torch.Tensor:
        memory = self.start.clone()
        with tlx.simulate(self.target.name, seed=schedule):
            self.launch(memory)
        return memory

    def compile(self, gpu: bool) -> None:
        if gpu:
            self.launch(self.start.cuda(), compile_only=True)
        else:
            arguments, name = self.arguments(self.start), self.target.name
            self.compiled = tlx.compile(self.kernel, *arguments, target=name, **self.options)

    def emulate(self) -> torch.Tensor:
        memory = self.start[:1].clone()
        given = dict(zip(self.kernel.arg_names, self.arguments(memory), strict=True))
        run_machine_code(self.compiled, (1,), given)
        return memory

    def matches_reference(self, arena: torch.Tensor) -> bool:
        def tile(dtype: str, start: int, shape: tuple[int, ...]) -> torch.Tensor:
            elements = arena.view(getattr(torch, dtype))[start : start + math.prod(shape)]
            return elements.double().reshape(shape)

        return all(torch.equal(actual, expected) for actual, expected in self.reference(tile))

    def difference(self, symptom: str, actual: torch.Tensor, expected: torch.Tensor) -> Outcome:
        """Describes the first wrong element."""
        wrong = (actual.view(-1, *expected.shape) != expected).flatten(0, 1).any(1)
        cta = int(wrong.nonzero()[0])
        got, wanted = actual[cta].cpu(), expected[cta % len(expected)].cpu()
        byte = int((got != wanted).nonzero()[0])
        *_, name, _, owner = max(part for part in self.parts or [_NOBODY] if part[0] <= byte)
        dtype = getattr(torch, name)
        at = byte // dtype.itemsize
        detail = (
            f"{int(wrong.sum())} of {len(wrong)} CTAs; {name} element {at} of CTA {cta} is "
            f"{got.view(dtype)[at].item()}, not {wanted.view(dtype)[at].item()}"
        )
        return Outcome(FAILED, symptom, detail, owner)


@functools.cache
def _pool() -> torch.Tensor:
    return torch.empty(MAX_BYTES, dtype=torch.int8, device="cuda")


def _on_gpu(file: _File, expected: torch.Tensor) -> Outcome:
    few, nbytes = expected.shape
    start, expected = file.start.cuda(), expected.cuda()
    copies = min(CTAS, MAX_BYTES // nbytes) // few
    memory = _pool()[: copies * few * nbytes].view(copies, few, nbytes)
    for _ in range(LAUNCHES):
        memory.view(torch.int64).copy_(start.view(torch.int64))
        file.launch(memory.flatten(0, 1))
        ended, deadline = torch.cuda.Event(), time.monotonic() + HANG_SECONDS
        ended.record()
        while not ended.query():
            if time.monotonic() > deadline:
                return Outcome(FAILED, "hang on the GPU", fatal=True)
            time.sleep(0.0005)
        if (memory.view(torch.int64) != expected.view(torch.int64)).any():
            return file.difference("wrong values", memory.flatten(0, 1), expected)
    return Outcome(AGREED)


def _attempt(step: Callable[[], Any]) -> Any:
    """What `step` gives, or the exception that it raises."""
    try:
        return step()
    except Exception as error:
        return error


def _failure(where: str, error: Exception) -> Outcome:
    if isinstance(error, tlx.Error):
        return Outcome(FAILED, f"{where}: {error.code}", str(error))
    if isinstance(error, Violation):
        return Outcome(FAILED, f"{where}: {str(error).rpartition(': ')[2]}", str(error))
    detail = "".join(traceback.format_exception(error, limit=-3))
    return Outcome(FAILED, f"{where}: {type(error).__name__}", detail)


def _judge(file: _File, gpu: bool, seconds: dict[str, float]) -> Outcome:
    @contextlib.contextmanager
    def timed(step: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        seconds[step] = seconds.get(step, 0) + time.monotonic() - start

    with timed("simulate"):
        expected = _attempt(lambda: file.simulate(0))
    with timed("compile"):
        refusal = _attempt(lambda: file.compile(gpu))
    if isinstance(refusal, tlx.ResourceError):
        return Outcome(REFUSED, "resources", str(refusal))
    if isinstance(refusal, tlx.CompileError) and refusal.reason.startswith(_PTXAS_FAULTS):
        return Outcome(REFUSED, "a known fault of ptxas", str(refusal))
    if isinstance(refusal, tlx.CompileError) and file.reference:
        if not refusal.line or _LEAK.search(refusal.reason):
            return Outcome(FAILED, "unreadable refusal", str(refusal))
        if isinstance(expected, tlx.Error):
            return Outcome(REFUSED, refusal.code, str(refusal))
        if refusal.code == "compile.lowering":  # The simulator has no layouts.
            return Outcome(REFUSED, f"{refusal.code}, by the compiler alone", str(refusal))
    if refusal:
        return _failure("compiler", refusal)
    if isinstance(expected, Exception):
        return _failure("simulator", expected)
    if file.reference and not all(map(file.matches_reference, expected)):
        return Outcome(FAILED, "the simulator differs from PyTorch")

    if gpu:
        with timed("run"):
            result = _attempt(lambda: _on_gpu(file, expected))
        if isinstance(result, Exception):
            result = _failure("GPU", result)
            result.fatal = True
        return result
    if file.target.has("mfma"):
        with timed("emulate"):
            again, expected = _attempt(file.emulate), expected[:1]
        where, symptom = "emulator", "the emulator differs"
    else:
        with timed("simulate"):
            again = _attempt(lambda: file.simulate(1))
        where, symptom = "simulator", "schedules differ"
    if isinstance(again, Exception):
        return _failure(where, again)
    return (
        Outcome(AGREED)
        if torch.equal(again, expected)
        else file.difference(symptom, again, expected)
    )


def check(path: str, gpu: bool) -> Outcome:
    """Without its GPU, the file is compiled, and then emulated or simulated under two schedules."""
    file, seconds = _File(path), {}
    gpu = gpu and installed_gpu() == file.target.name
    with mock.patch.dict(os.environ, file.environment), warnings.catch_warnings(record=True) as log:
        warnings.simplefilter("always")
        outcome = _judge(file, gpu, seconds)
    outcome.seconds = seconds
    outcome.warnings = sorted({w.message.code for w in log if w.category is tlx.KernelWarning})
    return outcome


def main(path: str) -> None:
    outcome = check(path, torch.cuda.is_available())
    print(outcome, flush=True)
    os._exit(outcome.status == FAILED)  # An ordinary exit would wait for a kernel that hangs.
