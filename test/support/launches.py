"""Observing the launches of a test or tutorial, and loading the tutorials."""

import contextlib
import functools
import runpy
from unittest import mock

import tlx
from tlx.sim.settings import current_settings
from tlx.targets import TARGETS
from triton.runtime.jit import JITFunction

from support import ROOT

TUTORIALS = sorted((ROOT / "tutorials").glob("[0-9][0-9]_*.py"))
AMD_TUTORIALS = [path for path in TUTORIALS if path.name.startswith("2")]


@contextlib.contextmanager
def simulated_and_compiled(target=None):
    """Simulate each launch, and compile it for that target first. Gives each `tlx.Compiled`."""
    compiled = []
    with tlx.simulate(target):
        simulate = JITFunction.run

        def run(kernel, *args, grid, warmup, **meta):
            compiled.append(
                tlx.compile(kernel, *args, target=current_settings().target.name, **meta)
            )
            assert compiled[-1].binary.startswith(b"\x7fELF")
            return simulate(kernel, *args, grid=grid, warmup=warmup, **meta)

        with mock.patch.object(JITFunction, "run", run):
            yield compiled


@functools.cache
def tutorial(number):
    """The names that a tutorial defines."""
    (path,) = (path for path in TUTORIALS if int(path.name[:2]) == number)
    return runpy.run_path(str(path))


def tutorial_check(path):
    """A function that runs a tutorial's kernel on a device, checks it and gives its result."""
    return runpy.run_path(str(path))["check"]


def targets_of(path):
    """Tutorials are numbered from 1 for Hopper and from 10 for Blackwell. Later ones say."""
    number = int(path.name[:2])
    return tutorial(number).get("TARGETS", ("sm90",) if number < 10 else ("sm100",))


def tutorials_for(target):
    base = TARGETS[target].variant_of or target
    return [path for path in TUTORIALS if base in targets_of(path)]
