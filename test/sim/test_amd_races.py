"""Each wait or barrier that is dropped from an AMD tutorial or operator is caught, or harmless."""

import re

import pytest
import tlx
import torch
import triton
import triton.language as tl
from compiler.amd import shipped
from compiler.amd.emulator import emulated
from compiler.amd.shipped import SOURCES
from language.amd import test_primitives as amd
from tlx.targets import having

# Each way to weaken a kernel, and whether it concerns gfx942, which has no direct copies.
STATEMENT = r"(?<=    )(?:{})\([^\n#]*\)"
WEAKENINGS = [
    (STATEMENT.format(r"tlx.async_load_\w+_group|await_\w+"), "pass", False),
    (r"(?<=  tlx.async_load_wait_group\()(?=\w)|(?<=  await_copies\()", "1 + ", False),
    (STATEMENT.format("ring.commit|ring.release"), "pass", True),
    (r"ring\.(acquire|wait)\(", "ring.buffers(", True),
]
# A last wait is for copies whose lanes are all masked, and which the compiler awaits if it must.
# In tutorial 24 the last group is empty.
LAST_WAIT = r"use this LDS as scratch|still write zeros to LDS|await_copies\(1 \+ 0"
MUTANTS, HARMLESS = {}, []
for name, source in SOURCES.items():
    for pattern, weaker, anywhere in WEAKENINGS:
        for found in re.finditer(pattern, source):
            for target in sorted(having("mfma" if anywhere else "buffer_load_to_lds")):
                line = source.count("\n", 0, found.start()) + 1
                mutant = source[: found.start()] + weaker + source[found.end() :]
                key = f"{name}-{target}-{line}-{weaker.strip()}"
                MUTANTS[key] = name, target, mutant
                if re.search(LAST_WAIT, "".join(mutant.splitlines()[line - 3 : line : 2])):
                    HARMLESS.append(key)


def run_mutant(name, target, source, folder, monkeypatch, runner=tlx.simulate):
    (folder / "mutant.py").write_text(source)
    with runner(target):
        shipped.check(name, monkeypatch, folder / "mutant.py")


def test_every_sync_has_a_mutant():
    sync = r"^[^#\n`]*(tlx\.(async_load_\w+|\w*barrier_\w+)|tl\.debug_barrier|ring\.\w+)\("
    for name, source in SOURCES.items():
        mutated = {int(key.split("-")[2]) for key in MUTANTS if key.startswith(name)}
        for found in re.finditer(sync, source, re.MULTILINE):
            assert source.count("\n", 0, found.end()) + 1 in mutated, found[0]


@pytest.mark.parametrize("key", [key for key in MUTANTS if key not in HARMLESS])
def test_mutant_is_caught(key, tmp_path, monkeypatch):
    with pytest.raises((tlx.RaceError, tlx.DeadlockError), match=r"mutant\.py"):
        run_mutant(*MUTANTS[key], tmp_path, monkeypatch)


@pytest.mark.parametrize("key", HARMLESS)
@pytest.mark.sweep
def test_mutant_is_harmless(key, tmp_path, monkeypatch):
    run_mutant(*MUTANTS[key], tmp_path, monkeypatch, emulated)


WAIT = "        tlx.async_load_wait_group(STAGES - 2)"
LOAD_STAGE = '        with tlx.warp_pipeline_stage("load"'


@pytest.mark.parametrize(
    "edits",
    [
        [(WAIT, ""), (LOAD_STAGE, f"{WAIT}\n{LOAD_STAGE}")],
        [("dot(a_tile,", "dot(tlx.local_load(a_tiles[step % STAGES]),")],
    ],
    ids=["wait just before the read", "read just before the refill"],
)
def test_what_is_wrong_only_for_staggered_waves(edits, tmp_path, monkeypatch):
    source = SOURCES["22"]
    for old, new in edits:
        source = source.replace(old, new)
    with pytest.raises(tlx.RaceError, match="one stage behind"):
        run_mutant("22", "gfx950", source, tmp_path, monkeypatch)


def test_store_in_the_stage_before_its_read():
    with tlx.simulate("gfx942"), pytest.raises(tlx.RaceError, match="one stage behind"):
        amd.test_warp_pipeline_through_registers("cpu", lag=True)


@triton.jit
def offsets_kernel(x, shift, RUN: tl.constexpr):
    at = tl.arange(0, 64)
    tl.store(x + at, tlx.buffer_load(x + 64, at + shift, contiguity=RUN))


@pytest.mark.parametrize(("shift", "run", "message"), [(-64, 1, "out of bounds"), (2, 4, "runs")])
def test_offsets_that_hardware_would_misread(shift, run, message):
    with tlx.simulate("gfx942"), pytest.raises(tlx.KernelError, match=message):
        offsets_kernel[(1,)](torch.zeros(256), shift, run)


def test_unaligned_runs_along_a_threads_registers():
    with tlx.simulate("gfx942"), pytest.raises(tlx.KernelError, match="runs"):
        amd.columns_kernel[(1,)](torch.zeros(1024), torch.zeros(512), 1)
