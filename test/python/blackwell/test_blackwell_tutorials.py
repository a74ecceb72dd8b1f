"""The tutorials match PyTorch in the simulator, and assemble to the expected instructions."""

import runpy

import pytest
from blackwell_checks import TUTORIALS

INSTRUCTIONS = {
    "10": ["UTCHMMA ", "UTCBAR ", "LDTM"],
    "11": ["UTCHMMA.2CTA", "UTCBAR.2CTA.MULTICAST", "UTMALDG.2D.2CTA"],
    "12": ["UTCHMMA ", "UGETNEXTWORKID"],
    "13": ["UTCQMMA", "UTCOMMA", "UTCCP"],
    "14": ["UTCHMMA gdesc", "UTCHMMA tmem", "LDTM", "STTM"],
}


@pytest.mark.filterwarnings("error::tlx.KernelWarning")
@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
def test_tutorial(path, device, compiled, monkeypatch, capfd):
    monkeypatch.syspath_prepend(path.parent)
    runpy.run_path(str(path), run_name="__main__")
    out, err = capfd.readouterr()
    assert "matches PyTorch" in out and not err
    sass = "".join(kernel.ir["sass"] for kernel in compiled)
    assert [name for name in INSTRUCTIONS[path.name[:2]] if name not in sass] == []
    for kernel in compiled:
        assert ".target sm_100a" in kernel.ir["ptx"] and kernel.report.spill_bytes == 0
