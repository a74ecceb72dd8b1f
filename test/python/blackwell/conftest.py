import contextlib
from unittest import mock

import pytest
import tlx
import torch
from triton.runtime.jit import JITFunction


@contextlib.contextmanager
def _simulated_and_compiled(compiled):
    with tlx.simulate("sm100"):
        simulate = JITFunction.run

        def run(kernel, *args, grid, warmup, **meta):
            compiled.append(tlx.compile(kernel, *args, target="sm100", **meta))
            return simulate(kernel, *args, grid=grid, warmup=warmup, **meta)

        with mock.patch.object(JITFunction, "run", run):
            yield


@pytest.fixture
def compiled():
    """The `tlx.Compiled` of each launch made with `device`."""
    return []


@pytest.fixture
def device(compiled):
    """Each launch is compiled for sm100 and then simulated."""
    torch.manual_seed(0)
    with _simulated_and_compiled(compiled):
        yield "cpu"
