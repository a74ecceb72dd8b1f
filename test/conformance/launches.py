"""Observing the launches of a test or tutorial, and loading the tutorials."""

import contextlib
import runpy
from pathlib import Path
from unittest import mock

import tlx
from tlx.sim.settings import current_settings
from triton.runtime.jit import JITFunction

_FOLDER = Path(__file__).resolve().parents[2] / "tutorials"
AMD_TUTORIALS = sorted(_FOLDER.glob("2[0-9]_*.py"))
TUTORIALS = [*sorted(_FOLDER.glob("0*.py")), _FOLDER / "24_portable_gemm.py"]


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
            return simulate(kernel, *args, grid=grid, warmup=warmup, **meta)

        with mock.patch.object(JITFunction, "run", run):
            yield compiled


def tutorial_check(path):
    """A function that runs a tutorial's kernel on a device, checks it and gives its result."""
    return runpy.run_path(str(path))["check"]
