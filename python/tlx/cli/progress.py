"""A progress bar on a terminal. Into a pipe or a file it writes nothing."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterator
from typing import TypeVar

from tqdm import tqdm

_Step = TypeVar("_Step")


class _Bar(tqdm):
    """`tlx check` forks and kills: so no thread, and no lock that processes share."""

    monitor_interval = 0
    _lock = threading.RLock()


def tracked(steps: Collection[_Step], doing: str) -> Iterator[_Step]:
    """`steps`, with a bar of how many are done. Use `say` to print meanwhile."""
    with _Bar(steps, doing, leave=False, disable=None, mininterval=0) as bar:
        yield from bar


def say(text: object) -> None:
    """Print `text` at once, above the bar."""
    with _Bar.external_write_mode():
        print(text, flush=True)
