"""Dots whose extents are not powers of two. Operands are small whole numbers, so sums are exact."""

import pytest
import tlx
import triton
import triton.language as tl
from support.pieces import read_matrix, write_matrix
from support.tiles import assert_equal, blank, sample
from torch import bfloat16, float8_e4m3fn, float8_e5m2, float16, float32, int8, int32


@triton.jit
def operand(pointer, ROWS: tl.constexpr, COLUMNS: tl.constexpr, FORM: tl.constexpr):
    """The row-major matrix at `pointer`, in registers, a buffer, a transposed one, or tmem."""
    tile = read_matrix(pointer, ROWS, COLUMNS)
    if FORM == "registers":
        result = tile
    elif FORM == "transposed":
        stored = tlx.local_alloc((COLUMNS, ROWS), tile.dtype, 1)[0]
        tlx.local_store(stored, tile.T)
        result = tlx.local_trans(stored)
    else:
        STORAGE: tl.constexpr = tlx.storage_kind.tmem if FORM == "tmem" else tlx.storage_kind.smem
        result = tlx.local_alloc((ROWS, COLUMNS), tile.dtype, 1, STORAGE)[0]
        tlx.local_store(result, tile)
    return result


@triton.jit
def product_kernel(
    a, b, c, MNK: tl.constexpr, A: tl.constexpr, B: tl.constexpr, TMEM: tl.constexpr
):
    left, right = operand(a, MNK[0], MNK[2], A), operand(b, MNK[2], MNK[1], B)
    if TMEM:
        acc = tlx.local_alloc((MNK[0], MNK[1]), tlx.dtype_of(c), 2, tlx.storage_kind.tmem)[1]
        tlx.async_dot(left, right, acc, use_acc=False)
        write_matrix(c, tlx.local_load(acc))
    else:
        write_matrix(c, tlx.async_dot_wait(0, tlx.async_dot(left, right)))


def check_product(device, mnk, forms, types=(float16, float16), tmem=False, **options):
    m, n, k = mnk
    a = sample(device, m, k, dtype=types[0], limit=3)
    b = sample(device, k, n, dtype=types[1], limit=3)
    c = blank(device, m, n, dtype=int32 if types[0] == int8 else float32)
    product_kernel[(1,)](a, b, c, mnk, *forms, tmem, **options)
    assert_equal(c, a.double() @ b.double())


@pytest.mark.needs("register_dots")
@pytest.mark.parametrize(
    "forms",
    [("buffer", "buffer"), ("registers", "transposed"), ("transposed", "transposed")],
    ids="-".join,
)
@pytest.mark.parametrize("mnk", [(64, 176, 64), (64, 128, 96), (192, 96, 48), (64, 192, 80)])
def test_every_form_of_operand(device, mnk, forms):
    check_product(device, mnk, forms)


@pytest.mark.needs("register_dots")
@pytest.mark.parametrize("form", ["buffer", "registers"])
@pytest.mark.parametrize(
    "types", [(bfloat16,) * 2, (float32,) * 2, (int8,) * 2, (float8_e4m3fn, float8_e5m2)], ids=str
)
def test_every_type(device, types, form):
    check_product(device, (128, 40, 96), (form, "transposed"), types)


@pytest.mark.needs("register_dots")
@pytest.mark.parametrize(
    ("mnk", "forms", "options"),
    [
        ((128, 112, 64), ("buffer", "transposed"), {"num_warps": 8}),
        ((256, 48, 96), ("registers", "buffer"), {"num_warps": 8}),
        ((128, 80, 32), ("transposed", "buffer"), {"num_warps": 8}),
        ((64, 320, 32), ("buffer", "buffer"), {}),
        ((64, 288, 32), ("buffer", "transposed"), {}),
        ((64, 144, 32), ("buffer", "transposed"), {"maxnreg": 96}),
    ],
)
def test_several_warp_groups_or_instructions(device, mnk, forms, options):
    check_product(device, mnk, forms, **options)


@pytest.mark.needs("register_dots")
@pytest.mark.parametrize("form", ["buffer", "registers"])
def test_accumulating_under_flags(device, form):
    @triton.jit
    def kernel(a, b, c, trips, FORM: tl.constexpr):
        left, right = operand(a, 64, 48, FORM), operand(b, 48, 96, "buffer")
        acc = tl.full((64, 96), 5, tl.float32)
        for trip in range(trips):
            acc = tlx.async_dot(left, right, acc, use_acc=trip != 1, pred=trip != 3)
            acc = tlx.async_dot_wait(0, acc) + 1
        write_matrix(c, acc)

    a, b = (sample(device, *s, dtype=float16, limit=3) for s in ((64, 48), (48, 96)))
    c = blank(device, 64, 96)
    kernel[(1,)](a, b, c, 6, form)
    assert_equal(c, 4 * a.double() @ b.double() + 5)


@pytest.mark.needs("register_dots")
def test_a_product_feeds_the_next_beside_an_ordinary_dot(device):
    @triton.jit
    def kernel(q, k, v, out, trips):
        left = operand(q, 64, 32, "registers")
        keys, values = operand(k, 32, 112, "transposed"), operand(v, 112, 32, "buffer")
        acc = tl.zeros((64, 32), tl.float32)
        for trip in range(trips):
            scores = tlx.async_dot_wait(0, tlx.async_dot(left, keys))
            if trip == 1:
                scores = tl.where(tl.arange(0, 112)[None, :] < 100, scores, 0)
            acc = tlx.async_dot(scores.to(tl.float16), values, acc)
            acc = tlx.async_dot(left, tlx.local_slice(keys, [0, 16], [32, 32]), acc)
            acc = tlx.async_dot_wait(0, acc)
        write_matrix(out, acc)

    shapes = (64, 32), (32, 112), (112, 32)
    q, k, v = (sample(device, *shape, dtype=float16, limit=2) for shape in shapes)
    out = blank(device, 64, 32)
    kernel[(1,)](q, k, v, out, 3)
    scores, v = q.double() @ k.double(), v.double()
    assert_equal(out, 2 * scores @ v + scores[:, :100] @ v[:100] + 3 * scores[:, 16:48])


@pytest.mark.needs("tcgen05")
@pytest.mark.parametrize(
    ("mnk", "forms", "types"),
    [
        ((128, 176, 64), ("buffer", "transposed"), (float16,) * 2),
        ((64, 96, 80), ("transposed", "buffer"), (bfloat16,) * 2),
        ((128, 128, 112), ("tmem", "buffer"), (float16,) * 2),
        ((128, 48, 96), ("buffer", "transposed"), (float8_e4m3fn,) * 2),
    ],
)
def test_in_tensor_memory(device, mnk, forms, types):
    check_product(device, mnk, forms, types, tmem=True)
