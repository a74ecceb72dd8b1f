"""Every way to move a tile between global memory, buffers and registers."""

from __future__ import annotations

import math

from fuzz.arena import BF16, F16, F32, I32, I64, Tile, offsets, piece_of
from fuzz.storage import barrier, buffers, descriptor, fits_tma, tdm_descriptor
from fuzz.values import tensor
from fuzz.writer import Writer

BY_BARRIER = ("tma", "bulk", "signalling")  # These loads complete on a barrier.
BY_GROUP = ("async_load", "buffer_load_to_local")  # And these in commit groups.
_REDUCTIONS = {I32: ["add", "min", "max", "xor"], F16: ["add", "max"], BF16: ["min"], F32: ["add"]}


def engines(k: Writer, tile: Tile) -> list[str]:
    """What can copy the whole tile in either direction."""
    if k.has("tdm"):
        is_whole = piece_of(tile.shape) == tile.shape
        return ["tdm"] * 3 * (is_whole and tile.shape[-1] * tile.dtype.size >= 16)
    return ["tma"] * 3 * fits_tma(k, tile) + ["bulk"] * 2 * (len(tile.shape) == 1 and k.has("tma"))


def buffer_access(k: Writer, tile: Tile) -> list[str]:
    return ["buffer instructions"] * 2 * (k.has("amdgcn") and piece_of(tile.shape) == tile.shape)


def pick_load(k: Writer, tile: Tile) -> str:
    """A way to bring a tile into a buffer."""
    # cp.async needs four bytes for each thread.
    *outer, last = piece = piece_of(tile.shape)
    row = last * tile.dtype.size
    smallest = math.prod(outer) * (row if piece == tile.shape else min(row, 128))
    wide = tile.dtype.size >= 4 or smallest >= 4 * k.lanes * k.at.task.warps
    copies = ["async_load"] * k.has("async_copy") + ["signalling"] * k.has("tma")
    least = 16 if tile.dtype.size == 8 else 4  # A lane of AMD's moves 4 bytes or 16.
    fills_lanes = min(row, tile.nbytes // (k.lanes * k.at.task.warps)) >= least
    if k.has("buffer_load_to_lds") and piece == tile.shape and fills_lanes:
        copies += ["buffer_load_to_local"] * 2
    return k.way(
        "fill", ["local_store", *copies * wide, *engines(k, tile), *buffer_access(k, tile)]
    )


def pick_mask(k: Writer, tile: Tile, with_other: bool = False) -> str:
    """The mask of a load, or "None"."""
    masked = not k.reference and k.chance("masked", 20)
    other = f", {k.pick('other', [0.0, 1.0])}" if masked and with_other else ""
    return f"{offsets(tile.shape)} < zero + 96{other}" if masked else "None"


def start_load(k: Writer, how: str, tile: Tile, buffer: str, landed: str = "") -> None:
    """Start the copy. `landed` is armed here, if the copy completes on a barrier."""
    expect = f"tlx.barrier_expect_bytes({landed}, {tile.nbytes})"
    if how == "tma":
        desc, at = descriptor(k, tile)
        k.emit(*[f"tlx.async_descriptor_prefetch_tensor({desc}, {at})"] * k.chance("prefetch", 8))
        k.emit(expect, f"tlx.async_descriptor_load({desc}, {buffer}, {at}, {landed})")
    elif how == "bulk":
        k.emit(expect, f"tlx.async_load({tile.pointer}, {buffer}, bulk=True, barrier={landed})")
    elif how == "async_load":
        k.emit(f"tlx.async_load({tile.pointers}, {buffer}, {pick_mask(k, tile)})")
        k.emit("tlx.async_load_commit_group()")
    elif how == "buffer_load_to_local":
        source = f"{tile.pointer}, {offsets(tile.shape)}, {pick_mask(k, tile)}"
        k.emit(f"tlx.buffer_load_to_local({buffer}, {source})", "tlx.async_load_commit_group()")
    elif how == "buffer instructions":
        k.emit(f"tlx.local_store({buffer}, tlx.buffer_load({tile.pointer}, {offsets(tile.shape)}))")
    elif how == "tdm":
        desc, at = tdm_descriptor(k, tile)
        k.emit(f"tlx.async_amd_descriptor_load({desc}, {buffer}, {at})")
    elif how == "signalling":
        k.emit(f"tlx.async_load({tile.pointers}, {buffer}, {pick_mask(k, tile)}, barrier={landed})")
        k.emit(f"tlx.barrier_arrive({landed})")
    else:
        k.emit(f"tlx.local_store({buffer}, tl.load({tile.pointers}))")


def fill(k: Writer, tile: Tile, buffer: str, how: str = "") -> None:
    """Copy a tile into a buffer, and wait for it."""
    how = how or pick_load(k, tile)
    if how in BY_BARRIER:
        landed, phase, advance = barrier(k)
        start_load(k, how, tile, buffer, landed)
        k.emit(f"tlx.barrier_wait({landed}, {phase})", *advance)
    else:
        start_load(k, how, tile, buffer)
        k.emit(*["tlx.async_load_wait_group(0)"] * (how in BY_GROUP))
        k.emit(*["tlx.async_amd_descriptor_wait(0)"] * (how == "tdm"))


def pick_store(k: Writer, tile: Tile) -> str:
    """A way to write a buffer to global memory asynchronously."""
    return k.way("drain", engines(k, tile))


def wait_for_stores(k: Writer, pendings: int = 0, extra: str = "") -> None:
    tma = f"tlx.async_descriptor_store_wait({pendings}{extra})"
    k.emit(tma if k.has("tma") else f"tlx.async_amd_descriptor_wait({pendings})")


def start_store(k: Writer, how: str, tile: Tile, buffer: str, may_reduce: bool = True) -> None:
    if how == "tdm":
        desc, at = tdm_descriptor(k, tile)
        k.emit(f"tlx.async_amd_descriptor_store({desc}, {buffer}, {at})")
        return
    if how == "bulk":
        k.emit('tlx.fence("async_shared")')
        k.emit(f"tlx.async_store({tile.pointer}, {buffer}, {tile.nbytes})")
        return
    desc, at = descriptor(k, tile)
    reduce = ""
    if may_reduce and tile.dtype in _REDUCTIONS and k.chance("reduces", 30):
        k.features.add("drain:tma reduce")
        reduce = f', store_reduce="{k.pick("reduction", _REDUCTIONS[tile.dtype])}"'
    k.emit(f"tlx.async_descriptor_store({desc}, {buffer}, {at}{reduce})")


def write_global(k: Writer, tile: Tile) -> None:
    """Change the tile in global memory. The write is over when the lines are."""
    dtype, shape = tile.dtype, tile.shape
    ways = ["tl.store"] * 4 + ["atomic"] * (dtype in (I32, I64, F32, F16))
    ways += ["desc.store"] * fits_tma(k, tile) + ["buffer"] * 3 * bool(engines(k, tile))
    ways += ["desc.atomic_add"] * (fits_tma(k, tile) and dtype in (I32, F16, F32))
    ways += buffer_access(k, tile)
    how, value = k.way("write", ways), tensor(k, shape, dtype)
    if how == "tl.store":
        k.emit(f"tl.store({tile.pointers}, {value})")
    elif how == "buffer instructions":
        place = f"{tile.pointer}, {offsets(shape)}"
        if dtype in (I32, I64, F32, F16) and k.chance("atomic", 40):
            k.emit(f"tlx.buffer_atomic_add({place}, {value}, contiguity=2)")
        else:
            k.emit(f"tlx.buffer_store({value}, {place})")
    elif how == "atomic":
        op = k.pick("atomic", ["add", *["max", "xor", "xchg"] * (dtype in (I32, I64))])
        sem = k.pick("sem", ["relaxed", "relaxed", "acq_rel"])
        k.emit(f'tl.atomic_{op}({tile.pointers}, {value}, sem="{sem}")')
    elif how == "buffer":
        buffer = buffers(k, shape, dtype)[0]
        k.emit(f"tlx.local_store({buffer}, {value})")
        start_store(k, pick_store(k, tile), tile, buffer)
        wait_for_stores(k)
    else:
        desc, at = descriptor(k, tile)
        k.emit(f"{desc}{how.removeprefix('desc')}({at}, {value})")


def read_global(k: Writer, tile: Tile) -> str:
    """A variable that holds the tile."""
    ways = [
        "tl.load",
        "tl.load",
        *["buffer"] * 5,
        *["desc.load"] * fits_tma(k, tile),
        *buffer_access(k, tile),
    ]
    how = k.way("read", ways + ["reversed"] + ["atomic"] * (tile.dtype == I32))
    if how == "buffer":
        buffer = buffers(k, tile.shape, tile.dtype)[0]
        fill(k, tile, buffer)
        return k.let("t", f"tlx.local_load({buffer})")
    if how == "buffer instructions":
        return k.let(
            "t",
            f"tlx.buffer_load({tile.pointer}, {offsets(tile.shape)}, {pick_mask(k, tile, True)})",
        )
    if how == "desc.load":
        return k.let("t", "{}.load({})".format(*descriptor(k, tile)))
    if how == "atomic":
        return k.let("t", f'tl.atomic_add({tile.pointers}, 1, sem="relaxed")')
    if how == "reversed":  # Each thread reads what another warp wrote.
        last = tile.nbytes // tile.dtype.size - 1
        return k.let("t", f"tl.load({tile.pointer} + ({last} - {offsets(tile.shape)}))")
    return k.let("t", f"tl.load({tile.pointers})")
