"""Each tutorial matches PyTorch on the GPU, and the simulator within rounding."""

import pytest
import tlx
import torch
from conformance.launches import TUTORIALS, tutorial_check

ROUNDING = {torch.float16: 1e-3, torch.float32: 1.3e-6}  # PyTorch's own relative tolerances.


@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
def test_tutorial_agrees_with_the_simulator(device, path):
    check = tutorial_check(path)
    on_gpu = check(device).cpu()
    with tlx.simulate():
        simulated = check("cpu")
    # Sums are taken in another order, so their errors scale with the largest value.
    rounding = ROUNDING[on_gpu.dtype] * simulated.abs().max().item()
    torch.testing.assert_close(on_gpu, simulated, atol=rounding, rtol=0)
