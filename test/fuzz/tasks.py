"""Regions: their tasks' warps, replicas and registers, and the signals between them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fuzz.arena import I32
from fuzz.values import scratch_tile, store_variables
from fuzz.writer import Task, Writer

_DOT_REGISTERS = 80  # What a task without a request is left at least.


@dataclass(frozen=True)
class Role:
    dots: bool = False
    replicated: bool = False


def outside_regions(k: Writer) -> bool:
    return k.at.task is k.main


def plan(k: Writer, roles: Sequence[Role]) -> list[Task]:
    """A task for each role, one of them the default task, within the CTA's warps and registers."""
    default = k.pick("default task", range(len(roles)))
    split = k.has("setmaxnreg") and k.chance("split", 40)
    launch = 65536 // (32 * k.max_warps) // 8 * 8
    spare = (launch - _DOT_REGISTERS) * k.main.warps // 4
    free, tasks = k.max_warps - k.main.warps, []
    for number, role in enumerate(roles):
        if number == default:
            tasks.append(Task(k.main.warps))
            continue
        later = [each for n, each in enumerate(roles) if n > number and n != default]
        room = free - sum(4 if each.dots else 1 for each in later)
        sizes = [4, 4, 8] if role.dots else [1, 1, 2, 4, 4, 4, 8]
        warps = k.pick("warps", [size for size in sizes if size <= room])
        counts = [1, 1, 2, 2, 3] if role.replicated else [1]
        replicas = k.pick("replicas", [count for count in counts if count * warps <= room])
        free -= warps * replicas
        registers, groups = None, (warps * replicas + 3) // 4
        if split:
            requests = [None, *[24, 40, 56] * (not role.dots), 80, 104, 152, 232]
            fitting = [n for n in requests if n is None or (n - launch) * groups <= spare]
            registers = k.pick("registers", fitting)
            spare -= max(0, (registers or 0) - launch) * groups
        tasks.append(Task(warps, replicas, registers, default=False))
    return tasks


@contextlib.contextmanager
def region(k: Writer, tasks: Sequence[Task]) -> Iterator[None]:
    if "region:one" in k.features:
        k.features.add("region:several")
    k.features.update(["region:one", *["region:in a loop"] * bool(k.at.loops)])
    before = k.mark()
    for each in tasks:
        each.outer = before
    with k.under("with tlx.async_tasks():"):
        yield


@contextlib.contextmanager
def inside(k: Writer, task: Task) -> Iterator[None]:
    arguments = ['"default"' if task.default else f"num_warps={task.warps}"]
    for name, value in [("replicate", task.replicas), ("registers", task.registers)]:
        if value not in (1, None):
            arguments.append(f"{name}={value}")
            k.features.add(f"region:{name}")
    with k.under(f"with tlx.async_task({', '.join(arguments)}):", task=task):
        task.top = k.mark()
        yield
        store_variables(k)


class Signal:
    """Lets `sender` tell `receiver` of each round. It may not get two rounds ahead."""

    def __init__(self, k: Writer, sender: Task, receiver: Task, named_barrier: int) -> None:
        self._k = k
        named = ["named barrier"] * k.has("named_barriers")
        how = k.way("signal", ["mbarrier", "mbarrier", "warp barrier", *named, "atomic", "flag"])
        if how == "named barrier":
            arguments = f"{named_barrier}, {32 * (sender.warps + receiver.warps)}"
            self._send = f"tlx.named_barrier_arrive({arguments})"
            self._wait = f"tlx.named_barrier_wait({arguments})"
        elif how == "flag":
            flag = scratch_tile(k, I32, (1,), random=False).pointer
            self._send, self._wait = f"tlx.flag_signal({flag})", f"tlx.flag_wait({flag})"
        elif how == "atomic":
            flag = scratch_tile(k, I32, (1,), each_trip=True, random=False).pointer
            scope = f'scope="{k.pick("scope", ["gpu", "cta"])}"'
            self._send = f'tl.atomic_add({flag}, 1, sem="release", {scope})'
            self._wait = f'while tl.atomic_add({flag}, 0, sem="acquire", {scope}) <= {{0}}: pass'
        else:
            by_thread = f"tlx.alloc_warp_barrier(1, {sender.warps})"
            name = k.let("signal", "tlx.alloc_barriers(1)" if how == "mbarrier" else by_thread)
            self._send = f"tlx.barrier_arrive({name}[0])"
            self._wait = f"tlx.barrier_wait({name}[0], {{0}} & 1)"

    def send(self) -> None:
        self._k.emit(self._send)

    def wait(self, turn: str) -> None:
        self._k.emit(self._wait.format(turn))
