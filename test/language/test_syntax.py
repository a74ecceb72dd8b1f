"""Python's forms, which must mean the same compiled as simulated."""

import pytest
import tlx
import torch
import triton
import triton.language as tl
from support.tiles import assert_equal, blank, dump, fill, sample, write


@pytest.mark.needs("ptx")
def test_a_comprehension_filters_and_keeps_its_variable_to_itself(device):
    @triton.jit
    def kernel(out, n):
        tlx.fence("gpu")
        i = n
        kept = [n * i + j for i in (1, 2, 3) if i != 2 for j in range(2)]
        for k in tl.static_range(len(kept)):
            tl.store(out + k, kept[k])
        tl.store(out + 5, i)

    out = blank(device, 6, dtype=torch.int32)
    kernel[(1,)](out, 10)
    assert_equal(out, [10, 11, 30, 31, 111, 10])


def test_each_copy_of_an_unrolled_allocation_has_its_own_storage(device):
    @triton.jit
    def kernel(out, trips):
        for trip in range(trips):
            rows = [tlx.local_alloc((64,), tl.int32, 1)[0] for _ in tl.static_range(2)]
            for _ in tl.static_range(2):
                rows += (tlx.local_alloc((64,), tl.int32, 1)[0],)
            for i in tl.static_range(4):
                tlx.local_store(rows[i], tl.full((64,), 4 * trip + i, tl.int32))
            for i in tl.static_range(4):
                dump(out + (4 * trip + i) * 64, rows[i])

    out = blank(device, 12, 64, dtype=torch.int32)
    kernel[(1,)](out, 3)
    assert_equal(out, torch.arange(12)[:, None].expand(12, 64))


@pytest.mark.parametrize("loop", ["for", "while"])
def test_a_loop_carries_a_copy_of_what_it_carries(device, loop):
    @triton.jit
    def kernel(out, trips, LOOP: tl.constexpr):
        rows = tlx.local_alloc((64,), tl.int32, 1)
        tile = (tl.program_id(0), rows[0])
        previous = tile
        before = tile[0]
        if LOOP == "for":
            for i in range(trips):
                tl.store(out + i, 10 * before + previous[0])
                before, previous, tile = previous[0], tile, (tile[0] + 1, tile[1])
        else:
            while tile[0] < trips:
                tl.store(out + tile[0], 10 * before + previous[0])
                before, previous, tile = previous[0], tile, (tile[0] + 1, tile[1])

    out = blank(device, 5, dtype=torch.int32)
    kernel[(1,)](out, 5, loop)
    assert_equal(out, [0, 0, 1, 12, 23])


def test_a_conditional_expression_chooses_buffers_and_tuples(device):
    @triton.jit
    def kernel(out):
        rows = tlx.local_alloc((64,), tl.int32, 3)
        for i in range(3):
            row, value = (rows[0], 7) if i == 2 else (rows[i + 1], 8 if i == 0 else 9)
            tlx.local_store(row, tl.zeros((64,), tl.int32) + value)
        for i in range(3):
            dump(out + i * 64, rows[i])

    out = blank(device, 3, 64, dtype=torch.int32)
    kernel[(1,)](out)
    assert_equal(out, torch.arange(7, 10)[:, None].expand(3, 64))


@triton.jit
def classify(LETTER: tl.constexpr):
    return (LETTER in ("a", "e")) + 2 * (LETTER not in "xyz")


@pytest.mark.needs("ptx")
def test_membership_and_tuples_of_strings(device):
    @triton.jit
    def kernel(out, LETTERS: tl.constexpr):
        tlx.fence("gpu")
        for i in tl.static_range(len(LETTERS)):
            tl.store(out + i, classify(LETTERS[i]))

    out = blank(device, 3, dtype=torch.int32)
    kernel[(1,)](out, ("a", "b", "x"))
    assert_equal(out, [3, 2, 0])


@pytest.mark.targets("sm90", "gfx950")
def test_a_task_that_is_one_if_and_a_token_that_leaves_one(device):
    @triton.jit
    def kernel(x, out, upper):
        at, row, wanted = tl.arange(0, 256), tlx.local_alloc((256,), tl.float32, 1), upper > 0
        started = tlx.async_load(x + 256 + at, row) if wanted else tlx.async_load(x + at, row)
        tlx.async_load_commit_group([started])
        tlx.async_load_wait_group(0)
        dump(out, row[0])
        with tlx.async_tasks():
            with tlx.async_task("default"):
                if wanted:
                    tl.store(out + 256, 1.0)
            with tlx.async_task(num_warps=1):
                if wanted:
                    tl.store(out + 257, 2.0)

    x = torch.arange(512.0, device=device)
    for upper, expected in ((0, [*range(256), 111, 111]), (2, [*range(256, 512), 1, 2])):
        out = blank(device, 258)
        kernel[(1,)](x, out, upper)
        assert_equal(out, expected)


@tl.core._aggregate
class Span:
    start: tl.tensor
    length: tl.constexpr


@pytest.mark.targets("sm90")
def test_the_forks_additions_to_the_language(device):
    @triton.jit
    def kernel(x, out, N: tl.constexpr):
        COUNT: tl.constexpr = tl.cdiv(N, 4)
        span = Span(tlx.cluster_cta_rank() + 1, length=COUNT)
        for trip in tl.range(2, multi_cta=True):
            at = trip * COUNT + tl.arange(0, span.length)
            tl.store(out + at, tl.load(x + at) + span.start)

    x, out = torch.arange(16, dtype=torch.uint8, device=device), blank(device, 16)
    kernel[(1,)](x.view(torch.float8_e8m0fnu), out, 30, launch_cluster=True)
    assert_equal(out, x + 1)


@pytest.mark.parametrize("by_tensor", [False, True], ids=["scalar", "tensor"])
def test_a_while_loop_carries_a_value_that_only_its_condition_reads(device, by_tensor):
    @triton.jit
    def kernel(x, out, counter, BY_TENSOR: tl.constexpr):
        buffer = tlx.local_alloc((32, 32), tl.float16, 1)[0]
        fill(buffer, x)
        drawn = tl.zeros((32,), tl.int32) if BY_TENSOR else 0
        acc, row_max = tl.zeros((32, 32), tl.float32), tl.zeros((32,), tl.float32)
        while (tl.max(drawn) if BY_TENSOR else drawn) < 3:
            acc = tl.dot(tlx.local_load(buffer), tlx.local_load(buffer), acc)
            row_max = tl.maximum(row_max, tl.max(acc, 1))
            ticket = tl.atomic_add(counter, 1) + 1
            drawn = tl.load(counter + tl.arange(0, 32)) if BY_TENSOR else ticket
        write(out, acc + row_max[:, None])

    x, out = sample(device, 32, 32, dtype=torch.float16, limit=3), blank(device, 32, 32)
    kernel[(1,)](x, out, torch.zeros(32, dtype=torch.int32, device=device), by_tensor)
    product = 3 * x.double() @ x.double()
    assert_equal(out, product + product.amax(1, keepdim=True).clamp(min=0))
