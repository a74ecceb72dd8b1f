"""`attention` and `attention_varlen` are as accurate as PyTorch, gradients included."""

import itertools

import pytest
import tlx
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

from ops import checks
from ops.attention.reference import check, check_dense, leaping, make, reference, scores_of
from ops.checks import random, unaligned, with_gradients

pytestmark = [pytest.mark.needs("wgmma"), pytest.mark.not_compiled]


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("dim", [64, 128])
@pytest.mark.parametrize("length", [63, 65, 450])
def test_result_and_gradients(device, length, dim, is_causal):
    check_dense(make(device, length, length, dim), is_causal=is_causal)


@pytest.mark.parametrize("dim", [64, 128, 256])
def test_one_key_gives_its_value(device, dim):
    q, k, v = make(device, 1, 1, dim)
    assert torch.equal(tlx.ops.attention(q, k, v), v)


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.sweep
def test_head_dim_256(device, is_causal):
    check_dense(make(device, 300, 300, 256), is_causal=is_causal)


@pytest.mark.parametrize(("q_len", "kv_len"), [(70, 300), (300, 70)])
@pytest.mark.sweep
def test_grouped_queries_of_another_length_in_bf16(device, q_len, kv_len):
    inputs = make(device, q_len, kv_len, 128, heads=(4, 2), batch=2, dtype=torch.bfloat16)
    check_dense(inputs, is_causal=True, scale=0.05)


@pytest.mark.parametrize(("dim", "window"), [(128, (150, 0)), (128, (3, 200)), (64, (70, -1))])
@pytest.mark.sweep
def test_sliding_window(device, dim, window):
    # The last queries see no key at all.
    check_dense(make(device, 600, 420, dim, heads=(1, 1)), window_size=window)


@pytest.mark.parametrize("scale", [-0.1, 0.0])
def test_any_scale(device, scale):
    check_dense(make(device, 100, 100, 128), is_causal=True, scale=scale)


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(("dim", "length"), [(64, 500), (128, 500), (256, 300)])
@pytest.mark.sweep
def test_scores_that_leap_from_block_to_block(device, dim, length, is_causal):
    check_dense(leaping(device, length, dim, 1), is_causal=is_causal)


@pytest.mark.sweep
def test_tall_tiles(device):
    # Enough queries for four consumers, on the simulator's few multiprocessors.
    check_dense(leaping(device, 1000, 64, 2), gradients=False)
    check_dense(leaping(device, 480, 64, 3), gradients=False, is_causal=True)


def test_views_and_unaligned_tensors(device):
    q, k, v = random(2, 130, 3, 2, 128, dtype=torch.float16, device=device).permute(2, 0, 3, 1, 4)
    check_dense([q, unaligned(k), v])
    assert tlx.ops.attention(q, k, v).transpose(1, 2).is_contiguous()


def test_log_sum_exp_and_its_gradient(device):
    def ours(q, k, v):
        out, lse = tlx.ops.attention(q, k, v, return_lse=True)
        torch.testing.assert_close(lse, scores_of(q.float(), k.float()).logsumexp(-1))
        return (out * lse[..., None]).to(q.dtype)

    def theirs(q, k, v):
        return reference(q, k, v) * scores_of(q, k).logsumexp(-1, keepdim=True)

    check(ours, theirs, make(device, 150, 200, 128))


@pytest.mark.parametrize(("dim", "is_causal"), [(64, False), (128, True)])
def test_packed_sequences_some_empty(device, dim, is_causal):
    q_lengths, k_lengths = [0, 200, 3, 0, 64, 9, 129, 0], [0, 200, 140, 5, 64, 0, 77, 0]
    offsets = [
        torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=device)
        for lengths in (q_lengths, k_lengths)
    ]
    inputs = make(device, sum(q_lengths), sum(k_lengths), dim, heads=(2, 1))

    def one_by_one(q, k, v):
        parts = zip(q.split(q_lengths), k.split(k_lengths), v.split(k_lengths), strict=True)
        batches = ([tensor.transpose(0, 1)[None] for tensor in part] for part in parts)
        return torch.cat(
            [reference(*qkv, is_causal=is_causal)[0].transpose(0, 1) for qkv in batches]
        )

    def packed(q, k, v):
        return tlx.ops.attention_varlen(q, k, v, *offsets, is_causal=is_causal)

    check(packed, one_by_one, [tensor[0].transpose(0, 1).contiguous() for tensor in inputs])


@pytest.mark.parametrize(("batch", "q_len", "kv_len"), [(0, 4, 4), (1, 0, 4), (1, 4, 0)])
def test_nothing_to_attend_to(device, batch, q_len, kv_len):
    inputs = make(device, q_len, kv_len, 64, batch=batch)
    results = with_gradients(tlx.ops.attention, inputs, inputs[0])
    assert [r.shape for r in results] == [t.shape for t in (inputs[0], *inputs)]
    assert not any(result.any() for result in results)


def test_attention_opcheck(device):
    inputs = [tensor.requires_grad_() for tensor in make(device, 40, 40, 128)]
    torch.library.opcheck(torch.ops.tlx.attention, (*inputs, True, 0.1, None, 0, None, None))


@pytest.mark.gpu
@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("dim", [64, 128])
def test_many_tiles_beside_pytorchs_kernel(device, dim, is_causal):
    inputs = make(device, 2047, 2047, dim, heads=(12, 12), batch=3)
    grad = torch.randn_like(inputs[0])

    def run(function, dtype=None):
        return checks.with_gradients(
            lambda *qkv: function(*qkv, is_causal=is_causal), inputs, grad, dtype
        )

    checks.assert_as_accurate(run(tlx.ops.attention), run(sdpa), run(sdpa, torch.float32))


@pytest.mark.gpu
@pytest.mark.parametrize("window", [(-1, -1), (-1, 0), (2100, 30)])
def test_leaping_scores_in_tall_tiles(device, window):
    check_dense(leaping(device, 2500, 64, 16), gradients=False, window_size=window)
