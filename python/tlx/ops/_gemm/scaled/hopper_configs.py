"""The cost model that chooses the dense kernel's variant for FP8 products and for groups.

It counts cycles. A step covers 128 bytes of K, which take the tensor cores as long in any type.
"""

from collections.abc import Iterator

from tlx.ops._gemm.dense.hopper_configs import Config
from tlx.ops._gemm.promotion import BLOCK
from tlx.ops._runtime.symbolic import choice

_STEP_BYTES = 128
_SUMS_PER_CYCLE = 32  # Of a step.
_CYCLES_PER_LINE = 2.2  # For a multiprocessor to fetch 128 bytes from L2.
_CYCLES_PER_RAGGED_LINE = 3.1  # The same on average, as zeros past a group take longer;
_DRAM_CYCLES_PER_LINE = 10  # and while all of them read memory.
_EXPOSED = 0.2  # Of the shorter of dots and loads: they share shared memory, and power.
_PROMOTION = 150, 3  # What nothing hides of a lone consumer's step: a latency, and for each column.
_STORED_PER_CYCLE = 16
_EXCHANGE = 1500  # Of the parts of a split tile.
_MAX_PROMOTED = 192  # Columns of which the registers hold both a product and the sums.
_FILLING = 224  # A width for filling a single wave. Over many, the widest tiles save more power.
_DEEP = 32  # The steps from which a pair of CTAs saves more power than it loses by waiting.


def _variant(consumers: int, width: int, itemsize: int, promotes: bool) -> Config:
    promoted = (width if width <= _MAX_PROMOTED else BLOCK) if promotes else 0
    return Config(consumers, width, block_k=_STEP_BYTES // itemsize, promoted=promoted)


def _tile_cycles(config: Config, steps: float, line: float = _CYCLES_PER_LINE) -> float:
    sums = config.rows * config.width
    times = sums / _SUMS_PER_CYCLE, (config.rows + config.width) * line
    step = max(times) + _EXPOSED * min(times)
    if config.promoted and config.consumers == 1:
        step = max(step, _PROMOTION[0] + _PROMOTION[1] * config.width)
    return steps * step + sums / _STORED_PER_CYCLE


def _candidates(m: int, promotes: bool) -> Iterator[Config]:
    for consumers, width in (2, 256), (2, 192), (2, 128), (2, 64), (1, 128):
        yield _variant(consumers, width, 1, promotes)
    if not promotes:
        yield _variant(2, _FILLING, 1, promotes)
    # Few rows become the columns, of which the tensor cores take any number.
    narrow = _variant(1, min(64, max(16, 1 << (m - 1).bit_length())), 1, promotes)
    for splits in 1, 2, 4:
        yield narrow._replace(swapped=True, splits=splits, streams=m <= narrow.width)


@choice
def choose_config(m: int, n: int, k: int, promotes: bool, sms: int) -> Config:
    """The variant with which the busiest multiprocessor finishes an FP8 product first."""
    steps = -(-k // _STEP_BYTES)

    def waves(config: Config) -> int:
        tiles = config.tiles(*((n, m) if config.swapped else (m, n)))
        return -(-tiles * config.splits // (sms // config.cluster))

    def cost(config: Config) -> tuple[float, float]:
        busy = waves(config) * _tile_cycles(config, steps / config.splits)
        reading = (m + n) * steps * _DRAM_CYCLES_PER_LINE / sms
        return max(busy, reading) + _EXCHANGE * (config.splits > 1), busy

    def fits(config: Config) -> bool:
        is_for_one_wave = config.splits > 1 or config.width == _FILLING
        return config.splits <= steps and (waves(config) == 1 or not is_for_one_wave)

    best = min(filter(fits, _candidates(m, promotes)), key=cost)
    paired = best._replace(cluster=2)
    is_large = best.consumers == 2 and m > best.rows and steps >= _DEEP
    return paired if is_large and waves(paired) == waves(best) > 1 else best


@choice
def choose_for_groups(
    groups: int, m: int, n: int, k: int, by_rows: bool, itemsize: int, promotes: bool, sms: int
) -> Config:
    """The same for groups that share the rows or else the terms, in sizes that are not known."""
    steps = k * itemsize / _STEP_BYTES

    def cost(config: Config) -> float:
        # On average, a group's last tile or step is half empty, and so is the last wave.
        if by_rows:
            down = min(m, max(groups, m / config.rows + groups / 2))
            tiles, each = down * config.tiles(1, n), steps
        else:
            tiles, each = groups * config.tiles(m, n), steps / groups + 0.5
        return max(1, tiles / sms + 0.5) * _tile_cycles(config, each, _CYCLES_PER_RAGGED_LINE)

    shapes = (2, 256), (2, 128), (1, 128 if promotes else 256), (1, 64)
    best = min((_variant(*shape, itemsize, promotes) for shape in shapes), key=cost)
    # Groups of rows would leave one CTA of a pair idle too often.
    pairs = not by_rows and best.consumers == 2 and best.tiles(m, 1) % 2 == 0
    return best._replace(cluster=2) if pairs else best
