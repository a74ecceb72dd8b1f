"""Unusual register layouts: with bases of several bits, in a scattered order, or left open."""

import re

import pytest
import tlx
import torch
import triton
import triton.language as tl
from compiler.amd.emulator import emulated
from support.tiles import assert_equal, blank, sample

OPEN = tl.constexpr(tlx.DummyRegisterLayoutEncoding([256], tl.float32))
PTX_HOLDER = tl.constexpr("{ .reg .b32 t; mov.u32 t, %laneid; mad.lo.u32 $0, $1, 256, t; }")
XOR_LAYOUT = tlx.layout(shape=((2, 2, 32), (2,)), stride=((129, 6, 4), (128,)))


def test_a_register_layout_with_xor_bases_changes_no_value(device, warp_size):
    @triton.jit
    def kernel(x, out, MIXED: tl.constexpr):
        at = tlx.require_layout(tl.arange(0, 256), MIXED)
        buffer = tlx.local_alloc((256,), tl.float32, 1)[0]
        tlx.local_store(buffer, tl.load(x + at))
        values = tlx.local_load(buffer, layout=MIXED)
        tlx.assert_same_layout(values, MIXED)
        tl.store(out + at, tlx.local_load(buffer, layout=OPEN) + values)

    x, out = sample(device, 256), blank(device, 256)
    kernel[(1,)](x, out, XOR_LAYOUT, num_warps=128 // warp_size)
    assert_equal(out, 2 * x)


@triton.jit
def holders(out, LAYOUT: tl.constexpr, AMD: tl.constexpr):
    """Writes the lane that holds each element, and the element as that lane saw it."""
    at = tlx.require_layout(tl.arange(0, 256), LAYOUT)
    tlx.dump_layout(at)
    CDNA: tl.constexpr = "v_mbcnt_lo_u32_b32 $0, -1, 0\nv_mbcnt_hi_u32_b32 $0, -1, $0\n"
    CODE: tl.constexpr = CDNA + "v_lshl_or_b32 $0, $1, 8, $0" if AMD else PTX_HOLDER
    found = tl.inline_asm_elementwise(CODE, "=&v,v" if AMD else "=r,r", [at], tl.int32, False, 1)
    tl.store(out + tl.arange(0, 256), found)


def check_holders(device, warp_size, capsys, monkeypatch):
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    out = torch.zeros(256, dtype=torch.int32, device=device)
    holders[(1,)](out, XOR_LAYOUT, warp_size == 64, num_warps=128 // warp_size)
    assert "((_2,_2,_32),_2):((_129,_6,_4),_128)" in capsys.readouterr().out
    for thread in range(128):
        first = 129 * (thread & 1) ^ 3 * (thread & 2) ^ thread & ~3
        for element in (first, first ^ 128):
            assert out[element] == element << 8 | thread % warp_size


@pytest.mark.gpu
@pytest.mark.needs("ptx")
def test_inline_assembly_sees_xor_bases(device, capsys, monkeypatch):
    check_holders(device, 32, capsys, monkeypatch)


def test_amds_inline_assembly_sees_xor_bases(capsys, monkeypatch):
    with emulated("gfx950"):
        check_holders("cpu", 64, capsys, monkeypatch)


@pytest.mark.emulated
def test_reductions_of_a_layout_whose_lanes_alternate_between_dimensions(device, warp_size):
    @triton.jit
    def kernel(x, out):
        BITS: tl.constexpr = ((2,) * 7, (2,))
        MIXED: tl.constexpr = tlx.layout(shape=BITS, stride=((1, 16, 2, 32, 4, 64, 8), (128,)))
        at = tl.arange(0, 16)
        values = tlx.require_layout(tl.load(x + at[:, None] * 16 + at[None, :]), MIXED)
        tl.store(out + at, tl.sum(values, 0))
        tl.store(out + 16 + at, tl.max(values, 1))

    x, out = sample(device, 16, 16), blank(device, 2, 16)
    kernel[(1,)](x, out, num_warps=128 // warp_size)
    assert_equal(out, torch.stack([x.sum(0), x.amax(1)]))


@triton.jit
def tile(base, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return base + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def spread(words, b, out):
    """A pinned tensor becomes a dot's operand, whose layout Triton 3.9 would rather give it."""
    FRAGMENT: tl.constexpr = tlx.layout(shape=((4, 8, 4), (8, 2)), stride=((0, 8, 128), (1, 64)))
    packed = tlx.local_alloc((64, 8), tl.int32, 1)[0]
    right = tlx.local_alloc((32, 64), tl.float16, 1)[0]
    tlx.local_store(packed, tl.load(tile(words, 64, 8)))
    tlx.local_store(right, tl.load(tile(b, 32, 64)))
    tlx.fence_async_shared()
    left = tlx.local_load(packed, layout=FRAGMENT)[:, :, None] + tl.arange(0, 4)[None, None, :]
    product = tlx.async_dot(left.reshape(64, 32).to(tl.float16), right)
    tl.store(tile(out, 64, 64), tlx.async_dot_wait(0, product))


@pytest.mark.targets("sm90")
def test_a_pin_never_reorders_elements(device):
    words = sample(device, 64, 8, dtype=torch.int32) % 8
    b, out = (sample(device, 32, 64, dtype=torch.int32) % 4).half(), blank(device, 64, 64)
    spread[(1,)](words, b, out)
    left = words[:, :, None] + torch.arange(4, device=device)
    assert_equal(out, left.reshape(64, 32).float() @ b.float())
    # The simulator has no layouts. A reshape that may reorder does so if its two differ.
    ttgir = tlx.compile(spread, words, b, out).ir["ttgir"]
    assert all(a == b for a, b in re.findall(r"allow_reorder.* : (.*) -> (.*) loc", ttgir))


@pytest.mark.targets("sm90")
@pytest.mark.parametrize("zero_at", [1, 5])
def test_a_condition_replaces_a_carried_dot_operand(device, zero_at):
    @triton.jit
    def kernel(x, out, trips, zero_at):
        b = tlx.local_alloc((64, 64), tl.float16, 1)[0]
        tlx.local_store(b, tl.load(tile(x, 64, 64)))
        tlx.fence_async_shared()
        p = tlx.async_dot_wait(0, tlx.async_dot(b, b)).to(tl.float16)
        total = tl.zeros((64, 64), tl.float32)
        for trip in range(trips):
            if trip == zero_at:
                p = tl.zeros_like(p)
            scores = tlx.async_dot(b, b)
            total = tlx.async_dot(p, b, total)
            scores = tlx.async_dot_wait(1, scores)
            total = tlx.async_dot_wait(0, total)
            p = scores.to(tl.float16)
        tl.store(tile(out, 64, 64), total)

    x, out = sample(device, 64, 64, limit=2), blank(device, 64, 64)
    kernel[(1,)](x.half(), out, 3, zero_at)
    assert_equal(out, (2 if zero_at < 3 else 3) * (x @ x @ x))
    tlx.compile(kernel, x.half(), out, 3, zero_at)
