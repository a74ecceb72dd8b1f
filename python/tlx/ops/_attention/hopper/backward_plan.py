"""The plan of the backward pass on Hopper. Tensors are checked and not empty; results are dense."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
import triton.language as tl

from tlx.ops._attention.hopper import statistics, sums
from tlx.ops._attention.hopper.backward import Tiles, attention_backward
from tlx.ops._attention.hopper.backward_config import (
    choose_sharing,
    choose_tiles,
    padded_width,
    strip_width,
    tiles_for_dv,
)
from tlx.ops._attention.hopper.dq import CONSUMERS
from tlx.ops._attention.hopper.key_queue import KEYS
from tlx.ops._attention.hopper.tiling import Tiling, list_tiles, number_tiles, queue_work, tiles_of
from tlx.ops._attention.options import Options
from tlx.ops._attention.params import Strided
from tlx.ops._runtime.plan import Plan, TensorSpec
from tlx.ops._runtime.registers import probes_take_registers
from tlx.ops._runtime.tiles import ROWS

_ROWS: int = ROWS.value
_KEYS: int = KEYS.value
_SIDE: int = sums.SIDE.value
_UNTRACKED = sums.Progress(), 1, 0, 0


class _Sums(NamedTuple):
    """A gradient's fp32 sums, with `planes` copies of each of its tiles of shape `tile`."""

    buffer: TensorSpec
    result: TensorSpec
    tiling: Tiling
    tile: tuple[int, int]
    planes: int

    @property
    def tiles(self) -> int:
        """Of all heads."""
        return self.result.shape[0] * self.tiling.heads * self.tiling.tiles


def _allocate_sums(
    plan: Plan, result: TensorSpec, offsets: Any, block: int, rows: int, planes: int = 0
) -> _Sums:
    """TMA adds to them by `rows` of `SIDE`. Given `planes`, they start as zeros."""
    tiling, tile = number_tiles(plan, offsets, block, result), (block, padded_width(result))
    blocks = max(planes, 1) * (block * tile[1] // (rows * _SIDE))
    shape = result.shape[0] * tiling.heads * tiling.tiles * blocks, rows, _SIDE
    buffer = plan.buffer(shape, torch.float32, zeroed=planes > 0)
    return _Sums(buffer, result, tiling, tile, max(planes, 1))


def _strided(*tensors: Any) -> tuple[Any, ...]:
    return tuple([Strided(each, *each.strides[:3]) for each in tensors])


def _finish(plan: Plan, summed: _Sums, scale: float, progress: Any = _UNTRACKED) -> None:
    # Left to itself, ptxas would spill rather than give the probes registers.
    limit = {"maxnreg": 128} if probes_take_registers() else {}
    plan.launch(
        sums.finish,
        (summed.tiles,),
        *(summed.buffer, *_strided(summed.result), *summed.tiling, summed.planes, scale, *progress),
        TILE=summed.tile,
        DIM=int(summed.result.shape[3]),
        TRANSPOSED=summed.tile[0] % _ROWS != 0,
        num_warps=8,
        launch_pdl=True,
        **limit,
    )


def plan_backward(plan: Plan, *arguments: Any) -> None:
    """Fills dq, dk and dv. If `deterministic`, all additions have a fixed order."""
    q, k, v, out, out_grad = map(plan.for_tma, arguments[:5])
    lse, lse_grad, dq, dk, dv, deterministic, *rest = arguments[5:]
    options = Options.unpack(rest)
    tiles = choose_tiles(plan, q, v, options)
    block_m, width, v_width = tiles.block_m, padded_width(k), padded_width(v)
    splits, section, tail, spare = choose_sharing(plan, q, k, options, block_m, deterministic)
    kv_heads, group = k.shape[0] * k.shape[1], q.shape[1] // k.shape[1]
    if not deterministic:  # A tile would wait for the turn of one that skips the block.
        options = options.with_block_lists(plan, q, k, (block_m, _KEYS), of_keys=True)
    common = {**options.keywords(q, k), "scale": options.scale}

    lengths = q.shape[2], k.shape[2]
    queue = queue_work(plan, options, (1, _KEYS), lengths, dk, dv, of_keys=True, splits=splits)
    order = None
    if options.cu_seqlens_q is not None:
        order = list_tiles(plan, options, q.shape[1], block_m, lengths, launch_pdl=True)
    dq_sums = _allocate_sums(plan, dq, options.cu_seqlens_q, block_m, _SIDE)
    strip = strip_width(tiles, width, v_width)
    planes = splits if deterministic else 1
    if splits == 1:
        split_sums, (dk_desc, dv_desc) = [], (tiles_of(t, options, _ROWS, strip) for t in (dk, dv))
    else:
        offsets = options.cu_seqlens_k
        split_sums = [_allocate_sums(plan, t, offsets, _KEYS, strip, planes) for t in (dk, dv)]
        dk_desc, dv_desc = (each.buffer.tiles(strip, _SIDE) for each in split_sums)

    stats = plan.buffer((dq_sums.tiles, statistics.stats_size.fn(block_m)), torch.float32)
    counter = plan.buffer((1,), torch.int32)
    turns = plan.buffer((dq_sums.tiles, CONSUMERS.value), torch.int32) if deterministic else None
    states, summed = (plan.buffer((dq_sums.tiles,), torch.int32) for _ in range(2))
    plan.launch(
        statistics.prepare,
        (dq_sums.tiles,),
        *_strided(q, k, out, out_grad),
        *(states, turns, summed, counter),
        *(plan.contiguous(lse), plan.contiguous(lse_grad), stats),
        *(dq_sums.tiling.owners, options.cu_seqlens_q, options.cu_seqlens_k, q.shape[1]),
        # Its blocks of queries may be taller than a tile, and so pass the end.
        **common | {"hooks": common["hooks"]._replace(granule=None)},
        tiles=dq_sums.tiling.tiles,
        QUERIES=block_m,
        DIMS=(int(k.shape[3]), int(v.shape[3])),
        num_warps=8,
    )

    def launch(tiles: Tiles, dk_desc: Any, dv_desc: Any) -> None:
        plan.launch(
            attention_backward,
            (min(queue["grid"][0], plan.sms - spare),),
            tiles_of(q, options, block_m, width),
            tiles_of(k, options, _KEYS, width),
            dk_desc and tiles_of(v, options, _KEYS, v_width),
            tiles_of(out_grad, options, block_m, v_width),
            *(stats, dk_desc and dq_sums.buffer.tiles(_SIDE, _SIDE), dk_desc, dv_desc, planes),
            *(dq_sums.buffer, states, turns, summed, counter, queue["work"]),
            *(kv_heads * splits, k.shape[1], queue["tiles"], section, tail),
            *(splits if splits > 1 else None, dq_sums.tiling.tiles),
            **common,
            CONFIG=Tiles._make(map(tl.constexpr, tiles)),
            launch_pdl=True,
        )

    if not tiles.with_dv:
        launch(tiles_for_dv(tiles), None, dv_desc)
    launch(tiles, dk_desc, dv_desc if tiles.with_dv else None)
    progress = sums.Progress(states, summed, queue["work"], order)
    counts = splits * CONSUMERS.value, queue["tiles"] * (1 if order is None else kv_heads * splits)
    _finish(plan, dq_sums, options.scale, (progress, group, *counts))
    for each in split_sums:
        _finish(plan, each, 1.0)
