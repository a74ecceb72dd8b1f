"""Observing the launches of a test or tutorial, and loading the tutorials."""

import contextlib
import runpy
from pathlib import Path
from unittest import mock

import tlx
from triton.runtime.jit import JITFunction

TUTORIALS = sorted((Path(__file__).resolve().parents[2] / "tutorials").glob("0*.py"))


@contextlib.contextmanager
def simulated_and_compiled():
    """Simulate each launch, and compile it for sm90 first. Gives the list of `tlx.Compiled`."""
    compiled = []
    with tlx.simulate():
        simulate = JITFunction.run

        def run(kernel, *args, grid, warmup, **meta):
            compiled.append(tlx.compile(kernel, *args, **meta))
            return simulate(kernel, *args, grid=grid, warmup=warmup, **meta)

        with mock.patch.object(JITFunction, "run", run):
            yield compiled


def tutorial_check(path):
    """A function that runs a tutorial's kernel on a device, checks it and gives its result."""
    return runpy.run_path(str(path))["check"]
