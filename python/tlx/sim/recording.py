"""A simulator that keeps a trace, and finds an error's accesses and waits in it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tlx.errors import Access, DeadlockError, KernelError, RaceError, StuckTask
from tlx.sim.clocks import Event
from tlx.sim.machine import Cluster, Cta, Task
from tlx.sim.shared_memory import View
from tlx.sim.simulator import Simulator
from tlx.sim.trace import Step, Trace


@dataclass(frozen=True)
class Culprit:
    """A step that an error names, with what the error says of it and the event, if there is one."""

    step: Step
    fact: Access | StuckTask | None
    event: Event | None = None


class RecordingSimulator(Simulator):
    """Traces every cluster, and keeps the first and those that are running.

    `wanted` are the first and last time to keep of each, besides the latest steps.
    """

    def __init__(self, *launch: Any, wanted: tuple[int, int]) -> None:
        self._wanted = wanted
        self.first: Trace | None = None
        self._failed: Task | None = None
        self._stuck: list[tuple[Task, StuckTask]] = []
        super().__init__(*launch)

    def culprits(self, error: KernelError) -> list[Culprit]:
        """The steps that `error`, which ended the launch, is about. Call it once."""
        if isinstance(error, RaceError):
            traces = [cluster.trace for cluster in self._running if cluster.trace]
            found = {id(entry[0]): entry for trace in traces for entry in trace.reported}
            entries = [found[id(each)] for each in (error.first, error.second) if id(each) in found]
            return [Culprit(step, access, event) for access, step, event in entries]
        if isinstance(error, DeadlockError):
            return [Culprit(_trace(task).step(task, s.where), s) for task, s in self._stuck]
        if self._failed is None:
            return []
        where = error.where or self.frames.kernel_line
        return [Culprit(_trace(self._failed).step(self._failed, where), None)]

    def emit(self, op: str, operands: Sequence[Any], result: Any, attrs: dict[str, Any]) -> Any:
        task = self.task
        trace = _trace(task)
        trace.begin(task, op)
        value = super().emit(op, operands, result, attrs)
        trace.finish(task, self.where() if trace.is_silent(op) else None)
        return value

    def read(
        self,
        op: str,
        view: View,
        event: Event,
        footprint: int | None = None,
        cta: Cta | None = None,
    ) -> None:
        _trace(self.task).use(self.task, op, event, view, cta or self.task.cta, writes=False)
        super().read(op, view, event, footprint, cta)

    def write(
        self, op: str, view: View, event: Event, cta: Cta, footprint: int | None = None
    ) -> None:
        _trace(self.task).use(self.task, op, event, view, cta, writes=True)
        super().write(op, view, event, cta, footprint)

    def spawn(self, task: Task, body: Callable[[], None]) -> None:
        super().spawn(task, lambda: self._watched(task, body))

    def _run_cta(self, cta: Cta) -> None:
        run = super()._run_cta
        self._watched(cta.main, lambda: run(cta))

    def _watched(self, task: Task, body: Callable[[], None]) -> None:
        try:
            body()
        except KernelError:
            self._failed = self._failed or task
            raise

    def _clusters(self) -> Iterator[Cluster]:
        for cluster in super()._clusters():
            cluster.trace = Trace(cluster.new_lane(), self._wanted)
            self.first = self.first or cluster.trace
            yield cluster

    def _stalled(self) -> None:
        try:
            super()._stalled()
        except DeadlockError as error:
            tasks = (fiber.task for fiber in self.stuck_fibers())
            self._stuck = list(zip(tasks, error.stuck, strict=True))
            raise


def _trace(task: Task) -> Trace:
    trace: Any = task.cta.cluster.trace
    return trace
