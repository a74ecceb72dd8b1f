"""`tlx profile` with real kernels, and a stand-in for the GPU that plays scripted logs."""

import json
import os
import sys
from xml.etree import ElementTree

import pytest
import tlx
import torch
from tlx import cli
from tlx.compiler import probes
from tlx.host.runtime import cuda
from tlx.host.runtime.launchers import Loaded
from tlx.host.version import TRITON
from tlx.profiler import recording, throughput

from profiler import profiled_kernels
from profiler.scripted_logs import log_of


class Device:
    """Scripts import this as `gpu`."""

    def __init__(self):
        self.capturing, self.launched, self.log = False, 0, b""

    def launcher(self, kernel, *args, play):
        compiled = tlx.compile(kernel, *args).kernel

        def launch(*args):
            self.launched += 1
            self.log = log_of(compiled.metadata.tlx["probes"], args[:3], play)

        start = recording.recorded(launch, Loaded(compiled.src, compiled.metadata))
        own = (args,) if TRITON >= (3, 7) else args
        return lambda *grid: start(*grid, 0, 0, *own)

    def decode(self, tiles=10):
        """Decoding a tile takes 900 cycles of 1000, and summing it 100."""
        steps = range(0, 1000 * tiles, 1000)
        producer = [e for t in steps for e in [(0, t, t + 20, 16), (1, t + 40, t + 940)]]
        consumer = [e for t in steps for e in [(0, t, t + 860, 8), (1, t + 880, t + 980)]]
        producer.append((2, tiles))  # Its loads.
        play = [(1000 * tiles, events) for events in ([], producer, consumer)]
        arguments = torch.empty(tiles, 1024), torch.empty(1024), 3, 3, 3
        return self.launcher(profiled_kernels.decode_kernel, *arguments, play=play)

    def paced(self, cycles=1000):
        play = [(cycles, []), (cycles, []), (cycles, [(0, 0, 50), (1, 100, 900)])]
        return self.launcher(profiled_kernels.paced_kernel, 3, 3, 3, play=play)

    def current_device(self):
        return "the stand-in"

    def attribute(self, device, name):
        memory = {"memory_kilohertz": 1_000_000, "memory_bus_bits": 256, "l2_bytes": 1000}
        return {"multiprocessors": 2, **memory}[name]

    def ensure_context(self, device): ...

    def global_beside(self, function, name):
        return 0, 0

    def clear(self, address, size, stream): ...

    def is_capturing(self, stream):
        return self.capturing

    def is_busy(self, stream):
        return False

    def read(self, address, size, stream):
        return self.log[address : address + size]


@pytest.fixture
def gpu(monkeypatch):
    device = Device()
    monkeypatch.setattr(recording, "cuda", device)
    monkeypatch.setattr(throughput, "cuda", device)
    monkeypatch.setattr(cuda, "has_driver", lambda: True)
    monkeypatch.setitem(sys.modules, "gpu", device)
    return device


@pytest.fixture
def profile(tmp_path, monkeypatch, capsys):
    def run(source, options="--picture out.svg", arguments=(), status=0):
        monkeypatch.chdir(tmp_path)
        (tmp_path / "my script.py").write_text(f"import gpu, os, sys\n{source}")
        assert cli.main(["profile", *options.split(), "my script.py", *arguments]) == status
        assert not probes.setting()
        return " ".join("".join(capsys.readouterr()).split())

    return run


def trace_in(folder):
    return json.loads((folder / "tlx-profile.json").read_bytes())


def slices(trace, category):
    return [event for event in trace["traceEvents"] if event.get("cat") == category]


def test_a_slow_producer_is_named(gpu, profile, tmp_path):
    text = profile("gpu.decode()(2, 1, 1)", options="")
    line = profiled_kernels.decode_kernel.starting_line_number + 11
    assert (
        "Bottleneck: the default task, which is busy for 98% of its time. It is in scope decode "
        f"for 90%. The task at line {line} waits for it on ring.full for 86% of its time."
    ) in text
    assert f"waits on ring.full 86.0% 20 860 profiled_kernels.py:{line + 3}" in text
    assert (
        "Global memory: 81.9 kB read and 0 B written a launch, 16.4 GB/s. Up to each tensor's size "
        "that is 41 kB, 8.19 GB/s, 13% of DRAM's peak of 64 GB/s."
    ) in text
    assert (tmp_path / "tlx-profile.png").read_bytes().startswith(b"\x89PNG")

    trace = trace_in(tmp_path)
    waits = [e for e in slices(trace, "barrier") if e["name"] == "wait ring.full[1]"]
    assert [(e["ts"], e["dur"]) for e in waits] == [(n / 2, 0.43) for n in range(10)] * 2
    names = {e["args"]["name"] for e in trace["traceEvents"] if e["name"].endswith("_name")}
    assert {"decode_kernel, CTA (1, 0, 0)", "the default task"} <= names
    assert trace["tlx"]["version"] == 1
    (kernel,) = trace["tlx"]["kernels"]
    assert list(kernel) == [
        *("name", "source", "launches", "nanoseconds", "bottleneck", "notes", "tasks", "throughput")
    ]
    assert kernel["throughput"] == {
        "flops": 0,
        "bytes_read": 81_920,
        "bytes_written": 0,
        "distinct_bytes": 40_960,
        "tensor_use": 0,
        "dram_use": pytest.approx(0.128),
        "hertz": 2e9,
    }
    assert kernel["tasks"][0] == {
        "name": "the default task",
        "cycles": 20_000,
        "activities": {
            "waits on ring.empty": {"cycles": 400, "count": 20},
            "is in scope decode": {"cycles": 18_000, "count": 20},
        },
    }


def test_shares_cover_what_the_timeline_drops(gpu, profile, tmp_path):
    source = "launch = gpu.decode()\nfor _ in range(3): launch(20, 10, 1)"
    text = profile(source, "--picture out.svg --events 6 --ctas 2 --launches 1")
    assert "3 launches, 5 us each" in text
    assert "waits on ring.full 86.0% 6,000 860" in text
    assert "the last 1 launch (--launches) and 2 of 200 CTAs (--ctas)" in text
    assert "dropped 56 of 80 events" in text
    trace = trace_in(tmp_path)
    assert [e["args"]["number"] for e in slices(trace, "launch")] == [2]
    assert [e["name"] for e in slices(trace, "dropped")] == ["14 events dropped"] * 4


def test_names_stay_text(gpu, profile, tmp_path):
    name = "$x_1$ <b>é\\"
    text = profile("gpu.paced()(1, 1, 1)")
    assert f"is in scope {name} 80.0%" in text
    assert "waits on there[0] 5.0%" in text  # It is assigned in a tuple.
    assert [e["name"] for e in slices(trace_in(tmp_path), "scope")] == [name]
    assert [e["name"] for e in slices(trace_in(tmp_path), "barrier")] == ["wait there[0]"]
    assert "é".encode() in (tmp_path / "tlx-profile.json").read_bytes()  # Perfetto reads no \u.
    assert name in ElementTree.parse(tmp_path / "out.svg").getroot().itertext()


def test_a_failing_script_keeps_its_profile(gpu, profile, tmp_path):
    source = (
        "gpu.paced()(1, 1, 1); gpu.decode()(1, 1, 1); os.chdir('/'); raise KeyError(sys.argv[1:])"
    )
    text = profile(source, arguments=["--ctas", "a b"], status=1)
    assert "KeyError: ['--ctas', 'a b']" in text
    kernels = trace_in(tmp_path)["tlx"]["kernels"]
    assert [kernel["name"] for kernel in kernels] == ["decode_kernel", "paced_kernel"]


def test_launches_that_cannot_be_recorded_still_run(gpu, profile):
    source = """
from tlx.host.runtime import autotuning
launch = gpu.decode()
autotuning._bench(launch, 1, 1, 1)
gpu.capturing = True
launch(1, 1, 1)
"""
    text = profile(source, status=2)
    assert gpu.launched == 2
    assert "Not recorded: 1 launch of decode_kernel while autotuning" in text
    assert "Not recorded: 1 launch of decode_kernel in a CUDA graph" in text
    assert "no launch was recorded" in text


def test_a_wrapped_clock_is_reported(gpu, profile):
    assert "these figures may be wrong" in profile("gpu.paced(2**33)(1, 1, 1)")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--events 0", "--events is 0; it must be at least 1"),
        ("--ctas 5000", "--ctas is 5000; it must be at most 4096"),
        ("--ctas 4000", "--ctas times --events must be at most"),
        ("--picture out.jpg", "must end in .png or .svg"),
        ("--trace .", "which is a directory"),
        (f"--trace {os.devnull}/trace.json", os.devnull),
    ],
)
def test_bad_options_are_refused_before_the_script_runs(gpu, profile, options, message):
    assert message in profile("gpu.launched = 1", options, status=2)
    assert not gpu.launched


def test_without_a_gpu(profile, monkeypatch):
    monkeypatch.setattr(cuda, "has_driver", lambda: False)
    assert "needs a Hopper or Blackwell GPU" in profile("", status=2)
