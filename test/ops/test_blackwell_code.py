"""The benchmarks' calls reach the Blackwell kernels, which assemble to the expected SASS."""

import re

import pytest
import torch
from tlx.bench import runner
from tlx.bench.results import Row
from tlx.bench.suites import attention, gemm

pytestmark = pytest.mark.needs("tcgen05")


def sass_of(problem, dtype, launches, name):
    """Of the one kernel that our contender launches, once its result has passed the check."""
    row = Row("", "", "", "")
    assert runner.check(problem, ["tlx"], dtype, row), row.failures
    (kernel,) = launches
    assert f".entry {name}(" in kernel.ir["ptx"] and ".target sm_100a" in kernel.ir["ptx"]
    sass = kernel.ir["sass"]
    assert kernel.report.spill_bytes == 0 and not re.search(r"\b(STL|LDL|HMMA)\b", sass)
    return sass


@pytest.mark.parametrize(
    ("m", "n", "dtype", "names"),
    [
        (256, 256, torch.float16, ["UTCHMMA.2CTA", "UTCBAR.2CTA.MULTICAST", "UTMALDG.2D.2CTA"]),
        (128, 128, torch.bfloat16, ["UTCHMMA ", "UTCBAR ", "UTMALDG.2D "]),
    ],
    ids=["paired", "single"],
)
def test_matmul(launches, m, n, dtype, names):
    sass = sass_of(gemm.problem(m, n, 128, dtype, "cpu"), dtype, launches, "blackwell_matmul")
    assert [name for name in [*names, "LDTM", "UTMASTG"] if name not in sass] == []


@pytest.mark.parametrize(
    ("dim", "causal", "dtype"), [(128, True, torch.float16), (64, False, torch.bfloat16)], ids=str
)
def test_attention(launches, dim, causal, dtype):
    problem = attention.problem(
        attention.Workload(batch=1, heads=1, length=256, head_dim=dim, causal=causal), dtype, "cpu"
    )
    sass = sass_of(problem, dtype, launches, "blackwell_attention")
    names = ["UTCHMMA gdesc", "UTCHMMA tmem", "UTCBAR", "LDTM", "STTM", "UTMALDG", "USETMAXREG"]
    assert [name for name in names if name not in sass] == []
