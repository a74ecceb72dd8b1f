"""Small kernels for what AMD adds. The emulator runs their machine code too."""

import pytest
import tlx
import torch
import triton
import triton.language as tl
from triton.language.extra.cuda.inline_ptx_lib import _mul_f32x2, tanh_approx_fp32

# No spill, and no drained wait.
pytestmark = [pytest.mark.emulated, pytest.mark.filterwarnings("error::tlx.KernelWarning")]


def equal(actual, expected):
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


def integers(*shape, device, dtype=torch.float16):
    """Small enough that sums and products are exact."""
    return torch.randint(-3, 4, shape).to(device, dtype)


@triton.jit
def grid_of(ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def views_kernel(x, out, which, LAYOUT: tl.constexpr):
    tiles = tlx.local_alloc((32, 64), tl.float16, 2, layout=LAYOUT)
    alias = tlx.local_alloc((32, 64), tl.float16, 1, reuse=tiles, layout=LAYOUT)
    for slot in tl.static_range(2):
        tlx.local_store(tiles[slot], tl.load(x + slot * 2048 + grid_of(32, 64)))
    window = tlx.local_slice(tlx.local_trans(tiles[which]), [which * 32, 0], [32, 32])
    folded = tlx.local_slice(tlx.local_reshape(alias[0], (64, 32)), [32, 0], [32, 32])
    tl.store(out + grid_of(32, 32), tlx.local_load(window) + tlx.local_load(folded))


@pytest.mark.needs("amdgcn")
def test_views(device):
    x = integers(2, 32, 64, device=device)
    out = x.new_empty(32, 32)
    columns, rows = [[0, 1 << bit] for bit in range(6)], [[1 << bit, 0] for bit in range(5)]
    for layout in (None, tlx.shared_linear_layout_encoding(columns[:3] + rows + columns[3:])):
        views_kernel[(1,)](x, out.zero_(), 0, layout)
        equal(out, x[0].T[:32] + x[0].reshape(64, 32)[32:])


@triton.jit
def carried_kernel(a, b, out, steps):
    a_tiles = tlx.local_alloc((64, 64), tl.float16, 2)
    b_tiles = tlx.local_alloc((64, 64), tl.float16, 2)
    for slot in tl.static_range(2):
        tlx.local_store(a_tiles[slot], tl.load(a + slot * 4096 + grid_of(64, 64)))
        tlx.local_store(b_tiles[slot], tl.load(b + slot * 4096 + grid_of(64, 64)))
    left, right = tlx.local_load(a_tiles[0]), tl.trans(tlx.local_load(b_tiles[0]))
    acc = tl.zeros((64, 64), tl.float32)
    for step in range(1, steps + 1):
        acc = tl.dot(left, right, acc)
        left, right = tlx.local_load(a_tiles[step % 2]), tl.trans(tlx.local_load(b_tiles[step % 2]))
    tl.store(out + grid_of(64, 64), tl.dot(left, right, acc))


@pytest.mark.needs("amdgcn")
def test_operands_carried_by_a_loop(device):
    a, b = integers(2, 2, 64, 64, device=device)
    out = torch.empty(64, 64, device=device)
    carried_kernel[(1,)](a, b, out, 3)
    equal(out, 2 * (a.float() @ b.float().mT).sum(0))


@triton.jit
def buffer_kernel(x, out, sums, halves, old, n):
    at = tl.arange(0, 1024)
    values = tlx.buffer_load(x, at, at < n, other=7.0, cache=".cg")
    tlx.buffer_store(values, out, at, at < n + 16, cache=".cs")
    tl.store(old + at, tlx.buffer_atomic_add(sums, at, values, sem="relaxed"))
    tlx.buffer_atomic_add(halves, at ^ 2, values.to(tl.float16), at < n, contiguity=2)


@pytest.mark.needs("amdgcn")
def test_buffer_instructions(device):
    x, sums = (integers(n, device=device, dtype=torch.float32) for n in (992, 1024))
    out, old, before = x.new_empty(1008), torch.empty_like(sums), sums.clone()
    halves = torch.zeros_like(x).half()
    buffer_kernel[(1,)](x, out, sums, halves, old, 992)
    filled = torch.cat([x, x.new_full((32,), 7.0)])
    equal((out, old, sums), (filled[:1008], before, before + filled))
    equal(halves, x.view(-1, 2, 2).flip(1).flatten().half())


@triton.jit
def copies_kernel(x, out, rows, LAYOUT: tl.constexpr):
    tiles = tlx.local_alloc((64, 64), tl.float16, 6, layout=LAYOUT)
    at, mask = grid_of(64, 64), tl.arange(0, 64)[:, None] < rows
    tlx.async_load(x + at, tiles[0], mask, cache_modifier=".cg")
    tlx.async_load(x + at, tiles[1], mask, other=2.0)
    tlx.async_load(x + at.to(tl.int64) + (rows.to(tl.int64) >> 32) * 64, tiles[2], mask)
    tlx.async_load_commit_group()
    tlx.buffer_load_to_local(tiles[3], x, at, mask)
    tlx.buffer_load_to_local(tiles[4], x, at, mask, other=3.0)
    tlx.buffer_load_to_local(tiles[5], x, at, mask, other=rows.to(tl.float16))
    tlx.async_load_commit_group()
    token = tlx.async_load_wait_group(0)
    for slot in tl.static_range(6):
        tl.store(out + slot * 4096 + at, tlx.local_load(tiles[slot], token))


@pytest.mark.needs("buffer_load_to_lds")
def test_direct_copies(device):
    x = integers(40, 64, device=device)
    padded = tlx.padded_shared_layout_encoding.with_identity_for([(512, 8)], (64, 64))
    expected = torch.stack([torch.cat([x, x.new_full((24, 64), n)]) for n in (0, 2, 0, 0, 3, 40)])
    for layout in (None, padded, tlx.swizzled_layout(3, 3, 3)):
        out = x.new_empty(6, 64, 64)
        copies_kernel[(1,)](x, out, 40, layout)
        equal(out, expected)


@triton.jit
def ring_kernel(x, out, rows, OTHER: tl.constexpr):
    tiles = tlx.local_alloc((64, 64), tl.float16, 2)
    pointers, row = x + grid_of(64, 64), tl.arange(0, 64)[:, None]
    tlx.async_load(pointers, tiles[0], row < rows, OTHER)
    tlx.async_load_commit_group()
    total = tl.zeros((64, 64), tl.float16)
    for step in range(1, tl.cdiv(rows, 64) + 1):
        pointers += 4096
        tlx.async_load(pointers, tiles[step % 2], row < rows - step * 64, OTHER)
        tlx.async_load_commit_group()
        tlx.async_load_wait_group(1)
        total += tlx.local_load(tiles[1 - step % 2], relaxed=True)
    tlx.async_load_wait_group(0)
    tl.store(out + grid_of(64, 64), total)


@pytest.mark.needs("buffer_load_to_lds")
def test_masked_copies_in_flight(device):
    """The last steps mask whole waves."""
    x = integers(140, 64, device=device)
    for other in (None, -1.0):
        out = x.new_empty(64, 64)
        ring_kernel[(1,)](x, out, 140, other)
        equal(out, torch.cat([x, x.new_full((52, 64), other or 0)]).view(3, 64, 64).sum(0))


@triton.jit
def empty_groups_kernel(x, out, PENDING: tl.constexpr):
    tiles = tlx.local_alloc((1024,), tl.float32, 2)
    tlx.buffer_load_to_local(tiles[0], x, tl.arange(0, 1024))
    for _ in tl.static_range(3):
        tlx.async_load_commit_group()
    if PENDING:
        tlx.buffer_load_to_local(tiles[1], x, tl.arange(0, 1024))
        tlx.async_load_commit_group()
    tlx.async_load_wait_group(PENDING)
    tl.store(out + tl.arange(0, 1024), tlx.local_load(tiles[0], relaxed=True))
    tlx.async_load_wait_group(0)


@pytest.mark.needs("buffer_load_to_lds")
def test_a_wait_reaches_past_empty_groups(device):
    x = integers(1024, device=device, dtype=torch.float32)
    for pending in (0, 1):
        out = x.new_empty(1024)
        empty_groups_kernel[(1,)](x, out, pending)
        equal(out, x)


@triton.jit
def long_group_kernel(x, out):
    first = tlx.local_alloc((256,), tl.float32, 1)
    rest = tlx.local_alloc((128, 128), tl.float32, 1)
    tlx.buffer_load_to_local(first[0], x, tl.arange(0, 256))
    tlx.async_load_commit_group()
    tlx.buffer_load_to_local(rest[0], x + 1, grid_of(128, 128))  # 4 bytes a lane at a time.
    tlx.buffer_load_to_local(tlx.local_alloc((256,), tl.float32, 1)[0], x, tl.arange(0, 256))
    tlx.async_load_commit_group()
    tlx.async_load_wait_group(1)
    tl.store(out + tl.arange(0, 256), tlx.local_load(first[0], relaxed=True))
    tlx.async_load_wait_group(0)


@pytest.mark.needs("buffer_load_to_lds")
def test_more_copies_than_a_wait_can_count(device):
    x = integers(128 * 128 + 1, device=device, dtype=torch.float32)
    out = x.new_empty(256)
    long_group_kernel[(1,)](x, out)
    equal(out, x[:256])


@triton.jit
def staged_kernel(a, b, out, steps, LAG: tl.constexpr):
    a_tiles = tlx.local_alloc((128, 32), tl.float16, 2)
    right = tl.load(b + grid_of(32, 128))
    tlx.local_store(a_tiles[0], tl.load(a + grid_of(128, 32)))
    acc = tl.zeros((128, 128), tl.float32)
    for step in range(steps):
        with tlx.warp_pipeline_stage("load", priority=1):
            left = tlx.local_load(a_tiles[step % 2])
            ahead = tl.load(a + (step + 1) * 4096 + grid_of(128, 32), step + 1 < steps)
            if not LAG:
                tlx.local_store(a_tiles[(step + 1) % 2], ahead)
        with tlx.warp_pipeline_stage("multiply"):
            acc = tl.dot(left, right, acc)
            if LAG:
                tlx.local_store(a_tiles[(step + 1) % 2], ahead)
    tl.store(out + grid_of(128, 128), acc)


@pytest.mark.needs("mfma")
def test_warp_pipeline_through_registers(device, lag=False):
    a, b = integers(3, 128, 32, device=device), integers(32, 128, device=device)
    out = torch.empty(128, 128, device=device)
    staged_kernel[(1,)](a, b, out, 3, lag, num_warps=8)
    equal(out, a.float().sum(0) @ b.float())


@triton.jit
def pinned_kernel(a, b, out, steps):
    CDNA4: tl.constexpr = tlx.target_name() == "gfx950"
    MFMA: tl.constexpr = tlx.amd_mfma_layout(3 + CDNA4, [16, 16, 16 + 16 * CDNA4], True, [4, 1])
    A: tl.constexpr = tlx.dot_operand_layout(0, MFMA)
    B: tl.constexpr = tlx.dot_operand_layout(1, MFMA)
    tile = tlx.local_alloc((32, 64), tl.float16, 1)
    tlx.local_store(tile, tl.load(b + grid_of(32, 64)))
    left = tlx.amd_register_resident(tlx.require_layout(tl.load(a + grid_of(64, 32)), A), "agpr", 4)
    acc = tlx.zeros((64, 64), tl.float32, MFMA)
    for _ in range(steps):
        right = tlx.local_load(tile, layout=B)
        product = tlx.amd_scheduled_mfma(left, right, acc, "transient", initialize=True)
        acc = tlx.amd_scheduled_mfma(left, right, acc + product, "persistent", resident_operand=0)
        acc = tlx.amd_mfma_commit(acc)
    tlx.assert_same_layout(acc * 2, MFMA)
    half = tlx.amd_register_handoff(tlx.extract_slice(acc, [64, 32], [0, 32]))
    rows = tlx.rematerialized_range(0, 64, 1, placement=steps)[:, None]
    at = rows * 32 + tlx.rematerialized_range(0, 32, 2)[None, :]
    tl.store(tlx.assume_uniform(out) + at, tlx.release_layout(half))


@pytest.mark.needs("mfma")
def test_pinned_mfma(device):
    a, b = integers(64, 32, device=device), integers(32, 64, device=device)
    out = torch.empty(64, 32, device=device)
    pinned_kernel[(1,)](a, b, out, 3)
    equal(out, 6 * (a.float() @ b.float())[:, 32:])


@triton.jit
def linear_kernel(x, out, steps, LAYOUT: tl.constexpr):
    total = tlx.zeros((64, 32), tl.float32, LAYOUT)
    for _ in range(tlx.assume_uniform(steps)):
        total += tlx.require_layout(tl.load(x + grid_of(64, 32)), LAYOUT)
    tlx.assert_same_layout(total, LAYOUT)
    tl.store(out + grid_of(64, 32), tlx.release_layout(total))


def test_pinned_linear_layout(device, warp_size):
    x = integers(64, 32, device=device, dtype=torch.float32)
    out = torch.empty_like(x)
    columns = tlx.layout(shape=((64, 4), (8,)), stride=((32, 8), (1,)))
    warps = 256 // warp_size  # The layout is for 256 threads.
    linear_kernel[(1,)](x, out, 3, columns, num_warps=warps)
    equal(out, 3 * x)


@triton.jit
def pinned_addresses_kernel(x, out, steps, size, LAYOUT: tl.constexpr):
    at = tlx.require_layout(grid_of(64, 64), LAYOUT)
    pointers = tlx.require_layout(x + grid_of(64, 64), LAYOUT)
    total = tl.load(x + at, tlx.require_layout(at < size, LAYOUT), 0.0)
    for _ in range(steps):
        pointers += 4096
        total += tl.load(pointers)
    if tlx.target_name() == "gfx950":
        tile = tlx.local_alloc((64, 64), tl.float16, 1)
        tlx.buffer_load_to_local(tile[0], x, at)
        tlx.async_load_commit_group()
        total += tlx.local_load(tile[0], tlx.async_load_wait_group(0))
    else:
        total += tl.load(x + at)
    tl.store(out + at, total)


def test_pinned_addresses(device, warp_size):
    x = integers(3, 64, 64, device=device)
    out = x.new_empty(64, 64)
    rows = tlx.layout(shape=((8, 32), (8, 2)), stride=((8, 64), (1, 2048)))
    warps = 256 // warp_size
    pinned_addresses_kernel[(1,)](x, out, 2, 2048, rows, num_warps=warps)
    equal(out, x.sum(0) + torch.cat([x[0, :32], x[0, 32:] * 0]))


@triton.jit
def hinted_kernel(x, out, steps, OWN: tl.constexpr, GROUP: tl.constexpr, LATE: tl.constexpr):
    CDNA4: tl.constexpr = tlx.target_name() == "gfx950"
    MFMA: tl.constexpr = tlx.amd_mfma_layout(3 + CDNA4, [32, 32, 8 + 8 * CDNA4], True, [2, 2])
    a, b = tlx.local_alloc((64, 64), tl.float16, 1), tlx.local_alloc((64, 64), tl.float16, 1)
    acc = tl.zeros((64, 64), tl.float32)
    for step in range(steps):
        values = tl.load(x + step * 4096 + grid_of(64, 64))
        tlx.local_store(a, values)
        tlx.local_store(b, values)
        left = tlx.local_load(a, None, None, False, OWN, GROUP)
        acc = tl.dot(left, tlx.local_load(b, None, None, False, OWN, GROUP), acc)
        acc += tlx.require_layout(values, MFMA, late_address_compute=LATE)
    tl.store(out + grid_of(64, 64), acc)


@pytest.mark.needs("mfma")
def test_address_hints(device):
    x = integers(2, 64, 64, device=device)
    for hints in (
        (False, None, False),
        (True, None, False),
        (False, 7, False),
        (False, None, True),
    ):
        out = torch.empty(64, 64, device=device)
        hinted_kernel[(1,)](x, out, 2, *hints)
        equal(out, (x.float() @ x.float() + x).sum(0))


@triton.jit
def regions_kernel(x, table, out, rounds):
    rows = tlx.local_alloc((1024,), tl.float32, 1)
    full, read = tlx.alloc_barriers(1), tlx.alloc_warp_barrier(1, num_warps=2, num_arrivals=2)
    for lap in range(rounds):
        source = x + tl.load(table + lap) * 1024  # Only the default waves can compute this.
        with tlx.async_tasks():
            with tlx.async_task("default"):
                tlx.barrier_wait(read, lap & 1 ^ 1)
                values = tl.load(source + tl.arange(0, 1024))
                tlx.local_store(rows, values - tl.max(values))
                tlx.barrier_arrive(full)
            with tlx.async_task(num_warps=2, replicate=2):
                tlx.barrier_wait(full, lap & 1, pred=rounds > 0)
                total = tl.sum(tlx.local_load(rows)) + tl.load(source)
                tlx.barrier_arrive(read)
                tl.store(out + lap * 2 + tlx.async_task_replica_id(), total)
    with tlx.async_tasks():
        with tlx.async_task("default"):
            pass
        with tlx.async_task(num_warps=1):
            tl.store(out + rounds * 2, tl.max(tlx.thread_id(0) + tl.zeros([64], tl.int32)))


@pytest.mark.needs("amdgcn")
def test_regions_in_a_loop(device, warp_size):
    x = integers(3, 1024, device=device, dtype=torch.float32)
    table, out = torch.tensor([2, 0, 1], dtype=torch.int32, device=device), x.new_empty(7)
    regions_kernel[(1,)](x, table, out, 3)
    totals = ((x - x.amax(1, keepdim=True)).sum(1) + x[:, 0])[table]
    equal(out[:6], totals.repeat_interleave(2))
    assert out[6] // warp_size == 4  # A thread of the fifth wave.


@triton.jit
def wide_worker_kernel(out):
    with tlx.async_tasks():
        with tlx.async_task("default"):
            pass
        with tlx.async_task(num_warps=8):
            tl.store(out + tl.arange(0, 512), tl.arange(0, 512))


@pytest.mark.needs("amdgcn")
def test_worker_wider_than_the_launch(device):
    out = torch.zeros(512, dtype=torch.int32, device=device)
    wide_worker_kernel[(1,)](out)
    equal(out, torch.arange(512).to(out))


@triton.jit
def divided_wave_kernel(out):
    with tlx.async_tasks():
        with tlx.async_task("default"):
            pass
        with tlx.async_task(num_warps=4):
            tl.store(out, 1)
            tl.debug_barrier()
            tl.store(out + 1, 2)


@pytest.mark.needs("amdgcn")
def test_sync_between_two_stores_by_one_lane(device):
    out = torch.zeros(2, dtype=torch.int32, device=device)
    divided_wave_kernel[(1,)](out)
    assert out.tolist() == [1, 2]


@triton.jit
def helpers_kernel(x):
    values = tl.load(x + tl.arange(0, 256))
    tl.store(x + tl.arange(0, 256), _mul_f32x2(tanh_approx_fp32(values), values))
    tlx.clock64()


@pytest.mark.needs("amdgcn")
def test_helpers_written_for_nvidia(device):
    x = torch.randn(256).to(device)
    expected = x.tanh() * x
    helpers_kernel[(1,)](x)
    torch.testing.assert_close(x, expected)


@triton.jit
def scaled_kernel(a, b, scales, out):
    left = tl.load(a + grid_of(64, 128)).to(tl.float8e5)
    right = tl.load(b + grid_of(128, 64)).to(tl.float8e5)
    exponents = tl.load(scales + grid_of(64, 4))
    product = tlx.dot_scaled(left, exponents, "e5m2", right, exponents, "e5m2")
    tl.store(out + grid_of(64, 64), product)


@pytest.mark.targets("gfx950", "sm90")  # Triton 3.6 has no FP8 by FP8 tl.dot_scaled for gfx942.
@pytest.mark.emulated(False)  # The emulator has no scaled MFMA.
def test_scaled_dot(device):
    a, b = integers(64, 128, device=device), integers(128, 64, device=device)
    scales = torch.randint(126, 129, (64, 4), dtype=torch.uint8).to(device)
    out = torch.empty(64, 64, device=device)
    scaled_kernel[(1,)](a, b, scales, out)
    factors = (2.0 ** (scales.float() - 127)).repeat_interleave(32, 1)
    equal(out, (a * factors) @ (b * factors.T))


@pytest.mark.needs("buffer_load_to_lds")
def test_a_narrow_async_load_goes_through_registers(device, monkeypatch):
    @triton.jit
    def kernel(x, out, n):
        at, rows = tl.arange(0, 512), tlx.local_alloc((512,), tl.float16, 3)
        tlx.async_load(x + at, rows[0])
        tlx.async_load(x + 3 * at, rows[1], at < n)
        tlx.async_load(x + at, rows[2], at < n, other=1.0)
        tlx.async_load_commit_group()
        tlx.async_load_wait_group(0)
        for slot in tl.static_range(3):
            tl.store(out + slot * 512 + at, tlx.local_load(rows[slot], relaxed=True))

    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    x, kept = integers(1536, device=device), torch.arange(512, device=device) < 301
    out = x.new_empty(3, 512)
    with pytest.warns(tlx.KernelWarning, match="through registers") as caught:
        kernel[(1,)](x, out, 301)
    assert len({warning.lineno for warning in caught}) == 2
    equal(out, torch.stack([x[:512], x[::3].where(kept, 0), x[:512].where(kept, 1)]))


@pytest.mark.needs("buffer_load_to_lds")
def test_a_direct_copy_of_rank_three(device):
    @triton.jit
    def kernel(x, out):
        at = grid_of(32, 8)[:, :, None] * 8 + tl.arange(0, 8)[None, None, :]
        tile = tlx.local_alloc((32, 8, 8), tl.float16, 1)
        tlx.buffer_load_to_local(tile, x, at)
        tlx.async_load_commit_group()
        tlx.async_load_wait_group(0)
        tl.store(out + at, tlx.local_load(tile))

    x = integers(2048, device=device)
    kernel[(1,)](x, out := torch.empty_like(x))
    equal(out, x)


@pytest.mark.needs("bf16_buffer_atomics")
def test_an_atomic_on_pairs_needs_only_four_aligned_bytes(target):
    @triton.jit
    def kernel(x, total):
        at = tl.arange(0, 512)
        tlx.buffer_atomic_add(total, at, tl.load(x + at), contiguity=2)

    x, total = integers(512, device="cpu").bfloat16(), torch.zeros(514, dtype=torch.bfloat16)
    assert "atomic_pk_add_bf16" in tlx.compile(kernel, x, total[2:], target=target).ir["amdgcn"]
    with tlx.simulate(target):
        kernel[(1,)](x, total[2:])
        equal(total[2:], x)
        with pytest.raises(tlx.KernelError, match="not aligned to 4 bytes"):
            kernel[(1,)](x, total[1:])


@pytest.mark.targets("gfx950")
def test_work_after_a_loops_only_stage_is_its_second(device):
    @triton.jit
    def kernel(x, out, trips):
        at, row = tl.arange(0, 512), tlx.local_alloc((512,), tl.float32, 1)
        for trip in range(trips):
            with tlx.warp_pipeline_stage("write"):
                values = tlx.buffer_load(x, trip * 512 + at)
                tlx.local_store(row, values)
            tlx.buffer_store(values * 2, out, trip * 512 + at)

    x = integers(3, 512, device=device, dtype=torch.float32)
    kernel[(1,)](x, out := torch.empty_like(x), 3, num_warps=8)
    equal(out, 2 * x)


@triton.jit
def columns_kernel(x, out, SHIFT: tl.constexpr = 0):
    rows, columns = tl.arange(0, 2)[:, None], tl.arange(0, 256)[None, :]
    by_column: tl.constexpr = tlx.layout(shape=((256,), (2,)), stride=((1,), (256,)))
    cells = tlx.require_layout(rows + 2 * columns, by_column)
    tl.store(out + cells, tlx.buffer_load(x, cells + SHIFT, contiguity=2))


@pytest.mark.needs("mfma")
def test_contiguity_along_a_threads_registers(device):
    x, out = torch.arange(512.0, device=device), torch.zeros(512, device=device)
    columns_kernel[(1,)](x, out)
    assert torch.equal(out, x)
