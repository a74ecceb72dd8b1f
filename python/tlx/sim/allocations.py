"""What buffers and barriers have in common: a name for reports, and indices that can be wrong."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from tlx.errors import SourceLine

_serials = itertools.count()


class Allocation:
    """An array of buffers or barriers. It takes the name of the first variable that holds it."""

    def __init__(self, where: SourceLine) -> None:
        self.where, self.serial = where, next(_serials)
        self.variable: str | None = None

    @property
    def name(self) -> str:
        """The variable, or the allocating line where there is none."""
        return self.variable or f"<allocated at line {self.where.line}>"


@dataclass(frozen=True)
class BadView:
    """A view that leaves its allocation. Only using it is an error: a false `pred` may guard it."""

    allocation: Allocation
    name: str
    problem: str
    where: SourceLine

    def __str__(self) -> str:
        return self.name
