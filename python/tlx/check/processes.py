"""Finding, measuring and ending all of this process's descendants, on Linux."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import signal
from collections import defaultdict
from pathlib import Path

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def die_with_parent() -> None:
    """Have this process killed when its parent ends."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans() -> None:
    """Keep a descendant whose parent dies, even one that has left the session."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def descendants() -> dict[int, int]:
    """The resident bytes of each, by its id."""
    children: dict[int, dict[int, int]] = defaultdict(dict)
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):  # It has ended meanwhile.
            # The fields of proc_pid_stat(5) from the third on: the name may hold any character.
            fields = Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()
            children[int(fields[1])][int(name)] = int(fields[21]) * mmap.PAGESIZE
    found: dict[int, int] = {}
    parents = [os.getpid()]
    for parent in parents:
        own = children.pop(parent, {})
        found.update(own)
        parents += own
    return found


def end_descendants() -> None:
    """Kill and reap them, and any that they start meanwhile. Needs `adopt_orphans`."""
    with contextlib.suppress(ChildProcessError):
        while True:
            for pid in descendants():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            os.wait()
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
