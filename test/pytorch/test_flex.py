"""`backend="tlx"` runs FlexAttention's functions and `BlockMask` as attention's hooks."""

import pytest
import tlx
import torch
from ops.checks import assert_as_accurate, with_gradients
from torch.nn.attention import flex_attention as flex

from pytorch.functions import qkv, swept

pytestmark = [
    pytest.mark.needs("wgmma"),
    pytest.mark.not_compiled,
    pytest.mark.time_limit(200),  # Inductor compiles.
    pytest.mark.filterwarnings("ignore:flex_attention called without"),
]
LENGTH = 270


@pytest.fixture(autouse=True)
def gradients_on_a_cpu(monkeypatch):
    monkeypatch.setattr(flex, "_validate_device", lambda *tensors: None)


def spelled_out(q, k, v, score_mod, seen):
    """Attention and its log-sum-exp, with `score_mod` on whole tensors."""
    k, v = (t.repeat_interleave(q.shape[1] // t.shape[1], 1) for t in (k, v))
    scores = q @ k.mT / 8
    indices = [torch.arange(n, device=q.device) for n in scores.shape]
    if score_mod:
        scores = score_mod(scores, *torch.meshgrid(*indices, indexing="ij"))
    scores = scores.masked_fill(~seen, -torch.inf)
    return scores.softmax(-1).to(v.dtype) @ v, scores.logsumexp(-1)


def documents(device):
    document = torch.stack([torch.arange(LENGTH) // 140, torch.arange(LENGTH) // 999]).to(device)
    slopes = torch.tensor([0.02, 0.1], device=device)
    return (
        lambda s, b, h, i, j: 3 * torch.tanh(s / 3) + slopes[h] * (j - i),
        lambda b, h, i, j: (document[b, i] == document[b, j]) & (j <= i),
    )


def prefix(device):
    length = torch.tensor(150, device=device)
    return None, lambda b, h, i, j: (j < length) | (j <= i)


def capped(device):
    return lambda s, b, h, i, j: torch.tanh(s / 2) * 2, lambda b, h, i, j: i - j < 100


def bias(device):
    table = torch.randn(2, 16, device=device)
    return lambda s, b, h, i, j: s * 0.5 + table[h, (j - i) // 32], None


@pytest.mark.parametrize(
    ("pattern", "block", "how"),
    [
        (documents, 128, {}),
        swept(prefix, 64, {}),
        swept(capped, 128, {}),
        swept(bias, None, {}),
        swept(documents, 128, {"dynamic": True}),
    ],
)
def test_both_passes(compiler, device, pattern, block, how):
    score_mod, mask_mod = pattern(device)
    seen, blocks = torch.ones((), dtype=torch.bool, device=device), None
    if mask_mod:
        seen = flex.create_mask(mask_mod, 2, None, LENGTH, LENGTH, device)
        blocks = flex.create_block_mask(mask_mod, 2, None, LENGTH, LENGTH, device, block)

    def merged(out, lse):
        return out + (lse[..., None] / 4).to(out.dtype) if pattern is bias else out

    def ours(q, k, v):
        wanted = flex.AuxRequest(lse=pattern is bias)
        out, aux = flex.flex_attention(
            q, k, v, score_mod, blocks, enable_gqa=True, return_aux=wanted
        )
        return merged(out, aux.lse)

    def theirs(q, k, v):
        return merged(*spelled_out(q, k, v, score_mod, seen))

    inputs = qkv(device, LENGTH, LENGTH, heads=(2, 1))
    grad = torch.randn_like(inputs[0])
    with tlx.pytorch.decisions() as found:
        results = with_gradients(compiler(ours, **how), inputs, grad)
    assert [(d.replaced, d.problem.endswith("with gradients")) for d in found] == [(True, True)]
    assert ("soft cap" in found[0].problem) == (pattern is capped)
    exact = with_gradients(theirs, inputs, grad, torch.float32)
    assert_as_accurate(results, with_gradients(theirs, inputs, grad), exact)


@pytest.mark.sweep
def test_blocks_decide_without_a_mask_mod(compiler, device):
    counts, indices = torch.tensor([[[1, 0]]]), torch.tensor([[[[1, 0], [0, 1]]]])
    lists = (each.to(device, torch.int32) for each in (counts, indices))
    blocks = flex.BlockMask.from_kv_blocks(*lists, seq_lengths=(140, 150))
    q, k, v = qkv(device, 140, 150, heads=(1, 1))
    out = compiler(lambda *t: flex.flex_attention(*t, block_mask=blocks))(q, k, v)
    expected = torch.nn.functional.scaled_dot_product_attention(
        q[:, :, :128], k[:, :, 128:], v[:, :, 128:]
    )
    torch.testing.assert_close(out[:, :, :128], expected, atol=2e-2, rtol=0)
    assert not out[:, :, 128:].any()


@pytest.mark.parametrize("reason", ["needs a gradient", "in its score_mod, it calls aten.lgamma"])
def test_what_is_left(graph_compiler, simulator, reason):
    slopes = torch.ones(2, requires_grad="gradient" in reason)

    def score_mod(s, b, h, i, j):
        return s * slopes[h] if "gradient" in reason else s.lgamma()

    inputs = [t.requires_grad_() for t in qkv("cpu", 8, 8)]
    with tlx.pytorch.decisions() as found:
        graph_compiler(lambda *t: flex.flex_attention(*t, score_mod))(*inputs)
    assert [(d.replaced, reason in d.reason) for d in found] == [(False, True)], found


@pytest.mark.gpu
def test_inductors_kernel_is_the_rival(compiler, device):
    blocks = flex.create_block_mask(lambda b, h, i, j: j <= i, None, None, 4096, 4096, device)
    inputs = [t.requires_grad_() for t in qkv(device, 4096, 4096, heads=(8, 8))]
    with tlx.pytorch.decisions() as found:
        compiler(lambda *t: flex.flex_attention(*t, block_mask=blocks), options=None)(*inputs)
    assert 0.2 < found[0].speedup < 5, found  # Eager FlexAttention is dozens of times slower.
