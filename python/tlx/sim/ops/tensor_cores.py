"""Blackwell's dots, copies into tensor memory, and their commits.

A commit covers all of a task's earlier dots and copies, so those form a lane. Nothing waits for it
directly: a commit tells a barrier how far it has come. `tlx.sim.pipelining` checks their order
among themselves.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tlx.errors import KernelError, SourceLine, StuckTask
from tlx.host.interpreter.arrays import Array, int_of, scalar_of
from tlx.host.values import from_handles
from tlx.sim import block_scales, lifetimes, numerics, pipelining
from tlx.sim.async_work import CommitQueue
from tlx.sim.clocks import Clock
from tlx.sim.machine import Cta
from tlx.sim.mbarriers import BarrierArray, Barriers
from tlx.sim.ops import signals
from tlx.sim.shared_memory import View, whole
from tlx.sim.simulator import Simulator, handles
from tlx.sim.tensor_memory import LANES, OPERAND, TmemView


def _queue(sim: Simulator) -> CommitQueue:
    return sim.task.queue("tcgen05_commit")


def _served(sim: Simulator, op: str, two_ctas: bool) -> list[Cta]:
    """The CTAs whose tensor cores this task drives: its own, its pair, or in an odd CTA none."""
    cta = sim.task.cta
    if two_ctas:
        signals.note_remote_signal(sim, op)
        cta.cluster.paired = True
    if not cta.cluster.paired:
        return [cta]
    return [] if cta.rank % 2 else cta.cluster.ctas[cta.rank : cta.rank + 2]


def _access(
    sim: Simulator, op: str, view: View, cta: Cta, where: SourceLine, use: pipelining.Use | None
) -> None:
    """Check and record an access that lasts until the task's next commit arrives."""
    task, queue = sim.task, _queue(sim)
    in_tmem, writes = isinstance(view, TmemView), use in ("accumulator", "copy")
    verb = f"starts a {'dot' if op == 'mma' else 'copy'} that {'writes' if writes else 'reads'}"
    event = sim.queued_event(signals.in_cta(sim, verb, cta), view, queue, proxy=not in_tmem)
    event.where = where
    event.awaited_by = f"a wait on a barrier that {task.name} then commits to"
    lifetimes.must_outlive(cta, event)
    if use and isinstance(view, TmemView) and cta is task.cta:  # A peer's accesses are the same.
        pipelining.follow(task, view, use, event)
    with task.clock.assuming(queue.lane, queue.open_group):
        if writes:
            sim.write(op, view, event, cta)
        else:
            sim.read(op, view, event, cta=cta)


def _decoded(data: Array, format: str, scales: Array) -> Array:
    """The values of an operand whose rows run along K."""
    return block_scales.decode(data, format.upper(), True, scales[: len(data)], np.float64)


@handles("mma")
def mma(
    sim: Simulator,
    a: Any,
    b: Any,
    acc: Any,
    use_acc: Any,
    pred: Any,
    scales: Sequence[Any],
    *,
    two_ctas: bool,
    a_format: str = "",
    b_format: str = "",
    a_pieces: Sequence[int] | None = None,
    b_pieces: Sequence[int] | None = None,
) -> None:
    cluster = sim.task.cta.cluster
    ctas = _served(sim, "mma", two_ctas)
    cluster.has_single_dot |= not two_ctas
    if cluster.paired and cluster.has_single_dot:
        raise KernelError(
            "one dot lacks two_ctas=True; a kernel runs its tensor cores in pairs throughout or "
            "not at all"
        )
    _start_copies(sim, ctas)
    if not ctas or not int_of(pred):
        return
    left, right, target, *factors = (sim.used(value) for value in (a, b, acc, *scales))
    left, right = whole(left, a_pieces), whole(right, b_pieces)
    adds, folds = int_of(use_acc), two_ctas and target.shape[0] < LANES
    target.allocation.accumulate(target.dtype == np.float16, folds)
    if isinstance(left, TmemView):
        left.allocation.repeated |= folds  # In the same columns, so it races with the same aliases.
        left.allocation.note(OPERAND)
    where = sim.where()
    for cta in ctas:
        for view in (left, right, *factors):
            _access(sim, "mma", view, cta, where, "operand")
        if adds:
            _access(sim, "mma", target, cta, where, None)
        _access(sim, "mma", target, cta, where, "accumulator")

    def multiply() -> None:
        both = np.concatenate([right.read(cta) for cta in ctas], axis=1)
        for cta in ctas:
            x, y = left.read(cta), both
            if factors:
                x = _decoded(x, a_format, factors[0].read(cta))
                y = _decoded(np.ascontiguousarray(y.T), b_format, factors[1].read(cta)).T
            start = target.read(cta) if adds else None
            target.write(cta, numerics.dot(x, y, start, target.dtype, tf32=True))

    sim.scheduler.submit(_queue(sim).add(multiply))


def _copy(source: View, target: TmemView, cta: Cta) -> None:
    data = source.read(cta)
    if target.scales:
        blocks = data.reshape(target.shape[0] // LANES, -1, 32, 4, 4)
        data = blocks.transpose(0, 3, 2, 1, 4).reshape(target.shape)
    target.write(cta, np.ascontiguousarray(data))


@handles("tmem_copy")
def tmem_copy(sim: Simulator, source: Any, destination: Any, pred: Any) -> None:
    """Whether a copy serves a pair shows only at the next dot or commit, so it starts there.

    Nothing can observe it earlier. It is checked with what the task knew at this line.
    """
    if not int_of(pred):
        return
    task, queue, origin, target = sim.task, _queue(sim), sim.used(source), sim.used(destination)
    target.allocation.note(OPERAND)
    known, where = task.clock.copy(), sim.where()

    def start(ctas: Sequence[Cta]) -> None:
        present, task.clock = task.clock, known
        for cta in ctas:
            _access(sim, "tmem_copy", origin, cta, where, None)
            _access(sim, "tmem_copy", target, cta, where, "copy")
            sim.scheduler.submit(queue.add(functools.partial(_copy, origin, target, cta)))
        task.clock = present

    task.unstarted_copies.append(start)


def _start_copies(sim: Simulator, ctas: Sequence[Cta]) -> None:
    copies, sim.task.unstarted_copies = sim.task.unstarted_copies, []
    for start in copies:
        start(ctas)


@handles("mma_commit")
def mma_commit(
    sim: Simulator, bars: Sequence[Any], pred: Any, *, two_ctas: bool, local: bool = False
) -> None:
    task, queue, ctas = sim.task, _queue(sim), _served(sim, "mma_commit", two_ctas)
    _start_copies(sim, ctas)
    if not int_of(pred):
        return
    for cta in ctas[:1] if local else ctas:
        for bar in bars:
            verb = signals.in_cta(sim, "commits", cta) + " to"
            event = sim.queued_event(verb, sim.used(bar), queue, proxy=False)
            barrier = signals.reach(sim, sim.used(bar), cta, event)
            if not barrier.open.pending:  # An earlier commit of this task may end that phase.
                queue.add(lambda: None).finish()
            with task.clock.assuming(queue.lane, queue.open_group):
                arrive = barrier.arrive_later(task, event)
            sim.scheduler.submit(queue.add(arrive))
    queue.commit()


@handles("pair_relay")
def pair_relay(sim: Simulator, semaphore: Any, pred: Any) -> None:
    if not int_of(pred):
        return
    task, where = sim.task, sim.where()
    cluster, odd = task.cta.cluster, task.cta.cluster.ctas[task.cta.rank | 1]
    ended = cluster.relayed[sim.used(semaphore).array, odd]
    if task.cta is not odd:
        lifetimes.must_outlive(odd, sim.event(signals.in_cta(sim, "ends", odd), "a blocking dot"))
        ended.append(Clock())
        task.release_to_peer(ended[-1])
        return
    note = "the even CTA of a pair starts its dots, and has not made this call as often"
    stuck = StuckTask(odd.id, task.name, where, "a blocking dot", note=note)
    sim.scheduler.block(lambda: bool(ended), lambda: stuck)
    task.clock.join(ended.popleft())


@handles("private_barriers")
def private_barriers(sim: Simulator, *, result: Any, semaphores: bool = False) -> Any:
    task = sim.task
    made = task.cta.cluster.private_barriers
    place = sim.frames.site(), task.start_warp, semaphores
    if place not in made:
        made[place] = BarrierArray(sim.where(), 1, top_level=True)
        made[place].variable = "the dot's own barriers"
    array = made[place]
    return from_handles(result, [Barriers(array, sim.task.cta)])


@handles("settings")
def settings(sim: Simulator, *, no_exit_sync: bool, suspend_ns: int | None) -> None:
    sim.task.cta.cluster.skips_exit_sync |= no_exit_sync


@handles("cta_role")
def cta_role(sim: Simulator, *, result: Any, field: str) -> Any:
    rank = sim.task.cta.rank
    return scalar_of((rank % 2 if field == "is_leader" else rank) == 0, result)
