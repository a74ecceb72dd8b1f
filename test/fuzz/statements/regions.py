"""Regions of tasks: independent ones, rings, and data handed back and forth."""

from dataclasses import replace

from fuzz.arena import BF16, F16, F32, I8, I32, I64, Shape, Tile
from fuzz.rings import Ring
from fuzz.statements.clusters import in_cluster, of_rank, publish_barriers
from fuzz.statements.dots import left_operand, product
from fuzz.storage import allocate, descriptor, fits_tma
from fuzz.tasks import Role, Signal, inside, outside_regions, plan, region
from fuzz.transfers import (
    fill,
    pick_store,
    read_global,
    start_store,
    write_global,
)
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
    variable,
)
from fuzz.views import view
from fuzz.writer import Writer, statement

_SCRATCH_USERS = ["reduction", "scan", "conversion", "call", "lookup", "scalar_atomic"]
_RARELY = [0, 0, 0, 1]


@statement(weight=5, cost=1, when=outside_regions)
def independent_tasks(k: Writer) -> None:
    tasks = plan(k, [Role(replicated=True)] * k.pick("tasks", [2, 2, 3]))
    meet = in_cluster(k) and k.chance("cluster barrier", 50)
    with region(k, tasks):
        for task in tasks:
            with inside(k, task):
                if k.chance("scalar", 50):
                    keep(k, scalar(k), ())
                if (task.registers or 256) < 80:
                    k.block([0, 1], ["pressure"])
                k.block([0, 1, 1, 2])
                k.emit(*["tlx.cluster_barrier()"] * meet)


@statement(weight=2.5, cost=0, when=outside_regions)
def scratch_around_regions(k: Writer) -> None:
    """Triton's scratch is in use just before, between and after regions, as are their captures."""
    k.block([1], _SCRATCH_USERS)
    for _ in range(k.pick("regions", [1, 1, 2, 2, 3])):
        k.block([1], ["independent_tasks"])
        k.block([0, 1], _SCRATCH_USERS)


def _capture(k: Writer) -> str:
    """Make a value outside a region. Gives an int32 scalar that a task computes from it."""
    how = k.way("capture", ["int32", "int64", "float", "half", "int8", "bool", "pointer", "buffer"])
    if how == "pointer":
        name = k.let("p", f"{input_tile(k, I32, (16,)).pointer} + ({scalar(k)} & 15)")
        return f"tl.load({name})"
    if how == "buffer":
        array = allocate(k, (32,), I32, 2)
        name = k.let("buffer", f"{array}[{scalar(k)} & 1]")
        k.emit(f"tlx.local_store({name}, {tensor(k, (32,))})")
        return f"tl.sum(tlx.local_load({name}) * tl.arange(0, 32))"
    dtype = {"int64": I64, "float": F32, "half": F16, "int8": I8}.get(how, I32)
    value = f"tl.load({input_tile(k, dtype, (1,)).pointer})"
    if how == "int64":
        return f"({k.let('c', f'{value} * 0x100000003')} >> 20).to(tl.int32)"
    return f"{k.let('c', value + ' > 0' * (how == 'bool'))}.to(tl.int32)"


@statement(weight=2.5, cost=2, when=outside_regions)
def captures(k: Writer) -> None:
    """Values of every width enter a region, and are read at the start or the end of each task."""
    tasks = plan(k, [Role(replicated=True)] * k.pick("tasks", [2, 2, 3]))
    values = [_capture(k) for _ in range(k.pick("captures", [1, 2, 3, 5, 8]))]
    k.block([0, 1], _SCRATCH_USERS)
    with region(k, tasks):
        for task in tasks:
            with inside(k, task):
                k.block([0, 0, 1], _SCRATCH_USERS)
                used = [value for value in values if not k.chance("unused", 30)] or ["zero"]
                keep(k, f"({' + '.join(f'{x} * {3**n}' for n, x in enumerate(used))})", ())


@statement(cost=3, when=outside_regions)
def several_producers(k: Writer) -> None:
    """Two tasks each write half of every item of a pipe."""
    *producers, consumer = tasks = plan(k, [Role()] * 3)
    dtype, items = pick_dtype(k), pick_trips(k, (1, 3, 5))
    rows, columns = shape = pick_shape(k, TILES, dtype, min(task.warps for task in tasks))
    stages, half = k.pick("stages", [1, 2]), (rows // 2, columns)
    k.shared_bytes += stages * rows * columns * dtype.size
    pipe = k.let("ring", f"tlx.pipe({stages}, ({shape}, {dtype}), producers=2)")
    with region(k, tasks):
        for number, task in enumerate(producers):
            with inside(k, task), repeat(k, items) as i:
                part = f"tlx.local_slice({pipe}.acquire({i}), [{number * half[0]}, 0], {half})"
                k.emit(f"tlx.local_store({part}, {tensor(k, half, dtype)})", f"{pipe}.commit({i})")
                k.block(_RARELY)
        with inside(k, consumer), repeat(k, items) as i:
            value = k.let("t", f"tlx.local_load({pipe}.wait({i}))")
            k.emit(f"{pipe}.release({i})")
            keep(k, value, shape, dtype)


@statement(weight=2.5, cost=3, when=outside_regions)
def handoff(k: Writer) -> None:
    """One task writes global or shared memory, and another reads it, round after round."""
    tasks = writer, reader = plan(k, [Role(), Role()])
    dtype, rounds = pick_dtype(k), pick_trips(k)
    shape = pick_shape(k, dtype=dtype, warps=min(writer.warps, reader.warps), per_thread=32)
    shared = k.way("handoff", ["global", "global", "global", "shared"]) == "shared"
    tile = scratch_tile(k, dtype, shape)
    buffer = f"{allocate(k, shape, dtype)}[0]" if shared else ""
    ready, done = Signal(k, writer, reader, 14), Signal(k, reader, writer, 15)
    with region(k, tasks):
        with inside(k, writer), repeat(k, rounds) as turn:
            if shared:
                fill(k, input_tile(k, dtype, shape), buffer)
            else:
                write_global(k, tile)
            ready.send()
            k.block(_RARELY)
            done.wait(turn)
        with inside(k, reader), repeat(k, rounds) as turn:
            ready.wait(turn)
            value = k.let("t", f"tlx.local_load({buffer})") if shared else read_global(k, tile)
            done.send()
            keep(k, value, shape, dtype)
            k.block(_RARELY)


@statement(weight=1.5, cost=3, when=outside_regions)
def across_a_region(k: Writer) -> None:
    """Only a region's entry and exit order a worker's accesses to global memory."""
    tasks = plan(k, [Role(), Role()])
    dtype = pick_dtype(k)
    warps = min(task.warps for task in tasks)
    tile = scratch_tile(k, dtype, pick_shape(k, dtype=dtype, warps=warps))
    enters = k.chance("enters", 50)

    def access(writes: bool) -> None:
        if writes:
            write_global(k, tile)
        else:
            keep(k, read_global(k, tile), tile.shape, dtype)

    if enters:
        access(writes=True)
    with region(k, tasks):
        for task in tasks:
            with inside(k, task):
                k.block(_RARELY)
                if not task.default:
                    access(writes=not enters)
    if not enters:
        access(writes=False)


def _consume(k: Writer, ring: Ring, use: str, tile: Tile, items: int) -> None:
    dtype, shape, asynchronous = tile.dtype, tile.shape, k.has("register_dots")
    if use == "dot":
        rows = 16 * k.at.task.warps
        a = left_operand(k, (rows, shape[0]), dtype, asynchronous)
        acc = variable(k, (rows, shape[1]), F32)
    with repeat(k, items) as i:
        buffer = ring.wait(i)
        if use == "dot":
            b = buffer if asynchronous else f"tlx.local_load({buffer})"
            k.emit(f"{acc} = {product(asynchronous, a(), b, acc)}")
            ring.release(i)
        elif use == "store":
            target = scratch_tile(k, dtype, shape, each_trip=True)
            start_store(k, pick_store(k, target), target, buffer)
            k.emit(f"tlx.async_descriptor_store_wait(0, read_only={k.chance('read only', 50)})")
            ring.release(i)
        else:
            window, part = view(k, buffer, shape)
            value = k.let("t", f"tlx.local_load({window})")
            ring.release(i)
            keep(k, value, part, dtype)
        k.block(_RARELY)
    k.emit(*["tlx.async_descriptor_store_wait(0)"] * (use == "store"))


@statement(weight=4, cost=3, when=outside_regions)
def ring(k: Writer) -> None:
    """A producer runs some stages ahead of its consumers."""
    use = k.way("consume", ["load", "load", "dot", *["store"] * k.has("tma")])
    producer, consumer = tasks = plan(k, [Role(), Role(dots=use == "dot", replicated=True)])
    shape: Shape
    if use == "dot":
        dtype = k.pick("dtype", [F16, BF16])
        shape = k.pick("k", [16, 32]), k.pick("n", [16, 32, 64])
    else:
        dtype = pick_dtype(k)
        shape = pick_shape(k, dtype=dtype, warps=min(producer.warps * 2, consumer.warps))
    model, items = Tile(dtype, shape, "0", "0", 0), pick_trips(k, (1, 3, 5, 8, 12))
    share = replace(model, shape=(shape[0] // k.cluster, *shape[1:]))
    may_share = (
        in_cluster(k)
        and len(shape) == 2
        and share.shape[0] >= 8
        and fits_tma(k, share)
        and k.has("tma_multicast")
    )
    how = k.way("ring", ["barriers", "pipe", *["multicast"] * 6 * may_share])
    slots = Ring(k, model, consumer.replicas, how)
    if how == "multicast" and k.at.nested:
        publish_barriers(k)
    with region(k, tasks):
        with inside(k, producer):
            with repeat(k, items) as i:
                tile = input_tile(k, dtype, shape)
                if how == "multicast":
                    desc, at = descriptor(k, of_rank(tile, "0"), block=share.shape)
                    k.emit(f"{slots.pipe}.load({i}, ({desc}, {at}))")
                else:
                    slots.produce(i, tile)
                k.block([0] * 5 + [1])
            k.emit(*[f"{slots.pipe}.drain({items})"] * (how == "multicast"))
        with inside(k, consumer):
            _consume(k, slots, use, model, items)
