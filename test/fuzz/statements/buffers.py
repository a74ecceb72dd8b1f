"""One task's use of shared memory: views, aliases and pipelines."""

from fuzz.arena import F8, F16, I8, I32, cast, offsets
from fuzz.storage import allocate, buffers, descriptor
from fuzz.transfers import (
    BY_BARRIER,
    BY_GROUP,
    fill,
    pick_load,
    pick_store,
    start_load,
    start_store,
    wait_for_stores,
)
from fuzz.values import (
    ROWS,
    TILES,
    condition,
    index,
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
from fuzz.views import gather, pick_layout, view
from fuzz.writer import Writer, statement


@statement(weight=3, cost=2)
def views(k: Writer) -> None:
    """Fill a buffer, let other statements run, and use it through views."""
    dtype = pick_dtype(k)
    shape, slots = pick_shape(k, dtype=dtype), k.pick("slots", [1, 1, 2])
    layout = pick_layout(k, shape, ["inferred"] * 7 + ["plain", "columns", "padded"])
    array = buffers(k, shape, dtype, slots, layout)
    buffer = k.let("buffer", array[index(k, slots)])
    fill(k, input_tile(k, dtype, shape), buffer, "local_store" if layout else "")
    k.block()
    if k.chance("update", 35):
        window, part = view(k, buffer, shape, row_major=not layout)
        value = tensor(k, part, dtype)
        if k.chance("scatter", 25):
            k.features.add("view:scatter")
            indices = f"({offsets(part)} * 5 + 3) % {part[-1]}"  # A permutation of each row.
            k.emit(f"tlx.local_scatter({window}, {value}, {indices}, {len(part) - 1})")
        else:
            if k.chance("scalar", 20):
                k.features.add("view:scalar store")
                value = k.pick("number", ["1", cast(f"{scalar(k)} & 3", I32, dtype)])
            k.emit(f"tlx.local_store({window}, {value})")
    window, part = view(k, buffer, shape, row_major=not layout)
    if k.chance("gather", 15):
        k.features.add("view:gather")
        keep(k, gather(k, window, part)[0], part, dtype)
    else:
        keep(k, f"tlx.local_load({window})", part, dtype)


@statement(weight=1.5, cost=2)
def transposed_buffer(k: Writer) -> None:
    """A tile, or a window of one, is transposed into another buffer or in place."""
    dtype = k.pick("dtype", [I8, I8, F8, F16])
    shape = pick_shape(k, [each for each in TILES if min(each) >= 16], dtype, per_thread=64)
    source = target = k.let("buffer", buffers(k, shape, dtype)[0])
    fill(k, input_tile(k, dtype, shape), source)
    how = k.way("transpose", ["whole", "window", *["in place"] * (shape[0] == shape[1])])
    if how == "window" and shape[0] > 16:
        shape = (shape[0] // 2, shape[1])
        source = f"tlx.local_slice({source}, [({index(k, 2)}) * {shape[0]}, 0], {shape})"
    if how != "in place":
        target = buffers(k, shape[::-1], dtype)[0]
    k.emit(f"tlx.local_transpose({target}, {source})")
    k.block()
    keep(k, f"tlx.local_load({target})", shape[::-1], dtype)


@statement(cost=2)
def carried_buffers(k: Writer) -> None:
    """Buffers of two allocations change places in a loop or a branch."""
    dtype = pick_dtype(k)
    shape = pick_shape(k, dtype=dtype)
    front, back = (k.let("buffer", buffers(k, shape, dtype)[0]) for _ in range(2))
    k.emit(f"tlx.local_store({front}, {tensor(k, shape, dtype)})")
    with repeat(k, pick_trips(k, (1, 2, 3))):
        k.emit(f"tlx.local_store({back}, {tensor(k, shape, dtype)})")
        k.block()
        keep(k, f"tlx.local_load({front})", shape, dtype)
        swap = f"{front}, {back} = {back}, {front}"
        k.emit(f"if {condition(k)[0]}: {swap}" if k.chance("branch", 50) else swap)


@statement(cost=2, needs="tma")
def predicated_load(k: Writer) -> None:
    """A TMA load, its arrival and its wait, which all happen or all do not."""
    dtype = pick_dtype(k)
    tile = input_tile(k, dtype, pick_shape(k, TILES, dtype))
    buffer, pred = buffers(k, tile.shape, dtype)[0], k.let("pred", condition(k)[0])
    k.emit(f"tlx.local_store({buffer}, {tensor(k, tile.shape, dtype)})")
    landed, (desc, at) = k.let("landed", "tlx.alloc_barriers(1)") + "[0]", descriptor(k, tile)
    k.emit(f"tlx.barrier_expect_bytes({landed}, {tile.nbytes}, {pred})")
    k.emit(f"tlx.async_descriptor_load({desc}, {buffer}, {at}, {landed}, {pred})")
    k.block([0, 0, 1], ["reduction", "conversion"])
    k.emit(f"tlx.barrier_wait({landed}, 0, {pred})")
    keep(k, f"tlx.local_load({buffer})", tile.shape, dtype)


@statement(cost=2)
def aliases(k: Writer) -> None:
    how = k.way("alias", ["reuse", *["spec", "distinct"] * k.has("ptx"), "reinterpret"])
    if how == "reinterpret":
        shape = pick_shape(k, ROWS, per_thread=4)
        buffer, wide = buffers(k, shape, I32)[0], (shape[0] * 4,)
        k.emit(f"tlx.local_store({buffer}, {tensor(k, shape)} * 0x10203)")
        keep(k, f"tlx.local_load(tlx.local_reinterpret({buffer}, tl.int8, {wide}))", wide, I8)
        return
    dtypes = [pick_dtype(k) for _ in range(2)]
    tiles = [input_tile(k, dtype, pick_shape(k, dtype=dtype)) for dtype in dtypes]
    if how == "distinct":  # The stride must be a multiple of each member's size.
        tiles[1] = input_tile(k, dtypes[0], tiles[0].shape)
    tiles.sort(key=lambda tile: -tile.nbytes)
    backing = "" if how == "reuse" else k.let("spec", "tlx.storage_alias_spec()")
    arrays = []
    for tile in tiles:
        reuse = f", reuse={backing}" if backing else ""
        arrays.append(allocate(k, tile.shape, tile.dtype, 1, reuse))
        backing = backing or arrays[0]
    if how == "distinct":
        group = f"tlx.reuse_group({', '.join(arrays)}, group_type=tlx.reuse_group_type.distinct)"
        k.emit(f"{backing}.set_buffer_overlap({group})")
    pairs = list(zip(tiles, arrays, strict=True))
    for together in [pairs] if how == "distinct" else [pairs[:1], pairs[1:]]:
        for tile, array in together:
            fill(k, tile, f"{array}[0]")
        for tile, array in together:
            keep(k, f"tlx.local_load({array}[0])", tile.shape, tile.dtype)


@statement(weight=1.5, cost=3, when=lambda k: k.at.trips <= 4)
def load_pipeline(k: Writer) -> None:
    """A task loads some items ahead of the one that it reads."""
    dtype = pick_dtype(k)
    shape = pick_shape(k, dtype=dtype, per_thread=8)
    ahead, items = k.pick("ahead", [1, 2, 3]), pick_trips(k, (2, 4, 6))
    stages = ahead + 1
    ring, how = buffers(k, shape, dtype, stages), pick_load(k, input_tile(k, dtype, shape))
    full = k.let("full", f"tlx.alloc_barriers({stages})") if how in BY_BARRIER else ""
    with repeat(k, items + ahead) as i:
        with k.under(f"if {i} < {items}:"):
            tile = input_tile(k, dtype, shape)
            start_load(k, how, tile, ring[f"{i} % {stages}"], f"{full}[{i} % {stages}]")
        if how in BY_GROUP:
            k.emit("else: tlx.async_load_commit_group()", f"tlx.async_load_wait_group({ahead})")
        elif how == "tdm":
            wait = "tlx.async_amd_descriptor_wait"
            k.emit(f"if {i} < {items}: {wait}({ahead})", f"else: {wait}(0)")
        with k.under(f"if {i} >= {ahead}:"):
            slot = f"({i} - {ahead}) % {stages}"
            if full:
                k.emit(f"tlx.barrier_wait({full}[{slot}], ({i} - {ahead}) // {stages} & 1)")
            keep(k, f"tlx.local_load({ring[slot]})", shape, dtype)
            if how not in (*BY_GROUP, "tdm"):  # Another statement's groups would count in the wait.
                k.block()
    k.emit(*["tlx.async_load_wait_group(0)"] * (how in BY_GROUP))


@statement(cost=2, when=lambda k: k.at.trips <= 4, needs="tma tdm")
def store_pipeline(k: Writer) -> None:
    """Several stores are in flight while the next buffer is written."""
    dtype = pick_dtype(k)
    shape, stages = pick_shape(k, dtype=dtype, per_thread=8), k.pick("stages", [1, 2, 3])
    ring = buffers(k, shape, dtype, stages)
    with repeat(k, pick_trips(k, (2, 4, 6))) as i:
        tile, buffer = scratch_tile(k, dtype, shape, each_trip=True), ring[f"{i} % {stages}"]
        early = k.chance("read only", 50)
        wait_for_stores(k, stages - 1, f", read_only={early}")
        k.emit(f"tlx.local_store({buffer}, {tensor(k, shape, dtype)})")
        start_store(k, pick_store(k, tile), tile, buffer)
    wait_for_stores(k)
