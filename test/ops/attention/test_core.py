"""The hooks, which every GPU's kernels take from the core."""

import pytest
import torch
import triton
import triton.language as tl
from tlx.ops._attention import mods
from tlx.ops._attention.op import launch_backward, launch_forward, launch_varlen
from tlx.ops._attention.options import Options

from ops.attention.reference import make
from ops.checks import assert_as_accurate, with_gradients

pytestmark = [pytest.mark.filterwarnings("ignore:ptxas spills"), pytest.mark.not_compiled]
SCALE = 0.125


@triton.jit
def stripes(b, h, q_idx, kv_idx, hidden):
    return (q_idx + 2 * kv_idx + h + 3 * b) % 5 >= hidden


@triton.jit
def squash(score, b, h, q_idx, kv_idx, top):
    return top * tl.sigmoid(score / top) - 0.01 * tl.abs(q_idx - kv_idx)


@triton.jit
def squash_grad(grad, score, b, h, q_idx, kv_idx, top):
    gate = tl.sigmoid(score / top)
    return grad * gate * (1 - gate)


MODS = mods.settings("attention", torch.device("cpu"), squash, squash_grad, (4.0,), stripes, (2,))
OPTIONS = {
    "bottom-right": Options(SCALE, 140, 3, bottom_right=True),
    "all": Options(SCALE, 250, 0, bottom_right=True, **MODS),
}


def reference(q, k, v, options, first_batch=0):
    batch, head, query, key = (
        torch.arange(size, device=q.device).view(-1, *[1] * (3 - dim))
        for dim, size in enumerate([*q.shape[:3], k.shape[2]])
    )
    position = query + (k.shape[2] - q.shape[2] if options.bottom_right else 0)
    k, v = (t.repeat_interleave(q.shape[1] // k.shape[1], 1) for t in (k, v))
    scores, hidden = q @ k.mT * SCALE, key < 0
    if options.mods:
        scores = 4 * (scores / 4).sigmoid() - 0.01 * (query - key).abs().to(q.dtype)
        hidden = (query + 2 * key + head + 3 * (batch + first_batch)) % 5 < 2
    if options.left is not None:
        hidden = hidden | (key < position - options.left)
    if options.right is not None:
        hidden = hidden | (key > position + options.right)
    return scores.masked_fill(hidden, -torch.inf).softmax(-1) @ v


def forward(q, k, v, options):
    out, lse = torch.empty_like(q), q.new_empty(q.shape[:3], dtype=torch.float32)
    (launch_forward if options.cu_seqlens_q is None else launch_varlen)(q, k, v, out, lse, *options)
    return out, lse


def check_both_passes(inputs, options, expected, deterministic=False):
    (out, lse), grad = forward(*inputs, options), torch.randn_like(inputs[0])
    grads = list(map(torch.empty_like, inputs))
    launch_backward(*inputs, out, grad, lse, None, *grads, deterministic, *options)
    theirs, exact = (with_gradients(expected, inputs, grad, to) for to in (None, torch.float64))
    assert_as_accurate([out, *grads], theirs, exact)


@pytest.mark.parametrize("name", OPTIONS)
def test_forward(device, name):
    inputs, options = make(device, 140, 330, 64, heads=(2, 1), batch=2), OPTIONS[name]
    exact = reference(*(t.double() for t in inputs), options)
    assert_as_accurate([forward(*inputs, options)[0]], [reference(*inputs, options)], [exact])


@pytest.mark.needs("wgmma")
@pytest.mark.parametrize(("name", "deterministic"), [("bottom-right", True), ("all", False)])
def test_backward(device, name, deterministic):
    inputs, options = make(device, 140, 330, 64, heads=(2, 1), batch=2), OPTIONS[name]
    check_both_passes(inputs, options, lambda *qkv: reference(*qkv, options), deterministic)


@pytest.mark.needs("wgmma")
def test_hooks_count_within_each_packed_sequence(device):
    offsets = torch.tensor([0, 70, 220], dtype=torch.int32, device=device)
    options = Options(SCALE, None, None, offsets, offsets, **MODS)

    def expected(*qkv):
        parts = enumerate(zip(*(t.split([70, 150], 2) for t in qkv), strict=True))
        return torch.cat([reference(*part, options, number) for number, part in parts], 2)

    check_both_passes(make(device, 220, 220, 128, heads=(2, 1)), options, expected)
