"""Synchronization through global memory: flags, locks and the loops that poll them."""

from __future__ import annotations

from collections.abc import Hashable

from tlx.errors import StuckTask
from tlx.sim.clocks import Clock
from tlx.sim.simulator import Simulator

# A loop that counts its tries never repeats exactly. After this many with nothing written,
# it may be waiting for a CTA that has not started.
_PATIENCE = 64


def observe(sim: Simulator, address: int, acquire: bool) -> None:
    """The running task reads the flag at `address`."""
    task = sim.task
    task.polls += 1
    if released := task.cta.cluster.flags.get(address):
        (task.clock if acquire else task.until_next_fence).join(released)


def publish(sim: Simulator, address: int, release: bool) -> None:
    """The running task writes the flag at `address`."""
    task = sim.task
    if release:
        task.release_to(task.cta.cluster.flags.setdefault(address, Clock()))
    elif task.at_last_fence:
        task.cta.cluster.flags.setdefault(address, Clock()).join(task.at_last_fence)


def fence(sim: Simulator) -> None:
    """`fence.acq_rel`: makes earlier relaxed reads acquire, and later relaxed writes release."""
    task = sim.task
    task.clock.join(task.until_next_fence)
    task.at_last_fence = Clock()
    task.release_to(task.at_last_fence)


class WhileLoop:
    """One execution of a `while` loop, which may be waiting for another task or CTA."""

    def __init__(self, sim: Simulator) -> None:
        self._sim = sim
        self._world: tuple[int, int] | None = None
        self._variables: Hashable = None
        self._idle_laps, self._polls = 0, sim.task.polls

    def lap(self, variables: Hashable) -> None:
        """Call before each test of the condition, with the state of what the loop assigns."""
        sim, version = self._sim, self._sim.memory.version
        idle = self._world == (version, sim.task.operations)
        self._idle_laps = self._idle_laps + 1 if idle else 0
        if idle and variables == self._variables:
            # The next lap would do exactly what the last did, until global memory changes.
            note = "the loop repeats unchanged, and no task is left to write what it reads"
            stuck = StuckTask(
                sim.task.cta.id, sim.task.name, sim.where(), "global memory", note=note
            )
            sim.pollers += 1
            sim.scheduler.block(lambda: sim.memory.version != version, lambda: stuck)
            sim.pollers -= 1
        elif sim.task.polls != self._polls:
            if idle and self._idle_laps % _PATIENCE == 0:
                sim.admit_cluster()
            sim.scheduler.pause()
        self._polls = sim.task.polls
        self._world, self._variables = (sim.memory.version, sim.task.operations), variables
