"""Every operation of `triton.language` on the edge values of every type, as bits to compare.

In an expression, `x` and `y` hold all pairs of a type's 32 values, and `z` a third one. `pair` is
`x` beside `y`, `rows` has four of the values in each row of 32, and `p` points to a copy of `x`.
"""

import linecache
import math
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import tlx
import torch
import triton
import triton.language as tl
from tlx.host import TRITON
from triton.language.extra import libdevice  # noqa: F401  (For the expressions.)

COUNT = 32
CELLS = COUNT * COUNT
SIGNED = ("int8", "int16", "int32", "int64")
INTEGERS = (*SIGNED, "uint8", "uint16", "uint32", "uint64")
WORDS = ("int32", "int64", "uint32", "uint64")
HALVES, WIDE = ("float16", "bfloat16"), ("float32", "float64")
FLOATS, FP8 = (*HALVES, *WIDE), ("float8e4nv", "float8e5")
BITS, NUMBERS = ("int1", *INTEGERS), (*INTEGERS, *FLOATS)
PLAIN = ("int1", *NUMBERS)
TYPES = (*PLAIN, *FP8)
_NUMPY = {
    "int1": bool,
    "bfloat16": ml_dtypes.bfloat16,
    "float8e4nv": ml_dtypes.float8_e4m3fn,
    "float8e5": ml_dtypes.float8_e5m2,
}


def numpy_type(name):
    return np.dtype(_NUMPY.get(name, name))


def values_of(name):
    dtype = numpy_type(name)
    if name == "int1":
        return np.arange(COUNT) % 3 == 0
    if name in INTEGERS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        small = [0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 33, 63, 64, 65, 100, 257, -1, -2, -3, -7, -32]
        # Converted by way of a narrower float, the last three would round twice.
        large = [low, low + 1, high, high - 1, high // 2 + 1, 65520, 2**32 + 1, 2**24 + 1]
        large += [2**24 + 2**16 + 1, 2**60 + 2**36 + 1, 2**60 + 2**52 + 1]
        return np.array([n % 2**64 for n in small + large], np.uint64).astype(dtype)
    limits = ml_dtypes.finfo(dtype)
    signed = [0.0, 1.0, 2.5, math.inf, limits.max, limits.smallest_subnormal, 300.0, 3e9]
    others = [math.nan, -math.nan, limits.tiny, 0.5, 1.5, 0.1, 3.0, -7.0, 200.0, 65520.0, 1e19]
    others += [4e4, 0.5 - float(limits.epsneg) / 2, *(1 + 2.0**-n + 2.0**-40 for n in (4, 8, 11))]
    with np.errstate(over="ignore"):
        wide = np.array([*signed, *(-float(n) for n in signed), *others], np.float64)
        return (wide.astype(np.float32) if name == "bfloat16" else wide).astype(dtype)


@dataclass(frozen=True)
class Case:
    """An `approximate` case is compared within a tolerance, and only on moderate operands.

    `is_undefined(x, y)` says where LLVM leaves the result open. Before Triton 3.8, the GPU gives
    the instruction's result there too, as the simulator does.
    """

    expression: str
    types: tuple
    approximate: bool = False
    is_undefined: Callable | None = None

    def differences(self, name, a, b):
        """How many elements of two results differ. All NaNs are alike, and zeros have a sign."""
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if self.is_undefined and TRITON >= (3, 8):
            a = np.where(self.is_undefined(*inputs_of(name)[:2].astype(np.float64)), b, a)
        if a.dtype.kind in "iub":
            return np.count_nonzero(a != b)
        x, y = a.astype(np.float64), b.astype(np.float64)
        if not self.approximate:
            same = (x == y) & (np.signbit(x) == np.signbit(y))
            return np.count_nonzero(~(same | np.isnan(x) & np.isnan(y)))
        sizes = np.abs(inputs_of(name)[:2].astype(np.float64))
        is_extreme = ((sizes > 0) & (sizes < 1e-38) | (sizes > 1e38) & (sizes < np.inf)).any(0)
        close = np.isclose(x, y, 1e-2 if a.itemsize == 2 else 1e-4, 1e-6, equal_nan=True)
        return np.count_nonzero(~(close | is_extreme.repeat(x.size // CELLS)))


def _cases(types, *expressions, approximate=False):
    return [Case(expression, types, approximate) for expression in expressions]


def _calls(template, names):
    return [template.format(name) for name in names.split()]


_ALL = "propagate_nan=tl.PropagateNan.ALL"
_EXTERNS = "cbrt cos cosh exp exp2 expm1 log log10 log1p log2 sin sinh tan tanh acos acosh asin "
_EXTERNS += "asinh atan atanh erf erfc exp10 rsqrt sqrt"
CASES = [
    *_cases(PLAIN, *_calls("x {} y", "+ - * < <= > >= == !="), "-x", "tl.where(x < y, z, x)"),
    *_cases(PLAIN, *_calls("tl.{}(x, y)", "minimum maximum"), "tl.abs(x)", "x + 1", "x * 0.1"),
    *_cases(BITS, "x + y.to(tl.int8)"),  # From a float out of range it is undefined.
    *_cases(BITS, "x < y.to(tl.uint32)"),
    Case("x < y.to(tl.uint32)", FLOATS, is_undefined=lambda x, y: ~((y > -1) & (y < 2**32))),
    *_cases(PLAIN, "x * y.to(tl.float16)"),
    *_cases(BITS, *_calls("x {} y", "& | ^ << >>"), "~x"),
    Case("x // y", INTEGERS, is_undefined=lambda x, y: (y == 0) | (y == -1) & (x == x.min())),
    *_cases(INTEGERS, "x % y", "x // 7", "x % 8", "x >> 3", "tl.cdiv(x, y)"),
    *_cases(INTEGERS, "x >> y.to(tl.uint8)", "x.to(tl.uint8) >> y", "x << y.to(tl.int64)"),
    *_cases(WORDS, "tl.umulhi(x, y)"),
    *_cases(NUMBERS, "x / y", approximate=True),
    *_cases(FLOATS, "x % y", "tl.fma(x, y, z)", "tl.clamp(x, y, z)", f"tl.clamp(x, y, z, {_ALL})"),
    *_cases(FLOATS, "tl.clamp(x, -y, y)", f"tl.clamp(x, -y, y, {_ALL})", "tl.clamp(x, -2.0, 2.0)"),
    *_cases(FLOATS, "tl.clamp(x, 0.0, 1.0)", "tl.clamp(x, -1.0, 2.0)", "tl.maximum(x, 0.0)"),
    *_cases(FLOATS, f"tl.clamp(x, -2.0, 2.0, {_ALL})", "tl.clamp(x, -3, 3)"),
    *_cases(FLOATS, f"tl.minimum(x, y, {_ALL})", f"tl.maximum(x, y, {_ALL})"),
    *_cases(FLOATS, "tl.full(x.shape, 0.1, x.dtype)", "tl.full(x.shape, 1.00390626, x.dtype)"),
    *_cases(WIDE, "tl.floor(x)", "tl.ceil(x)"),
    *_cases(("float32",), "tl.sqrt_rn(x)", "tl.div_rn(x, y)", "libdevice.saturatef(x)"),
    *_cases(
        WIDE,
        *_calls("tl.{}(x)", "exp exp2 log log2 sin cos sqrt rsqrt erf sigmoid"),
        *_calls("libdevice.{}(x)", _EXTERNS),
        *_calls("libdevice.{}(x, y)", "atan2 hypot pow"),
        "tl.fdiv(x, y)",
        "tl.softmax(pair, 1, keep_dims=True)",
        approximate=True,
    ),
    *_cases(
        ("float32",),
        *_calls("libdevice.fast_{}f(x)", "exp exp10 log log2 log10"),
        "libdevice.fast_dividef(x, y)",
        *_calls("approximately('{}.approx.f32 $0, $1;', x)", "ex2 lg2 rcp rsqrt sqrt tanh"),
        *_calls("approximately('{}.approx.ftz.f32 $0, $1;', x)", "ex2 lg2 rcp rsqrt sqrt"),
        approximate=True,
    ),
    *_cases(WIDE, *_calls("libdevice.{}(x)", "abs ceil floor trunc rint nearbyint round llrint")),
    *_cases(WIDE, *_calls("libdevice.{}(x)", "isnan isinf signbit"), "libdevice.fma(x, y, z)"),
    *_cases(WIDE, *_calls("libdevice.{}(x, y)", "copysign fmod")),
    *_cases(WIDE, "libdevice.nextafter(x, y)", approximate=True),
    *_cases(("int32", "int64"), "libdevice.abs(x)"),
    *_cases(WORDS, "tl.umulhi(x, 3)", "x // (y | 1)"),
    # Python's own syntax, and scalars.
    *_cases(("int1",), "x and y", "x or y", "not x"),
    *_cases(("int32", "float32"), "min(x, y)", "max(x, y, z)", "x if tl.max(at) > 5 else y"),
    *_cases(("int32", "uint32"), *_calls("x + tl.min(at - 7) {} 3", "// % >> << *"), "5 - x"),
    *_cases(("int32",), "x + trips(tl.min(at) + 9, -3, -2)", "x + trips(tl.min(at), 7, 2)"),
    *_cases(("int32",), "x % -3", "x // -7"),
    *_cases(("int32",) if TRITON < (3, 9) else (), "x < 2**40"),  # Which 3.9 refuses.
    *_cases(FLOATS, "x + 1e-40", "x * 1e39", "x == 0.1", "x + 16777217", "tl.zeros_like(x) - x"),
    # Conversions.
    *_cases(PLAIN, *(f"x.to(tl.{name})" for name in PLAIN)),
    *_cases((*HALVES, "float32"), *(f"x.to(tl.{name})" for name in FP8)),
    *_cases(FP8, *(f"x.to(tl.{name})" for name in (*HALVES, "float32")), "tl.abs(x)"),
    *_cases(("float32",), *_calls("x.to(tl.{}, 'rtz')", "float16 bfloat16 float8e5")),
    # Reductions and scans, inside a thread and across threads.
    *_cases(PLAIN, *_calls("tl.{}(pair, 1)", "sum max min cumsum cumprod")),
    *_cases(NUMBERS, *_calls("tl.{}(pair, 1)", "argmax argmin"), "tl.cumsum(pair, 1, True)"),
    *_cases(NUMBERS, "tl.argmax(pair, 1, tie_break_left=False)", "tl.max(pair, 1, True)[0]"),
    *_cases(NUMBERS, *_calls("tl.{}(rows, 1)", "max min"), "tl.max(rows.T, 0)"),
    *_cases(INTEGERS, *_calls("tl.{}(rows, 1)", "argmax argmin")),  # A NaN's depends on the order.
    *_cases(INTEGERS, *_calls("tl.{}(rows, 1)", "sum xor_sum reduce_or cumsum cumprod")),
    *_cases(NUMBERS, "tl.reduce(pair, 1, smaller)", "tl.associative_scan(pair, 1, second)"),
    *_cases(NUMBERS, "tl.associative_scan(rows, 1, second, reverse=True)"),
    # Moving elements.
    *_cases(NUMBERS, "tl.sort(pair, 1)", "tl.sort(rows, 1, True)", "tl.topk(rows, 4)"),
    *_cases(NUMBERS, "tl.flip(rows, 1)", "tl.gather(x, at * 7 % 1024, 0)", "tl.interleave(x, y)"),
    *_cases(("int32", "uint32"), "tl.histogram(x, 32)", "tl.histogram(x, 64, y > 3)"),
    *_cases(("int32",), "tl.histogram(x, 2)", "tl.histogram(x, 8)", "tl.histogram(at - 9, 512)"),
    *_cases(WORDS, "tl.randint(7, x)", "tl.rand(tl.max(x), at)"),
    *_cases(("int32",), "tl.randn(7, x)", approximate=True),
    *_cases(NUMBERS, "tl.sum(pair, 1, dtype=x.dtype)"),
    *_cases((*HALVES, "float32", "int8", *FP8), "tl.dot(x.reshape(32, 32), diagonal(x.dtype))"),
    *_cases(("float32",), "tl.dot(x.reshape(32, 32), diagonal(x.dtype), input_precision='ieee')"),
    # Memory.
    *_cases(PLAIN, "tl.load(p, at % 2 == 0, 2.5)", "tl.store(p, y.to(tl.float32)); after(p)"),
    *_cases(PLAIN, "tl.load(p, at % 2 == 0, y)"),
    *_cases((*WORDS, *FLOATS), "tl.atomic_add(p, y); after(p)"),
    *_cases((*WORDS, *WIDE), *_calls("tl.atomic_{}(p, y); after(p)", "max min xchg")),
    *_cases((*WORDS, *WIDE), "tl.atomic_max(p, y)", "tl.atomic_cas(p, y, z); after(p)"),
    *_cases(WORDS, *_calls("tl.atomic_{}(p, y); after(p)", "and or xor")),
    *_cases((*HALVES, "float32", "int32"), "tile(p, at).atomic_add([0], y); after(p)"),
    *_cases((*HALVES, *WORDS), *_calls("tile(p, at).atomic_{}([0], y); after(p)", "max min")),
]


@triton.jit
def smaller(a, b):
    return tl.minimum(a, b).to(a.dtype)


@triton.jit
def second(a, b):
    return b


@triton.jit
def trips(first, last, step):
    count = 0
    for i in range(first, last, step):
        count += 100 + i
    return count


@triton.jit
def diagonal(dtype: tl.constexpr):
    return (tl.arange(0, 32)[:, None] == tl.arange(0, 32)).to(tl.float32).to(dtype)


@triton.jit
def approximately(ASM: tl.constexpr, x):
    return tl.inline_asm_elementwise(ASM, "=r,r", [x], tl.float32, True, 1)


@triton.jit
def tile(p, at):
    start = tl.min((p - at).to(tl.int64)).to(p.dtype)
    return tl.make_tensor_descriptor(start, [1024], [1], [1024])


@triton.jit
def after(p):
    tlx.async_descriptor_store_wait(0)
    tlx.fence("gpu")
    tl.debug_barrier()
    return tl.load(p, volatile=True)


@triton.constexpr_function
def _number_of(dtype):
    return [getattr(tl, name) for name in TYPES].index(dtype)


@triton.jit
def keep(out, kinds, ROW: tl.constexpr, value):
    """Store `value` at the start of a row, and its type and size beside it."""
    flat = tl.ravel(value)
    row = (out + ROW * 2048).to(tl.pointer_type(tl.int8 if flat.dtype == tl.int1 else flat.dtype))
    tl.store(row + tl.arange(0, flat.numel), flat)
    tl.store(kinds + 2 * ROW, _number_of(flat.dtype))
    tl.store(kinds + 2 * ROW + 1, flat.numel)


_HEAD = """def sweep(inputs, copies, out, kinds):
    TARGET: tl.constexpr = tlx.target_name()
    at = tl.arange(0, 1024)
    x, y, z = tl.load(inputs + at), tl.load(inputs + 1024 + at), tl.load(inputs + 2048 + at)
    pair, rows = tl.join(x, y), tl.load(inputs + 3072 + at).reshape(32, 32)
"""


def kernel_for(expressions):
    source = _HEAD
    for row, expression in enumerate(expressions):
        statement, _, value = expression.rpartition("; after")
        source += f"    p = copies + {row * CELLS} + at\n    {statement or 'pass'}\n"
        source += f"    keep(out, kinds, {row}, {'after' * bool(statement)}{value})\n"
    file, defined = f"<sweep {hash(source)}>", {}
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), globals(), defined)
    return triton.jit(defined["sweep"])


def inputs_of(name):
    """`x`, `y`, `z` and `rows`."""
    i, j = np.divmod(np.arange(CELLS), COUNT)
    return values_of(name)[np.stack([i, j, (3 * i + 5 * j + 1) % COUNT, (i + j % 4) % COUNT])]


def arguments(name, count, device):
    def tensor(array):
        raw = torch.from_numpy(np.ascontiguousarray(array).view(np.uint8)).to(device)
        torch_name = {"int1": "bool"}.get(name, array.dtype.name)
        return raw.view(getattr(torch, torch_name))

    inputs = inputs_of(name)
    out = torch.zeros(count, 2 * CELLS, dtype=torch.int64, device=device)
    kinds = torch.zeros(count, 2, dtype=torch.int32, device=device)
    return tensor(inputs), tensor(np.tile(inputs[0], (count, 1))), out, kinds


def evaluate(name, expressions, device):
    """Each expression's elements, on inputs of the type `name`."""
    *_, out, kinds = given = arguments(name, len(expressions), device)
    kernel_for(expressions)[(1,)](*given)
    rows = zip(expressions, out.cpu().numpy(), kinds.tolist(), strict=True)
    return {text: row.view(numpy_type(TYPES[kind]))[:size] for text, row, (kind, size) in rows}


def batches(size=24):
    """A type, and as many of its cases as one kernel compiles quickly."""
    for name in TYPES:
        cases = [case for case in CASES if name in case.types]
        for start in range(0, len(cases), size):
            yield name, cases[start : start + size]
