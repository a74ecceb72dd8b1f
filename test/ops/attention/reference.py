"""Inputs and references for `attention`."""

import tlx
import torch
import torch.nn.functional as F

from ops.checks import assert_as_accurate, random, with_gradients

ACTIVATIONS = {"silu": F.silu, "relu": F.relu, "sigmoid": F.sigmoid, "identity": lambda x: x}


def scores_of(
    q,
    k,
    is_causal=False,
    scale=None,
    window_size=(-1, -1),
    *,
    attn_mask=None,
    align="top_left",
    chunk_size=None,
    softcap=None,
    alibi_slopes=None,
    score_mod=None,
    mask_mod=None,
    block_mask=None,
    block_size=(128, 128),
    first_batch=0,
):
    """The mods are PyTorch functions. `first_batch` is the number of a packed sequence."""
    batch, head, query, key = (
        torch.arange(size, device=q.device).view(-1, *[1] * (3 - dim))
        for dim, size in enumerate([*q.shape[:3], k.shape[2]])
    )
    at = batch + first_batch, head, query, key
    position = query + (k.shape[2] - q.shape[2] if align == "bottom_right" else 0)
    k = k.repeat_interleave(q.shape[1] // k.shape[1], 1)
    scores = q @ k.mT * (q.shape[3] ** -0.5 if scale is None else scale)
    left, right = window_size[0], 0 if is_causal else window_size[1]
    hidden = (left >= 0) & (position - key > left) | (right >= 0) & (key - position > right)
    if chunk_size:
        hidden = hidden | (position // chunk_size != key // chunk_size)
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    if alibi_slopes is not None:
        slopes = alibi_slopes[head] if alibi_slopes.dim() == 1 else alibi_slopes[at[0], head]
        scores = (scores - slopes * (position - key).abs()).to(q.dtype)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        hidden = hidden | ~attn_mask
    elif attn_mask is not None:
        scores = (scores + attn_mask).to(q.dtype)
    if score_mod:
        scores = score_mod(scores, *at).to(q.dtype)
    refused = ~mask_mod(*at) if mask_mod else key < 0
    if block_mask is not None:
        states = block_mask[..., query // block_size[0], key // block_size[1]].int()
        refused = (states == 0) | (states == 1) & refused
    return scores.masked_fill(hidden | refused, -torch.inf)


def reference(q, k, v, sinks=None, activation=None, activation_scale=1, kept=1, **options):
    """`kept` multiplies the weights, as dropout does."""
    scores = scores_of(q, k, **options)
    if activation:
        hidden = scores.isinf()
        weights = ACTIVATIONS[activation](scores.masked_fill(hidden, 0)) * activation_scale
        weights = weights.masked_fill(hidden, 0)
    else:
        if sinks is not None:
            column = sinks.to(q.dtype)[:, None, None].expand(*q.shape[:3], 1)
            scores = torch.cat([scores, column], -1)
        blind = scores.isinf().all(-1, keepdim=True)
        weights = scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)[..., : k.shape[2]]
    return (weights * kept).to(v.dtype) @ v.repeat_interleave(q.shape[1] // v.shape[1], 1)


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


def check_packed(device, lengths, dim, **options):
    """`attention_varlen` in both passes, with as many keys as queries in each sequence."""
    inputs = [t[0].transpose(0, 1).contiguous() for t in make(device, *[sum(lengths)] * 2, dim)]
    offsets = torch.tensor([0, *lengths], device=device).cumsum(0).int()

    def expected(*qkv):
        parts = zip(*(t.transpose(0, 1)[None].split(lengths, 2) for t in qkv), strict=True)
        return torch.cat([reference(*part, **options) for part in parts], 2)[0].transpose(0, 1)

    check(lambda *t: tlx.ops.attention_varlen(*t, offsets, offsets, **options), expected, inputs)


def make(device, q_len, kv_len, dim, heads=(2, 2), batch=1, dtype=torch.float16):
    shapes = [(heads[0], q_len), (heads[1], kv_len), (heads[1], kv_len)]
    return [random(batch, *shape, dim, dtype=dtype, device=device) for shape in shapes]


def leaping(device, length, dim, heads):
    """Some early keys, which come last, outscore all later ones by far more than fp16's range."""
    q, k, v = make(device, length, length, dim, heads=(heads, heads))
    k[:, :, 140] *= 12
    k[:, :, 3] *= 24
    return [q, k, v]
