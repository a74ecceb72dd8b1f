"""What a check finds, and its two printed forms. docs/check.md defines the JSON."""

from __future__ import annotations

import dataclasses
import json
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tlx.errors import SourceLine

VERSION = 1

# Errors that say nothing about the candidate.
_UNDECIDED = ("file.unreadable", "file.reference", "tool.")
# What a candidate prints must not steer the reader's terminal.
_CONTROLS = {c: f"\\x{c:02x}" for c in (*range(32), *range(127, 160)) if chr(c) not in "\n\t"}


@dataclass(frozen=True)
class Diagnostic:
    """One error or warning. `related` holds the other places that it involves."""

    code: str
    message: str
    where: SourceLine | None = None
    stage: str = "load"
    case: int | None = None
    related: tuple[tuple[SourceLine, str], ...] = ()

    @property
    def severity(self) -> str:
        return "warning" if self.code.startswith("warning.") else "error"


class Failure(Exception):
    """Ends a check with an error that the checker itself has found."""

    def __init__(self, code: str, message: str, where: SourceLine | None = None) -> None:
        super().__init__(message)
        self.code, self.where = code, where


@dataclass(frozen=True)
class Kernel:
    """The resources of one compiled kernel."""

    name: str
    file: str
    line: int
    constants: dict[str, Any]
    num_warps: int
    registers: int
    spill_bytes: int
    shared_bytes: int
    shared_limit: int
    tmem_columns: int


@dataclass(frozen=True)
class Timing:
    """Median seconds on the GPU for one case; `None` for a function that cannot be timed."""

    candidate_seconds: float | None
    reference_seconds: float | None


@dataclass
class Result:
    """The check of one file for one target. Until it is `finished`, what is known so far."""

    target: str
    diagnostics: list[Diagnostic] = field(default_factory=list)
    kernels: list[Kernel] = field(default_factory=list)
    gpu: str | None = None
    times: list[Timing] = field(default_factory=list)
    output: str = ""
    seconds: float = 0.0
    stage: str = "load"
    case: int | None = None
    finished: bool = False

    @property
    def error(self) -> Diagnostic | None:
        return next((each for each in self.diagnostics if each.severity == "error"), None)

    @property
    def verdict(self) -> str:
        if self.error is None:
            return "pass"
        if self.error.stage == "reference" or self.error.code.startswith(_UNDECIDED):
            return "undecided"
        return "fail"

    def add(
        self,
        code: str,
        message: str,
        where: SourceLine | None,
        related: Iterable[tuple[SourceLine, str]] = (),
    ) -> None:
        """Record a diagnostic of the current stage and case, unless it is known."""
        if all((d.code, d.message, d.where) != (code, message, where) for d in self.diagnostics):
            found = Diagnostic(code, message, where, self.stage, self.case, tuple(related))
            self.diagnostics.append(found)


def worst(verdicts: Iterable[str]) -> str:
    """The verdict on several checks together."""
    return max(verdicts, key=("pass", "undecided", "fail").index)


def _place(where: SourceLine | None) -> dict[str, Any]:
    return {"file": where and where.file, "line": where and where.line}


def _diagnostic_fields(found: Diagnostic) -> dict[str, Any]:
    return {
        "code": found.code,
        "severity": found.severity,
        "message": found.message,
        **_place(found.where),
        "stage": found.stage,
        "case": found.case,
        "related": [{**_place(where), "message": text} for where, text in found.related],
    }


def _result_fields(result: Result) -> dict[str, Any]:
    return {
        "target": result.target,
        "verdict": result.verdict,
        "code": result.error and result.error.code,
        "diagnostics": [_diagnostic_fields(found) for found in result.diagnostics],
        "kernels": [dataclasses.asdict(kernel) for kernel in result.kernels],
        "gpu": result.gpu,
        "times": [dataclasses.asdict(timing) for timing in result.times],
        "output": result.output,
        "seconds": round(result.seconds, 3),
    }


def as_json(file: str, results: Sequence[Result]) -> str:
    """One line of ASCII for a file's results."""
    verdict = worst(result.verdict for result in results)
    targets = [_result_fields(result) for result in results]
    fields = {"version": VERSION, "file": file, "verdict": verdict, "targets": targets}
    return json.dumps(fields, allow_nan=False)


def _microseconds(seconds: float | None) -> str:
    return "not timed" if seconds is None else f"{seconds * 1e6:,.1f} us"


def _details(result: Result) -> Iterable[str]:
    for found in result.diagnostics:
        message = f"[{found.code}] {found.message}"
        if found.case and found.severity == "error":
            message += f"\nThis is case {found.case}, counted from 0; the earlier ones passed."
        # The message of a race or deadlock already shows each of its places.
        yield found.where.annotate(message) if found.where and not found.related else message
    for kernel in result.kernels:
        tmem = f", {kernel.tmem_columns} columns of tensor memory" if kernel.tmem_columns else ""
        yield (
            f"{kernel.name}: {kernel.num_warps} warps, {kernel.registers} registers, "
            f"{kernel.spill_bytes} bytes spilled, {kernel.shared_bytes:,} bytes of shared memory"
            + tmem
        )
    for case, timing in enumerate(result.times):
        own, reference = map(_microseconds, dataclasses.astuple(timing))
        yield f"case {case}: candidate {own}, reference {reference}"
    if result.output and result.error:
        yield "It printed:\n" + textwrap.indent(result.output.rstrip(), "    ")


def as_text(file: str, results: Sequence[Result]) -> str:
    """The same for a reader."""
    lines = []
    for result in results:
        ran = f"run on {result.gpu}" if result.gpu else "not run on hardware"
        lines.append(f"{file} for {result.target}: {result.verdict} ({ran})")
        lines += [textwrap.indent(detail, "  ") for detail in _details(result)]
    return "\n".join(lines).translate(_CONTROLS)
