"""Tensor memory, as bytes in which a column's 128 cells lie together.

Aliases then overlap exactly as on hardware. An accumulator that the hardware arranges in a way
of its own cannot be aliased, so only its size is modelled.
"""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from tlx.errors import ResourceError, SourceLine
from tlx.sim.machine import Cluster
from tlx.sim.shared_memory import Backing, BufferArray, View
from tlx.targets import Target

LANES, CELL_BYTES = 128, 4
COLUMN_BYTES = LANES * CELL_BYTES
_WARP_LANES = 32


class TmemBacking(Backing):
    """Columns that one or more arrays lie in."""

    def __init__(self, where: SourceLine, limit: int | None = None) -> None:
        super().__init__(where, limit)
        self.unpacked = self.folded = False  # Set by the dots that accumulate here.
        self.roles: set[str] = set()  # What has been done that those two cannot bear.

    @property
    def columns(self) -> int:
        """How many the hardware needs."""
        return self.size // COLUMN_BYTES << self.unpacked >> self.folded

    def note(self, role: str = "") -> None:
        """Record a use, and refuse it or an earlier one if the layout rules it out."""
        self.roles |= {role} - {""}
        conflicts = self.roles if self.folded else self.roles - {"sliced"}
        if conflicts and (self.unpacked or self.folded):
            kind, fix = ("64 rows in paired CTAs", "128 rows") if self.folded else ("fp16", "fp32")
            raise ValueError(
                f"an accumulator of {kind} has a layout of its own, so it cannot be "
                f"{min(conflicts)}; use {fix}, or another buffer"
            )


def _doubling(first: int, count: int) -> list[int]:
    """The steps of the index bits of `count` things that lie `first` apart, highest first."""
    return [first << bit for bit in reversed(range(count.bit_length() - 1))]


class TmemView(View):
    """A buffer in tensor memory, of `tile`'s type, that starts `column` columns into a slot."""

    __slots__ = ("columns", "scales")

    def __init__(
        self, array: BufferArray, slot: int, tile: Any, dtype: np.dtype[Any], column: int = 0
    ) -> None:
        (rows, width), per_cell = tile.shape, CELL_BYTES // dtype.itemsize
        self.columns, self.scales = tile.columns, tile.holds_scales
        groups = rows // _WARP_LANES if self.scales else 1
        if self.scales:
            down = _doubling(COLUMN_BYTES, groups) + _doubling(CELL_BYTES, _WARP_LANES)
        else:
            down = _doubling(_WARP_LANES * CELL_BYTES, 4) + _doubling(CELL_BYTES, rows // 4)
        along = _doubling(groups * COLUMN_BYTES, width // per_cell)
        steps = down + along + _doubling(dtype.itemsize, per_cell)
        super().__init__(array, slot, tile.shape, dtype, column * COLUMN_BYTES, steps)

    def __str__(self) -> str:
        part = "part of " if self.columns * COLUMN_BYTES < self.allocation.size else ""
        return f"{part}{self.allocation.name}[{self.slot}]"

    @property
    def backing(self) -> TmemBacking:
        """The columns that the view's array lies in."""
        return cast(TmemBacking, self.allocation.backing)

    @property
    def footprint(self) -> int:
        if self.scales:  # They are repeated in every quarter of the lanes.
            return (1 << self.columns * COLUMN_BYTES) - 1 << self.start
        return super().footprint


def check_fit(cluster: Cluster, target: Target) -> None:
    """Every array has its columns for the whole kernel."""
    backings: list[Any] = list(dict.fromkeys(cluster.tensor_memory.values()))
    total = sum(backing.columns for backing in backings)
    if total > target.tmem_columns:
        rows = "".join(f"\n{b.columns:>10}  {b.arrays[0].name} ({b.where})" for b in backings)
        raise ResourceError(
            f"the buffers need {total} columns of tensor memory, and {target.name} has "
            f"{target.tmem_columns}; use fewer or smaller ones, or alias them with reuse={rows}",
            max(backings, key=lambda backing: backing.columns).where,
            code="resource.tensor_memory",
        )
