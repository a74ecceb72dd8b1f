"""`tlx.ops.scaled_matmul` on a GPU."""

import op_checks
import pytest
import tlx
import torch
from op_checks.scaled_matmul import E5M2, check, exact, inputs, opcheck


@pytest.mark.parametrize("fast", [False, True])
def test_row_wise_is_as_accurate_as_pytorch(fast):
    operands = inputs(2048, 4096, 4096, "row", "cuda")
    ours = tlx.ops.scaled_matmul(*operands, use_fast_accum=fast)
    theirs = torch._scaled_mm(*operands, out_dtype=torch.bfloat16, use_fast_accum=fast)
    op_checks.assert_as_accurate([ours], [theirs], [exact(*operands, "row")])


@pytest.mark.parametrize("shape", [(2000, 4000, 4200), (77, 301, 250)])
def test_block_scales(shape):
    check(*shape, "block", "cuda")


def test_bias_and_mixed_types():
    check(2000, 4000, 300, "tensor", "cuda", bias=True, a_type=E5M2, dtype=torch.float16)


def test_result_past_two_to_the_31():
    a, b, scale_a, scale_b = inputs(2**19 + 256, 4096, 128, "row", "cuda")
    truth = exact(a[-300:], b, scale_a[-300:], scale_b, "row")
    out = tlx.ops.scaled_matmul(a, b, scale_a, scale_b)[-300:]
    op_checks.assert_as_accurate([out], [truth.bfloat16()], [truth])


def test_opcheck_graph_and_stream():
    operands = inputs(2048, 4096, 256, "row", "cuda")
    opcheck(*operands)
    op_checks.assert_replays_in_a_graph(lambda: tlx.ops.scaled_matmul(*operands), operands[0])
    op_checks.assert_follows_its_stream(lambda: tlx.ops.scaled_matmul(*operands), operands[0])
