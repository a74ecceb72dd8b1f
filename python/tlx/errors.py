"""The exceptions and warnings that TLX raises."""

from __future__ import annotations

import linecache
from dataclasses import dataclass
from typing import Any

from triton.compiler import CompilationError
from triton.runtime import OutOfResources


@dataclass(frozen=True)
class SourceLine:
    """A line of the user's program."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def text(self) -> str:
        """The line's source, or "" where the file cannot be read."""
        return linecache.getline(self.file, self.line).strip()

    def annotate(self, message: str) -> str:
        """`message` in the form `file:line: message`, with the source under its first line."""
        head, _, rest = message.partition("\n")
        parts = (f"{self}: {head}", self.text and f"    {self.text}", rest)
        return "\n".join(part for part in parts if part)


class Error(Exception):
    """Base class of every TLX exception."""


class CompileError(Error, CompilationError):
    """A kernel breaks a rule of the language or of its target.

    Attributes:
        reason: What was found and what would work.
        file, line: Where, or `None` when no single line is at fault.
    """

    def __init__(self, reason: str, where: SourceLine | None = None) -> None:
        self.reason = self.error_message = reason
        self.where = where
        self.file = where.file if where else None
        self.line = where.line if where else None
        self.src = self.node = None
        self.message = where.annotate(reason) if where else reason

    def __str__(self) -> str:
        return str(self.message)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reason, self.where)


class ResourceError(CompileError, OutOfResources):
    """A kernel needs more shared memory or warps than its target has.

    `triton.autotune` skips a config that raises this.
    """


class KernelError(Error):
    """A kernel did something wrong while it ran."""


class KernelWarning(UserWarning):
    """A kernel compiles, but will not do or perform as its author probably meant."""
