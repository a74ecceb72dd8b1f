"""Tiles whose rows come through an index: pages by TMA, and single rows by pointers."""

from fuzz.arena import F16, F32, I8, I32
from fuzz.storage import barrier, buffers, descriptor
from fuzz.values import input_tile, keep, scalar, scratch_tile
from fuzz.writer import Writer, statement

_POOL = 4  # Pages.
_ENTRIES = 16


@statement(weight=1.5, cost=2, needs="tma")
def paged_load(k: Writer) -> None:
    """A task writes a page table, and loads some of its pages, perhaps past its end."""
    dtype, count = k.pick("dtype", [F16, F32, I8]), k.pick("pages", [1, 2, 4, 8])
    rows, columns = 8, k.pick("row bytes", [32, 128, 256]) // dtype.size
    while count * rows * columns > 1024 * k.at.task.warps and count > 1:
        count //= 2
    shape, pool = (count * rows, columns), input_tile(k, dtype, (_POOL, rows, columns))
    desc, at = descriptor(k, pool, block=(1, rows, columns), may_reinterpret=False)
    table, entries = scratch_tile(k, I32, (_ENTRIES,)), f"tl.arange(0, {_ENTRIES})"
    k.emit(f"tl.store({table.pointers}, {at}[0] + (({entries} * 3 + {scalar(k)}) & {_POOL - 1}))")
    first = k.pick("first", [0, 3, 8])
    length = first + k.pick("entries left", [8, 1, 3])
    pages = k.let("pages", f"tlx.lookup_pages({table.pointer}, {first}, {count}, zero + {length})")
    buffer, (landed, phase, advance) = buffers(k, shape, dtype)[0], barrier(k)
    k.emit(f"tlx.barrier_expect_bytes({landed}, {shape[0] * columns * dtype.size})")
    k.emit(f"tlx.async_descriptor_load({desc}, {buffer}, [{pages}, 0, 0], {landed})")
    # A host's descriptor numbers each CTA's pages differently, and all arenas must end up equal.
    k.emit("tl.debug_barrier()", f"tl.store({table.pointers}, 0)")
    k.emit(f"tlx.barrier_wait({landed}, {phase})", *advance)
    keep(k, f"tlx.local_load({buffer})", shape, dtype)


@statement(cost=2, needs="tma")
def gathered_rows(k: Writer) -> None:
    """An `async_load` takes each row from where an index says, and signals a barrier."""
    dtype = k.pick("dtype", [F16, F32, I8])
    shape = rows, columns = k.pick("rows", [16, 32]), k.pick("columns", [32, 64])
    if rows * columns * dtype.size < 128 * k.at.task.warps:  # Four bytes for each thread.
        dtype = F32
    source, indices = input_tile(k, dtype, shape), input_tile(k, I32, (rows,))
    picked = k.let("rows", f"(tl.load({indices.pointers}) + tl.arange(0, {rows})) & {rows - 1}")
    pointers = f"{source.pointer} + {picked}[:, None] * {columns} + tl.arange(0, {columns})[None]"
    buffer, (landed, phase, advance) = buffers(k, shape, dtype)[0], barrier(k)
    k.emit(f"tlx.async_load({pointers}, {buffer}, {picked}[:, None] != 1, barrier={landed})")
    k.emit(f"tlx.barrier_arrive({landed})")
    k.block([0, 0, 1], ["reduction", "conversion"])
    k.emit(f"tlx.barrier_wait({landed}, {phase})", *advance)
    keep(k, f"tlx.local_load({buffer})", shape, dtype)
