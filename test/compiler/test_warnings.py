"""What costs speed, or is ignored, gives a warning that says what to change."""

import warnings

import pytest
import tlx
import triton
import triton.language as tl

from compiler.marked_lines import warned


@triton.jit
def split(out, DEFAULT: tl.constexpr, WORKER: tl.constexpr):
    with tlx.async_tasks():  # <- here
        with tlx.async_task("default", registers=DEFAULT):
            tl.store(out, 0)
        with tlx.async_task(num_warps=4, replicate=2, registers=WORKER):
            tl.store(out + 1, 1)


def test_a_split_that_cannot_be_met():
    compiled = warned(split, "split is dropped.* ask for 16 fewer", tl.int32, None, 248)
    assert "setmaxnreg" not in compiled.ir["ptx"]
    assert {task.registers for task in compiled.report.tasks} == {None}


def test_a_split_that_can_be_met_is_silent():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        compiled = tlx.compile(split, tl.int32, None, 232)
    assert [task.registers for task in compiled.report.tasks] == [40, 232, 232]
    assert "USETMAXREG" in compiled.ir["sass"]


@triton.jit
def starved(out):  # <- here
    tiles = tlx.local_alloc((64, 64), tl.float16, 2)
    with tlx.async_tasks():
        with tlx.async_task("default"):
            pass
        with tlx.async_task(num_warps=4, registers=24):
            tl.store(out, tl.sum(tlx.async_dot_wait(0, tlx.async_dot(tiles[0], tiles[1]))))


def test_ptxas_drops_the_split():
    compiled = warned(starved, "ptxas dropped the register split .*num_regs", tl.float32)
    assert "USETMAXREG" not in compiled.ir["sass"]


@triton.jit
def crowded(x, n):  # <- here
    with tlx.async_tasks():
        with tlx.async_task("default"):
            pass
        with tlx.async_task(num_warps=4, registers=40):
            at = tl.arange(0, 8192)
            total = tl.zeros((8192,), tl.float32)
            for i in range(n):
                total = total * total + tl.load(x + i)
                total += at
            tl.store(x + at, total)


def test_spills():
    compiled = warned(crowded, r"ptxas spills \d+ bytes .*num_regs", tl.float32, 5)
    assert compiled.report.spill_bytes > 0
    assert "STL" in compiled.ir["sass"]


@triton.jit
def impatient(out, n, PRINT: tl.constexpr):  # <- here
    tiles = tlx.local_alloc((64, 64), tl.float16, 2)
    acc = tl.zeros((64, 64), tl.float32)
    for _ in range(n):
        acc = tlx.async_dot(tiles[0], tiles[1], acc)
        if PRINT:
            tl.device_print("n", n)
        else:
            acc *= 0.5
    at = tl.arange(0, 64)
    tl.store(out + at[:, None] * 64 + at[None, :], tlx.async_dot_wait(0, acc))


@pytest.mark.parametrize(
    ("prints", "pattern"), [(False, "adding a wait"), (True, r"other work \(\w[^')]*\); until")]
)
def test_serialized_dots(prints, pattern):
    compiled = warned(impatient, f"ptxas serialized .*{pattern}", tl.float32, 5, prints)
    assert any("serialized" in warning for warning in compiled.report.warnings)


@triton.jit
def ignored(source, WHAT: tl.constexpr):
    tiles, done = tlx.local_alloc((64, 64), tl.float16, 1), tlx.alloc_barriers(1)
    if WHAT == "mBarriers":
        tlx.async_dot_wait(0, tlx.async_dot(tiles, tiles, mBarriers=[done]))  # <- here
    if WHAT == "other":
        row = tlx.local_alloc((128,), tl.float32, 1)
        tlx.async_load(source + tl.arange(0, 128), row, mask=False, other=1.0)  # <- here
    with tlx.async_tasks():
        with tlx.async_task("default"):
            pass
        if WHAT == "regs":
            with tlx.async_task(num_warps=4, regs=24):  # <- here
                pass


@pytest.mark.parametrize(
    ("what", "pattern"),
    [("mBarriers", "signals mBarriers only"), ("other", "through registers"), ("regs", "regs")],
)
def test_ignored_arguments(what, pattern):
    warned(ignored, pattern, tl.float32, what)
