"""Every tutorial runs as a script in the simulator, and its kernels compile for sm90."""

import runpy

import pytest
from conformance.launches import TUTORIALS, simulated_and_compiled


@pytest.mark.filterwarnings("error::tlx.KernelWarning")  # No spill, no serialized dot.
@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
def test_tutorial(path, monkeypatch, capfd):
    monkeypatch.syspath_prepend(path.parent)
    with simulated_and_compiled() as compiled:
        runpy.run_path(str(path), run_name="__main__")
    out, err = capfd.readouterr()
    assert compiled and all(kernel.binary for kernel in compiled)
    assert "matches PyTorch" in out and not err
