"""Generated pipelines: correct ones are never reported, and faulty ones always are."""

import gc
import tracemalloc

import pytest
import tlx
import torch
import triton
import triton.language as tl
from hypothesis import given, settings
from hypothesis import strategies as st
from triton.tools.tensor_descriptor import TensorDescriptor

seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)
shapes = {
    "stages": st.integers(1, 4),
    "consumers": st.integers(1, 4),
    "trips": st.integers(0, 9),
    "copy": st.sampled_from(["tma", "bulk", "cp.async", "registers"]),
    "seed": st.integers(0, 2**32),
}


@triton.jit
def ring(
    x,
    desc,
    out,
    trips,
    STAGES: tl.constexpr,
    CONSUMERS: tl.constexpr,
    COPY: tl.constexpr,
    FAULT: tl.constexpr,
):
    tiles = tlx.local_alloc((16,), tl.int32, STAGES)
    full = tlx.alloc_barriers(STAGES)
    empty = tlx.alloc_barriers(STAGES, CONSUMERS + (FAULT == "count+1") - (FAULT == "count-1"))
    with tlx.async_tasks():
        with tlx.async_task("default"):
            for k in range(trips):
                slot, row = k % STAGES, x + k * 16 + tl.arange(0, 16)
                tlx.barrier_wait(empty[slot], k // STAGES & 1 ^ 1, pred=FAULT != "no empty wait")
                if COPY == "tma":
                    tlx.barrier_expect_bytes(full[slot], 64)
                    tlx.async_descriptor_load(desc, tiles[slot], [k * 16], full[slot])
                elif COPY == "bulk":
                    tlx.barrier_expect_bytes(full[slot], 64)
                    tlx.async_load(row, tiles[slot], bulk=True, barrier=full[slot])
                elif COPY == "cp.async":
                    tlx.async_load(row, tiles[slot])
                    tlx.async_load_commit_group()
                    tlx.async_load_wait_group(0)
                    tlx.barrier_arrive(full[slot])
                else:
                    tlx.local_store(tiles[slot], tl.load(row))
                    tlx.barrier_arrive(full[slot])
        with tlx.async_task(num_warps=1, replicate=CONSUMERS):
            me: tl.constexpr = tlx.async_task_replica_id()
            fault: tl.constexpr = FAULT if me == 0 else None
            total = tl.zeros((16,), tl.int32)
            for k in range(trips):
                slot, parity = k % STAGES, k // STAGES & 1 ^ (fault == "flipped parity")
                tlx.barrier_wait(full[slot], parity, pred=fault != "no full wait")
                tlx.barrier_arrive(empty[slot], pred=fault == "early release")
                total = total * 3 + tlx.local_load(tiles[slot])
                tlx.barrier_arrive(empty[slot], pred=fault not in ("early release", "no release"))
            tl.store(out + me * 16 + tl.arange(0, 16), total)


def check(stages, consumers, trips, copy, seed, fault=None):
    x = torch.arange(160, dtype=torch.int32)
    out = torch.empty(consumers, 16, dtype=torch.int32)
    with tlx.simulate(seed=seed):
        desc = TensorDescriptor.from_tensor(x, [16])
        ring[(1,)](x, desc, out, trips, stages, consumers, copy, fault)
    expected = torch.zeros(16, dtype=torch.int32)
    for row in x.reshape(10, 16)[:trips]:
        expected = expected * 3 + row
    assert torch.equal(out, expected.expand_as(out))


@seeded
@given(**shapes)
@pytest.mark.sweep
def test_a_correct_pipeline_is_right_and_not_reported(**shape):
    check(**shape)


# Each fault's report, and whether it can matter at the given stages, consumers and trips.
FAULTS = {
    "no full wait": (tlx.RaceError, lambda stages, consumers, trips: trips > 0),
    "flipped parity": (tlx.RaceError, lambda stages, consumers, trips: trips > 0),
    "no empty wait": (tlx.RaceError, lambda stages, consumers, trips: trips > stages),
    "early release": (tlx.RaceError, lambda stages, consumers, trips: trips > stages),
    "no release": (tlx.DeadlockError, lambda stages, consumers, trips: trips > stages),
    "count+1": (tlx.DeadlockError, lambda stages, consumers, trips: trips > stages),
    "count-1": (tlx.RaceError, lambda stages, consumers, trips: trips > 0),
}


@settings(seeded, max_examples=400)
@given(fault=st.sampled_from(list(FAULTS)), **shapes)
@pytest.mark.sweep
def test_a_fault_is_reported_exactly_when_it_can_matter(fault, **shape):
    error, matters = FAULTS[fault]
    if fault == "count-1":
        shape["consumers"] = max(2, shape["consumers"])
    if not matters(shape["stages"], shape["consumers"], shape["trips"]):
        check(**shape, fault=fault)
        return
    with pytest.raises(error) as caught:
        check(**shape, fault=fault)
    if fault == "count-1":
        assert caught.value.kind == "too_many_arrivals"


def test_the_checkers_memory_does_not_grow_with_the_trips():
    def peak(trips):
        # The input has one size, as the checks of global memory take room in proportion to it.
        x, out = torch.zeros(2000 * 16, dtype=torch.int32), torch.empty(2, 16, dtype=torch.int32)
        # CPython keeps 2,000 spare tuples of each size, which would count as they gather. A full
        # collection drops them all, so it comes first.
        gc.collect()
        spares = [tuple(range(size)) for size in range(1, 20) for _ in range(2000)]
        del spares
        tracemalloc.start()
        try:
            with tlx.simulate():
                ring[(1,)](x, TensorDescriptor.from_tensor(x, [16]), out, trips, 3, 2, "tma", None)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(50)  # Fills the caches.
    assert peak(2000) < 1.15 * peak(50)
