"""The simulator catches a wait or barrier that is dropped from an AMD tutorial."""

import runpy

import amd_cases as amd
import pytest
import tlx
import torch
import triton
import triton.language as tl
from conformance.launches import AMD_TUTORIALS

WAIT = "        tlx.async_load_wait_group(STAGES - 2)"
LOAD_STAGE = '        with tlx.warp_pipeline_stage("load"'
MUTANTS = {
    "no wait": ("21", "gfx950", [(WAIT, "")]),
    "lax wait": ("21", "gfx950", [("STAGES - 2)", "STAGES - 1)")]),
    "no commit": ("21", "gfx950", [("    tlx.async_load_commit_group()", "")]),
    "no wait between stages": ("22", "gfx950", [(WAIT, "")]),
    # Both of these would be right if the waves were not staggered.
    "wait just before the read": (
        "22",
        "gfx950",
        [(WAIT, ""), (LOAD_STAGE, f"{WAIT}\n{LOAD_STAGE}")],
    ),
    "read just before the refill": (
        "22",
        "gfx950",
        [("dot(a_tile,", "dot(tlx.local_load(a_tiles[step % STAGES]),")],
    ),
    "no wait for keys": ("23", "gfx950", [("tlx.async_load_wait_group(1)", "")]),
    "commit before the copy lands": ("24", "gfx950", [("await_copies(1)", "await_copies(2)")]),
    "no full barrier": ("24", "gfx942", [("ring.wait(", "ring.buffers(")]),
    "no empty barrier": ("24", "gfx942", [("ring.acquire(", "ring.buffers(")]),
    "no release": ("24", "gfx942", [("ring.release(step)", "")]),
}


@pytest.mark.parametrize("name", MUTANTS)
def test_mutant_is_caught(name, tmp_path):
    number, target, edits = MUTANTS[name]
    source = next(path for path in AMD_TUTORIALS if path.name.startswith(number)).read_text()
    for old, new in edits:
        assert old in source
        source = source.replace(old, new)
    (tmp_path / "mutant.py").write_text(source)
    check = runpy.run_path(str(tmp_path / "mutant.py"))["check"]
    expected = tlx.DeadlockError if name == "no release" else tlx.RaceError
    with tlx.simulate(target), pytest.raises(expected, match=r"mutant\.py") as caught:
        check("cpu")
    assert ("one stage behind" in str(caught.value)) == ("just before" in name)


def test_store_in_the_stage_before_its_read():
    with tlx.simulate("gfx942"), pytest.raises(tlx.RaceError, match="one stage behind"):
        amd.warp_pipeline_through_registers("cpu", lag=True)


@triton.jit
def offsets_kernel(x, shift, RUN: tl.constexpr):
    at = tl.arange(0, 64)
    tl.store(x + at, tlx.buffer_load(x + 64, at + shift, contiguity=RUN))


@pytest.mark.parametrize(("shift", "run", "message"), [(-64, 1, "out of bounds"), (2, 4, "runs")])
def test_offsets_that_hardware_would_misread(shift, run, message):
    with tlx.simulate("gfx942"), pytest.raises(tlx.KernelError, match=message):
        offsets_kernel[(1,)](torch.zeros(256), shift, run)
