"""Triton's own operations, most of which use its scratch in shared memory."""

from fuzz.arena import F16, F32, I32, I64, offsets
from fuzz.values import (
    ROWS,
    SMALL,
    TILES,
    input_tile,
    keep,
    pick_dtype,
    pick_shape,
    scalar,
    scratch_tile,
    tensor,
)
from fuzz.writer import Writer, statement

_ANY = (*ROWS, *TILES, *SMALL)
_ARITHMETIC = {
    "divide": "{x} // {y}",
    "remainder": "{x} % {y}",
    "shift": "{x} >> ({y} & 15)",
    "unsigned": "{x}.to(tl.uint32) // {y}.to(tl.uint32) + ({x}.to(tl.uint32) >> 20)",
    "umulhi": "tl.umulhi({x}, {x} + {y})",
    "narrow": "{x}.to(tl.int8) * {y}.to(tl.int8)",
    "wide": "{x}.to(tl.int64) * {x} >> 29",
    "round to fp16": "({x} % 60000).to(tl.float16).to(tl.int16, bitcast=True)",
    "round to bf16": "{x}.to(tl.float32).to(tl.bfloat16).to(tl.int16, bitcast=True)",
    "round to fp8": "({x} % 500).to(tl.float32).to(tl.float8e4nv).to(tl.int8, bitcast=True)",
    "div_rn": "tl.div_rn({x}.to(tl.float32), {y}.to(tl.float32)).to(tl.int32, bitcast=True)",
    "sqrt_rn": "tl.sqrt_rn(tl.abs({x}).to(tl.float32)).to(tl.int32, bitcast=True)",
    "floor": "tl.floor({x}.to(tl.float32) * 0.125) + tl.ceil({y} * 0.25)",
    "clamp": "tl.clamp(tl.where({y} < 0, float('nan'), {x} * 1.0), -9.0, 99.0)",
    "random": "tl.randint(zero + 7, {x})",
}


@statement(weight=4)
def reduction(k: Writer) -> None:
    shape, dtype = pick_shape(k, _ANY), k.pick("dtype", [I32, I32, F32, I64])
    ops = ["sum", "sum", "sum", "max", "min", "argmax", "xor_sum", *["task_any"] * k.has("ptx")]
    op = k.way("reduce", ops)
    dtype = I32 if op == "xor_sum" else dtype
    value = tensor(k, shape, dtype)
    if op == "task_any":
        keep(k, f"tlx.task_any({offsets(shape)} == {scalar(k)} * 37).to(tl.int32)", ())
        return
    axis = k.pick("axis", [None, None, 0, 1] if len(shape) == 2 and op != "argmax" else [0])
    left = () if axis is None else shape[:axis] + shape[axis + 1 :]
    result = k.let("r", f"tl.{op}({value}, {axis})")
    if k.chance("broadcast", 40):
        spread = f"tl.expand_dims({result}, {axis})" if left else result
        result, left = f"({spread} + {offsets(shape)})", shape
    keep(k, result, left, I32 if op == "argmax" else dtype)


@statement()
def scan(k: Writer) -> None:
    shape, dtype = pick_shape(k, _ANY, per_thread=8), k.pick("dtype", [I32, F32])
    axis, reverse = k.pick("axis", range(len(shape))), ", reverse=True" * k.chance("reverse", 25)
    keep(k, f"tl.cumsum({tensor(k, shape, dtype)}, {axis}{reverse})", shape, dtype)


@statement(weight=0.3, cost=3)
def sort(k: Writer) -> None:
    shape = k.pick("shape", [(4, 8), (32, 4), (16, 8), (64,)])
    descending = k.chance("descending", 50)
    keep(k, f"tl.sort({tensor(k, shape)}, descending={descending})", shape)


@statement(weight=2)
def conversion(k: Writer) -> None:
    """Elements change threads."""
    shape, dtype = pick_shape(k, TILES), pick_dtype(k)
    value, (rows, columns) = tensor(k, shape, dtype), shape
    how = k.way("convert", ["trans", "trans", "permute", "split", "join", "flip"])
    if how == "trans":
        keep(k, f"tl.trans({value})", (columns, rows), dtype)
    elif how == "flip":
        keep(k, f"tl.flip({value}, {k.pick('axis', [0, 1])})", shape, dtype)
    elif how == "permute":
        moved = f"tl.reshape({value}, ({rows // 4}, 4, {columns})).permute(2, 0, 1)"
        keep(k, f"{moved}.reshape({rows * columns})", (rows * columns,), dtype)
    elif how == "split":
        halves = f"tl.reshape({value}, (2, {rows // 2}, {columns})).permute(1, 2, 0).split()"
        keep(k, f"{halves}[{k.pick('half', [0, 1])}]", (rows // 2, columns), dtype)
    else:
        joined = f"tl.join({value}, {tensor(k, shape, dtype)}).permute(2, 0, 1)"
        keep(k, f"{joined}.reshape({2 * rows}, {columns})", (2 * rows, columns), dtype)


@statement()
def arithmetic(k: Writer) -> None:
    """Elementwise operations whose results are exact, on operands of both signs."""
    shape = pick_shape(k, _ANY, per_thread=4)
    x = k.let("x", f"({tensor(k, shape)} * 1000 + {offsets(shape)}) * 0x3039")
    y = k.let("y", f"{tensor(k, shape)} * 6 + 1")
    how = k.way("arithmetic", list(_ARITHMETIC))
    keep(k, f"(({_ARITHMETIC[how].format(x=x, y=y)}).to(tl.int32) & 0xFFFF)", shape)


@statement()
def call(k: Writer) -> None:
    """Scratch that a jit function uses."""
    how, shape = (
        k.way("call", ["inlined", "noinline", "combiner"]),
        pick_shape(k, ROWS, per_thread=8),
    )
    if how == "noinline":
        keep(k, f"total_at({input_tile(k, I32, (512,)).pointer})", ())
    elif how == "inlined":
        keep(k, f"centred({tensor(k, shape)})", shape)
    else:
        op = k.pick("op", ["reduce", "associative_scan"])
        pair = k.let("pair", f"tl.{op}(({tensor(k, shape)}, {tensor(k, shape)}), 0, add_and_max)")
        keep(k, f"({pair}[0] * 5 + {pair}[1])", () if op == "reduce" else shape)


@statement(weight=0.7)
def lookup(k: Writer) -> None:
    shape = pick_shape(k, ROWS, per_thread=4)
    if k.way("lookup", ["gather", "histogram"]) == "gather":
        indices = f"({offsets(shape)} * 37 + {scalar(k)}) & {shape[0] - 1}"
        keep(k, f"tl.gather({tensor(k, shape)}, {indices}, 0)", shape)
    else:
        keep(k, f"tl.histogram({tensor(k, shape)} + {offsets(shape)} & 31, 32)", (32,))


@statement(weight=0.7)
def scalar_atomic(k: Writer) -> None:
    """One thread does it, and the others get the result through shared memory."""
    cell = scratch_tile(k, I32, (1,)).pointer
    op = k.pick("op", ["add({}, ", "xchg({}, ", "cas({}, 1, "]).format(cell)
    keep(k, k.let("old", f"tl.atomic_{op}{scalar(k)})"), ())


@statement(weight=1, cost=2)
def pressure(k: Writer) -> None:
    """Values that stay in registers, or spill, while other statements run."""
    task = k.at.task
    shape = (task.warps * 32 * (8 if (task.registers or 256) < 80 else 16),)
    held = []
    for _ in range(k.pick("held", [1, 3, 4, 6, 8])):
        dtype = k.pick("dtype", [I32, I32, F32, F16])
        loaded = f"tl.load({input_tile(k, dtype, shape).pointers}, volatile=True)"
        held.append(f"{k.let('held', loaded)}.to(tl.int32)")
    k.block([1, 1, 2])
    mixed = " + ".join(f"{name} * {5**n}" for n, name in enumerate(held))
    keep(k, f"({mixed})", shape)
