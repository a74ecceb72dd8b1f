"""AMD's warp pipelines, pinned layouts and scheduling controls."""

from fuzz.arena import BF16, F16, F32
from fuzz.statements.dots import in_buffers
from fuzz.storage import buffers
from fuzz.transfers import BY_GROUP, pick_load, start_load
from fuzz.values import input_tile, keep, pick_dtype, pick_shape, pick_trips, repeat, tensor
from fuzz.writer import Writer, statement


def _waves(k: Writer) -> list[int]:
    """The task's waves, along rows and columns."""
    warps = k.at.task.warps
    rows = k.pick("waves along rows", [n for n in (1, 2, 4, 8) if n <= warps])
    return [rows, warps // rows]


@statement(weight=3, cost=3, when=lambda k: k.at.task.fits_dots, needs="mfma")
def pinned_dot(k: Writer) -> None:
    """Operands are read in an MFMA layout that the kernel chooses."""
    dtype, size, waves = k.pick("dtype", [F16, BF16]), k.pick("size", [16, 32]), _waves(k)
    width = 8 if k.has("wide_lds_reads") else 4
    m, n, depth = k.pick("rows", [64, 32]), k.pick("n", [32, 64]), k.pick("k", [32, 64])
    shape = f"{k.target.mfma_version}, {[size, size, 64 // size * width]}"
    mfma, made = (
        k.name("mfma"),
        f"tlx.amd_mfma_layout({shape}, {k.chance('transposed', 50)}, {waves})",
    )
    with k.placed(k.main.top):  # An unrolled loop could not assign it again.
        k.emit(f"{mfma}: tl.constexpr = {made}")
    sources = [
        in_buffers(k, x, dtype, k.chance("transposed", 40)) for x in [(m, depth), (depth, n)]
    ]
    acc = k.let("acc", f"tlx.zeros({(m, n)}, tl.float32, {mfma})")
    how = k.way("mfma", ["tl.dot", "transient", "persistent"])
    with repeat(k, pick_trips(k, (1, 2, 3))):
        layouts = [f"tlx.dot_operand_layout({number}, {mfma}, {width})" for number in (0, 1)]
        a, b = (
            k.let("t", f"tlx.local_load({source()}, layout={layout})")
            for source, layout in zip(sources, layouts, strict=True)
        )
        k.emit(*["tlx.amd_sched_barrier(0)"] * k.chance("sched_barrier", 20))
        if how == "tl.dot":
            k.emit(f"{acc} = tl.dot({a}, {b}, {acc})")
        else:
            k.emit(f'{acc} = tlx.amd_mfma_commit(tlx.amd_scheduled_mfma({a}, {b}, {acc}, "{how}"))')
    keep(k, f"tlx.release_layout({acc})", (m, n), F32)


@statement(weight=2, cost=2)
def pinned_layout(k: Writer) -> None:
    """A tensor's bits are dealt out to registers, lanes and warps in any order."""
    dtype, threads = pick_dtype(k), k.lanes * k.at.task.warps
    shape = pick_shape(k, dtype=dtype, per_thread=8)
    bits = [
        1 << bit
        for bit in range((shape[0] * shape[-1] if shape[1:] else shape[0]).bit_length() - 1)
    ]
    count = threads.bit_length() - 1
    by_thread = tuple(
        bits.pop(k.pick("bit", range(len(bits)))) if bits else 0 for _ in range(count)
    )
    if bits and by_thread[0] and k.chance("xor", 25):
        k.features.add("pin:xor")
        by_thread = (by_thread[0] ^ bits[-1], *by_thread[1:])
    extents, strides = ((2,) * count, (2,) * len(bits) or (1,)), (by_thread, tuple(bits) or (0,))
    layout = f"tlx.layout(shape={extents}, stride={strides})"
    if k.way("pin", ["require_layout", "local_load"]) == "local_load":
        buffer = buffers(k, shape, dtype)[0]
        k.emit(f"tlx.local_store({buffer}, {tensor(k, shape, dtype)})")
        value = k.let("t", f"tlx.local_load({buffer}, layout={layout})")
    else:
        value = k.let("t", f"tlx.require_layout({tensor(k, shape, dtype)}, {layout})")
    k.block()
    keep(k, f"tlx.release_layout({value})", shape, dtype)


def warp_pipeline(k: Writer) -> None:
    """A whole program, as stages exclude tasks: a GEMM's loop, with half of the waves behind."""
    dtype, steps = k.pick("dtype", [F16, BF16]), k.pick("steps", [1, 2, 3, 5])
    m, n, depth = k.pick("rows", [64, 128]), k.pick("n", [64, 32]), k.pick("k", [32, 64])
    shapes, slots = [(m, depth), (depth, n)], 3
    rings = [buffers(k, shape, dtype, slots) for shape in shapes]
    tiles = [lambda i, x=x: input_tile(k, dtype, x, i, steps + 2) for x in shapes]
    ways = [pick_load(k, tile("0")) for tile in tiles]
    groups = sum(how in BY_GROUP for how in ways)

    def refill(step: str) -> None:
        for how, tile, ring in zip(ways, tiles, rings, strict=True):
            start_load(k, how, tile(step), ring[f"({step}) % {slots}"])

    refill("0")
    refill("1")
    k.emit(*[f"tlx.async_load_wait_group({groups})"] * bool(groups))
    acc, step = k.let("acc", f"tl.zeros({(m, n)}, tl.float32)"), k.name("n")
    with k.under(f"for {step} in range(zero + {steps}):"):
        with k.under(f"with tlx.warp_pipeline_stage(priority={k.pick('priority', [None, 1])}):"):
            refill(f"{step} + 2")
            slot = f"{step} % {slots}"
            a, b = (k.let("t", f"tlx.local_load({ring[slot]}, relaxed=True)") for ring in rings)
        k.emit(*[f"tlx.async_load_wait_group({groups})"] * bool(groups))
        with k.under("with tlx.warp_pipeline_stage():"):
            k.emit(f"{acc} = tl.dot({a}, {b}, {acc})")
    k.emit(*["tlx.async_load_wait_group(0)"] * bool(groups))
    keep(k, acc, (m, n), F32)
