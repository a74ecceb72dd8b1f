"""`FlopCounterMode` counts the operators as it counts PyTorch's own."""

import subprocess
import sys

import pytest
import torch
from tlx import ops
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode, flop_registry

pytestmark = pytest.mark.usefixtures("simulator")


def flops(function, *shapes, trains=True):
    inputs = [torch.zeros(shape, dtype=torch.bfloat16, requires_grad=trains) for shape in shapes]
    with FlopCounterMode(display=False) as counter:
        out = function(*inputs)
        if trains:
            out.backward(torch.ones_like(out))
    return counter.get_total_flops()


def offsets(*values):
    return torch.tensor(values, dtype=torch.int32)


def test_dense_operators_count_as_pytorchs():
    def flash(*qkv):
        return torch.ops.aten._scaled_dot_product_flash_attention(*qkv, is_causal=True)[0]

    qkv, operands = [(2, 4, 24, 64), (2, 4, 40, 64), (2, 4, 40, 64)], [(24, 32), (32, 48)]
    with FakeTensorMode():
        assert flops(lambda *t: ops.attention(*t, is_causal=True), *qkv) == flops(flash, *qkv) > 0
        assert flops(ops.matmul, *operands) == flops(torch.mm, *operands) > 0


def test_packed_batches_count_each_sequence():
    def packed(*qkv):
        return ops.attention_varlen(*qkv, offsets(0, 3, 8), offsets(0, 6, 8))

    def crossing(*tensors):
        return ops.dedup_cross_attention(*tensors, offsets(0, 3, 8), offsets(0, 6, 8))

    pairs = 3 * 6 + 5 * 2
    assert flops(packed, *[(8, 2, 64)] * 3, trains=False) == 4 * pairs * 2 * 64
    assert flops(crossing, *[(8, 2, 64)] * 5, trains=False) == 4 * (pairs + 8) * 2 * 64


def test_decoding_counts_the_rows_in_use():
    def decode(*tensors):
        return ops.attention_decode(*tensors, cache_seqlens=offsets(3, 9))

    shapes = (2, 4, 1, 64), *[(2, 2, 32, 64)] * 2, *[(2, 2, 1, 64)] * 2
    assert flops(decode, *shapes, trains=False) == 4 * (4 + 10) * 4 * 64

    def packed(*tensors):
        places = {"cache_seqlens": offsets(3, 9), "cu_seqlens_q": offsets(0, 2, 3)}
        return ops.attention_decode(*tensors, **places)

    assert flops(packed, (3, 4, 64), *shapes[1:3], trains=False) == 4 * (2 * 3 + 9) * 4 * 64


def test_every_operator_with_a_product_has_a_formula():
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("tlx::")]
    with_products = [name[5:] for name in names if "attention" in name or "matmul" in name]
    assert len(with_products) > 6
    assert [
        name for name in with_products if getattr(torch.ops.tlx, name) not in flop_registry
    ] == []


@pytest.mark.sweep
def test_the_operators_may_be_imported_inside_the_block():
    script = """if True:
        import tlx, torch
        from torch.utils.flop_counter import FlopCounterMode
        with tlx.simulate(), FlopCounterMode(display=False) as counter:
            tlx.ops.matmul(*torch.zeros(2, 16, 16).half())
        assert counter.get_total_flops() == 2 * 16**3
    """
    subprocess.run([sys.executable, "-c", script], check=True)
