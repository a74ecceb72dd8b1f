"""The variants of Hopper's GEMM kernel, and the cost model that chooses among them."""

from collections.abc import Sequence
from typing import NamedTuple

from tlx.ops._gemm import promotion
from tlx.ops._gemm.epilogue import Fusion
from tlx.ops._gemm.hopper_epilogue import Strips
from tlx.ops._gemm.tile_scheduler import count_tiles
from tlx.ops._runtime.plan import Plan, TensorSpec
from tlx.ops._runtime.tiles import ROWS

_ROWS = ROWS.value
_MAX_STAGES = 12


class Config(NamedTuple):
    """The kernel's compile-time choices."""

    consumers: int
    width: int  # A tile's columns, of each product.
    blocks: int = 1  # A consumer's accumulators of 64 rows.
    cluster: int = 1  # CTAs that share the right operand by multicast.
    swapped: bool = False
    pingpong: bool = False  # Whether two consumers take tiles in turn, or all share each.
    splits: int = 1  # CTAs of a cluster that share one tile's steps along K.
    block_k: int = 64
    promoted: int = 0  # Unless 0, each step goes to fp32 sums in products of this width.
    eviction: str = ""
    hold: int = 0

    @property
    def rows(self) -> int:
        """A tile's."""
        return (1 if self.pingpong else self.consumers) * self.blocks * _ROWS

    @property
    def group(self) -> int:
        """Rows of tiles that are walked together, so that a wave of CTAs covers about a square."""
        return max(1, round((132 * self.width / self.rows) ** 0.5 / 4)) * 4 // self.cluster

    def tiles(self, m: int, n: int) -> int:
        """How many an [m, n] product of the left and the right operand has."""
        return count_tiles(m, n, self.rows, self.width, self.cluster)


def share_memory(
    config: Config, products: int, itemsize: int, fusion: Fusion, size: int, scaled: bool = False
) -> tuple[int, Strips]:
    """The pipe's stages and the epilogue's strips, within `size` bytes of shared memory."""
    lefts, rights = (products, 1) if config.swapped else (1, products)
    stage = (lefts * config.rows + rights * config.width) * config.block_k * itemsize
    stage += 4 * (config.rows + promotion.column_scales(config.width, config.swapped)) * scaled
    out_bytes, in_bytes = fusion.output_bytes, fusion.input_bytes
    width = min(config.width & -config.width, 64 if in_bytes + out_bytes <= 2 else 32)
    while width > 16 and config.blocks * config.width // width < config.splits:
        width //= 2
    across = config.width // width
    count, elements = config.blocks * across, config.consumers * _ROWS * width
    lengths = config.blocks * _ROWS, 1 << (config.width - 1).bit_length()
    vectors = [
        given.source.dtype.itemsize * lengths[given.by_column.value != config.swapped]
        for given in fusion.inputs
        if given.by_row.value != given.by_column.value
    ]
    size -= 512 + config.consumers * sum(vectors)
    if config.splits > 1:
        inbox = -(-count // config.splits) * (config.splits - 1) * products * elements * 4
        stages = min((size - inbox - elements * 4) // stage, _MAX_STAGES)
        return stages, Strips(config.blocks, across, width, config.swapped, 0, 0, 0)
    out_strip, in_strip = elements * out_bytes, elements * in_bytes
    least = min(2, count)
    stages = min((size - least * (out_strip + in_strip)) // stage, _MAX_STAGES)
    if stages < 4 and (size - out_strip - least * in_strip) // stage > stages:
        stages, least = stages + 1, 1
    roomy = (size - least * out_strip - count * in_strip) // stage
    stages = min(stages, max(roomy, 4))
    size -= stages * stage
    fetched = min(count, (size - least * out_strip) // in_strip) if in_strip else 0
    staged = min(count, (size - fetched * in_strip) // out_strip)
    spare = (
        (232 if config.consumers < 3 else 160) - 40 - products * config.blocks * config.width // 2
    )
    spare -= config.promoted // 2
    room = max(0, spare // (width * out_bytes // 8))
    held = (
        0
        if config.pingpong
        else min(room, count - staged if config.hold < 0 else min(count, config.hold))
    )
    return stages, Strips(config.blocks, across, width, config.swapped, fetched, staged, held)


_CANDIDATES = {
    Config(2, 256, cluster=2): 1.0,
    Config(2, 256): 1.01,
    Config(2, 128): 1.08,
    Config(3, 128): 1.1,
    Config(1, 128): 1.4,
}


def choose_config(
    plan: Plan, a: TensorSpec, bs: Sequence[TensorSpec], fusion: Fusion
) -> tuple[Config, int]:
    """The tiles with which the busiest multiprocessor finishes first, and the parts of K."""
    m, n, batches = a.shape[-2], bs[0].shape[-1] * len(bs), a.shape[0] if len(a.shape) == 3 else 1

    def cost(config: Config) -> float:
        waves = -(-config.tiles(m, n) * batches // (plan.sms // config.cluster))
        return waves * config.consumers * config.width * _CANDIDATES[config]

    best = min(_CANDIDATES, key=cost)
    return best._replace(width=best.width // len(bs)), 1
