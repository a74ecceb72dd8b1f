"""How a consumer of Hopper's forward kernel goes through the key blocks of one tile.

In every step it starts the scores of one block and the output of the block before, and computes a
softmax while the tensor cores work. With `CONFIG.ping_pong` the consumers take turns to start, so
that one's softmax runs beside another's products.

A softmax may subtract any number from a row, so long as nothing overflows, and keeping a stale
maximum spares a third of the arithmetic outside the tensor cores. But only under the true one is
the largest weight 1, and so not rounded, which shows in rows that a few keys dominate. Summing the
rounded weights mends only half of that. So a tile speculates on its maxima only if its first
weights are even, and only until one comes out large.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention import features, masks
from tlx.ops._attention.features import Site
from tlx.ops._attention.hopper import forward_softmax as online
from tlx.ops._attention.hopper.forward_fp8 import as_operand
from tlx.ops._attention.hopper.forward_producer import Pipes
from tlx.ops._attention.params import Params, WorkTile
from tlx.ops._runtime.tiles import ROWS, strips

_TURN = tl.constexpr(9)  # The named barrier of the first consumer's turn.
_TURN_THREADS = tl.constexpr(256)  # The consumer whose turn comes, and the one before it.


class Job(NamedTuple):
    """A consumer's share of its CTA's `step`-th tile, and the indices of the blocks it sees."""

    tile: WorkTile
    step: tl.tensor
    first: tl.tensor
    last: tl.tensor
    scale: tl.tensor
    hidden: tl.tensor  # How many blocks past `last` only other consumers see.


@triton.jit
def wait_turn(CONFIG: tl.constexpr) -> None:
    """Wait until the consumer before this one has started its products."""
    if CONFIG.ping_pong:
        tlx.named_barrier_wait(_TURN + tlx.async_task_replica_id(), _TURN_THREADS)


@triton.jit
def pass_turn(CONFIG: tl.constexpr) -> None:
    """Let the next consumer start its products."""
    if CONFIG.ping_pong:
        following: tl.constexpr = (tlx.async_task_replica_id() + 1) % CONFIG.consumers
        tlx.named_barrier_arrive(_TURN + following, _TURN_THREADS)


@triton.jit
def release_keys(
    pipes: Pipes,
    item: tl.tensor,
    job: Job,
    index: tl.tensor,
    CONFIG: tl.constexpr,
    pred: tl.tensor = True,
) -> None:
    """Release K, and after a tile's last scores also a Q that is not in registers."""
    pipes.k.release(item, pred)
    if not CONFIG.q_in_registers:
        own = job.step * CONFIG.consumers + tlx.async_task_replica_id()
        pipes.q.release(own, (index == job.first) & pred)


@triton.jit
def start_output(p: tl.tensor, acc: tl.tensor, pipes: Pipes, item: tl.tensor) -> tl.tensor:
    """In flight: `acc` with block `item`, whose weights are `p`."""
    v = pipes.v.wait(item)
    return tlx.async_dot(p, tlx.local_trans(v) if v.dtype.primitive_bitwidth == 8 else v, acc)


@triton.jit
def await_output(
    acc: tl.tensor, pipes: Pipes, item: tl.tensor, PENDING: tl.constexpr = 0
) -> tl.tensor:
    """The result of `start_output`, after which `PENDING` more dots were started."""
    acc = tlx.async_dot_wait(PENDING, acc)
    pipes.v.release(item)
    return acc


@triton.jit
def start_first_scores(q: tl.tensor, k: tlx.buffered_tensor, CONFIG: tl.constexpr) -> tl.tensor:
    """In flight: the scores of a tile's first block, less those wholly above the diagonal."""
    if CONFIG.on_diagonal and tlx.async_task_replica_id() == 0:
        k = tlx.local_slice(k, (0, 0), (ROWS, k.shape[1]))
    return tlx.async_dot(q, tlx.local_trans(k))


@triton.jit
def _site(params: Params, job: Job, index: tl.tensor, BLOCK_N: tl.constexpr) -> tl.tuple:
    """The `Site` of the block at `index`, less `params`."""
    tile, k_start = job.tile, masks.block_at(params, job.tile, index) * BLOCK_N
    return tile, tile.head, tile.start, k_start, job.scale, index


@triton.jit
def _apply_band(scores: tl.tensor, site: Site, OFFSET: tl.constexpr = 0) -> tl.tensor:
    return masks.apply_mask(scores, site.params, site.tile, site.q_start, site.k_start + OFFSET)


@triton.jit
def _mask_first(scores: tl.tensor, site: Site, CONFIG: tl.constexpr) -> tl.tensor:
    if site.params.right is None:
        if masks.needs_mask(site.params, site.tile, site.q_start, site.k_start, scores.shape):
            scores = _apply_band(scores, site)
    elif CONFIG.on_diagonal and scores.shape[1] > ROWS and site.params.left is None:
        below, cut = strips(scores, ROWS)
        scores = online.side_by_side(below, _apply_band(cut, site, ROWS))
    else:
        scores = _apply_band(scores, site)
    return scores


@triton.jit
def first_block(
    scores: tl.tensor, params: Params, job: Job, dtype: tl.constexpr, CONFIG: tl.constexpr
) -> tl.tuple:
    """The weights of a tile's first block, its `Rows`, and whether to speculate on their maxima."""
    site = Site(params, *_site(params, job, job.last, CONFIG.block_n))
    scores = _mask_first(features.modify_scores(scores, site), site, CONFIG)
    few = None
    if CONFIG.speculates and params.right is not None:
        tile = job.tile
        reach = masks.position_of(params, tile, tile.start) + params.right - site.k_start
        # Rows past the end are even whatever the others are, so they must not decide alone.
        reach = tl.where(tile.start + ROWS <= tile.q.length, reach, ROWS)
        few = tl.arange(0, ROWS) < online.FEW_KEYS - reach
    weights, rows = online.start(scores, job.scale, dtype, few)
    p = as_operand(features.weights(weights, scores, site), dtype)
    if p.shape[1] < CONFIG.block_n:
        p = online.side_by_side(p, tl.zeros_like(p))
    return p, rows, online.may_guess(rows, job.scale, dtype, few) if CONFIG.speculates else False


@triton.jit
def _next_keys(pipes: Pipes, item: tl.tensor, exists: tl.tensor, CONFIG: tl.constexpr) -> tl.tensor:
    """The `k` of `_start_products`, which is a placeholder unless the consumer waits ahead."""
    return pipes.k.wait(item, exists) if CONFIG.waits_ahead else 0


@triton.jit
def _start_products(
    q: tl.tensor,
    k: tlx.buffered_tensor,
    p: tl.tensor,
    acc: tl.tensor,
    pipes: Pipes,
    item: tl.tensor,
    CONFIG: tl.constexpr,
) -> tl.tuple:
    """In flight: the scores of block `item`, and `acc` with the block before it."""
    keys = k if CONFIG.waits_ahead else pipes.k.wait(item)
    wait_turn(CONFIG)
    scores = tlx.async_dot(q, tlx.local_trans(keys))
    acc = start_output(p, acc, pipes, item - 1)
    pass_turn(CONFIG)
    return scores, acc


@triton.jit
def _speculate(
    q: tl.tensor,
    state: tl.tuple,
    pipes: Pipes,
    params: Params,
    job: Job,
    final: tl.tensor,
    CONFIG: tl.constexpr,
) -> tl.tuple:
    """Go on through block `final` under stale maxima, for as long as no key dominates a row."""
    acc, p, rows, k, item, index = state
    fails = False
    while (index >= final) & (not fails):
        site = Site(params, *_site(params, job, index, CONFIG.block_n))
        scores, acc = _start_products(q, k, p, acc, pipes, item, CONFIG)
        k = _next_keys(pipes, item + 1, index > job.first, CONFIG)
        scores = features.modify_scores(tlx.async_dot_wait(1, scores), site)
        guess = tl.exp2(online.stale_exponents(scores, rows, job.scale))
        sums = online.sums_of(guess)
        # Before the vote, so that the conversions fill the gaps between the exponentials.
        acc, p = await_output(acc, pipes, item - 1), guess.to(p.dtype)
        fails = online.any_dominates(sums)
        release_keys(pipes, item, job, index, CONFIG, not fails)
        rows = online.add(rows, tl.where(fails, 0, sums))
        item, index = item + 1, index - 1
    if fails:  # Keeping the scores for this rare case would take as many registers again.
        site = Site(params, *_site(params, job, index + 1, CONFIG.block_n))
        scores = tlx.async_dot(q, tlx.local_trans(pipes.k.buffers(item - 1)))
        scores = tlx.async_dot_wait(0, scores)
        release_keys(pipes, item - 1, job, index + 1, CONFIG)
        scores = features.modify_scores(scores, site)
        rows, rescale = online.advance(scores, rows, job.scale, True, p.dtype)
        weights = tl.exp2(online.exponents(scores, rows, job.scale, p.dtype))
        acc, p, rows = acc * rescale, weights.to(p.dtype), online.add(rows, online.sums_of(weights))
    return acc, p, rows, k, item, index


@triton.jit
def _exact_blocks(
    q: tl.tensor,
    state: tl.tuple,
    pipes: Pipes,
    params: Params,
    job: Job,
    unmasked: tl.tuple,
    CONFIG: tl.constexpr,
) -> tl.tuple:
    """Go on through the tile's last block. The band cuts none in the range `unmasked`."""
    MASKED: tl.constexpr = CONFIG.cuts_several or params.left is not None
    acc, p, rows, k, item, begin = state
    low, high = unmasked
    negative = True
    for index in range(begin, job.first - 1, -1):
        site = Site(params, *_site(params, job, index, CONFIG.block_n))
        scores, acc = _start_products(q, k, p, acc, pipes, item, CONFIG)
        k = _next_keys(pipes, item + 1, index > job.first, CONFIG)
        if params.hooks.activation is None and negative:
            negative = online.any_negative(rows)
        scores = tlx.async_dot_wait(1, scores)
        release_keys(pipes, item, job, index, CONFIG)
        scores = features.modify_scores(scores, site)
        if MASKED and (index >= high) | (index < low):
            scores = _apply_band(scores, site)
        rows, rescale = online.advance(scores, rows, job.scale, negative, p.dtype)
        weights = online.exponents(scores, rows, job.scale, p.dtype)
        weights = online.exponentiate(weights, 0, CONFIG.early_quarters)
        # This passes at once. But ptxas moves nothing across its loop, so the above is done under
        # the dot, and the rescaling fills the gaps between the other exponentials.
        pipes.v.wait(item - 1)
        acc = await_output(acc, pipes, item - 1)
        if params.hooks.activation is None:
            acc *= rescale
        weights = online.exponentiate(weights, CONFIG.early_quarters, 4)
        p = as_operand(features.weights(weights, scores, site), p.dtype)
        rows, item = online.add(rows, online.sums_of(weights)), item + 1
    return acc, p, rows, item


@triton.jit
def later_blocks(
    q: tl.tensor,
    first: tl.tuple,
    pipes: Pipes,
    item: tl.tensor,
    params: Params,
    job: Job,
    CONFIG: tl.constexpr,
    V_DIM: tl.constexpr,
) -> tl.tuple:
    """Go on from what `first_block` gave, with block `item`.

    Gives the output without the last block, that block's weights, the `Rows` and the next item.
    """
    p, rows, may_guess = first
    tile, block = job.tile, (ROWS, CONFIG.block_n)
    low, high = masks.unmasked_blocks(
        params, tile, tile.start, job.first, job.last, block, CONFIG.cuts_several
    )
    k = _next_keys(pipes, item, job.last > job.first, CONFIG)
    state = (tl.zeros([ROWS, V_DIM], tl.float32), p, rows, k, item, job.last - 1)
    if CONFIG.speculates:
        state = _speculate(q, state, pipes, params, job, tl.where(may_guess, low, job.last), CONFIG)
    return _exact_blocks(q, state, pipes, params, job, (low, high), CONFIG)
