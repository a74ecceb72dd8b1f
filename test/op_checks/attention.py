"""Tests of `attention` and `attention_varlen`, for whichever `device` fixture imports them."""

import itertools

import pytest
import tlx
import torch

from op_checks import assert_as_accurate, random, unaligned, with_gradients


def scores_of(q, k, is_causal=False, scale=None, window_size=(-1, -1)):
    k = k.repeat_interleave(q.shape[1] // k.shape[1], 1)
    scores = q @ k.mT * (q.shape[3] ** -0.5 if scale is None else scale)
    ahead = (
        torch.arange(k.shape[2], device=q.device)
        - torch.arange(q.shape[2], device=q.device)[:, None]
    )
    left, right = window_size[0], 0 if is_causal else window_size[1]
    hidden = (left >= 0) & (-ahead > left) | (right >= 0) & (ahead > right)
    return scores.masked_fill(hidden, -torch.inf)


def reference(q, k, v, **options):
    scores = scores_of(q, k, **options)
    blind = scores.isinf().all(-1, keepdim=True)
    weights = scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)
    return weights @ v.repeat_interleave(q.shape[1] // v.shape[1], 1)


def check(function, expected, inputs, gradients=True):
    grad = random(*inputs[0].shape, dtype=inputs[0].dtype, device=inputs[0].device)
    if gradients:
        ours, theirs = (with_gradients(f, inputs, grad) for f in (function, expected))
        exact = with_gradients(expected, inputs, grad, torch.float64)
    else:
        ours, theirs = [function(*inputs)], [expected(*inputs)]
        exact = [expected(*(tensor.double() for tensor in inputs))]
    assert_as_accurate(ours, theirs, exact)


def check_dense(inputs, gradients=True, **options):
    ours, theirs = (lambda *qkv, f=f: f(*qkv, **options) for f in (tlx.ops.attention, reference))
    check(ours, theirs, inputs, gradients)


def make(device, q_len, kv_len, dim, heads=(2, 2), batch=1, dtype=torch.float16):
    shapes = [(heads[0], q_len), (heads[1], kv_len), (heads[1], kv_len)]
    return [random(batch, *shape, dim, dtype=dtype, device=device) for shape in shapes]


def leaping(device, length, dim, heads):
    """Some early keys, which come last, outscore all later ones by far more than fp16's range."""
    q, k, v = make(device, length, length, dim, heads=(heads, heads))
    k[:, :, 140] *= 12
    k[:, :, 3] *= 24
    return [q, k, v]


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
def test_head_dim_256(device, is_causal):
    check_dense(make(device, 300, 300, 256), gradients=False, is_causal=is_causal)


@pytest.mark.parametrize(("q_len", "kv_len"), [(70, 300), (300, 70)])
def test_grouped_queries_of_another_length_in_bf16(device, q_len, kv_len):
    inputs = make(device, q_len, kv_len, 128, heads=(4, 2), batch=2, dtype=torch.bfloat16)
    check_dense(inputs, is_causal=True, scale=0.05)


@pytest.mark.parametrize(("dim", "window"), [(128, (150, 0)), (128, (3, 200)), (64, (70, -1))])
def test_sliding_window(device, dim, window):
    # The last queries see no key at all.
    check_dense(make(device, 600, 420, dim, heads=(1, 1)), window_size=window)


@pytest.mark.parametrize("scale", [-0.1, 0.0])
def test_any_scale(device, scale):
    check_dense(make(device, 100, 100, 128), is_causal=True, scale=scale)


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(("dim", "length"), [(64, 500), (128, 500), (256, 300)])
def test_scores_that_leap_from_block_to_block(device, dim, length, is_causal):
    check_dense(leaping(device, length, dim, 1), gradients=dim < 256, is_causal=is_causal)


def test_tall_tiles(device):
    # Enough queries for four consumers, on the simulator's few multiprocessors.
    check_dense(leaping(device, 1000, 64, 2), gradients=False)
    check_dense(leaping(device, 2100, 64, 1), gradients=False, is_causal=True)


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
