"""Arrays that share bytes. Each test writes through one array and reads through another."""

import pytest
import tlx
import torch
import triton
import triton.language as tl
from support.tiles import assert_equal, blank, dump, fetch, fill, sample, tiles


@pytest.mark.needs("ptx")
@pytest.mark.parametrize("backing", ["array", "spec", "sized spec"])
def test_aliases_start_together_and_are_packed(device, backing):
    @triton.jit
    def kernel(x, out, BACKING: tl.constexpr):
        if BACKING == "array":
            large = tlx.local_alloc((256,), tl.float32, 2)
            small = tlx.local_alloc((64,), tl.float32, 12, reuse=large)
        else:
            spec = tlx.storage_alias_spec(
                buffer_size_bytes=8192 if BACKING == "sized spec" else None
            )
            large = tlx.local_alloc((256,), tl.float32, 2, reuse=spec)
            small = tlx.local_alloc((64,), tl.float32, 12, reuse=spec)
        for slot in range(12):  # The storage grows to the larger array.
            fill(small[slot], x + slot * 64)
        dump(out, large[0])
        dump(out + 256, large[1])
        dump(out + 512, tlx.local_alloc((256,), tl.float32, 3, reuse=small)[2])

    x, out = sample(device, 768), blank(device, 768)
    kernel[(1,)](x, out, backing)
    assert_equal(out, x)


@pytest.mark.needs("ptx")
def test_a_tree_interleaves_slots(device):
    @triton.jit
    def kernel(source, out, slots):
        spec = tlx.storage_alias_spec(storage=tlx.storage_kind.smem)
        x = tlx.local_alloc((256,), tl.float32, 2, reuse=spec)
        y = tlx.local_alloc((128,), tl.float32, 2, reuse=spec)
        z = tlx.local_alloc((32,), tl.float32, 2, reuse=spec)
        apart = tlx.reuse_group(y, z, group_type=tlx.reuse_group_type.distinct)
        spec.set_buffer_overlap(tlx.reuse_group(x, apart, group_type=tlx.reuse_group_type.shared))
        for slot in range(slots):
            fill(x[slot], source + slot * 256)
        for slot in range(slots):
            dump(out + slot * 160, y[slot])
            dump(out + slot * 160 + 128, z[slot])

    source, out = sample(device, 2, 256), blank(device, 2, 160)
    kernel[(1,)](source, out, 2)
    assert_equal(out, source[:, :160])


@pytest.mark.needs("ptx")
def test_group_size_puts_several_slots_in_one_stride(device):
    @triton.jit
    def kernel(source, out, slots):
        spec = tlx.storage_alias_spec()
        x = tlx.local_alloc((256,), tl.float32, 2, reuse=spec)
        y = tlx.local_alloc((64,), tl.float32, 4, reuse=spec)
        z = tlx.local_alloc((64,), tl.float32, 2, reuse=spec)
        apart = tlx.reuse_group(
            tlx.reuse_group(y, group_size=2), z, group_type=tlx.reuse_group_type.distinct
        )
        spec.set_buffer_overlap(tlx.reuse_group(x, apart))
        fill(x[0], source)
        fill(x[1], source + 256)
        for slot in range(slots):
            dump(out + slot * 64, y[slot])
        dump(out + 256, z[1])

    source, out = sample(device, 8, 64), blank(device, 5, 64)
    kernel[(1,)](source, out, 4)
    assert_equal(out, source[[0, 1, 4, 5, 6]])


@pytest.mark.needs("register_dots", "tma")
def test_an_epilogue_reuses_the_operands_bytes(device):
    @triton.jit
    def kernel(a, b, c):
        operands = tlx.local_alloc((64, 64), tl.float16, 2)
        result = tlx.local_alloc((64, 64), tl.float32, 1, reuse=operands)
        fetch(a, operands[0], [0, 0])
        fetch(b, operands[1], [0, 0])
        tlx.local_store(result[0], tlx.async_dot_wait(0, tlx.async_dot(operands[0], operands[1])))
        tlx.async_descriptor_store(c, result[0], [0, 0])
        tlx.async_descriptor_store_wait(0)

    (a, b), c = sample(device, 2, 64, 64, dtype=torch.float16), blank(device, 64, 64)
    kernel[(1,)](tiles(a, 64, 64), tiles(b, 64, 64), tiles(c, 64, 64))
    assert_equal(c, a.double() @ b.double())
