"""The state of the simulated GPU: clusters of CTAs, and the tasks that run in them."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from tlx.errors import RaceError, SourceLine
from tlx.sim.allocations import Sites
from tlx.sim.async_work import CommitQueue
from tlx.sim.clocks import Clock, Event, Origin
from tlx.sim.grid_clocks import NOTHING, GridClock
from tlx.sim.rendezvous import ClusterBarrier, NamedBarrier

if TYPE_CHECKING:
    from tlx.sim.mbarriers import BarrierArray, Phase
    from tlx.sim.shadow import Shadow
    from tlx.sim.shared_memory import Backing, Storage
    from tlx.sim.stages import Stagger
    from tlx.sim.tensor_maps import PrivateSlot
    from tlx.sim.trace import Trace

_Allocation = TypeVar("_Allocation")

DEFAULT_TASK = "the default task"


class Task:
    """A group of warps, modelled as one sequential thread.

    The compiler syncs a task's warps wherever their shared-memory accesses conflict, so no
    order inside a task is missing. The warps outlive a region, and so do their queues.
    """

    def __init__(self, cta: Cta, start_warp: int, num_warps: int) -> None:
        self.cta, self.start_warp, self.num_warps = cta, start_warp, num_warps
        self.name = DEFAULT_TASK
        self.replica: int | None = None  # None outside a region.
        self.finished = False
        self.lane = cta.cluster.new_lane()
        self.clock = Clock()
        self.clock.advance(self.lane, 1)
        self.last_wait: tuple[SourceLine, Phase] | None = None
        # A loop that adds to the polls, and not to the TLX operations, may be waiting.
        self.operations = self.polls = 0
        self.last_polled = 0  # An address.
        self.while_loops = self.early_polls = 0  # How many it has begun, and made.
        self.polled_early: dict[int, int] = {}  # By address, `while_loops` at the last such poll.
        # Relaxed accesses to global memory synchronize only together with a fence.
        self.at_last_fence = self.until_next_fence = NOTHING
        # Each starts a `tmem_copy`, given the CTAs that it turns out to serve.
        self.unstarted_copies: list[Callable[[Sequence[Cta]], None]] = []
        self.stagger: Stagger | None = None  # Set by the first stage of a warp pipeline.
        self._queues: dict[str, CommitQueue] = {}

    def queue(self, wait_name: str) -> CommitQueue:
        """The commit groups that the primitive `wait_name` waits for."""
        if wait_name not in self._queues:
            self._queues[wait_name] = CommitQueue(self.cta.cluster.new_lane(), wait_name)
        return self._queues[wait_name]

    @property
    def queues(self) -> Iterable[CommitQueue]:
        """Those that the task has used."""
        return self._queues.values()

    def event(self, where: SourceLine, verb: str, target: object) -> Event:
        """Something that this task does now."""
        time = self.clock.time(self.lane)
        event = Event(self.lane, time, self.cta.id, self.name, where, verb, target)
        if trace := self.cta.cluster.trace:
            event.step = trace.step(self, where)
        return event

    def release_to(self, clock: Clock) -> None:
        """Publish everything that this task has done so far, and nothing that it does later."""
        clock.join(self.clock)
        self._tick()

    def release_to_peer(self, clock: Clock) -> None:
        """The same for a signal to another CTA. Of global memory it publishes what was fenced."""
        clock.join_on_chip(self.clock)
        if self.at_last_fence:
            clock.acquire(self.cta.cluster.origin, self.at_last_fence)
        self._tick()

    def release(self) -> GridClock:
        """The same for any task of the grid."""
        known = self.clock.export(self.cta.cluster.origin)
        self._tick()
        return known

    def acquire(self, known: GridClock) -> None:
        """Learn what a `release` has published."""
        if known:
            self.clock.acquire(self.cta.cluster.origin, known)

    @property
    def overlaps_earlier_launch(self) -> bool:
        """Whether the previous launch may still be running."""
        launch = self.cta.cluster.origin.launch
        return self.clock.ended_launches(launch) < launch.number

    def trigger_dependents(self) -> None:
        """Let the next launch start. A CTA's first call counts, or else its exit."""
        if not self.cta.has_triggered and not self.overlaps_earlier_launch:
            self.cta.cluster.origin.launch.holds_back = True
        self.cta.has_triggered = True

    def fence_proxy(self) -> None:
        """Execute `fence.proxy.async`."""
        self.clock.fence()
        self._tick()

    def _tick(self) -> None:
        self.clock.advance(self.lane, self.clock.time(self.lane) + 1)


class Cta:
    """One program instance."""

    def __init__(self, cluster: Cluster, rank: int, id: tuple[int, int, int], warps: int) -> None:
        self.cluster, self.rank, self.id = cluster, rank, id
        self.main = Task(self, 0, warps)
        self.tasks = [self.main]  # Those of the open region, or else the main one.
        self.named_barriers: dict[int, NamedBarrier] = {}
        self.allocations: Counter[Hashable] = Counter()
        self.sites = Sites()
        self.top_level_storage: list[Storage] = []
        self.step = 0  # Orders uses of storage. It stands still inside a region.
        self.regions: dict[SourceLine, bool] = {}  # Whether each is exclusive.
        self.exit: Event | None = None
        self.has_triggered = False  # Whether it has let the next launch start.
        self.saw_refusal = False  # Whether cluster launch control has said that no work is left.
        # For each lane, its last copy or remote access that uses this CTA's memory.
        self.must_outlive: dict[int, Event] = {}
        # What its tasks have released to each other, by tensor and address; None for all of them.
        self.releases: dict[Shadow, dict[int | None, GridClock]] = {}
        self.descriptor_slots: dict[Hashable, int] = {}  # Their addresses, by call site.
        self.private_slots: dict[Hashable, PrivateSlot] = {}  # Of `tl.make_tensor_descriptor`.
        self._workers: dict[tuple[int, int], Task] = {}

    @property
    def all_tasks(self) -> list[Task]:
        """The main one, and the workers of every region so far."""
        return [self.main, *self._workers.values()]

    def worker(self, start_warp: int, num_warps: int) -> Task:
        """The task that runs on these warps."""
        if (start_warp, num_warps) not in self._workers:
            self._workers[start_warp, num_warps] = Task(self, start_warp, num_warps)
        return self._workers[start_warp, num_warps]


class Cluster:
    """CTAs that run together and can reach each other's shared memory."""

    def __init__(self, ids: Sequence[tuple[int, int, int]], num_warps: int, origin: Origin) -> None:
        self.origin = origin
        self.new_lane = itertools.count().__next__
        self.ctas = [Cta(self, rank, id, num_warps) for rank, id in enumerate(ids)]
        self.origin.ctas = self.ctas
        self.barrier = ClusterBarrier(self)
        self.trace: Trace | None = None
        self.syncs_at_entry = False
        # A report that stands unless the kernel turns out to get a cluster sync at entry.
        self.unless_synced_at_entry: RaceError | None = None
        self.paired = self.has_single_dot = False  # As far as the dots so far tell.
        self.skips_exit_sync = False
        self.at_exit: list[Clock] = []  # What each CTA that has come to the kernel's end knew.
        self.out_of_work = False
        self.has_answered = False  # Whether it has changed a flag that another task was polling.
        self.tensor_memory: dict[Hashable, Backing] = {}
        self.private_barriers: dict[Hashable, BarrierArray] = {}
        # By blocking dot and odd CTA, what the even one knew at each end that it has yet to see.
        self.relayed: dict[tuple[BarrierArray, Cta], deque[Clock]] = defaultdict(deque)
        self._twins: dict[Hashable, Any] = {}

    @property
    def finished(self) -> bool:
        """Whether every CTA has exited."""
        return all(cta.exit for cta in self.ctas)

    def twin(self, task: Task, site: Hashable, make: Callable[[], _Allocation]) -> _Allocation:
        """The allocation that every CTA gets when `task`'s twin in it comes to `site` this often.

        On hardware they lie at the same address, which is how one CTA names another's memory.
        """
        if len(self.ctas) == 1:
            return make()
        key = (site, task.start_warp)
        task.cta.allocations[key] += 1
        occurrence = (key, task.cta.allocations[key])
        if occurrence not in self._twins:
            self._twins[occurrence] = make()
        found: _Allocation = self._twins[occurrence]
        return found
