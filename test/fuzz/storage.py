"""Buffers, barriers and descriptors, made in place or anywhere further out."""

from __future__ import annotations

import math
from dataclasses import dataclass

from fuzz.arena import DType, Shape, Tile, is_described, piece_of, times, total
from fuzz.values import index
from fuzz.writer import Place, Writer

HOST_DESCRIPTORS = ("tiles0", "tiles1")


def home(k: Writer, what: str, outermost: bool = False) -> tuple[Place, bool]:
    """Where to allocate, and whether that is outside the task."""
    task = k.at.task
    places = {"in a loop" if k.at.loops else "in place": k.at, "at the top": task.top}
    if task.outer:
        places["captured"] = k.main.top if outermost and k.chance("far", 50) else task.outer
    where = k.way(what, list(places))
    return places[where] or k.at, where == "captured"


@dataclass(frozen=True)
class Array:
    """This replica's slots of an array."""

    name: str
    first: str = "0"

    def __getitem__(self, slot: object) -> str:
        return f"{self.name}[{total(self.first, slot)}]"


def allocate(k: Writer, shape: Shape, dtype: DType, slots: int = 1, extra: str = "") -> str:
    """An array of buffers, right here."""
    k.shared_bytes += math.prod(shape) * dtype.size * slots * k.at.task.replicas
    return k.let("buffers", f"tlx.local_alloc({shape}, {dtype}, {slots}{extra})")


def buffers(k: Writer, shape: Shape, dtype: DType, slots: int = 1, extra: str = "") -> Array:
    """Buffers that only this replica uses."""
    task, (place, captured) = k.at.task, home(k, "buffer", outermost=True)
    with k.placed(place):
        if not captured:
            return Array(allocate(k, shape, dtype, slots, extra))
        name = allocate(k, shape, dtype, slots * task.replicas, extra)
    return Array(name, times(task.replica, slots))


def barrier(k: Writer) -> tuple[str, str, list[str]]:
    """A barrier of this replica: it, the parity to await, and the lines that follow the wait."""
    task, (place, captured) = k.at.task, home(k, "barrier")
    with k.placed(place):
        name = k.let("landed", f"tlx.alloc_barriers({task.replicas if captured else 1})")
    one = f"{name}[{task.replica if captured else 0}]"
    if place is k.at:
        return one, "0", []
    with k.placed(task.top):
        phase = k.let("phase", "0")
    return one, phase, [f"{phase} ^= 1"]


def fits_tma(k: Writer, tile: Tile) -> bool:
    piece, size = piece_of(tile.shape), tile.dtype.size
    is_large = piece[-1] * size >= 16 and math.prod(piece) * size >= 128
    return k.has("tma") and is_large and is_described(tile.shape[-1])


def tdm_descriptor(k: Writer, tile: Tile) -> tuple[str, str]:
    """A descriptor for gfx1250, and the offsets that remain after any moves of it."""
    shape, row = tile.shape, math.prod(tile.shape[1:])
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    extents = [tile.extent // row, *shape[1:]]
    how = k.way(
        "tdm", ["offsets", "moved", "clamped", *["ragged"] * (not k.reference and shape[0] > 4)]
    )
    extents[0] -= 3 * (how == "ragged")
    with k.placed(k.at.task.top if k.chance("at the top", 50) else None):
        arguments = f"{total(tile.dtype.name, tile.origin)}, {extents}, {strides}, {[*shape]}"
        desc = k.let("desc", f"tl.make_tensor_descriptor({arguments})")
    at = f"[({tile.shift}) // {row}{', 0' * (len(shape) - 1)}]"
    if how in ("offsets", "ragged"):
        return desc, at
    moved = f"tlx.update_tensor_descriptor({desc}, {at}, clamp_bounds={how == 'clamped'})"
    return k.let("desc", moved), "None"


def descriptor(
    k: Writer, tile: Tile, block: Shape = (), may_reinterpret: bool = True
) -> tuple[str, str]:
    """A descriptor, by default with the tile's shape as its block, and the tile's offsets in it."""
    shape, block, dtype, task = tile.shape, block or tile.shape, tile.dtype, k.at.task
    row = math.prod(shape[1:])
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    zeros, free = ", 0" * (len(shape) - 1), len(k.host_descriptors) < len(HOST_DESCRIPTORS)
    ways = ["tl", "tl", "tlx", "slot", *["reinterpreted"] * may_reinterpret, *["host"] * 3 * free]
    how = k.way("descriptor", ways)
    if how == "host":
        k.host_descriptors.append((dtype.torch, block))
        start = total(f"tl.program_id({k.axis}) * (BYTES // {dtype.size})", tile.origin, tile.shift)
        return HOST_DESCRIPTORS[len(k.host_descriptors) - 1], f"[({start}) // {row}{zeros}]"

    place, _ = (k.at, False) if k.chance("for each tile", 30) else home(k, "descriptor made")
    if place is k.at:
        base, extents, at = tile.pointer, list(shape), f"[0{zeros}]"
        if not k.reference and len(shape) < 3 and k.chance("ragged", 20):
            k.features.add("descriptor:ragged")
            extents[0] -= 3 if len(shape) == 2 else 16
    else:
        base, extents = total(dtype.name, tile.origin), [tile.extent // row, *shape[1:]]
        at = f"[({tile.shift}) // {row}{zeros}]"
    arguments = f"{base}, {extents}, {strides}, {list(block)}"
    if how in ("tl", "tlx"):
        with k.placed(place):
            slot = "None, " * (how == "tlx")
            return k.let("desc", f"{how}.make_tensor_descriptor({slot}{arguments})"), at

    count = k.pick("slots", [1, 2, 3])
    with k.placed(task.top if place is k.at and k.chance("slots at the top", 50) else place):
        slots = k.let("slots", f"tlx.allocate_tensor_descriptor({count})")
    with k.placed(place):
        slot = f"{slots}[{index(k, count)}]"
        made = f"tlx.make_tensor_descriptor({slot}, {arguments})"
        if how == "reinterpreted":
            k.emit(made)
            made = f"tlx.reinterpret_tensor_descriptor({slot}, {list(block)}, {dtype})"
        return k.let("desc", made), at
