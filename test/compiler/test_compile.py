"""`tlx.compile`: its arguments, stages and report."""

import pytest
import tlx
import torch
import triton
import triton.language as tl

from compiler.marked_lines import descriptor, mark_of


@triton.jit
def kernel(desc, out, n, STAGES: tl.constexpr, DTYPE: tl.constexpr = tl.float32):
    ring = tlx.pipe(STAGES, desc, consumers=2)  # <- ring
    sums = tlx.local_alloc((64,), DTYPE, 2)  # <- sums
    with tlx.async_tasks():
        with tlx.async_task("default"):  # <- producer
            for i in range(n):
                ring.load(i, (desc, [i * 64, 0]))
        with tlx.async_task(num_warps=4, replicate=2, registers=232):  # <- consumer
            for i in range(n):
                total = tl.sum(tlx.local_load(ring.wait(i)).to(DTYPE), 1)
                ring.release(i)
                tlx.local_store(sums[tlx.async_task_replica_id()], total)
    tl.store(out + tl.arange(0, 64), tlx.local_load(sums[0]))


def test_stages():
    compiled = tlx.compile(kernel, descriptor(64, 64), torch.float32, 5, 3)
    expected = {
        "ttir": "tt.call @tlx_marker",
        "tlx": "tlx.task warps 4 from 8 registers 232",
        "tlx-planned": "tlx.storage",
        "ttgir": "ttg.warp_specialize",
        "llir": "define ptx_kernel",
        "ptx": "cp.async.bulk.tensor.2d",
        "sass": "UTMALDG",
    }
    assert list(compiled.ir) == list(expected)
    for stage, text in expected.items():
        assert text in compiled.ir[stage]
    assert "tlx.storage" not in compiled.ir["tlx"]
    assert compiled.binary.startswith(b"\x7fELF")
    with pytest.raises(KeyError, match="no stage 'amdgcn', only ttir, tlx"):
        compiled.ir["amdgcn"]


def test_report():
    report = tlx.compile(kernel, descriptor(64, 64), tl.float32, 5, STAGES=3).report
    assert (report.name, report.target, report.num_warps) == ("kernel", "sm90", 12)
    assert (report.registers, report.spill_bytes, report.warnings) == (168, 0, ())
    buffers = {b.name: (b.nbytes, mark_of(b.where.file, b.where.line)) for b in report.buffers}
    assert buffers == {
        "ring.tile": (3 * 8192, "ring"),
        "ring.full": (24, "ring"),
        "ring.empty": (24, "ring"),
        "sums": (512, "sums"),
    }
    assert 3 * 8192 + 560 <= report.shared_bytes < 4 * 8192
    tasks = [(t.start_warp, t.registers, mark_of(t.where.file, t.where.line)) for t in report.tasks]
    assert tasks == [(0, 40, "producer"), (4, 232, "consumer"), (8, 232, "consumer")]
    assert all(word in str(report) for word in ("ring.tile", "24,576", "8-11", "232"))


def test_arguments_may_be_keywords_and_dtypes_constexprs():
    report = tlx.compile(
        kernel, descriptor(64, 64), out=torch.float16, n=5, STAGES=2, DTYPE=tl.float16
    ).report
    assert report.buffers[-1].dtype == "f16"


def test_an_autotuned_kernel_takes_its_first_config():
    configs = [triton.Config({"STAGES": n}, ctas_per_cga=(2, 1, 1)) for n in (4, 2)]
    tuned = triton.autotune(configs, key=["n"])(kernel)
    args = descriptor(64, 64), tl.float32, 5
    compiled = tlx.compile(tuned, *args)
    assert compiled.report.buffers[0].num == 4
    assert ".reqnctapercluster 2, 1, 1" in compiled.ir["ptx"]
    assert tlx.compile(tuned, *args, STAGES=3).report.buffers[0].num == 3


@triton.jit
def plain(out):
    tl.store(out, 1)


def test_a_kernel_without_tlx():
    compiled = tlx.compile(plain, torch.zeros(1))
    assert list(compiled.ir) == ["ttir", "ttgir", "llir", "ptx", "sass"]
    assert compiled.report.registers > 0 and not compiled.report.buffers


@pytest.mark.parametrize(
    ("call", "error", "pattern"),
    [
        (lambda: tlx.compile(print), TypeError, "takes a @triton.jit function"),
        (lambda: tlx.compile(plain), TypeError, "do not fit plain: .*'out'"),
        (lambda: tlx.compile(plain, tl.int32, warps=2), TypeError, "do not fit plain: .*warps"),
        (lambda: tlx.compile(plain, tl.int32, target="h100"), ValueError, "supports sm90"),
        (lambda: tlx.compile(plain, tl.int32, ctas_per_cga=2), ValueError, "three positive"),
    ],
)
def test_bad_calls(call, error, pattern):
    with pytest.raises(error, match=pattern):
        call()


@pytest.mark.parametrize(("stores", "warps"), [(False, 4), (True, 8)])
def test_workers_are_launched_only_if_a_region_is_left(stores, warps):
    @triton.jit
    def kernel(out, rounds, STORES: tl.constexpr):
        for _ in range(rounds):
            with tlx.async_tasks():
                with tlx.async_task("default"):
                    pass
                with tlx.async_task(num_warps=4):
                    if STORES:
                        tl.store(out, 1)

    compiled = tlx.compile(kernel, tl.int32, 2, stores)
    assert compiled.report.num_warps == warps
    assert f".reqntid {32 * warps}" in compiled.ir["ptx"]
