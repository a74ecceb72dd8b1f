"""Buffers and pipes that are filled through an index: rows by pointers, and pages by TMA."""

import pytest
import tlx
import torch
import triton
import triton.language as tl
from support.tiles import assert_equal, blank, cta_number, dump, sample, tiles, write
from tlx.targets import TARGETS

pytestmark = pytest.mark.needs("tma")

CTAS_ON_GPU = 600  # So that the copies are slow, and a missing wait shows.


def ctas(device):
    return CTAS_ON_GPU if device == "cuda" else 1


@triton.constexpr_function
def has_tmem(target):
    return TARGETS[target].has("tcgen05")


@triton.jit
def product(a, b):
    """`a @ b.T` of two buffers, on the tensor cores of either target."""
    if not has_tmem(tlx.target_name()):
        return tlx.async_dot_wait(0, tlx.async_dot(a, tlx.local_trans(b)))
    else:
        acc = tlx.local_alloc((a.shape[0], b.shape[0]), tl.float32, 1, tlx.storage_kind.tmem)[0]
        return tlx.local_load(tlx.async_dot(a, tlx.local_trans(b), acc, use_acc=False))


@pytest.mark.parametrize("how, warps", [("load", 1), ("load", 4), ("halves", 2)])
def test_a_producer_gathers_rows_and_does_not_wait(device, how, warps):
    @triton.jit
    def kernel(x, indices, out, items, HOW: tl.constexpr, WARPS: tl.constexpr):
        PARTS: tl.constexpr = 2 if HOW == "halves" else 1
        ROWS: tl.constexpr = 32 // PARTS
        ring = tlx.pipe(2, ((32, 64), tl.float16), producers=PARTS)
        with tlx.async_tasks():
            with tlx.async_task(num_warps=WARPS, replicate=PARTS):
                FIRST: tl.constexpr = tlx.async_task_replica_id() * ROWS
                for i in range(items):
                    own = indices + (cta_number() * items + i) * 32 + FIRST
                    rows = tl.load(own + tl.arange(0, ROWS))[:, None]
                    pointers = x + rows * 64 + tl.arange(0, 64)[None, :]
                    if HOW == "load":
                        ring.load(i, (pointers, rows >= 0))
                    else:
                        half = tlx.local_slice(ring.acquire(i), [FIRST, 0], [ROWS, 64])
                        tlx.async_load(pointers, half, rows >= 0, barrier=ring.barrier(i))
                        ring.commit(i)
            with tlx.async_task("default"):
                for i in range(items):
                    dump(out + (cta_number() * items + i) * 2048, ring.wait(i))
                    ring.release(i)

    x = sample(device, 50, 64, dtype=torch.float16)
    indices = torch.randint(-5, 50, (ctas(device), 5, 32), dtype=torch.int32).to(device)
    out = blank(device, *indices.shape, 64, dtype=torch.float16)
    kernel[(len(out),)](x, indices, out, 5, how, warps)
    assert torch.equal(out, x[indices] * (indices >= 0)[..., None])


def test_pointers_and_pages_fill_one_slot_for_a_dot(device):
    @triton.jit
    def kernel(x, pool, indices, table, out, items, length):
        TILE: tl.constexpr = ((64, 128), tl.float16)
        ring = tlx.pipe(2, TILE, TILE)
        with tlx.async_tasks():
            with tlx.async_task(num_warps=4):
                for i in range(items):
                    rows = tl.load(indices + i * 64 + tl.arange(0, 64))[:, None]
                    pages = tlx.lookup_pages(table, i * 4, 4, length)
                    ring.load(i, x + rows * 128 + tl.arange(0, 128), (pool, [pages, 0, 1, 0]))
            with tlx.async_task("default"):
                total = tl.zeros((64, 64), tl.float32)
                for i in range(items):
                    a, b = ring.wait(i)
                    total += product(a, b)
                    ring.release(i)
                write(out + cta_number() * 4096, total)

    x = sample(device, 70, 128, dtype=torch.float16, limit=9)
    pool = sample(device, 20, 16, 2, 128, dtype=torch.float16, limit=9)
    indices, table = torch.randint(70, (5, 64)).int().to(device), torch.randperm(20).to(device)
    out = blank(device, ctas(device), 64, 64)
    kernel[(len(out),)](x, tiles(pool, 1, 16, 1, 128), indices, table[:18], out, 5, 18)
    pages = pool[table, :, 1].double()
    pages[18:] = 0
    expected = (x[indices].double() @ pages.view(5, 64, 128).mT).sum(0)
    assert_equal(out, expected.expand(out.shape))


@pytest.mark.filterwarnings("ignore:cp.async cannot")
@pytest.mark.parametrize("other", [0.0, -3.0])
def test_a_task_awaits_its_own_copies_on_a_barrier(device, other):
    @triton.jit
    def kernel(x, out, valid, OTHER: tl.constexpr):
        rows, full = tlx.local_alloc((512,), tl.float32, 2), tlx.alloc_warp_barrier(1, 4)
        at = tl.arange(0, 512)
        for i in tl.static_range(2):
            tlx.async_load(x + i * 512 + at, rows[i], i * 512 + at < valid, OTHER, barrier=full)
        tlx.barrier_arrive(full)
        tlx.barrier_wait(full, 0)
        for i in tl.static_range(2):
            dump(out + i * 512, rows[i])

    x, out = sample(device, 1024), blank(device, 1024)
    kernel[(1,)](x, out, 301, other)
    x[301:] = other
    assert_equal(out, x)


@pytest.mark.parametrize(
    "page, rows, count, dtype",
    [(8, 8, 8, torch.float16), (32, 32, 2, torch.int8), (64, 16, 1, torch.float32)],
    ids=str,
)
def test_pages_are_looked_up_a_step_ahead(device, page, rows, count, dtype):
    @triton.jit
    def kernel(pool, table, out, length, row, COUNT: tl.constexpr):
        ROWS: tl.constexpr = COUNT * pool.block_shape[1]
        tile, full = tlx.local_alloc((ROWS, 64), pool.dtype, 1), tlx.alloc_barriers(1)
        pages, steps = tlx.lookup_pages(table, 0, COUNT, length), tl.cdiv(length, COUNT)
        for i in range(steps + 1):  # The last step would start outside the table.
            tlx.barrier_expect_bytes(full, ROWS * 64 * tlx.size_of(pool.dtype), i < steps)
            tlx.async_descriptor_load(pool, tile, [pages, row, 0], full, i < steps)
            pages = tlx.lookup_pages(table, (i + 1) * COUNT, COUNT, length)
            if i < steps:
                tlx.barrier_wait(full, i & 1)
                dump(out + i * ROWS * 64, tile[0])

    pool, table = sample(device, 13, page, 64, dtype=dtype), torch.randperm(13).int().to(device)
    out = blank(device, triton.cdiv(11, count) * count, rows, 64)
    kernel[(1,)](tiles(pool, 1, rows, 64), table[:11], out, 11, page - rows, count)
    assert_equal(out[:11], pool[table[:11], -rows:])
    assert not out[11:].any()
