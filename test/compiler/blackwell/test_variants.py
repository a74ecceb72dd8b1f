"""What sets sm103 and sm110 apart. `pytest --gpu sm103 -k sm103` gives one all of sm100's tests."""

import pytest
import tlx
import triton
import triton.language as tl
from tlx.host import TRITON


@triton.jit
def product(out, DTYPE: tl.constexpr):
    tile = tlx.local_alloc((128, 128), DTYPE, 1)
    acc = tlx.local_alloc((128, 128), tlx.dtype_of(out), 1, tlx.storage_kind.tmem)
    tlx.async_dot(tile, tlx.local_trans(tile), acc, False, out_dtype=acc.dtype)
    tl.store(out, tl.max(tlx.local_load(acc)))


def test_sm103_has_every_dot_but_that_of_int8():
    assert (
        ".target sm_103a" in tlx.compile(product, tl.float32, tl.float16, target="sm103").ir["ptx"]
    )
    with pytest.raises(tlx.CompileError, match="sm103 has no dots of int8"):
        tlx.compile(product, tl.int32, tl.int8, target="sm103")


def test_sm110_needs_the_ptxas_of_cuda_13():
    if TRITON < (3, 7):
        with pytest.raises(tlx.CompileError, match="sm110 needs PTX 9"):
            tlx.compile(product, tl.int32, tl.int8, target="sm110")
    else:
        assert "kind::i8" in tlx.compile(product, tl.int32, tl.int8, target="sm110").ir["ptx"]
