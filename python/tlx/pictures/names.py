"""Tells arrays of one name apart, such as those that a helper function allocates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence


def numbered(names: Sequence[str]) -> list[str]:
    """`names`, with "#1", "#2", ... after those that occur more than once."""
    totals, seen = Counter(names), Counter[str]()
    result = []
    for name in names:
        seen[name] += 1
        result.append(f"{name}#{seen[name]}" if totals[name] > 1 else name)
    return result
