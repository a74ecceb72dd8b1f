"""A run's results, their ratios, and their JSON form."""

from __future__ import annotations

import json
import math
import reprlib
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from tlx.bench.catalog import OURS, PEERS

RATES = {"TFLOP/s": 1e12, "GB/s": 1e9}  # The units in which more is better.
BEST = "best"  # Stands for whichever peer did best on each case.
INTERRUPTED = "interrupted"  # A key of the set-up, if some cases were not run.
_FORMAT = 1  # Of the JSON. Every later release must load it.
_NUMBER = (float, int)
_LARGEST = 1e100  # Beyond any measurement, and small enough for ratios to stay finite.
_Key = TypeVar("_Key")


class BenchError(Exception):
    """Why the command cannot go on."""


@dataclass
class Row:
    """One case. Each contender has a value or a failure."""

    group: str
    shape: str
    dtype: str
    unit: str
    values: dict[str, float] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)  # Relative to the fp32 reference.
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def title(self) -> str:
        """What `--match` searches."""
        return f"{self.group}, {self.shape}, {self.dtype}"

    def ratio(self, peer: str) -> float | None:
        """How many times better than `peer` we did, if both have a value."""
        if peer == BEST:
            return min(filter(None, map(self.ratio, PEERS)), default=None)
        ours, theirs = self.values.get(OURS), self.values.get(peer)
        if not ours or not theirs:
            return None
        return ours / theirs if self.unit in RATES else theirs / ours


@dataclass
class Results:
    """A whole run."""

    setup: dict[str, str]  # The device, the versions and the settings.
    rows: list[Row]


def grouped(rows: Iterable[Row], key: Callable[[Row], _Key]) -> dict[_Key, list[Row]]:
    """The rows under each key, in order of appearance."""
    groups: dict[_Key, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def contenders(rows: Sequence[Row]) -> list[str]:
    """Those that took part in any of `rows`: ours, the peers, then users' files."""
    found = [name for row in rows for name in (*row.values, *row.failures)]
    return [name for name in dict.fromkeys((OURS, *PEERS, *found)) if name in found]


def slower_than(results: Results, ratio: float) -> list[Row]:
    """The speeds that are not shown to reach `ratio` times the fastest peer's."""
    return [row for row in results.rows if row.unit in RATES and (row.ratio(BEST) or 0) < ratio]


def geometric_mean(values: Iterable[float | None]) -> float:
    """Not a number if any value is missing: a mean over the cases that worked would flatter."""
    known = [value or math.nan for value in values]
    return math.nan if any(map(math.isnan, known)) else statistics.geometric_mean(known)


def save(results: Results, path: Path) -> None:
    """Write `results` as JSON."""
    path.write_text(json.dumps({"format": _FORMAT, **asdict(results)}, indent=1) + "\n")


def _typed(name: str, value: Any, *types: type) -> Any:
    if type(value) not in types:
        raise TypeError(f"{name} is {reprlib.repr(value)}, not a {types[0].__name__}")
    return value


def _checked(row: Row) -> Row:
    for name in ("group", "shape", "dtype", "unit"):
        _typed(name, getattr(row, name), str)
    for name, types in (("values", _NUMBER), ("errors", _NUMBER), ("failures", (str,))):
        for contender, value in _typed(name, getattr(row, name), dict).items():
            _typed(f"{name}[{contender!r}]", value, *types)
    for contender, value in row.values.items():
        if value and not 1 / _LARGEST < value < _LARGEST:
            raise ValueError(f"values[{contender!r}] is {value}, which is no measurement")
    return row


def load(path: Path) -> Results:
    """Read what `save` wrote."""
    try:
        saved = json.loads(path.read_text())
        if saved["format"] > _FORMAT:
            raise BenchError(f"{path} is in format {saved['format']}; a later TLX reads it")
        rows = [_checked(Row(**row)) for row in _typed("rows", saved["rows"], list)]
        return Results(_typed("setup", saved["setup"], dict), rows)
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise BenchError(f"{path} was not written by `tlx bench --json`: {error!r}") from error
