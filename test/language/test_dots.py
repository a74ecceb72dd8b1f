"""Asynchronous dots. Operands are small whole numbers, so every product is exact."""

import pytest
import tlx
import torch
import triton
import triton.language as tl
from support.cases import only_with
from support.tiles import assert_equal, blank, fetch, read, sample, tiles, write
from torch import bfloat16, float8_e4m3fn, float8_e5m2, float16, float32, int8

pytestmark = pytest.mark.needs("register_dots")


@triton.jit
def operand(pointer, ROWS: tl.constexpr, COLUMNS: tl.constexpr, FORM: tl.constexpr):
    """The row-major matrix at `pointer`, as "registers", a "buffer" or a "transposed" buffer."""
    tile = read(pointer, (ROWS, COLUMNS))
    if FORM == "registers":
        result = tile
    elif FORM == "buffer":
        result = tlx.local_alloc((ROWS, COLUMNS), tile.dtype, 1)[0]
        tlx.local_store(result, tile)
    else:
        stored = tlx.local_alloc((COLUMNS, ROWS), tile.dtype, 1)[0]
        tlx.local_store(stored, tile.T)
        result = tlx.local_trans(stored)
    return result


@triton.jit
def product_kernel(
    a, b, c, MNK: tl.constexpr, A: tl.constexpr, B: tl.constexpr, WARPS: tl.constexpr
):
    with tlx.async_tasks():
        with tlx.async_task("default"):
            pass
        with tlx.async_task(num_warps=WARPS):
            left, right = operand(a, MNK[0], MNK[2], A), operand(b, MNK[2], MNK[1], B)
            product = tlx.async_dot(left, right, out_dtype=tlx.dtype_of(c))
            write(c, tlx.async_dot_wait(0, product))


def check_product(device, mnk, types, forms, warps=4):
    m, n, k = mnk
    a, b = (
        sample(device, m, k, dtype=types[0], limit=3),
        sample(device, k, n, dtype=types[1], limit=3),
    )
    c = blank(device, m, n, dtype=types[2])
    product_kernel[(1,)](a, b, c, mnk, *forms, warps)
    assert_equal(c, a.double() @ b.double())


@pytest.mark.parametrize(
    "forms",
    [("buffer", "buffer"), ("registers", "transposed"), ("transposed", "transposed")],
    ids="-".join,
)
@pytest.mark.parametrize(
    "types",
    [
        (float16, float16, float16),
        (bfloat16, bfloat16, float32),
        (float32, float32, float32),
        (float8_e4m3fn, float8_e4m3fn, float32),
        (float8_e5m2, float8_e4m3fn, float16),
        (int8, int8, torch.int32),
    ],
    ids=lambda types: "-".join(str(t).removeprefix("torch.") for t in types),
)
def test_dots_of_every_type(device, types, forms):
    check_product(device, (64, 32, 64), types, forms)


@pytest.mark.parametrize(
    "mnk, dtype, a_form, warps",
    [
        ((64, 8, 16), float16, "buffer", 4),
        ((64, 16, 16), float16, "registers", 4),
        ((64, 256, 128), float16, "buffer", 4),
        ((256, 32, 32), float16, "registers", 4),
        ((512, 16, 32), float16, "buffer", 8),
        ((64, 16, 512), float16, "buffer", 4),
        ((128, 128, 64), float16, "transposed", 8),
        ((64, 128, 64), float16, "buffer", 8),
        ((64, 64, 64), float16, "registers", 8),
        only_with("wgmma", (64, 512, 32), float16, "buffer", 8),
        only_with("mma_sync", (16, 8, 16), float16, "buffer", 1),
        only_with("mma_sync", (32, 64, 32), bfloat16, "registers", 2),
        ((256, 64, 32), bfloat16, "buffer", 16),
        ((64, 256, 32), int8, "buffer", 4),
        ((128, 8, 16), float32, "registers", 8),
    ],
    ids=str,
)
def test_dots_of_many_shapes(device, mnk, dtype, a_form, warps):
    types = dtype, dtype, torch.int32 if dtype == int8 else float32
    check_product(device, mnk, types, (a_form, "buffer"), warps)


@pytest.mark.parametrize("runtime", [False, True], ids=["static", "runtime"])
@pytest.mark.parametrize("use_acc, pred", [(True, True), (False, True), (False, False)])
def test_use_acc_and_pred(device, use_acc, pred, runtime):
    @triton.jit
    def kernel(a, b, c, fresh, use_acc, pred):
        left, right = operand(a, 64, 32, "buffer"), operand(b, 32, 32, "buffer")
        acc = tlx.async_dot(left, right, read(c, (64, 32)), use_acc=use_acc, pred=pred)
        alone = tlx.async_dot(left, right, pred=pred)
        write(c, tlx.async_dot_wait(1, acc))
        write(fresh, tlx.async_dot_wait(0, alone))

    a, b = sample(device, 64, 32, dtype=float16), sample(device, 32, 32, dtype=float16)
    before, fresh = sample(device, 64, 32), blank(device, 64, 32)
    c, product = before.clone(), a.double() @ b.double()
    kernel[(1,)](a, b, c, fresh, *map(bool if runtime else tl.constexpr, (use_acc, pred)))
    assert_equal(c, product + before * use_acc if pred else before)
    assert_equal(fresh, product * pred)


@pytest.mark.parametrize("runtime", [False, True], ids=["static", "runtime"])
@pytest.mark.parametrize("k", [16, 64])
def test_dots_read_slices(device, k, runtime):
    @triton.jit
    def kernel(a, b, c, zero, K: tl.constexpr):
        left = tlx.local_alloc((128, 128), tl.float16, 1)[0]
        right = tlx.local_alloc((128, 128), tl.float16, 1)[0]
        fetch(a, left, [0, 0])
        fetch(b, right, [0, 0])
        rows = tlx.local_slice(left, [zero + 64, 128 - K], [64, K])
        columns = tlx.local_slice(right, [zero + K, 64], [K, 64])
        acc = tlx.async_dot(rows, columns)
        acc = tlx.async_dot(tlx.local_trans(columns), tlx.local_trans(rows), acc)
        write(c, tlx.async_dot_wait(0, acc))

    (a, b), c = sample(device, 2, 128, 128, dtype=float16), blank(device, 64, 64)
    kernel[(1,)](tiles(a, 128, 128), tiles(b, 128, 128), c, 0 if runtime else tl.constexpr(0), k)
    product = a[64:, -k:].double() @ b[k : 2 * k, 64:].double()
    assert_equal(c, product + product.T)


def test_a_wide_dot_with_few_registers_at_launch(device):
    @triton.jit
    def kernel(a, b, c):
        left, right = operand(a, 64, 32, "buffer"), operand(b, 32, 256, "buffer")
        with tlx.async_tasks():
            with tlx.async_task("default"):
                pass
            with tlx.async_task(num_warps=8, num_regs=24):
                pass
            with tlx.async_task(num_warps=4, num_regs=232):
                write(c, tlx.async_dot_wait(0, tlx.async_dot(left, right)))

    a, b = sample(device, 64, 32, dtype=float16), sample(device, 32, 256, dtype=float16)
    c = blank(device, 64, 256)
    kernel[(1,)](a, b, c)
    assert_equal(c, a.double() @ b.double())


@pytest.mark.parametrize("wait_inside", [False, True], ids=["wait_after", "wait_inside"])
def test_a_runtime_if_chooses_between_dots(device, wait_inside):
    @triton.jit
    def kernel(a, b, c, trips, WAIT_INSIDE: tl.constexpr):
        first, second = operand(a, 64, 64, "buffer"), operand(a + 4096, 64, 64, "buffer")
        right = operand(b, 64, 64, "buffer")
        acc = tl.zeros((64, 64), tl.float32)
        for i in range(trips):
            if i % 3 == 0:
                acc = tlx.async_dot(first, right, acc)
                if WAIT_INSIDE:
                    acc = tlx.async_dot_wait(0, acc)
            else:
                acc = tlx.async_dot(second, tlx.local_trans(right), acc)
                if WAIT_INSIDE:
                    acc = tlx.async_dot_wait(0, acc)
        write(c, tlx.async_dot_wait(0, acc))

    a, b = sample(device, 2, 64, 64, dtype=float16), sample(device, 64, 64, dtype=float16)
    c = blank(device, 64, 64)
    kernel[(1,)](a, b, c, 5, wait_inside)
    assert_equal(c, 2 * a[0].double() @ b.double() + 3 * a[1].double() @ b.double().T)


@pytest.mark.parametrize("trips", [(0, 2), (2, 0), (0, 0)], ids=str)
def test_loops_that_may_not_run_share_their_dots_operands(device, trips):
    @triton.jit
    def kernel(a, b, c, first, second):
        left, right = operand(a, 64, 64, "buffer"), operand(b, 64, 64, "buffer")
        acc = tl.zeros((64, 64), tl.float32)
        for _ in range(first):
            acc = tlx.async_dot_wait(0, tlx.async_dot(left, right, acc))
        for _ in range(second):
            acc = tlx.async_dot_wait(0, tlx.async_dot(left, tlx.local_trans(right), acc))
        write(c, tlx.async_dot_wait(0, tlx.async_dot(tlx.local_trans(left), right, acc)))

    (a, b), c = sample(device, 2, 64, 64, dtype=float16), blank(device, 64, 64)
    kernel[(1,)](a, b, c, *trips)
    a, b = a.double(), b.double()
    assert_equal(c, trips[0] * a @ b + trips[1] * a @ b.T + a.T @ b)


def test_dots_on_each_side_of_a_branch_read_their_own_slices(device):
    @triton.jit
    def kernel(a, b, c):
        left, right = operand(a, 64, 64, "buffer"), operand(b, 32, 64, "buffer")
        if tl.program_id(0) == 0:
            product = tlx.async_dot(tlx.local_slice(left, [0, 0], [64, 32]), right)
        else:
            product = tlx.async_dot(tlx.local_slice(left, [0, 32], [64, 32]), right)
        write(c + tl.program_id(0) * 4096, tlx.async_dot_wait(0, product))

    a, b = sample(device, 64, 64, dtype=float16), sample(device, 32, 64, dtype=float16)
    c = blank(device, 2, 64, 64)
    kernel[(2,)](a, b, c)
    assert_equal(c, torch.stack(a.double().chunk(2, 1)) @ b.double())


@pytest.mark.parametrize("dtype", [float8_e4m3fn, int8, float32], ids=str)
def test_tma_feeds_dots_that_need_k_contiguous(device, dtype):
    @triton.jit
    def kernel(a, b, c, steps):
        left, right = (
            tlx.local_alloc((64, 64), a.dtype, 1)[0],
            tlx.local_alloc((32, 64), b.dtype, 1)[0],
        )
        acc = tl.zeros((64, 32), tlx.dtype_of(c))
        for step in range(steps):
            fetch(a, left, [0, step * 64])
            fetch(b, right, [0, step * 64])
            acc = tlx.async_dot(
                left, tlx.local_trans(right), acc, input_precision="tf32", out_dtype=acc.dtype
            )
            acc = tlx.async_dot_wait(0, acc)
        write(c, acc)

    a, b = (sample(device, rows, 192, dtype=dtype, limit=3) for rows in (64, 32))
    c = blank(device, 64, 32, dtype=torch.int32 if dtype == int8 else float32)
    kernel[(1,)](tiles(a, 64, 64), tiles(b, 32, 64), c, 3)
    assert_equal(c, a.double() @ b.double().T)


def test_a_dot_reads_reinterpreted_bytes(device):
    @triton.jit
    def kernel(a, b, c):
        left, right = operand(a, 64, 32, "buffer"), operand(b, 64, 32, "buffer")
        left = tlx.local_reinterpret(left, tl.float8e5, [64, 64])
        product = tlx.async_dot(left, tlx.local_reinterpret(right, tl.float8e5))
        write(c, tlx.async_dot_wait(0, product))

    a, b = (sample(device, 64, n, dtype=float8_e5m2, limit=3) for n in (64, 32))
    c = blank(device, 64, 32)
    kernel[(1,)](a.view(torch.int16), b.view(int8), c)
    assert_equal(c, a.double() @ b.double())


@pytest.mark.parametrize("dtype", [float16, float8_e4m3fn, float32], ids=str)
def test_a_result_feeds_the_next_dot(device, dtype):
    @triton.jit
    def kernel(a, b, c, trips):
        right, x = operand(b, 64, 64, "transposed"), read(a, (128, 64))
        i = 0
        while i < trips:
            product = tlx.async_dot_wait(0, tlx.async_dot(x, right))
            x = tl.clamp(product, -3, 3).to(x.dtype)
            i += 1
        write(c, x.to(tl.float32) + tl.dot(x, tlx.local_load(right)))

    a, b = (
        sample(device, 128, 64, dtype=dtype, limit=1),
        sample(device, 64, 64, dtype=dtype, limit=1),
    )
    c = blank(device, 128, 64)
    kernel[(1,)](a, b, c, 2, num_warps=8)
    a, b = a.double(), b.double()
    x = ((a @ b).clamp(-3, 3) @ b).clamp(-3, 3)
    assert_equal(c, x + x @ b)
