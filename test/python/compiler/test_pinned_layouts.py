"""Triton's passes must not reorder the elements of a tensor whose layout a load has fixed."""

import re

import pytest
import tlx
import triton
import triton.language as tl


@triton.jit
def kernel(out, STORAGE: tl.constexpr, LAYOUT: tl.constexpr):
    buffer = tlx.local_alloc((64, 64), tlx.dtype_of(out), 2, STORAGE)
    tl.store(out + tl.arange(0, 64), tl.sum(tlx.local_load(buffer[0], layout=LAYOUT), 1))
    tl.store(out + tl.arange(0, 4096), tlx.local_load(buffer[1], layout=LAYOUT).reshape(4096))


COLUMNS = tlx.layout(shape=(128, 32), stride=(1, 128))


@pytest.mark.parametrize(
    ("target", "storage", "layout", "dtype"),
    [
        ("sm90", "smem", COLUMNS, tl.float32),
        ("sm100", "tmem", None, tl.int32),
        ("sm100", "tmem", COLUMNS, tl.float32),
    ],
)
def test_before_a_reduction_or_a_reshape(target, storage, layout, dtype):
    text = tlx.compile(kernel, dtype, tlx.storage_kind(storage), layout, target=target).ir["ttgir"]
    types = re.findall(r"allow_reorder.* : (tensor<.*>) -> (tensor<.*>)", text)
    assert len(types) >= 2 and all(source == result for source, result in types)
