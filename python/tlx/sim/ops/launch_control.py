"""Cluster launch control. The seed chooses which cluster a request cancels, and when one fails."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tlx.errors import KernelError, RaceError
from tlx.host.interpreter.arrays import scalar_of
from tlx.sim import reports
from tlx.sim.ops import signals
from tlx.sim.shared_memory import View
from tlx.sim.simulator import Simulator, handles

# Hardware may refuse a request while work is left. Doing so here spreads it over several clusters.
_REFUSALS = 0.2


def _cancel(sim: Simulator) -> list[int]:
    """A response: the first CTA of a cluster that will now never start, and 1; or zeros."""
    cluster, random = sim.task.cta.cluster, sim.scheduler.random
    alike: Sequence[int] = range(len(sim.unlaunched))
    if sim.preferred_cluster:  # Each CTA takes over one CTA, so the clusters have one size.
        sizes = (math.prod(shape) for _, shape in sim.unlaunched)
        alike = [at for at, size in enumerate(sizes) if size == len(cluster.ctas)]
    cluster.out_of_work |= not alike or random.random() < _REFUSALS
    if cluster.out_of_work:
        return [0, 0, 0, 0]
    chosen = alike[random.randrange(len(alike))]
    corner, _ = sim.unlaunched[chosen]
    del sim.unlaunched[chosen]
    return [*corner, 1]


@handles("clc_issue")
def clc_issue(sim: Simulator, response: Any, bar: Any, *, multicast: bool) -> None:
    own = sim.task.cta
    if multicast:
        signals.note_remote_signal(sim, "clc_issue")
    if own.rank:
        return
    if own.saw_refusal:
        raise KernelError(
            "this CTA asks for work after it was told that there is none, which is undefined; "
            "leave the loop when clc_consumer gives -1"
        )
    buffer: View = sim.used(response)
    words = np.array(_cancel(sim), np.int32)
    for cta in own.cluster.ctas:
        event = sim.event(signals.in_cta(sim, "asks for a response", cta) + " in", buffer)
        barrier = signals.reach(sim, sim.used(bar), cta, event)
        if read := buffer.storage(cta).history.unfenced_read(sim.task, buffer.footprint):
            race = RaceError(
                "missing_fence",
                f"a new response may overtake a read of {buffer}",
                read.access(),
                event.access(),
                'Call tlx.fence("async_shared") after the query, as clc_consumer does.',
            )
            reports.report(race)
        sim.write("clc_issue", buffer, signals.completing_on(barrier, event), cta)
        move = functools.partial(buffer.write, cta, words)
        signals.start_copy(sim, barrier, event, buffer.nbytes, move)


@handles("clc_query")
def clc_query(sim: Simulator, response: Any, *, result: Any, field: str) -> Any:
    buffer: View = sim.used(response)
    cta = sim.task.cta
    sim.read("clc_query", buffer, sim.event("reads", buffer))
    *corner, cancelled = buffer.read(cta).tolist()
    cta.saw_refusal |= not cancelled
    if field == "cancelled":
        return scalar_of(cancelled, result)
    axis = "xyz".index(field)
    place = cta.id[axis] - cta.cluster.ctas[0].id[axis]
    return scalar_of(corner[axis] + place if cancelled else -1, result)
