"""Writes a profile in the Trace Event Format, which Perfetto opens."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tlx.profiler import report, stalls, timeline
from tlx.profiler.bottleneck import bottleneck
from tlx.profiler.kernels import Kind
from tlx.profiler.session import Profile

VERSION = 1
_GAP = 1000  # Nanoseconds between launches. The host's time between them is left out.


class _Events:
    """The trace's list. A process or thread is declared when it is first named."""

    def __init__(self) -> None:
        self.all: list[dict[str, Any]] = []
        self._ids: dict[tuple[str, ...], int] = {}

    def _id(self, process: str, *thread: str) -> int:
        key = (process, *thread)
        if key not in self._ids:
            number = self._ids[key] = len(self._ids) + 1
            kind = "thread" if thread else "process"
            owner = {"ph": "M", "pid": self._id(process), "tid": number}
            self.all += [
                {**owner, "name": f"{kind}_name", "args": {"name": key[-1]}},
                {**owner, "name": f"{kind}_sort_index", "args": {"sort_index": number}},
            ]
        return self._ids[key]

    def add(
        self, track: tuple[str, str], start: int, end: int, name: str, category: str, **args: Any
    ) -> None:
        """A slice, in nanoseconds, on a track named by its process and thread."""
        owner = {"ph": "X", "pid": self._id(track[0]), "tid": self._id(*track)}
        times = {"ts": start / 1e3, "dur": (end - start) / 1e3}
        self.all.append({**owner, **times, "name": name, "cat": category, "args": args})


def _add_track(events: _Events, process: str, track: timeline.Track, zero: int) -> None:
    def add(thread: str, each: timeline.Slice, category: str) -> None:
        times = zero + each.start, zero + each.end
        events.add((process, thread), *times, each.label, category, line=each.site.where.short)

    task, history = track.task, track.history
    own, end = (process, task.name), zero + history.end
    events.add(own, zero + history.start, end, task.name, "task", line=task.where.short)
    for each in track.slices:
        add(task.name, each, each.site.kind.value)
    if history.dropped:
        label = f"{history.dropped:,} events dropped"
        events.add(own, zero + track.known_until, end, label, "dropped", count=history.dropped)
    for kind, plural in ((Kind.DOT, "dots"), (Kind.COPY, "copies")):
        ends: list[int] = []  # Of each row. Slices on one thread must not cross.
        for flight in (flight for flight in track.flights if flight.site.kind is kind):
            row = next((n for n, end in enumerate(ends) if end <= flight.start), len(ends))
            ends[row : row + 1] = [flight.end]
            add(f"{task.name}: {plural} {row + 1}", flight, f"{kind.value} in flight")


def _throughput(profile: Profile) -> dict[str, float]:
    rate = profile.throughput
    return {
        "flops": rate.work.flops,
        "bytes_read": rate.work.read,
        "bytes_written": rate.work.written,
        "distinct_bytes": rate.work.distinct,
        "tensor_use": rate.tensor_use,
        "dram_use": rate.dram_use,
        "hertz": rate.hertz,
    }


def _summary(profile: Profile) -> dict[str, Any]:
    return {
        "name": profile.title,
        "source": str(profile.kernel.where),
        "launches": profile.launches,
        "nanoseconds": profile.nanoseconds,
        "bottleneck": " ".join(bottleneck(profile)),
        "notes": list(report.notes(profile)),
        "tasks": [
            {
                "name": budget.task.name,
                "cycles": round(budget.cycles),
                "activities": {
                    share.activity: {"cycles": round(share.cycles), "count": share.count}
                    for share in budget.shares
                },
            }
            for budget in stalls.budgets(profile)
        ],
        "throughput": _throughput(profile),
    }


def write(profiles: Sequence[Profile], path: Path) -> None:
    """The kept launches, end to end in their order, and under "tlx" what the report says."""
    events, zero = _Events(), 0
    kept = {position: (p, launch) for p in profiles for position, launch in p.kept}
    for position, (profile, launch) in sorted(kept.items()):
        end = zero + launch.nanoseconds
        facts = {"number": position, "grid": list(launch.grid)}
        events.add(("GPU", "launches"), zero, end, profile.title, "launch", **facts)
        for cta in range(launch.ctas):
            for track in timeline.tracks(profile.kernel, launch, cta):
                _add_track(events, f"{profile.title}, CTA {launch.position(cta)}", track, zero)
                end = max(end, zero + track.history.end)
        zero = end + _GAP
    summary = {"version": VERSION, "kernels": [_summary(profile) for profile in profiles]}
    contents = {"traceEvents": events.all, "tlx": summary}
    # Perfetto shows a \u escape in a slice's name as it stands.
    text = json.dumps(contents, separators=(",", ":"), ensure_ascii=False)
    path.write_text(text, encoding="utf-8", errors="backslashreplace")
