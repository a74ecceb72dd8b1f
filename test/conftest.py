"""Gives a test its cases: one for each `target` that can run it, on each `device`.

docs/testing.md describes the fixtures and the marks.
"""

import faulthandler
import gc
import os
import re
import sys

import pytest
import tlx
import torch
from tlx.targets import TARGETS

pytest.register_assert_rewrite("support", "ops.checks", "pytorch.functions")

from support import cases  # noqa: E402
from support.launches import simulated_and_compiled  # noqa: E402
from support.tiles import set_allocator  # noqa: E402

# Seconds on a GPU. Only the end of its process stops a kernel that hangs.
TIME_LIMIT = float(os.environ.get("TLX_TEST_TIME_LIMIT", 60))

# Inductor's C++ is not under test, and probing for vector instructions and compiling with their
# headers is slow. Inductor reads this when it is imported.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "0")
# The default of every supported Triton; 3.9 warns in each process that leaves it unset.
os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")
# Compiling and simulating make millions of short-lived objects.
gc.set_threshold(50_000)


def pytest_addoption(parser):
    parser.addoption(
        "--gpu",
        choices=list(TARGETS),
        help="collect the cases for this GPU in place of the installed one's",
    )
    parser.addoption(
        "--sample",
        action="store_true",
        help="run each test on all its targets, but with only a few combinations of its parameters",
    )


def pytest_report_header(config):
    return f"GPU: {cases.installed_gpu() or 'none, so nothing runs on hardware'}"


def pytest_ignore_collect(collection_path, config):
    """`-m gpu` does not import files that take no `device`, nor the packages that they need."""
    if config.option.markexpr == "gpu" and collection_path.match("test_*.py"):
        return not re.search(r"\bdevice\b", collection_path.read_text("utf-8")) or None
    return None


def pytest_generate_tests(metafunc):
    if "target" in metafunc.fixturenames and not cases.lists_its_targets(metafunc.definition):
        asked = metafunc.config.getoption("gpu") or cases.installed_gpu()
        names = [name for name, own in TARGETS.items() if not own.variant_of or name == asked]
        metafunc.parametrize("target", names)
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", cases.DEVICES, indirect=True)


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem(collector):
    made = yield
    if not isinstance(made, list):
        return made
    gpu = collector.config.getoption("gpu") or cases.installed_gpu()
    return [case for case in made if cases.applies(case, gpu)]


def pytest_collection_modifyitems(config, items):
    if config.getoption("sample"):
        left_out = cases.beyond_sample(items)
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    """Or each full garbage collection walks PyTorch's modules and all the tests."""
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    """Or Triton 3.9's bindings report the frozen objects as leaks."""
    gc.unfreeze()


@pytest.fixture
def device(request, target):
    """Where the test makes its tensors: "cuda" on the GPU, and else "cpu"."""
    if request.param == "gpu":
        return request.getfixturevalue("real_gpu")
    torch.manual_seed(0)
    if request.param == "emulator":
        request.getfixturevalue("emulator")
    else:
        request.getfixturevalue("launches")
    set_allocator("cpu")
    return "cpu"


@pytest.fixture
def warp_size(target):
    return TARGETS[target].warp_size


@pytest.fixture
def launches(request, target):
    """Simulates each launch and compiles it, with no error printed. Gives each `Compiled`."""
    is_sampled = request.config.getoption("sample") and cases.only_runs_operators(request.node)
    if is_sampled or request.node.get_closest_marker("not_compiled"):
        with tlx.simulate(target):
            yield []
        return
    capfd = request.getfixturevalue("capfd")
    with simulated_and_compiled(target) as kernels:
        yield kernels
    assert not capfd.readouterr().err


@pytest.fixture
def emulator(target):
    from compiler.amd.emulator import emulated

    with emulated(target):
        yield


@pytest.fixture
def real_gpu(request):
    """A test that hangs or faults takes down only its own xdist worker."""
    torch.manual_seed(0)
    set_allocator("cuda")
    limits = [mark.args[0] for mark in request.node.iter_markers("time_limit")]
    faulthandler.dump_traceback_later(max([TIME_LIMIT, *limits]), exit=True, file=sys.__stderr__)
    yield "cuda"
    try:
        torch.cuda.synchronize()
    except RuntimeError:  # After a fault every later launch of this process fails too.
        if hasattr(request.config, "workerinput"):
            os._exit(1)  # xdist reports the test, and starts another worker.
        pytest.exit(f"{request.node.nodeid} faulted on the GPU")
    finally:
        faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def simulator():
    """For a test that is about no target in particular, and that a GPU would add nothing to."""
    torch.manual_seed(0)
    with tlx.simulate():
        yield
