"""The emitter that executes TLX operations, for one launch."""

from __future__ import annotations

import itertools
import math
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import triton.language as tl

from tlx.effects import FENCED_READERS, FENCED_WRITERS
from tlx.errors import Access, DeadlockError, KernelError, RaceError, SourceLine, StuckTask
from tlx.host.emitter import Emitter
from tlx.sim import lifetimes, reports, shortcuts, tensor_memory
from tlx.sim.access_records import Record
from tlx.sim.allocations import Allocation, BadView
from tlx.sim.async_work import CommitQueue
from tlx.sim.clocks import Event, Origin
from tlx.sim.frames import KernelFrames
from tlx.sim.global_checks import GlobalChecks
from tlx.sim.global_memory import GlobalMemory
from tlx.sim.machine import Cluster, Cta, Task
from tlx.sim.occupancy import Occupancy
from tlx.sim.polling import Pollers
from tlx.sim.scheduler import Fiber, Scheduler
from tlx.sim.shared_memory import View
from tlx.sim.streams import Launch
from tlx.targets import Target

Triple = tuple[int, int, int]
Handler = Callable[..., Any]

# A handler takes the simulator and the op's operands, then its attributes by keyword, and
# `result`, the type to give back, if there is one. The modules of `tlx.sim.ops` fill this in.
HANDLERS: dict[str, Handler] = {}


def handles(*ops: str) -> Callable[[Handler], Handler]:
    """Declare the function that executes each `tlx.<op>`."""

    def declare(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(ops, handler))
        return handler

    return declare


def _points(*axes: range) -> Iterator[Triple]:
    return ((x, y, z) for z, y, x in itertools.product(*reversed(axes)))


def _block(corner: Triple, shape: Triple, step: Triple = (1, 1, 1)) -> Iterator[Triple]:
    return _points(*map(range, corner, map(operator.add, corner, shape), step))


def _grouped(
    grid: Triple, cluster: Triple, preferred: Triple, seed: int
) -> Iterator[tuple[Triple, Triple]]:
    """A GPU forms a preferred cluster if it has room. Here it has for every other one."""
    for number, corner in enumerate(_block((0, 0, 0), grid, preferred)):
        if preferred == cluster or (number + seed) % 2 == 0:
            yield corner, preferred
        else:
            yield from ((part, cluster) for part in _block(corner, preferred, cluster))


class Simulator(Emitter):
    """Runs a grid, one cluster after another, and checks every access to memory."""

    def __init__(
        self,
        target: Target,
        seed: int,
        grid: Triple,
        cluster: Triple,
        warps: int,
        launch: Launch,
        preferred_cluster: Triple | None = None,
    ):
        self.launch, self.preferred_cluster = launch, preferred_cluster
        self.target, self.grid, self.cluster, self.launch_warps = target, grid, cluster, warps
        self.scheduler = Scheduler(seed, self._stalled)
        self.memory = GlobalMemory()
        self.checks = GlobalChecks(self)
        self.frames = KernelFrames()
        self.cycles = itertools.count(1)
        self.pollers = Pollers(self, Occupancy(target, warps, math.prod(cluster)))
        self.warned: set[tuple[str, SourceLine]] = set()
        # The first CTA and the shape of each cluster that has neither started nor been cancelled.
        self.unlaunched = deque(_grouped(grid, cluster, preferred_cluster or cluster, seed))
        self._swaps_neighbours = seed % 2 == 1  # So that locks and tickets go in another order.
        self._waiting = self._clusters()
        self.running: list[Cluster] = []
        self._unwritten_read: RaceError | None = None
        # By shape, the registers' bases in the layouts that the kernel has required so far.
        self.register_bases: dict[tuple[int, ...], set[tuple[int, ...]]] = {}
        # By address, what raises if a flag or counter is still in use at the launch's end.
        self.final_checks: dict[int, Callable[[], None]] = {}

    @property
    def task(self) -> Task:
        """The task that is running."""
        task: Task = self.scheduler.current.task
        return task

    @property
    def num_warps(self) -> int:
        return self.task.num_warps

    @property
    def replica_id(self) -> int | None:
        return self.task.replica

    @property
    def at_top_level(self) -> bool:
        """Whether the running code is outside all tasks and all runtime control flow."""
        return self.task.replica is None and not self.frames.in_control_flow()

    def where(self) -> SourceLine:
        return self.frames.where()

    def warn(self, message: str, code: str = "warning.ignored") -> None:
        if (message, self.where()) not in self.warned:  # Once, as from the compiler.
            self.warned.add((message, self.where()))
            super().warn(message, code)

    def apply(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        return self.semantic.callee(function)(*args, **kwargs)

    def to_tensor(self, value: Any, dtype: tl.dtype) -> tl.tensor:
        quick = shortcuts.cast(value, dtype)
        return super().to_tensor(value, dtype) if quick is None else quick

    def binary(self, op: str, lhs: Any, rhs: Any) -> tl.tensor:
        quick = shortcuts.binary(getattr(operator, "xor" if op == "xor_" else op), lhs, rhs)
        return super().binary(op, lhs, rhs) if quick is None else quick

    def emit(self, op: str, operands: Sequence[Any], result: Any, attrs: dict[str, Any]) -> Any:
        if op not in HANDLERS:
            raise KernelError(
                f"the simulator does not model tlx.{op}", self.where(), code="tool.not_simulated"
            )
        self.task.operations += 1
        if result is None:
            return HANDLERS[op](self, *operands, **attrs)
        return HANDLERS[op](self, *operands, result=result, **attrs)

    # Running the grid.

    def run(self, kernel: Callable[[], Any]) -> None:
        """Call `kernel` once for each CTA."""
        self._kernel = kernel
        try:
            for cluster in self._waiting:
                self._start(cluster, here=cluster.ctas[0])
                self.scheduler.block(lambda: not self.running)
            self.scheduler.drain()
            for check in self.final_checks.values():
                check()
            self.launch.has_ended = True
        except Exception as error:
            # What follows a read of poison is a consequence, unless it names the missing write.
            earlier = self._unwritten_read
            if earlier and not (isinstance(error, RaceError) and error.first == earlier.second):
                raise earlier from None
            raise
        finally:
            self.scheduler.close()

    def spawn(self, task: Task, body: Callable[[], None]) -> None:
        """Run `body` as `task`, concurrently."""
        self.scheduler.spawn(task, np.errstate(all="ignore")(body))

    def admit_clusters(self, count: int) -> None:
        """Start the next clusters beside the running ones, which poll for what they may write."""
        for cluster in itertools.islice(self._waiting, count):
            self._start(cluster, here=None)

    def _clusters(self) -> Iterator[Cluster]:
        numbers = itertools.count()
        while self.unlaunched:
            number = next(numbers)
            swaps = self._swaps_neighbours and number % 2 == 0 and len(self.unlaunched) > 1
            corner, shape = self.unlaunched[swaps]
            del self.unlaunched[swaps]
            origin = Origin(self.launch, self.launch.clusters)
            self.launch.clusters += 1
            yield Cluster(list(_block(corner, shape)), self.launch_warps, origin)

    def _start(self, cluster: Cluster, here: Cta | None) -> None:
        """Run the CTA `here` on this thread, so that a plain kernel needs no other."""
        self.running.append(cluster)
        for cta in cluster.ctas:
            if cta is not here:
                self.spawn(cta.main, lambda cta=cta: self._run_cta(cta))  # type: ignore[misc]
        if here:
            self.scheduler.current.task = here.main
            self.scheduler.shuffle()
            with np.errstate(all="ignore"):
                self._run_cta(here)

    def _run_cta(self, cta: Cta) -> None:
        self._kernel()
        cta.main.trigger_dependents()
        if self.target.tmem_columns:
            tensor_memory.check_fit(cta.cluster, self.target)
            lifetimes.sync_pairs_at_exit(cta, self.scheduler)
        lifetimes.leave(cta, self.frames.kernel_line, self.target)
        self.pollers.check_fit(cta)
        if cta.cluster.finished:
            cta.cluster.origin.ctas = ()
            self.running.remove(cta.cluster)

    def _stalled(self) -> None:
        if self._unwritten_read:
            raise self._unwritten_read
        if self.pollers.make_progress():
            return
        tasks = [task for cluster in self.running for cta in cluster.ctas for task in cta.tasks]
        done = [f"{t.name} of CTA {t.cta.id}" for t in tasks if t.finished or t.cta.exit]
        note = f"Already finished: {'; '.join(done)}." if done else ""
        raise DeadlockError(self.stuck_tasks(), note)

    def stuck_tasks(self) -> list[StuckTask]:
        """What each of `stuck_fibers` waits for."""
        return [fiber.explain() for fiber in self.stuck_fibers() if fiber.explain]

    def name_accesses(self, accesses: Iterable[tuple[Access, Record]]) -> None:
        """A report is about to name these accesses to global memory. A trace takes note."""

    def stuck_fibers(self) -> list[Fiber]:
        """Those that wait in the kernel's own code, in the order of a report."""
        fibers = [fiber for fiber in self.scheduler.blocked if fiber.explain]
        return sorted(fibers, key=lambda fiber: (fiber.task.cta.id[::-1], fiber.task.start_warp))

    # What handlers build on.

    def event(self, verb: str, target: object) -> Event:
        """Something that the running task does at the current line."""
        return self.task.event(self.where(), verb, target)

    def fail_assertion(self, reason: str) -> None:
        """Report that an assertion at the current line is false."""
        reports.report(KernelError(reason, self.where(), code="fault.assertion"))

    def queued_event(self, verb: str, target: object, queue: CommitQueue, proxy: bool) -> Event:
        """The same for work that lasts until `queue`'s open group is awaited."""
        event = self.event(verb, target)
        event.lane, event.time = queue.lane, queue.open_group
        event.awaited_by, event.async_proxy = queue, proxy
        return event

    def allocate(self, make: Callable[[], Allocation], is_alias: bool = False) -> Any:
        """What the current call allocates. Unless that `is_alias`, it ends what it made before."""
        task, site = self.task, self.frames.site()
        made = task.cta.cluster.twin(task, site, make)
        if is_alias:
            task.cta.sites.check(made.owner, self.where())
        else:
            task.cta.sites.ran((site, task.start_warp), self.frames.loops.trips, made.owner)
        return made

    def used(self, value: Any, by_threads: bool = False) -> Any:
        """The handle of a buffer or barrier that is about to be accessed.

        An access `by_threads` has an address for each element, so its window may be unaligned.
        """
        handle = value.handle
        if handle.allocation.owner.expired_in:
            self.task.cta.sites.check(handle.allocation, self.where())
        if isinstance(handle, BadView):
            if by_threads and handle.elements:
                return handle.elements
            made = replace(self.event("takes the view", handle), where=handle.where).access()
            raise RaceError(
                "out_of_range",
                f"{handle} is out of range",
                None if handle.where == self.where() else made,
                self.event("uses", handle).access(),
                handle.problem,
            )
        return handle

    def read(
        self,
        op: str,
        view: View,
        event: Event,
        footprint: int | None = None,
        cta: Cta | None = None,
        follows: bool = False,
    ) -> tuple[int, Event] | None:
        """Check and record a read of `view`, or of `footprint` of it, here or in `cta`.

        A caller that `follows` undefined values gets `History.undefined`, in place of a report.
        """
        task, storage = self.task, view.storage(cta or self.task.cta)
        if trace := task.cta.cluster.trace:
            trace.use(task, op, event, view, storage.cta, writes=False)
        bytes_ = view.footprint if footprint is None else footprint
        lifetimes.touch(storage, task)
        storage.history.read(task, event, bytes_)
        if task.stagger:
            task.stagger.access(storage, bytes_, event, writes=False)
        undefined = storage.history.undefined(bytes_, event)
        if undefined and not follows:
            self.use_unwritten(undefined[1], event.where)
        if event.async_proxy and (write := storage.history.unfenced_write(task, bytes_)):
            if op not in FENCED_READERS:
                race = RaceError(
                    "missing_fence",
                    f"an asynchronous copy may read stale data from {view}",
                    write.access(),
                    event.access(),
                    'Call tlx.fence("async_shared") between the two: the compiler adds no proxy '
                    "fence for this kind of copy.",
                )
                reports.report(race)
            task.fence_proxy()
        return undefined

    def use_unwritten(self, read: Event, where: SourceLine | None = None) -> None:
        """Report that values from `read`, of unwritten bytes, are used at `where`, or here."""
        where = where or self.where()
        fix = "Buffers start uninitialized. Fill it first, and check the slot's index."
        race = RaceError(
            "uninitialized",
            f"{read.target} is read, but nothing has written it, or not all of it",
            None,
            read.access(),
            fix if where == read.where else f"Its values are used at {where.short}. {fix}",
        )
        if reports.only_warns(race.code):
            reports.report(race)
            return
        self._unwritten_read = self._unwritten_read or race
        # If another task is about to write it, the report should show that write too.
        self.scheduler.suspend()

    def write(
        self, op: str, view: View, event: Event, cta: Cta, footprint: int | None = None
    ) -> None:
        """Check and record a write to `view`, or to `footprint` of it, in `cta`."""
        task, storage = self.task, view.storage(cta)
        if trace := task.cta.cluster.trace:
            trace.use(task, op, event, view, cta, writes=True)
        bytes_ = view.footprint if footprint is None else footprint
        lifetimes.touch(storage, task)
        if op in FENCED_WRITERS and storage.history.unfenced_write(task, bytes_):
            task.fence_proxy()
        storage.history.write(task, event, bytes_)
        if task.stagger:
            task.stagger.access(storage, bytes_, event, writes=True)
