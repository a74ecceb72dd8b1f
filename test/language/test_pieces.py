"""Tiles whose extents are not powers of two: in registers, buffers, copies and pipes."""

import warnings

import pytest
import tlx
import torch
import triton
import triton.language as tl
from support.pieces import read_matrix, write_matrix
from support.tiles import assert_equal, blank, fetch, sample, tiles
from triton.language.extra import libdevice

SHAPES = [(64, 96), (48, 32), (24, 40)]


@pytest.mark.parametrize("shape", SHAPES)
def test_operators_casts_and_broadcasts(device, shape):
    @triton.jit
    def kernel(x, out, limit, M: tl.constexpr, N: tl.constexpr):
        tile, rows, columns = read_matrix(x, M, N), tl.arange(0, M), tl.arange(0, N)
        whole = tile.to(tl.int32)
        mixed = (2 - whole) * rows[:, None] + (~whole & 7) + tl.full((M, N), limit, tl.int32)
        mixed += max(-whole, columns[None, :]) + libdevice.floor(tile / 4).to(tlx.dtype_of(whole))
        result = tl.where((columns < limit)[None, :] & (tile != 3), mixed, tl.abs(whole) >> 1)
        write_matrix(out, result.T + tl.zeros_like(whole).trans())

    x, out = sample(device, *shape), blank(device, *shape[::-1])
    kernel[(1,)](x, out, 21, *shape)
    whole, (rows, columns) = x.int(), (torch.arange(n, device=device) for n in shape)
    mixed = (2 - whole) * rows[:, None] + (~whole & 7) + 21 + (-whole).maximum(columns) + whole // 4
    assert_equal(out.T, torch.where((columns < 21) & (x != 3), mixed, whole.abs() >> 1))


@triton.jit
def farther_from_zero(a, b):
    result = a
    if tl.abs(b) > tl.abs(a):
        result = b
    return result


@pytest.mark.parametrize(("shape", "axis"), [((64, 96), 0), ((64, 96), 1), ((24, 40), -1)])
def test_reductions(device, shape, axis):
    @triton.jit
    def kernel(x, out, M: tl.constexpr, N: tl.constexpr, AXIS: tl.constexpr):
        tile = read_matrix(x, M, N)
        total = tl.sum(tile, AXIS)
        LEFT: tl.constexpr = total.shape[0]
        out += tl.arange(0, LEFT)
        tl.store(out, total)
        tl.store(out + LEFT, tile.max(axis=AXIS, keep_dims=True).reshape(LEFT))
        tl.store(out + 2 * LEFT, tl.argmin(tile, AXIS))
        tl.store(out + 3 * LEFT, tl.abs(tl.reduce(tile, AXIS, farther_from_zero)))
        tl.store(out + 4 * LEFT, tl.sum(tile) * tlx.size_of(tl.int8))

    x = sample(device, *shape)
    out = blank(device, 5, x.sum(axis).numel())
    kernel[(1,)](x, out, *shape, axis)
    expected = x.sum(axis), x.amax(axis), x.argmin(axis), x.abs().amax(axis), x.sum()
    assert_equal(out, torch.stack(torch.broadcast_tensors(*expected)))


def test_softmax_scan_and_atomics(device):
    @triton.jit
    def kernel(x, soft, scanned, total, limit):
        at = tl.arange(0, 16)[:, None] * 80 + tl.max_contiguous(tl.arange(0, 80), 80)[None, :]
        tile = tl.load(x + at, tl.arange(0, 80)[None, :] < limit, other=-100.0)
        tl.store(soft + at, tl.softmax(tile / 50, 1, keep_dims=True))
        tl.store(scanned + at, tl.cumsum(tile, 0))
        tl.atomic_add(total + at, tile.to(tlx.dtype_of(total)))

    x, total = sample(device, 16, 80), blank(device, 16, 80)
    soft, scanned = blank(device, 16, 80), blank(device, 16, 80)
    kernel[(1,)](x, soft, scanned, total, 70)
    x[:, 70:] = -100
    torch.testing.assert_close(soft, (x / 50).softmax(1))
    assert_equal(scanned, x.cumsum(0))
    assert_equal(total, x + 111)


@triton.jit
def step(pair, scale):
    return pair[1], pair[0] * scale + pair[1]


@pytest.mark.parametrize("trips", [0, 5])
def test_loops_branches_and_calls_carry_tiles(device, trips):
    @triton.jit
    def kernel(x, out, trips):
        with tlx.async_tasks():
            with tlx.async_task("default"):
                pass
            with tlx.async_task(num_warps=2):
                pair = read_matrix(x, 8, 48), tl.zeros((8, 48), tl.float32)
                for trip in range(trips):
                    pair = step(pair, 2) if trip % 2 else step(pair, -1)
                write_matrix(out, pair[0] - pair[1])

    x, out = sample(device, 8, 48), blank(device, 8, 48)
    kernel[(1,)](x, out, trips)
    a, b = x, 0
    for trip in range(trips):
        a, b = b, a * (2 if trip % 2 else -1) + b
    assert_equal(out, a - b)


@pytest.mark.emulated
def test_triton_s_own_dot(device):
    @triton.jit
    def kernel(a, b, c):
        ones = tl.full((32, 48), 1, tlx.dtype_of(c))
        write_matrix(c, tl.dot(read_matrix(a, 32, 96), read_matrix(b, 96, 48), ones))

    a, b = (sample(device, *s, dtype=torch.float16, limit=3) for s in ((32, 96), (96, 48)))
    c = blank(device, 32, 48)
    kernel[(1,)](a, b, c)
    assert_equal(c, a.double() @ b.double() + 1)


@pytest.mark.emulated
@pytest.mark.parametrize("shape", [(64, 96), (48, 128), (24, 40)])
def test_buffers_keep_their_slots_apart(device, shape):
    @triton.jit
    def kernel(x, out, slots, M: tl.constexpr, N: tl.constexpr):
        array = tlx.local_alloc((M, N), tl.float16, 3)
        for slot in range(slots):
            tlx.local_store(array[slot], read_matrix(x + slot * M * N, M, N))
        for slot in tl.static_range(3):
            write_matrix(out + slot * M * N, tlx.local_load(tlx.local_trans(array[2 - slot])))

    x, out = sample(device, 3, *shape, dtype=torch.float16), blank(device, 3, *shape[::-1])
    kernel[(1,)](x, out, 3, *shape)
    assert_equal(out, x.flip(0).mT)


@pytest.mark.parametrize("known", [True, False], ids=["constant", "runtime"])
@pytest.mark.parametrize(
    ("at", "shape"),
    [((16, 0), (64, 96)), ((32, 32), (48, 64)), ((72, 80), (8, 16)), ((0, 48), (80, 16))],
)
def test_windows(device, at, shape, known):
    @triton.jit
    def kernel(x, out, row, column, AT: tl.constexpr, SHAPE: tl.constexpr):
        buffer = tlx.local_alloc((80, 96), tl.float32, 1)[0]
        tlx.local_store(buffer, read_matrix(x, 80, 96))
        window = tlx.local_slice(buffer, (row, column) if AT is None else AT, SHAPE)
        tlx.local_store(window, -tlx.local_load(window))
        write_matrix(out, tlx.local_load(buffer))

    x, out = sample(device, 80, 96), blank(device, 80, 96)
    kernel[(1,)](x, out, *at, at if known else None, shape)
    x[at[0] : at[0] + shape[0], at[1] : at[1] + shape[1]] *= -1
    assert_equal(out, x)


def test_rows_unaligned_windows_and_reuse(device):
    @triton.jit
    def kernel(x, row, rows, first):
        earlier = tlx.local_alloc((64, 80), tl.float32, 1)
        buffer = tlx.local_alloc((16, 48), tl.float32, 2, reuse=earlier)[1]
        tlx.local_store(buffer, read_matrix(x, 16, 48))
        tl.store(row + tl.arange(0, 48), tlx.local_load(buffer[first]))
        write_matrix(rows, tlx.local_load(tlx.local_slice(buffer, [first, 0], [4, 48])))

    x, row, rows = sample(device, 16, 48), blank(device, 48), blank(device, 4, 48)
    kernel[(1,)](x, row, rows, 5)
    assert_equal(row, x[5])
    assert_equal(rows, x[5:9])


@pytest.mark.needs("async_copy")
def test_masked_async_load(device):
    @triton.jit
    def kernel(x, out, rows):
        buffer = tlx.local_alloc((64, 96), tl.float32, 1)[0]
        row = tl.arange(0, 64)[:, None]
        tlx.async_load(x + row * 96 + tl.arange(0, 96), buffer, row < rows)
        tlx.async_load_commit_group()
        tlx.async_load_wait_group(0)
        write_matrix(out, tlx.local_load(buffer))

    x, out = sample(device, 50, 96), blank(device, 64, 96)
    kernel[(1,)](x, out, 50)
    assert_equal(out, torch.nn.functional.pad(x, (0, 0, 0, 14)))


@pytest.mark.needs("ptx")
def test_async_load_into_cut_rows_wider_than_a_piece(device):
    @triton.jit
    def kernel(x, out, WIDTH: tl.constexpr):
        buffer = tlx.local_alloc((48, 128), tl.float16, 1)[0]
        at = tl.arange(0, 48)[:, None] * 128 + tl.arange(0, WIDTH)
        for start in tl.static_range(0, 128, WIDTH):
            tlx.async_load(x + start + at, tlx.local_slice(buffer, [0, start], [48, WIDTH]))
        tlx.async_load_commit_group()
        tlx.async_load_wait_group(0)
        write_matrix(out, tlx.local_load(buffer))

    x = sample(device, 48, 128, dtype=torch.float16)
    whole, by_windows = (blank(device, 48, 128, dtype=torch.float16) for _ in range(2))
    with pytest.warns(tlx.KernelWarning, match="through registers"):
        kernel[(1,)](x, whole, 128)
    with warnings.catch_warnings():
        warnings.simplefilter("error", tlx.KernelWarning)
        kernel[(1,)](x, by_windows, 64)
    assert_equal(whole, x)
    assert_equal(by_windows, x)


BLOCKS = [(64, 96), (176, 64), (48, 128), (24, 40), (320, 32)]


def padded_block(x, at, block):
    inside = x[at[0] : at[0] + block[0], at[1] : at[1] + block[1]]
    missing = 0, block[1] - inside.shape[1], 0, block[0] - inside.shape[0]
    return torch.nn.functional.pad(inside, missing)


@pytest.mark.needs("tma")
@pytest.mark.parametrize("made_on", ["host", "device", "slot"])
@pytest.mark.parametrize("block", BLOCKS)
def test_tma_stops_at_the_tensor_s_edges(device, block, made_on):
    @triton.jit
    def described(x, BLOCK: tl.constexpr, MADE_ON: tl.constexpr):
        if MADE_ON == "device":
            x = tl.make_tensor_descriptor(x, [180, 120], [120, 1], BLOCK)
        elif MADE_ON == "slot":
            slot = tlx.allocate_tensor_descriptor(1)
            tlx.make_tensor_descriptor(slot, x, [180, 120], [120, 1], BLOCK)
            x = tlx.reinterpret_tensor_descriptor(slot, BLOCK, tl.float16)
        return x

    @triton.jit
    def kernel(x, y, seen, row, BLOCK: tl.constexpr, MADE_ON: tl.constexpr):
        source, target = described(x, BLOCK, MADE_ON), described(y, BLOCK, MADE_ON)
        buffer = tlx.local_alloc(source.block_shape, source.dtype, 2)[1]
        tlx.async_descriptor_prefetch_tensor(source, [row, 32])
        fetch(source, buffer, [row, 32])
        write_matrix(seen, tlx.local_load(buffer))
        tlx.async_descriptor_store(target, buffer, [row, 32])
        tlx.async_descriptor_store_wait(0)

    x, y = sample(device, 180, 120, dtype=torch.half), blank(device, 180, 120, dtype=torch.half)
    seen, expected = blank(device, *block), y.clone()
    arguments = [tiles(t, *block) if made_on == "host" else t for t in (x, y)]
    kernel[(1,)](*arguments, seen, 10, block, made_on)
    assert_equal(seen, padded_block(x, (10, 32), block))
    part = slice(10, 10 + block[0]), slice(32, 32 + block[1])
    expected[part] = x[part]
    assert_equal(y, expected)


@pytest.mark.parametrize("block", BLOCKS[:3])
def test_a_descriptor_s_own_load_and_store(device, block):
    @triton.jit
    def kernel(source, target, row):
        tile = source.load([row, 32]) + source.shape[0]
        target.store([0, 0], tile.to(tlx.dtype_of(target)))

    x, out = sample(device, 180, 120, dtype=torch.float16), blank(device, *block)
    kernel[(1,)](tiles(x, *block), tiles(out, *block), 10)
    assert_equal(out, padded_block(x, (10, 32), block) + 180)


@pytest.mark.needs("tma")
def test_a_plain_descriptor_fills_some_of_the_pieces(device):
    @triton.jit
    def kernel(desc, out, parts):
        buffer = tlx.local_alloc((192, 128), tl.float16, 1)[0]
        for part in range(parts):
            fetch(desc, tlx.local_slice(buffer, [part * 64, 0], [64, 128]), [128 - part * 64, 0])
        write_matrix(out, tlx.local_load(buffer))

    x, out = sample(device, 192, 128, dtype=torch.float16), blank(device, 192, 128)
    kernel[(1,)](tiles(x, 64, 128), out, 3)
    assert_equal(out, x.view(3, 64, 128).flip(0).view(192, 128))


@pytest.mark.needs("tma", "clusters")
@pytest.mark.parametrize(("block", "ctas"), [((176, 64), 1), ((88, 64), 2), ((32, 96), 2)])
def test_pipes(device, block, ctas):
    @triton.jit
    def kernel(desc, x, out, M: tl.constexpr, N: tl.constexpr):
        ring = tlx.pipe(2, desc, ((M, N), tl.float16), multicast=(True, False))
        with tlx.async_tasks():
            with tlx.async_task("default"):
                for item in range(5):
                    rows = item * M + tl.arange(0, M)[:, None]
                    ring.load(item, (desc, [item, 0, 0]), x + rows * N + tl.arange(0, N))
                ring.drain(5)
            with tlx.async_task(num_warps=4):
                total = tl.zeros((M, N), tl.float32)
                for item in range(5):
                    first, second = ring.wait(item)
                    total += tlx.local_load(first) * item + tlx.local_load(second)
                    ring.release(item)
                write_matrix(out + tl.program_id(0) * M * N, total)

    shape = block[0] * ctas, block[1]
    x, out = sample(device, 5, *shape, dtype=torch.float16), blank(device, ctas, *shape)
    kernel[(ctas,)](tiles(x, 1, *block), x, out, *shape, ctas_per_cga=(ctas, 1, 1))
    weights = torch.arange(1, 6, device=device)[:, None, None]
    assert_equal(out, (x.float() * weights).sum(0).expand_as(out))


@pytest.mark.needs("tma")
def test_pages_fill_a_tile_of_80_rows(device):
    @triton.jit
    def kernel(pool, table, out):
        buffer = tlx.local_alloc((80, 96), tl.float16, 1)[0]
        fetch(pool, buffer, [tlx.lookup_pages(table, 0, 5, 5), 0, 0])
        write_matrix(out, tlx.local_load(buffer))

    pool, out = sample(device, 9, 16, 96, dtype=torch.float16), blank(device, 80, 96)
    table = torch.tensor([7, 0, 3, 8, 2], dtype=torch.int32, device=device)
    kernel[(1,)](tiles(pool, 1, 16, 96), table, out)
    assert_equal(out, pool[table].view(80, 96))
