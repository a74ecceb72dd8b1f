"""The variants of Hopper's GEMM kernel, and how each divides shared memory and registers."""

from __future__ import annotations

from typing import NamedTuple

from tlx.host.version import SPILLS_EARLY
from tlx.ops._gemm import promotion, split_k
from tlx.ops._gemm.epilogue import Fusion
from tlx.ops._gemm.hopper_epilogue import Strips
from tlx.ops._gemm.tile_scheduler import count_tiles
from tlx.ops._runtime.tiles import ROWS

_ROWS = ROWS.value
_MAX_STAGES = 12
_ENOUGH_STAGES = 4  # Beyond these, the epilogue's inputs have the better claim.
_BARRIER_BYTES = 512  # With what the tasks capture. The epilogue's own pipes take as much again.
# That a consumer needs beside its accumulators and held strips.
_LOOP_REGISTERS = 80 if SPILLS_EARLY else 32


class Config(NamedTuple):
    """The kernel's compile-time choices."""

    consumers: int
    width: int  # A tile's columns, of each product.
    blocks: int = 1  # A consumer's accumulators of 64 rows.
    cluster: int = 1  # CTAs that share the right operand by multicast.
    swapped: bool = False
    splits: int = 1  # CTAs of a cluster that share one tile's steps along K.
    block_k: int = 64
    promoted: int = 0  # Unless 0, each step goes to fp32 sums in products of this width.
    streams: bool = False  # Whether B is read only once, and should leave the rest of L2 alone.

    @property
    def rows(self) -> int:
        """A tile's."""
        return self.consumers * self.blocks * _ROWS

    @property
    def registers(self) -> int:
        """A consumer's."""
        return 232 if self.consumers < 3 else 160

    def walks_across(self, columns: int) -> bool:
        """Whether neighbouring CTAs share the left operand, of a result with so many `columns`.

        Swapped, that is the weights. CTAs that are far apart would each read them from memory.
        """
        most = self.rows // 16 * self.width  # The taller a tile, the more its sharing saves.
        return bool(self.swapped and self.cluster == 1 and columns <= most)

    def group(self, sms: int) -> int:
        """Rows of tiles that are walked together, so that a wave of CTAs covers about a square."""
        return max(1, round((sms * self.width / self.rows) ** 0.5 / 4)) * 4 // self.cluster

    def tiles(self, m: int, n: int) -> int:
        """How many an [m, n] product of the left and the right operand has."""
        return count_tiles(m, n, self.rows, self.width, self.cluster)


class Footprint(NamedTuple):
    """What a product asks of shared memory, whatever its sizes."""

    shared_bytes: int  # That there are.
    products: int
    itemsize: int
    scaled: bool  # Whether block scales come with the operands.
    output_bytes: int  # This and the next are for each element of the result,
    input_bytes: int
    row_bytes: int = 0  # and these, of inputs that are vectors, for each row and each column.
    column_bytes: int = 0
    byte_outputs: int = 0  # How many outputs are of single bytes, which take a register each.
    deferred: bool = False  # Whether the epilogue runs on rounded products, under the next tile.

    @property
    def awaits_inputs(self) -> bool:
        """Whether the tensor cores idle while the epilogue reads tiles."""
        return bool(self.input_bytes and not self.deferred)


def footprint(
    shared_bytes: int, products: int, itemsize: int, fusion: Fusion, scaled: bool = False
) -> Footprint:
    """That of `fusion`, after so many `products`."""
    vectors = [given for given in fusion.inputs if given.by_row.value != given.by_column.value]
    by_row = sum(given.source.dtype.itemsize for given in vectors if given.by_row.value)
    by_column = sum(given.source.dtype.itemsize for given in vectors) - by_row
    sizes = fusion.output_bytes, fusion.input_bytes, by_row, by_column
    byte_outputs = sum(result.dtype.itemsize == 1 for result in fusion.results)
    # Beside large inputs, a longer function leaves room to hold too few strips for any gain.
    deferred = fusion.may_round and (fusion.is_short or not fusion.input_bytes)
    return Footprint(shared_bytes, products, itemsize, scaled, *sizes, byte_outputs, deferred)


def step_bytes(config: Config, needs: Footprint) -> tuple[int, int]:
    """Those of the left and the right operand in one step."""
    lefts, rights = (needs.products, 1) if config.swapped else (1, needs.products)
    line = config.block_k * needs.itemsize
    return lefts * config.rows * line, rights * config.width * line


def _strip_width(config: Config, needs: Footprint) -> int:
    """As wide as a swizzle, unless that takes too much room or leaves a split with no strip."""
    traffic = needs.input_bytes + needs.output_bytes
    widest = 64 if traffic <= 2 and config.splits == 1 else 32 if traffic <= 12 else 16
    if config.blocks * config.width < config.splits * widest:
        widest = 16
    return min(config.width & -config.width, widest)


def _held_strips(config: Config, needs: Footprint, width: int) -> int:
    """How many the registers have room for during the main loop."""
    if SPILLS_EARLY and (config.swapped or needs.products > 1):
        return 0
    sums = needs.products * config.blocks * config.width + config.promoted
    spare = config.registers - _LOOP_REGISTERS - 8 * bool(config.promoted) - sums // 2
    if needs.deferred:  # One strip's inputs and outputs are in registers beside them.
        spare -= width * (needs.input_bytes + needs.output_bytes) // 16
        spare -= 16 * (config.consumers == 1)  # Its many buffers' addresses would spill.
        return max(0, spare * 8 // (width * needs.products * needs.itemsize))
    return max(0, spare * 8 // (width * (needs.output_bytes + 3 * needs.byte_outputs)))


def share_memory(config: Config, needs: Footprint) -> tuple[int, Strips]:
    """The pipe's stages, of which there may be too few, and the epilogue's strips."""
    stage = sum(step_bytes(config, needs))
    if needs.scaled:
        stage += 4 * (config.rows + promotion.column_scales(config.width, config.swapped))
    width = _strip_width(config, needs)
    cut = Strips(config.blocks, config.width // width, width, config.swapped, 0, 0, 0)
    count, elements = cut.blocks * cut.across, config.consumers * _ROWS * width
    room = needs.shared_bytes - _BARRIER_BYTES * (2 if needs.input_bytes else 1)
    if config.splits > 1:
        room -= sum(split_k.mail_slots(count, config.splits)) * needs.products * elements * 4
        # The widest of the inputs and outputs may change its layout there.
        room -= elements * min(8, max(needs.output_bytes, 2 * needs.input_bytes))
        return min(room // stage, _MAX_STAGES), cut
    down, across = (needs.row_bytes, needs.column_bytes)[:: -1 if config.swapped else 1]
    room -= config.rows * down + config.consumers * across * (1 << (config.width - 1).bit_length())
    output, fetched = elements * needs.output_bytes, elements * needs.input_bytes

    def stages_beside(outputs: int, inputs: int) -> int:
        return (room - min(outputs, count) * output - min(inputs, count) * fetched) // stage

    # One staging buffer is better than a short pipe; and all inputs' buffers than a long one.
    least = 1 if needs.deferred else 2  # Of those. A deferred strip has whole steps to arrive.
    is_tight = stages_beside(2, least) < min(stages_beside(1, least), _ENOUGH_STAGES)
    staged = 1 if is_tight else min(2, count)
    roomy = max(stages_beside(staged, count), _ENOUGH_STAGES)
    stages = min(stages_beside(staged, least), roomy, _MAX_STAGES)
    room -= stages * stage
    buffered = min(count, (room - staged * output) // fetched) if fetched else 0
    staged = min(count, (room - buffered * fetched) // output)
    held = min(count - (0 if needs.deferred else staged), _held_strips(config, needs, width))
    return stages, cut._replace(fetched=buffered, staged=staged, held=held, deferred=needs.deferred)
