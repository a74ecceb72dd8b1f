"""A kernel's tasks and timed sites, in the user's terms. lib/Analysis/Sites.cpp gives the facts."""

from __future__ import annotations

import ast
import enum
import urllib.parse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tlx.compiler import watchdog
from tlx.effects import ops_with
from tlx.errors import SourceLine
from tlx.pictures.names import numbered
from tlx.profiler.recording import Probed


class Kind(enum.Enum):
    """What a task does at a site. The values name categories in the trace."""

    BARRIER = "barrier"
    DOT_WAIT = "dot wait"
    COPY_WAIT = "copy wait"
    DOT = "dot"
    COPY = "copy"
    SCOPE = "scope"


_OUTSIDE = "the code outside tasks"
_KINDS = {op: kind for kind in Kind for op in ops_with(f"timed:{kind.value}")}
_KINDS |= {f"tt.descriptor_{name}": Kind.COPY_WAIT for name in ("load", "store", "reduce")}
_ACTIVITIES = {
    Kind.BARRIER: "waits on {}",
    Kind.DOT_WAIT: "waits for dots",
    Kind.COPY_WAIT: "waits for copies",
    Kind.DOT: "starts dots",
    Kind.COPY: "starts copies",
    Kind.SCOPE: "is in scope {}",
}


@dataclass(frozen=True)
class Site:
    """One timed op, or several on one line.

    Attributes:
        op: Its name in the dialect, without `tlx.`.
        name: That of its barrier, scope or buffer; "" if it has none.
        pendings: For a wait on groups, how many it leaves in flight.
        signallers: For a barrier, the number of each task that signals it, with the op.
        signals: For an `async_load`, whether it completes on a barrier.
    """

    op: str
    name: str
    where: SourceLine
    pendings: int
    signallers: tuple[tuple[int, str], ...]
    signals: bool = False

    @property
    def kind(self) -> Kind:
        return _KINDS[self.op]

    @property
    def activity(self) -> str:
        """What the task does here, such as "waits on full"."""
        return _ACTIVITIES[self.kind].format(self.name)


@dataclass(frozen=True)
class Task:
    """A copy of a task, or the code outside tasks. Copies have one `role`."""

    name: str
    role: str
    where: SourceLine
    sites: tuple[Site, ...]

    @property
    def surrounds_tasks(self) -> bool:
        """Whether its time includes that of other tasks."""
        return self.name == _OUTSIDE


def _assigned(file: str, line: int) -> list[str]:
    """The targets of the assignment on that line, if it is one."""
    try:
        (statement,) = ast.parse(SourceLine(file, line).text).body
    except (SyntaxError, ValueError):
        return []
    target = statement.targets[0] if isinstance(statement, ast.Assign) else ast.Tuple([])
    return [ast.unparse(each) for each in getattr(target, "elts", [target])]


def _array_names(arrays: Sequence[Mapping[str, Any]], file: str) -> list[str]:
    """Distinct names. Arrays that a function makes take the name of its result: `keys.full`."""
    plain = [array["name"] or f"(line {array['line']})" for array in arrays]
    calls = sorted({tuple(array["call"]) for array in arrays if "call" in array})
    names = list(plain)
    for number, array in enumerate(arrays):
        if plain.count(plain[number]) > 1 and "call" in array:
            line = array["call"][0]
            beside, targets = [call for call in calls if call[0] == line], _assigned(file, line)
            if len(targets) == len(beside):
                target = targets[beside.index(tuple(array["call"]))]
                if target != plain[number].partition(".")[0]:
                    names[number] = f"{target}.{plain[number]}"
    return numbered(names)


class Kernel:
    """A compiled kernel. Its first task is the code outside tasks."""

    def __init__(self, probed: Probed) -> None:
        self.name, self.constants = probed.name, probed.constants
        self.facts: Mapping[str, Any] = probed.facts["probes"]
        self.warnings: Sequence[str] = list(probed.facts["warnings"].values())
        outside, *inner = self.facts["tasks"]
        arrays = self.facts["arrays"]
        self._names = _array_names(arrays, outside["file"])
        self._barriers = [
            {**array, "name": name}
            for array, name in zip(arrays, self._names, strict=True)
            if "offset" in array
        ]
        whole = _OUTSIDE if inner else "the kernel"
        self.tasks = [self._task(outside, whole, whole)]
        roles = [watchdog.task_name({k: v for k, v in t.items() if k != "replica"}) for t in inner]
        for task, role in zip(inner, roles, strict=True):
            name = watchdog.task_name(task)
            if len({t["line"] for t, r in zip(inner, roles, strict=True) if r == role}) > 1:
                name, role = (f"{text} at line {task['line']}" for text in (name, role))
            self.tasks.append(self._task(task, name, role))

    @property
    def where(self) -> SourceLine:
        return self.tasks[0].where

    def barrier_at(self, offset: int) -> str:
        """Such as "full[1]"."""
        return watchdog.barrier_name(self._barriers, offset)

    def _task(self, facts: Mapping[str, Any], name: str, role: str) -> Task:
        # An array that the task indexes only by constants may hold barriers of several purposes.
        waits = [site for site in facts["sites"] if "slot" in site]
        rings = {tuple(site["arrays"]) for site in waits if site["slot"] is None}
        sites = []
        for site in facts["sites"]:
            op = site["op"].removeprefix("tlx.")
            subject = " or ".join(self._names[array] for array in site.get("arrays", ()))
            if op == "barrier_wait" and tuple(site["arrays"]) not in rings:
                subject += f"[{site['slot']}]"
            elif op == "named_barrier_wait":
                subject = "a named barrier" if site["id"] is None else f"named barrier {site['id']}"
            elif op == "cluster_barrier":
                subject = "the cluster barrier"
            elif op == "flag_wait":
                subject = watchdog.flag_name(site)
            elif op == "gdc_wait":
                subject = "the previous launch"
            elif op == "scope_end":
                subject = urllib.parse.unquote(site["label"])
            signallers = tuple((n, by.removeprefix("tlx.")) for n, by in site.get("signallers", ()))
            where = SourceLine(site["file"], site["line"])
            pendings, signals = site.get("pendings", 0), site.get("signals", False)
            sites.append(Site(op, subject, where, pendings, signallers, signals))
        return Task(name, role, SourceLine(facts["file"], facts["line"]), tuple(sites))
