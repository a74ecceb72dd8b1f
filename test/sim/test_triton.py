"""Ordinary Triton means in the simulator what it means to the compiler."""

import pytest
import tlx
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.tools.tensor_descriptor import TensorDescriptor

from sim.kernels import gemm, line_of

pytestmark = pytest.mark.usefixtures("simulator")


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@triton.jit
def convert(x, out, N: tl.constexpr, ROUNDING: tl.constexpr = None):
    offsets = tl.arange(0, N)
    tl.store(out + offsets, tl.load(x + offsets).to(out.dtype.element_ty, ROUNDING))


NARROW = [torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_floats_round_as_pytorch_does(dtype):
    x = random(1024) * torch.logspace(-4, 1.5, 1024)
    narrow, wide = torch.empty(1024, dtype=dtype), torch.empty(1024)
    convert[(1,)](x, narrow, 1024)
    convert[(1,)](narrow, wide, 1024)
    assert torch.equal(wide, x.to(dtype).float())


def test_conversions_saturate_and_truncate():
    x = torch.tensor([1e12, -1e12, 1.999, -1.999])
    fp8, half = torch.empty(4, dtype=torch.float8_e4m3fn), torch.empty(4, dtype=torch.bfloat16)
    ints = torch.empty(4, dtype=torch.int32)
    convert[(1,)](x, fp8, 4)
    convert[(1,)](x, half, 4, "rtz")
    convert[(1,)](x, ints, 4)
    assert fp8.float().tolist() == [448, -448, 2, -2]
    assert half[2:].tolist() == [2 - 2**-7, 2**-7 - 2]
    assert ints.tolist() == [2**31 - 1, -(2**31), 1, -1]


@pytest.mark.parametrize("dtype", NARROW)
def test_async_dots_of_narrow_floats(dtype):
    a, b = random(200, 96).to(dtype), random(96, 32).to(dtype)
    torch.testing.assert_close(gemm(a, b), a.float() @ b.float(), atol=1e-4, rtol=1e-4)


@triton.jit
def square(x, PRECISION: tl.constexpr):
    offsets = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tile = tl.load(x + offsets)
    tl.store(x + offsets, tl.dot(tile, tile.T, input_precision=PRECISION))


def test_fp32_dots_truncate_to_tf32():
    almost = 1 + 2**-10 - 2**-20  # Rounding would give 1 + 2**-10.
    assert gemm(torch.full((128, 32), almost), torch.eye(32)).unique().tolist() == [1]
    for precision, expected in (("tf32", 1), ("ieee", pytest.approx(almost**2))):
        x = torch.eye(16) * almost
        square[(1,)](x, precision)
        assert x[0, 0].item() == expected


@triton.jit
def larger(a, b):
    if a > b:
        return a
    return b


@triton.jit
def compose(scale_a, shift_a, scale_b, shift_b):
    return scale_a * scale_b, shift_a * scale_b + shift_b


@triton.jit
def library(x, out):
    offsets = tl.arange(0, 16)
    row = tl.load(x + offsets)
    tl.store(out + offsets, tl.softmax(row))
    tl.store(out + 16 + offsets, row.cumsum(0, reverse=True))
    tl.store(out + 32 + offsets, tl.sort(row))
    tl.store(out + 48 + offsets, libdevice.tanh(row) + tl.argmax(row, 0))
    tl.store(out + 64 + offsets, tl.reduce(row, 0, larger) + tl.cdiv(offsets, 4))
    tl.store(out + 80 + offsets, tl.associative_scan((row * 0 + 0.5, row), 0, compose)[1])
    half = row.to(tl.bfloat16)
    tl.store(out + 96 + offsets, tl.where(half > 0, half * half, -half))
    asm: tl.constexpr = "ex2.approx.ftz.f32 $0, $1;"
    tl.store(
        out + 112 + offsets, tl.inline_asm_elementwise(asm, "=f,f", [row], tl.float32, True, 1)
    )


def test_tritons_library():
    x, out = random(16), torch.empty(8, 16)
    library[(1,)](x, out)
    steps = torch.arange(16)
    half = x.bfloat16()
    expected = [
        x.softmax(0),
        x.flip(0).cumsum(0).flip(0),
        x.sort().values,
        x.tanh() + x.argmax(),
        x.max() + (steps + 3) // 4,
        (0.5 ** (steps[:, None] - steps)).tril() @ x,
        torch.where(half > 0, half * half, -half).float(),
        x.exp2(),
    ]
    torch.testing.assert_close(out, torch.stack(expected))


@triton.jit
def scalars(out, n, scale, flag, N: tl.constexpr):
    total = tl.zeros((), tl.int64)
    for i in tl.range(n, 0, -1, num_stages=2):
        total += i.to(tl.int64) << 32
    tl.store(out, total)
    for i in range(1):
        tl.store(out + 1, (i - 1) % N)  # C's remainder, not Python's.
    tl.store(out + 2, (N.value * tl.arange(0, N).shape[0] * n).to(tl.int64))
    tl.store(out + 3, min(n, 2) + max(N, 1) + (scale * 4).to(tl.int32))
    tl.store(out + 4, 10 if flag and not n < 0 else 20)


def test_scalars_have_tritons_types():
    out = torch.empty(5, dtype=torch.int64)
    scalars[(1,)](out, 3, 0.5, True, 4)
    assert out.tolist() == [6 << 32, -1, 48, 8, 10]


@triton.jit
def operators(a, b):
    return a + b, a - b, a * b, a // b, a % b, a & b, a | b, a ^ b, a < b, a >= b, 7 - a, 7 % b


@triton.jit
def scalar_and_block(x, out):
    a, b = tl.load(x + tl.program_id(0)), tl.load(x + tl.program_id(1))
    short_cut, general = operators(a, b), operators(a[None], b[None])
    for i in tl.static_range(len(general)):
        tl.static_assert(short_cut[i].dtype == general[i].dtype)
        tl.atomic_add(out, (short_cut[i] == general[i].item()).to(tl.int32))


@pytest.mark.parametrize("dtype", [torch.int32, torch.uint32])
def test_the_short_cut_for_scalars_follows_tritons_rules(dtype):
    x = torch.tensor([1, 5, -3, 2**31 - 1, 1 - 2**31], dtype=torch.int32).view(dtype)
    agreements = torch.zeros(1, dtype=torch.int32)
    scalar_and_block[(5, 5)](x, agreements)
    assert agreements.item() == 5 * 5 * 12


@triton.jit
def float_arithmetic(x, out, scale):
    offsets = tl.arange(0, 8)
    row = tl.load(x + offsets)
    tile = (row[:, None] * 0.1 - row[None, :]) / scale + 3.7 / row
    tl.store(out + offsets[:, None] * 8 + offsets[None, :], tile)


def test_fp32_arithmetic_stays_in_fp32():
    x, out = random(8), torch.empty(8, 8)
    float_arithmetic[(1,)](x, out, 0.3)
    tenth, scale, numerator = torch.tensor([0.1, 0.3, 3.7])
    assert torch.equal(out, (x[:, None] * tenth - x) / scale.expand(8) + numerator / x)


@triton.jit
def through_descriptors(source, destination):
    tile = source.load([-2, 4])
    destination.store([0, 0], tile)
    destination.atomic_add([0, 0], tile)


def test_stock_descriptors_pad_and_clip():
    x, out = random(4, 8), torch.zeros(8, 8)
    source = TensorDescriptor(x, [4, 8], [8, 1], [4, 8], padding="nan")
    through_descriptors[(1,)](source, TensorDescriptor(out, [3, 8], [8, 1], [4, 8]))
    assert torch.equal(out[2, :4], 2 * x[0, 4:])
    assert out[:2].isnan().all() and out[2, 4:].isnan().all() and not out[3:].any()


def test_an_access_out_of_bounds_is_an_error_not_a_crash():
    with pytest.raises(tlx.KernelError, match="out of bounds") as caught:
        convert[(1,)](torch.zeros(5), torch.zeros(8), 8)
    assert "`x`, which has 20" in str(caught.value)
    assert caught.value.line == line_of(convert, "tl.load")


@triton.jit
def through_table(table, out):
    row = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(out + tl.program_id(0), tl.load(row + 1))


def test_pointers_read_from_a_table():
    rows, out = [random(4), random(5)], torch.empty(2)
    through_table[(2,)](torch.tensor([row.data_ptr() for row in rows]), out)
    assert out.tolist() == [row[1] for row in rows]


def test_a_table_of_pointers_beside_tensors_that_have_no_memory():
    """Tracing and transforms leave such tensors in the process."""
    left = []
    for transform in torch.func.functionalize, torch.vmap, torch.func.grad:
        transform(lambda x: left.append(x) or x.sum())(torch.ones(2))
    test_pointers_read_from_a_table()


@triton.jit
def faulty(x, FAULT: tl.constexpr):
    outer = tl.arange(0, 4)
    with tlx.async_tasks():
        with tlx.async_task("default"):
            tl.store(x + outer, 1)
        with tlx.async_task(num_warps=1):
            if FAULT == "capture":
                tl.store(x + outer, 2)
            if FAULT == "shapes":
                tl.arange(0, 4) + tl.arange(0, 8)
            if FAULT == "assert":
                tl.device_assert(tl.program_id(0) > 0, "first")
            if FAULT == "asm":
                tl.inline_asm_elementwise("mov.u32 $0, %smid;", "=r", [], tl.int32, True, 1)
        if FAULT == "statement":
            tl.store(x, 3)
        if FAULT == "choice" and tl.program_id(0) == 0:
            pass


@pytest.mark.parametrize(
    ("fault", "error", "message", "text"),
    [
        ("capture", tlx.CompileError, "`outer` is a block tensor", "outer, 2"),
        ("shapes", tlx.CompileError, "incompatible dimensions", "arange(0, 8)"),
        ("assert", tlx.KernelError, "assertion failed: first", "device_assert"),
        ("asm", tlx.KernelError, "the operand %smid", "smid"),
        ("statement", tlx.CompileError, "move this statement", "x, 3"),
        ("choice", tlx.CompileError, "compile-time condition", '"choice"'),
    ],
)
def test_faults_are_reported_at_their_line(fault, error, message, text):
    with pytest.raises(error, match=message) as caught:
        faulty[(1,)](torch.zeros(4), fault)
    assert (caught.value.file, caught.value.line) == (__file__, line_of(faulty, text))


@triton.jit
def scoping(out, WORKER: tl.constexpr):
    value = 1
    for _ in range(2):
        with tlx.async_tasks():
            with tlx.async_task("default"):
                value += 10
                tl.store(out, value)
            if WORKER:
                with tlx.async_task(num_warps=1):
                    value += 100
                    tl.store(out + 1, value)
    tl.store(out + 2, value)


@pytest.mark.parametrize(("worker", "expected"), [(True, [11, 101, 1]), (False, [21, 0, 21])])
def test_no_value_leaves_a_task_unless_there_is_no_worker(worker, expected):
    out = torch.zeros(3, dtype=torch.int32)
    scoping[(1,)](out, worker)
    assert out.tolist() == expected
