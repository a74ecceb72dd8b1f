"""Clusters and distributed shared memory."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tlx.host.interpreter.arrays import array_of, int_of, scalar_of
from tlx.host.values import from_handles
from tlx.sim import lifetimes
from tlx.sim.ops import signals
from tlx.sim.shared_memory import View
from tlx.sim.simulator import Simulator, handles


@handles("cluster_rank")
def cluster_rank(sim: Simulator, *, result: Any) -> Any:
    return scalar_of(sim.task.cta.rank, result)


@handles("cluster_size")
def cluster_size(sim: Simulator, *, result: Any) -> Any:
    return scalar_of(len(sim.task.cta.cluster.ctas), result)


@handles("cluster_barrier")
def cluster_barrier(sim: Simulator) -> None:
    sim.task.cta.cluster.barrier.sync(sim.task, sim.where(), sim.scheduler)


@handles("remote_view")
def remote_view(sim: Simulator, bar: Any, rank: Any, *, result: Any) -> Any:
    signals.note_remote_signal(sim, "remote_view")
    barrier = sim.used(bar)
    return from_handles(result, [barrier.array.barrier(signals.peer(sim, rank), barrier.index)])


@handles("remote_store")
def remote_store(
    sim: Simulator, destination: Any, values: Any, rank: Any, bar: Any, pred: Any
) -> None:
    if pred is not None and not int_of(pred):
        return
    buffer: View = sim.used(destination, by_threads=True)
    cta, data = signals.peer(sim, rank), array_of(values)
    if bar is None:
        event = sim.event(signals.in_cta(sim, "writes", cta), buffer)
        if cta is not sim.task.cta:
            lifetimes.must_outlive(cta, event)
        sim.write("remote_store", buffer, event, cta)
        buffer.write(cta, data)
        return
    event = sim.event(signals.in_cta(sim, "starts a store", cta) + " to", buffer)
    barrier = signals.reach(sim, sim.used(bar), cta, event)
    sim.write("remote_store", buffer, signals.completing_on(barrier, event), cta)
    signals.start_copy(sim, barrier, event, buffer.nbytes, lambda: buffer.write(cta, data))


@handles("remote_copy")
def remote_copy(sim: Simulator, destination: Any, source: Any, rank: Any, bar: Any) -> None:
    target: View = sim.used(destination)
    origin: View = sim.used(source)
    own, cta = sim.task.cta, signals.peer(sim, rank)
    event = sim.event(signals.in_cta(sim, "starts a copy", cta) + " into", target)
    barrier = signals.reach(sim, sim.used(bar), cta, event)
    write = signals.completing_on(barrier, event)
    read = replace(write, verb=f"starts a copy to CTA {cta.id} from", target=origin)
    read.awaited_by = f"{barrier.open} in CTA {cta.id}, and then a signal or cluster barrier"
    sim.read("remote_copy", origin, read)
    sim.write("remote_copy", target, write, cta)
    lifetimes.must_outlive(own, read)
    signals.start_copy(
        sim, barrier, event, target.nbytes, lambda: target.write(cta, origin.read(own))
    )
