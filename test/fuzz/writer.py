"""Writes a kernel's source, one statement at a time, and keeps the table of statement kinds."""

from __future__ import annotations

import contextlib
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from tlx.targets import Target

from fuzz.arena import Arena, DType, Shape, times, total
from fuzz.tree import Chooser, Node

T = TypeVar("T")
Lines = list[Any]  # Strings, lists to splice in, and (header, Lines) for what is indented.

MAX_TRIPS = 16  # How often a statement may run, which bounds the simulator's time.
SHARE = (
    96 / 227
)  # Of shared memory, beyond which no statement starts: it needs some, as does Triton.


@dataclass(frozen=True)
class Variable:
    name: str
    shape: Shape  # () for a scalar.
    dtype: DType


@dataclass
class Task:
    """One task, or the code outside all regions. Its variables are stored at its end."""

    warps: int
    replicas: int = 1
    registers: int | None = None
    default: bool = True
    outer: Place | None = None  # Just before its region.
    top: Place | None = None
    variables: list[Variable] = field(default_factory=list)

    @property
    def replica(self) -> str:
        return "tlx.async_task_replica_id()" if self.replicas > 1 else "0"

    @property
    def fits_dots(self) -> bool:
        return self.warps >= 4 and (self.registers or 256) >= 80


@dataclass(frozen=True)
class Place:
    """Where lines go, and what is known there."""

    lines: Lines
    task: Task
    loops: tuple[tuple[str, int], ...] = ()  # Each index, and a bound on it.
    uniform: bool = True  # All CTAs of a cluster get here equally often.
    nested: bool = False  # In a loop, a branch or a task.

    @property
    def trips(self) -> int:
        return math.prod(bound for _, bound in self.loops)

    @property
    def trip(self) -> str:
        """A number below `trips` that differs each time the place is reached."""
        number = "0"
        for index, bound in self.loops:
            number = total(times(number, bound), index)
        return number


@dataclass(frozen=True)
class Kind:
    write: Callable[[Writer], None]
    weight: float
    cost: int
    when: Callable[[Writer], bool]
    needs: str

    def is_on(self, target: Target) -> bool:
        return not self.needs or any(map(target.has, self.needs.split()))


KINDS: dict[str, Kind] = {}


def statement(
    weight: float = 1,
    cost: int = 1,
    when: Callable[[Writer], bool] = lambda k: True,
    needs: str = "",
) -> Callable[[Callable[[Writer], None]], Callable[[Writer], None]]:
    """Register a kind of statement, which may stand wherever `when` holds.

    It must be correct by itself, and leave nothing in flight. `cost` is its share of compile time.
    `needs` lists capabilities, of which the target must have one.
    """

    def register(write: Callable[[Writer], None]) -> Callable[[Writer], None]:
        KINDS[write.__name__] = Kind(write, weight, cost, when, needs)
        return write

    return register


class Writer:
    """One kernel while it is written. Statements call it `k`."""

    def __init__(
        self, tree: Node, rng: random.Random | None, target: Target, budget: int = 0
    ) -> None:
        self.target, self.has, self.lanes = target, target.has, target.warp_size
        self.chooser = Chooser(tree, rng)
        self.arena = Arena()
        self.features: set[str] = set()
        self.host_descriptors: list[tuple[str, Shape]] = []
        self.reference: Lines = []  # PyTorch's account of the results, if the program has one.
        self.unreadable = ""  # A variable that a dot in flight is writing.
        self.shared_bytes = self.tmem_columns = 0
        self.cluster = self.pick("cluster", [1] * 12 + [2, 2, 4] * self.has("clusters"))
        self.axis = self.pick("axis", [0, 0, 1, 2]) if self.cluster > 1 else 0  # Of the grid.
        # All the dots of a kernel are paired, or none is.
        self.paired = (
            self.has("tcgen05") and self.cluster > 1 and not self.axis and self.chance("paired", 70)
        )
        self.main = Task(self.pick("warps", [4, 4, 8]))
        self.max_warps = self.main.warps + self.pick(
            "worker warps", [8, 8, 12, 16] if self.has("ptx") else [8]
        )
        self.at = Place([], self.main)
        self._rng, self._budget, self._names = rng, budget, 0
        # Swarm testing: each program favours a few kinds, so that these meet and repeat.
        self._weights = {
            name: KINDS[name].weight * (6 if rng and rng.random() < 0.25 else 1)
            for name in sorted(KINDS)
            if KINDS[name].is_on(target)
        }

    # Choices

    def pick(self, name: str, options: Sequence[T]) -> T:
        """One of `options`, of which the first is the simplest. Repeat one to favour it."""
        return self.chooser.pick(name, options)

    def chance(self, name: str, percent: int) -> bool:
        return self.pick(name, [False] * (100 - percent) + [True] * percent)

    def way(self, name: str, options: Sequence[str]) -> str:
        """`pick`, counted in the campaign's summary."""
        choice = self.pick(name, options)
        self.features.add(f"{name}:{choice}")
        return choice

    # Source

    def name(self, stem: str) -> str:
        self._names += 1
        return f"{stem}{self._names}"

    def emit(self, *lines: str) -> None:
        self.at.lines.extend(lines)

    def let(self, stem: str, value: str) -> str:
        name = self.name(stem)
        self.emit(f"{name} = {value}")
        return name

    def mark(self) -> Place:
        """This point, for lines that are written later."""
        place = replace(self.at, lines=[])
        self.at.lines.append(place.lines)
        return place

    @contextlib.contextmanager
    def placed(self, place: Place | None) -> Iterator[None]:
        before, self.at = self.at, place or self.at
        task, top = self.at.task, self.at.task.top
        if place and place is top:  # What these lines hoist in turn must come before them.
            task.top = self.mark()
        yield
        self.at, task.top = before, top if place and place is top else task.top

    @contextlib.contextmanager
    def under(self, header: str, **changes: Any) -> Iterator[None]:
        inside = replace(self.at, lines=[], nested=True, **changes)
        self.at.lines.append((header, inside.lines))
        with self.placed(inside):
            yield

    # Statements

    def block(self, counts: Sequence[int] = (0, 0, 1), kinds: Sequence[str] = ()) -> None:
        """As many statements as one of `counts`: of `kinds`, or any while the budget lasts."""
        outer, key = self.chooser, self.chooser.key("block")
        written = outer.node.blocks[key] = []
        earlier = outer.earlier.blocks.get(key, [])
        for node in self._draw(self._rng, counts, kinds) if self._rng else earlier:
            if KINDS[node.kind].when(self):
                self.chooser = Chooser(node, self._rng)
                written.append(self.chooser.node)
                self.features.add(f"statement:{node.kind}")
                KINDS[node.kind].write(self)
        self.chooser = outer

    def _draw(
        self, rng: random.Random, counts: Sequence[int], kinds: Sequence[str]
    ) -> Iterator[Node]:
        most = round(SHARE * self.target.shared_bytes)
        for _ in range(counts[int(rng.random() * len(counts))]):
            if (self._budget <= 0 and not kinds) or self.shared_bytes > most:
                return
            names = [name for name in kinds or self._weights if KINDS[name].when(self)]
            name = rng.choices(names, [self._weights[name] for name in names])[0]
            self._budget -= KINDS[name].cost
            yield Node(name)


def flatten(lines: Lines, depth: int) -> list[str]:
    text = []
    for line in lines:
        if isinstance(line, str):
            text.append("    " * depth + line)
        elif isinstance(line, list):
            text += flatten(line, depth)
        else:
            text += flatten([line[0]], depth)
            text += flatten(line[1], depth + 1) or flatten(["pass"], depth + 1)
    return text
