"""The cost model that chooses the variant of Hopper's GEMM kernel for 16-bit operands.

Times are in microseconds and rates in bytes per microsecond. They are fitted together, to the
variants' times on random layers on an H200, so each is an effective rate, not the hardware's own.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

from tlx.ops._gemm.dense.hopper_configs import Config, Footprint, share_memory, step_bytes
from tlx.ops._gemm.hopper_epilogue import Strips
from tlx.ops._runtime.symbolic import choice
from tlx.ops._runtime.tiles import STREAMED_BYTES

_FMAS = 3.9e6  # Of one multiprocessor's tensor cores,
_SHARED_RATE = 410e3  # which read both operands from shared memory, beside TMA's writes.
_STORE_RATE = 60e3  # Of one multiprocessor.
_L2_RATE = 22.6e6  # Of all.
_SHARING = 0.61  # The share that is saved of what two neighbours both load.
_STRADDLING = 3.0  # What rows across lines multiply those bytes by. Only multicast shares them.
_MEMORY_RATE = 4.3e6
_LINE = 0.36e-3  # For TMA to load 128 bytes,
_EMPTY_LINE = 2e-3  # or to fill them with zeros, past the end of a matrix.
_LATENCY = 0.245  # Of a load, which the pipe's other stages must cover.
_ISSUE = 0.02  # For the producer to start a step's loads.
_FILL_RATE = 19e6  # At which the first step arrives, before any dot can start.
_TILE = 0.3  # What each tile adds to the time of its steps,
_STRIP = 0.045  # what each strip of its epilogue does,
_LATE_STRIP = 0.06  # or one whose inputs must wait for another's buffer,
_EXCHANGE = 0.8  # and what a split adds: in a cluster, or through a second kernel.
_SECOND_KERNEL = 2.3
_PARTS_RATE = 5e6  # At which that adds up the parts.
_RARE = 1.03  # What a width that is no power of two, or a swap, must gain to be worth compiling.
_SWAPPED_INPUTS = 0.97  # A swapped tile's time, if its epilogue awaits inputs but no store.
# The columns of all consumers, if the inputs exceed one 16-bit matrix. With 512, a gate's gradient
# leaves the pipe three stages, unrolls to 140 KB of code, and takes up to 1.7 times as long.
_MAX_UNROLLED = 384
# The norms by which bounds combine, as none hides another fully.
_IN_STEP = 4.7
_WITH_L2 = 1.46
_WITH_MEMORY = 2.5
_WIDE_CLUSTERS = 0.9  # The share of the multiprocessors that clusters of four can occupy.
_MIN_STAGES = 3
_MAX_PARTS = 64
_LONG_PART = 1024  # The least terms of a part, where the parts take several waves.
_TAIL_PART = 512  # And where they are one wave after others,
_FEW_WAVES = 3  # at most so many. After more, an idle multiprocessor gives its power to the rest.
_STREAMED_ROWS = 1024  # Up to so many, the CTAs that need a tile of B load it at about one time.
_DEEP = 4096  # The K from which a long product runs at the card's limit of power.

# Variants for one product whose epilogue loads no tile. Some have no registers or buffers to spare.
_LIGHT = (
    *(Config(2, width, swapped=True) for width in (96, 144, 176, 208, 240, 256)),
    *(Config(2, width, blocks=2, swapped=True) for width in (96, 112, 144, 160, 176)),
    *(Config(1, width, swapped=True) for width in (144, 160)),
    *(Config(1, width, swapped=True, block_k=128) for width in (48, 80)),
    Config(3, 192, swapped=True),
    Config(1, 96, block_k=128),
    Config(2, 160),
)
# Splitting K takes another kernel to compile. Of the other widths only these are worth it.
_SPLIT_TOO = (
    *(Config(2, width, swapped=True) for width in (96, 144, 160, 192, 208)),
    Config(3, 192, swapped=True),
    Config(2, 192),
)
_TAILED = Config(2, 256), Config(2, 192)  # Those whose last wave may be split.


class Problem(NamedTuple):
    """A product's sizes, and the multiprocessors that it has."""

    m: int
    n: int
    k: int
    batches: int
    sms: int
    straddles: bool = False  # Whether an operand's rows start in the middle of L2's lines.


class Variant(NamedTuple):
    """A config, with the facts about it that no size changes."""

    config: Config
    step: float  # The least time of one, on an otherwise idle GPU.
    left: int  # The operands' bytes in a step.
    right: int
    tile: float  # What a tile adds to its steps.
    handicap: float


def _variant(config: Config, needs: Footprint, stages: int, cut: Strips) -> Variant:
    left, right = step_bytes(config, needs)
    blocks = config.consumers * config.blocks * needs.products
    fmas = blocks * 64 * config.width * config.block_k
    read = blocks * (64 + config.width) * config.block_k * needs.itemsize
    dots = _overlapped(fmas / _FMAS, (read + left + right) / _SHARED_RATE, _IN_STEP)
    step = _overlapped(dots, _LATENCY / (stages - 1) + _ISSUE, _IN_STEP)
    strips = cut.blocks * cut.across
    tile = _TILE + strips * _STRIP / config.splits
    is_rare = config.width & (config.width - 1) or (config.swapped and not config.streams)
    handicap = _RARE if is_rare else 1
    if needs.awaits_inputs:
        tile += (strips - cut.fetched) * _LATE_STRIP
        if config.swapped and not config.streams and cut.staged + cut.held == strips:
            handicap = _SWAPPED_INPUTS
    return Variant(config, step, left, right, tile, handicap)


def _tilings(needs: Footprint, is_shallow: bool, k_major: tuple[bool, bool]) -> Iterator[Config]:
    """Those for any sizes. Each is a kernel to compile, so they are few."""
    products, is_light = needs.products, needs.products == 1 and not needs.input_bytes
    shapes = [(consumers, width, False) for consumers in (2, 1) for width in (256, 192, 128)]
    if is_light and k_major[0]:  # One of the others is then as fast.
        shapes.remove((2, 128, False))
    # The rows of A are the size that varies, so they get the finer steps.
    shapes += [(2, 224, False), (2, 224, True), (2, 192, True), (2, 160, True)]
    if needs.awaits_inputs:
        shapes.append((2, 256, True))
    for consumers, width, swapped in shapes:
        if width % (32 * products) == 0:
            yield Config(consumers, width // products, swapped=swapped)
    yield from (Config(2, width // products, cluster=2) for width in (256, 128))
    for width in 64, 32:
        yield Config(1, width, block_k=128 // products)
    if is_light:
        yield from _LIGHT
        if is_shallow and not any(k_major):
            yield Config(2, 256, block_k=32)
    if is_shallow:
        yield from (Config(consumers, 128 // products, block_k=16) for consumers in (2, 1))


def _streaming(m: int, products: int) -> Iterator[Config]:
    """Those for few rows, which become the columns: the tensor cores take any number of those.

    The weights pass once. Long steps give memory long runs of addresses.
    """
    width = max(8, 1 << (m - 1).bit_length())
    if width > 64:
        if m <= 96:
            yield Config(1, 96, swapped=True, block_k=128 // products, streams=True)
        yield from (Config(consumers, width, swapped=True, streams=True) for consumers in (1, 2))
        return
    block_k = (256 if width <= 32 else 128) // products
    for splits in 1, 2, 4:
        step = block_k if splits * width <= 32 and splits <= 2 else min(block_k, 128)
        yield Config(1, width, swapped=True, splits=splits, block_k=step, streams=True)


@functools.cache
def variants(
    few: int, is_shallow: bool, k_major: tuple[bool, bool], needs: Footprint
) -> list[Variant]:
    """All that suit the operands' layouts. Unless it is 0, the product has a `few` rows."""
    found = []
    streaming = _streaming(few, needs.products) if few else ()
    tilings = list(_tilings(needs, is_shallow, k_major))
    if 0 < few <= 64:  # Narrow tiles would load more of A, most of it zeros, than of B.
        tilings = [config for config in tilings if config.width * needs.products > 64]
    if needs.awaits_inputs and needs.input_bytes > needs.itemsize:
        most = _MAX_UNROLLED // needs.products
        tilings = [config for config in tilings if config.consumers * config.width <= most]
    for config in *streaming, *tilings:
        # A right operand whose rows run along the tile's takes whole swizzles. Only a wide tile
        # repays those of 64 bytes.
        is_halved = not k_major[not config.swapped] and config.width % 64 != 0
        if is_halved and (config.width <= 128 or config.width % 32):
            continue
        if is_halved and config.rows <= config.width:  # Half lines would overload L2.
            config = config._replace(cluster=2)
        stages, cut = share_memory(config, needs)
        if stages >= _MIN_STAGES:
            found.append(_variant(config, needs, stages, cut))
    return found


def _overlapped(first: float, second: float, norm: float) -> float:
    return float((first**norm + second**norm) ** (1 / norm))


def _extents(config: Config, problem: Problem) -> tuple[int, int]:
    """The product's rows and columns as the kernel sees them."""
    return (problem.n, problem.m) if config.swapped else (problem.m, problem.n)


def _step_time(variant: Variant, problem: Problem, ctas: float, waves: int, terms: int) -> float:
    """That of the busiest of `ctas`, which sum `terms` for each tile, the zeros past K included."""
    config, least, left, right = variant[:4]
    rows, columns = _extents(config, problem)
    down, across = -(-rows // config.rows), -(-columns // config.width)
    below, beside = -rows % config.rows / config.rows, -columns % config.width / config.width
    zeros = below * left / min(waves, down) + beside * right / min(waves, across)
    zeros = max(zeros, (left + right) * (1 - problem.k / terms))
    loading = ((left + right - zeros) * _LINE + zeros * _EMPTY_LINE) / 128
    # Neighbours take the next tile down or the next across, and share an operand.
    is_across = down == 1 or (across > 1 and config.walks_across(columns))
    operand, line = (left, across) if is_across else (right, down)
    shared = 0 if config.splits > 1 else operand * (1 - line % 2 / line)
    fetched = left + right - shared * _SHARING
    if problem.straddles:
        fetched = (left + right / config.cluster) * _STRADDLING
    return _overlapped(_overlapped(least, loading, _IN_STEP), ctas * fetched / _L2_RATE, _WITH_L2)


def estimate(variant: Variant, parts: int, problem: Problem, needs: Footprint) -> float:
    """The time of a product, less that of an empty kernel. A second kernel adds up `parts` > 1."""
    config, (m, n, k, batches, sms, _) = variant.config, problem
    (rows, columns), pieces = _extents(config, problem), config.splits * parts
    tiles = config.tiles(rows, columns) * config.cluster * batches * pieces
    waves = -(-tiles // (sms if config.splits <= 2 else int(sms * _WIDE_CLUSTERS) or 1))
    steps = -(-k // (config.block_k * pieces))
    step = _step_time(variant, problem, tiles / waves, waves, steps * pieces * config.block_k)
    traffic = needs.output_bytes + needs.input_bytes
    stored = 4 * needs.products if pieces > 1 else traffic
    storing = min(rows, config.rows) * min(columns, config.width) * stored / _STORE_RATE
    summing = steps * step + variant.tile
    moved = batches * ((m + n * needs.products) * k * needs.itemsize + m * n * traffic)
    moved += m * n * (parts - 1) * stored
    # Each tile's stores overlap the next one's steps. The last have nothing to hide them.
    time = (
        _overlapped(
            summing + (waves - 1) * max(summing, storing), moved / _MEMORY_RATE, _WITH_MEMORY
        )
        + storing
    )
    if parts > 1:
        time += _SECOND_KERNEL + m * n * parts * stored / _PARTS_RATE
    time += (variant.left + variant.right) * min(tiles, sms) / _FILL_RATE
    return time + _EXCHANGE * waves * (config.splits > 1)


def _parts(config: Config, problem: Problem) -> set[int]:
    """The parts of K for a second kernel that are worth a look: one, and what fills some waves."""
    is_rare = config.width & (config.width - 1) and config not in _SPLIT_TOO
    if problem.batches * config.splits * config.cluster > 1 or is_rare:
        return {1}
    tiles = config.tiles(*_extents(config, problem))
    filling = max(1, min(problem.sms // tiles, problem.k // (2 * config.block_k), _MAX_PARTS))
    longer = (waves * problem.sms // tiles for waves in (2, 3) if problem.k >= _DEEP)
    return {1, filling, *(parts for parts in longer if 1 < parts <= problem.k // _LONG_PART)}


def _options(
    problem: Problem, k_major: tuple[bool, bool], needs: Footprint
) -> list[tuple[float, int, Config, int]]:
    """Each variant that can run, with its parts of K, after its time and its place in the list."""
    m, k = problem.m, problem.k
    few = 96 if 64 < m <= 96 else 1 << (m - 1).bit_length() if m <= 128 else 0
    return [
        (estimate(variant, parts, problem, needs) * variant.handicap, order, variant.config, parts)
        for order, variant in enumerate(variants(few, k < 64, k_major, needs))
        if (variant.config.splits - 1) * variant.config.block_k < k
        # Multicast pays where rows or tiles start in the middle of a line.
        if variant.config.cluster == 1 or problem.straddles or variant.config.width % 64
        for parts in _parts(variant.config, problem)
    ]


def _packed(problem: Problem, k_major: tuple[bool, bool], needs: Footprint) -> tuple[int, ...]:
    """The arguments of a `choice`."""
    m, n, k, *others = problem
    # No tile tells nearer sizes apart, and the rounded ones are more often found in the cache.
    return *k_major, -(-m // 8) * 8, -(-n // 8) * 8, -(-k // 16) * 16, *others, *needs


def _unpacked(numbers: tuple[int, ...]) -> tuple[Problem, tuple[bool, bool], Footprint]:
    end = 2 + len(Problem._fields)
    k_major = bool(numbers[0]), bool(numbers[1])
    return Problem._make(numbers[2:end]), k_major, Footprint._make(numbers[end:])


@choice
def _choose(*numbers: int) -> tuple[Config, int]:
    problem, k_major, needs = _unpacked(numbers)
    if not (options := _options(problem, k_major, needs)):
        raise ValueError(
            f"tlx.ops.fused_matmul: the epilogue reads {needs.input_bytes} and writes "
            f"{needs.output_bytes} bytes for each element, which is too much for shared memory; "
            "use fewer or narrower inputs and outputs"
        )
    (config, parts), (m, n, k, batches, sms, _) = min(options)[2:], problem
    streams = config.streams or (k_major[0] and batches == 1 and m <= _STREAMED_ROWS)
    weights = needs.products * n * k * needs.itemsize
    config = config._replace(streams=streams and weights < STREAMED_BYTES)
    # Over a long and deep product, multicast saves more power than its waits cost.
    is_long = config == Config(2, 256) and k >= _DEEP and config.tiles(m, n) * batches > 2 * sms
    is_long &= not streams
    return config._replace(cluster=2) if is_long and config.tiles(m, 1) % 2 == 0 else config, parts


def choose_config(
    problem: Problem, k_major: tuple[bool, bool], needs: Footprint
) -> tuple[Config, int]:
    """The fastest variant, and how many parts of K a second kernel adds up.

    `k_major` says of A and B whether K is contiguous.
    """
    return _choose(*_packed(problem, k_major, needs))


class Tail(NamedTuple):
    """A product whose first `top` rows fill whole waves, and whose others are split along K."""

    config: Config
    top: int
    parts: int


@choice
def _choose_tail(*numbers: int) -> Tail | None:
    problem, k_major, needs = _unpacked(numbers)
    (m, n, k, _, sms, _), times = problem, {}
    for variant in variants(0, False, k_major, needs):
        config = variant.config
        if config not in _TAILED or not 0 < (waves := config.tiles(m, n) // sms) <= _FEW_WAVES:
            continue
        top = waves * sms // config.tiles(1, n) * config.rows
        parts = min(sms // config.tiles(m - top, n), k // _TAIL_PART) if 0 < top < m else 0
        if parts > 1:
            time = _SECOND_KERNEL + estimate(variant, 1, problem._replace(m=top), needs)
            time += estimate(variant, parts, problem._replace(m=m - top), needs)
            times[Tail(config, top, parts)] = time
    if not times:  # As for most sizes, which then need no estimate of every other variant.
        return None
    best = min(times, key=times.__getitem__)
    return best if times[best] < min(_options(problem, k_major, needs))[0] / _RARE else None


def choose_tail(problem: Problem, k_major: tuple[bool, bool], needs: Footprint) -> Tail | None:
    """The split of a nearly empty last wave, if that beats `choose_config`. This is stream-K."""
    if problem.k < _DEEP or problem.batches != 1 or problem.m <= _STREAMED_ROWS:
        return None
    return _choose_tail(*_packed(problem, k_major, needs))
