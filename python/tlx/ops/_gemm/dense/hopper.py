"""The persistent GEMM kernel on Hopper. `hopper_costs` chooses among its variants.

A producer streams tiles of both operands through one pipe, to consumers that each sum some blocks
of 64 rows. The kernel multiplies a left operand by a right one: those are A and B, or, where they
are swapped, the transposes of B and A.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._gemm import hopper_epilogue, promotion, split_k
from tlx.ops._gemm.dense.hopper_configs import Config, footprint, share_memory
from tlx.ops._gemm.dense.hopper_costs import Problem, choose_config, choose_tail
from tlx.ops._gemm.dense.operands import (
    Operand,
    is_transposed,
    offsets,
    plan_operand,
    straddles_lines,
)
from tlx.ops._gemm.epilogue import EpilogueArgs, Fusion
from tlx.ops._gemm.groups import cut_into
from tlx.ops._gemm.hopper_epilogue import Strips
from tlx.ops._gemm.tile_scheduler import (
    Groups,
    Schedule,
    WorkTile,
    balanced_grid,
    part_of_tile,
    persistent_grid,
    schedule,
    shifted,
    tile_scheduler,
    work_tile,
)
from tlx.ops._runtime.plan import Plan, TensorSpec
from tlx.ops._runtime.tiles import ROWS

_MAX_SPACING = tl.constexpr(3)  # Steps between two prefetches of the epilogue's inputs,
_MAX_DEFERRAL = tl.constexpr(6)  # and between two of its deferred strips.


@triton.constexpr_function
def _policies(streams: bool, swapped: bool, matrices: int, scales: int) -> tuple[str, ...]:
    """Those in L2 of the pipe's tiles, of which one is A's."""
    of_b = ("evict_first" if streams else "",) * (matrices - 1)
    return ((*of_b, "") if swapped else ("", *of_b)) + ("",) * scales


@triton.jit
def _load_steps(
    operands: tlx.Pipe,
    item: tl.tensor,
    left: Operand,
    right: Operand,
    scales: tl.tuple,
    tile: WorkTile,
    steps: tl.tuple,
    CONFIG: Config,
) -> None:
    """The range `steps` of a tile whose first step is `item`."""
    POLICIES: tl.constexpr = _policies(
        CONFIG.streams, CONFIG.swapped, len(left.descs + right.descs), len(scales)
    )
    row = tile.row if left.start is None else tile.row + left.start
    firsts = promotion.locate_scales(scales, tile, operands.buffers(0), CONFIG)
    for step in range(steps[0], steps[1]):
        k = (tile.first_step + step) * CONFIG.block_k
        lefts = [(desc, offsets(desc, tile, row, k, left.k_major)) for desc in left.descs]
        rights = [
            (desc, offsets(desc, tile, tile.column, k, right.k_major)) for desc in right.descs
        ]
        factors = promotion.scales_at(scales, firsts, tile.first_step + step)
        operands.load(item + step, *lefts, *rights, *factors, eviction_policy=POLICIES)


@triton.jit
def _produce(
    operands: tlx.Pipe,
    left: Operand,
    right: Operand,
    scales: tl.tuple,
    epilogue: EpilogueArgs,
    buffers: tl.tuple,
    work: Schedule,
    CONFIG: Config,
    CUT: Strips,
    STAGES: tl.constexpr,
) -> None:
    """Load the operands of this CTA's tiles, and the inputs of their epilogues."""
    COUNT: tl.constexpr = CUT.blocks * CUT.across
    FETCHES: tl.constexpr = CUT.fetched and not CUT.deferred
    item, turn = 0, 0
    for number in range(work.first, work.count, work.stride):
        tile, done = work_tile(work, number), 0
        if FETCHES and CUT.fetched < COUNT and turn > 0:
            # The last tile's remaining strips wait for its epilogue, so the pipe is filled first.
            done = tl.minimum(tile.steps, STAGES)
            _load_steps(operands, item, left, right, scales, tile, (0, done), CONFIG)
            last = work_tile(work, number - work.stride)
            hopper_epilogue.fetch_strips(epilogue, buffers, last, turn - 1, CUT, CUT.fetched, COUNT)
        if FETCHES:  # All CTAs want their inputs at once, so memory starts on them early.
            spacing = tl.minimum(tl.cdiv(tile.steps, COUNT), _MAX_SPACING)
            for strip in range(COUNT):
                due = tl.maximum(tile.steps - (COUNT - strip) * spacing, done)
                _load_steps(operands, item, left, right, scales, tile, (done, due), CONFIG)
                hopper_epilogue.prefetch_strip(epilogue, tile, CUT, strip, CONFIG.consumers)
                done = due
        _load_steps(operands, item, left, right, scales, tile, (done, tile.steps), CONFIG)
        if FETCHES:
            end = CUT.fetched if number + work.stride < work.count else COUNT
            hopper_epilogue.fetch_strips(epilogue, buffers, tile, turn, CUT, 0, end)
        item, turn = item + tile.steps, turn + 1
    if CONFIG.cluster > 1:
        operands.drain(item)


@triton.jit
def _start_dots(
    slot: tl.tuple, left: Operand, right: Operand, accs: tl.tuple, CONFIG: Config
) -> tl.tuple:
    """One step of this consumer's blocks of each product. The first step has no `accs`."""
    LEFTS: tl.constexpr = len(left.descs)
    TOP: tl.constexpr = tlx.async_task_replica_id() * CONFIG.blocks
    started: tl.tuple = ()
    for product in tl.static_range(len(slot) - 1):
        a, b = slot[product % LEFTS], slot[LEFTS + product // LEFTS]
        for block in tl.static_range(TOP * ROWS, (TOP + CONFIG.blocks) * ROWS, ROWS):
            if left.k_major:
                rows = tlx.local_slice(a, (block, 0), (ROWS, CONFIG.block_k))
            else:
                rows = tlx.local_trans(tlx.local_slice(a, (0, block), (CONFIG.block_k, ROWS)))
            columns = tlx.local_trans(b) if right.k_major else b
            started += (tlx.async_dot(rows, columns, None if accs is None else accs[len(started)]),)
    return started


@triton.jit
def _step(
    operands: tlx.Pipe,
    item: tl.tensor,
    left: Operand,
    right: Operand,
    accs: tl.tuple,
    CONFIG: Config,
) -> tl.tuple:
    """A step along K. The first has no `accs`."""
    if CONFIG.promoted:
        return promotion.add_step(operands, item, accs, CONFIG)
    else:
        started = _start_dots(operands.wait(item), left, right, accs, CONFIG)
        if accs is not None:  # These stay in flight; those before are done with their slot.
            started = [tlx.async_dot_wait(len(started), acc) for acc in started]
            operands.release(item - 1)
        return started


@triton.jit
def _own_part(tile: WorkTile, CONFIG: Config) -> WorkTile:
    return shifted(tile, tlx.async_task_replica_id() * CONFIG.blocks * ROWS, 0)


@triton.jit
def _consume(
    operands: tlx.Pipe,
    left: Operand,
    right: Operand,
    epilogue: EpilogueArgs,
    buffers: hopper_epilogue.Buffers,
    work: Schedule,
    CONFIG: Config,
    CUT: Strips,
) -> None:
    """Sum and finish this CTA's tiles."""
    item, unstored = 0, 0
    tile = _own_part(part_of_tile(work, 1), CONFIG)
    held = hopper_epilogue.begin(epilogue, buffers, tile, CUT, len(left.descs + right.descs) - 1)
    for number in range(work.first, work.count, work.stride):
        accs = _step(operands, item, left, right, None, CONFIG)
        loaded = hopper_epilogue.load_small_inputs(epilogue, buffers, tile, CUT)
        following = _own_part(
            work_tile(work, tl.minimum(number + work.stride, work.count - 1)), CONFIG
        )
        stored, spacing, lag = 0, 1, 0
        if CUT.deferred and CUT.held:  # One consumer multiplies while the other finishes a strip.
            spacing = tl.minimum(tl.maximum(tile.steps // CUT.held, 1), _MAX_DEFERRAL)
            lag = spacing * tlx.async_task_replica_id() // CONFIG.consumers
        for step in range(1, tile.steps):
            accs = _step(operands, item + step, left, right, accs, CONFIG)
            if CUT.held and stored < unstored and step > stored * spacing + lag:
                hopper_epilogue.store_held(epilogue, buffers, held, tile, CUT, stored, stored + 1)
                stored += 1
        item += tile.steps
        hopper_epilogue.store_held(epilogue, buffers, held, tile, CUT, stored, unstored)
        hopper_epilogue.spread_vectors(epilogue, buffers, loaded)
        accs = [tlx.async_dot_wait(0, acc) for acc in accs]
        if not CONFIG.promoted:
            operands.release(item - 1)
        held = hopper_epilogue.finish_tile(
            epilogue, buffers, accs, loaded, tile, held.turn + 1, CUT, following
        )
        tile, unstored = following, CUT.held
    hopper_epilogue.end(epilogue, buffers, held, CUT, unstored)


@triton.jit
def _consume_part(
    operands: tlx.Pipe,
    left: Operand,
    right: Operand,
    epilogue: EpilogueArgs,
    mail: split_k.Mail,
    tile: WorkTile,
    CONFIG: Config,
    CUT: Strips,
) -> None:
    """Sum this CTA's steps of its cluster's only tile, and finish its share of that."""
    accs = _step(operands, 0, left, right, None, CONFIG)
    for step in range(1, tile.steps):
        accs = _step(operands, step, left, right, accs, CONFIG)
    accs = [tlx.async_dot_wait(0, acc) for acc in accs]
    split_k.finish_part(epilogue, mail, accs, _own_part(tile, CONFIG), CUT, CONFIG.splits)


@triton.jit(do_not_specialize=["M", "N", "K", "batches", "run", "group"])
def matmul_kernel(
    left: Operand,
    right: Operand,
    scales: tl.tuple,
    epilogue: EpilogueArgs,
    M: tl.int32,
    N: tl.int32,
    K: tl.int32,
    batches: tl.tensor,
    run: tl.tensor,
    groups: Groups,
    group: tl.int32,
    CONFIG: Config,
    CUT: Strips,
    STAGES: tl.constexpr,
    REGISTERS: tl.constexpr,
) -> None:
    """The epilogue of `left` [M, K] times `right` [K, N], one of which may be a pair.

    `scales` are none, or the block scales of both. `batches`, `run` and `groups` are those of the
    `Schedule`.
    """
    CONSUMERS: tl.constexpr = CONFIG.consumers
    SHARED: tl.constexpr = (False,) * len(left.descs) + (CONFIG.cluster > 1,) * len(right.descs)
    BLOCK: tl.constexpr = (CONSUMERS * CONFIG.blocks * ROWS, CONFIG.width)
    descs = left.descs + right.descs
    for number in tl.static_range(len(descs)):
        tlx.prefetch(descs[number], tensormap=True)
    tiles, steps = tile_scheduler(M, N, BLOCK, group, CONFIG.cluster), tl.cdiv(K, CONFIG.block_k)
    if len(scales):
        operands = promotion.pipe(STAGES, descs, CONSUMERS, SHARED, CONFIG)
    else:  # Made here, its barriers have their names in `tlx profile`.
        operands = tlx.pipe(STAGES, *descs, consumers=CONSUMERS, multicast=SHARED)
    if CONFIG.splits > 1:
        buffers = [
            split_k.alloc_mail(CUT, len(descs) - 1, CONFIG.splits)
            for _ in tl.static_range(CONSUMERS)
        ]
    else:
        buffers = [hopper_epilogue.alloc_buffers(epilogue, CUT) for _ in tl.static_range(CONSUMERS)]
    tlx.gdc_launch_dependents()
    tlx.gdc_wait()
    work = schedule(tiles, M, N, steps, batches, run, groups)
    if CONFIG.splits > 1:
        part = part_of_tile(work, CONFIG.splits)

    with tlx.async_tasks():
        with tlx.async_task("default"):
            if CONFIG.splits > 1:
                _load_steps(operands, 0, left, right, scales, part, (0, part.steps), CONFIG)
            else:
                _produce(
                    operands, left, right, scales, epilogue, buffers, work, CONFIG, CUT, STAGES
                )

        with tlx.async_task(num_warps=4, num_regs=REGISTERS, replicate=CONSUMERS):
            own = buffers[tlx.async_task_replica_id()]
            promotion.pass_turn(CONFIG, 1)
            if CONFIG.splits > 1:
                _consume_part(operands, left, right, epilogue, own, part, CONFIG, CUT)
            else:
                _consume(operands, left, right, epilogue, own, work, CONFIG, CUT)
            promotion.await_turn(CONFIG, 0)


def launch(
    plan: Plan,
    config: Config,
    a: TensorSpec,
    bs: Sequence[TensorSpec],
    fusion: Fusion,
    batches: Any,
    run: Any = None,
    groups: Groups | None = None,
    scales: tuple[promotion.Scales, ...] = (),
    top: int = 0,
) -> None:
    """Add the kernel's launch. `batches`, `run` and `groups` are those of the `Schedule`.

    The product leaves out the `top` rows of A, which must not be swapped.
    """
    (m, k), n = a.shape[-2:], bs[0].shape[-1]
    sides: list[Any] = [([a], False, m), (bs, True, n)]
    (lefts, left_is_b, m), (rights, right_is_b, n) = sides[::-1] if config.swapped else sides
    left = plan_operand(plan, lefts, left_is_b, config.rows, config.block_k)
    right = plan_operand(plan, rights, right_is_b, config.width, config.block_k, config.cluster)
    if top:
        left, m = left._replace(start=top), m - top
    needs = footprint(plan.target.shared_bytes, len(bs), a.dtype.itemsize, fusion, bool(scales))
    stages, cut = share_memory(config, needs)
    if cut.deferred:
        cut = cut._replace(dtype=tl.float16 if a.dtype == torch.float16 else tl.bfloat16)
    tiles = config.tiles(m, n) * (1 if batches is None else batches)
    if config.splits > 1:
        grid, epilogue = (tiles * config.splits,), fusion.by_pointers()
    else:  # Of groups, only the GPU knows the tiles.
        grid = (persistent_grid if groups else balanced_grid)(tiles, plan.sms, config.cluster)
        epilogue = hopper_epilogue.kernel_argument(fusion, cut)
    if groups:
        left, right, epilogue = cut_into(groups, left, right, epilogue)
    ctas = config.cluster * config.splits
    group = 1 if not groups and config.walks_across(n) else config.group(plan.sms)
    plan.launch(
        matmul_kernel,
        grid,
        *(left, right, scales[::-1] if config.swapped else scales, epilogue),
        *(m, n, k, batches, run, groups, group),
        Config._make(map(tl.constexpr, config)),
        Strips._make(map(tl.constexpr, cut)),
        stages,
        # A lone consumer has all the registers it can use, and setmaxnreg would delay its start.
        config.registers if config.consumers > 1 or config.promoted else None,
        ctas_per_cga=(ctas, 1, 1) if ctas > 1 else None,
        launch_pdl=True,
    )


def plan_matmul(plan: Plan, a: TensorSpec, bs: Sequence[TensorSpec], fusion: Fusion) -> None:
    """Launch `fusion` of `a` times each of `bs`. All are matrices or all batches; none is empty."""
    (m, k), n = a.shape[-2:], bs[0].shape[-1]
    batches = a.shape[0] if len(a.shape) == 3 else None
    straddles = straddles_lines(a) or straddles_lines(bs[0])
    problem = Problem(m, n, k, 1 if batches is None else batches, plan.sms, straddles)
    needs = footprint(plan.target.shared_bytes, len(bs), a.dtype.itemsize, fusion)
    k_major = not is_transposed(a), is_transposed(bs[0])
    if tail := choose_tail(problem, k_major, needs):
        config, top, parts = tail
        launch(plan, config, a.view((*a.shape[:-2], top, k), a.strides), bs, fusion, batches)
    else:
        (config, parts), top = choose_config(problem, k_major, needs), 0
    if parts == 1:
        return launch(plan, config, a, bs, fusion, batches)
    steps = -(-k // config.block_k)
    run = -(-steps // parts)
    sums = split_k.plan_parts(plan, -(-steps // run), m - top, n, len(bs))
    launch(plan, config, a, bs, sums, sums.results[0].shape[0], run, top=top)
    split_k.plan_sum(plan, sums, fusion, n)
