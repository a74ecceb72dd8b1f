"""A KV cache as a kernel sees it: its lengths, its pages, and the new rows that a call appends.

K and V are [page, head, row, dim]. Without a page table, page `s` is all of sequence `s`. Whatever
the lengths and the table hold, no access leaves the tensors: a length is clamped, and a page
outside the pool reads as zeros and takes no writes.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention import masks
from tlx.ops._attention.params import Params, Span, Strided, WorkTile

_APPEND_ROWS = tl.constexpr(16)


class Pages(NamedTuple):
    """Where a sequence's rows lie."""

    table: Any  # [sequence, entry], or None.
    table_stride: Any
    count: Any
    size: Any


class Lengths(NamedTuple):
    """How many rows a sequence has. `Params.seqlen_k` is how many it may have."""

    cached: Any  # A pointer to one for each sequence, or None if all are full.
    starts: Any  # A pointer to how many of those are padding, or None.
    appended: Any  # None, if the call appends nothing.


class Operand(NamedTuple):
    """K or V."""

    desc: Any  # None, if TMA cannot fill a tile from such pages.
    cache: Strided
    new: Any  # [sequence, head, row, dim], or None.
    dim: Any
    pipe: tlx.Pipe


class Keys(NamedTuple):
    """Of one sequence, or of several. The others count from `start`."""

    start: tl.tensor
    cached: tl.tensor  # Rows from here on are new.
    length: tl.tensor
    begin: tl.tensor  # The queries see no key outside these two.
    end: tl.tensor


@triton.jit
def whole_tile(params: Params, sequence: tl.tensor, length: tl.tensor) -> WorkTile:
    """All of a sequence's queries, as the masks and hooks take them."""
    zero = sequence * 0
    return WorkTile(
        sequence, zero, zero, zero, zero, Span(zero, params.seqlen_q), Span(zero, length)
    )


@triton.jit
def keys_of(params: Params, lengths: Lengths, sequence: tl.tensor) -> Keys:
    cached = sequence * 0 + params.seqlen_k
    if lengths.cached is not None:
        cached = tl.minimum(tl.maximum(tl.load(lengths.cached + sequence), 0), cached).to(tl.int32)
    length = cached
    if lengths.appended is not None:
        length = tl.minimum(cached + lengths.appended, params.seqlen_k)
    start = length * 0
    if lengths.starts is not None:
        start = tl.minimum(tl.maximum(tl.load(lengths.starts + sequence), 0), cached).to(tl.int32)
        cached, length = cached - start, length - start
    begin, end = masks.key_range(params, whole_tile(params, sequence, length), params.seqlen_q)
    return Keys(start, cached, length, begin + length * 0, end)


@triton.jit
def row_pointers(tensor: Strided, batch: tl.tensor, head: tl.tensor, row: tl.tensor) -> tl.tensor:
    """Where rows start. Each does at a multiple of 16 bytes, which this lets the compiler see."""
    outer = batch.to(tl.int64) * (tensor.batch_stride >> 3)
    outer += head.to(tl.int64) * (tensor.head_stride >> 3)
    return tensor.base + (outer + row.to(tl.int64) * (tensor.stride >> 3)) * 8


@triton.jit
def _locate(pages: Pages, sequence: tl.tensor, key: tl.tensor, wanted: tl.tensor) -> tl.tuple:
    """The page and the row in it. A key that is not `wanted` is on page -1."""
    if pages.table is None:
        return tl.where(wanted, sequence, -1), key
    else:
        entry = (key.to(tl.uint32) // pages.size.to(tl.uint32)).to(tl.int32)
        page = tl.load(pages.table + sequence.to(tl.int64) * pages.table_stride + entry, wanted, -1)
        page = tl.where((page >= 0) & (page < pages.count), page, -1).to(tl.int32)
        return page, key - entry * pages.size


@triton.jit
def _gather(operands: tl.tuple, item: tl.tensor, pages: Pages, keys: Keys, at: tl.tuple) -> None:
    sequence, head, start = at
    key = start + tl.arange(0, operands[0].pipe.buffers(0).shape[0])
    seen = (key >= keys.begin) & (key < keys.end)
    page, row = _locate(pages, sequence, keys.start + key, seen & (key < keys.cached))
    for which in tl.static_range(2):
        operand, exists = operands[which], page >= 0
        rows = row_pointers(operand.cache, page, head, row)
        if operand.new is not None:
            new = row_pointers(operand.new, sequence, head, key - keys.cached)
            rows = tl.where(key < keys.cached, rows, new)
            exists |= seen & (key >= keys.cached)
        columns = tl.arange(0, operand.pipe.buffers(0).shape[1])[None, :]
        pointers = tl.multiple_of(rows[:, None] + columns, (2, 16))  # For Triton 3.9.
        operand.pipe.load(item, (pointers, exists[:, None] & (columns < operand.dim)))


@triton.jit
def _copy(operands: tl.tuple, item: tl.tensor, pages: Pages, at: tl.tuple) -> None:
    sequence, head, start = at
    BLOCK_N: tl.constexpr = operands[0].pipe.buffers(0).shape[0]
    BOX: tl.constexpr = operands[0].desc.block_shape[2]
    places = ()
    for box in tl.static_range(BLOCK_N // BOX):
        places += (_locate(pages, sequence, start + box * BOX, True),)  # type: ignore[assignment]
    for which in tl.static_range(2):
        desc, pipe = operands[which].desc, operands[which].pipe
        tile, full = pipe.acquire(item), pipe.barrier(item)
        tlx.barrier_expect_bytes(full, BLOCK_N * tile.shape[1] * tlx.size_of(tile.dtype))
        for box in tl.static_range(BLOCK_N // BOX):
            part = tlx.local_slice(tile, (box * BOX, 0), (BOX, tile.shape[1]))
            offsets = (places[box][0], head, places[box][1], 0)
            tlx.async_descriptor_load(desc, part, offsets, full, eviction_policy="evict_first")


@triton.jit
def load_block(operands: tl.tuple, item: tl.tensor, pages: Pages, keys: Keys, at: tl.tuple) -> None:
    """Start loading K's and V's block `at` (sequence, head, first key) into their pipes.

    TMA takes whole blocks. The others go row by row, so that an unused row, whose NaN would survive
    a zero weight, becomes zeros, and a new row need not have reached the cache.
    """
    start, stop = at[2], at[2] + operands[0].pipe.buffers(0).shape[0]
    if operands[0].desc is None:
        _gather(operands, item, pages, keys, at)
    elif (start >= keys.begin) & (stop <= tl.minimum(keys.end, keys.cached)):
        _copy(operands, item, pages, (at[0], at[1], keys.start + start))
    else:
        _gather(operands, item, pages, keys, at)


@triton.jit
def append(
    operands: tl.tuple, pages: Pages, keys: Keys, sequence: tl.tensor, head: tl.tensor
) -> None:
    """Write a head's new rows to the cache, as far as the sequence has room."""
    for start in range(keys.cached, keys.length, _APPEND_ROWS):
        key = start + tl.arange(0, _APPEND_ROWS)
        page, row = _locate(pages, sequence, keys.start + key, key < keys.length)
        for which in tl.static_range(2):
            operand = operands[which]
            columns = tl.arange(0, operand.pipe.buffers(0).shape[1])[None, :]
            exists = (page >= 0)[:, None] & (columns < operand.dim)
            source = row_pointers(operand.new, sequence, head, key - keys.cached)
            rows = tl.load(source[:, None] + columns, exists)
            tl.store(row_pointers(operand.cache, page, head, row)[:, None] + columns, rows, exists)
