"""Generated kernels that compile give the same result on the GPU as in the simulator."""

import pytest
import tlx
from conformance.generator import Case

BATCH = 10  # Seeds per test.


@pytest.mark.parametrize("first", range(0, 400, BATCH))
def test_generated_kernels(device, first, tmp_path, capfd):
    ran = 0
    for seed in range(first, first + BATCH):
        case, folder = Case(seed), tmp_path / str(seed)
        folder.mkdir()
        try:
            if case.check(folder, device):
                ran += 1
                with tlx.simulate():
                    assert case.check(folder, "cpu")
        except AssertionError as error:
            raise AssertionError(f"seed {seed}:\n{case.source}") from error
    assert ran and not capfd.readouterr().err
