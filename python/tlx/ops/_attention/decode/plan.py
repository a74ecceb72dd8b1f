"""The plan of decoding on Hopper. Tensors are checked, and only new rows may be empty."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch

from tlx.ops._attention.decode.hopper import attention_decode
from tlx.ops._attention.decode.results import STATS, merge_parts
from tlx.ops._attention.hopper.forward_plan import plan_forward
from tlx.ops._attention.options import Options
from tlx.ops._attention.params import Strided
from tlx.ops._runtime.checks import check_counts
from tlx.ops._runtime.plan import Plan, TensorSpec
from tlx.ops._runtime.tiles import LOG2_E, ROWS

_ROWS: int = ROWS.value
_MAX_QUERIES = 16  # Of a call of `attention` that decodes.
_SHORT = 128  # Keys. Several queries on so few are short sequences, which the forward kernel suits.
_MIN_BOX = 8  # Rows of one TMA copy: a swizzle spans so many.
_TEAM = 8  # CTAs. Their heads' rows, side by side, make 2 KB at head dim 128.
_PIPE_BYTES = 128 << 10
_MERGE_TILE = 4096  # Elements that a CTA of the merge loads at once.
_MAX_HELPERS = 4
# Bytes a nanosecond: a multiprocessor's share of the memory's rate, and what it can take alone.
_SHARED_RATE, _OWN_RATE = 23, 40
_MERGE_NS = 2000


class Config(NamedTuple):
    """The kernel's compile-time choices."""

    widths: tuple[int, int]  # Of K's and V's tiles.
    block_n: int
    stages: int
    consumers: int


class Cache(NamedTuple):
    """What decoding has beside attention's arguments."""

    k_new: Any = None
    v_new: Any = None
    lengths: Any = None
    starts: Any = None
    table: Any = None
    may_split: bool = True


def _power_of_2(least: int, low: int, high: int) -> int:
    """The first from `low` to `high` that reaches `least`, which stays a symbol in a replay."""
    return low if low >= least or low >= high else _power_of_2(least, 2 * low, high)


def choose_config(head_dim: int, value_dim: int, rows: int) -> Config:
    """The tiles for `rows` rows a KV head."""
    widths = _power_of_2(head_dim, 32, 256), _power_of_2(value_dim, 32, 256)
    block_n = 128 if max(widths) <= 64 else 64
    consumers = 2 if rows > _ROWS and max(widths) <= 128 else 1
    return Config(widths, block_n, _PIPE_BYTES // (2 * block_n * sum(widths)), consumers)


def _strided(spec: TensorSpec | None) -> Strided | None:
    return None if spec is None else Strided(spec, *spec.strides[:3])


def _splits_pay(options: Options, sizes: Any, row_bytes: int, last_wave: float) -> bool:
    """Whether whole tiles, whose last wave fills that much of the GPU, lose more than a merge."""
    keys = sizes["seqlen_k"]
    if options.bottom_right and options.left is not None:
        keys = min(keys, options.left + sizes["seqlen_q"])
    if not options.bottom_right and options.right is not None:
        keys = min(keys, options.right + sizes["seqlen_q"])
    return bool(keys * row_bytes * (1 / _OWN_RATE - last_wave / _SHARED_RATE) > _MERGE_NS)


def _merge_tile(parts: int, rows: int, width: int) -> tuple[int, int, int]:
    """Parts, rows and columns, such that one step takes as many `parts` as are expected."""
    depth = _power_of_2(parts, 4, 128)
    columns = min(width, _MERGE_TILE // depth)
    return depth, _power_of_2(rows, 1, _MERGE_TILE // (depth * columns)), columns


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
    table = (
        cache.table
        if not cache.table or cache.table.stride(1) == 1
        else plan.contiguous(cache.table)
    )
    entries = table.shape[1] if table else 1
    sizes = {**options.keywords(q, k), "seqlen_k": entries * page_size}

    rows = heads // kv_heads * seqlen_q
    config = choose_config(head_dim, value_dim, rows)
    block_n, block_m = config.block_n, config.consumers * _ROWS
    row_tiles, part_rows = -(-rows // block_m), min(rows, block_m)
    widest = min(_TEAM, plan.sms // 2)
    team = math.gcd(kv_heads * row_tiles, widest)
    rounds, teams = kv_heads * row_tiles // team, plan.sms // widest * widest // team
    tiles = batch * rounds
    last_wave = (tiles % teams or teams) / teams
    row_bytes = (head_dim + value_dim) * q.dtype.itemsize
    splits = cache.may_split and (
        cache.lengths or _splits_pay(options, sizes, row_bytes, last_wave)
    )
    check_counts("attention_decode", blocks_of_keys=tiles * -(-entries * page_size // block_n))
    parts = None
    if splits:
        parts = plan.buffer((teams * team * 2, part_rows, value_dim + STATS.value), torch.float32)
    common = {
        **{"out": _strided(out), "lse": lse, "parts": parts, **sizes},
        **{"cached": plan.contiguous(cache.lengths), "starts": plan.contiguous(cache.starts)},
        "appended": k_new and k_new.shape[2],
        **{"batch": batch, "heads": heads, "rounds": rounds, "row_tiles": row_tiles},
        **{"part_rows": part_rows, "scale": options.scale * LOG2_E.value},
        **{"VALUE_DIM": int(value_dim), "BLOCK_N": block_n, "launch_pdl": True},
    }
    box = block_n if entries == 1 else math.gcd(page_size, block_n)
    plan.launch(
        attention_decode,
        (team, teams),
        _strided(q),
        *(
            t.tiles(box, n) if box >= _MIN_BOX else None
            for t, n in zip((k, v), config.widths, strict=True)
        ),
        *map(_strided, (k, v, k_new, v_new)),
        *(table, table.stride(0) if table else 0, pages, page_size),
        **common,
        HEAD_DIM=int(head_dim),
        WIDTHS=config.widths,
        STAGES=config.stages,
        CONSUMERS=config.consumers,
    )
    if splits:
        # A tile's ends need not meet the teams', and sequences may differ in length.
        expected = teams // tiles + (2 if teams % tiles else 0)
        tile = _merge_tile(expected, part_rows, config.widths[1])
        steps = -(-part_rows // tile[1]) * -(-value_dim // tile[2])
        helpers = min(-(-steps // max(teams // tiles - 1, 1)), _MAX_HELPERS)
        plan.launch(
            merge_parts,
            (team, teams, helpers),
            **common,
            PARTS=tile[0],
            ROWS=tile[1],
            COLUMNS=tile[2],
        )
