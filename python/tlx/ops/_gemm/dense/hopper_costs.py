"""The cost model that chooses the variant of Hopper's GEMM kernel for 16-bit operands.

Times are in microseconds and rates in bytes per microsecond. They are fitted to an H100.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

from tlx.ops._gemm.dense.hopper_configs import Config, Footprint, share_memory, step_bytes
from tlx.ops._runtime.symbolic import choice

_FMAS = 3.4e6  # Of one multiprocessor's tensor cores,
_SHARED_RATE = 320e3  # which read both operands from shared memory, beside TMA's writes.
_STORE_RATE = 43e3  # Of one multiprocessor.
_L2_RATE = 9.6e6  # Of all. What two neighbours both load counts once.
_STRADDLING = 1.8  # What rows across lines multiply those bytes by. Only multicast shares them.
_MEMORY_RATE = 3.05e6
_LINE = 0.85e-3  # For TMA to load 128 bytes,
_EMPTY_LINE = 3e-3  # or to fill them with zeros, past the end of a matrix.
_LATENCY = 1.0  # Of a load, which the pipe's other stages must cover.
_TILE = 0.7  # What each tile adds to the time of its steps,
_EXCHANGE = 1.1  # and what a split adds: in a cluster, or through a second kernel.
_SECOND_KERNEL = 1.8
_RARE = 1.03  # What a width that is no power of two, or a swap, must gain to be worth compiling.
_OVERLAP = 8.0  # The norm by which bounds combine: none hides another fully.
_WIDE_CLUSTERS = 0.9  # The share of the multiprocessors that clusters of four can occupy.
_MIN_STAGES = 3
_MAX_PARTS = 64
_DEEP = 4096  # The K from which a long product runs at the card's limit of power.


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
    handicap: float


def _variant(config: Config, needs: Footprint, stages: int) -> Variant:
    left, right = step_bytes(config, needs)
    blocks = config.consumers * config.blocks * needs.products
    fmas = blocks * 64 * config.width * config.block_k
    read = blocks * (64 + config.width) * config.block_k * needs.itemsize
    bounds = fmas / _FMAS, (read + left + right) / _SHARED_RATE
    step = max(*bounds, _LATENCY / (stages - 1))
    is_rare = config.width & (config.width - 1) or (config.swapped and not config.streams)
    return Variant(config, step, left, right, _RARE if is_rare else 1)


def _tilings(needs: Footprint, is_shallow: bool) -> Iterator[Config]:
    """Those for any sizes. Each is a kernel to compile, so they are few."""
    products = needs.products
    shapes = [(consumers, width, False) for consumers in (2, 1) for width in (256, 192, 128)]
    # The rows of A are the size that varies, so they get the finer steps.
    shapes += [(2, 224, False), (2, 224, True), (2, 192, True), (2, 160, True), (1, 160, True)]
    for consumers, width, swapped in shapes:
        if width % (32 * products) == 0:
            yield Config(consumers, width // products, swapped=swapped)
    yield from (Config(2, width // products, cluster=2) for width in (256, 128))
    for width in 64, 32:
        yield Config(1, width, block_k=128 // products)
    if products == 1 and not needs.input_bytes:  # These leave no registers or buffers to spare.
        yield Config(3, 192, swapped=True)
        yield Config(2, 160, blocks=2, swapped=True)
    if is_shallow:
        yield from (Config(consumers, 128 // products, block_k=16) for consumers in (2, 1))


def _streaming(m: int, products: int) -> Iterator[Config]:
    """Those for few rows, which become the columns: the tensor cores take any number of those.

    The weights pass once. Long steps give memory long runs of addresses.
    """
    width = max(8, 1 << (m - 1).bit_length())
    if width > 64:
        for consumers, columns in (1, 96), (1, width), (2, width):
            yield Config(consumers, columns, swapped=True, streams=True)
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
    for config in *streaming, *_tilings(needs, is_shallow):
        # A right operand whose rows run along the tile's takes whole swizzles.
        if k_major[not config.swapped] or config.width % 64 == 0:
            stages, _ = share_memory(config, needs)
            if stages >= _MIN_STAGES:
                found.append(_variant(config, needs, stages))
    return found


def _overlapped(first: float, second: float) -> float:
    return float((first**_OVERLAP + second**_OVERLAP) ** (1 / _OVERLAP))


def _extents(config: Config, problem: Problem) -> tuple[int, int]:
    """The product's rows and columns as the kernel sees them."""
    return (problem.n, problem.m) if config.swapped else (problem.m, problem.n)


def _step_time(variant: Variant, problem: Problem, ctas: float, waves: int, terms: int) -> float:
    """That of the busiest of `ctas`, which sum `terms` for each tile, the zeros past K included."""
    config, least, left, right, _ = variant
    rows, columns = _extents(config, problem)
    down, across = -(-rows // config.rows), -(-columns // config.width)
    below, beside = -rows % config.rows / config.rows, -columns % config.width / config.width
    zeros = below * left / min(waves, down) + beside * right / min(waves, across)
    zeros = max(zeros, (left + right) * (1 - problem.k / terms))
    loading = ((left + right - zeros) * _LINE + zeros * _EMPTY_LINE) / 128
    # Neighbours take the next tile down, or with one row of tiles the next across.
    shared = 0 if config.splits > 1 else left if down == 1 else right * (1 - down % 2 / down)
    fetched = left + right - shared / 2
    if problem.straddles:
        fetched = (left + right / config.cluster) * _STRADDLING
    return _overlapped(max(least, loading), ctas * fetched / _L2_RATE)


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
    summing = steps * step + _TILE
    moved = batches * ((m + n * needs.products) * k * needs.itemsize + m * n * traffic)
    # Each tile's stores overlap the next one's steps. The last have nothing to hide them.
    time = (
        _overlapped(summing + (waves - 1) * max(summing, storing), moved / _MEMORY_RATE) + storing
    )
    if parts > 1:
        time += _SECOND_KERNEL + 2 * m * n * parts * stored / _L2_RATE
    return time + _EXCHANGE * waves * (config.splits > 1)


def _parts(config: Config, problem: Problem) -> set[int]:
    """The parts of K for a second kernel that are worth a look: one, and what fills a wave."""
    if problem.batches * config.splits * config.cluster > 1:
        return {1}
    filling = problem.sms // config.tiles(*_extents(config, problem))
    return {1, max(1, min(filling, problem.k // (2 * config.block_k), _MAX_PARTS))}


@choice
def _choose(a_k_major: bool, b_k_major: bool, *numbers: int) -> tuple[Config, int]:
    problem = Problem._make(numbers[: len(Problem._fields)])
    needs, (m, n, k, batches, sms, straddles) = Footprint._make(numbers[len(problem) :]), problem
    few = 1 << (m - 1).bit_length() if m <= 128 else 0
    options = [
        (estimate(variant, parts, problem, needs) * variant.handicap, order, variant.config, parts)
        for order, variant in enumerate(variants(few, k < 64, (a_k_major, b_k_major), needs))
        if (variant.config.splits - 1) * variant.config.block_k < k
        if variant.config.cluster == 1 or straddles
        for parts in _parts(variant.config, problem)
    ]
    if not options:
        raise ValueError(
            f"tlx.ops.fused_matmul: the epilogue reads {needs.input_bytes} and writes "
            f"{needs.output_bytes} bytes for each element, which is too much for shared memory; "
            "use fewer or narrower inputs and outputs"
        )
    config, parts = min(options)[2:]
    if config.swapped and m <= config.width:
        config = config._replace(streams=True)
    # Over a long and deep product, multicast saves more power than its waits cost.
    is_long = config == Config(2, 256) and k >= _DEEP and config.tiles(m, n) * batches > 2 * sms
    return config._replace(cluster=2) if is_long and config.tiles(m, 1) % 2 == 0 else config, parts


def choose_config(
    problem: Problem, k_major: tuple[bool, bool], needs: Footprint
) -> tuple[Config, int]:
    """The fastest variant, and how many parts of K a second kernel adds up.

    `k_major` says of A and B whether K is contiguous.
    """
    m, n, k, *others = problem
    # No tile tells nearer sizes apart, and the rounded ones are more often found in the cache.
    rounded = -(-m // 8) * 8, -(-n // 8) * 8, -(-k // 16) * 16
    return _choose(*k_major, *rounded, *others, *needs)
