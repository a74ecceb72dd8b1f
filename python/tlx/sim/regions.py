"""Runs the tasks of one `with tlx.async_tasks()` region."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from tlx.errors import CompileError
from tlx.language.tasks import TaskCopy, async_tasks
from tlx.sim.clocks import Clock
from tlx.sim.machine import DEFAULT_TASK, Task
from tlx.sim.simulator import Simulator


def _name(copy: TaskCopy) -> str:
    name = DEFAULT_TASK if copy.task.is_default else f"the task at line {copy.task.where.line}"
    return f"replica {copy.replica} of {name}" if copy.task.replicate > 1 else name


def run_region(
    sim: Simulator, region: async_tasks, bodies: Sequence[tuple[TaskCopy, Callable[[], object]]]
) -> None:
    """Run each body as its task. Entry and exit synchronize them all."""
    main, cta = sim.task, sim.task.cta
    cta.regions[region.where] = region.exclusive
    if len(cta.regions) > 1 and any(cta.regions.values()):
        reason = "a region with exclusive=True must be the kernel's only one; drop the promise"
        raise CompileError(reason, region.where, code="compile.tasks")

    entry, exit = Clock(), Clock()
    main.release_to(entry)

    def run(task: Task, body: Callable[[], object]) -> None:
        task.clock.join(entry)
        body()
        task.release_to(exit)
        task.finished = True

    cta.step += 1
    cta.tasks = []
    for copy, body in bodies:
        task = main if copy.is_default else cta.worker(copy.start_warp, copy.task.num_warps)
        task.name, task.replica, task.finished = _name(copy), copy.replica, False
        cta.tasks.append(task)
        if task is main:
            own_body = body
        else:
            sim.spawn(task, functools.partial(run, task, body))
    sim.scheduler.shuffle()
    run(main, own_body)
    sim.scheduler.block(lambda: all(task.finished for task in cta.tasks))
    main.clock.join(exit)
    main.name, main.replica, main.finished = DEFAULT_TASK, None, False
    cta.tasks = [main]
