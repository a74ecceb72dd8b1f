"""Finding a hang and a race, without a GPU.

On a GPU, a wrong barrier gives a kernel that never returns, or numbers that are wrong once in a
thousand launches. The simulator runs the same kernel on the CPU and explains both by source line.

The kernel below sums the tiles of a matrix. A producer fills a ring of buffers by TMA, and two
consumers each sum half of every tile's rows. `BUG` plants one of two common mistakes.

Run this file to see both reports. To check a kernel of your own, launch it on CPU tensors inside
`with tlx.simulate():`, or run its script with TRITON_INTERPRET=1.
"""

import tlx
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

ROWS, COLUMNS = 32, 64


@triton.jit
def sum_tiles_kernel(
    x_desc, out, tiles, ROWS: tl.constexpr, COLUMNS: tl.constexpr, BUG: tl.constexpr
):
    STAGES: tl.constexpr = 2
    HALF: tl.constexpr = ROWS // 2
    buffers = tlx.local_alloc((ROWS, COLUMNS), tlx.dtype_of(x_desc), STAGES)
    full = tlx.alloc_barriers(STAGES)
    empty = tlx.alloc_barriers(STAGES, arrive_count=2)

    # The hang: this size was right while the input was fp32.
    ELEMENT_BYTES: tl.constexpr = 4 if BUG == "hang" else tlx.size_of(tlx.dtype_of(x_desc))

    with tlx.async_tasks():
        with tlx.async_task("default"):
            for i in range(tiles):
                slot, parity = i % STAGES, i // STAGES & 1
                tlx.barrier_wait(empty[slot], parity ^ 1)
                tlx.barrier_expect_bytes(full[slot], ROWS * COLUMNS * ELEMENT_BYTES)
                tlx.async_descriptor_load(x_desc, buffers[slot], [i * ROWS, 0], full[slot])

        with tlx.async_task(num_warps=4, replicate=2):
            FIRST_ROW: tl.constexpr = tlx.async_task_replica_id() * HALF
            total = tl.zeros((HALF, COLUMNS), tl.float32)
            for i in range(tiles):
                slot, parity = i % STAGES, i // STAGES & 1
                tlx.barrier_wait(full[slot], parity)
                if BUG == "race":
                    # The race: the slot goes back to the producer before it has been read.
                    tlx.barrier_arrive(empty[slot])
                mine = tlx.local_slice(buffers[slot], [FIRST_ROW, 0], [HALF, COLUMNS])
                total += tlx.local_load(mine).to(tl.float32)
                if BUG != "race":
                    tlx.barrier_arrive(empty[slot])
            rows = FIRST_ROW + tl.arange(0, HALF)
            tl.store(out + rows[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :], total)


def sum_tiles(x, bug=None):
    """The sum of the [ROWS, COLUMNS] tiles of `x`, in fp32."""
    out = torch.empty(ROWS, COLUMNS, device=x.device)
    x_desc = TensorDescriptor.from_tensor(x, [ROWS, COLUMNS])
    sum_tiles_kernel[(1,)](x_desc, out, x.shape[0] // ROWS, ROWS, COLUMNS, bug)
    return out


def make_input(tiles, device="cpu"):
    torch.manual_seed(0)
    return torch.randn(tiles * ROWS, COLUMNS).half().to(device)


def report_of(bug, seed=0, tiles=5):
    """What the simulator raises for the kernel with `bug`, or None."""
    try:
        with tlx.simulate(seed=seed):
            sum_tiles(make_input(tiles), bug)
    except tlx.KernelError as report:
        return report


# 1. The hang. The report lists every stuck task, and most are only victims: the producer waits for
# `empty[0]` because the consumers never got going. Look for the barrier that was signalled but
# fell short. `full[0]` has its arrival and only half of its bytes, and its last signal is the TMA
# load, so the size given to `barrier_expect_bytes` is wrong. The same facts are fields.
def find_the_hang():
    hang = report_of("hang")
    print(f"--- The hang ---\n{hang}\n")
    assert isinstance(hang, tlx.DeadlockError)
    producer, consumer, _ = hang.stuck
    assert (producer.barrier, producer.arrivals, producer.last_signal) == ("empty[0]", 0, None)
    assert (consumer.barrier, consumer.bytes, consumer.expected_bytes) == ("full[0]", 4096, 8192)


# 2. The race. It does harm only if a TMA load overtakes a read of shared memory, so tests on a GPU
# can pass for a long time. The simulator does not wait for bad luck: it tracks which accesses the
# barriers order, so every seed finds it. It names the read, the load that overwrites it, and the
# ordering that is missing.
def find_the_race():
    print(f"--- The race ---\n{report_of('race')}\n")
    for seed in range(5):
        race = report_of("race", seed)
        assert isinstance(race, tlx.RaceError) and race.kind == "write_during_read"
        assert "local_load" in race.first.where.text
        assert "async_descriptor_load" in race.second.where.text

    # One run covers other schedules, but not other inputs. With two tiles no slot is refilled, so
    # there is no race to find. Test with enough trips to go round each ring, and with 0 and 1.
    assert report_of("race", tiles=2) is None


# 3. The repaired kernel. The next tutorial's `tlx.pipe` derives sizes, counts and parities, which
# rules out this hang for good. When to release a slot remains your decision, so keep simulating.
def check(device):
    x = make_input(5, device)
    out = sum_tiles(x)
    torch.testing.assert_close(out, x.float().view(-1, ROWS, COLUMNS).sum(0))
    return out


if __name__ == "__main__":
    from _runner import run

    find_the_hang()
    find_the_race()
    run(check)
