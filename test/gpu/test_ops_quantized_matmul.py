"""`tlx.ops.quantized_matmul` on a GPU."""

import op_checks
import pytest
import tlx
import torch
from op_checks.quantized_matmul import check, quantized


@pytest.mark.parametrize(
    ("m", "n", "k", "bits", "groups", "dtype", "asymmetric"),
    [
        (3, 4096, 4096, 4, 32, torch.float16, True),
        (1500, 4000, 2048, 4, 64, torch.bfloat16, False),
        (100, 1001, 1030, 8, 1, torch.bfloat16, False),
        (1500, 4000, 1024, 8, 4, torch.float16, True),
    ],
)
def test_is_as_accurate_as_a_linear_layer(m, n, k, bits, groups, dtype, asymmetric):
    check(m, n, k, bits, groups, dtype, "cuda", asymmetric)


def test_result_past_two_to_the_31():
    weights, exact = quantized(4096, 128, 4, 1, torch.float16, "cuda")
    a = torch.randn(2**19 + 256, 128, dtype=torch.float16, device="cuda")
    out, last = tlx.ops.quantized_matmul(a, *weights)[-300:], a[-300:]
    op_checks.assert_as_accurate([out], [last @ exact.half().T], [last.double() @ exact.T])


def test_opcheck_graph_and_stream():
    weights, _ = quantized(1024, 2048, 4, 16, torch.float16, "cuda", asymmetric=True)
    a, bias = (torch.randn(shape, device="cuda").half() for shape in [(8, 2048), 1024])

    def call():
        return tlx.ops.quantized_matmul(a, *weights, bias=bias)

    op_checks.assert_replays_in_a_graph(call, a)
    op_checks.assert_follows_its_stream(call, a)
    arguments = a.requires_grad_(), *weights, bias.requires_grad_()
    torch.library.opcheck(torch.ops.tlx.quantized_matmul, arguments)
