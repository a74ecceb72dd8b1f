"""Dots, with operands and accumulators in registers across loops and branches.

Operands are at most 2 in size and K at most 96. A product then stays below 2^9, the product of a
product below 2^19, and in practice every sum far below 2^24, where fp32 stops being exact.
"""

from collections.abc import Callable

from fuzz.arena import BF16, F8, F16, F32, I8, I32, DType, Shape, offsets
from fuzz.storage import buffers
from fuzz.transfers import fill
from fuzz.values import condition, index, input_tile, keep, pick_trips, repeat, tensor, variable
from fuzz.writer import Writer, statement

Operand = Callable[[], str]  # Gives the expression, at the place of the dot.


def _fits(k: Writer) -> bool:
    return k.at.task.fits_dots


def _is_roomy(k: Writer) -> bool:
    """Whether one instruction may have an accumulator of 128 columns."""
    return k.at.task is k.main and k.max_warps <= 16


def in_buffers(k: Writer, shape: Shape, dtype: DType, transposed: bool) -> Operand:
    slots, stored = k.pick("slots", [1, 1, 2]), shape[::-1] if transposed else shape
    array = buffers(k, stored, dtype, slots)
    with repeat(k, slots) as slot:
        fill(k, input_tile(k, dtype, stored), array[slot])
    return lambda: ("tlx.local_trans({})" if transposed else "{}").format(array[index(k, slots)])


def left_operand(k: Writer, shape: Shape, dtype: DType, asynchronous: bool) -> Operand:
    ways = ["kept", "kept from a buffer", "kept from a buffer", "fresh", *["buffer"] * asynchronous]
    how = k.way("operand", ways)
    if how == "fresh":
        return lambda: tensor(k, shape, dtype)
    if how == "buffer":
        return in_buffers(k, shape, dtype, dtype.size == 2 and k.chance("transposed", 30))
    with k.placed(k.at.task.top if k.chance("at the top", 40) else None):
        if how == "kept":
            name = k.let("a", tensor(k, shape, dtype))
        else:
            name = k.let("a", f"tlx.local_load({in_buffers(k, shape, dtype, False)()})")
    return lambda: name


def _right_operand(k: Writer, shape: Shape, dtype: DType, asynchronous: bool) -> Operand:
    if asynchronous:  # Only 16-bit types may have N contiguous.
        return in_buffers(k, shape, dtype, dtype.size != 2 or k.chance("transposed", 50))
    if k.has("amdgcn") and k.chance("from a buffer", 70):
        buffer = in_buffers(k, shape, dtype, k.chance("transposed", 50))
        return lambda: f"tlx.local_load({buffer()})"
    with k.placed(k.at.task.top if k.chance("at the top", 20) else None):
        name = k.let("b", tensor(k, shape, dtype))
    return lambda: name


def _rows(k: Writer) -> int:
    return k.pick("rows", [64, 16 * k.at.task.warps])


def _extent(k: Writer, name: str, rows: int, usual: list[int], uneven: list[int]) -> int:
    """A dot in pieces needs rows for all its warps."""
    if rows == 16 * k.at.task.warps and k.chance("in pieces", 15):
        k.features.add("dot:pieces")
        return k.pick(name, uneven)
    return k.pick(name, usual)


def _is_asynchronous(k: Writer) -> bool:
    return k.way("dot", ["async_dot"] * 2 * k.has("register_dots") + ["tl.dot"]) == "async_dot"


def product(asynchronous: bool, *operands: str) -> str:
    listed = ", ".join(operands)
    return (
        f"tlx.async_dot_wait(0, tlx.async_dot({listed}))" if asynchronous else f"tl.dot({listed})"
    )


def _adjust(k: Writer, name: str, shape: Shape) -> None:
    """Change a dot's result in its own registers, perhaps under a branch."""
    changes = [f"{name} * 2", f"tl.where({offsets(shape)} % 7 < 5, {name}, 0.0)"]
    changes.append(f"{name} - tl.max({name}, 1)[:, None]")
    for _ in range(k.pick("adjustments", [0, 1, 1, 1, 2])):
        line = f"{name} = {k.pick('change', changes)}"
        k.emit(f"if {condition(k)[0]}: {line}" if k.chance("branch", 65) else line)


@statement(cost=3, when=_fits)
def dot(k: Writer) -> None:
    """One product, of any type."""
    dtype, asynchronous = k.pick("dtype", [F16, BF16, F32, F8, I8]), _is_asynchronous(k)
    m = _rows(k)
    n = _extent(k, "n", m, [16, 32, 64], [48, 80, *[24, 40] * (asynchronous and dtype.size != 2)])
    depth = _extent(k, "k", m, *(([32, 64], [96]) if dtype.size == 1 else ([16, 32], [48])))
    a = left_operand(k, (m, depth), dtype, asynchronous)
    b = _right_operand(k, (depth, n), dtype, asynchronous)
    k.block()
    result = ["out_dtype=tl.int32"] * (dtype == I8)
    keep(k, product(asynchronous, a(), b(), *result), (m, n), I32 if result else F32)


@statement(weight=1.5, cost=3, when=_fits)
def accumulation(k: Writer) -> None:
    """An accumulator of the task, which may stay in flight from trip to trip."""
    dtype, asynchronous = k.pick("dtype", [F16, BF16]), _is_asynchronous(k)
    m = _rows(k)
    n, depth = _extent(k, "n", m, [16, 32, 64], [48, 80]), _extent(k, "k", m, [16, 32, 64], [48])
    a = left_operand(k, (m, depth), dtype, asynchronous)
    b = _right_operand(k, (depth, n), dtype, asynchronous)
    acc = variable(k, (m, n), F32)
    in_flight = asynchronous and k.chance("in flight", 50)
    with repeat(k, pick_trips(k)):
        if in_flight:
            k.features.add("dot:in flight")
            flag = k.pick("flag", ["", "", "use_acc", "pred"])
            extra = f", {flag}={condition(k)[0]}" if flag else ""
            k.unreadable = acc
            k.emit(f"{acc} = tlx.async_dot({a()}, {b()}, {acc}{extra})")
            k.unreadable = ""
            k.emit(f"{acc} = tlx.async_dot_wait(1, {acc})")
        else:
            line = f"{acc} = {product(asynchronous, a(), b(), acc)}"
            if k.chance("branch", 40):
                k.emit(f"if {condition(k)[0]}: {line}", f"else: {acc} = 1 - {acc}")
            else:
                k.emit(line)
            k.block()
    k.emit(*[f"{acc} = tlx.async_dot_wait(0, {acc})"] * in_flight)


@statement(cost=4, when=_fits, needs="register_dots")
def overlapped_dots(k: Writer) -> None:
    """Two dots are in flight, and the first one's result is used while the second runs."""
    dtype, m, depth = k.pick("dtype", [F16, BF16]), _rows(k), k.pick("k", [16, 32, 64])
    narrow = _extent(k, "n", m, [16, 32], [48])
    wide = _extent(k, "wide", m, [32, 64, 128][: 2 + _is_roomy(k)], [48, 112][: 1 + _is_roomy(k)])
    a, other = (left_operand(k, (m, depth), dtype, True) for _ in range(2))
    b, c = (_right_operand(k, (depth, n), dtype, True) for n in (narrow, wide))
    acc = variable(k, (m, wide), F32)
    with repeat(k, pick_trips(k)):
        first = k.let("scores", f"tlx.async_dot({a()}, {b()})")
        k.emit(f"{acc} = tlx.async_dot({other()}, {c()}, {acc})")
        k.emit(f"{first} = tlx.async_dot_wait(1, {first})")
        _adjust(k, first, (m, narrow))
        keep(k, first, (m, narrow), F32)
        k.emit(f"{acc} = tlx.async_dot_wait(0, {acc})")


@statement(weight=2.5, cost=5, when=_fits)
def chained_dots(k: Writer) -> None:
    """One dot's result is the next one's operand."""
    dtype, first, second = k.pick("dtype", [F16, BF16]), _is_asynchronous(k), _is_asynchronous(k)
    m, depth = _rows(k), k.pick("k", [16, 16, 32, 64])
    inner = _extent(k, "inner", m, [16, 32, 64, 64], [48])
    n = _extent(k, "n", m, [16, 32, 64], [48])
    a = left_operand(k, (m, depth), dtype, first)
    b = _right_operand(k, (depth, inner), dtype, first)
    c = _right_operand(k, (inner, n), dtype, second)
    acc = variable(k, (m, n), F32)
    with repeat(k, pick_trips(k)):
        scores = k.let("scores", product(first, a(), b()))
        _adjust(k, scores, (m, inner))
        k.block([0, 0, 0, 1])
        k.emit(f"{acc} = {product(second, f'{scores}.to({dtype})', c(), acc)}")
