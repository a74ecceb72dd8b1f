"""The `tlx` command."""

import io
import re
import sys

import pytest
import tlx
import torch
import triton
from tlx import cli
from tlx.cli import demo, machine, progress
from tlx.host import tools
from tlx.ops._runtime import launch

SURVEY = ["TLX", "Triton", "PyTorch", "GPU", "ptxas"]


def test_demo_without_a_gpu_compiles_simulates_and_says_so(capsys):
    with tlx.simulate():
        assert cli.main(["demo"]) == 0
    printed = capsys.readouterr().out
    assert [line.split()[0] for line in printed.splitlines()[:5]] == SURVEY
    assert re.search(rf"Triton +{re.escape(triton.__version__)} +supported", printed)
    assert re.search(r"ptxas +1\d\.\d", printed)
    assert "nothing runs on hardware" in printed
    assert "shared memory (limit 232,448 bytes)" in printed
    assert printed.count("matches PyTorch") == 2
    assert "TFLOP" not in printed


def test_demo_fails_on_a_wrong_result(capsys, monkeypatch):
    monkeypatch.setattr(demo, "attention", lambda q, k, v, is_causal: v)
    with tlx.simulate():
        assert cli.main(["demo"]) == 1
    assert "DOES NOT MATCH" in capsys.readouterr().out


@pytest.mark.gpu
@pytest.mark.targets("sm90")
def test_demo_on_a_gpu_checks_and_times(capsys, device):
    assert cli.main(["demo"]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"GPU +NVIDIA .* \(sm90\) +supported\n", printed)
    assert printed.count("matches PyTorch") == 2
    assert len(re.findall(r"TLX \d+ TFLOP/s, cuDNN \d+ TFLOP/s", printed)) == 2


def pretend_gpu(monkeypatch, name):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "A card")
    monkeypatch.setattr(launch, "target_of", lambda device: name)


@pytest.mark.parametrize(
    ("name", "verdict", "is_used"),
    [
        ("sm90", "supported\n", True),
        ("gfx950", "supported, but we have never run on one", True),
        ("sm80", "not supported: TLX has sm90, ", False),
    ],
)
def test_the_survey_judges_the_gpu(monkeypatch, name, verdict, is_used):
    pretend_gpu(monkeypatch, name)
    found = machine.survey()
    assert re.search(rf"GPU +A card \({name}\) +{verdict}", str(found))
    assert (found.gpu is not None) == is_used


@pytest.mark.parametrize(
    ("lack", "advice"),
    [
        (lambda patch: patch.setitem(sys.modules, "torch", None), "pip install torch"),
        (lambda patch: patch.setattr(tools, "ptxas", lambda arch: None), "reinstall Triton"),
        (lambda patch: patch.setenv("CC", "no-such-compiler"), "install gcc, or set CC"),
    ],
    ids=["torch", "ptxas", "cc"],
)
def test_demo_says_what_the_machine_lacks(capsys, monkeypatch, lack, advice):
    pretend_gpu(monkeypatch, "sm90")
    lack(monkeypatch)
    assert cli.main(["demo"]) == 2
    assert advice in capsys.readouterr().out


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_only_on_a_terminal(capsys, monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    for step in progress.tracked("ab", "Working"):
        progress.say(step)
    assert capsys.readouterr().out == "a\nb\n"
    assert re.search(r"Working.* 1/2" if is_terminal else r"\A\Z", screen.getvalue())


def test_a_command_is_required(capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main([])
    assert "COMMAND" in capsys.readouterr().err
