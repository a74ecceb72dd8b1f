"""The ops that stand for FlexAttention in a graph: attention with programs as its hooks."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from tlx.ops import _flops
from tlx.ops._attention import mods
from tlx.ops._attention.options import Options
from tlx.ops._runtime import transforms
from tlx.ops._runtime.launch import Launcher
from tlx.ops._runtime.plan import Plan, TensorSpec
from tlx.ops._runtime.trace import KERNELS
from tlx.pytorch._pointwise.program import jit_function

_PARTIAL, _FULL = tl.constexpr(1), tl.constexpr(2)  # As `tlx.ops.attention` reads `block_mask`.
_BLOCKS_A_STEP = tl.constexpr(256)
_SETTINGS = (
    "float scale, float? softcap, Tensor? block_table, int[] block_size, str? score_mod, "
    "str? score_grad, str? mask_mod, Tensor[] captured, SymInt[] numbers"
)


@triton.jit
def _mark(row: tl.tensor, columns: tl.tensor, listed: tl.tuple, STATE: tl.constexpr) -> None:
    counts, indices, width, at = listed
    count = tl.minimum(tl.load(counts + at), width)
    for first in range(0, count, _BLOCKS_A_STEP):
        entry = first + tl.arange(0, _BLOCKS_A_STEP)
        column = tl.load(indices + at * width + entry, entry < count, -1)
        tl.store(row + column, STATE, (column >= 0) & (column < columns))


@triton.jit(do_not_specialize=["columns", "width", "full_width"])
def _tabulate(
    table: tl.tensor,
    columns: tl.tensor,
    counts: tl.tensor,
    indices: tl.tensor,
    width: tl.tensor,
    full_counts: tl.tensor,
    full_indices: tl.tensor,
    full_width: tl.tensor,
) -> None:
    """One program for each row of blocks."""
    at = tl.program_id(0).to(tl.int64)
    row = table + at * columns
    for first in range(0, columns, _BLOCKS_A_STEP):
        column = first + tl.arange(0, _BLOCKS_A_STEP)
        tl.store(row + column, 0, column < columns)
    tl.debug_barrier()
    _mark(row, columns, (counts, indices, width, at), _PARTIAL)
    if full_counts is not None:
        tl.debug_barrier()
        _mark(row, columns, (full_counts, full_indices, full_width, at), _FULL)


def _plan_table(plan: Plan, table: TensorSpec, *lists: TensorSpec) -> None:
    counts, indices, *full = map(plan.contiguous, lists)
    others = (*full, full[1].shape[-1]) if full else (None, None, 0)
    partial = counts, indices, indices.shape[-1]
    plan.launch(_tabulate, (math.prod(counts.shape),), table, table.shape[-1], *partial, *others)


_launch_table = Launcher("_flex_block_table", ptx=_plan_table, amdgcn=_plan_table)


def _empty_table(lists: list[torch.Tensor], columns: int) -> torch.Tensor:
    return lists[0].new_empty((*lists[0].shape, columns), dtype=torch.int8)


def _block_table(lists: list[torch.Tensor], columns: int) -> torch.Tensor:
    """Each block's state, from a `BlockMask`'s counts and indices of partial and full blocks."""
    _launch_table(table := _empty_table(lists, columns), *lists)
    return table


# An op of its own, so that both passes share one table.
block_table = transforms.define_op(
    "_flex_block_table(Tensor[] lists, SymInt columns) -> Tensor", _block_table, _empty_table
)


class Settings(NamedTuple):
    """The ops' last arguments. Each program ends with the parameters `captured` and `numbers`."""

    scale: float
    softcap: float | None
    block_table: Any
    block_size: list[int]
    score_mod: str | None
    score_grad: str | None
    mask_mod: str | None
    captured: list[Any]
    numbers: list[Any]

    def for_attention(self, k: torch.Tensor) -> tuple[Any, ...]:
        """The settings of the op `tlx::attention`."""
        texts = self.score_mod, self.score_grad, self.mask_mod
        score_mod, score_grad, mask_mod = (text and jit_function(text) for text in texts)
        score_args, mask_args = ((*self.captured, *self.numbers) if f else () for f in texts[::2])
        functions = score_mod, score_grad, score_args, mask_mod, mask_args
        fields = mods.settings("attention", k.device, *functions)
        if (table := self.block_table) is not None:
            queries, keys = self.block_size
            fields |= {"block_mask": table, "block_queries": queries, "block_keys": keys}
        return Options(self.scale, softcap=self.softcap, **fields).settings()


def _define(name: str, operands: str, results: str, op: Any) -> Any:
    count = operands.count(",") + 1

    def run(*args: Any) -> Any:
        return KERNELS[op](*args[:count], *Settings(*args[count:]).for_attention(args[1]))

    def fake(*args: Any) -> Any:
        return op(*args[:count], *Options(args[count]).settings())

    def flops(_: Any, *args: Any) -> int:
        return _flops.attention(args[:3], Options(args[count]), name.endswith("_backward"))

    defined = transforms.define_op(f"{name}({operands}, {_SETTINGS}) -> ({results})", run, fake)
    _flops.counts(defined.overloadpacket, flops)
    return defined


forward = _define(
    "_flex_attention",
    "Tensor q, Tensor k, Tensor v, bool with_lse",
    "Tensor, Tensor",
    torch.ops.tlx.attention.default,
)
backward = _define(
    "_flex_attention_backward",
    "Tensor q, Tensor k, Tensor v, Tensor out, Tensor lse, Tensor out_grad, Tensor? lse_grad",
    "Tensor, Tensor, Tensor",
    torch.ops.tlx.attention_backward.default,
)
