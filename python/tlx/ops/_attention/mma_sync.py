"""Attention's forward pass on sm120 and sm121: one CTA for each tile of queries.

One warp streams K and V by TMA. The others keep their queries in registers, each its own rows, so
they never wait for each other, and one's softmax runs beside another's products.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention import features, masks
from tlx.ops._attention.options import Options
from tlx.ops._attention.params import Hooks, Params
from tlx.ops._attention.portable import blocks, forward
from tlx.ops._attention.portable import plans as portable
from tlx.ops._attention.portable.blocks import SIZES, Packing, Rows
from tlx.ops._runtime.plan import Plan, TensorSpec
from tlx.ops._runtime.tiles import LOG2_E


@triton.jit(do_not_specialize=SIZES)
def mma_sync_attention(
    q: Rows,
    k_desc: tl.tensor_descriptor,
    v_desc: tl.tensor_descriptor,
    out: Rows,
    lse: tl.tensor,
    heads: tl.int32,
    tiles: tl.int32,
    group: tl.int32,
    seqlen_q: tl.int32,
    seqlen_k: tl.int32,
    left: tl.tensor,
    right: tl.tensor,
    hooks: Hooks,
    scale: tl.float32,
    BLOCK_M: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """`scale` includes log2(e). `lse` may be None."""
    BLOCK_N: tl.constexpr = k_desc.block_shape[2]
    params = Params(group, seqlen_q, seqlen_k, left, right, hooks)
    tile = blocks.own_tile(params, Packing(None, None, None), heads, tiles, BLOCK_M)
    first, last = masks.key_blocks(params, tile, BLOCK_M, BLOCK_N)
    ring = tlx.pipe(STAGES, k_desc)  # K and V take turns in its slots.
    with tlx.async_tasks():
        with tlx.async_task(num_warps=1, num_regs=24):
            for step in range(last + 1 - first):
                at = (tile.batch, tile.head // group, (first + step) * BLOCK_N, 0)
                ring.load(2 * step, (k_desc, at))
                ring.load(2 * step + 1, (v_desc, at))
        with tlx.async_task("default"):
            queries = blocks.load(q, (tile.batch, tile.head), tile.q, tile.start, BLOCK_M)
            acc, row_max, row_sum = forward.first_state(BLOCK_M, v_desc.block_shape[3])
            for step in range(last + 1 - first):
                k_start = (first + step) * BLOCK_N
                site = features.Site(params, tile, tile.head, tile.start, k_start, scale)
                products = tlx.async_dot(queries, tlx.local_trans(ring.wait(2 * step)))
                ring.release(2 * step)
                state = (acc, row_max, row_sum)
                p, acc, row_max, row_sum = forward.softmax_step(products, state, site)
                acc = tlx.async_dot(p.to(queries.dtype), ring.wait(2 * step + 1), acc)
                ring.release(2 * step + 1)
            forward.store_results(out, lse, (acc, row_max, row_sum), params, heads, tile, scale)


class Config(NamedTuple):
    """The kernel's compile-time choices."""

    block_m: int
    block_n: int
    stages: int
    warps: int


# By head dim. Each ring takes 64 KB, which leaves 32 KB for Q's way to its operand layout.
_CONFIGS = {64: Config(128, 128, 4, 8), 128: Config(128, 64, 4, 8)}


def plan_forward(
    plan: Plan, q: TensorSpec, k: TensorSpec, v: TensorSpec, out: TensorSpec, lse: Any, *rest: Any
) -> None:
    """Fills `out`, and `lse` unless it is None. `rest` are the `Options`."""
    options, (batch, heads, seqlen_q, head_dim) = Options.unpack(rest), q.shape
    loads = options.attn_mask is not None or options.mods  # Their loads need more registers.
    if loads or portable.is_needed(q, v, options, tuple(_CONFIGS)):
        return portable.plan_forward(plan, q, k, v, out, lse, *rest)
    config, (q, k, v) = _CONFIGS[int(head_dim)], map(plan.for_tma, (q, k, v))
    tiles = -(-seqlen_q // config.block_m)
    plan.launch(
        mma_sync_attention,
        (batch * heads * tiles,),
        portable.rows_of(q),
        *(each.tiles(config.block_n, head_dim) for each in (k, v)),
        *(portable.rows_of(out), lse, heads, tiles),
        **options.keywords(q, k),
        scale=options.scale * LOG2_E.value,
        BLOCK_M=config.block_m,
        STAGES=config.stages,
        num_warps=config.warps,
    )
