"""The shared checks and the tutorials on a Blackwell GPU."""

# ruff: noqa: F403

import pytest
from blackwell_checks import tutorial
from blackwell_checks.dots import *
from blackwell_checks.numerics import *
from blackwell_checks.operators import *
from blackwell_checks.scheduling import *
from blackwell_checks.tensor_memory import *

TARGET = "sm100"


@pytest.mark.parametrize("number", range(10, 15))
def test_tutorial(device, number):
    assert tutorial(number)["check"](device).is_cuda
