"""Races in global memory are found under every schedule, and sound kernels draw no report."""

import gc
import tracemalloc

import pytest
import tlx
import torch
import triton
import triton.language as tl
from language import test_handovers as handovers
from triton.tools.tensor_descriptor import TensorDescriptor

from sim.kernels import line_of

schedules = pytest.mark.usefixtures("any_schedule")
one_schedule = pytest.mark.usefixtures("simulator")


def ints(*shape):
    return torch.zeros(shape, dtype=torch.int32)


def race_of(kernel, ctas, *args, lines=(), **options):
    with pytest.raises(tlx.RaceError) as caught:
        kernel[(ctas,)](*args, **options)
    race = caught.value
    if lines:
        assert {race.first.line, race.second.line} == {line_of(kernel, text) for text in lines}
    return race


@schedules
@pytest.mark.parametrize("writer", [0, 1])
@pytest.mark.parametrize(
    ("release", "acquire", "scope", "fault", "advice"),
    [
        ("release", "acquire", "gpu", "flag first", 'sem="release"'),
        ("release", "acquire", "gpu", "no loop", 'sem="acquire"'),
        ("relaxed", "acquire", "gpu", None, 'sem="release"'),
        ("acquire", "acquire", "gpu", None, 'sem="release"'),
        ("release", "relaxed", "gpu", None, "has not acquired it"),
        ("release", "acquire", "cta", None, 'scope="cta"'),
        ("fence", "volatile", "gpu", "no fence", "has not acquired it"),
    ],
)
def test_flags_that_order_nothing(writer, release, acquire, scope, fault, advice):
    args = ints(128), ints(1), ints(2, 128), release, acquire, scope, writer, fault
    race = race_of(handovers.flagged, 2, *args, lines=["store(data", "load(data"])
    assert advice in race.missing
    assert "bytes 0 to 512 of `data`" in str(race)
    assert race.first.cta != race.second.cta


@schedules
@pytest.mark.parametrize("writer", [0, 2])
def test_atomics_and_fences_mix(writer):
    for release in ("release", "acq_rel", "fence", "volatile"):
        for acquire in ("acquire", "fence", "volatile"):
            out = ints(3, 128)
            handovers.flagged[(3,)](ints(128), ints(1), out, release, acquire, "sys", writer)
            assert out[1].tolist() == list(range(1, 129))


@schedules
@pytest.mark.parametrize("reducer", [None, 0, 2, 4])
def test_a_reducer_must_wait_for_every_part(reducer):
    out = ints(128)
    handovers.split_sum[(5,)](ints(5, 128), ints(1), out, reducer)
    assert out[0] == 15
    for fault in ("too few", "relaxed" if reducer is None else "no wait"):
        race_of(handovers.split_sum, 5, ints(5, 128), ints(1), out, reducer, fault)


@schedules
@pytest.mark.parametrize("fault", ["relaxed", "unlocks early"])
def test_broken_locks(fault):
    race_of(handovers.locked_sum, 3, ints(1), ints(128), fault)


@triton.jit
def stream(items, progress, out, AHEAD: tl.constexpr):
    for i in range(6):
        if tl.program_id(0) == 0:
            tl.store(items + i, i + 1)
            tl.atomic_xchg(progress, i + 1, sem="release")
        else:
            while tl.atomic_add(progress, 0, sem="acquire") < i + AHEAD:
                pass
            tl.store(out + i, tl.load(items + i))


@schedules
def test_a_consumer_that_is_one_item_early():
    out = ints(6)
    stream[(2,)](ints(6), ints(1), out, 1)
    assert out.tolist() == [1, 2, 3, 4, 5, 6]
    race_of(stream, 2, ints(6), ints(1), out, 0, lines=["store(items", "load(items"])


@triton.jit
def sense_reversal(state, rows, out):
    """A barrier over the grid that is used again and again, on one counter and one bit."""
    me, ctas, total = tl.program_id(0), tl.num_programs(0), 0
    for i in range(6):
        if i % 2 == 0:
            tl.store(rows + me, i + me)
        else:
            total += tl.load(rows + (me + 1) % ctas)
        if tl.atomic_add(state, 1) == ctas - 1:
            tl.store(state, 0)
            tl.atomic_xchg(state + 1, ~i & 1)
        while tl.atomic_add(state + 1, 0, sem="acquire") == i & 1:
            pass
    tl.store(out + me, total)


@triton.jit
def first_come(wants, total):
    """Dekker's entry: of two atomics on one word, the later sees the earlier."""
    me = tl.program_id(0)
    tl.atomic_xchg(wants + me, 1)
    if tl.atomic_or(wants + 1 - me, 0) == 0:
        tl.store(total, tl.load(total) + 1)


@schedules
def test_no_poll_sees_a_value_that_the_gpu_could_not_give():
    out = ints(3)
    sense_reversal[(3,)](ints(2), ints(3), out)
    assert out.tolist() == [9, 12, 6]
    first_come[(2,)](ints(2), total := ints(1))
    assert total == 1


@triton.jit
def ticket_is_id(count, rows):
    me = tl.program_id(0)
    tl.store(rows + me, 1)
    tl.store(rows + 2 + me, tl.atomic_add(count, 1))
    if me == 1:
        tl.store(rows + 4, tl.load(rows))


def test_odd_seeds_start_the_ctas_in_another_order():
    with tlx.simulate(seed=1):
        race_of(ticket_is_id, 2, ints(1), ints(5), lines=["store(rows + me", "load(rows"])


@schedules
@pytest.mark.parametrize("fault", ["no wait", "read-only wait"])
def test_a_flag_does_not_publish_a_store_in_flight(fault):
    with pytest.raises(tlx.RaceError, match="async_descriptor_store_wait, without read_only"):
        handovers.launch_tma_handover("cpu", fault)


@triton.jit
def copy_and_access(x, tiles, COPY: tl.constexpr, WAITS: tl.constexpr):
    buffer, full = tlx.local_alloc((128,), tl.int32, 1), tlx.alloc_barriers(1)
    at = x + tl.arange(0, 128)
    tlx.local_store(buffer[0], tl.arange(0, 128) + 1)
    tlx.fence("async_shared")
    for trip in tl.static_range(2):
        if trip == 1:
            if COPY == "async_load":
                tlx.async_load_wait_group(0)
            elif COPY == "tma_load":
                tlx.barrier_wait(full[0], 0)
            else:
                tlx.async_descriptor_store_wait(0)
        elif COPY == "async_load":
            tlx.async_load(at, buffer[0])
            tlx.async_load_commit_group()
        elif COPY == "tma_load":
            tlx.barrier_expect_bytes(full[0], 512)
            tlx.async_descriptor_load(tiles, buffer[0], [0], full[0])
        elif COPY == "bulk_store":
            tlx.async_store(x, buffer[0], 512)
        else:
            reduce: tl.constexpr = "add" if COPY == "tma_reduce" else ""
            tlx.async_descriptor_store(tiles, buffer[0], [0], store_reduce=reduce)
        if trip == WAITS:
            tl.store(at, -1)


@schedules
@pytest.mark.parametrize(
    "copy", ["async_load", "tma_load", "bulk_store", "tma_store", "tma_reduce"]
)
def test_a_task_races_with_its_own_copy_until_it_waits(copy):
    x = ints(128)
    args = x, TensorDescriptor.from_tensor(x, [128]), copy
    copy_and_access[(1,)](*args, 1)
    assert (x == -1).all()
    race = race_of(copy_and_access, 1, *args, 0)
    assert race.kind == ("write_during_read" if "load" in copy else "conflicting_writes")
    assert "the copy is over only after" in race.missing


@schedules
def test_tasks_need_a_barrier_in_each_direction():
    race = race_of(handovers.task_handover, 1, ints(128), ints(1), "early release")
    assert race.first.task != race.second.task


@schedules
def test_a_remote_arrival_does_not_publish_global_memory():
    args = ints(2, 128), ints(2, 128), "arrival"
    race = race_of(handovers.peer_handover, 2, *args, ctas_per_cga=(2, 1, 1))
    assert "a remote arrival does not publish global memory" in race.missing


@triton.jit
def access(x, HOW: tl.constexpr, value):
    at = tl.arange(0, 64)
    if HOW == "load":
        tl.load(x + at)
    elif HOW == "store":
        tl.store(x + at, value)
    elif HOW == "store one":
        tl.store(x + at, 1)
    elif HOW == "add":
        tl.atomic_add(x + at % 8, value, sem="relaxed")
    elif HOW == "last byte":
        tl.store(x.to(tl.pointer_type(tl.int8)) + 255, 9)
    elif HOW == "next byte":
        tl.store(x.to(tl.pointer_type(tl.int8)) + 256, 9)
    elif HOW == "masked":
        tl.store(x + at, value, mask=at > 64)
    else:
        tiles = tl.make_tensor_descriptor(x, [8, 8], [8, 1], [8, 8])
        if HOW == "tile load":
            tiles.load([0, 0])
        else:
            tiles.atomic_add([0, 0], tl.full((8, 8), 1, tl.int32))


@triton.jit
def two_ctas(x, FIRST: tl.constexpr, SECOND: tl.constexpr):
    if tl.program_id(0) == 0:
        access(x, FIRST, 2)
    else:
        access(x, SECOND, 3)


@one_schedule
@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        ("store", "load", "read_before_write"),
        ("load", "store", "write_during_read"),
        ("store", "store", "conflicting_writes"),
        ("store", "add", "conflicting_writes"),
        ("add", "store", "conflicting_writes"),
        ("add", "load", "read_before_write"),
        ("load", "add", "write_during_read"),
        ("load", "last byte", "write_during_read"),
        ("last byte", "tile load", "read_before_write"),
        ("tile load", "tile add", "write_during_read"),
        ("load", "tile load", None),
        ("add", "add", None),
        ("add", "tile add", None),
        ("store one", "store one", None),
        ("store", "next byte", None),
        ("masked", "store", None),
    ],
)
def test_which_accesses_conflict(first, second, kind):
    x = ints(65)
    if kind:
        assert race_of(two_ctas, 2, x, first, second).kind == kind
    else:
        two_ctas[(2,)](x, first, second)
        assert x.any() == (first != "load")


@triton.jit
def scatter(x, where, values):
    at = tl.arange(0, 4)
    tl.store(x + tl.load(where + at), tl.load(values + at))


@one_schedule
def test_one_store_with_two_values_for_an_address():
    x, where = ints(4), torch.tensor([3, 1, 3, 0])
    scatter[(1,)](x, where, torch.tensor([5, 6, 5, 7], dtype=torch.int32))
    assert x.tolist() == [7, 6, 0, 5]
    race = race_of(scatter, 1, x, where, torch.arange(4, dtype=torch.int32))
    assert "different values to bytes 12 to 16 of `x`" in str(race)


@triton.jit
def reductions(bins, sums, peak, x):
    values = tl.load(x + tl.program_id(0) * 128 + tl.arange(0, 128))
    tl.atomic_add(bins + values, 1)
    tl.atomic_add(sums + tl.arange(0, 128), values, scope="cta")
    tl.atomic_max(peak, tl.max(values).to(tl.float32) - 500)


@one_schedule
def test_atomic_reductions_draw_no_report():
    x = torch.randint(300, (40, 128), dtype=torch.int32)
    bins, sums, peak = ints(300), ints(128), torch.full((1,), -1e9)
    reductions[(40,)](bins, sums, peak, x)
    assert bins.tolist() == x.flatten().bincount(minlength=300).tolist()
    assert sums.tolist() == x.sum(0).tolist()
    assert peak == x.max() - 500


@triton.jit
def grid_barrier(count, ROWS: tl.constexpr, REGISTERS: tl.constexpr, COUNTS_TRIES: tl.constexpr):
    tiles = tlx.local_alloc((ROWS, 256), tl.int32, 1)
    tlx.local_store(tlx.local_slice(tiles[0], [0, 0], [1, 256]), tl.zeros((1, 256), tl.int32))
    tl.atomic_add(count, 1)
    tries = 0
    while tl.atomic_add(count, 0) < tl.num_programs(0):
        tries += COUNTS_TRIES
    if REGISTERS:
        with tlx.async_tasks():
            with tlx.async_task("default"):
                tl.atomic_add(count + 1, 1)
            with tlx.async_task(num_warps=4, registers=REGISTERS):
                tl.atomic_add(count + 2, 1)


@one_schedule
def test_a_grid_barrier_needs_room_for_every_cta():
    grid_barrier[(132,)](count := ints(3), 128, 0, 0)
    assert count[0] == 132
    with pytest.raises(tlx.DeadlockError, match="an H100 holds at most 132") as caught:
        grid_barrier[(133,)](ints(3), 128, 0, 0)
    assert {stuck.line for stuck in caught.value.stuck} == {line_of(grid_barrier, "while")}


@one_schedule
def test_registers_limit_the_ctas_that_wait():
    grid_barrier[(133,)](count := ints(3), 1, 0, 1)
    assert count[0] == 133
    with pytest.raises(tlx.DeadlockError, match=r"at most 132 .* 25. registers"):
        grid_barrier[(133,)](ints(3), 1, 232, 0)


@triton.jit
def chain(turn, total):
    tiles = tlx.local_alloc((128, 256), tl.int32, 1)
    tlx.local_store(tlx.local_slice(tiles[0], [0, 0], [1, 256]), tl.zeros((1, 256), tl.int32))
    while tl.atomic_add(turn, 0) != tl.program_id(0):
        pass
    tl.store(total, tl.load(total) + 1)
    tl.atomic_add(turn, 1)


@pytest.mark.parametrize("seed", [0, 1])
def test_any_number_of_ctas_may_wait_for_earlier_ones(seed):
    with tlx.simulate(seed=seed):
        chain[(140,)](ints(1), total := ints(1))
    assert total == 140


@triton.jit
def many_accesses(x, table, count, trips):
    at = tl.arange(0, 64)
    for i in range(trips):
        tl.store(x + at, tl.load(x + at) + tl.load(table + (at * 7 + i) % 256))
        tl.atomic_add(count + i % 2, 1)


@one_schedule
@pytest.mark.sweep
def test_memory_does_not_grow_with_the_number_of_accesses():
    def peak(trips):
        gc.collect()
        tracemalloc.start()
        many_accesses[(1,)](ints(64), ints(256), ints(2), trips)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(2)
    assert peak(600) < 1.5 * peak(200)
