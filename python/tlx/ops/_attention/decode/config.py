"""Decoding's tiles, and how they are shared among CTAs. Sizes may be a replay's symbols."""

from __future__ import annotations

import math
from typing import NamedTuple

from tlx.ops._attention.decode.scheduler import SHORT_SCAN
from tlx.ops._runtime.tiles import ROWS

_ROWS: int = ROWS.value
MAX_ROWS = 2 * _ROWS  # Of a tile.
_BLOCK_BYTES = 32 << 10  # Of K and V together.
_TEAM = 8  # CTAs. Their heads' rows, side by side, make 2 KB at head dim 128.
_CLUSTERS = 2, 4, 8
_MIN_CLUSTERED = 96 << 10  # Bytes of a tile. One CTA reads fewer before a cluster has merged them.
_MAX_INBOX = 8192  # Floats.
_CLUSTERED_SHARE = 7 / 8  # Of the multiprocessors: a cluster lies within a GPC, and those differ.
# Bytes a nanosecond: a multiprocessor's share of the memory's rate, and what it can take alone.
_SHARED_RATE, _OWN_RATE = 23, 36
_MERGE_NS, _CLUSTER_NS = 2500, 1000  # What the second kernel adds, and what a cluster does.
_LONG_SCAN = 128
_MAX_HELPER_WARPS = 32  # Of the second kernel, for each CTA of the first.


class Config(NamedTuple):
    """The first kernel's tiles."""

    widths: tuple[int, int]  # Of K's and V's.
    block_n: int
    consumers: int
    rows: int  # Of each consumer.
    stages: int


class Split(NamedTuple):
    """Its grid is (team, teams)."""

    team: int
    teams: int
    cluster: int | None = None
    second_kernel: bool = False


def _power_of_2(least: int, low: int, high: int) -> int:
    """The first from `low` to `high` that reaches `least`."""
    return low if low >= least or low >= high else _power_of_2(least, 2 * low, high)


def choose_config(head_dim: int, value_dim: int, rows: int, fp8: bool = False) -> Config:
    """The tiles for `rows` rows a KV head."""
    widths = _power_of_2(head_dim, 32, 256), _power_of_2(value_dim, _ROWS, 256)
    height = _power_of_2(rows, 8, _ROWS)
    # Transposed products have the keys, and then V's columns, as wgmma's rows.
    block_n = max(min(_BLOCK_BYTES // (4 * max(widths)), 128), _ROWS if height < _ROWS else 0)
    consumers = 2 if rows > _ROWS and max(widths) <= 128 and not fp8 else 1
    # 64 KB in flight cover the memory's latency, and more only slow it.
    return Config(widths, block_n, consumers, height, 4 if fp8 and max(widths) <= 128 else 2)


def choose_scan(batch: int) -> int:
    """How many sequences' lengths the kernels read at once."""
    return int(SHORT_SCAN.value if batch <= SHORT_SCAN.value else _LONG_SCAN)


def whole_tiles(tiles: int, sms: int) -> Split:
    """For sequences of `tiles` tiles."""
    widest = min(_TEAM, sms // 2)
    team = math.gcd(tiles, widest)
    return Split(team, sms // widest * widest // team)


def choose_split(
    config: Config, batch: int, tiles: int, tile_bytes: int, ragged: bool, sms: int
) -> Split:
    """One kernel, unless that may leave the memory idle for longer than a second one takes.

    A tile reads `tile_bytes`; if the batch is `ragged`, perhaps far fewer.
    """
    best = whole_tiles(tiles, sms)
    balanced, ctas = best._replace(second_kernel=True), best.team * best.teams
    has_room = config.consumers == 1 and config.rows * config.widths[1] <= _MAX_INBOX
    for cluster in _CLUSTERS if has_room else ():
        count = batch * tiles * cluster
        fits = count <= (ctas if cluster == 2 else _CLUSTERED_SHARE * sms)
        if fits and tile_bytes >= _MIN_CLUSTERED:
            best = Split(tiles, batch * cluster, cluster)
    waves = -(-batch * tiles // ctas)
    if ragged:  # At worst, one CTA's tiles are the only long ones.
        own, shared = waves, waves * min(tiles, ctas)
    else:  # Only the last wave is not full.
        own, shared = 1, batch * tiles - (waves - 1) * ctas
    idle = own / ((best.cluster or 1) * _OWN_RATE) - shared / (sms * _SHARED_RATE)
    loss = tile_bytes * idle + (_CLUSTER_NS if best.cluster else 0)
    return balanced if loss > _MERGE_NS else best


def choose_merge(split: Split, turns: int, rows: int, width: int) -> tuple[int, dict[str, int]]:
    """The second kernel's programs for each CTA of the first, and its constants.

    The teams have `turns` tiles each to share. A step takes as many parts as a tile should have.
    """
    # A tile's ends need not meet the teams'.
    parts = split.teams // turns + (2 if split.teams % turns else 0)
    few = rows <= 16
    depth = _power_of_2(parts, 4 if few else 2, 128)
    # A single warp needs no barrier to sum over the parts.
    warps, size = (1, 512) if few and depth <= 16 else (4, 1024 if few else 2048)
    columns = min(width, size // depth)
    height = _power_of_2(rows, 1, size // (depth * columns))
    steps = -(-rows // height) * (width // columns)
    helpers = min(-(-steps // max(split.teams // turns - 1, 1)), _MAX_HELPER_WARPS // warps)
    return helpers, {"PARTS": depth, "ROWS": height, "COLUMNS": columns, "num_warps": warps}
