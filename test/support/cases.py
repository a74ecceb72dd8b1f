"""Which pairs of a target and a device a test has, by its marks and by the installed GPU."""

import functools
import inspect
from collections import Counter

import pytest
import torch
from tlx.host import TRITON
from tlx.targets import TARGETS

SAMPLE = 4
DEVICES = ["sim", "emulator", pytest.param("gpu", marks=pytest.mark.gpu)]


@functools.cache
def installed_gpu():
    """The name of its target, or None."""
    if not torch.cuda.is_available():
        return None
    gpu = torch.cuda.get_device_properties(0)
    return gpu.gcnArchName.partition(":")[0] if torch.version.hip else f"sm{gpu.major}{gpu.minor}"


def only_with(capability, *values):
    """One set of a test's parameters, for the targets that have `capability`."""
    return pytest.param(*values, marks=pytest.mark.needs(capability))


def on_gpu(*values):
    """One set of a test's parameters, too large to simulate."""
    return pytest.param(*values, marks=pytest.mark.gpu)


def lists_its_targets(test):
    """Whether the test has `target` among the parameters that it gives values to."""
    names = (mark.args[0] for mark in test.iter_markers("parametrize"))
    return any(
        "target" in (n.replace(",", " ").split() if isinstance(n, str) else n) for n in names
    )


def _has_what_it_needs(case, target):
    if any(
        mark.args[0] > TARGETS[target].shared_bytes for mark in case.iter_markers("shared_bytes")
    ):
        return False
    needs = [need for mark in case.iter_markers("needs") for need in mark.args]
    if (3, TARGETS[target].min_triton) > TRITON and "tdm" not in needs:
        return False  # This Triton cannot compile for it. Its own tests are then only simulated.
    named = (mark.args for mark in case.iter_markers("targets"))
    own = {TARGETS[target].lowered_as or target, TARGETS[target].variant_of}
    return all(map(TARGETS[target].has, needs)) and all(own.intersection(x) for x in named)


def applies(case, gpu):
    """Whether one of all the generated cases is to be kept, on a machine with this `gpu`."""
    values = case.callspec.params if hasattr(case, "callspec") else {}
    target, device = values.get("target"), values.get("device")
    is_for_gpu = case.get_closest_marker("gpu")
    if is_for_gpu and not device:
        raise pytest.UsageError(f"{case.nodeid} is marked gpu, and so must take `device`")
    if target in TARGETS and not _has_what_it_needs(case, target):
        return False
    if is_for_gpu:
        return device == "gpu" and target == gpu
    if device == "emulator":
        mark = case.get_closest_marker("emulated")
        return bool(mark and all(mark.args)) and TARGETS[target].has("mfma")
    return True


def _repeats_sm90(case, target):
    """But for its dots, a target that can run on sm90 is lowered as that is."""
    marks = {need for mark in case.iter_markers("needs") for need in mark.args}
    is_own = marks & {"register_dots", "mma_sync", "cluster_launch_control"}
    is_named = case.get_closest_marker("targets") or lists_its_targets(case)
    return not (is_own or is_named) and TARGETS[target].runs_on


def _spread(values, count):
    """`count` of `values`, evenly from the first to the last."""
    if len(values) <= count:
        return values
    return [values[round(n * (len(values) - 1) / (count - 1))] for n in range(count)]


def beyond_sample(items):
    """The simulated cases that can go while each test keeps its targets.

    Their parameters take the targets in turn. A test that launches kernels on a `device` keeps only
    `SAMPLE` sets of parameters, and any other keeps all.
    """
    tests, left_out = {}, set()
    for item in items:
        given = getattr(item, "callspec", None)
        if given and "target" in given.params and given.params.get("device") != "gpu":
            target = given.params["target"]
            if _repeats_sm90(item, target):
                left_out.add(item)
                continue
            others = given.id.replace(target, "", 1).replace("-emulator", "-sim")
            by_target = tests.setdefault((item.path, item.originalname), {}).setdefault(others, {})
            by_target.setdefault(target, []).append(item)
    for rows in (list(each.values()) for each in tests.values()):
        cases = [case for by_target in rows for group in by_target.values() for case in group]
        left_out.update(cases)
        rows, turns = (
            _spread(rows, SAMPLE) if "device" in cases[0].fixturenames else rows,
            Counter(),
        )
        for number, by_target in enumerate(rows, 1):
            kept = [min(by_target, key=turns.__getitem__)]
            turns[kept[0]] += 1
            if number == len(rows):
                kept += [target for target in by_target if not turns[target]]
            left_out.difference_update(case for key in kept for case in by_target[key])
    return left_out


def require_inductor():
    """Skip a test that has Inductor compile Triton kernels, under a pair that TLX refuses."""
    if TRITON >= (3, 8) and torch.__version__ < "2.12":
        pytest.skip(f"PyTorch {torch.__version__} cannot read this Triton's kernels")


def only_runs_operators(test):
    """Whether a test checks operators' results, and leaves their slow compilation to others."""
    is_of_operators = test.nodeid.startswith(("test/ops/", "test/pytorch/"))
    return is_of_operators and "launches" not in inspect.signature(test.function).parameters
