"""`matmul` and `attention` on Blackwell, held to the same accuracy as on Hopper."""

import pytest
import tlx
import torch

from ops.attention import reference as attention
from ops.checks import random
from ops.gemm import reference as matmul

pytestmark = [pytest.mark.needs("tcgen05"), pytest.mark.filterwarnings("error::tlx.KernelWarning")]


@pytest.mark.parametrize(
    ("m", "n", "k", "transposed", "dtype"),
    [(700, 520, 200, False, torch.float16), (3, 77, 301, True, torch.bfloat16)],
    ids=str,
)
def test_matmul_and_its_gradients(device, m, n, k, transposed, dtype):
    matmul.check([matmul.matrix(device, *shape, transposed, dtype) for shape in ((m, k), (k, n))])


def test_matmul_with_bias_and_activation(device):
    bias = random(264, dtype=torch.float16, device=device)
    matmul.check([matmul.matrix(device, 264, 264), matmul.matrix(device, 264, 264), bias], "gelu")


@pytest.mark.parametrize(
    ("q_len", "kv_len", "dim", "dtype", "options"),
    [
        (70, 600, 64, torch.bfloat16, {}),
        (520, 520, 128, torch.float16, {"is_causal": True}),
    ],
    ids=str,
)
def test_attention(device, q_len, kv_len, dim, dtype, options):
    inputs = attention.make(device, q_len, kv_len, dim, heads=(2, 1), batch=2, dtype=dtype)
    attention.check_dense(inputs, gradients=False, **options)


def test_attention_in_a_window_that_some_queries_leave(device):
    q, k, v = inputs = attention.make(device, 700, 400, 64, heads=(1, 1))
    out, lse = tlx.ops.attention(q, k, v, window_size=(100, 30), return_lse=True)
    attention.check(
        lambda *_: out, lambda *qkv: attention.reference(*qkv, window_size=(100, 30)), inputs, False
    )
    scores = attention.scores_of(q.float(), k.float(), window_size=(100, 30))
    torch.testing.assert_close(lse, scores.logsumexp(-1), atol=1e-4, rtol=1e-4)
    assert not out[:, :, 500:].any()
