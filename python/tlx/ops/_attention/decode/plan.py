"""The plan of decoding on Hopper. Tensors are checked, and only new rows may be empty."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch

from tlx.ops._attention.decode import config
from tlx.ops._attention.decode.hopper import attention_decode
from tlx.ops._attention.decode.merge import merge_parts
from tlx.ops._attention.decode.results import STATS
from tlx.ops._attention.hopper.forward_plan import plan_forward
from tlx.ops._attention.options import Options
from tlx.ops._attention.params import Strided
from tlx.ops._runtime.checks import check_counts
from tlx.ops._runtime.plan import Plan, TensorSpec
from tlx.ops._runtime.static import static
from tlx.ops._runtime.tiles import LOG2_E, STREAMED_BYTES

_MAX_QUERIES = 16  # Of a call of `attention` that decodes.
_SHORT = 128  # Keys. Several queries on so few are short sequences, which the forward kernel suits.
_MIN_BOX = 8  # Rows of one TMA copy: a swizzle spans so many.


class Cache(NamedTuple):
    """What decoding has beside attention's arguments."""

    k_new: Any = None
    v_new: Any = None
    lengths: Any = None
    starts: Any = None
    table: Any = None
    may_split: bool = True


def _strided(spec: TensorSpec | None) -> Strided | None:
    return None if spec is None else Strided(spec, *spec.strides[:3])


def _reach(options: Options, seqlen_q: int, capacity: int) -> int:
    """The most keys that a sequence's queries see."""
    beyond = options.left if options.bottom_right else options.right
    return capacity if beyond is None else min(capacity, beyond + seqlen_q)


def plan_attention(
    plan: Plan, q: TensorSpec, k: TensorSpec, v: TensorSpec, out: TensorSpec, lse: Any, *rest: Any
) -> None:
    """`plan_forward`, or decoding where there are few queries and it has the call's features."""
    options = Options.unpack(rest)
    lacking = options.dropout_p, options.activation, options.block_mask
    suits = q.dtype.itemsize == 2 and all(each is None for each in lacking)
    if suits and (q.shape[2] == 1 or (q.shape[2] <= _MAX_QUERIES and k.shape[2] > _SHORT)):
        plan_decode(plan, q, k, v, out, lse, options, Cache())
    else:
        plan_forward(plan, q, k, v, out, lse, *rest)


def plan_cached(
    plan: Plan, q: TensorSpec, k: TensorSpec, v: TensorSpec, out: TensorSpec, lse: Any, *rest: Any
) -> None:
    """Fills `out`, and `lse` unless it is None. `rest` are a `Cache` and then the `Options`."""
    count = len(Cache._fields)
    plan_decode(plan, q, k, v, out, lse, Options.unpack(rest[count:]), Cache(*rest[:count]))


def plan_decode(
    plan: Plan,
    q: TensorSpec,
    k: TensorSpec,
    v: TensorSpec,
    out: TensorSpec,
    lse: Any,
    options: Options,
    cache: Cache,
) -> None:
    """As `plan_cached`, on its arguments unpacked."""
    if cache.k_new and not cache.k_new.shape[2]:
        cache = cache._replace(k_new=None, v_new=None)
    if cache.k_new and not (k.suits_tma() and v.suits_tma()):
        raise ValueError(
            f"tlx.ops.attention_decode: the caches have strides {k.strides} and {v.strides}; to "
            "take new rows, theirs must be contiguous, distinct, and start at multiples of 16 bytes"
        )
    q, k, v, k_new, v_new = (each and plan.for_tma(each) for each in (q, k, v, *cache[:2]))
    (batch, heads, seqlen_q, head_dim), (pages, kv_heads, page_size, value_dim) = q.shape, v.shape
    table = cache.table
    if table and table.stride(1) != 1:
        table = plan.contiguous(table)
    entries = table.shape[1] if table else 1
    capacity, rows = entries * page_size, heads // kv_heads * seqlen_q

    offsets = plan.contiguous(options.cu_seqlens_q)
    if offsets:
        batch = offsets.shape[0] - 1
        q, out = (each.view(each.shape, (0, *each.strides[1:])) for each in (q, out))
        # A guess at the longest sequence, on which only the speed depends.
        longest = seqlen_q // batch if seqlen_q % batch == 0 else max(seqlen_q - batch + 1, 1)
        rows = heads // kv_heads * longest if cache.may_split else config.MAX_ROWS

    tiling = config.choose_config(head_dim, value_dim, rows, k.dtype.itemsize == 1)
    block_n, block_m = tiling.block_n, tiling.consumers * tiling.rows
    row_tiles, tile_rows = -(-rows // block_m), min(rows, block_m)
    if offsets:
        row_tiles, tile_rows = 1, block_m
    tiles = kv_heads * row_tiles
    count = (batch + (heads // kv_heads * seqlen_q // block_m if offsets else 0)) * tiles
    check_counts("attention_decode", blocks_of_keys=count * -(-capacity // block_n))
    size = _reach(options, seqlen_q, capacity) * (head_dim + value_dim) * k.dtype.itemsize
    if cache.may_split and offsets:
        split = config.whole_tiles(tiles, plan.sms)._replace(second_kernel=True)
    elif cache.may_split:
        split = config.choose_split(tiling, batch, tiles, size, bool(cache.lengths), plan.sms)
    else:
        split = config.whole_tiles(tiles, plan.sms)
    grid, rounds, parts = (split.team, split.teams), tiles // split.team, None
    if split.second_kernel:
        shape = 2 * split.team * split.teams, tile_rows, value_dim + STATS.value
        parts = plan.buffer(shape, torch.float32)

    common = dict(
        options.keywords(q, k),
        seqlen_k=capacity,
        out=_strided(out),
        lse=lse,
        parts=parts,
        cached=plan.contiguous(cache.lengths),
        starts=plan.contiguous(cache.starts),
        appended=k_new and k_new.shape[2],
        batch=batch,
        cu_seqlens_q=offsets,
        heads=0 if offsets else heads,
        rounds=rounds,
        row_tiles=row_tiles,
        tile_rows=tile_rows,
        scale=options.scale * LOG2_E.value,
        VALUE_DIM=int(value_dim),
        BLOCK_N=block_n,
        SCAN=config.choose_scan(batch) if offsets or (parts and cache.lengths) else None,
        launch_pdl=not options.loads_directly(),
    )
    streams = (not offsets or rows <= block_m) and batch * kv_heads * size < STREAMED_BYTES
    box = block_n if entries == 1 else math.gcd(page_size, block_n)
    widths = zip((k, v), tiling.widths, strict=True)
    plan.launch(
        attention_decode,
        grid,
        _strided(q),
        *(each.tiles(box, width) if box >= _MIN_BOX else None for each, width in widths),
        *map(_strided, (k, v, k_new, v_new)),
        *(table, table.stride(0) if table else 0, pages),
        static(int(page_size)) if entries > 1 else None,
        **common,
        HEAD_DIM=int(head_dim),
        WIDTHS=tiling.widths,
        CONSUMERS=tiling.consumers,
        ROWS=tiling.rows,
        STAGES=tiling.stages,
        **dict(zip(("q_descale", "k_descale", "v_descale"), options.descales(), strict=True)),
        STREAMS=static(bool(streams)),
        CLUSTER=split.cluster,
        ctas_per_cga=split.cluster and (1, split.cluster, 1),
    )
    if split.second_kernel:
        helpers, constants = config.choose_merge(split, batch * rounds, tile_rows, tiling.widths[1])
        plan.launch(merge_parts, (*grid, helpers), **common, **constants)
