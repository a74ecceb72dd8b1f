"""The speeds as a figure: a panel per group, and a bar per shape and contender."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from tlx.bench.catalog import OURS, PEERS
from tlx.bench.results import (
    BEST,
    RATES,
    BenchError,
    Results,
    Row,
    contenders,
    geometric_mean,
    grouped,
)

_COLUMNS = 4
_LABELS = {OURS: "TLX", **PEERS}
_COLORS = {
    OURS: "#0b5cd5",
    "fa3": "#d9534f",
    "fa4": "#8c2f39",
    "cudnn": "#76a935",
    "cublas": "#3f7d3a",
    "flash": "#e8a33d",
    "scaled_mm": "#c9683a",
    "torch": "#e0c04c",
    "copy": "#555b63",
    "compiled": "#5bb8b0",
    "autotuned": "#2f8f87",
    "cudnn+compiled": "#b5d17f",
    "flash+compiled": "#f3cfa0",
    "flex": "#a98bc9",
    "triton": "#a9afb8",
}
_WIN, _LOSS = "#1a1a1a", "#c62828"


def _panel(axes: Any, rows: Sequence[Row]) -> None:
    shapes, names = grouped(rows, lambda row: row.shape), contenders(rows)
    width = 0.8 / len(names)
    heights = {
        name: [geometric_mean(row.values.get(name) for row in same) for same in shapes.values()]
        for name in names
    }
    for number, name in enumerate(names):
        places = [x - 0.4 + (number + 0.5) * width for x in range(len(shapes))]
        color = _COLORS.get(name, f"C{number}")
        axes.bar(places, heights[name], width, color=color, label=_LABELS.get(name, name))
    for x, same in enumerate(shapes.values()):
        ratio = geometric_mean(row.ratio(BEST) for row in same)
        if not math.isnan(ratio):
            top = max(bars[x] for bars in heights.values() if not math.isnan(bars[x]))
            color = _WIN if round(ratio, 2) >= 1 else _LOSS
            axes.text(x, top, f"{ratio:.2f}x", ha="center", va="bottom", color=color, size=9)
    axes.set_xticks(range(len(shapes)), list(shapes), size=8)
    axes.set_title(rows[0].group, size=10)
    axes.set_ylabel(rows[0].unit, size=8)
    axes.tick_params(axis="y", labelsize=8)
    axes.margins(y=0.12)
    axes.spines[["top", "right"]].set_visible(False)


@rc_context({"text.parse_math": False})  # A file's name may hold dollars.
def draw(results: Results, path: Path) -> None:
    """Save the figure in the format that `path`'s suffix names."""
    speeds = [row for row in results.rows if row.unit in RATES and contenders([row])]
    if not speeds:
        raise BenchError("there are no speeds to plot; host time and memory appear in the table")
    groups = list(grouped(speeds, lambda row: row.group).values())
    columns, lines = min(_COLUMNS, len(groups)), math.ceil(len(groups) / _COLUMNS)
    figure = Figure(figsize=(max(8, 3.6 * columns), 2.5 * lines + 1), layout="constrained")
    legend = {}
    for number, rows in enumerate(groups, 1):
        axes = figure.add_subplot(lines, columns, number)
        _panel(axes, rows)
        legend.update({label: bar for bar, label in zip(*axes.get_legend_handles_labels())})  # noqa: B905
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=5, frameon=False)
    dtypes = " averaged with ".join(grouped(speeds, lambda row: row.dtype))
    figure.suptitle(
        f"{results.setup.get('device', 'An unnamed GPU')}, {dtypes}. "
        "Figures give TLX's speed over the fastest peer's; losses are red.",
        size=11,
    )
    try:
        figure.savefig(path, dpi=130)
    except ValueError as error:
        raise BenchError(f"cannot draw {path}: {error}") from error
