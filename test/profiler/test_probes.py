"""Scopes, and kernels compiled with probes."""

import re
import runpy

import pytest
import tlx
import torch
import triton
import triton.language as tl
import triton.profiler.language as proton
from support import ROOT
from tlx.compiler import probes
from tlx.ops._attention.op import launch_forward
from tlx.ops._gemm.dense.op import launch_matmul
from tlx.profiler.kernels import Kernel
from tlx.profiler.recording import Probed
from triton.tools.tensor_descriptor import TensorDescriptor

from profiler import profiled_kernels

TUTORIALS = ROOT / "tutorials"


def probed(compile):
    """The activities of each task, and the compiled kernel."""
    with probes.inserted(4, 2048):
        compiled = compile()
    tasks = Kernel(Probed("", {}, compiled.kernel.metadata.tlx)).tasks
    return [{site.activity for site in task.sites} for task in tasks], compiled


@triton.jit
def summing(source, out, n, SCOPED: tl.constexpr):
    total = tl.zeros((32, 32), tl.float32)
    square = source + tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
    for i in range(n):
        if SCOPED:
            with tlx.scope("step"):
                total += tl.dot(tl.load(square + i * 1024), tl.load(square - i * 1024))
        else:
            total += tl.dot(tl.load(square + i * 1024), tl.load(square - i * 1024))
    tl.store(out, tl.sum(total))


def compile_summing(scoped, target="sm90"):
    return tlx.compile(summing, tl.float16, tl.float32, 5, scoped, target=target)


def test_a_scope_costs_nothing_unless_profiled():
    with_scope, without = (compile_summing(scoped) for scoped in (True, False))
    assert "tlx" not in with_scope.ir  # It is still an ordinary Triton kernel.
    assert with_scope.ir["sass"] == without.ir["sass"]

    activities, compiled = probed(lambda: compile_summing(True))
    assert activities == [{"is in scope step"}]
    assert "cp.async" in compiled.ir["ptx"]  # Triton still pipelines the loop.


def test_amd_gets_no_probes():
    with probes.inserted(4, 2048):
        assert "tlx" not in compile_summing(True, "gfx942").ir


def test_scopes_run_in_the_simulator():
    with tlx.simulate():
        profiled_kernels.decode(2, 1, tiles=3, ctas=1, launches=1, device="cpu")
        profiled_kernels.winding(2, device="cpu")


def test_scopes_under_all_control_flow():
    (activities,), _ = probed(lambda: tlx.compile(profiled_kernels.winding_kernel, tl.int32, 9, 2))
    assert activities == {f"is in scope {n}" for n in ("outer", "even", "callee", "s0", "s1")}


@triton.jit
def scoped(NAME: tl.constexpr):
    with tlx.scope(NAME):
        pass


@triton.jit
def returning(NAME: tl.constexpr):
    with tlx.scope(NAME):
        return


@triton.jit
def bound(NAME: tl.constexpr):
    with tlx.scope(NAME) as _:
        pass


@pytest.mark.parametrize("simulated", [False, True])
@pytest.mark.parametrize(
    ("kernel", "name", "message"),
    [
        (scoped, 3, "tlx.scope: name must be a string"),
        (scoped, "a\nb", "printable characters"),
        (returning, "a", "a scope cannot `return`"),
        (bound, "a", "takes no `as`"),
    ],
)
def test_a_bad_scope_is_refused_at_its_line(kernel, name, message, simulated):
    with pytest.raises(tlx.CompileError, match=message) as caught:
        if simulated:
            with tlx.simulate():
                kernel[(1,)](name)
        else:
            tlx.compile(kernel, name)
    assert caught.value.where.text.startswith("with tlx.scope")


@triton.jit
def add(a, b):
    with tlx.scope("inside"):
        total = a + b
    return total


@triton.jit
def reducing(data):
    with proton.scope("from Proton"):
        tl.store(data, tl.reduce(tl.load(data + tl.arange(0, 128)), 0, add))


def test_protons_scopes_count_and_those_in_reductions_cannot(monkeypatch):
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    with pytest.warns(tlx.KernelWarning, match="cannot time a scope"):
        (activities,), _ = probed(lambda: tlx.compile(reducing, tl.float32))
    assert "is in scope from Proton" in activities


def test_the_setting_is_in_the_cache_key():
    keys = {tlx.compile(scoped, "a").kernel.hash}
    for ctas, events in ((1, 2), (2, 1), (2, 1)):
        with probes.inserted(ctas, events):
            keys.add(tlx.compile(scoped, "a").kernel.hash)
    assert len(keys | {tlx.compile(scoped, "a").kernel.hash}) == 3


def half(*shape):
    return torch.empty(shape, dtype=torch.float16)


def test_arrays_of_one_function_are_told_apart():
    kernel = runpy.run_path(str(TUTORIALS / "04_flash_attention.py"))["attention_kernel"]
    q, k = (TensorDescriptor.from_tensor(half(1, 256, 128), [1, rows, 128]) for rows in (64, 128))
    (_, producer, *_), compiled = probed(lambda: tlx.compile(kernel, q, k, k, q, 1.0, 256, 2))
    assert producer == {"waits on keys.empty", "waits on values.empty", "starts copies"}
    assert not compiled.report.warnings


def test_probes_neither_spill_nor_serialize_attention():
    q = half(1, 2, 512, 128)
    with probes.inserted(4, 2048):  # As under `tlx profile`, which plans with them too.
        (launch,) = launch_forward.plan(q, q, q, q, None, 1.0, None, 0, target="sm90").launches
    (_, consumer, *_), compiled = probed(launch.compile)
    assert {"waits on keys.full", "waits on named barrier 9", "waits for dots"} <= consumer
    assert not compiled.report.warnings


@pytest.mark.parametrize("target", ["sm90", "sm100"])
def test_matmul_in_clusters(target):
    (launch,) = launch_matmul.plan(*half(2, 4096, 4096), None, None, False, target=target).launches
    assert launch.options["ctas_per_cga"] == (2, 1, 1)
    (outside, *tasks), compiled = probed(launch.compile)
    early = {"waits on the previous launch"} if launch.options.get("launch_pdl") else set()
    assert outside == {"waits on the cluster barrier", *early}
    assert {"starts dots", "starts copies"} <= set().union(*tasks)
    assert not compiled.report.warnings
    assert re.search(r"tlx_profile\[\d+\]", compiled.ir["ptx"])


def test_waits_for_other_ctas_and_launches_are_timed():
    @triton.jit
    def kernel(ready):
        tlx.gdc_wait()
        tlx.flag_wait(ready + tl.program_id(0))

    activities, _ = probed(lambda: tlx.compile(kernel, tl.int32))
    assert activities == [{"waits on the previous launch", "waits on a flag in `ready`"}]


def test_a_wait_knows_that_async_loads_signal_it():
    @triton.jit
    def kernel(x):
        ring = tlx.pipe(1, ((512,), tl.float32))
        ring.load(0, x + tl.arange(0, 512))
        ring.wait(0)

    _, compiled = probed(lambda: tlx.compile(kernel, tl.float32))
    (task,) = Kernel(Probed("", {}, compiled.kernel.metadata.tlx)).tasks
    assert [site.op for site in task.sites if site.signals] == ["async_load"]
    assert (0, "async_load") in task.sites[-1].signallers


@triton.jit
def new_pipe():
    return tlx.pipe(1, ((32,), tl.float32))


@triton.jit
def two_pipes():
    return new_pipe(), new_pipe()


def test_a_pipe_from_a_jit_function_has_its_variables_name():
    @triton.jit
    def kernel():
        keys = new_pipe()
        first, second = two_pipes()  # Nothing tells which is which, so they are numbered.
        keys.acquire(0)
        first.acquire(0)
        second.acquire(0)

    activities, _ = probed(lambda: tlx.compile(kernel))
    assert activities == [{f"waits on {n}[0]" for n in ("keys.empty", "empty#1", "empty#2")}]
