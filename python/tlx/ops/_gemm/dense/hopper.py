"""The persistent GEMM kernel on Hopper. `hopper_configs` says what its variants are for.

A producer streams tiles of both operands through one pipe, to consumers that each sum some blocks
of 64 rows. The kernel multiplies a left operand by a right one: those are A and B, or, where they
are swapped, the transposes of B and A.
"""

from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._gemm import hopper_epilogue, promotion, split_k
from tlx.ops._gemm.dense.hopper_configs import Config, choose_config, share_memory
from tlx.ops._gemm.dense.operands import Operand, offsets, plan_operand
from tlx.ops._gemm.epilogue import EpilogueArgs, Fusion, evaluate, store_by_pointers
from tlx.ops._gemm.groups import cut_into
from tlx.ops._gemm.hopper_epilogue import Strips
from tlx.ops._gemm.tile_scheduler import (
    Groups,
    Schedule,
    WorkTile,
    persistent_grid,
    schedule,
    shifted,
    tile_scheduler,
    work_tile,
)
from tlx.ops._runtime.plan import Plan, TensorSpec
from tlx.ops._runtime.tiles import ROWS

_PREFETCH_STEPS = tl.constexpr(6)  # Before a tile's end: some 2 µs, which is memory's latency.


@triton.jit
def _load_tile(
    operands: tlx.Pipe,
    item: tl.tensor,
    left: Operand,
    right: Operand,
    scales: tl.tuple,
    tile: WorkTile,
    CONFIG: Config,
) -> None:
    firsts = promotion.locate_scales(scales, tile, operands.buffers(0), CONFIG)
    for step in range(tile.steps):
        k = (tile.first_step + step) * CONFIG.block_k
        lefts = [(desc, offsets(desc, tile, tile.row, k, left.k_major)) for desc in left.descs]
        rights = [
            (desc, offsets(desc, tile, tile.column, k, right.k_major)) for desc in right.descs
        ]
        factors = promotion.scales_at(scales, firsts, tile.first_step + step)
        operands.load(item + step, *lefts, *rights, *factors, eviction_policy=CONFIG.eviction)


@triton.jit
def _start_dots(
    slot: tl.tuple, left: Operand, right: Operand, accs: tl.tuple, CONFIG: Config
) -> tl.tuple:
    """One step of this consumer's blocks of each product. The first step has no `accs`."""
    LEFTS: tl.constexpr = len(left.descs)
    TOP: tl.constexpr = 0 if CONFIG.pingpong else tlx.async_task_replica_id() * CONFIG.blocks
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
    BLOCKS: tl.constexpr = 0 if CONFIG.pingpong else tlx.async_task_replica_id() * CONFIG.blocks
    return shifted(tile, BLOCKS * ROWS, 0)


@triton.jit
def _consume(
    operands: tlx.Pipe,
    left: Operand,
    right: Operand,
    epilogue: EpilogueArgs,
    buffers: hopper_epilogue.Buffers,
    turns: tlx.mbarrier,
    work: Schedule,
    CONFIG: Config,
    CUT: Strips,
) -> None:
    """Sum and finish this CTA's tiles; in ping-pong, every second one."""
    me: tl.constexpr = tlx.async_task_replica_id()
    first, stride = work.first, work.stride
    if CONFIG.pingpong:
        first, stride = first + me * stride, 2 * stride
    item, turn, unstored = 0, 0, 0
    tile = _own_part(work_tile(work, tl.minimum(first, work.count - 1)), CONFIG)
    held, previous = hopper_epilogue.nothing_held(buffers, CUT), tile
    for number in range(first, work.count, stride):
        if CONFIG.pingpong:
            if number != work.first:
                item += work_tile(work, number - work.stride).steps
            tlx.barrier_wait(turns[me], (turn + 1 - me) % 2)
        accs = _step(operands, item, left, right, None, CONFIG)
        loaded = hopper_epilogue.fetch_inputs(epilogue, buffers, tile, turn, CUT)
        following = _own_part(work_tile(work, tl.minimum(number + stride, work.count - 1)), CONFIG)
        for step in range(1, tile.steps):
            accs = _step(operands, item + step, left, right, accs, CONFIG)
            if CUT.held and step <= unstored:
                hopper_epilogue.store_held(epilogue, buffers, held, previous, CUT, step - 1, step)
            if step == tl.maximum(tile.steps - _PREFETCH_STEPS, 1):
                hopper_epilogue.prefetch_inputs(epilogue, tile, CUT)
        item += tile.steps
        if CONFIG.pingpong:
            tlx.barrier_arrive(turns[1 - me])
        hopper_epilogue.store_held(epilogue, buffers, held, previous, CUT, tile.steps - 1, unstored)
        hopper_epilogue.spread_vectors(epilogue, buffers, loaded)
        accs = [tlx.async_dot_wait(0, acc) for acc in accs]
        if not CONFIG.promoted:
            operands.release(item - 1)
        held = hopper_epilogue.finish_tile(epilogue, buffers, accs, loaded, tile, turn, CUT)
        previous, tile, turn, unstored = tile, following, turn + 1, CUT.held
    hopper_epilogue.store_held(epilogue, buffers, held, previous, CUT, 0, unstored)
    tlx.async_descriptor_store_wait(0, read_only=True)


@triton.jit
def _part_of_tile(work: Schedule, SPLITS: tl.constexpr) -> WorkTile:
    """This CTA's steps of its cluster's only tile."""
    tile, rank = work_tile(work, tl.program_id(0) // SPLITS), tlx.cluster_cta_rank()
    begin, end = tile.steps * rank // SPLITS, tile.steps * (rank + 1) // SPLITS
    return WorkTile(tile.batch, tile.row, tile.column, tile.rows, tile.columns, begin, end - begin)


@triton.jit
def _consume_part(
    operands: tlx.Pipe,
    left: Operand,
    right: Operand,
    epilogue: EpilogueArgs,
    inbox: split_k.Inbox,
    tile: WorkTile,
    CONFIG: Config,
    CUT: Strips,
) -> None:
    """Sum this CTA's part of a tile, and finish its share of the strips."""
    accs = _step(operands, 0, left, right, None, CONFIG)
    for step in range(1, tile.steps):
        accs = _step(operands, step, left, right, accs, CONFIG)
    strips = hopper_epilogue.cut([tlx.async_dot_wait(0, acc) for acc in accs], CUT)
    split_k.exchange(inbox, strips, CONFIG.splits)
    for strip in tl.static_range(len(strips)):
        if tlx.cluster_cta_rank() == strip % CONFIG.splits:
            at = hopper_epilogue.strip_at(_own_part(tile, CONFIG), CUT, strip)
            products = split_k.total(inbox, strips[strip], strip, CONFIG.splits)
            store_by_pointers(epilogue, evaluate(epilogue, products, at), at)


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
) -> None:
    """The epilogue of `left` [M, K] times `right` [K, N], one of which may be a pair.

    `scales` are none, or the block scales of both. `batches`, `run` and `groups` are those of the
    `Schedule`.
    """
    CONSUMERS: tl.constexpr = CONFIG.consumers
    TILE_CONSUMERS: tl.constexpr = 1 if CONFIG.pingpong else CONSUMERS
    SHARED: tl.constexpr = (False,) * len(left.descs) + (CONFIG.cluster > 1,) * len(right.descs)
    descs = left.descs + right.descs
    for number in tl.static_range(len(descs)):
        tlx.prefetch(descs[number], tensormap=True)
    operands = promotion.pipe(STAGES, descs, len(scales), TILE_CONSUMERS, SHARED, CONFIG)
    turns = tlx.alloc_barriers(2) if CONFIG.pingpong else None
    if CONFIG.splits > 1:
        STRIP: tl.constexpr = (CUT.width, ROWS) if CUT.swapped else (ROWS, CUT.width)
        buffers = [
            split_k.alloc_inbox(STRIP, CUT.blocks * CUT.across, len(descs) - 1, CONFIG.splits)
            for _ in tl.static_range(CONSUMERS)
        ]
    else:
        buffers = [hopper_epilogue.alloc_buffers(epilogue, CUT) for _ in tl.static_range(CONSUMERS)]
    BLOCK: tl.constexpr = (TILE_CONSUMERS * CONFIG.blocks * ROWS, CONFIG.width)
    tiles = tile_scheduler(M, N, BLOCK, group, CONFIG.cluster)
    if CONFIG.splits > 1:
        tlx.fence_mbarrier_init_cluster()
        tlx.cluster_barrier()
    tlx.gdc_launch_dependents()
    tlx.gdc_wait()
    work = schedule(tiles, M, N, tl.cdiv(K, CONFIG.block_k), batches, run, groups)

    with tlx.async_tasks():
        with tlx.async_task("default"):
            if CONFIG.splits > 1:
                _load_tile(
                    operands, 0, left, right, scales, _part_of_tile(work, CONFIG.splits), CONFIG
                )
            else:
                item = 0
                for number in range(work.first, work.count, work.stride):
                    tile = work_tile(work, number)
                    _load_tile(operands, item, left, right, scales, tile, CONFIG)
                    item += tile.steps
                if CONFIG.cluster > 1:
                    operands.drain(item)

        with tlx.async_task(
            num_warps=4, num_regs=232 if CONSUMERS < 3 else 160, replicate=CONSUMERS
        ):
            own = buffers[tlx.async_task_replica_id()]
            promotion.pass_turn(CONFIG, 1)
            if CONFIG.splits > 1:
                part = _part_of_tile(work, CONFIG.splits)
                _consume_part(operands, left, right, epilogue, own, part, CONFIG, CUT)
            else:
                for output in tl.static_range(len(epilogue.outputs)):
                    tlx.prefetch(epilogue.outputs[output].target, tensormap=True)
                _consume(operands, left, right, epilogue, own, turns, work, CONFIG, CUT)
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
) -> None:
    """Add the kernel's launch. `batches`, `run` and `groups` are those of the `Schedule`."""
    (m, k), n = a.shape[-2:], bs[0].shape[-1]
    sides: list[Any] = [([a], False, m), (bs, True, n)]
    (lefts, left_is_b, m), (rights, right_is_b, n) = sides[::-1] if config.swapped else sides
    left = plan_operand(plan, lefts, left_is_b, config.rows, config.block_k)
    right = plan_operand(plan, rights, right_is_b, config.width, config.block_k, config.cluster)
    stages, cut = share_memory(
        config, len(bs), a.dtype.itemsize, fusion, plan.target.shared_bytes, bool(scales)
    )
    tiles = config.tiles(m, n) * (1 if batches is None else batches)
    if config.splits > 1:
        grid, epilogue = (tiles * config.splits,), fusion.by_pointers()
    else:
        grid = persistent_grid(tiles, plan.sms, config.cluster)
        epilogue = hopper_epilogue.kernel_argument(fusion, cut)
    if groups:
        left, right, epilogue = cut_into(groups, left, right, epilogue)
    ctas = config.cluster * config.splits
    plan.launch(
        matmul_kernel,
        grid,
        *(
            left,
            right,
            scales[::-1] if config.swapped else scales,
            epilogue,
            m,
            n,
            k,
            batches,
            run,
            groups,
            config.group,
        ),
        *(record._make(map(tl.constexpr, record)) for record in (config, cut)),
        stages,
        ctas_per_cga=(ctas, 1, 1) if ctas > 1 else None,
        launch_pdl=True,
    )


def plan_matmul(plan: Plan, a: TensorSpec, bs: Sequence[TensorSpec], fusion: Fusion) -> None:
    """Launch `fusion` of `a` times each of `bs`. All are matrices or all batches; none is empty."""
    (m, k), n = a.shape[-2:], bs[0].shape[-1]
    batches = a.shape[0] if len(a.shape) == 3 else None
    config, parts = choose_config(plan, a, bs, fusion)
    if parts == 1:
        return launch(plan, config, a, bs, fusion, batches)
    steps = -(-k // config.block_k)
    run = -(-steps // parts)
    sums = split_k.plan_parts(plan, -(-steps // run), m, n, len(bs))
    launch(plan, config, a, bs, sums, sums.results[0].shape[0], run)
    split_k.plan_sum(plan, sums, fusion, n)
