"""What each puzzle asks for beyond the right values, and its hints.

The checks ask which steps the kernel's waits and signals order, not which happened to run first,
so their verdict holds for every schedule.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from _trace import Step, Trace
from tlx.host.interpreter.arrays import int_of

_STAGES = 3  # Of the rings in puzzles 4 and 5.


class Missed(Exception):
    """The kernel is correct, but does not do what the puzzle teaches."""

    def __init__(self, reason: str, step: Step | None = None) -> None:
        super().__init__(step.where.annotate(reason) if step else reason)


@dataclass(frozen=True)
class Lesson:
    """`check(trace, size)` raises `Missed`. `hints` go by the kind of the simulator's report."""

    check: Callable[[Trace, int], None]
    praise: str
    hints: dict[str, str]


def _exactly(count: int, steps: Trace, primitive: str) -> Trace:
    if len(steps) != count:
        raise Missed(f"This size takes {count} call(s) of tlx.{primitive}, not {len(steps)}.")
    return steps


def _loads(trace: Trace, count: int) -> Trace:
    return _exactly(count, trace.of("descriptor_load"), "async_descriptor_load")


def _handed_over(trace: Trace, writes: Trace) -> None:
    reads = trace.of("local_load")
    if not writes or not reads or any(read.task is writes[0].task for read in reads):
        raise Missed("One task must fill the buffer, and only the other may read it.")


def first_barrier(trace: Trace, size: int) -> None:
    _handed_over(trace, trace.of("local_store"))
    if not trace.of("barrier_wait"):
        raise Missed("Order the two tasks with the mbarrier `ready`.")


def two_loads(trace: Trace, size: int) -> None:
    for first, second in _loads(trace, 2 * size).by_task():
        for wait in trace.after(first).of("barrier_wait"):
            if wait.precedes(second):
                raise Missed("this wait holds back the second load; start both, then wait", wait)


def phases(trace: Trace, size: int) -> None:
    _handed_over(trace, _loads(trace, size))


def ring(trace: Trace, size: int) -> None:
    loads, consumers = _loads(trace, size), trace.of("local_load").by_task()
    for reads in consumers:
        for item, read in enumerate(_exactly(size, reads, "local_load in each consumer")):
            for ahead, load in enumerate(loads[item + 1 : item + _STAGES], item + 1):
                if read.precedes(load):
                    raise Missed(
                        f"the load of tile {ahead} cannot start until tile {item} has been read; "
                        f"with {_STAGES} slots, only that of tile {item + _STAGES} need wait",
                        load,
                    )


def dots_in_flight(trace: Trace, size: int) -> None:
    dots, loads = _exactly(size, trace.of("dot"), "async_dot"), trace.of("descriptor_load")[::2]
    for item, (dot, following) in enumerate(pairwise(dots)):
        for wait in trace.after(dot).of("dot_wait"):
            if wait.precedes(following) and wait.attrs["pendings"] == 0:
                raise Missed(
                    f"dot {item} has to finish here before dot {item + 1} starts, so the tensor "
                    "cores stand idle; leave one in flight",
                    wait,
                )
    for item, (dot, refill) in enumerate(zip(dots[2:], loads[_STAGES:], strict=False)):
        if dot.precedes(refill):
            raise Missed(
                f"item {item} is released only after dot {item + 2} has started, which holds up "
                f"the producer; it is free once dot {item} has finished",
                dot,
            )


def multicast(trace: Trace, size: int) -> None:
    for load in trace.of("descriptor_load"):
        if {int_of(rank) for rank in load.operands[5]} != {0, 1}:
            raise Missed("this load does not reach both CTAs, so x is read twice", load)
    if [len(loads) for loads in _loads(trace, 2 * size).by_task()] != [size, size]:
        raise Missed("Each CTA must fetch half of every tile.")
    for syncs in trace.of("cluster_barrier").by_task():
        if len(syncs) > 2:
            reason = "a cluster barrier for each tile stops both CTAs; arrive on `empty` instead"
            raise Missed(reason, syncs[1])


def ping_pong(trace: Trace, size: int) -> None:
    turns = []
    for dots in trace.of("dot").by_task():
        inner = _exactly(2 * size, dots, "async_dot in each consumer")[1:-1]
        turns += zip(inner[::2], inner[1::2], strict=True)
    turns.sort(key=lambda turn: turn[0].number)
    waits = [trace.after(first).of("dot_wait")[0] for first, _ in turns]
    for (_, second), wait in zip(turns, waits, strict=True):
        if wait.precedes(second) or wait.attrs["pendings"] == 0:
            raise Missed(
                "nothing is in flight after this wait; start the scores, then the output, and "
                "wait for the scores alone",
                wait,
            )
    for ((_, last), (first, _)), wait in zip(pairwise(turns), waits, strict=False):
        if first.task is last.task or not last.precedes(first):
            raise Missed(
                "the consumers do not take turns: this dot need not wait until the other "
                "consumer has started both of its own",
                first,
            )
        if wait.precedes(first):
            raise Missed(
                "the turn is held across this wait, so the tensor cores run dry; pass it on as "
                "soon as both dots have started",
                wait,
            )
    unused = len(trace.of("named_barrier_arrive")) - len(trace.of("named_barrier_wait"))
    if unused > 0:
        raise Missed("A turn is given that nobody takes, which leaves its barrier half full.")


_PARITY = "The n-th phase of a barrier, from 0, is awaited with n & 1"
_FIRST_LAP = "parity 1 passes at once on a fresh barrier, which is what the producer needs"
_BOTH_BYTES = "`a` is fp16 and `b` is fp32. The barrier expects the bytes of both, in one call."
_RELEASE = "Arrive on `empty` only after the read, and wait on it before the next load."
_SLOT = f"Tile n is in slot n % STAGES, on lap n // STAGES. {_PARITY}, and a lap is one phase."
_WHOLE = "Each CTA receives both halves, so each expects the bytes of the whole tile."
_PEER = "A load writes into both CTAs, so it must wait until both have read the tile before."
_THREADS = "A turn involves both consumers: 2 tasks of 4 warps of 32 threads."

LESSONS = {
    1: Lesson(
        first_barrier,
        "the values cross from one task to the other, behind a barrier.",
        {
            "read_before_write": "The sender arrives after its store, and the receiver waits "
            "before its load. A barrier's first phase is awaited with parity 0.",
            "phase_overrun": "The barrier's first phase is awaited with parity 0.",
            "deadlock": "A wait ends only when somebody arrives.",
        },
    ),
    2: Lesson(
        two_loads,
        "both loads are in flight at once.",
        {
            "uninitialized": "Expect the bytes on `landed`, start both loads, and wait.",
            "read_before_write": "A load has only started when its call returns. Wait on `landed`, "
            "for parity 0.",
            "deadlock": _BOTH_BYTES,
            "too_many_bytes": _BOTH_BYTES,
            "too_many_arrivals": f"barrier_expect_bytes is also an arrival. {_BOTH_BYTES}",
        },
    ),
    3: Lesson(
        phases,
        "one buffer and two barriers serve any number of tiles.",
        {
            "uninitialized": "`put` is puzzle 2's load, and `take` waits for it.",
            "deadlock": f"{_PARITY}; {_FIRST_LAP}.",
            "read_before_write": f"{_PARITY}.",
            "phase_overrun": f"{_PARITY}. {_RELEASE}",
            "write_during_read": _RELEASE,
            "conflicting_writes": _RELEASE,
        },
    ),
    4: Lesson(
        ring,
        f"the producer runs {_STAGES} tiles ahead of both consumers.",
        {
            "uninitialized": _SLOT,
            "deadlock": f"{_SLOT} Also, {_FIRST_LAP}.",
            "read_before_write": _SLOT,
            "phase_overrun": _SLOT,
            "too_many_arrivals": "Each consumer arrives once on a slot's `empty` barrier.",
            "write_during_read": f"{_RELEASE} A slot is free once both consumers have read it.",
        },
    ),
    5: Lesson(
        dots_in_flight,
        "each dot starts before the last has finished.",
        {
            "values": "For each item: wait for it, and start a dot that adds to `acc`.",
            "deadlock": "The producer reuses a slot only after its release.",
            "write_during_read": "After async_dot_wait(1, ...) this item's dot may still be "
            "reading. Release the item before it, if there is one.",
            "result_in_flight": "The last dot is still in flight when the loop ends.",
            "in_flight_at_exit": "Wait for every item that the producer loads.",
        },
    ),
    6: Lesson(
        multicast,
        "the cluster reads each tile once.",
        {
            "uninitialized": "Load your half into the same rows of `tile` in both CTAs.",
            "deadlock": f"{_WHOLE} Each CTA's `empty` needs an arrival from both.",
            "too_many_bytes": _WHOLE,
            "write_during_read": _PEER,
            "conflicting_writes": _PEER,
            "phase_overrun": _PEER,
            "peer_exited": "Your last arrival goes to a CTA that may be gone. See `leave`.",
        },
    ),
    7: Lesson(
        ping_pong,
        "the consumers alternate, and each softmax runs beside the other's dots.",
        {
            "values": "The scores are q @ k.T for this block; `acc` gains weights @ v for the "
            "block before. tlx.local_trans transposes a buffer.",
            "deadlock": f"Somebody has to give the first turn, and only once. {_THREADS}",
            "named_barrier_count": _THREADS,
            "named_barrier_twice": "Wait at your own barrier and arrive at the other's, once each.",
            "result_in_flight": "Dots finish in order: start the scores first, and wait until one "
            "dot is left.",
        },
    ),
}
