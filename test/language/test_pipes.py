"""`tlx.pipe` in each of its modes."""

import pytest
import tlx
import torch
import triton
import triton.language as tl
from support.tiles import assert_equal, blank, cta_number, dump, fill, sample, tiles, write


@pytest.mark.needs("tma")
@pytest.mark.parametrize("stages, consumers", [(1, 1), (3, 2), (4, 3)])
@pytest.mark.parametrize("items", [0, 2, 9])
def test_a_pipe_of_two_tiles_feeds_every_consumer(device, stages, consumers, items):
    @triton.jit(do_not_specialize=["items"])
    def kernel(x, weights, out, items, STAGES: tl.constexpr, CONSUMERS: tl.constexpr):
        ring = tlx.pipe(STAGES, x, weights, consumers=CONSUMERS)
        with tlx.async_tasks():
            with tlx.async_task("default"):
                for i in range(items):
                    ring.load(i, (x, [i, 0, 0]), (weights, [i * 16]), eviction_policy="evict_first")
                ring.drain(items)
            with tlx.async_task(num_warps=2, replicate=CONSUMERS):
                total = tl.zeros((16, 64), tl.float32)
                for i in range(items):
                    tile, weight = ring.wait(i)
                    total += tlx.local_load(tile) * tlx.local_load(weight)[:, None]
                    ring.release(i)
                write(out + tlx.async_task_replica_id() * 1024, total)

    x, weights = sample(device, 9, 16, 64, dtype=torch.float16), sample(device, 9, 16, 1)
    out = blank(device, consumers, 16, 64)
    kernel[(1,)](tiles(x, 1, 16, 64), tiles(weights.view(-1), 16), out, items, stages, consumers)
    assert_equal(out, (x * weights)[:items].sum(0).expand(out.shape))


@pytest.mark.needs("tma")
def test_one_task_prefetches_through_a_pipe(device):
    @triton.jit
    def kernel(x, out, items):
        ring = tlx.pipe(3, x)
        for i in tl.static_range(2):
            ring.load(i, (x, [i * 8, 0]))
        for i in range(items):
            if i + 2 < items:
                ring.load(i + 2, (x, [i * 8 + 16, 0]))
            ring.wait(i)
            dump(out + i * 256, ring.buffers(i))
            ring.release(i)

    x, out = sample(device, 56, 32), blank(device, 56, 32)
    kernel[(1,)](tiles(x, 8, 32), out, 7)
    assert_equal(out, x)


def test_a_pipe_filled_by_stores_is_read_one_item_late(device):
    @triton.jit
    def produce(ring, x, items):
        for i in range(items):
            fill(ring.acquire(i), x + i * 256)
            ring.commit(i)

    @triton.jit
    def kernel(x, out, items):
        ring = tlx.pipe(2, ([256], tl.float32))
        with tlx.async_tasks():
            with tlx.async_task(num_warps=8):
                produce(ring, x, items)
            with tlx.async_task("default"):
                for i in range(items + 1):
                    ring.wait(i, pred=i < items)
                    if i > 0:
                        dump(out + (i - 1) * 256, ring.buffers(i - 1))
                    ring.release(i - 1, pred=i > 0)

    x, out = sample(device, 5, 256), blank(device, 5, 256)
    kernel[(1,)](x, out, 5)
    assert_equal(out, x)


@pytest.mark.needs("register_dots", "tma", "clusters")
@pytest.mark.parametrize("cluster", [(1, 1, 1), (2, 1, 1), (1, 4, 1), (4, 2, 1)], ids=str)
def test_a_pipe_multicasts_the_tiles_that_are_flagged(device, cluster):
    @triton.jit
    def kernel(own, shared, out, items):
        ring = tlx.pipe(2, own, shared, consumers=2, multicast=(False, True))
        with tlx.async_tasks():
            with tlx.async_task("default"):
                for i in range(items):
                    ring.load(i, (own, [cta_number() * 64, 0]), (shared, [i, 0, 0]))
                ring.drain(items)
            with tlx.async_task(num_warps=4, replicate=2):
                acc = tl.zeros((64, 64), tl.float32)
                for i in range(items):
                    a, b = ring.wait(i)
                    acc = tlx.async_dot_wait(0, tlx.async_dot(a, b, acc))
                    ring.release(i)
                write(out + (cta_number() * 2 + tlx.async_task_replica_id()) * 4096, acc)

    ctas = cluster[0] * cluster[1]
    own, shared = (sample(device, n, 64, 64, dtype=torch.float16) for n in (ctas, 5))
    out = blank(device, ctas, 2, 64, 64)
    kernel[cluster](
        tiles(own.view(-1, 64), 64, 64),
        tiles(shared, 1, 64 // ctas, 64),
        out,
        5,
        ctas_per_cga=cluster,
    )
    assert_equal(out, (own.double() @ shared.double().sum(0))[:, None].expand(out.shape))
