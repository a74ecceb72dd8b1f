"""The plan of the backward pass on Hopper. Tensors are checked and not empty; results are dense."""

from __future__ import annotations

import math
from typing import Any

import torch

from tlx.ops._attention.hopper import backward, statistics
from tlx.ops._attention.hopper.statistics import STATS
from tlx.ops._attention.hopper.tiling import schedule, tiles_of
from tlx.ops._attention.options import Options
from tlx.ops._attention.params import Strided
from tlx.ops._runtime.plan import Plan
from tlx.ops._runtime.tiles import ROWS

_ROWS: int = ROWS.value
_FINISH_BLOCK = 2048


def plan_backward(plan: Plan, *arguments: Any) -> None:
    """Fills dq, dk and dv. If `deterministic`, the additions to dq have a fixed order."""
    q, k, v, out, out_grad = map(plan.for_tma, arguments[:5])
    lse, lse_grad, dq, dk, dv, deterministic, *rest = arguments[5:]
    options, (batch, heads, _, head_dim), keys = Options.unpack(rest), q.shape, backward.KEYS.value
    block_m = 2 * _ROWS * _ROWS // head_dim  # Each consumer's part of dQ is then square.
    dq_sums = plan.buffer(dq.shape, torch.float32, dq.strides)
    over_q = schedule(plan, options, options.cu_seqlens_q, block_m, dq_sums)
    over_k = schedule(plan, options, options.cu_seqlens_k, keys, dk, dv)
    q_count, k_count = (each.batch_heads * each.tiles for each in (over_q, over_k))
    stats = plan.buffer((batch, heads, STATS.value, over_q.tiles * block_m), torch.float32)
    if not deterministic:  # A tile would wait for the turn of one that skips the block.
        options = options.with_block_lists(plan, q, k, (block_m, keys), of_keys=True)
    common = {**options.keywords(q, k), "scale": options.scale}
    plan.launch(
        statistics.prepare,
        (q_count,),
        *(Strided(t, *t.strides[:3]) for t in (q, k, out, out_grad, dq_sums)),
        *(plan.contiguous(lse), plan.contiguous(lse_grad), stats),
        *(over_q.owners, options.cu_seqlens_q, options.cu_seqlens_k, heads),
        **common,
        tiles=over_q.tiles,
        BLOCK=block_m,
        HEAD_DIM=head_dim,
        num_warps=8,
    )
    plan.launch(
        backward.attention_backward,
        (k_count if deterministic else min(k_count, plan.sms),),
        tiles_of(q, options, block_m, head_dim),
        *(tiles_of(each, options, keys, head_dim) for each in (k, v)),
        tiles_of(out_grad, options, block_m, head_dim),
        stats.tiles(stats.shape[2], block_m),
        tiles_of(dq_sums, options, _ROWS, _ROWS),
        *(tiles_of(each, options, _ROWS, head_dim) for each in (dk, dv)),
        *over_k[:-1],
        **common,
        turns=plan.buffer((1 + q_count,), torch.int32, zeroed=True) if deterministic else None,
        q_tiles=over_q.tiles,
    )
    count = math.prod(dq.shape)
    grid = (-(-count // _FINISH_BLOCK),)
    plan.launch(statistics.finish, grid, dq_sums, dq, count, options.scale, BLOCK=_FINISH_BLOCK)
