"""Buffers, their views and their layouts."""

import pytest
import tlx
import torch
import triton
import triton.language as tl
from support.tiles import (
    assert_equal,
    blank,
    count,
    dump,
    fetch,
    fill,
    read,
    sample,
    tiles,
    write,
)
from tlx.targets import TARGETS


@pytest.mark.parametrize(
    "shape, dtype",
    [
        ((1,), torch.int64),
        ((16,), torch.int8),
        ((1024,), torch.float64),
        ((4, 4), torch.float16),
        ((64, 1), torch.float32),
        ((128, 16), torch.float8_e4m3fn),
        ((32, 256), torch.bfloat16),
        ((512, 16), torch.int16),
        ((4, 16, 32), torch.float32),
        ((2, 2, 8, 64), torch.float16),
    ],
    ids=str,
)
def test_slots_hold_what_was_stored(device, shape, dtype):
    @triton.jit
    def kernel(x, out, slots, SHAPE: tl.constexpr):
        buffers = tlx.local_alloc(SHAPE, tlx.dtype_of(x), 3, tlx.storage_kind.smem)
        for slot in range(slots):
            fill(tlx.local_view(buffers, slot), x + slot * count(SHAPE))
        for slot in tl.static_range(3):
            dump(out + slot * count(SHAPE), buffers[2 - slot])

    x, out = sample(device, 3, *shape, dtype=dtype), blank(device, 3, *shape, dtype=dtype)
    kernel[(1,)](x, out, 3, shape)
    assert_equal(out, x.double().flip(0))


@pytest.mark.parametrize("runtime", [False, True], ids=["static", "runtime"])
@pytest.mark.parametrize(
    "shape, window, at",
    [
        ((256,), (32,), (96,)),
        ((64, 64), (16, 64), (48, 0)),
        ((64, 128), (64, 64), (0, 64)),
        ((32, 64), (32, 16), (0, 48)),
        ((32, 128), (16, 32), (16, 96)),
        ((16, 64), (2, 64), (6, 0)),
        ((4, 16, 64), (2, 8, 32), (2, 8, 32)),
    ],
    ids=str,
)
def test_slices_read_and_write_their_window(device, shape, window, at, runtime):
    @triton.jit
    def kernel(x, seen, out, at, SHAPE: tl.constexpr, WINDOW: tl.constexpr):
        buffer = tlx.local_alloc(SHAPE, tl.float16, 2)[1]
        fill(buffer, x)
        part = tlx.local_slice(buffer, at, WINDOW)
        values = tlx.local_load(part)
        write(seen, values)
        tlx.local_store(part, -values)
        dump(out, buffer)

    x = sample(device, *shape, dtype=torch.float16)
    seen, out = blank(device, *window), blank(device, *shape)
    kernel[(1,)](x, seen, out, at if runtime else tuple(map(tl.constexpr, at)), shape, window)
    where = tuple(slice(start, start + size) for start, size in zip(at, window, strict=True))
    assert_equal(seen, x[where])
    x[where] *= -1
    assert_equal(out, x)


def test_views_of_views(device):
    @triton.jit
    def kernel(x, out, row):
        buffer = tlx.local_alloc((64, 128), tl.float16, 1)[0]
        fill(buffer, x)
        lower = tlx.local_slice(buffer, [row, 0], [32, 128])
        dump(out, tlx.local_slice(tlx.local_trans(lower), [64, 16], [32, 16]))
        dump(
            out + 512, tlx.local_trans(tlx.local_slice(tlx.local_trans(buffer), [32, 16], [32, 16]))
        )

    x, out = sample(device, 64, 128, dtype=torch.float16), blank(device, 2, 512)
    kernel[(1,)](x, out, 32)
    assert_equal(out[0].view(32, 16), x[48:, 64:96].T)
    assert_equal(out[1].view(16, 32), x[16:32, 32:64])


def test_indexing_strips_one_dimension_at_a_time(device):
    @triton.jit
    def kernel(x, planes, out, i):
        buffers = tlx.local_alloc((4, 8, 64), tl.float32, 2)
        fill(buffers[1], x)
        plane = buffers[1][i]
        dump(planes, plane)
        tlx.local_store(plane[5], tl.zeros([64], tl.float32))
        tlx.local_store(buffers[1][0][i][7], tlx.local_load(plane[1][i]))
        dump(out, buffers[1])

    x, plane, out = sample(device, 4, 8, 64), blank(device, 8, 64), blank(device, 4, 8, 64)
    kernel[(1,)](x, plane, out, 3)
    assert_equal(plane, x[3])
    x[3, 5], x[0, 3, 7] = 0, x[3, 1, 3]
    assert_equal(out, x)


@pytest.mark.parametrize(
    "shape, dims", [((32, 64), (1, 0)), ((4, 8), (1, 0)), ((4, 16, 32), (2, 0, 1))], ids=str
)
def test_transposes(device, shape, dims):
    @triton.jit
    def kernel(x, y, out_x, out_y, SHAPE: tl.constexpr, DIMS: tl.constexpr):
        buffers = tlx.local_alloc(SHAPE, tl.float16, 2)
        fill(buffers[0], x)
        dump(out_x, tlx.local_trans(buffers[0], DIMS))
        fill(tlx.local_trans(buffers[1], dims=DIMS), y)
        dump(out_y, buffers[1])

    x = sample(device, *shape, dtype=torch.float16)
    y = x.permute(dims).contiguous()
    out_x, out_y = blank(device, *y.shape), blank(device, *shape)
    kernel[(1,)](x, y, out_x, out_y, shape, dims)
    assert_equal(out_x, y)
    assert_equal(out_y, x)


@pytest.mark.needs("tma")
@pytest.mark.parametrize("shape", [(4096,), (64, 64), (2, 16, 128), (256, 16)], ids=str)
def test_reshapes_keep_row_major_order(device, shape):
    @triton.jit
    def kernel(x, out, SHAPE: tl.constexpr):
        buffer = tlx.local_alloc((32, 128), tl.float16, 1)[0]
        fetch(x, buffer, [0, 0])
        dump(out, tlx.local_reshape(buffer, SHAPE))

    x, out = sample(device, 32, 128, dtype=torch.float16), blank(device, *shape)
    kernel[(1,)](tiles(x, 32, 128), out, shape)
    assert_equal(out, x.view(shape))


@pytest.mark.parametrize(
    "dtype, shape",
    [
        (torch.int32, None),
        (torch.int16, (32, 128)),
        (torch.int8, (32, 256)),
        (torch.int32, (2048,)),
    ],
    ids=str,
)
def test_reinterpreting_keeps_the_bytes(device, dtype, shape):
    @triton.jit
    def kernel(x, out, SHAPE: tl.constexpr):
        buffer = tlx.local_alloc((32, 64), tl.float32, 2)[1]
        fill(buffer, x)
        dump(out, tlx.local_reinterpret(buffer, tlx.dtype_of(out), SHAPE))

    x = torch.randn(32, 64).to(device)
    out = blank(device, *(shape or x.shape), dtype=dtype)
    kernel[(1,)](x, out, shape)
    assert_equal(out, x.view(dtype).view(out.shape))


@pytest.mark.needs("tma")
def test_a_smaller_reinterpretation_is_a_buffer_of_its_own(device):
    @triton.jit
    def kernel(x, out):
        buffers = tlx.local_alloc((64, 64), tl.float32, 2)
        for slot in tl.static_range(2):
            fetch(x, tlx.local_reinterpret(buffers[slot], tl.float16), [slot * 64, 0])
        for slot in tl.static_range(2):
            dump(out + slot * 4096, tlx.local_reinterpret(buffers[slot], tl.float16))

    x, out = sample(device, 128, 64, dtype=torch.float16), blank(device, 128, 64)
    kernel[(1,)](tiles(x, 64, 64), out)
    assert_equal(out, x)


@triton.jit
def exchanged(pair):
    return pair[1], pair[0]


@pytest.mark.parametrize("trips", [2, 3])
def test_buffers_and_barriers_pass_through_calls_loops_and_ifs(device, trips):
    @triton.jit
    def kernel(x, out, trips):
        first, second = (
            tlx.local_alloc((16, 64), tl.float32, 1),
            tlx.local_alloc((16, 64), tl.float32, 2),
        )
        one, other = tlx.alloc_barriers(1), tlx.alloc_barriers(2)
        front, back, ready, spare = first[0], second[1], one[0], other[1]
        fill(front, x)
        for i in range(trips):
            tlx.local_store(back, tlx.local_load(front) + 1)
            tlx.barrier_arrive(ready)
            tlx.barrier_wait(ready, i // 2 & 1)
            front, back = exchanged((front, back))
            ready, spare = spare, ready
        latest = second[1]
        if trips % 2 == 0:
            back, latest = front, first[0]
        dump(out, back)
        dump(out + 1024, latest)

    x, out = sample(device, 16, 64), blank(device, 2, 16, 64)
    kernel[(1,)](x, out, trips)
    assert_equal(out, torch.stack([x + 2, x + trips]))


def test_buffers_may_be_allocated_in_tasks_and_loops(device):
    @triton.jit
    def transposed(x, out, trips):
        for i in range(trips):
            buffer = tlx.local_alloc((32, 32), tl.float32, 1)[0]
            fill(buffer, x + i * 1024)
            dump(out + i * 1024, tlx.local_trans(buffer))

    @triton.jit
    def kernel(x, out, trips):
        with tlx.async_tasks():
            with tlx.async_task("default"):
                transposed(x, out, trips)
            with tlx.async_task(num_warps=2, replicate=2):
                offset = (tlx.async_task_replica_id() + 1) * trips * 1024
                transposed(x + offset, out + offset, trips)

    x, out = sample(device, 9, 32, 32), blank(device, 9, 32, 32)
    kernel[(1,)](x, out, 3)
    assert_equal(out, x.mT)


_ROWS, _COLUMNS = torch.meshgrid(torch.arange(16), torch.arange(64), indexing="ij")
_ONES = [1, 1]
SHARED_LAYOUTS = {  # Each with the offset at which it puts every element of a 16 x 64 tile.
    "plain": (tlx.swizzled_layout.make_default(2), _ROWS * 64 + _COLUMNS),
    "columns": (tlx.swizzled_layout(0, order=[0, 1]), _COLUMNS * 16 + _ROWS),
    "cute": (tlx.layout(tlx.swizzled_layout(3, 3, 3)), _ROWS * 64 + (_COLUMNS ^ _ROWS % 8 * 8)),
    "triton": (
        tlx.swizzled_shared_layout_encoding(4, 2, 4, [1, 0], _ONES, _ONES, _ONES, [1, 0]),
        _ROWS * 64 + (_COLUMNS ^ _ROWS // 2 % 4 * 4),
    ),
}


@pytest.mark.parametrize("name", SHARED_LAYOUTS)
def test_explicit_layouts_place_elements_as_they_say(device, name):
    @triton.jit
    def kernel(x, out, raw, LAYOUT: tl.constexpr):
        buffer = tlx.local_alloc((16, 64), tl.float16, 2, layout=LAYOUT)[1]
        fill(buffer, x)
        dump(out, buffer)
        flat: tl.constexpr = tlx.swizzled_shared_layout_encoding.make_default(1)
        dump(raw, tlx.local_reinterpret(buffer, tl.float16, [1024], layout=flat))

    layout, offsets = SHARED_LAYOUTS[name]
    x = sample(device, 16, 64, dtype=torch.float16)
    out, raw = blank(device, 16, 64), blank(device, 1024)
    kernel[(1,)](x, out, raw, layout)
    assert_equal(out, x)
    if device == "cuda":  # The simulator keeps every buffer row-major.
        assert_equal(raw.cpu()[offsets], x)


PADDED = tlx.padded_shared_layout_encoding
_ROWS_SHUFFLED = [[0, 1 << bit] for bit in range(6)] + [[4, 0], [8, 0], [1, 0], [2, 0]]


@pytest.mark.needs("ptx")
@pytest.mark.parametrize(
    "layout",
    [
        PADDED.with_identity_for([(64, 8)], [16, 64]),
        PADDED.with_identity_for([(16, 2), (256, 8)], [16, 64], order=[0, 1]),
        PADDED.with_bases([(128, 16)], _ROWS_SHUFFLED, [16, 64]),
    ],
    ids=["rows", "columns", "bases"],
)
def test_padded_layouts_serve_every_kind_of_access(device, layout):
    @triton.jit
    def kernel(x, out, slots, LAYOUT: tl.constexpr):
        buffers = tlx.local_alloc((16, 64), tl.float32, 3, layout=LAYOUT)
        for slot in range(slots):
            fill(buffers[slot], x + slot * 1024)
        dump(out, buffers[0])
        dump(out + 1024, tlx.local_trans(buffers[1]))
        backwards = (63 - tl.arange(0, 64))[None, :].broadcast_to(16, 64)
        write(out + 2048, tlx.local_gather(buffers[2], backwards, 1))
        dump(out + 3072, tlx.local_slice(buffers[2], [8, 32], [8, 32]))

    x, out = sample(device, 3, 16, 64), blank(device, 3328)
    kernel[(1,)](x, out, 3, layout)
    parts = x[0], x[1].T, x[2].flip(1), x[2, 8:, 32:]
    assert_equal(out, torch.cat([part.flatten() for part in parts]))


def test_a_padded_buffer_is_indexed_down_to_one_element(device):
    @triton.jit
    def kernel(x, row, cell, i, LAYOUT: tl.constexpr):
        buffer = tlx.local_alloc((16, 64), tl.float32, 2, layout=LAYOUT)[1]
        fill(buffer, x)
        dump(row, buffer[i])
        dump(cell, buffer[i][i + 30])

    x, row, cell = sample(device, 16, 64), blank(device, 64), blank(device, 1)
    kernel[(1,)](x, row, cell, 13, PADDED.with_identity_for([(32, 4), (256, 8)], [16, 64]))
    assert_equal(row, x[13])
    assert_equal(cell, x[13, 43:44])


@pytest.mark.filterwarnings("ignore:tlx.dump_layout prints nothing")  # In the simulator.
def test_dump_layout_prints_cute_notation(target, device, warp_size, capfd, monkeypatch):
    @triton.jit
    def kernel(x, out):
        buffer = tlx.local_alloc((128, 64), tl.float16, 1)[0]
        fill(buffer, x)
        tile = tlx.local_load(buffer, layout=tlx.layout(shape=(128, 64), stride=(64, 1)))
        tlx.dump_layout(buffer)
        tlx.dump_layout(tile)
        write(out, tile)

    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    x, out = sample(device, 128, 64, dtype=torch.float16), blank(device, 128, 64)
    kernel[(1,)](x, out, num_warps=128 // warp_size)
    printed, errors = capfd.readouterr()
    layouts = [line.rpartition(": ")[2] for line in printed.splitlines()]
    swizzle = "Swizzle<3,3,3> o " if TARGETS[target].has("tma") else ""
    assert layouts == [f"{swizzle}(_128,_64):(_64,_1)", "(_128,_64):(_64,_1)"]
    assert not errors
    assert_equal(out, x)


def test_register_layouts_change_no_value(device, warp_size):
    @triton.jit
    def kernel(x, out, BY_ROW: tl.constexpr):
        buffer = tlx.local_alloc((128, 16), tl.float32, 1)[0]
        fill(buffer, x)
        mixed: tl.constexpr = tlx.layout(shape=((4, 32), (4, 4)), stride=((4, 16), (1, 512)))
        by_row = tlx.local_load(buffer, layout=BY_ROW)
        write(
            out,
            by_row
            + tl.sum(by_row, 1)[:, None]
            + tlx.local_load(buffer, layout=mixed, relaxed=True),
        )

    x, out = sample(device, 128, 16), blank(device, 128, 16)
    kernel[(1,)](x, out, tlx.layout(shape=(128, 16), stride=(16, 1)), num_warps=128 // warp_size)
    assert_equal(out, 2 * x + x.sum(1, keepdim=True))


@pytest.mark.parametrize(
    "shape, indices, axis, dtype",
    [
        ((256,), (16,), 0, torch.float64),
        ((32, 64), (8, 64), 0, torch.float16),
        ((32, 64), (16, 32), 1, torch.int8),
        pytest.param((4, 16, 32), (4, 8, 32), 1, torch.float32, marks=pytest.mark.emulated),
    ],
    ids=str,
)
def test_gather_and_scatter(device, shape, indices, axis, dtype):
    @triton.jit
    def kernel(x, index, seen, out, SHAPE: tl.constexpr, INDICES: tl.constexpr, AXIS: tl.constexpr):
        buffer = tlx.local_alloc(SHAPE, tlx.dtype_of(x), 2)[1]
        fill(buffer, x)
        with tlx.async_tasks():
            with tlx.async_task("default"):
                pass
            with tlx.async_task(num_warps=2):
                where = read(index, INDICES)
                values = tlx.local_gather(buffer, where, AXIS)
                write(seen, values)
                tlx.local_scatter(buffer, -values, where, AXIS)
        dump(out, buffer)

    x = sample(device, *shape, dtype=dtype)
    index = torch.rand(shape).argsort(axis)[tuple(map(slice, indices))].contiguous().to(device)
    seen, out = blank(device, *indices), blank(device, *shape)
    kernel[(1,)](x, index, seen, out, shape, indices, axis)
    assert_equal(seen, x.gather(axis, index))
    assert_equal(out, x.scatter(axis, index, -x.gather(axis, index)))


@pytest.mark.needs("tma")
def test_gather_from_a_transposed_slice(device):
    @triton.jit
    def kernel(x, index, out, row):
        buffer = tlx.local_alloc((32, 64), tl.float16, 1)[0]
        fetch(x, buffer, [0, 0])
        view = tlx.local_trans(tlx.local_slice(buffer, [row, 32], [16, 32]))
        write(out, tlx.local_gather(view, read(index, (8, 16)), 0))

    x, out = sample(device, 32, 64, dtype=torch.float16), blank(device, 8, 16)
    index = torch.randint(32, (8, 16)).to(device)
    kernel[(1,)](tiles(x, 32, 64), index.int(), out, 16)
    assert_equal(out, x[16:, 32:].T.gather(0, index))


@pytest.mark.parametrize("required", [False, True])
def test_a_register_layout_keeps_the_order_of_elements(device, warp_size, required):
    @triton.jit
    def kernel(x, sums, flat, LAYOUT: tl.constexpr, REQUIRED: tl.constexpr):
        buffer = tlx.local_alloc((64, 64), tl.float32, 1)[0]
        fill(buffer, x)
        if REQUIRED:
            first = tlx.require_layout(tlx.local_load(buffer), LAYOUT)
            second = tlx.require_layout(read(x, (64, 64)), LAYOUT)
        else:
            first = tlx.local_load(buffer, layout=LAYOUT)
            second = tlx.local_load(buffer, layout=LAYOUT)
        write(sums, tl.sum(first, 1))
        write(flat, second.reshape(4096))

    x = sample(device, 64, 64, dtype=torch.float32)
    sums, flat = (blank(device, size, dtype=torch.float32) for size in (64, 4096))
    layout = tlx.layout(shape=(128, 32), stride=(1, 128))
    kernel[(1,)](x, sums, flat, layout, required, num_warps=128 // warp_size)
    assert_equal(sums, x.sum(1))
    assert_equal(flat, x.flatten())


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float64])
def test_a_scalar_fills_a_buffer(device, dtype):
    @triton.jit
    def kernel(x, out, NUMBER: tl.constexpr):
        tile, cells = (
            tlx.local_alloc((16, 32), x.dtype.element_ty, 2),
            tlx.local_alloc((4,), x.dtype.element_ty, 1),
        )
        tlx.local_store(tile[0], tl.load(x))
        tlx.local_store(tile[1], NUMBER)
        tlx.local_store(cells[0], 0)
        tlx.local_store(tlx.local_slice(cells[0], (2,), (1,)), tl.load(x + 1))
        dump(out, tile[0])
        dump(out + 512, tile[1])
        dump(out + 1024, cells[0])

    x, out = sample(device, 2, dtype=dtype), blank(device, 1028, dtype=dtype)
    number = 0.1 if dtype.is_floating_point else -7
    kernel[(1,)](x, out, number)
    first, second = x.tolist()
    assert_equal(out, torch.tensor([first] * 512 + [number] * 512 + [0, 0, second, 0], dtype=dtype))


def test_a_scalar_fills_a_buffer_of_several_pieces(device):
    @triton.jit
    def kernel(out):
        tile = tlx.local_alloc((16, 48), tl.float32, 1)[0]
        tlx.local_store(tile, 3.0)
        tl.store(out, tl.sum(tl.sum(tlx.local_load(tile), 1), 0))

    out = blank(device, 1)
    kernel[(1,)](out)
    assert_equal(out, [3 * 16 * 48])
