"""Blackwell's tensor memory and its dots. `dots` says why sums are exact."""

from collections.abc import Callable

from fuzz.arena import BF16, F8, F16, F32, I8, I32, DType, Shape, cast
from fuzz.rings import Ring
from fuzz.statements.clusters import in_cluster, publish_barriers
from fuzz.statements.dots import Operand, in_buffers
from fuzz.storage import barrier, buffers, home
from fuzz.tasks import Role, inside, outside_regions, plan, region
from fuzz.transfers import fill
from fuzz.values import condition, index, input_tile, keep, pick_trips, repeat, tensor
from fuzz.writer import Writer, statement

_LANES = 128


def _has_columns(k: Writer) -> bool:
    """Every array keeps its columns, of which a statement takes at most 256 for each replica."""
    return k.tmem_columns + 256 * k.at.task.replicas <= k.target.tmem_columns


def _reaches_lanes(k: Writer) -> bool:
    return k.at.task.fits_dots and _has_columns(k)


def _may_multiply(k: Writer) -> bool:
    return _reaches_lanes(k) and not k.paired


def _tiles(k: Writer, shape: Shape, dtype: DType | str, slots: int = 1, extra: str = "") -> str:
    """An array in tensor memory, right here."""
    k.tmem_columns += shape[1] * slots * k.at.task.replicas * (not extra)
    return k.let(
        "tmem", f"tlx.local_alloc({shape}, {dtype}, {slots}, tlx.storage_kind.tmem{extra})"
    )


def _tile(k: Writer, shape: Shape, dtype: DType) -> str:
    """A tile that only this replica uses, allocated here or further out."""
    task, (place, captured) = k.at.task, home(k, "tensor memory")
    slots = task.replicas if captured else 1
    with k.placed(place):
        return f"{_tiles(k, shape, dtype, slots)}[{task.replica if captured else 0}]"


def _finished(k: Writer, start: Callable[[str], str], two_ctas: bool = False) -> None:
    """Start a dot, whose call `start` completes with more arguments, and wait for its end."""
    how, pair = (
        k.way("dot's end", ["blocking", "mBarriers", "commit"]),
        ", two_ctas=True" * two_ctas,
    )
    if how == "blocking":
        k.emit(start(pair))
        return
    if two_ctas:
        done, phase, advance = k.let("done", "tlx.alloc_barriers(1)") + "[0]", "0", []
        publish_barriers(k)
    else:
        done, phase, advance = barrier(k)
    if how == "mBarriers":
        k.emit(start(f", mBarriers=[{done}]{pair}"))
    else:
        k.emit(start(f", force_async=True{pair}"), f"tlx.tcgen05_commit({done}{pair})")
    k.block([0, 0, 0, int(not k.reference)], ["reduction", "conversion"])
    k.emit(f"tlx.barrier_wait({done}, {phase})", *advance)


def multiply(k: Writer, a: str, b: str, shape: Shape, dtype: DType) -> str:
    """The product of two buffers, in registers."""
    acc = _tile(k, shape, dtype)
    _finished(k, f"tlx.async_dot({a}, {b}, {acc}, False, out_dtype={dtype}{{}})".format)
    return f"tlx.local_load({acc})"


def _window(k: Writer, tile: str, shape: Shape, dtype: DType) -> tuple[str, Shape]:
    """Some columns of a tile."""
    how, (rows, columns) = k.way("tmem view", ["whole", "subslice", "local_slice"]), shape
    if how == "whole" or columns & (columns - 1):
        return tile, shape
    width = max(columns // k.pick("part", [2, 4]), 4 // dtype.size)
    start = k.pick("start", range(0, columns, width))
    if how == "subslice":
        return f"tlx.subslice({tile}, {start}, {width})", (rows, width)
    return f"tlx.local_slice({tile}, [0, {start}], [{rows}, {width}])", (rows, width)


@statement(weight=3, cost=2, when=_reaches_lanes, needs="tcgen05")
def tmem_views(k: Writer) -> None:
    """A tile is stored, partly overwritten, and read through a slice, an alias or another type."""
    dtype, slots = k.pick("dtype", [F32, F32, I32, F16, BF16, F8]), k.pick("slots", [1, 2, 3])
    shape = k.pick("rows", [128, 128, 64]), k.pick("columns", [16, 4, 8, 32, 64, 24])
    array = _tiles(k, shape, dtype, slots)
    slot = k.let("slot", index(k, slots))
    tile = k.let("tile", f"{array}[{slot}]")
    k.emit(f"tlx.local_store({tile}, {tensor(k, shape, dtype)})")
    k.block()
    if k.chance("update", 50):
        window, part = _window(k, tile, shape, dtype)
        k.emit(f"tlx.local_store({window}, {tensor(k, part, dtype)})")
    how = k.way("tmem alias", ["none", *["reinterpreted", "reuse"] * (dtype.size == 4)])
    if how == "reinterpreted":
        tile, dtype = f"tlx.local_reinterpret({tile}, tl.int32)", I32
    elif how == "reuse":
        tile, dtype = f"{_tiles(k, shape, I32, slots, f', reuse={array}')}[{slot}]", I32
    window, part = _window(k, tile, shape, dtype)
    keep(k, f"(tlx.local_load({window}){' >> 20' * (how != 'none')})", part, dtype)


def _left(k: Writer, shape: Shape, dtype: DType) -> Operand:
    copies = shape[0] == _LANES and shape[1] & (shape[1] - 1) == 0 and not k.paired
    in_tmem = ["stored", *["copied"] * copies] * (dtype != I8)
    how = k.way("tmem operand", ["shared", "shared", *in_tmem])
    if how == "shared":
        return in_buffers(k, shape, dtype, dtype != F32 and k.chance("transposed", 30))
    tile = _tile(k, shape, dtype)
    if how == "stored":
        k.emit(f"tlx.local_store({tile}, {tensor(k, shape, dtype)})")
    else:
        k.emit(f"tlx.tmem_copy({in_buffers(k, shape, dtype, False)()}, {tile})")
    return lambda: tile


def _right(k: Writer, shape: Shape, dtype: DType) -> Operand:
    is_narrow = (shape[1] & -shape[1]) * dtype.size < 32
    return in_buffers(k, shape, dtype, dtype == F32 or is_narrow or k.chance("transposed", 50))


def _operand_type(k: Writer) -> tuple[DType, DType, int]:
    """The operands' type, the sum's, and K."""
    dtype = k.pick("dtype", [F16, F16, BF16, F32, F8, *[I8] * k.has("int8_dots")])
    summed = I32 if dtype == I8 else F16 if dtype in (F16, F8) and k.chance("fp16", 20) else F32
    return dtype, summed, k.pick("k", [32, 64] if dtype.size == 1 else [16, 32, 48])


@statement(weight=6, cost=3, when=_may_multiply, needs="tcgen05")
def tmem_dots(k: Writer) -> None:
    """Several dots sum into one accumulator, and only the last is awaited."""
    (dtype, summed, depth), m = _operand_type(k), k.pick("rows", [128, 128, 64])
    n = k.pick("n", [16, 8, 32, 64, 48])
    a, b = _left(k, (m, depth), dtype), _right(k, (depth, n), dtype)
    acc = _tile(k, (m, n), summed)
    is_stored = k.chance("stored first", 50)
    k.emit(*[f"tlx.local_store({acc}, {tensor(k, (m, n), summed)})"] * is_stored)
    with repeat(k, pick_trips(k, (1, 2, 3))) as i:
        flags = f"pred={condition(k)[0]}" if is_stored else f"use_acc={i} > 0"
        k.emit(f"tlx.async_dot({a()}, {b()}, {acc}, {flags}, force_async=True, out_dtype={summed})")
    _finished(k, f"tlx.async_dot({a()}, {b()}, {acc}, out_dtype={summed}{{}})".format)
    k.block()
    window, part = _window(k, acc, (m, n), summed)
    keep(k, f"tlx.local_load({window})", part, summed)


@statement(weight=2, cost=4, when=_may_multiply, needs="tcgen05")
def tmem_chain(k: Writer) -> None:
    """As in attention, a product is converted in its own columns, and is the next one's A."""
    dtype, depth = k.pick("dtype", [F16, BF16]), k.pick("k", [16, 32])
    inner, n = k.pick("inner", [32, 16, 64]), k.pick("n", [16, 32, 64])
    a, b = _left(k, (_LANES, depth), dtype), _right(k, (depth, inner), dtype)
    c = _right(k, (inner, n), dtype)
    scores, acc = _tiles(k, (_LANES, inner), F32), _tile(k, (_LANES, n), F32)
    weights = _tiles(k, (_LANES, inner), dtype, 1, f", reuse={scores}")
    with repeat(k, pick_trips(k, (1, 2, 4))) as i:
        _finished(k, f"tlx.async_dot({a()}, {b()}, {scores}[0], False{{}})".format)
        k.emit(f"tlx.local_store({weights}[0], {cast(f'tlx.local_load({scores}[0])', F32, dtype)})")
        _finished(k, f"tlx.async_dot({weights}[0], {c()}, {acc}, {i} > 0{{}})".format)
    keep(k, f"tlx.local_load({acc})", (_LANES, n), F32)


@statement(weight=2, cost=4, when=_may_multiply, needs="tcgen05")
def scaled_dot(k: Writer) -> None:
    """MXFP8 or MXFP4, with scales of 1 or 2. In FP4 the bytes -2 to 2 are halves of up to 6."""
    n, operands, scales = k.pick("n", [32, 64, 128]), [], []
    for rows in (_LANES, n):
        is_fp4 = k.chance("fp4", 40)
        tile = input_tile(k, I8 if is_fp4 else F8, (rows, 64 if is_fp4 else 128))
        operands.append(buffers(k, tile.shape, tile.dtype)[0])
        fill(k, tile, operands[-1], "local_store")
        how = k.way("scales", ["shared", "stored", "copied"])
        shape = (_LANES, 4) if how == "stored" else (1, 512)
        scale = f"{_tiles(k, shape, I8)}[0]" if how == "stored" else buffers(k, shape, I8)[0]
        k.emit(f"tlx.local_store({scale}, (({tensor(k, shape)} & 1) + 127).to(tl.int8))")
        if how == "copied":
            source, scale = scale, f"{_tiles(k, (_LANES, 4), I8)}[0]"
            k.emit(f"tlx.tmem_copy({source}, {scale})")
        scales += [scale, '"e2m1"' if is_fp4 else '"e4m3"']
    acc = _tile(k, (_LANES, n), F32)
    arguments = f"{operands[0]}, tlx.local_trans({operands[1]}), {acc}, {', '.join(scales)}, False"
    _finished(k, f"tlx.async_dot_scaled({arguments}{{}})".format)
    keep(k, f"(tlx.local_load({acc}) * 4)", (_LANES, n), F32)


@statement(
    weight=40,
    cost=3,
    when=lambda k: k.paired and in_cluster(k) and _reaches_lanes(k),
    needs="tcgen05",
)
def paired_dot(k: Writer) -> None:
    (dtype, summed, depth), m = _operand_type(k), k.pick("rows", [128, 128, 64])
    half, summed = k.pick("n", [16, 32]), F32 if summed == F16 else summed
    a, b = _left(k, (m, depth), dtype), _right(k, (depth, half), dtype)
    acc = _tile(k, (m, 2 * half), summed)
    k.emit('tlx.fence("async_shared")', "tlx.cluster_barrier()")
    start = f"tlx.async_dot({a()}, {b()}, {acc}, False, out_dtype={summed}{{}})".format
    if k.way("paired dot", ["in both", "in both", "in the even CTA"]) == "in both":
        _finished(k, start, True)
    else:
        k.emit(f"if rank % 2 == 0: {start(', two_ctas=True')}", "tlx.cluster_barrier()")
    keep(k, f"tlx.local_load({acc})", (m, 2 * half), summed)
    k.emit("tlx.cluster_barrier()")


@statement(
    weight=4, cost=4, when=lambda k: outside_regions(k) and _may_multiply(k), needs="tcgen05"
)
def mma_task(k: Writer) -> None:
    """One task loads, another only starts dots, and a third reads two accumulators in turn."""
    loader, issuer, reader = tasks = plan(k, [Role(), Role(), Role(dots=True)])
    dtype, items = k.pick("dtype", [F16, BF16]), pick_trips(k, (1, 3, 5))
    shape = depth, n = k.pick("k", [16, 32]), k.pick("n", [16, 32, 64])
    a, acc = _left(k, (_LANES, depth), dtype), _tiles(k, (_LANES, n), F32, 2)
    if "tmem operand:copied" in k.features:  # Only the task that copies may rely on the order.
        done, phase, advance = barrier(k)
        k.emit(f"tlx.tcgen05_commit({done})", f"tlx.barrier_wait({done}, {phase})", *advance)
    ring = Ring(k, input_tile(k, dtype, shape), 1, "barriers")
    ready, read = (k.let(name, "tlx.alloc_barriers(2)") for name in ("ready", "read"))
    with region(k, tasks):
        with inside(k, loader), repeat(k, items) as i:
            ring.produce(i, input_tile(k, dtype, shape))
        with inside(k, issuer), repeat(k, items) as i:
            k.emit(f"tlx.barrier_wait({read}[{i} % 2], ({i} // 2 & 1) ^ 1)")
            signals = f"mBarriers=[{ring.empty}[{i} % {ring.stages}], {ready}[{i} % 2]]"
            k.emit(f"tlx.async_dot({a()}, {ring.wait(i)}, {acc}[{i} % 2], False, {signals})")
        with inside(k, reader), repeat(k, items) as i:
            k.emit(f"tlx.barrier_wait({ready}[{i} % 2], {i} // 2 & 1)")
            value = k.let("t", f"tlx.local_load({acc}[{i} % 2])")
            k.emit(f"tlx.barrier_arrive({read}[{i} % 2])")
            keep(k, value, (_LANES, n), F32)
