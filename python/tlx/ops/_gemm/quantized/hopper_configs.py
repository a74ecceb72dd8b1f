"""The variants of the kernel on wgmma, and the cost model that chooses among them."""

from typing import NamedTuple

from tlx.ops._gemm.tile_scheduler import count_tiles
from tlx.ops._runtime.symbolic import choice
from tlx.ops._runtime.tiles import ROWS

_MAX_SPLIT_WIDTH = 128  # Wider tiles leave no room for the sums that a cluster trades.
_MAX_PARTS = 16

# In cycles of an H100, for one consumer's step of `_STEP` terms:
_STEP = 256
_DOTS = 9.3  # the dots, for each token;
_DEQUANTIZE = 650  # or, if that is more, dequantizing
_ISSUE = 5  # and starting the dots, for each token.
_ALONE = 1.2  # What a consumer loses when no other hides its latencies.
_STORE = 4  # For each token of a consumer's tile.
_EXCHANGE = 1500  # Adding up the halves of K in a cluster;
_SUM = 6000  # or any parts in a second kernel,
_PART_BYTES = 3100  # for which so much is stored or loaded in a cycle.


class Config(NamedTuple):
    """The kernel's compile-time choices, and how K is split."""

    block_m: int
    consumers: int = 2
    chunk: int = 64  # The most terms of one dot.
    parts: int = 1  # That a second kernel adds up.
    splits: int = 1  # That a cluster adds up.

    @property
    def block_n(self) -> int:
        """The rows of weights in a tile."""
        return self.consumers * ROWS.value

    @property
    def residents(self) -> int:
        """The CTAs on a multiprocessor, which has room for two consumers."""
        return 2 // self.consumers


# Small tiles fill the GPU with few parts of K. Wide ones would fetch too many tokens from L2.
TILINGS = Config(16, 1, 128), Config(32, 1), Config(64), Config(128), Config(256)


@choice
def choose_config(m: int, n: int, k: int, sms: int) -> Config:
    """The tiles and the split of K with which the busiest multiprocessor finishes first."""
    steps = -(-k // _STEP)

    def ctas(config: Config) -> int:
        return count_tiles(m, n, config.block_m, config.block_n) * config.parts * config.splits

    def cost(config: Config) -> float:
        width, consumers, _, parts, splits = config
        step = max(_DOTS * width, _DEQUANTIZE + _ISSUE * width)
        tile = -(-steps // (parts * splits)) * step + _STORE * width
        busy = tile * max(-(-ctas(config) // sms) * consumers, _ALONE) + _EXCHANGE * (splits > 1)
        return busy + (_SUM + 8 * parts * m * n / _PART_BYTES if parts > 1 else 0)

    counts = range(1, min(-(-steps // 2), _MAX_PARTS) + 1)
    candidates = [tiling._replace(parts=parts) for parts in counts for tiling in TILINGS]
    if steps > 2:
        halved = [each._replace(splits=2) for each in TILINGS if each.block_m <= _MAX_SPLIT_WIDTH]
        candidates += [each for each in halved if ctas(each) <= sms]
    return min(candidates, key=cost)
