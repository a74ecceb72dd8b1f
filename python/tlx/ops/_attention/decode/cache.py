"""A KV cache as a kernel sees it: its lengths, its pages, and the new rows that a call appends.

K and V are [page, head, row, dim]. Without a page table, page `s` is all of sequence `s`. Whatever
the lengths and the table hold, no access leaves the tensors: a length is clamped, and a page
outside the pool reads as zeros and takes no writes.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._attention import masks, varlen
from tlx.ops._attention.params import Params, Span, Strided, WorkTile

_APPEND_ROWS = tl.constexpr(16)
_SECTOR = tl.constexpr(8)  # Of int32.


class Pages(NamedTuple):
    """Where a sequence's rows lie."""

    table: Any  # [sequence, entry], or None.
    table_stride: Any
    count: Any
    SIZE: Any  # A `static` number of rows; or None, where each sequence has one page.
    STREAMS: Any  # Whether L2 should evict them first.


class Lengths(NamedTuple):
    """How many rows a sequence has. `Params.seqlen_k` is how many it may have."""

    cached: Any  # A pointer to one for each sequence, or None if all are full.
    starts: Any  # A pointer to how many of those are padding, or None.
    appended: Any  # None, if the call appends nothing.
    cu_seqlens_q: Any  # None, unless the queries are packed.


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
    queries: Span


@triton.jit
def work_tile(sequence: tl.tensor, queries: Span, length: tl.tensor, first: tl.tensor) -> WorkTile:
    """A sequence's queries from `first`, on `length` keys, as the masks and hooks take them."""
    zero = sequence * 0
    return WorkTile(sequence, zero, zero, zero, zero + first, queries, Span(zero, length))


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
    queries = varlen.span(lengths.cu_seqlens_q, sequence, params.seqlen_q)
    begin, end = masks.key_range(params, work_tile(sequence, queries, length, 0), queries.length)
    return Keys(start, cached, length, begin + length * 0, end, queries)


@triton.jit
def row_pointers(tensor: Strided, batch: tl.tensor, head: tl.tensor, row: tl.tensor) -> tl.tensor:
    """Where rows start. Each does at a multiple of 16 bytes, which this lets the compiler see."""
    SHIFT: tl.constexpr = 4 if tensor.base.dtype.element_ty.is_fp8() else 3
    outer = batch.to(tl.int64) * (tensor.batch_stride >> SHIFT)
    outer += head.to(tl.int64) * (tensor.head_stride >> SHIFT)
    return tensor.base + (outer + row.to(tl.int64) * (tensor.stride >> SHIFT)) * (1 << SHIFT)


@triton.jit
def _entry(pages: Pages, sequence: tl.tensor, key: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    """What the table says of a key's page, or -1 if it is not `wanted`."""
    if pages.table is None:
        return tl.where(wanted, sequence, -1)
    else:
        entry = key * 0 if pages.SIZE is None else key.to(tl.uint32) // pages.SIZE.held
        return tl.load(pages.table + sequence.to(tl.int64) * pages.table_stride + entry, wanted, -1)


@triton.jit
def _place(pages: Pages, entry: tl.tensor, key: tl.tensor) -> tl.tuple:
    """The page, which is -1 outside the pool, and the key's row in it."""
    if pages.table is not None:
        entry = tl.where((entry >= 0) & (entry < pages.count), entry, -1).to(tl.int32)
    return entry, key if pages.SIZE is None else (key.to(tl.uint32) % pages.SIZE.held).to(tl.int32)


@triton.jit
def _locate(pages: Pages, sequence: tl.tensor, key: tl.tensor, wanted: tl.tensor) -> tl.tuple:
    return _place(pages, _entry(pages, sequence, key, wanted), key)


@triton.jit
def prefetch_places(pages: Pages, lengths: Lengths, batch: tl.tensor, capacity: tl.tensor) -> None:
    """Fetch the lengths and the table into L2 at once, as the first load waits for each in turn."""
    if lengths.cached is not None:
        sequences = tl.arange(0, 32) * _SECTOR
        tlx.prefetch(lengths.cached + sequences, mask=sequences < batch)
    if pages.table is not None:
        cta = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
        at = (tl.arange(0, 128) * tl.num_programs(0) * tl.num_programs(1) + cta) * _SECTOR
        entries = 1 if pages.SIZE is None else capacity // pages.SIZE.held
        tlx.prefetch(pages.table + at, mask=at < (batch - 1) * pages.table_stride + entries)


@triton.jit
def _is_whole(operand: Operand, keys: Keys, start: tl.tensor) -> tl.tensor:
    stop = start + operand.pipe.buffers(0).shape[0]
    return (start >= keys.begin) & (stop <= tl.minimum(keys.end, keys.cached))


@triton.jit
def look_up(operand: Operand, pages: Pages, keys: Keys, at: tl.tuple) -> tl.tuple:
    """The table's entry for each TMA copy of a block. Nothing waits for them until `load_block`."""
    sequence, _, start = at
    entries: tl.tuple = ()
    if operand.desc is not None:
        BOX: tl.constexpr = operand.desc.block_shape[2]
        wanted = _is_whole(operand, keys, start)
        for row in tl.static_range(0, operand.pipe.buffers(0).shape[0], BOX):
            entries += (_entry(pages, sequence, keys.start + start + row, wanted),)
    return entries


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
def _copy(
    operands: tl.tuple, item: tl.tensor, pages: Pages, entries: tl.tuple, at: tl.tuple
) -> None:
    head, start = at
    POLICY: tl.constexpr = "evict_first" if pages.STREAMS.held else ""
    BOX: tl.constexpr = operands[0].desc.block_shape[2]
    for which in tl.static_range(2):
        desc, pipe = operands[which].desc, operands[which].pipe
        tile, full = pipe.acquire(item), pipe.barrier(item)
        tlx.barrier_expect_bytes(full, tile.shape[0] * tile.shape[1] * tlx.size_of(tile.dtype))
        for box in tl.static_range(len(entries)):
            page, row = _place(pages, entries[box], start + box * BOX)
            part = tlx.local_slice(tile, (box * BOX, 0), (BOX, tile.shape[1]))
            offsets = (page, head, row, 0)
            tlx.async_descriptor_load(desc, part, offsets, full, eviction_policy=POLICY)


@triton.jit
def load_block(
    operands: tl.tuple, item: tl.tensor, pages: Pages, keys: Keys, entries: tl.tuple, at: tl.tuple
) -> None:
    """Start loading K's and V's block `at` (sequence, head, first key) into their pipes.

    TMA takes whole blocks. The others go row by row, so that an unused row, whose NaN would survive
    a zero weight, becomes zeros, and a new row need not have reached the cache.
    """
    if operands[0].desc is None:
        _gather(operands, item, pages, keys, at)
    elif _is_whole(operands[0], keys, at[2]):
        _copy(operands, item, pages, entries, (at[1], keys.start + at[2]))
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
