"""TMA copies and their descriptors."""

import pytest
import tlx
import torch
import triton
import triton.language as tl
from support.tiles import assert_equal, blank, count, dump, fetch, fill, sample, tiles, write

pytestmark = pytest.mark.needs("tma")

BLOCKS = [
    ((64,), torch.float32),
    ((1024,), torch.float16),
    ((4, 8), torch.float16),
    ((16, 16), torch.int8),
    ((32, 16), torch.bfloat16),
    ((8, 64), torch.float8_e5m2),
    ((16, 128), torch.float32),
    ((2, 512), torch.float32),
    pytest.param((512, 128), torch.float16, marks=pytest.mark.shared_bytes(129 << 10)),
    ((8, 32), torch.float64),
    ((2, 16, 128), torch.float16),
    ((4, 2, 32), torch.int32),
    ((2, 1, 8, 64), torch.float32),
    ((2, 2, 2, 4, 32), torch.float16),
]


@pytest.mark.parametrize("on_device", [False, True], ids=["host", "device"])
@pytest.mark.parametrize("block, dtype", BLOCKS, ids=str)
def test_tiles_of_every_rank_load_and_store(device, block, dtype, on_device):
    """The tile at (1, ..., 1) blocks overhangs the tensor in its first dimension."""

    @triton.jit
    def kernel(x, y, seen, shape, strides, BLOCK, ON_DEVICE: tl.constexpr):
        if ON_DEVICE:
            source = tl.make_tensor_descriptor(x, shape, strides, BLOCK)
            target = tlx.make_tensor_descriptor(
                tlx.allocate_tensor_descriptor(1), y, shape, strides, BLOCK
            )
        else:
            source, target = x, y
        buffer = tlx.local_alloc(BLOCK, tlx.dtype_of(source), 1)[0]
        fetch(source, buffer, BLOCK)
        dump(seen, buffer)
        tlx.async_descriptor_store(target, buffer, BLOCK)
        tlx.async_descriptor_store_wait(0)

    shape = (block[0] * 3 // 2, *(2 * extent for extent in block[1:]))
    x, y = sample(device, *shape, dtype=dtype), blank(device, *shape, dtype=dtype)
    seen, before = blank(device, *block, dtype=dtype), y.double().clone()
    descs = (x, y) if on_device else (tiles(x, *block), tiles(y, *block))
    kernel[(1,)](*descs, seen, shape, x.stride(), tuple(map(tl.constexpr, block)), on_device)
    where = tuple(slice(extent, None) for extent in block)
    before[where] = inside = x.double()[where]
    assert_equal(seen, torch.cat([inside, torch.zeros_like(inside)]))
    assert_equal(y, before)


@pytest.mark.parametrize(
    "block, shape",
    [
        ((1, 1, 32, 128), (32, 128)),
        ((32, 64), (1, 32, 64)),
        ((2, 16, 64), (32, 64)),
        ((1, 256), (256,)),
        ((16, 64), (1024,)),
    ],
    ids=str,
)
def test_a_buffer_may_differ_in_rank_from_the_block(device, block, shape):
    @triton.jit
    def kernel(x, y, seen, SHAPE: tl.constexpr, AT: tl.constexpr):
        buffers = tlx.local_alloc(SHAPE, tl.float16, 2)
        fetch(x, buffers[0], AT)
        dump(seen, buffers[0])
        tlx.local_store(buffers[1], -tlx.local_load(buffers[0]))
        tlx.async_descriptor_store(y, buffers[1], AT)
        tlx.async_descriptor_store_wait(0)

    x = sample(device, *block, dtype=torch.float16)
    y, seen = torch.empty_like(x), blank(device, *block)
    kernel[(1,)](tiles(x, *block), tiles(y, *block), seen, shape, (0,) * len(block))
    assert_equal(seen, x)
    assert_equal(y, -x)


@pytest.mark.parametrize("block", [(16, 128), (64, 64), (32, 32), (4, 128)], ids=str)
def test_slices_are_filled_and_stored_one_by_one(device, block):
    @triton.jit
    def kernel(x, y, seen, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
        buffer = tlx.local_alloc((64, 128), tl.float16, 1)[0]
        landed = tlx.alloc_barriers(1)
        tlx.barrier_expect_bytes(landed[0], 64 * 128 * 2)
        for row in range(0, 64, ROWS):
            for column in tl.static_range(0, 128, COLUMNS):
                part = tlx.local_slice(buffer, [row, column], [ROWS, COLUMNS])
                tlx.async_descriptor_load(x, part, [row, column], landed[0])
        tlx.barrier_wait(landed[0], 0)
        dump(seen, buffer)
        last = tlx.local_slice(buffer, [64 - ROWS, 128 - COLUMNS], [ROWS, COLUMNS])
        tlx.async_descriptor_store(y, last, [0, 0])
        tlx.async_descriptor_store_wait(0)

    x, seen = sample(device, 64, 128, dtype=torch.float16), blank(device, 64, 128)
    y = blank(device, *block, dtype=torch.float16)
    kernel[(1,)](tiles(x, *block), tiles(y, *block), seen, *block)
    assert_equal(seen, x)
    assert_equal(y, x[-block[0] :, -block[1] :])


def test_tma_fills_transposed_and_indexed_views(device):
    @triton.jit
    def kernel(x, transposed, stacked):
        buffer = tlx.local_alloc((128, 32), tl.float16, 1)[0]
        fetch(x, tlx.local_trans(buffer), [0, 0])
        dump(transposed, buffer)
        stack = tlx.local_alloc((2, 32, 128), tl.float16, 1)[0]
        fetch(x, stack[0], [0, 0])
        fetch(x, stack[1], [32, 0])
        dump(stacked, stack)

    x = sample(device, 64, 128, dtype=torch.float16)
    transposed, stacked = blank(device, 128, 32), blank(device, 64, 128)
    kernel[(1,)](tiles(x, 32, 128), transposed, stacked)
    assert_equal(transposed, x[:32].T)
    assert_equal(stacked, x)


def test_a_descriptors_buffers_agree_on_a_swizzle(device):
    @triton.jit
    def kernel(x, out):
        free = tlx.local_alloc((16, 64), tl.float16, 1)[0]
        plain = tlx.local_alloc((16, 64), tl.float16, 1, layout=tlx.swizzled_layout(0))[0]
        fetch(x, free, [0, 0])
        fetch(x, plain, [16, 0])
        write(out, tlx.local_load(free) - tlx.local_load(plain))

    x, out = sample(device, 32, 64, dtype=torch.float16), blank(device, 16, 64)
    kernel[(1,)](tiles(x, 16, 64), out)
    assert_equal(out, x[:16] - x[16:])


def test_one_descriptor_serves_async_copies_and_its_own_methods(device):
    @triton.jit
    def kernel(x, out):
        plain: tl.constexpr = tlx.swizzled_layout.make_default(2)
        buffer = tlx.local_alloc((16, 64), tl.float16, 1, layout=plain)[0]
        fetch(x, buffer, [0, 0])
        write(out, tlx.local_load(buffer) + x.load([16, 0]))

    x, out = sample(device, 32, 64, dtype=torch.float16), blank(device, 16, 64)
    kernel[(1,)](tiles(x, 16, 64), out)
    assert_equal(out, x[:16] + x[16:])


REDUCTIONS = {
    "add": torch.add,
    "min": torch.minimum,
    "max": torch.maximum,
    "and": torch.bitwise_and,
    "or": torch.bitwise_or,
    "xor": torch.bitwise_xor,
}


@pytest.mark.parametrize(
    "reduce, dtype, on_device",
    [
        *((reduce, torch.int32, False) for reduce in REDUCTIONS),
        ("add", torch.float32, True),
        ("add", torch.bfloat16, True),
        ("add", torch.float16, False),
        ("min", torch.int32, True),
        ("min", torch.float16, True),
        ("max", torch.int64, True),
        ("max", torch.bfloat16, False),
        ("xor", torch.int32, True),
    ],
    ids=str,
)
def test_store_reduce(device, reduce, dtype, on_device):
    @triton.jit
    def kernel(x, y, REDUCE: tl.constexpr, ON_DEVICE: tl.constexpr):
        if ON_DEVICE:
            y = tlx.make_tensor_descriptor(
                tlx.allocate_tensor_descriptor(1)[0], y, [16, 64], [64, 1], [16, 64]
            )
        buffer = tlx.local_alloc((16, 64), tlx.dtype_of(x), 1)[0]
        fill(buffer, x + tl.program_id(0) * 1024)
        tlx.fence("async_shared")
        tlx.async_descriptor_store(
            y, buffer, [0, 0], eviction_policy="evict_first", store_reduce=REDUCE
        )
        tlx.async_descriptor_store_wait(0)

    x = sample(device, 3, 16, 64, dtype=dtype, limit=50)
    y = x[2].clone()
    kernel[(2,)](x, y if on_device else tiles(y, 16, 64), reduce, on_device)
    assert_equal(y, REDUCTIONS[reduce](REDUCTIONS[reduce](x[0], x[1]), x[2]))


@pytest.mark.parametrize("block", [(128,), (16, 64)], ids=["1d", "2d"])
@pytest.mark.parametrize("trips", range(5))
def test_trip_counts_from_zero(device, trips, block):
    @triton.jit(do_not_specialize=["trips"])
    def kernel(x, y, trips, BLOCK: tl.constexpr, REST: tl.constexpr):
        loaded, stored = (
            tlx.local_alloc(BLOCK, tl.float32, 2),
            tlx.local_alloc(BLOCK, tl.float32, 2),
        )
        full, empty = tlx.alloc_barriers(2), tlx.alloc_barriers(2)
        with tlx.async_tasks():
            with tlx.async_task("default"):
                for i in range(trips):
                    tlx.barrier_wait(full[i % 2], i // 2 & 1)
                    tile = tlx.local_load(loaded[i % 2])
                    tlx.barrier_arrive(empty[i % 2])
                    tlx.async_descriptor_store_wait(1)
                    tlx.local_store(stored[i % 2], tile + 1)
                    tlx.async_descriptor_store(y, stored[i % 2], (i * BLOCK[0],) + REST)  # noqa: RUF005
                tlx.async_descriptor_store_wait(0)
            with tlx.async_task(num_warps=1):
                for i in range(trips):
                    tlx.barrier_wait(empty[i % 2], (i // 2 & 1) ^ 1)
                    tlx.barrier_expect_bytes(full[i % 2], count(BLOCK) * 4)
                    tlx.async_descriptor_load(x, loaded[i % 2], (i * BLOCK[0],) + REST, full[i % 2])  # noqa: RUF005

    x = sample(device, 4 * block[0], *block[1:])
    y, done = blank(device, *x.shape), trips * block[0]
    kernel[(1,)](tiles(x, *block), tiles(y, *block), trips, block, (0,) * len(block[1:]))
    assert_equal(y, torch.cat([x[:done] + 1, blank(device, *x[done:].shape)]))


def test_a_loop_mixes_tma_with_masked_loads(device):
    @triton.jit
    def kernel(x, weights, out, rows):
        buffer, landed = tlx.local_alloc((16, 64), tl.float32, 1)[0], tlx.alloc_barriers(1)[0]
        total, phase = tl.zeros((16, 64), tl.float32), 0
        for row in tl.range(0, rows, 16, num_stages=3):
            tlx.barrier_expect_bytes(landed, 16 * 64 * 4)
            tlx.async_descriptor_load(x, buffer, [row, 0], landed, eviction_policy="evict_last")
            tlx.async_descriptor_prefetch_tensor(
                x, [row + 16, 0], pred=row + 16 < rows, eviction_policy="evict_first"
            )
            offsets = row + tl.arange(0, 16)
            weight = tl.load(weights + offsets, offsets < rows, other=0)
            tlx.barrier_wait(landed, phase)
            total += tlx.local_load(buffer) * weight[:, None]
            phase = phase ^ 1
        write(out, tl.sum(total, 0))

    x, weights, out = sample(device, 80, 64), sample(device, 71), blank(device, 64)
    kernel[(1,)](tiles(x, 16, 64), weights, out, 71)
    assert_equal(out, (x[:71] * weights[:, None]).sum(0))


@pytest.mark.parametrize("slots", [0, 2], ids=["fresh", "slots"])
def test_a_descriptor_is_rebuilt_for_each_group_of_a_persistent_loop(device, slots):
    @triton.jit
    def kernel(x, starts, out, groups, SLOTS: tl.constexpr):
        ring = tlx.pipe(2, ((16, 64), tl.float16))
        landed = tlx.alloc_barriers(1)
        if SLOTS:
            descs = tlx.allocate_tensor_descriptor(num=SLOTS)
        with tlx.async_tasks():
            with tlx.async_task(num_warps=2):
                item = 0
                for group in tl.range(tl.program_id(0), groups, tl.num_programs(0)):
                    first, end = tl.load(starts + group), tl.load(starts + group + 1)
                    desc = tlx.make_tensor_descriptor(
                        desc_ptr=descs[item % SLOTS] if SLOTS else None,
                        base=x + first * 64,
                        shape=[end - first, 64],
                        strides=[64, 1],
                        block_shape=[16, 64],
                    )
                    tlx.barrier_expect_bytes(landed[0], 2048)
                    tlx.async_descriptor_load(desc, ring.acquire(item), [0, 0], landed[0])
                    tlx.barrier_wait(landed[0], item & 1)
                    ring.commit(item)
                    item += 1  # noqa: SIM113
            with tlx.async_task("default"):
                item = 0
                for group in tl.range(tl.program_id(0), groups, tl.num_programs(0)):
                    write(
                        out + group * 64, tl.sum(tlx.local_load(ring.wait(item)).to(tl.float32), 0)
                    )
                    ring.release(item)
                    item += 1  # noqa: SIM113

    sizes = [3, 16, 1, 9, 12, 7, 2, 15, 5]
    starts = torch.tensor([0, *sizes]).cumsum(0).int().to(device)
    x, out = sample(device, sum(sizes), 64, dtype=torch.float16), blank(device, len(sizes), 64)
    kernel[(2,)](x, starts, out, len(sizes), slots)
    assert_equal(out, torch.stack([part.float().sum(0) for part in x.split(sizes)]))


def test_descriptor_slots_are_read_back_in_another_task(device):
    @triton.jit
    def kernel(x, out, slots):
        descs = tlx.allocate_tensor_descriptor(2)
        for i in range(slots):
            tlx.make_tensor_descriptor(
                descs[i], x + i * 512, [12, 32], [32, 1], [16, 32], padding_option="nan"
            )
        buffer = tlx.local_alloc((16, 32), tl.float32, 1)[0]
        with tlx.async_tasks():
            with tlx.async_task("default"):
                write(
                    out,
                    tlx.reinterpret_tensor_descriptor(descs[0], [16, 32], tl.float32).load([0, 0]),
                )
            with tlx.async_task(num_warps=4):
                desc = tlx.reinterpret_tensor_descriptor(
                    descs[slots - 1], block_shape=[16, 32], dtype=tl.float32
                )
                tlx.prefetch(desc, tensormap=True)
                fetch(desc, buffer, [0, 0])
                dump(out + 512, buffer)

    x, out = sample(device, 2, 16, 32), blank(device, 2, 16, 32)
    kernel[(1,)](x, out, 2)
    x[:, 12:] = torch.nan
    assert_equal(out, x)


@pytest.mark.parametrize("choice", [0, 2])
def test_a_runtime_if_chooses_a_descriptor(device, choice):
    @triton.jit
    def kernel(x, y, out, choice):
        tlx.prefetch(x, tensormap=True)
        buffer = tlx.local_alloc((16, 32), tl.float32, 1)[0]
        desc = x
        if choice:
            desc = y
        fetch(desc, buffer, [-4, -8])
        dump(out, buffer)

    x, out = sample(device, 2, 16, 32), blank(device, 16, 32)
    kernel[(1,)](tiles(x[0], 16, 32), tiles(x[1], 16, 32), out, choice)
    assert_equal(out, torch.nn.functional.pad(x[choice // 2], (8, -8, 4, -4)))


def test_descriptors_in_tuples(device):
    @triton.jit
    def kernel(sources, row, targets):
        for i in tl.static_range(2):
            source, target = sources[i], targets[1][i]
            buffer = tlx.local_alloc(source.block_shape, source.dtype, 1)[0]
            fetch(source, buffer, [row, 0])
            tlx.async_descriptor_store(target, buffer, [targets[0], 0])
        tlx.async_descriptor_store_wait(0)

    inputs = sample(device, 16, 32), sample(device, 16, 64, dtype=torch.float16)
    outputs = [torch.zeros_like(x) for x in inputs]
    sources, targets = (tuple(tiles(x, 8, x.shape[1]) for x in xs) for xs in (inputs, outputs))
    kernel[(1,)](sources, 8, (4, targets))
    for x, out in zip(inputs, outputs, strict=True):
        assert_equal(out[4:12], x[8:])
