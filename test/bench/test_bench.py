"""`tlx bench` without a GPU: its checks of contenders, and its reports."""

import argparse
import functools
import json
import math
import re
import sys
import types
from pathlib import Path

import pytest
import tlx
import torch
from tlx import timing
from tlx.bench import catalog, flash_attention, results, runner, table
from tlx.bench.cases import Case, Problem
from tlx.bench.results import Results, Row
from tlx.bench.suites import (
    attention,
    dcat,
    decoding,
    fp8,
    gemm,
    host,
    layers,
    memory,
    packed_attention,
    rope,
)
from tlx.bench.suites.attention import Workload
from tlx.cli import bench

TUTORIALS = Path(__file__).parents[2] / "tutorials"
ROWS = [
    Row("GEMM", "small", "fp16", "TFLOP/s", {"tlx": 400, "cublas": 100, "triton": 200}),
    Row("GEMM", "large", "fp16", "TFLOP/s", {"tlx": 100, "cublas": 100}, {}, {"triton": "no room"}),
    Row("Host time per call", "attention", "fp16", "us", {"tlx": 40, "torch": 10}),
]


def command(*words):
    parser = argparse.ArgumentParser()
    bench.add_arguments(parser)
    return bench.run(parser.parse_args(list(map(str, words))))


def cells_of(text, table_number):
    lines = text.split("\n\n")[table_number].splitlines()[2:]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


@pytest.fixture
def saved(tmp_path):
    results.save(Results({"device": "Some GPU"}, ROWS), tmp_path / "run.json")
    return tmp_path / "run.json"


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize(
    ("build", "arguments", "names"),
    [
        (attention.problem, (Workload(1, 1, 256, 64, True),), ["tlx", "flash", "triton"]),
        (attention.problem, (Workload(1, 1, 128, 64, True, True),), ["tlx", "flash", "triton"]),
        (attention.problem, (Workload(1, 2, 40, 64, True, True, 1, window=9, spread=3),), ["tlx"]),
        (packed_attention.problem, ([5, 20], 1, 64, True), ["tlx"]),
        (decoding.problem, (decoding.Step(2, 64, 2, 1, 64),), ["tlx", "flash"]),
        (decoding.problem, (decoding.Step(2, 64, 2, 1, 64, 3, 16, True),), ["tlx"]),
        (gemm.problem, (64, 64, 64), ["tlx", "cublas"]),
        (
            layers.product_problem,
            (layers.Product("", "weight gradient", 3, 40, 24),),
            ["tlx", "cublas"],
        ),
        (layers.swiglu_problem, (8, layers.Model(16, 0, 32, 0)), ["tlx", "torch"]),
        (fp8.problem, (64, 64, 64, True), ["tlx"]),
        (dcat.problem, (2, 3, 128), ["tlx"]),
        (rope.problem, ((2, 8, 2, 64), True), ["tlx", "copy"]),
        (memory.problem, (320, False), ["flash"]),
        (host.growing_attention, (), ["tlx", "torch"]),
        (host.packed_attention, (), ["tlx", "torch"]),
        (host.matmul, ([8, 9],), ["tlx", "cublas"]),
        (host.own_kernel, (), ["tlx", "triton"]),
    ],
)
def test_contenders_meet_their_suites_reference(build, arguments, names):
    problem, row = build(*arguments, torch.float16, "cpu"), Row("", "", "", "")
    calls = runner.check(problem, names, torch.float16, row)
    assert (list(calls), row.failures) == (names, {})
    assert set(problem.contenders) <= {catalog.OURS, *catalog.PEERS}


@pytest.mark.parametrize(
    ("chip", "products", "attentions"),
    [("gfx942", "20 24", "23"), ("gfx950", "21 22 24", "23"), ("sm90", "03 06", "04")],
)
def test_the_tutorials_take_part_as_users_files(chip, products, attentions):
    numbers = f"{products} {attentions}".split()
    files = [next(TUTORIALS.glob(f"{number}_*.py")) for number in numbers]
    selection, half = runner.Selection([], [], files=files), torch.float16
    for build, own in [
        (functools.partial(gemm.problem, 64, 64, 64, half), products),
        (functools.partial(attention.problem, Workload(1, 1, 128, 128), half), attentions),
    ]:
        row = Row("", "", "", "")
        with tlx.simulate(chip):
            problem = selection.build(Case("", "", half, build, "TFLOP/s", 1), "cpu")
            calls = runner.check(problem, ["tlx", *(file.name for file in files)], half, row)
        assert ([name.partition("_")[0] for name in calls], row.failures) == (
            ["tlx", *own.split()],
            {},
        )


def test_a_files_name_stays_text(saved, capsys):
    pytest.importorskip("matplotlib")
    row = Row("GEMM", "1", "fp16", "TFLOP/s", {"tlx": 2, "cublas": 1, "$a|b^$.py": 4})
    results.save(Results({}, [row]), saved)
    assert command("--load", saved, "--plot", saved.with_suffix(".svg"), "--min-ratio", 2) == 0
    assert r"$a\|b^$.py" in capsys.readouterr().out
    assert "$a|b^$.py" in saved.with_suffix(".svg").read_text()


@pytest.mark.parametrize(("ratio", "slow"), [(1, []), (1.5, ["large"]), (3, ["small", "large"])])
def test_speeds_below_the_least_ratio_fail(saved, ratio, slow, capsys):
    assert command("--load", saved, "--min-ratio", ratio) == bool(slow)
    assert re.findall(r"the fastest peer: GEMM, (\w+)", capsys.readouterr().out) == slow


def test_a_wrong_or_failing_contender_is_reported_and_left_out():
    ones, row = torch.ones(4), Row("", "", "", "")
    contenders = {
        "fails": lambda: 1 / 0,
        "wrong": lambda: lambda: ones * 1.01,
        "nan": lambda: lambda: ones * math.nan,
        "right": lambda: ones.half,
    }
    calls = runner.check(Problem(contenders, lambda: [ones]), list(contenders), torch.float16, row)
    assert list(calls) == ["right"]
    assert [reason.split(":")[0] for reason in row.failures.values()] == [
        "ZeroDivisionError",
        "wrong result",
        "wrong result",
    ]


def test_every_contender_goes_first_in_turn():
    assert "".join(timing._turns(dict.fromkeys("abc"), 3)) == "abcbcacab"


def test_host_time_is_kept_out_of_device_time(monkeypatch):
    clock = {"host": 0.0, "device": 0.0}  # Seconds; the device's is when its queue will be done.

    def launch(host, device):
        clock["host"] += host
        clock["device"] = max(clock.values()) + device

    class Event:
        def __init__(self, enable_timing): ...

        def record(self):
            self.at = max(clock.values())

        def query(self):
            return self.at <= clock["host"]

        def elapsed_time(self, end):
            return (end.at - self.at) * 1e3

    scratch = types.SimpleNamespace(zero_=lambda: launch(5e-6, 60e-6))
    monkeypatch.setattr(torch, "empty", lambda *_, **__: scratch)
    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: clock.update(host=max(clock.values())))
    monkeypatch.setattr(torch.cuda, "_sleep", lambda cycles: launch(5e-6, cycles / 2e9))
    calls = {"light": lambda: launch(10e-6, 30e-6), "heavy": lambda: launch(400e-6, 20e-6)}
    assert timing.device_times(calls) == pytest.approx({"light": 30e-6, "heavy": 20e-6})
    with pytest.raises(RuntimeError, match="waits for the device"):
        timing.device_times({"blocking": torch.cuda.synchronize})
    scratch.zero_ = lambda: launch(90e-6, 60e-6)  # A host so slow that flushes gain it nothing.
    assert timing.device_times(calls) == pytest.approx({"light": 30e-6, "heavy": 20e-6})


def test_selection():
    everything = runner.Selection(list(catalog.SUITES), list(catalog.DTYPES)).cases()
    assert len({row.title for _, row in everything}) == len(everything)
    [(case, _)] = runner.Selection(["attention-backward"], ["bf16"], "128, causal, 4k").cases()
    assert case.work == 2.5 * 4 * 4 * 16 * 4096**2 * 128 / 2


def test_the_seed_decides_random_shapes_and_samples():
    def titles(suite, **options):
        return [row.title for _, row in runner.Selection([suite], ["bf16"], **options).cases()]

    drawn = [titles("attention-random", seed=seed) for seed in (1, 1, 2)]
    assert len(drawn[0]) == 50
    assert drawn[0] == drawn[1] != drawn[2]
    groups = [title.split(", ")[1] for title in titles("decoding", sample=3)]
    assert groups == ["dense", "pages of 16", "other steps"]
    assert titles("decoding", sample=100) == titles("decoding")


def test_flash_attention_takes_part_where_it_is_installed(tmp_path, monkeypatch):
    (tmp_path / "fa3_fwd-1.dist-info").mkdir()
    (tmp_path / "fa3_fwd-1.dist-info" / "METADATA").write_text("Name: fa3-fwd\nVersion: 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(flash_attention, "_installed", flash_attention._installed.__wrapped__)
    monkeypatch.delitem(flash_attention._PACKAGES["fa3"], "flash_attn_3")

    def flash_attn_func(*qkv, causal):
        attend = torch.nn.functional.scaled_dot_product_attention
        return attend(*(t.transpose(1, 2) for t in qkv), is_causal=causal).transpose(1, 2), None

    module = types.SimpleNamespace(flash_attn_func=flash_attn_func)
    monkeypatch.setitem(sys.modules, "fa3_fwd_interface", module)
    assert flash_attention.versions()["fa3"] == "fa3-fwd 1"
    for backward, names in ((False, ["fa3"]), (True, [])):  # This build has no gradients.
        problem = attention.problem(Workload(1, 2, 16, 64, True, backward), torch.float16, "cpu")
        assert list(runner.check(problem, ["fa3"], torch.float16, Row("", "", "", ""))) == names


def test_ratios_are_above_one_when_we_do_better():
    assert [row.ratio(results.BEST) for row in ROWS] == [2, 1, 0.25]


def test_a_mean_with_a_failed_case_is_left_blank():
    text = table.render(Results({}, ROWS))
    assert "Failed: triton on GEMM, large, fp16: no room" in text
    assert cells_of(text, -2) == [
        ["GEMM vs cublas", "2.00"],
        ["GEMM vs triton", ""],
        ["GEMM vs best", "1.41"],
    ]


def test_a_family_of_groups_has_a_mean_and_a_worst_row():
    rows = [*ROWS, Row("GEMM, skinny", "1", "fp16", "TFLOP/s", {"tlx": 1, "cublas": 16})]
    assert cells_of(table.render(Results({}, rows)), -1) == [["GEMM, fp16", "3", "0.50", "0.06"]]
    rows.append(Row("GEMM", "2", "fp16", "TFLOP/s", {"cublas": 1}, {}, {"tlx": "refused"}))
    assert cells_of(table.render(Results({}, rows)), -1) == [["GEMM, fp16", "4", "", ""]]


def test_saved_results_are_shown_and_drawn_again(saved, capsys):
    pytest.importorskip("matplotlib")
    assert command("--load", saved, "--plot", saved.with_suffix(".svg")) == 0
    assert capsys.readouterr().out == table.render(Results({"device": "Some GPU"}, ROWS)) + "\n"
    assert "2.00x" in saved.with_suffix(".svg").read_text()


def test_format_1_loads_and_a_later_one_is_refused(tmp_path):
    text = """{"format": 1, "setup": {"device": "H200"}, "rows": [{"group": "GEMM", "shape": "8",
        "dtype": "fp16", "unit": "TFLOP/s", "values": {"tlx": 2.0}, "errors": {"tlx": 0.001},
        "failures": {"cublas": "no"}}]}"""
    row = Row("GEMM", "8", "fp16", "TFLOP/s", {"tlx": 2.0}, {"tlx": 0.001}, {"cublas": "no"})
    path = tmp_path / "run.json"
    path.write_text(text)
    assert results.load(path) == Results({"device": "H200"}, [row])
    path.write_text(text.replace('"format": 1', '"format": 2'))
    with pytest.raises(results.BenchError, match="format 2"):
        results.load(path)


@pytest.mark.parametrize(
    "change",
    [
        {"setup": None},
        {"setup": []},
        {"rows": {}},
        {"rows": [None]},
        {"format": "1"},
        {"group": None},
        {"unit": []},
        {"values": None},
        {"values": {"tlx": "fast"}},
        {"values": {"tlx": -1, "cublas": 1}},
        {"failures": 3},
    ],
    ids=str,
)
def test_a_damaged_file_is_explained(saved, change, capsys):
    content = json.loads(saved.read_text())
    (content if change.keys() <= content.keys() else content["rows"][0]).update(change)
    saved.write_text(json.dumps(content))
    assert command("--load", saved) == 2
    assert "was not written by" in capsys.readouterr().err


def test_a_missing_matplotlib_is_named(saved, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    monkeypatch.delitem(sys.modules, "tlx.bench.plot", raising=False)
    monkeypatch.delattr(bench, "plot", raising=False)
    assert command("--load", saved, "--plot", saved.with_suffix(".png")) == 2
    assert "pip install torch tqdm matplotlib" in capsys.readouterr().err


def test_our_own_failure_is_the_exit_status(saved):
    results.save(Results({}, [Row("GEMM", "1", "fp16", "TFLOP/s", failures={"tlx": "?"})]), saved)
    assert command("--load", saved) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--load", __file__], "was not written by"),
        (["--match", "no such case"], "no case's title contains"),
        (["gemm"], "no Hopper or Blackwell GPU"),
        (["--kernels", "missing.py"], "cannot load missing.py: FileNotFoundError"),
        (["--kernels", catalog.__file__], "defines neither attention(q, k, v) nor matmul(a, b)"),
        (["--kernels", "a/same.py", "b/same.py"], "each file needs a name of its own"),
        (["--kernels", "cublas"], "each file needs a name of its own"),
    ],
)
def test_what_cannot_be_done_is_explained(words, message, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert command(*words) == 2
    assert message in capsys.readouterr().err
