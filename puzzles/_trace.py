"""What a kernel did in the simulator, and which of its steps its own waits and signals order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

from tlx.errors import SourceLine
from tlx.host.interpreter.arrays import int_of
from tlx.sim.clocks import Clock
from tlx.sim.machine import Task
from tlx.sim.simulator import Simulator

_PREDICATES = {"barrier_wait": 2, "descriptor_load": 4, "dot": 4}  # Which operand is `pred`.


@dataclass(frozen=True, eq=False)
class Step:
    """One op of the tlx dialect, as a task began it."""

    number: int
    op: str
    operands: Sequence[Any]
    attrs: dict[str, Any]
    task: Task
    where: SourceLine
    clock: Clock

    def precedes(self, other: Step) -> bool:
        """Whether this step comes first under every schedule. Both must be of one cluster."""
        lane = self.task.lane
        return self.number < other.number and other.clock.time(lane) >= self.clock.time(lane)


class Trace(list[Step]):
    """Steps in the order that they ran."""

    def of(self, *ops: str) -> Trace:
        """The steps that are one of `ops`."""
        return Trace(step for step in self if step.op in ops)

    def by_task(self) -> list[Trace]:
        """The steps of each task that has any."""
        tasks: dict[Task, Trace] = {}
        for step in self:
            tasks.setdefault(step.task, Trace()).append(step)
        return list(tasks.values())

    def after(self, first: Step) -> Trace:
        """What the task of `first` does next."""
        return Trace(step for step in self[first.number + 1 :] if step.task is first.task)


@contextmanager
def recording() -> Iterator[Trace]:
    """Collect the steps of the launches that are simulated in the block."""
    trace, emit = Trace(), Simulator.emit

    def record(sim: Simulator, op: str, operands: Any, result: Any, attrs: Any) -> Any:
        if op not in _PREDICATES or int_of(operands[_PREDICATES[op]]):
            clock = sim.task.clock.copy()
            trace.append(Step(len(trace), op, operands, attrs, sim.task, sim.where(), clock))
        return emit(sim, op, operands, result, attrs)

    with mock.patch.object(Simulator, "emit", record):
        yield trace
