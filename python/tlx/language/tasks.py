"""Warp specialization: regions of tasks that run at the same time on different warps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import triton.language as tl

from tlx.errors import ResourceError, SourceLine, warn_at
from tlx.host.values import kernel_callable
from tlx.language import _arguments as check
from tlx.language._core import emit, kernel, primitive
from tlx.language.task_rules import refusal

# Of 16 hardware barriers, one syncs the default task and one the region; workers take the rest.
_MAX_WORKERS = 14
MAX_THREADS = 1024  # Of a CTA.


def _warn_ignored(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    ignored = [*map(repr, args), *kwargs]
    if ignored:
        kernel().warn(f"tlx.{name} ignores {', '.join(ignored)}")


class _Block:
    """The header of a `with` block that the compiler and the simulator take apart themselves."""

    where: SourceLine

    def __enter__(self) -> None:
        kernel()  # Refuses the host.
        reason = f"write `with tlx.{type(self).__name__}(...):` in one statement of a jit function"
        raise refusal(reason, self.where)

    def __exit__(self, *exception: object) -> None:
        """Never reached."""


@kernel_callable
class async_tasks(_Block):
    """`with tlx.async_tasks():` opens a region of concurrent tasks.

    Directly inside stand `with tlx.async_task(...)` blocks, or compile-time `if`s that hold
    them. Entry and exit synchronize all tasks. No value leaves a task. Regions do not nest.

    Args:
        exclusive: Promise that this is the kernel's only region; an error otherwise.
        no_ending_cluster_sync: On Blackwell, leave out the cluster sync at the exit of paired
            CTAs, because the kernel has its own.
        mbarrier_try_wait_suspend_ns: On Blackwell, how long a thread may sleep in one try of any
            `barrier_wait`. The smallest in the kernel counts; 0 leaves it to the hardware.
    """

    @primitive("tasks")
    def __init__(
        self,
        *args: Any,
        exclusive: bool = False,
        no_ending_cluster_sync: bool = False,
        mbarrier_try_wait_suspend_ns: int | None = None,
        **kwargs: Any,
    ) -> None:
        _warn_ignored("async_tasks", args, kwargs)
        self.where = kernel().where()
        if kernel().replica_id is not None:
            raise ValueError("regions do not nest; close the enclosing tlx.async_tasks first")
        self.exclusive = check.flag("exclusive", exclusive)
        self.no_ending_cluster_sync = check.flag("no_ending_cluster_sync", no_ending_cluster_sync)
        self.suspend_ns = mbarrier_try_wait_suspend_ns
        if self.suspend_ns is not None:
            check.constant("mbarrier_try_wait_suspend_ns", self.suspend_ns, 0, 2**31 - 1)
        if kernel().target.has("tcgen05"):
            emit("settings", no_exit_sync=self.no_ending_cluster_sync, suspend_ns=self.suspend_ns)
        elif self.suspend_ns:  # No other target has an ending cluster sync to leave out.
            kernel().warn(f"{kernel().target.name} ignores mbarrier_try_wait_suspend_ns")


def _describe_task(task: async_task, *args: Any, **given: Any) -> None:
    """Outside a kernel a task only holds its arguments."""
    task.is_default = args[:1] == ("default",)
    task.num_regs = given.get("registers") if given.get("num_regs") is None else given["num_regs"]
    vars(task).update(num_warps=given.get("num_warps"), replicate=given.get("replicate", 1))
    task.start_warp = given.get("warp_group_start_id")


@kernel_callable
class async_task(_Block):
    """`with tlx.async_task("default"):` or `with tlx.async_task(num_warps=n):` is one task.

    The default task runs on the launch's warps; each other task, a worker, adds its own.
    A worker may use scalars, descriptors, buffers and barriers from outside, but no tensors.

    Args:
        num_warps: A worker's warps, a power of two.
        num_regs, registers: Registers per thread, a multiple of 8. Tasks that ask for none
            share what is left.
        warp_group_start_id: The first warp of a worker; set it on all workers or on none.
        replicate: Run this many copies, told apart by `async_task_replica_id`.
    """

    @primitive("tasks", on_host=_describe_task)
    def __init__(
        self,
        *args: Any,
        num_warps: int | None = None,
        num_regs: int | None = None,
        registers: int | None = None,
        warp_group_start_id: int | None = None,
        replicate: int = 1,
        **kwargs: Any,
    ) -> None:
        self.where = kernel().where()
        self.is_default = bool(args) and isinstance(args[0], str) and args[0] == "default"
        _warn_ignored("async_task", args[self.is_default :], kwargs)
        if self.is_default:
            self.num_warps = kernel().num_warps
            if num_warps not in (None, self.num_warps):
                kernel().warn(
                    f"the default task runs on the launch's {self.num_warps} warps; "
                    f"num_warps={num_warps} is ignored"
                )
        elif num_warps is None:
            raise ValueError('a task is either async_task("default") or async_task(num_warps=n)')
        else:
            self.num_warps = check.constant("num_warps", num_warps, 1)
            if not check.is_power_of_two(self.num_warps):
                raise ValueError(f"num_warps is {num_warps}; it must be a power of two")
        self.num_regs = registers if num_regs is None else num_regs
        if registers not in (None, self.num_regs):
            kernel().warn(f"num_regs={num_regs} counts; its synonym {registers=} is ignored")
        if self.num_regs is not None and check.constant("num_regs", self.num_regs) % 8:
            raise ValueError(f"{self.num_regs} registers were asked for; use a multiple of 8")
        if self.num_regs is not None and not kernel().target.has("setmaxnreg"):
            kernel().warn(
                f"{kernel().target.name} gives every wave the same registers; "
                f"the request for {self.num_regs} is ignored"
            )
            self.num_regs = None
        self.start_warp = warp_group_start_id
        if self.start_warp is not None:
            check.constant("warp_group_start_id", self.start_warp)
        self.replicate = check.constant("replicate", 1 if replicate is None else replicate, 1)
        if self.is_default and self.replicate == 1 and self.start_warp:
            kernel().warn("the default task starts at warp 0; warp_group_start_id is ignored")


@primitive("tasks")
def async_task_replica_id() -> tl.constexpr:
    """Which copy of a replicated task this is, from 0, as a compile-time value."""
    replica = kernel().replica_id
    if replica is None:
        raise ValueError("there is no replica id outside a region that has a worker task")
    return tl.constexpr(replica)


@dataclass(frozen=True)
class TaskCopy:
    """One copy of a task, placed on its warps."""

    task: async_task
    replica: int
    start_warp: int

    @property
    def is_default(self) -> bool:
        """Whether this copy runs on the launch's own warps."""
        return self.task.is_default and self.replica == 0


def place_tasks(region: async_tasks, tasks: Sequence[async_task], warp_size: int) -> list[TaskCopy]:
    """Check a region's tasks and give every copy its warps, in source order.

    The result is empty when there is no worker: the default body is then plain code.
    """
    defaults = [task for task in tasks if task.is_default]
    if len(defaults) != 1:
        where = defaults[1].where if defaults else region.where
        found = f'this region has {len(defaults)} async_task("default") blocks'
        raise refusal(f"{found}; it needs exactly one", where)
    default = defaults[0]
    if len(tasks) == 1:
        if default.replicate > 1 or default.num_regs is not None:
            text = "a region without workers is plain code; replicate and num_regs are ignored"
            warn_at(default.where, text)
        return []
    if default.num_warps % 4:
        reason = "a launch with tasks needs num_warps to be a multiple of 4"
        raise refusal(f"{reason}, not {default.num_warps}", region.where)

    copies = [(task, replica) for task in tasks for replica in range(task.replicate)]
    workers = [copy for copy in copies if copy != (default, 0)]
    if len(workers) > _MAX_WORKERS:
        reason = f"this region has {len(workers)} worker copies; at most {_MAX_WORKERS} fit"
        raise ResourceError(reason, region.where, code="resource.warps")
    starts = {(default, 0): 0, **_worker_starts(workers, default.num_warps)}
    end = max(start + task.num_warps for (task, _), start in starts.items())
    if end * warp_size > MAX_THREADS:
        reason = f"these tasks need {end} warps; a CTA has at most {MAX_THREADS // warp_size}"
        raise ResourceError(reason, region.where, code="resource.warps")
    return [TaskCopy(task, replica, starts[task, replica]) for task, replica in copies]


def _worker_starts(
    workers: list[tuple[async_task, int]], default_warps: int
) -> dict[tuple[async_task, int], int]:
    explicit = any(task.start_warp is not None for task, _ in workers)
    owner: dict[int, SourceLine | str] = dict.fromkeys(range(default_warps), "the default task")
    starts = {}
    for task, replica in sorted(workers, key=lambda copy: -copy[0].num_warps):
        if not explicit:
            start = len(owner)
        elif task.start_warp is None:
            raise refusal("set warp_group_start_id on every worker or on none", task.where)
        else:
            start = task.start_warp + (replica - task.is_default) * task.num_warps
        alignment = min(task.num_warps, 4)
        if start % alignment:
            reason = f"a task of {task.num_warps} warps must start at a multiple of {alignment}"
            raise refusal(f"{reason}, not at warp {start}", task.where)
        for warp in range(start, start + task.num_warps):
            if warp in owner:
                reason = f"warp {warp} already belongs to {owner[warp]}; raise warp_group_start_id"
                raise refusal(reason, task.where)
            owner[warp] = f"the task at {task.where}"
        starts[task, replica] = start
    return starts
