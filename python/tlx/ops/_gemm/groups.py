"""Turns the groups' offsets into the table that the tile scheduler reads, without the host.

A tile must not see the next group, whose NaNs would survive a zero factor. So what the offsets cut
gets a ragged descriptor, with which TMA stops at a group's end as it does at a tensor's.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from triton.tools.ragged_tma import create_ragged_descriptor
from triton.tools.tensor_descriptor import TensorDescriptor

from tlx import language as tlx
from tlx.ops._gemm.dense.operands import Operand
from tlx.ops._gemm.epilogue import EpilogueArgs
from tlx.ops._gemm.tile_scheduler import RECORD, Groups
from tlx.ops._runtime.plan import ALIGNMENT, Plan, TensorSpec

MAX_GROUPS = 8192  # A CTA holds all offsets in its registers.
MAX_EXTENT = 2**30  # Of what a ragged descriptor cuts.
_ALIGNMENT = tl.constexpr(ALIGNMENT)
_SLOTS = tl.constexpr(32)
_ZEROS = tl.constexpr(2048)


@triton.jit
def _maximum(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.maximum(x, y)


@triton.jit
def _ends(offs: tl.tensor, each: tl.tensor, groups: tl.tensor, extent: tl.tensor) -> tl.tensor:
    """Where the groups `each` end. Whatever `offs` holds, they ascend from 0 to `extent`."""
    ends = tl.load(offs + each, (each >= 0) & (each < groups), 0)
    return tl.associative_scan(tl.minimum(tl.maximum(ends, 0), extent), 0, _maximum)


@triton.jit
def _write(table: tl.tensor, first: tl.tensor, count: tl.tensor, record: tl.tuple) -> None:
    """Fill `count` slots with `record`."""
    fields, values = tl.arange(0, RECORD)[None, :], tl.zeros([_SLOTS, RECORD], tl.int32)
    for field in tl.static_range(RECORD):
        values = tl.where(fields == field, record[field], values)
    for start in range(0, count, _SLOTS):
        slots = start + tl.arange(0, _SLOTS)[:, None]
        tl.store(table + (1 + first + slots) * RECORD + fields, values, slots < count)


@triton.jit(do_not_specialize=["groups", "extent", "unit"])
def list_groups_kernel(
    table: tl.tensor,
    offs: tl.tensor,
    out: tl.tensor | None,
    unaligned: tl.tensor | None,
    groups: tl.int32,
    extent: tl.int32,
    unit: tl.int32,
    width: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    """Write the table of `Groups`, for tiles of `unit` rows, or without `out` steps of `unit`.

    `out` is [extent, width], and its rows past the last group become 0. Where bytes are cut, a
    group whose bounds TMA cannot address is empty in the table, and goes to the list `unaligned`.
    """
    tlx.gdc_launch_dependents()
    each = tl.arange(0, BLOCK)
    begins, ends = _ends(offs, each - 1, groups, extent), _ends(offs, each, groups, extent)
    if unaligned is not None:
        is_listed = ((begins | ends) % _ALIGNMENT != 0) & (begins < ends) & (each < groups)
        if tl.program_id(0) == 0:
            tl.store(unaligned, tl.sum(is_listed.to(tl.int32)))
            record = unaligned + tl.cumsum(is_listed.to(tl.int32)) * 3 - 2
            for word in tl.static_range(3):
                tl.store(record + word, (each, begins, ends)[word], is_listed)
        is_empty = is_listed | (begins >= ends)
        begins, ends = tl.where(is_empty, 0, begins), tl.where(is_empty, 0, ends)
    # A tile has at least one step, and a launch at least one tile.
    least = (each < groups) if out is None else (each == 0) & (tl.max(ends) == 0)
    units = tl.maximum(tl.cdiv(ends - begins, unit), least.to(tl.int32))
    for group in range(tl.program_id(0), groups, tl.num_programs(0)):
        begin, end, own = [tl.sum(tl.where(each == group, x, 0)) for x in (begins, ends, units)]
        if out is None:  # The longest go first, so that the CTAs finish together.
            slot = tl.sum((units + (each < group) > own).to(tl.int32))
            _write(table, slot, 1, (group, begin, end - begin, own))
        else:
            slot = tl.sum(tl.where(each < group, units, 0))
            _write(table, slot, own, (group, begin, end - begin, slot))
    if out is not None:
        tl.store(table, tl.sum(units), tl.program_id(0) == 0)
        first, size = tl.max(ends).to(tl.int64) * width, extent.to(tl.int64) * width
        for start in range(first + tl.program_id(0) * _ZEROS, size, tl.num_programs(0) * _ZEROS):
            at = start + tl.arange(0, _ZEROS)
            tl.store(out + at, 0.0, at < size)


def _list(
    plan: Plan, slots: int, offs: TensorSpec, out: Any, unaligned: Any, extent: int, unit: int
) -> tuple[TensorSpec]:
    table, groups = plan.buffer((1 + slots, RECORD.value), torch.int32), offs.shape[0]
    tensors = table, plan.contiguous(offs), out, unaligned
    sizes = groups, extent, unit, out.shape[1] if out else 0
    block = max(128, triton.next_power_of_2(groups))
    plan.launch(list_groups_kernel, (plan.sms,), *tensors, *sizes, block)
    return (table,)


def plan_rows(plan: Plan, offs: TensorSpec, out: TensorSpec, rows: int) -> Groups:
    """Groups of the rows of `out`, in tiles of so many `rows`."""
    slots = out.shape[0] // rows + offs.shape[0]
    return Groups(_list(plan, slots, offs, out, None, out.shape[0], rows), ())


def plan_terms(plan: Plan, offs: TensorSpec, k: int, block_k: int, unaligned: Any = None) -> Groups:
    """Groups of the `k` terms of each sum."""
    return Groups((), _list(plan, offs.shape[0], offs, None, unaligned, k, block_k))


def _ragged_rows(desc: TensorDescriptor) -> TensorDescriptor:
    return create_ragged_descriptor(desc.base, desc.block_shape)


def _ragged_bytes(desc: TensorDescriptor) -> TensorDescriptor:
    """The same along a row, in units of 16 bytes. `coordinates` knows it by its fifth dimension."""
    shape = [*_ragged_rows(desc).shape[:2], 1, desc.shape[0], MAX_EXTENT]
    strides = [2**34 - ALIGNMENT, ALIGNMENT, ALIGNMENT, *desc.strides]
    return TensorDescriptor(desc.base, shape, strides, [1, 1, 1, *desc.block_shape])


def _cut(operand: Operand, along_rows: bool) -> Operand:
    ragged = _ragged_rows if along_rows else _ragged_bytes
    return operand._replace(descs=tuple(map(ragged, operand.descs)))


def cut_into(
    groups: Groups, a: Operand, b: Operand, epilogue: EpilogueArgs
) -> tuple[Operand, Operand, EpilogueArgs]:
    """The kernel's arguments, with ragged descriptors for what `groups` cuts."""
    if groups.terms:
        return _cut(a, not a.k_major), _cut(b, not b.k_major), epilogue
    outputs = [output._replace(target=_ragged_rows(output.target)) for output in epilogue.outputs]
    return _cut(a, True), b, epilogue._replace(outputs=tuple(outputs))
