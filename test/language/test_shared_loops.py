"""`tl.range(multi_cta=True)`."""

import pytest
import torch
import triton
import triton.language as tl
from compiler.marked_lines import refused
from support.tiles import assert_equal, blank, sample

pytestmark = pytest.mark.targets("sm90")


@triton.jit
def center(x, sums, visits, length, SHARED: tl.constexpr):
    """Subtracts its sum from each row of `x`, in place."""
    row = x + tl.program_id(0) * length
    partial, trips = tl.full((2, 32), 1, tl.float32), 0
    cells = tl.arange(0, 64).reshape(2, 32)
    for start in tl.range(0, length, 64, multi_cta=SHARED):
        values = tl.load(row + start + cells, start + cells < length, 0)
        partial += values
        trips = trips + 1
    total = tl.sum(partial) - 64
    tl.store(sums + tl.program_id(0) * tl.num_programs(1) + tl.program_id(1), total)
    for block in tl.range(trips - 1, -1, step=-1, multi_cta=SHARED):
        at = block * 64 + cells
        values = tl.load(row + at, at < length)
        tl.store(row + at, values - total, at < length)
        tl.atomic_add(visits + tl.program_id(1), 1)


@pytest.mark.parametrize("ctas", [1, 2, 8])
def test_a_clusters_ctas_share_the_trips_and_each_gets_the_sums(device, ctas):
    x, sums = sample(device, 2, 300), blank(device, 2, ctas)
    before, visits = x.clone(), torch.zeros(ctas, dtype=torch.int32, device=device)
    center[2, ctas](x, sums, visits, 300, True, ctas_per_cga=(1, ctas, 1))
    assert_equal(sums, before.sum(1, keepdim=True).expand(2, ctas))
    assert_equal(x, before - before.sum(1, keepdim=True))
    assert visits.tolist() == [2 * len(range(rank, 5, ctas)) for rank in range(ctas)]


@triton.jit
def carries(x, SUMS: tl.constexpr):
    value = tl.load(x)
    if SUMS:
        for trip in tl.range(9, multi_cta=True):  # <- here
            value += tl.load(x + trip)
    else:
        for trip in tl.range(9, multi_cta=True):  # <- here
            value = tl.maximum(value, tl.load(x + trip))
    tl.store(x, value)


def test_what_ctas_cannot_share_is_refused():
    refused(carries, "only sums; change `value`", tl.float32, False, ctas_per_cga=(2, 1, 1))
    refused(carries, "cluster of 2, 4 or 8", tl.float32, True, ctas_per_cga=(3, 1, 1))
