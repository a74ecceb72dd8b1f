"""One task's use of global memory: round trips, and the edges of tensors."""

from fuzz.arena import F16, I8, I32, offsets
from fuzz.storage import barrier, buffers
from fuzz.transfers import read_global, write_global
from fuzz.values import (
    TILES,
    input_tile,
    keep,
    pick_dtype,
    pick_shape,
    pick_trips,
    repeat,
    scalar,
    scratch_tile,
    tensor,
)
from fuzz.writer import Writer, statement


@statement(cost=2, needs="tma")
def overhang(k: Writer) -> None:
    """A TMA copy whose box lies partly outside its tensor."""
    dtype = pick_dtype(k)
    rows, columns = shape = pick_shape(k, TILES, dtype)
    tile, unit = scratch_tile(k, dtype, shape), 16 // dtype.size
    how = k.way("overhang", ["load", "load", "store"])
    signs = [1, -1] if how == "load" else [1]  # A store's offsets may not be negative.
    row = k.pick("row", [0, 1, 5, rows]) * k.pick("sign", signs)
    column = k.pick("column", [0, unit, columns - unit]) * k.pick("sign", signs)
    arguments = f"{tile.pointer}, {[*shape]}, [{columns}, 1], {[*shape]}"
    desc = k.let("desc", f"tl.make_tensor_descriptor({arguments})")
    buffer, at = buffers(k, shape, dtype)[0], f"[zero + {row}, zero + {column}]"
    if how == "store":
        k.emit(f"tlx.local_store({buffer}, {tensor(k, shape, dtype)})")
        k.emit(f"tlx.async_descriptor_store({desc}, {buffer}, {at})")
        k.emit("tlx.async_descriptor_store_wait(0)")
        return
    landed, phase, advance = barrier(k)
    k.emit(f"tlx.barrier_expect_bytes({landed}, {tile.nbytes})")
    k.emit(f"tlx.async_descriptor_load({desc}, {buffer}, {at}, {landed})")
    k.emit(f"tlx.barrier_wait({landed}, {phase})", *advance)
    keep(k, f"tlx.local_load({buffer})", shape, dtype)


@statement(weight=0.7)
def masked_access(k: Writer) -> None:
    dtype = k.pick("dtype", [I32, F16, I8])
    shape = pick_shape(k, dtype=dtype)
    source, target = input_tile(k, dtype, shape), scratch_tile(k, dtype, shape, each_trip=True)
    value = f"tl.load({source.pointers}, {offsets(shape)} < 90 + ({scalar(k)} & 15), 3)"
    k.emit(f"tl.store({target.pointers}, {value}, ({offsets(shape)} + zero) % 5 != 1)")


@statement(weight=3, cost=2)
def round_trip(k: Writer) -> None:
    dtype = pick_dtype(k)
    tile = scratch_tile(k, dtype, pick_shape(k, dtype=dtype, per_thread=32))
    steps = k.pick("steps", ["write read"] * 4 + ["read write", "write write read"])
    between = k.way(
        "between", ["nothing", "debug_barrier", "debug_barrier", *["fence"] * k.has("ptx")]
    )
    lines = {"debug_barrier": ["tl.debug_barrier()"], "fence": ['tlx.fence("gpu")']}
    with repeat(k, pick_trips(k)):
        for step in steps.split():
            if step == "write":
                write_global(k, tile)
            else:
                keep(k, read_global(k, tile), tile.shape, dtype)
            k.emit(*lines.get(between, []))
        k.block([0, 0, 0, 1])
