"""`tlx profile` from end to end. Each run is a process, so that no other test gets its probes."""

import json
import math
import re
import subprocess
import sys
import types

import pytest
import tlx
import torch
import triton
import triton.language as tl
from support import ROOT
from support.cases import require_inductor

from profiler import bounded_kernels, profiled_kernels

pytestmark = [pytest.mark.gpu, pytest.mark.targets("sm90"), pytest.mark.usefixtures("device")]

TUTORIALS = ROOT / "tutorials"


@pytest.fixture
def profile(tmp_path):
    def run(*arguments, options="", script=profiled_kernels.__file__, status=0):
        command = [sys.executable, "-m", "tlx", "profile", "--trace", tmp_path / "trace.json"]
        command += ["--picture", tmp_path / "picture.png", *options.split(), script]
        done = subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True)
        print(done.stdout, done.stderr)
        assert done.returncode == status
        assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")
        trace = json.loads((tmp_path / "trace.json").read_text())
        slices = [event for event in trace["traceEvents"] if event["ph"] == "X"]
        check_nesting(slices)
        return types.SimpleNamespace(
            text=" ".join((done.stdout + done.stderr).split()),
            slices=slices,
            kernels={kernel["name"]: kernel for kernel in trace["tlx"]["kernels"]},
        )

    return run


def check_nesting(slices):
    open_ends = {}
    for each in sorted(slices, key=lambda each: (each["ts"], -each["dur"])):
        start, end = round(each["ts"] * 1e3), round((each["ts"] + each["dur"]) * 1e3)
        ends = open_ends.setdefault(each["tid"], [math.inf])
        while ends[-1] <= start and ends[-1] < end:
            ends.pop()
        assert start <= end <= ends[-1], each
        ends.append(end)


def share(task, activity):
    return task["activities"][activity]["cycles"] / task["cycles"]


def counts(task):
    return {name: activity["count"] for name, activity in task["activities"].items()}


def test_a_slow_producer_is_named(profile):
    result = profile("decode", 200, 10)
    assert re.search(
        r"Bottleneck: the default task, .* It is in scope decode for 9\d%\. "
        r"The task at line \d+ waits for it on ring\.full for [89]\d% of its time",
        result.text,
    )
    producer, consumer = result.kernels["decode_kernel"]["tasks"]
    assert share(producer, "waits on ring.empty") < 0.05
    assert counts(consumer) == {"waits on ring.full": 3 * 132 * 64, "is in scope sum": 3 * 132 * 64}


def test_so_is_a_slow_consumer(profile):
    assert re.search(
        r"Bottleneck: the task at line \d+, .* It is in scope sum for 9\d%\. "
        r"The default task waits for it on ring\.empty",
        profile("decode", 10, 200).text,
    )


def test_shares_hold_when_events_are_dropped(profile):
    """The grid has more CTAs than the log has rows, and the region runs three times."""
    result = profile("paced", 3, 10, 20_000, 5, 7, 6, options="--events 25 --ctas 2")
    first, second = result.kernels["paced_kernel"]["tasks"]
    assert share(first, "waits on back[0]") == pytest.approx(0.75, abs=0.01)
    assert share(second, "waits on there[0]") == pytest.approx(0.25, abs=0.01)
    assert counts(first) == {"waits on back[0]": 210 * 30}
    assert "dropped 80 of 180 events" in result.text
    waits = [each for each in result.slices if each["name"] == "wait back[0]"]
    assert len(waits) == 2 * 25
    # A wait takes 60,000 of a step's 80,000 cycles, so the events' times can be checked too.
    assert waits[0]["dur"] / (waits[1]["ts"] - waits[0]["ts"]) == pytest.approx(0.75, abs=0.01)
    assert any(each["name"] == "$x_1$ <b>é\\" for each in result.slices)


def test_named_barriers_are_timed(profile):
    """The hardware lets a warp read the clock while it should be blocked at one."""
    first, second = profile("turns", 4, 20_000, 100).kernels["turns_kernel"]["tasks"]
    assert share(first, "waits on named barrier 10") == pytest.approx(0.75, abs=0.01)
    assert share(second, "waits on named barrier 9") == pytest.approx(0.25, abs=0.01)


@pytest.fixture
def bounded(profile):
    """The report on the one kernel that a function of bounded_kernels.py launches."""

    def run(*arguments):
        (kernel,) = profile(*arguments, script=bounded_kernels.__file__).kernels.values()
        return kernel

    return run


def cycles_each(task, activity):
    return task["activities"][activity]["cycles"] / task["activities"][activity]["count"]


def test_a_dots_time_is_split_between_its_start_and_its_wait(bounded):
    (task,) = bounded("awaited", 0)["tasks"]
    start, wait = cycles_each(task, "starts dots"), cycles_each(task, "waits for dots")
    assert 1 <= (start + wait) / bounded_kernels.DOT_CYCLES <= 1.3
    assert wait >= bounded_kernels.DOT_CYCLES / 16  # Half of the last of its eight instructions.


def test_a_dot_that_has_ended_takes_no_wait(bounded):
    (task,) = bounded("awaited", 2 * bounded_kernels.DOT_CYCLES)["tasks"]
    assert cycles_each(task, "waits for dots") < 30


@pytest.mark.parametrize("ctas", [0, 10], ids=["all SMs", "few SMs"])
def test_busy_tensor_cores_are_named(bounded, ctas):
    kernel, sms = bounded("dots", ctas), bounded_kernels.sms()
    assert kernel["throughput"]["flops"] == (ctas or sms) * 2 * 500 * bounded_kernels.DOT_FLOPS
    assert 0.9 <= kernel["throughput"]["tensor_use"] * sms / (ctas or sms) <= 1
    assert kernel["bottleneck"].startswith("Bottleneck: the tensor cores")


@pytest.mark.parametrize("shape", [(128, 6, 1), (256, 2, 0)], ids=["tma", "tl.load"])
def test_a_producer_at_the_limit_of_memory_is_not_blamed(bounded, shape):
    kernel = bounded("stream", *shape)
    size = 128 * bounded_kernels.sms() * shape[0] * 64 * 4
    assert kernel["throughput"]["bytes_read"] == kernel["throughput"]["distinct_bytes"] == size
    assert 0.7 <= kernel["throughput"]["dram_use"] <= 1
    assert kernel["bottleneck"].startswith("Bottleneck: memory bandwidth")


def test_one_stage_leaves_memory_idle(bounded):
    kernel = bounded("stream", 16, 1, 1)
    assert kernel["throughput"]["dram_use"] < 0.4
    assert "try more bytes in flight" in kernel["bottleneck"]


def test_work_is_counted_exactly(bounded):
    """Each CTA's bulk copies come to more than 2^32 bytes."""
    rates = bounded("counted", 140_000)["throughput"]
    assert rates["flops"] == 2 * (4 + 1) * 2 * 64**3
    assert rates["bytes_read"] == 2 * (3 * 8192 + 140_000 * 32768 + 8192)
    assert rates["bytes_written"] == 16384
    assert rates["distinct_bytes"] == 8192 + 32768 + 16384


def test_scopes_under_all_control_flow(profile):
    """There are more sites than one register has lanes for."""
    (task,) = profile("winding", 40).kernels["winding_kernel"]["tasks"]
    expected = {"outer": 3, "even": 15, "callee": 2} | {f"s{i}": 3 * (i + 1) for i in range(40)}
    assert counts(task) == {f"is in scope {name}": count for name, count in expected.items()}


def test_a_script_with_several_kernels_that_fails(profile):
    result = profile("several", status=1)
    names = {"winding_kernel #1 (MANY=1)", "winding_kernel #2 (MANY=2)", "decode_kernel"}
    assert set(result.kernels) == names
    assert "RuntimeError: the script's own failure" in result.text
    assert "launches of decode_kernel while autotuning" in result.text
    assert "1 launch of decode_kernel in a CUDA graph" in result.text


def test_a_kernel_under_torch_compile(profile):
    require_inductor()
    (kernel,) = profile("compiled").kernels.values()
    assert "waits on ring.full[0]" in kernel["tasks"][1]["activities"]


def test_a_persistent_gemm_in_clusters(profile):
    result = profile("matmul", 4096, 4096, 4096, options="--events 500")
    kernel = result.kernels["matmul_kernel"]
    *_, consumer = kernel["tasks"]
    assert counts(consumer)["waits on operands.full"] == 3 * (32 * 16) * 64  # Tiles, and steps.
    rates = kernel["throughput"]
    assert rates["flops"] == 3 * 2 * 4096**3
    assert rates["distinct_bytes"] == 3 * 3 * 2 * 4096**2
    bound = "tensor cores" if rates["tensor_use"] >= 0.8 else "task at line"
    assert f"Bottleneck: the {bound}" in result.text
    assert "waits on the cluster barrier" in result.text
    assert "Warning" not in result.text
    assert {"dot in flight", "copy in flight", "dropped"} <= {e["cat"] for e in result.slices}


@pytest.mark.parametrize(("head_dim", "causal"), [(128, 0), (64, 1)])
def test_attention_and_its_gradients(profile, head_dim, causal):
    result = profile("attention", head_dim, causal)
    assert {"attention_forward", "attention_backward"} <= set(result.kernels)
    assert "waits on keys.full" in result.text
    assert "serialized" not in result.text


@pytest.mark.parametrize(
    ("number", "activity"),
    [("03", "waits on empty"), ("04", "waits on values.full"), ("08", "starts copies")],
)
def test_tutorials(profile, number, activity):
    text = profile(script=next(TUTORIALS.glob(f"{number}_*.py"))).text
    assert "the result matches PyTorch" in text
    assert activity in text
    assert "Warning" not in text


@triton.jit
def scoped(out):
    with tlx.scope("unprofiled"):
        value = tl.program_id(0)
    tl.store(out + value, value)


def test_a_scope_runs_without_the_profiler(device):
    out = torch.zeros(3, device=device)
    scoped[(3,)](out)
    assert out.tolist() == [0, 1, 2]
