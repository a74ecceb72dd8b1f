"""Each step of the guide to fast attention is right, and none spills or serializes its dots."""

import runpy

import pytest
import torch
from support import ROOT

GUIDE = runpy.run_path(str(ROOT / "examples/attention_steps.py"))
*EARLIER, LAST = GUIDE["STEPS"]
STEPS = [*(pytest.param(name, marks=pytest.mark.sweep) for name in EARLIER), LAST]


@pytest.mark.filterwarnings("error::tlx.KernelWarning")
@pytest.mark.needs("wgmma")
@pytest.mark.parametrize("name", STEPS)
def test_a_step_matches_pytorch(device, name):
    GUIDE["check"](GUIDE["STEPS"][name], device)


def test_a_length_that_the_kernels_would_get_wrong_is_refused():
    with pytest.raises(ValueError, match="a multiple of 128"):
        GUIDE["plain"](*torch.zeros(3, 1, 1, 200, 128).half())
