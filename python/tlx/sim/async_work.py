"""Work that hardware does between its issue and its wait."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from tlx.sim.clocks import Clock


class Work:
    """An effect that takes place once, when the scheduler or a wait says so."""

    __slots__ = ("_effect",)

    def __init__(self, effect: Callable[[], None]) -> None:
        self._effect: Callable[[], None] | None = effect

    @property
    def done(self) -> bool:
        """Whether the effect has taken place."""
        return self._effect is None

    def finish(self) -> None:
        """Let the effect take place, unless it has."""
        effect, self._effect = self._effect, None
        if effect is not None:
            effect()


class CommitQueue:
    """One task's commit groups of one kind. They finish in order, so they form a lane."""

    def __init__(self, lane: int, wait_name: str) -> None:
        self.lane = lane
        self.committed = 0
        self.awaited = 0
        self._wait_name = wait_name
        self._pending: deque[tuple[int, Callable[[], None]]] = deque()
        self._added = 0

    def __str__(self) -> str:
        return self._wait_name

    @property
    def open_group(self) -> int:
        """The number, from 1, of the group that new work joins."""
        return self.committed + 1

    def add(self, effect: Callable[[], None]) -> Work:
        """Put `effect` into the open group. Finishing the result finishes all before it too."""
        self._pending.append((self.open_group, effect))
        self._added += 1
        position = self._added

        def finish() -> None:
            while self._added - len(self._pending) < position:
                self._pending.popleft()[1]()

        return Work(finish)

    def commit(self) -> None:
        """Close the open group."""
        self.committed += 1

    def wait(self, pendings: int, clock: Clock) -> None:
        """Finish all but the last `pendings` groups, and let `clock` know."""
        self.awaited = max(self.awaited, self.committed - pendings)
        while self._pending and self._pending[0][0] <= self.awaited:
            self._pending.popleft()[1]()
        clock.advance(self.lane, self.awaited)
