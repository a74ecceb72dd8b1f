"""Regions and tasks, and ordinary Triton inside them."""

import pytest
import tlx
import torch
import triton
import triton.language as tl
from support.cases import only_with
from support.tiles import assert_equal, blank, dump, fetch, fill, read, sample, tiles, write

WARPS = [1, 2, 4, 8]


@triton.jit
def shape_ops(x, out):
    """Writes six 32 x 32 planes."""
    tile = read(x, (32, 32))
    write(out, tl.trans(tile) + tl.sum(tile, 0)[None, :] + tl.max(tile, 1)[:, None] + tl.sum(tile))
    even, odd = tl.split(tile.reshape(32, 16, 2))
    write(out + 1024, tl.join(odd, even).reshape(32, 32))
    write(out + 2048, tl.cumsum(tile, 1))
    write(out + 3072, tl.flip(tile, 1))
    write(out + 4096, tl.gather(tile, tl.abs(tile).to(tl.int32) % 32, 0))
    write(
        out + 5120, tl.argmin(tile, 1)[:, None] + tl.histogram(read(x, (64,)).to(tl.int32) & 31, 32)
    )


@pytest.mark.parametrize("warps", WARPS)
def test_reductions_and_shape_ops_in_a_task(device, warps):
    @triton.jit
    def kernel(x, out, total, WARPS: tl.constexpr):
        with tlx.async_tasks():
            with tlx.async_task("default"):
                tl.store(total, tl.sum(read(x, (32, 32))))
            with tlx.async_task(num_warps=WARPS):
                shape_ops(x, out)

    x, out, total = sample(device, 32, 32), blank(device, 6, 32, 32), blank(device, 1)
    kernel[(1,)](x, out, total, warps)
    x = x.cpu()
    expected = [
        x.T + x.sum(0) + x.amax(1, keepdim=True) + x.sum(),
        x.view(32, 16, 2).flip(2).view(32, 32),
        x.cumsum(1),
        x.flip(1),
        x.gather(0, x.abs().long() % 32),
        x.argmin(1, keepdim=True) + torch.bincount(x[:2].flatten().long() & 31, minlength=32),
    ]
    assert_equal(out, torch.stack(expected))
    assert_equal(total[0], x.sum())


@pytest.mark.needs("tma")
@pytest.mark.parametrize("warps", WARPS)
def test_tl_dot_and_descriptor_methods_in_a_task(device, warps):
    @triton.jit
    def kernel(a, b, c, sums, steps, WARPS: tl.constexpr):
        with tlx.async_tasks():
            with tlx.async_task("default"):
                sums.atomic_add([0, 0], a.load([0, 0]).to(tl.float32))
            with tlx.async_task(num_warps=WARPS):
                acc = tl.zeros((64, 32), tl.float32)
                for k in tl.range(0, steps * 32, 32, num_stages=3):
                    acc = tl.dot(a.load([0, k]), b.load([0, k]).T, acc)
                c.store([0, 0], acc)

    a, b = (sample(device, rows, 96, dtype=torch.float16) for rows in (64, 32))
    c, sums = blank(device, 64, 32), blank(device, 64, 32)
    kernel[(1,)](*(tiles(t, len(t), 32) for t in (a, b, c, sums)), 3, warps)
    assert_equal(c, a.double() @ b.double().T)
    assert_equal(sums, a[:, :32] + 111)


@pytest.mark.parametrize(
    "dtype, precision",
    [(torch.float32, "ieee"), only_with("ptx", torch.float32, "tf32x3"), (torch.int8, None)],
)
def test_tl_dot_of_other_types_in_a_task(device, dtype, precision):
    @triton.jit
    def kernel(a, b, c, PRECISION: tl.constexpr):
        with tlx.async_tasks():
            with tlx.async_task("default"):
                pass
            with tlx.async_task(num_warps=8):
                write(c, tl.dot(read(a, (64, 32)), read(b, (32, 32)), input_precision=PRECISION))

    a, b = sample(device, 64, 32, dtype=dtype), sample(device, 32, 32, dtype=dtype)
    c = blank(device, 64, 32)
    kernel[(1,)](a, b, c, precision)
    assert_equal(c, a.double() @ b.double())


def test_atomics_count_once_in_tasks_of_any_size(device):
    @triton.jit
    def bump(counters, tickets):
        tl.atomic_add(counters + tl.arange(0, 16), 1)
        ticket = tl.atomic_add(counters + 16, 1)
        tl.store(tickets + ticket * 256 + tl.arange(0, 256), ticket)

    @triton.jit
    def kernel(counters, tickets):
        with tlx.async_tasks():
            with tlx.async_task("default"):
                bump(counters, tickets)
            with tlx.async_task(num_warps=1):
                bump(counters, tickets)
            with tlx.async_task(num_warps=2):
                bump(counters, tickets)
            with tlx.async_task(num_warps=8):
                bump(counters, tickets)

    counters, tickets = blank(device, 17, dtype=torch.int32).zero_(), blank(device, 12, 256)
    kernel[(3,)](counters, tickets)
    assert_equal(counters, [12] * 17)
    assert_equal(tickets, torch.arange(12)[:, None].expand(12, 256))


@triton.jit
def first_thread(out, THREADS: tl.constexpr):
    tl.store(out, tl.min(tlx.thread_id(0) + tl.zeros((THREADS,), tl.int32) - tl.arange(0, THREADS)))


@pytest.mark.parametrize(
    "starts, expected",
    [
        ((None, None), [0, 12, 4, 8]),
        only_with("ptx", (4, 12), [0, 4, 12, 16]),  # AMD has at most 16 waves.
    ],
)
def test_workers_are_placed_largest_first_or_as_asked(device, warp_size, starts, expected):
    @triton.jit
    def kernel(out, SMALL: tl.constexpr, LARGE: tl.constexpr, LANES: tl.constexpr):
        with tlx.async_tasks():
            with tlx.async_task(num_warps=2, warp_group_start_id=SMALL):
                first_thread(out + 1, 2 * LANES)
            with tlx.async_task(num_warps=4, replicate=2, warp_group_start_id=LARGE):
                first_thread(out + 2 + tlx.async_task_replica_id(), 4 * LANES)
            with tlx.async_task("default"):
                first_thread(out, 4 * LANES)

    out = blank(device, 4)
    kernel[(1,)](out, *starts, warp_size)
    assert_equal(out / warp_size, expected)


@pytest.mark.parametrize(
    "warps, registers", [(4, None), only_with("setmaxnreg", 4, 96), only_with("setmaxnreg", 8, 64)]
)
def test_the_default_task_replicates(device, warps, registers):
    @triton.jit
    def scaled(x, out):
        copy: tl.constexpr = tlx.async_task_replica_id()
        write(out + copy * 512, read(x, (512,)) * (copy + 2))

    @triton.jit
    def kernel(x, out, REGISTERS: tl.constexpr):
        with tlx.async_tasks():
            with tlx.async_task("default", replicate=2, registers=REGISTERS):
                scaled(x, out)
            with tlx.async_task(num_warps=1, replicate=3, num_regs=REGISTERS):
                scaled(x, out + 1024)

    x, out = sample(device, 512), blank(device, 5, 512)
    kernel[(1,)](x, out, registers, num_warps=warps)
    assert_equal(out, torch.stack([x * factor for factor in (2, 3, 2, 3, 4)]))


@pytest.mark.needs("clusters")
@pytest.mark.parametrize("worker", [False, True])
def test_a_constexpr_if_chooses_tasks(device, worker):
    @triton.jit
    def kernel(x, out, WORKER: tl.constexpr):
        outer = read(x, (128,))
        with tlx.async_tasks(
            exclusive=True, no_ending_cluster_sync=True, mbarrier_try_wait_suspend_ns=50
        ):
            with tlx.async_task("default"):
                write(out, outer + 1)  # Only the default task may read an outer tensor.
            if WORKER:
                with tlx.async_task(num_warps=4):
                    write(out + 128, read(x, (128,)))

    x, out = sample(device, 128), blank(device, 2, 128)
    kernel[(1,)](x, out, worker)
    assert_equal(out, torch.stack([x + 1, x if worker else blank(device, 128)]))


@pytest.mark.parametrize("registers", [None, only_with("setmaxnreg", 64)])
def test_regions_follow_one_another_and_repeat(device, registers):
    @triton.jit
    def kernel(x, out, rounds, REGISTERS: tl.constexpr):
        buffers = tlx.local_alloc((256,), tl.float32, 2)
        fill(buffers[0], x)
        step = 1
        for _ in range(rounds):
            with tlx.async_tasks():
                with tlx.async_task("default"):
                    step = 1000  # No value leaves a task.
                with tlx.async_task(num_warps=8, registers=REGISTERS):
                    tlx.local_store(buffers[1], tlx.local_load(buffers[0]) + step)
            with tlx.async_tasks():
                with tlx.async_task(num_warps=1, registers=REGISTERS):
                    tlx.local_store(buffers[0], tlx.local_load(buffers[1]) * 2)
                with tlx.async_task("default"):
                    pass
        dump(out, buffers[0])

    x, out = sample(device, 256), blank(device, 256)
    kernel[(1,)](x, out, 3, registers)
    assert_equal(out, x * 8 + 14)


def test_a_cta_may_return_before_a_region(device):
    @triton.jit
    def kernel(x, out):
        buffers = tlx.local_alloc((128,), tl.float32, 1)
        if tl.program_id(0) == 1:
            return
        fill(buffers[0], x)
        with tlx.async_tasks():
            with tlx.async_task("default"):
                pass
            with tlx.async_task(num_warps=2):
                dump(out + tl.program_id(0) * 128, buffers[0])

    x, out = sample(device, 128), blank(device, 3, 128)
    kernel[(3,)](x, out)
    assert_equal(out, torch.stack([x, blank(device, 128), x]))


@tl.core._aggregate
class Channel:
    data: tlx.buffered_tensor
    full: tlx.mbarrier
    scale: tl.tensor
    SLOT: tl.constexpr

    @triton.constexpr_function
    def __init__(self, data, full, scale, SLOT):
        self.data, self.full, self.scale, self.SLOT = data, full, scale, tl.constexpr(SLOT)

    @triton.jit
    def send(self, tile):
        tlx.local_store(self.data[self.SLOT], tile * self.scale)
        tlx.barrier_arrive(self.full[self.SLOT])

    @triton.jit
    def receive(self):
        tlx.barrier_wait(self.full[self.SLOT], 0)
        return tlx.local_load(self.data[self.SLOT])


def test_tasks_capture_aggregates_tuples_and_scalars_of_every_width(device):
    @triton.jit
    def kernel(x, out, scale, numbers):
        channel = Channel(tlx.local_alloc([128], tl.float32, 2), tlx.alloc_barriers(2), scale, 1)
        wide, narrow = numbers
        flag = wide > 0
        small = (
            narrow.to(tl.int8),
            narrow.to(tl.float16),
            narrow.to(tl.bfloat16),
            narrow.to(tl.float64),
        )
        with tlx.async_tasks():
            with tlx.async_task("default"):
                write(out, channel.receive())
            with tlx.async_task(num_warps=2):
                extra = (wide >> 40).to(tl.float32) + flag
                for i in tl.static_range(4):
                    extra += small[i].to(tl.float32)
                channel.send(read(x, [128]) + extra)

    x, out = sample(device, 128), blank(device, 128)
    kernel[(1,)](x, out, 2.0, (7 << 40, 3))
    assert_equal(out, (x + 7 + 1 + 12) * 2)


@triton.jit
def emit_unless_negative(out, buffer, value):
    if value < 0:
        return 0
    write(out, tlx.local_load(buffer) + value)
    return 1


@triton.jit(noinline=True)
def halve(value):
    return value // 2


def test_while_loops_and_early_returns_in_a_task(device):
    @triton.jit
    def kernel(x, values, out):
        buffers = tlx.local_alloc((64,), tl.float32, 1)
        fill(buffers[0], x)
        with tlx.async_tasks():
            with tlx.async_task("default"):
                emit_unless_negative(out + 192, buffers[0], tl.load(values))
            with tlx.async_task(num_warps=2):
                written, i = 0, 0
                while written < 3:
                    value = halve(tl.load(values + i))
                    written += emit_unless_negative(out + written * 64, buffers[0], value)
                    i += 1

    x, out = sample(device, 64), blank(device, 4, 64)
    kernel[(1,)](x, torch.tensor([10, -4, -2, 20, 30], dtype=torch.int32, device=device), out)
    assert_equal(out, torch.stack([x + 5, x + 10, x + 15, x + 10]))


def test_debug_barrier_in_tasks_of_unequal_trip_counts(device):
    @triton.jit
    def rotate(data, trips):
        offsets = tl.arange(0, 256)
        for _ in range(trips):
            tile = tl.load(data + (offsets + 100) % 256)
            tl.debug_barrier()
            tl.store(data + offsets, tile)
            tl.debug_barrier()

    @triton.jit
    def kernel(data, trips):
        with tlx.async_tasks():
            with tlx.async_task("default"):
                rotate(data, trips)
            with tlx.async_task(num_warps=4, replicate=2):
                rotate(
                    data + 256 + 256 * tlx.async_task_replica_id(), 7 * tlx.async_task_replica_id()
                )
            with tlx.async_task(num_warps=1):
                rotate(data + 768, trips + 2)

    x = sample(device, 4, 256)
    data = x.clone()
    kernel[(1,)](data, 3)
    assert_equal(
        data, torch.stack([row.roll(-100 * n) for row, n in zip(x, (3, 0, 7, 5), strict=True)])
    )


@pytest.mark.needs("named_barriers")  # Each takes one.
def test_fourteen_workers(device):
    @triton.jit
    def kernel(x, out):
        with tlx.async_tasks():
            with tlx.async_task("default"):
                pass
            with tlx.async_task(num_warps=2, replicate=14):
                copy: tl.constexpr = tlx.async_task_replica_id()
                tl.store(out + copy, tl.sum(read(x + copy * 64, (64,))))

    x, out = sample(device, 14, 64), blank(device, 14)
    kernel[(1,)](x, out)
    assert_equal(out, x.sum(1))


@pytest.mark.needs("tma")
def test_autotune_skips_a_config_that_does_not_fit(device):
    def set_blocks(arguments):
        arguments["x"].block_shape = [arguments["ROWS"], 64]

    configs = [
        triton.Config({"ROWS": rows, "STAGES": stages}, pre_hook=set_blocks)
        for rows, stages in ((256, 4), (32, 2))
    ]

    @triton.autotune(configs, key=[], do_bench=lambda launch, quantiles: launch() or [1.0] * 3)
    @triton.jit
    def kernel(x, out, ROWS: tl.constexpr, STAGES: tl.constexpr):
        buffer = tlx.local_view(tlx.local_alloc((ROWS, 64), tlx.dtype_of(x), STAGES), STAGES - 1)
        fetch(x, buffer, [tl.program_id(0) * ROWS, 0])
        dump(out + tl.program_id(0) * ROWS * 64, buffer)

    x, out = sample(device, 256, 64), blank(device, 256, 64)
    kernel[lambda meta: (256 // meta["ROWS"],)](tiles(x, 1, 1), out)
    assert kernel.best_config is configs[1]
    assert_equal(out, x)


@pytest.mark.parametrize("form", ["empty", only_with("clusters", "never reached")])
def test_a_region_that_does_nothing_leaves_no_warps_behind(device, form):
    @triton.jit
    def kernel(counts, rounds, FORM: tl.constexpr):
        tl.atomic_add(counts + tl.arange(0, 128), 1)
        for _ in range(rounds if FORM == "empty" else tlx.cluster_size_1d() - 1):
            with tlx.async_tasks():
                with tlx.async_task("default"):
                    pass
                with tlx.async_task(num_warps=4):
                    if FORM == "never reached":
                        tl.store(counts, -1)

    counts = torch.zeros(128, dtype=torch.int32, device=device)
    kernel[(1,)](counts, 2, form)
    assert_equal(counts, torch.ones_like(counts))
