"""The results as Markdown tables, which read as well in a terminal."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tlx.bench.catalog import OURS, PEERS
from tlx.bench.results import BEST, RATES, Results, Row, contenders, geometric_mean, grouped


def _value(row: Row, name: str) -> str:
    if name not in row.values:
        return "failed" if name in row.failures else ""
    value = row.values[name]
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _ratio(rows: Sequence[Row], peer: str) -> str:
    mean = geometric_mean(row.ratio(peer) for row in rows)
    return "" if math.isnan(mean) else f"{mean:.2f}"


def _table(headers: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    headers, *lines = ([cell.replace("|", r"\|") for cell in line] for line in (headers, *lines))
    first, *others = (max(map(len, column)) for column in zip(headers, *lines, strict=True))
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in others)]
    return "\n".join(
        f"| {' | '.join([label.ljust(first), *map(str.rjust, cells, others)])} |"
        for label, *cells in (headers, rule, *lines)
    )


def _group_table(rows: Sequence[Row]) -> str:
    names = contenders(rows)
    return _table(
        [f"{rows[0].group} ({rows[0].unit})", *names, f"{OURS} vs {BEST}"],
        [
            [f"{row.shape}, {row.dtype}", *(_value(row, n) for n in names), _ratio([row], BEST)]
            for row in rows
        ],
    )


def _summary(rows: Sequence[Row]) -> str:
    dtypes, lines = list(grouped(rows, lambda row: row.dtype)), []
    for title, group in grouped(rows, lambda row: row.group).items():
        peers = [name for name in contenders(group) if name != OURS]
        by_dtype = grouped(group, lambda row: row.dtype)
        for peer in peers + [BEST] * (len(PEERS.keys() & peers) > 1):
            ratios = (
                _ratio(by_dtype[dtype], peer) if dtype in by_dtype else "" for dtype in dtypes
            )
            lines.append([f"{title} vs {peer}", *ratios])
    return _table(["Ratio of speeds, geometric mean", *dtypes], lines)


def _verdict(rows: Sequence[Row]) -> str:
    """A line for each family of groups, whose titles agree up to the first comma."""
    lines = []
    families = grouped(rows, lambda row: f"{row.group.partition(',')[0]}, {row.dtype}")
    for title, family in families.items():
        worst = min(family, key=lambda row: row.ratio(BEST) or 0)
        lines.append([title, str(len(family)), _ratio(family, BEST), _ratio([worst], BEST)])
    return _table(["Speed over the fastest peer", "rows", "geometric mean", "worst row"], lines)


def render(results: Results) -> str:
    """The set-up, a table per group, any failures, and the mean and worst ratios."""
    parts = [", ".join(f"{key}: {value}" for key, value in results.setup.items())]
    parts += map(_group_table, grouped(results.rows, lambda row: row.group).values())
    failures = [
        f"Failed: {name} on {row.title}: {reason}"
        for row in results.rows
        for name, reason in row.failures.items()
    ]
    if failures:
        parts.append("\n".join(failures))
    if speeds := [row for row in results.rows if row.unit in RATES]:
        parts += _summary(speeds), _verdict(speeds)
    return "\n\n".join(parts)
