"""What kernels written for Meta's TLX need from outside the `tlx` namespace."""

import importlib
import re

import pytest
import tlx
import torch
import triton
import triton.language as tl
from tlx.host import offline
from tlx.targets import Target
from triton.tools.tensor_descriptor import TensorDescriptor

# isort: split
import triton.language.extra.tlx as fork_tlx
from triton.language.extra.cuda.inline_ptx_lib import (
    _fma_f32x2,
    _mul_f32x2,
    _sub_f32x2,
    tanh_approx_fp32,
)
from triton.language.extra.subtile_ops import _join_n_2D, _split_n_2D
from triton.language.extra.tlx.warp_spec import get_bufidx_phase


def test_the_forks_names_give_our_modules():
    from triton.language.extra import subtile_ops
    from triton.language.extra import tlx as imported_from

    assert fork_tlx is imported_from is tl.extra.tlx is tlx
    assert subtile_ops is importlib.import_module("tlx.extra.subtile_ops")
    for name in ("warp_spec", "language.types"):
        module = importlib.import_module(f"triton.language.extra.tlx.{name}")
        assert module is importlib.import_module(f"tlx.{name}")
        assert module.__name__ == module.__spec__.name == f"tlx.{name}"
    with pytest.raises(ModuleNotFoundError, match=r"triton\.language\.extra\.tlx\.absent"):
        importlib.import_module("triton.language.extra.tlx.absent")


def simulated(kernel, *args, **meta):
    """Compile the kernel, and run it on the CPU."""
    compiled = tlx.compile(kernel, *args, **meta)
    with tlx.simulate():
        kernel[(1,)](*args, **meta)
    return compiled


@triton.jit
def slots(out):
    for i in range(7):
        slot, phase = get_bufidx_phase(i, 3)
        tl.store(out + i, slot * 10 + phase + fork_tlx.cluster_cta_rank())
    slot, phase = tlx.warp_spec.get_bufidx_phase(10, NUM_BUFFERS=3)
    tl.store(out + 7, slot * 10 + phase)


def test_get_bufidx_phase():
    out = torch.zeros(8, dtype=torch.int32)
    simulated(slots, out)
    assert out.tolist() == [0, 10, 20, 1, 11, 21, 0, 11]


@triton.jit
def arithmetic(x, out, scale):
    at = tl.arange(0, 16)[:, None] * 64 + tl.arange(0, 64)[None, :]
    a, row = tl.load(x + at), tl.load(x + tl.arange(0, 16))[:, None]
    tl.store(out + at, _mul_f32x2(a, row))
    tl.store(out + 1024 + at, _sub_f32x2(a, row))
    tl.store(out + 2048 + at, _fma_f32x2(a, scale, -row))
    tl.store(out + 3072 + at, tanh_approx_fp32(a))


def test_inline_ptx_lib():
    x, out = torch.randn(16, 64), torch.zeros(4, 16, 64)
    ptx = simulated(arithmetic, x, out, 0.5).ir["ptx"]
    row = x[0, :16, None]
    torch.testing.assert_close(out, torch.stack([x * row, x - row, x * 0.5 - row, x.tanh()]))
    assert "tanh.approx.f32" in ptx
    assert not re.search(r"\.f32x2", ptx)


def test_inline_ptx_lib_pairs_elements_on_blackwell():
    blackwell = Target("sm100", "cuda", 100, 32, 232_448)
    compiled = offline.compile_for(blackwell, arithmetic, (tl.float32, tl.float32, 0.5), {})
    found = re.findall(r"(\w+)(?:\.rn)?\.f32x2 d", compiled.asm["ptx"])
    assert sorted(found) == sorted(["mul", "sub", "fma"] * 4)  # A thread holds 8 elements.
    assert not offline.uses_tlx(compiled)


@triton.jit
def subtiles(x, blocks, joined, PARTS: tl.constexpr):
    at = tl.arange(0, 16)[:, None] * 64 + tl.arange(0, 64)[None, :]
    parts = _split_n_2D(tl.load(x + at), PARTS)
    size: tl.constexpr = 1024 // PARTS
    for i in tl.static_range(PARTS):
        tl.store(blocks + i * size + tl.arange(0, size), parts[i].reshape(size))
    tl.store(joined + at, _join_n_2D(parts))


@pytest.mark.parametrize("parts", [1, 4])
def test_subtile_ops(parts):
    x = torch.randn(16, 64)
    blocks, joined = torch.zeros(parts, 16, 64 // parts), torch.zeros_like(x)
    simulated(subtiles, x, blocks, joined, parts)
    assert torch.equal(blocks, torch.stack(x.chunk(parts, dim=1)))
    assert torch.equal(joined, x)


@triton.jit
def reduce_into(desc, HOW: tl.constexpr):
    desc.store([0, 0], tl.full((8, 8), 6, tl.int32), store_reduce=HOW)


@pytest.mark.parametrize(
    ("how", "expected"),
    [("", 6), ("add", 9), ("min", 3), ("max", 6), ("and", 2), ("or", 7), ("xor", 5)],
)
def test_store_reduce(how, expected):
    x = torch.full((8, 8), 3, dtype=torch.int32)
    ptx = simulated(reduce_into, TensorDescriptor.from_tensor(x, [8, 8]), how).ir["ptx"]
    assert x.unique().tolist() == [expected]
    assert re.findall(r"cp\.reduce\.async\.bulk\S*\.(\w+)\.bulk_group", ptx) == [how] * bool(how)


def test_store_reduce_lists_its_choices():
    desc = TensorDescriptor.from_tensor(torch.zeros(8, 8, dtype=torch.int32), [8, 8])
    with pytest.raises(triton.CompilationError, match="store_reduce is 'mul'; it must be one of"):
        tlx.compile(reduce_into, desc, "mul")


@triton.jit
def concatenate(x, out, DIM: tl.constexpr):
    at = tl.arange(0, 8)[:, None] * 16 + tl.arange(0, 16)[None, :]
    both = tl.cat(tl.load(x + at), tl.load(x + 128 + at), dim=DIM)
    tl.store(out + tl.arange(0, 256), both.reshape(256))


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_cat(dim):
    x, out = torch.randn(2, 8, 16), torch.zeros(256)
    simulated(concatenate, x, out, dim)
    assert torch.equal(out, torch.cat([x[0], x[1]], dim).flatten())


@triton.jit
def two_layouts(LAYOUT: tl.constexpr, SHAPE: tl.constexpr, DTYPE: tl.constexpr):
    tlx.dump_layout(tlx.local_alloc(SHAPE, DTYPE, 1, layout=LAYOUT)[0])
    tlx.dump_layout(tlx.local_alloc(SHAPE, DTYPE, 1)[0])


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((64, 128), tl.float16),
        ((512, 16), tl.float16),
        ((16, 64), tl.float8e5),
        ((4, 512), tl.float32),
        ((64, 4), tl.float32),
        ((2, 8, 64), tl.float32),
    ],
)
def test_nv_mma_layout_is_the_compilers_default(shape, dtype, capsys, monkeypatch):
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    layout = tlx.nv_mma_shared_layout_encoding.make_default(shape, dtype)
    tlx.compile(two_layouts, layout, shape, dtype)
    given, inferred = (line.split(": ", 1)[1] for line in capsys.readouterr().out.splitlines())
    assert given == inferred


@triton.jit
def column_major_operand(out):
    layout: tl.constexpr = tlx.nv_mma_shared_layout_encoding(
        (64, 64), (0, 1), tl.float8e5, (1, 1), (1, 1), (1, 0), False, True
    )
    a = tlx.local_alloc((64, 64), tl.float8e5, 1)
    b = tlx.local_alloc((64, 64), tl.float8e5, 1, layout=layout)
    tl.store(out, tl.sum(tlx.async_dot_wait(0, tlx.async_dot(a[0], b[0]))))


def test_nv_mma_layout_can_be_column_major():
    assert "transposed = true" in tlx.compile(column_major_operand, tl.float32).ir["ttgir"]


@triton.jit
def descriptor_slots():
    slots = tlx.allocate_tensor_descriptor(3)
    tl.static_assert(isinstance(slots.type, tlx.tensor_descriptor_ptr_type))
    tl.static_assert(slots.type.num == 3)
    tlx.prefetch(slots[2], tensormap=True)


def test_tensor_descriptor_ptr_type():
    assert tlx.compile(descriptor_slots).kernel.metadata.global_scratch_size == 3 * 128
