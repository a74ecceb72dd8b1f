"""cp.async and bulk copies."""

import pytest
import tlx
import torch
import triton
import triton.language as tl
from support.tiles import assert_equal, blank, dump, fill, sample, write

pytestmark = pytest.mark.needs("async_copy")


@pytest.mark.parametrize(
    "shape, dtype, cache",
    [
        ((64, 64), torch.float16, ".cg"),
        ((32, 16), torch.float32, ".ca"),
        ((16, 128), torch.int8, ""),
        ((16, 16), torch.float16, ""),
        ((128, 2), torch.float64, ""),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:async_load ignores")
def test_async_load_masks_with_zeros(device, warp_size, shape, dtype, cache):
    @triton.jit
    def kernel(x, out, valid, M: tl.constexpr, N: tl.constexpr, CACHE: tl.constexpr):
        buffers = tlx.local_alloc((M, N), tlx.dtype_of(x), 2)
        rows = tl.arange(0, M)[:, None]
        pointers = x + rows * N + tl.arange(0, N)[None, :]
        first = tlx.async_load(pointers, buffers[0], cache_modifier=CACHE)
        first = tlx.async_load_commit_group([first])
        tlx.async_load(pointers + M * N, buffers[1], mask=rows < valid, other=0)
        tlx.async_load_commit_group()
        write(out, tlx.local_load(buffers[0], tlx.async_load_wait_group(1, [first])))
        tlx.async_load_wait_group(0)
        dump(out + M * N, buffers[1])

    x, out = sample(device, 2, *shape, dtype=dtype), blank(device, 2, *shape)
    kernel[(1,)](x, out, 5, *shape, cache, num_warps=128 // warp_size)
    x[1, 5:] = 0
    assert_equal(out, x)


@pytest.mark.filterwarnings("ignore:cp.async cannot")
@pytest.mark.parametrize("kind", ["scalar", "tensor", "constant", "volatile"])
def test_async_load_masks_with_other(device, kind):
    @triton.jit
    def kernel(x, out, valid, fill, KIND: tl.constexpr):
        at = tl.arange(0, 256)
        row = tlx.local_alloc((256,), tl.float32, 1)[0]
        if KIND == "scalar":
            tlx.async_load(x + at, row, at < valid, fill)
        elif KIND == "tensor":
            tlx.async_load(x + at, row, at < valid, at)
        elif KIND == "constant":
            tlx.async_load(x + at, row, at < valid, float("inf"))
        else:
            tlx.async_load(x + at, row, at < valid, is_volatile=True)
        tlx.async_load_commit_group()
        tlx.async_load_wait_group(0)
        dump(out, row)

    x, out = sample(device, 256), blank(device, 256)
    kernel[(1,)](x, out, 101, -5.0, kind)
    fills = {"scalar": -5, "tensor": torch.arange(101, 256), "constant": torch.inf, "volatile": 0}
    x[101:] = fills[kind]
    assert_equal(out, x)


def test_a_leftover_masked_copy_does_not_land_in_the_next_buffer(device):
    @triton.jit
    def kernel(x, out, valid):
        at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
        ring = tlx.local_alloc((64, 64), tl.float32, 2)
        for slot in tl.static_range(2):
            tlx.async_load(x + at, ring[slot], mask=tl.full((64, 64), slot, tl.int32) < valid)
            tlx.async_load_commit_group()
        tlx.async_load_wait_group(1)
        tile = tlx.local_load(ring[0])
        later = tlx.local_alloc((64, 64), tl.float32, 2)
        tlx.local_store(later[1], tile)
        dump(out, later[1])

    x, out = sample(device, 64, 64, dtype=torch.float32), blank(device, 64, 64)
    kernel[(1,)](x, out, 1)
    assert_equal(out, x)


@pytest.mark.needs("ptx")  # A copy straight to LDS cannot fill some columns of a buffer.
@pytest.mark.filterwarnings("ignore:cp.async cannot")
def test_async_load_of_a_vector_a_column_major_tile_and_a_slice(device):
    @triton.jit
    def kernel(x, out, n):
        vector = tlx.local_alloc((1024,), tl.float32, 1)[0]
        tlx.async_load(
            x + tl.arange(0, 1024), vector, mask=tl.arange(0, 1024) < n, is_volatile=True
        )
        tile, i = tlx.local_alloc((32, 32), tl.float32, 1)[0], tl.arange(0, 32)
        tlx.async_load(x + i[:, None] + i[None, :] * 32, tile)
        halves = tlx.local_alloc((32, 32), tl.float32, 1)[0]
        for column in range(0, 32, 16):
            pointers = x + i[:, None] * 32 + (16 - column + tl.arange(0, 16))[None, :]
            tlx.async_load(pointers, tlx.local_slice(halves, [0, column], [32, 16]))
        tlx.async_load_wait_group(0, [tlx.async_load_commit_group()])
        dump(out, vector)
        dump(out + 1024, tile)
        dump(out + 2048, halves)

    x, out = sample(device, 32, 32), blank(device, 3, 32, 32)
    kernel[(1,)](x, out, 1001)
    assert_equal(out[1:], torch.stack([x.T, x.roll(16, 1)]))
    x.view(-1)[1001:] = 0
    assert_equal(out[0], x)


@triton.jit
def start_operands(a, b, a_tile, b_tile, step, K, B_ROW_STRIDE, B_COLUMN_STRIDE):
    i, k = tl.arange(0, 64), step * 32 + tl.arange(0, 32)
    tlx.async_load(a + i[:, None] * K + k[None, :], a_tile, mask=k[None, :] < K)
    tlx.async_load(
        b + k[:, None] * B_ROW_STRIDE + i[None, :] * B_COLUMN_STRIDE, b_tile, mask=k[:, None] < K
    )
    return tlx.async_load_commit_group()


@pytest.mark.needs("register_dots")
@pytest.mark.parametrize("column_major", [False, True], ids=["b_by_rows", "b_by_columns"])
def test_a_cp_async_pipeline_feeds_dots(device, column_major):
    @triton.jit
    def kernel(a, b, c, K, b_row, b_column):
        a_tiles, b_tiles = (
            tlx.local_alloc((64, 32), tl.float16, 3),
            tlx.local_alloc((32, 64), tl.float16, 3),
        )
        token = start_operands(a, b, a_tiles[0], b_tiles[0], 0, K, b_row, b_column)
        acc = tl.zeros((64, 64), tl.float32)
        for step in tl.range(tl.cdiv(K, 32), num_stages=0):
            slot = (step + 1) % 3
            ahead = start_operands(a, b, a_tiles[slot], b_tiles[slot], step + 1, K, b_row, b_column)
            tlx.async_load_wait_group(1, [token])
            acc = tlx.async_dot_wait(1, tlx.async_dot(a_tiles[step % 3], b_tiles[step % 3], acc))
            token = ahead
        tlx.async_load_wait_group(0)
        write(c, tlx.async_dot_wait(0, acc))

    a, b = (
        sample(device, 64, 176, dtype=torch.float16),
        sample(device, 176, 64, dtype=torch.float16),
    )
    b, c = b.T.contiguous().T if column_major else b, blank(device, 64, 64)
    kernel[(1,)](a, b, c, 176, *b.stride())
    assert_equal(c, a.double() @ b.double())


@pytest.mark.needs("register_dots")
@pytest.mark.parametrize("warps", [1, 4])
def test_a_producer_on_pointer_loads_feeds_async_dot(device, warps):
    @triton.jit
    def kernel(a, b, c, K, WARPS: tl.constexpr):
        operands = tlx.pipe(2, ((64, 32), tl.float16), ((32, 64), tl.float16))
        with tlx.async_tasks():
            with tlx.async_task(num_warps=WARPS):
                for step in range(tl.cdiv(K, 32)):
                    a_tile, b_tile = operands.acquire(step)
                    start_operands(a, b, a_tile, b_tile, step, K, 64, 1)
                    tlx.async_load_wait_group(0)
                    operands.commit(step)
            with tlx.async_task("default"):
                acc = tl.zeros((64, 64), tl.float32)
                for step in range(tl.cdiv(K, 32)):
                    a_tile, b_tile = operands.wait(step)
                    acc = tlx.async_dot_wait(0, tlx.async_dot(a_tile, b_tile, acc))
                    operands.release(step)
                write(c, acc)

    a, b = (
        sample(device, 64, 176, dtype=torch.float16),
        sample(device, 176, 64, dtype=torch.float16),
    )
    c = blank(device, 64, 64)
    kernel[(1,)](a, b, c, 176, warps)
    assert_equal(c, a.double() @ b.double())


@pytest.mark.needs("tma")
@pytest.mark.parametrize("size", [None, tl.constexpr(48), 512], ids=["whole", "static", "runtime"])
def test_bulk_copies(device, size):
    @triton.jit
    def kernel(x, out, size, BYTES: tl.constexpr):
        buffers, landed = tlx.local_alloc((512,), tl.float16, 3), tlx.alloc_barriers(1)[0]
        with tlx.async_tasks():
            with tlx.async_task("default"):
                tlx.barrier_wait(landed, 0)
                tlx.async_store(out, buffers[1], BYTES if size is None else size)
                fill(buffers[2], x)
                tlx.fence_async_shared()
                tlx.async_store(out + 512 + tl.arange(0, 512), buffers[2], 1024)
                tlx.async_descriptor_store_wait(0)
            with tlx.async_task(num_warps=2):
                tlx.barrier_expect_bytes(landed, BYTES)
                source = x + 512 if size is None else x + 512 + tl.arange(0, 512)
                tlx.async_load(
                    source,
                    buffers[1],
                    bulk=True,
                    bulk_size=size,
                    barrier=landed,
                    eviction_policy="evict_last",
                )

    nbytes = 1024 if size is None else int(size)
    x, out = sample(device, 2, 512, dtype=torch.float16), blank(device, 2, 512, dtype=torch.float16)
    kernel[(1,)](x, out, size, nbytes)
    x[1, nbytes // 2 :] = 111
    assert_equal(out, x.flip(0))
