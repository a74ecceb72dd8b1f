"""`tlx bench` runs every suite to the end, and every contender gives the right result."""

import argparse
from pathlib import Path

import pytest
from support.cases import require_inductor
from tlx.bench import results
from tlx.cli import bench

TUTORIALS = Path(__file__).parents[2] / "tutorials"

pytestmark = [pytest.mark.gpu, pytest.mark.needs("wgmma"), pytest.mark.usefixtures("device")]


@pytest.mark.parametrize(
    "words",
    [
        ["attention-forward", "--match", "128, causal, 1k", "--quick", "--jobs", "2"],
        ["attention-forward", "--match", "64, causal, 1k", "--peers", "flex"],
        ["attention-backward", "--match", "64, 1k", "--quick"],
        ["gemm", "--match", "2048"],
        [
            "gemm",
            "--match",
            "4096",
            "--quick",
            "--kernels",
            str(TUTORIALS / "06_gemm_on_a_pipe.py"),
        ],
        ["layers", "--seed", "1", "--match", "GPT-2"],
        ["swiglu", "--match", "0.5B", "--quick"],
        ["other-shapes", "--match", "197"],
        ["other-shapes", "--match", "3000x"],
        ["fp8", "--match", "2048³"],
        ["grouped", "--match", "2048x768", "--dtypes", "bf16"],
        ["int4", "--match", "16x4096x4096", "--dtypes", "bf16"],
        ["dcat", "--match", "16 candidates a user, head dim 64"],
        ["rope", "host"],
        ["memory", "--match", "128k"],
    ],
    ids=lambda words: " ".join(words[:4]),
)
def test_suite(words, tmp_path):
    if "flex" in words or "dcat" in words:  # FlexAttention is a peer.
        require_inductor()
    parser, saved = argparse.ArgumentParser(), tmp_path / "run.json"
    bench.add_arguments(parser)
    options = ["--dtypes", "fp16", "--ms", "1", "--jobs", "1", "--json", str(saved)]
    status = bench.run(parser.parse_args(options + words))
    rows = results.load(saved).rows
    assert [row.failures for row in rows] == [{}] * len(rows)
    assert all(len(row.values) > 1 for row in rows)
    assert status == 0
