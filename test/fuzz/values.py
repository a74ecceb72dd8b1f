"""Where statements get their shapes, inputs and control flow, and where their results go."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence

from fuzz.arena import (
    BF16,
    F8,
    F16,
    F32,
    I8,
    I32,
    I64,
    DType,
    Shape,
    Tile,
    cast,
    offsets,
    piece_of,
    times,
    total,
)
from fuzz.writer import MAX_TRIPS, Variable, Writer

TILES = [(8, 16), (16, 16), (16, 32), (8, 64), (32, 32), (64, 16), (16, 64), (8, 128), (64, 32)]
TILES += [(32, 64), (128, 16), (16, 128), (64, 64), (64, 64), (32, 128)]
ROWS = [(128,), (256,), (256,), (512,), (1024,), (2048,)]
SMALL = [(32,), (4, 8), (2, 64), (64, 2)]  # Fewer elements than threads.
MASK = "0xFFFFF"  # Keeps a running checksum from overflowing.

_STEP = 128  # Elements between the windows of input that successive trips read.
_MAX_VARIABLES = 3


def pick_dtype(k: Writer) -> DType:
    return k.pick("dtype", [I32] * 4 + [F16] * 4 + [F32] * 3 + [BF16, I8, I64, F8])


def _largest(k: Writer) -> int:
    """The bytes of the largest tile."""
    return 16384 if k.target.shared_bytes > 1 << 17 else 8192


def pick_shape(
    k: Writer,
    shapes: Sequence[Shape] = (*ROWS, *TILES),
    dtype: DType = I32,
    warps: int = 0,
    per_thread: int = 16,
) -> Shape:
    """One of `shapes` that compiles quickly, often that of a variable."""
    most = min((warps or k.at.task.warps) * 32 * per_thread, _largest(k) // dtype.size)
    fitting = [shape for shape in shapes if math.prod(shape) <= most]
    known = [each.shape for each in _visible(k) if each.shape in fitting]
    return k.pick("shape", fitting + known * 4)


# Global memory


def _reserve(k: Writer, dtype: DType, shape: Shape, step: int, at: str, n: int, fill: bool) -> Tile:
    extent = math.prod(shape) + step * (n - 1)
    origin = k.arena.reserve(dtype, extent, math.prod(shape[1:]), fill, k.chooser.node.kind)
    return Tile(dtype, shape, str(origin), times(at, step), extent)


def input_tile(k: Writer, dtype: DType, shape: Shape, item: str = "0", items: int = 1) -> Tile:
    """Random numbers that nothing writes, and that differ for each trip and `item`."""
    at = total(times(k.at.trip, items), item)
    step = math.lcm(_STEP, math.prod(shape[1:]))
    return _reserve(k, dtype, shape, step, at, k.at.trips * items, True)


def scratch_tile(
    k: Writer, dtype: DType, shape: Shape, each_trip: bool = False, random: bool = True
) -> Tile:
    """Memory of this replica alone, and with `each_trip` of this trip alone."""
    task = k.at.task
    trip, trips = (k.at.trip, k.at.trips) if each_trip else ("0", 1)
    at = total(times(trip, task.replicas), task.replica)
    return _reserve(k, dtype, shape, math.prod(shape), at, trips * task.replicas, random)


# Variables


def _visible(k: Writer) -> list[Variable]:
    """The task's own variables, and those that it may capture."""
    task = k.at.task
    outer = [] if task is k.main else k.main.variables
    known = [*task.variables, *(each for each in outer if task.default or not each.shape)]
    return [each for each in known if each.name != k.unreadable]


def variable(k: Writer, shape: Shape, dtype: DType = I32) -> str:
    """A variable that lives as long as the task, through all its loops and branches."""
    task = k.at.task
    for each in task.variables:
        if (each.shape, each.dtype) == (shape, dtype):
            return each.name
    with k.placed(task.top):
        if dtype == I32 and not shape:
            name = k.let("s", f"tl.load({input_tile(k, I32, (1,)).pointer})")
        else:
            name = k.let("v", f"tl.zeros({shape}, {dtype})")
    task.variables.append(Variable(name, shape, dtype))
    return name


def store(k: Writer, value: str, shape: Shape, dtype: DType = I32) -> Tile:
    tile = scratch_tile(k, dtype, shape or (1,), each_trip=True)
    k.emit(f"tl.store({tile.pointers if shape else tile.pointer}, {value})")
    return tile


def store_variables(k: Writer) -> None:
    for each in k.at.task.variables:
        store(k, cast(each.name, each.dtype, I32), each.shape)


def keep(k: Writer, value: str, shape: Shape, dtype: DType = I32) -> None:
    """Make `value` count in the kernel's result."""
    value, variables = cast(value, dtype, I32), k.at.task.variables
    has_room = len(variables) < _MAX_VARIABLES or any(each.shape == shape for each in variables)
    is_large = math.prod(shape) * k.at.trips > 16384
    if is_large or (has_room and k.chance("into a variable", 55)):
        name = variable(k, shape)
        k.emit(f"{name} = ({name} * 3 + {value}) & {MASK}")
    else:
        store(k, value, shape)


# Expressions


def scalar(k: Writer) -> str:
    """A run-time integer that differs between CTAs."""
    if k.at.task is not k.main and k.chance("captured", 60):
        k.features.add("capture:scalar")
        with k.placed(k.at.task.outer):
            return variable(k, ())
    return variable(k, ())


def tensor(k: Writer, shape: Shape, dtype: DType = I32) -> str:
    """Small whole numbers that differ from trip to trip."""
    sources = [each for each in _visible(k) if math.prod(each.shape) == math.prod(shape)]
    if piece_of(shape) != shape:  # Such a tile cannot be reshaped.
        sources = [each for each in sources if each.shape in (shape, shape[::-1])]
    how = k.pick("tensor", ["load", "load", "computed", *["variable"] * 3 * bool(sources)])
    if how == "load":
        return f"tl.load({input_tile(k, dtype, shape).pointers})"
    if how == "computed":
        value = f"{offsets(shape)} * 11 // 8 + {scalar(k)}"
    else:
        source = sources[k.pick("variable", range(len(sources)))]
        value = cast(source.name, source.dtype, I32)
        if source not in k.at.task.variables:
            k.features.add("capture:tensor")
        if source.shape != shape:
            value += ".T" if source.shape == shape[::-1] else f".reshape({shape})"
    return cast(f"(({total(value, *(index for index, _ in k.at.loops))} & 3) - 1)", I32, dtype)


def index(k: Writer, bound: int) -> str:
    """A number below `bound`, known at compile time or not."""
    if bound == 1:
        return "0"
    ways = ["constant", "run time", *["trip"] * 3 * bool(k.at.loops)]
    how = k.pick("index", ways + ["data"] * (not k.reference))  # A reference has no variables.
    if how == "trip":
        return f"{k.at.loops[-1][0]} % {bound}"
    if how == "data":
        return f"({scalar(k)} & 15) % {bound}"
    return total(k.pick("number", range(bound)), "zero" * (how == "run time"))


def condition(k: Writer) -> tuple[str, bool]:
    """A run-time condition, and whether all CTAs agree on it."""
    how = k.pick("condition", ["argument", "data", *["trip"] * 4 * bool(k.at.loops)])
    if how == "data":
        return f"{scalar(k)} & 1 == 0", False
    if how == "trip":
        test = k.pick("test", ["== zero + 1", "% 2 == zero", "> zero"])
        return f"{k.at.loops[-1][0]} {test}", True
    return k.pick("test", ["zero == 0", "zero != 0"]), True


def pick_trips(k: Writer, counts: Sequence[int] = (1, 2, 3, 4, 5, 8)) -> int:
    return k.pick("trips", [count for count in counts if count * k.at.trips <= MAX_TRIPS] or [1])


@contextlib.contextmanager
def repeat(k: Writer, trips: int, name: str = "") -> Iterator[str]:
    """A run-time loop, or for one trip none. Gives the index."""
    if trips == 1:
        yield "0"
        return
    name = name or k.name("n")
    with k.under(f"for {name} in range(zero + {trips}):", loops=(*k.at.loops, (name, trips))):
        yield name
