"""Happens-before, as vector clocks.

A *lane* is a sequence of events with a total order: a task, one of its queues of asynchronous
work, or the phases of an mbarrier. A clock holds, for each lane, the last time that is known
to lie in the past. Its size depends on the kernel's tasks and barriers, not on how long it runs.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tlx.errors import Access, SourceLine

if TYPE_CHECKING:
    from tlx.sim.trace import Step

_PAST, _FENCED = 0, 1


@dataclass(slots=True)
class Event:
    """An access or signal. It is over for whoever has seen `time` on `lane`."""

    lane: int
    time: int
    cta: tuple[int, int, int]
    task: str
    where: SourceLine
    verb: str
    target: object  # Its `str` is its name in the kernel.
    # For asynchronous work, what a task does to see it finish.
    awaited_by: object = None
    async_proxy: bool = False
    step: Step | None = None  # Its place in the trace, if one is kept.

    def access(self) -> Access:
        """This event as a report shows it."""
        access = Access(self.cta, self.task, self.where, f"{self.verb} {self.target}")
        if self.step:
            self.step.report(access, self)
        return access


class Clock:
    """What is known to have happened, and which of that a proxy fence has since covered."""

    __slots__ = ("_times",)

    def __init__(self) -> None:
        self._times = np.zeros((2, 0), np.int64)

    def copy(self) -> Clock:
        """An independent clock with the same knowledge."""
        clock = Clock.__new__(Clock)
        clock._times = self._times.copy()
        return clock

    def time(self, lane: int, row: int = _PAST) -> int:
        """The last known time on `lane`; 0 if nothing is known."""
        return int(self._times.item(row, lane)) if lane < self._times.shape[1] else 0

    def advance(self, lane: int, time: int) -> None:
        """Learn that `lane` has reached `time`."""
        if time > self.time(lane):
            self._widen(lane + 1)
            self._times[_PAST, lane] = time

    @contextmanager
    def assuming(self, lane: int, time: int) -> Iterator[None]:
        """Inside the block, know what work that runs after `time` on `lane` will know."""
        known = self.time(lane)
        self.advance(lane, time)
        try:
            yield
        finally:
            self._times[_PAST, lane] = known

    def join(self, other: Clock) -> None:
        """Learn everything that `other` knows."""
        lanes = other._times.shape[1]
        self._widen(lanes)
        own = self._times[:, :lanes]
        np.maximum(own, other._times, out=own)

    def fence(self) -> None:
        """Make everything known so far visible to the async proxy."""
        self._times[_FENCED] = self._times[_PAST]

    def covers(self, event: Event) -> bool:
        """Whether `event` is over."""
        return self.time(event.lane) >= event.time

    def fences(self, event: Event) -> bool:
        """Whether a proxy fence lies between `event` and now."""
        return self.time(event.lane, _FENCED) >= event.time

    def _widen(self, lanes: int) -> None:
        if lanes > self._times.shape[1]:
            wider = np.zeros((2, -(-lanes // 16) * 16), np.int64)
            wider[:, : self._times.shape[1]] = self._times
            self._times = wider
