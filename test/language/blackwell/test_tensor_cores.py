"""Dots into tensor memory, in one CTA and in pairs."""

import pytest
import tlx
import torch
import triton
import triton.language as tl
from support.cases import only_with
from support.launches import tutorial
from triton.tools.tensor_descriptor import TensorDescriptor

from language.blackwell.test_tensor_memory import TMEM, offsets

pytestmark = [pytest.mark.needs("tcgen05"), pytest.mark.filterwarnings("error::tlx.KernelWarning")]

SMEM = tl.constexpr(tlx.storage_kind.smem)


@triton.jit
def staged(x, M: tl.constexpr, N: tl.constexpr, STORAGE: tl.constexpr):
    buffer = tlx.local_alloc((M, N), tlx.dtype_of(x), 1, STORAGE)[0]
    tlx.local_store(buffer, tl.load(x + offsets(M, N)))
    return buffer


def small_integers(*shape):
    """Their products sum exactly, in any order."""
    return torch.randint(-2, 3, shape).float()


@triton.jit
def blocking_kernel(a, b, c, trips, SIZES: tl.constexpr, A_IN: tl.constexpr, PAIRED: tl.constexpr):
    """Each CTA's `c` becomes `trips - 1` times its `a` by `b.T`: one of the dots is skipped."""
    M: tl.constexpr = SIZES[0]
    N: tl.constexpr = SIZES[1]
    K: tl.constexpr = SIZES[2]
    OWN: tl.constexpr = N // 2 if PAIRED else N
    cta = tl.program_id(0)
    left, right = staged(a + cta * M * K, M, K, A_IN), staged(b + cta % 2 * OWN * K, OWN, K, SMEM)
    acc = tlx.local_alloc((M, N), tlx.dtype_of(c), 1, TMEM)[0]
    if PAIRED:
        tlx.cluster_barrier()
    for trip in range(trips):
        tlx.async_dot(
            left,
            tlx.local_trans(right),
            acc,
            trip > 0,
            trip != 1,
            two_ctas=PAIRED,
            out_dtype=acc.dtype,
        )
    tl.store(c + cta * M * N + offsets(M, N), tlx.local_load(acc))


@pytest.mark.parametrize(
    ("sizes", "dtype", "out", "a_in", "ctas"),
    [
        ((128, 64, 32), torch.bfloat16, torch.float32, "tmem", 1),
        ((64, 32, 32), torch.float16, torch.float16, "smem", 1),
        ((64, 8, 16), torch.float32, torch.float32, "tmem", 1),
        ((128, 32, 64), torch.float8_e4m3fn, torch.float32, "smem", 1),
        only_with("int8_dots", (128, 32, 32), torch.int8, torch.int32, "smem", 1),
        ((128, 64, 32), torch.float16, torch.float32, "tmem", 4),
        ((64, 64, 32), torch.float16, torch.float32, "smem", 2),
        ((64, 64, 32), torch.float16, torch.float32, "tmem", 2),
    ],
    ids=str,
)
def test_dots_without_barriers_block(device, sizes, dtype, out, a_in, ctas):
    m, n, k = sizes
    a, b = small_integers(ctas * m, k), small_integers(n, k)
    c = torch.empty(ctas * m, n, dtype=out, device=device)
    operands = a.to(dtype).to(device), b.to(dtype).to(device)
    storage = tlx.storage_kind(a_in)
    blocking_kernel[(ctas,)](*operands, c, 4, sizes, storage, ctas > 1, ctas_per_cga=(ctas, 1, 1))
    assert torch.equal(c.cpu().float(), 3 * a @ b.T)


def test_a_blocking_paired_dot_needs_only_the_even_cta(device):
    @triton.jit
    def kernel(a, b, c, trips):
        cta = tl.program_id(0)
        left, right = staged(a + cta * 4096, 128, 32, SMEM), staged(b + cta * 512, 16, 32, SMEM)
        acc = tlx.local_alloc((128, 32), tl.float32, 1, TMEM)[0]
        tlx.cluster_barrier()
        for trip in range(trips * (1 - cta)):
            tlx.async_dot(left, tlx.local_trans(right), acc, trip > 0, two_ctas=True)
        tlx.cluster_barrier()
        tl.store(c + cta * 4096 + offsets(128, 32), tlx.local_load(acc))

    a, b, c = small_integers(256, 32), small_integers(32, 32), torch.empty(256, 32, device=device)
    kernel[(2,)](a.half().to(device), b.half().to(device), c, 3, ctas_per_cga=(2, 1, 1))
    assert torch.equal(c.cpu(), 3 * a @ b.T)


def test_slices_as_operands_beside_tl_dot(device):
    @triton.jit
    def kernel(a, b, c):
        left, right = staged(a, 128, 64, SMEM), staged(b, 64, 128, SMEM)
        acc = tlx.local_alloc((128, 128), tl.float32, 1, TMEM)[0]
        done = tlx.alloc_barriers(2)
        tlx.local_store(acc, tl.dot(tlx.local_load(left), tlx.local_load(right)))
        x, y = tlx.local_slice(left, [0, 32], [128, 32]), tlx.local_slice(right, [32, 64], [32, 64])
        tlx.async_dot(x, y, tlx.subslice(acc, 64, 64), mBarriers=[done[0], done[1]])
        tlx.barrier_wait(done[1], 0)
        tl.store(c + offsets(128, 128), tlx.local_load(acc))

    a, b = small_integers(128, 64), small_integers(64, 128)
    c = torch.empty(128, 128, device=device)
    kernel[(1,)](a.half().to(device), b.half().to(device), c)
    expected = a @ b
    expected[:, 64:] += a[:, 32:] @ b[32:, 64:]
    assert torch.equal(c.cpu(), expected)


def test_scaled_dot_in_a_pair(device):
    """A's scales are stored from registers, and B's copied for both CTAs by the leader."""

    @triton.jit
    def kernel(a, a_scales, b, b_blocks, c):
        cta = tl.program_id(0)
        left = staged(a + cta * 128 * 128, 128, 128, SMEM)
        right = tlx.local_trans(staged(b + cta * 64 * 128, 64, 128, SMEM))
        left_scales = staged(a_scales + cta * 512, 128, 4, TMEM)
        blocks = staged(b_blocks, 32, 16, SMEM)
        right_scales = tlx.local_alloc((128, 16), tl.uint8, 1, TMEM)
        acc = tlx.local_alloc((128, 128), tl.float32, 1, TMEM)
        tlx.cluster_barrier()
        tlx.tmem_copy(blocks, right_scales)
        tlx.async_dot_scaled(
            left, right, acc, left_scales, "e5m2", right_scales, "e4m3", False, two_ctas=True
        )
        tl.store(c + cta * 128 * 128 + offsets(128, 128), tlx.local_load(acc))

    a, b = small_integers(256, 128), small_integers(128, 128)
    a_scales, b_scales = torch.randint(126, 129, (384, 4), dtype=torch.uint8).split([256, 128])
    inputs = (
        a.to(torch.float8_e5m2),
        a_scales,
        b.to(torch.float8_e4m3fn),
        tutorial(13)["in_blocks"](b_scales),
    )
    c = torch.empty(256, 128, device=device)
    kernel[(2,)](*(x.to(device) for x in inputs), c, ctas_per_cga=(2, 1, 1))
    a, b = (
        x * torch.exp2(e - 127.0).repeat_interleave(32, 1)
        for x, e in ((a, a_scales), (b, b_scales))
    )
    assert torch.equal(c.cpu(), a @ b.T)


@triton.jit
def mixed_kernel(fp4, fp8, scales, out, c, FP4_IS_A: tl.constexpr, FILL: tl.constexpr):
    """The second half of `fp4` [128, 128] times `fp8` [128, 128], or that product's transpose."""
    packed, full = tlx.local_alloc((128, 128), tl.uint8, 2)[1], tlx.alloc_barriers(1)
    if FILL == "store":
        tlx.local_store(packed, tl.load(fp4 + offsets(128, 128)))
    else:
        if FILL == "device":
            fp4 = tlx.make_tensor_descriptor(None, fp4, [128, 128], [128, 1], [128, 128])
        tlx.barrier_expect_bytes(full, 128 * 128)
        tlx.async_descriptor_load(fp4, packed, [0, 0], full)
        tlx.barrier_wait(full, 0)
    x, y = tlx.local_slice(packed, [0, 64], [128, 64]), staged(fp8, 128, 128, SMEM)
    x_scales, y_scales = staged(scales, 128, 4, TMEM), staged(scales + 512, 128, 4, TMEM)
    acc = tlx.local_alloc((128, 128), tl.float32, 1, TMEM)
    if FP4_IS_A:
        tlx.async_dot_scaled(x, tlx.local_trans(y), acc, x_scales, "e2m1", y_scales, "e4m3", False)
    else:
        tlx.async_dot_scaled(y, tlx.local_trans(x), acc, y_scales, "e4m3", x_scales, "e2m1", False)
    tl.store(c + offsets(128, 128), tlx.local_load(acc))
    tl.store(out + offsets(64, 128), tlx.local_load(tlx.local_trans(x)))


@pytest.mark.parametrize(
    ("fp4_is_a", "fill"), [(True, "store"), (False, "host"), (True, "device")], ids=str
)
def test_fp4_times_fp8(device, fp4_is_a, fill):
    codes, y = torch.randint(16, (128, 256), dtype=torch.uint8), small_integers(128, 128)
    scales = torch.randint(126, 129, (2, 128, 4), dtype=torch.uint8)
    packed = (codes[:, 0::2] | codes[:, 1::2] << 4).to(device)
    fp4 = TensorDescriptor.from_tensor(packed, [128, 128]) if fill == "host" else packed
    out, c = packed.new_empty(64, 128), torch.empty(128, 128, device=device)
    fp8 = y.to(torch.float8_e4m3fn).to(device)
    mixed_kernel[(1,)](fp4, fp8, scales.to(device), out, c, fp4_is_a, fill)
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    x = torch.cat([magnitudes, -magnitudes])[codes[:, 128:].long()]
    x, y = torch.stack([x, y]) * torch.exp2(scales - 127.0).repeat_interleave(32, 2)
    assert torch.equal(c.cpu(), x @ y.T if fp4_is_a else y @ x.T)
    assert torch.equal(out, packed[:, 64:].T)


@pytest.mark.parametrize(
    ("m", "out", "ctas"), [(128, torch.float16, 1), (64, torch.float32, 2)], ids=str
)
def test_an_alias_of_an_accumulator_with_its_own_layout(device, m, out, ctas):
    """`cells` has the columns of `accs[0]` and no more, so `accs[1]` outlasts a store to it."""

    @triton.jit
    def kernel(a, b, c, raw, M: tl.constexpr, CTAS: tl.constexpr):
        cta = tl.program_id(0)
        OWN: tl.constexpr = 32 // CTAS
        left = staged(a + cta * M * 16, M, 16, SMEM)
        right = tlx.local_trans(staged(b + cta * OWN * 16, OWN, 16, SMEM))
        accs = tlx.local_alloc((M, 32), tlx.dtype_of(c), 2, TMEM)
        first, second = accs[0], accs[1]
        cells = tlx.local_alloc((128, OWN), tl.int32, 1, TMEM, reuse=accs)
        if CTAS == 2:
            tlx.cluster_barrier()
        tlx.async_dot(left, right, first, False, two_ctas=CTAS == 2, out_dtype=accs.dtype)
        tlx.async_dot(left, right, second, False, two_ctas=CTAS == 2, out_dtype=accs.dtype)
        tl.store(raw + cta * 128 * OWN + offsets(128, OWN), tlx.local_load(cells))
        tlx.local_store(cells, tl.zeros((128, OWN), tl.int32))
        tl.store(c + cta * M * 32 + offsets(M, 32), tlx.local_load(first) + tlx.local_load(second))

    a, b = small_integers(128, 16), small_integers(32, 16)
    c = torch.empty(128, 32, dtype=out, device=device)
    raw = torch.empty(128 * 32, dtype=torch.int32, device=device)
    operands = a.half().to(device), b.half().to(device)
    kernel[(ctas,)](*operands, c, raw, m, ctas, ctas_per_cga=(ctas, 1, 1))
    assert torch.equal(c.cpu().float(), a @ b.T)
    if ctas == 1:  # Each element is in the low half of a cell.
        seen = raw.view(out)[::2].view(128, 32)
    else:  # The right half of the rows is in the upper lanes.
        seen = raw.view(out).view(2, 2, 64, 16).transpose(1, 2).reshape(128, 32)
    assert torch.equal(seen, c)


def test_scales_of_64_rows_and_in_blocks_of_four_dimensions(device):
    @triton.jit
    def kernel(a, blocks, b, b_scales, c):
        left, right = staged(a, 128, 256, SMEM), tlx.local_trans(staged(b, 64, 256, SMEM))
        of_a, of_b = tlx.local_alloc((1, 2, 2, 256), tl.uint8, 1), staged(b_scales, 64, 8, TMEM)
        tlx.local_store(of_a, tl.load(blocks + tl.arange(0, 1024)).reshape(1, 2, 2, 256))
        acc = tlx.local_alloc((128, 64), tl.float32, 1, TMEM)
        tlx.async_dot_scaled(left, right, acc, of_a, "e4m3", of_b, "e4m3", False)
        tl.store(c + offsets(128, 64), tlx.local_load(acc))

    values, scales = small_integers(192, 256), torch.randint(126, 129, (192, 8), dtype=torch.uint8)
    (a, b), (a_scales, b_scales) = values.to(torch.float8_e4m3fn).split(128), scales.split(128)
    inputs = a, tutorial(13)["in_blocks"](a_scales), b, b_scales
    c = torch.empty(128, 64, device=device)
    kernel[(1,)](*(x.to(device) for x in inputs), c)
    a, b = (values * torch.exp2(scales - 127.0).repeat_interleave(32, 1)).split(128)
    assert torch.equal(c.cpu(), a @ b.T)
