"""A whole program: a producer fills a ring, and a consumer uses it through a chain of views.

Unlike the statements, it pairs any shape, layout, view and use, so the compiler may have to refuse
it. It also says in PyTorch what it computes, which checks the simulator where there is no GPU.
"""

from __future__ import annotations

from fuzz.arena import BF16, F8, F16, F32, I8, I32, DType, Shape, Tile
from fuzz.rings import Ring
from fuzz.statements.tensor_memory import multiply
from fuzz.storage import allocate
from fuzz.tasks import Role, inside, plan, region
from fuzz.transfers import engines, fill, start_store, wait_for_stores
from fuzz.values import input_tile, pick_dtype, repeat, scratch_tile, store
from fuzz.views import View, derive, factor, gather, pick_layout
from fuzz.writer import Lines, Writer

_LAYOUTS = ["plain", "columns", "swizzled", "padded"]
_SLICES = ["slice", "slice", "run-time slice", "run-time slice"]


def _multiply(k: Writer, last: View, dtype: DType) -> list[str]:
    rows, columns = last.shape
    is_left = rows >= 64 and k.chance("left", 50)
    shape = (columns, k.pick("n", [16, 8, 64])) if is_left else (k.pick("m", [64, 128]), rows)
    other = input_tile(k, dtype, shape)
    if not is_left and k.has("register_dots") and k.chance("in registers", 50):
        name = k.let("a", f"tl.load({other.pointers})")
    else:
        name = f"{allocate(k, shape, dtype)}[0]"
        fill(k, other, name, "local_store")
    order = 1 if is_left else -1
    a, b = [last.name, name][::order]
    result, summed = (
        (rows, shape[1]) if is_left else (shape[0], columns),
        I32 if dtype == I8 else F32,
    )
    if k.has("tcgen05"):
        product = multiply(k, a, b, result, summed)
    elif k.has("register_dots"):
        product = f"tlx.async_dot_wait(0, tlx.async_dot({a}, {b}))"
    else:
        product = f"tl.dot(tlx.local_load({a}), tlx.local_load({b}))"
    out = store(k, product, result, summed)
    return [f"yield {out.in_torch}, {' @ '.join(['whole[at]', other.in_torch][::order])}"]


def _use(k: Writer, first: View, last: View, dtype: DType) -> list[str]:
    """Use the last view. Gives the same in PyTorch, where the view is `whole[at]`."""
    shape, lines, expected = last.shape, [], "whole[at]"
    wide = shape[-1] * dtype.size >= 16
    copies = ["tma"] * wide if k.has("tma") else engines(k, Tile(dtype, shape, "0", "0", 0))[:1]
    how = k.way("use", ["load", "load", "update", "gather", *copies])
    if how in copies:
        out = scratch_tile(k, dtype, shape, each_trip=True)
        start_store(k, how, out, last.name, may_reduce=False)
        wait_for_stores(k)
    elif how == "update":
        other = input_tile(k, dtype, shape)
        fill(k, other, last.name, "local_store")
        out = store(k, f"tlx.local_load({first.name})", first.shape, dtype)
        lines, expected = [f"whole[at] = {other.in_torch}"], f"whole.reshape({first.shape})"
    elif how == "gather":
        gathered, in_torch = gather(k, last.name, shape)
        out, expected = store(k, gathered, shape, dtype), expected + in_torch
    else:
        out = store(k, f"tlx.local_load({last.name})", shape, dtype)
    return [*lines, f"yield {out.in_torch}, {expected}"]


def view_chain(k: Writer) -> None:
    dots, items = k.chance("dot", 35), k.pick("items", [1, 5, 5, 5])
    shape: Shape
    if dots:
        dtype = k.pick("dtype", [F16, F16, BF16, F32, F8, I8])
        shape = k.pick("rows", [64, 64, 128]), k.pick("columns", [32, 64, 64, 128])
        ways, parts = [*_SLICES, "trans", "trans"], [1, 1, 2]
    else:
        dtype = pick_dtype(k)
        shape = factor(k, 1 << k.pick("bits", range(7, 13)), k.pick("rank", [1, 2, 2, 2, 3]))
        ways, parts = [*_SLICES, *["trans", "reshape", "row"] * 2], [1, 2, 4]
    producer, consumer = tasks = plan(k, [Role(), Role(dots=dots)])
    layout = pick_layout(k, shape, ["inferred"] * (76 if dots else 12) + _LAYOUTS)
    lines: Lines = []

    def consume(tile: Tile, buffer: str) -> None:
        first = last = View(k.let("buffer", buffer), shape)
        for _ in range(k.pick("views", [0, 1, 1, 2, 2, 3])):
            last = derive(k, last, ways, parts)
        lines.append(f"whole = {tile.in_torch}.flatten()")
        lines.append(f"at = torch.arange(len(whole)).reshape({shape}){last.in_torch}")
        lines.extend(_multiply(k, last, dtype) if dots else _use(k, first, last, dtype))

    k.reference.append((f"for i in range({items}):", lines))
    ring = Ring(k, Tile(dtype, shape, "0", "0", 0), 1, "barriers", layout)
    with region(k, tasks):
        with inside(k, producer), repeat(k, items, "i") as i:
            tile = input_tile(k, dtype, shape)
            ring.produce(i, tile)
        with inside(k, consumer), repeat(k, items, "i") as i:
            consume(tile, ring.wait(i))
            ring.release(i)
