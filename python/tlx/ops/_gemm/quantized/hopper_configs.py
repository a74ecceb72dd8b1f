"""The variants of the kernel on wgmma, and the cost model that chooses among them."""

from typing import NamedTuple

from tlx.ops._gemm.tile_scheduler import count_tiles
from tlx.ops._runtime.symbolic import choice
from tlx.ops._runtime.tiles import ROWS

BLOCK_N = 2 * ROWS.value
WIDTHS = 16, 32, 64, 128, 256
_NARROW = 64  # Up to here two CTAs fit a multiprocessor, and hide each other's latencies.
_PAIRED = 128  # Narrower tiles need more than two parts, and wider ones leave no room for mail.
_MAX_PARTS = 16

# In cycles of an H100, for a tile's step of `_STEP` terms:
_STEP = 256
_DOTS = 17.8  # the dots, for each token;
_DEQUANTIZE = 1600  # or, if that is more, dequantizing
_ISSUE = 9.7  # and starting the dots, for each token.
_STORE = 8  # For each token of a tile.
_EXCHANGE = 2300  # Adding up the halves of K in a cluster;
_SUM = 3000  # or any parts in a second kernel,
_PART_BYTES = 3100  # for which so much is stored or loaded in a cycle.


class Config(NamedTuple):
    """The kernel's compile-time choices, and how K is split."""

    block_m: int
    parts: int = 1  # That a second kernel adds up.
    splits: int = 1  # That a cluster adds up.

    @property
    def residents(self) -> int:
        """The CTAs on a multiprocessor."""
        return 2 if self.block_m <= _NARROW else 1


@choice
def choose_config(m: int, n: int, k: int, sms: int) -> Config:
    """The tiles and the split of K with which the busiest multiprocessor finishes first."""
    steps = -(-k // _STEP)

    def cost(config: Config) -> float:
        width, parts, splits = config
        waves = -(-count_tiles(m, n, width, BLOCK_N) * parts * splits // sms)
        step = max(_DOTS * width, _DEQUANTIZE + _ISSUE * width)
        tile = -(-steps // (parts * splits)) * step + _STORE * width + _EXCHANGE * (splits > 1)
        return waves * tile + (_SUM + 8 * parts * m * n / _PART_BYTES if parts > 1 else 0)

    counts = range(1, min(steps, _MAX_PARTS) + 1)
    candidates = [Config(width, parts) for parts in counts for width in WIDTHS]
    if steps > 1 and 2 * count_tiles(m, n, _PAIRED, BLOCK_N) <= sms:
        candidates.append(Config(_PAIRED, splits=2))
    return min(candidates, key=cost)
