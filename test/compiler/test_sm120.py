"""The code for sm120, and `TLX_RUN_AS`, with which Hopper runs it."""

import os
import subprocess
import sys

import pytest
import tlx
import triton
import triton.language as tl
from support import ROOT

from compiler.marked_lines import descriptor, refused, warned


@triton.jit
def square(x, out, TARGETS: tl.constexpr = (), K: tl.constexpr = 64):
    tile, landed = tlx.local_alloc((64, 64), tl.float16, 1)[0], tlx.alloc_barriers(1)[0]
    tlx.barrier_expect_bytes(landed, 64 * 64 * 2)
    tlx.async_descriptor_load(x, tile, [0, 0], landed, multicast_targets=TARGETS)  # <- here
    tlx.barrier_wait(landed, 0)
    left = tlx.local_slice(tile, [0, 0], [64, K])
    product = tlx.async_dot(left, tlx.local_trans(left))  # <- here
    tl.store(out, tl.sum(tlx.async_dot_wait(0, product)))


def test_dots_are_mma_sync_and_copies_call_no_routine():
    sass = tlx.compile(square, descriptor(64, 64), tl.float32, target="sm120").ir["sass"]
    assert "HMMA" in sass and "UTMALDG" in sass and "CALL" not in sass


def test_multicast_warns(monkeypatch):
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    arguments = descriptor(64, 64), tl.float32, (tl.constexpr(0),)
    warned(square, "slow routine", *arguments, target="sm120", ctas_per_cga=(2, 1, 1))


def test_a_dot_that_is_too_shallow_is_refused_at_its_line():
    refused(square, "multiple of 16", descriptor(64, 64), tl.float32, K=8, target="sm120")


def under_run_as(name, script):
    paths = os.pathsep.join([str(ROOT / "test"), *sys.path])
    env = {**os.environ, "TLX_RUN_AS": name, "PYTHONPATH": paths}
    return subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)


@pytest.mark.sweep
def test_hopper_gets_this_lowering():
    script = (
        "from compiler.test_sm120 import *\n"
        "compiled = tlx.compile(square, descriptor(64, 64), tl.float32, target='sm90')\n"
        "print(compiled.report.shared_limit, compiled.ir['ptx'])"
    )
    printed = under_run_as("sm120", script).stdout
    assert printed.startswith("101376 ") and ".target sm_90a" in printed
    assert "mma.sync" in printed and "wgmma" not in printed and ".2d.shared::cta.global" in printed


def test_other_targets_cannot_run_elsewhere():
    assert "TLX_RUN_AS is 'sm100'; it must be sm120" in under_run_as("sm100", "import tlx").stderr
