"""Generated kernels compile and simulate, or are refused in words that a user can read."""

import os

import pytest
from conformance.generator import Case
from conformance.launches import simulated_and_compiled

SEEDS = range(int(os.environ.get("TLX_TEST_SEEDS", 40)))


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_kernel(seed, tmp_path, capfd):
    case = Case(seed)
    with simulated_and_compiled() as compiled:
        ran = case.check(tmp_path, "cpu")
    assert len(compiled) == ran, f"the simulator refuses a kernel that compiles:\n{case.source}"
    assert not capfd.readouterr().err
