"""`tlx.flash_attn` has FlashAttention's layouts and conventions."""

import pytest
import torch
from ops.attention.decoding import caches_of, reference
from ops.checks import random
from ops.rope import reference as rope
from tlx import flash_attn
from tlx.flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache

pytestmark = [pytest.mark.needs("wgmma"), pytest.mark.not_compiled]


def tensors(device, *shapes):
    return [random(*shape, 64, dtype=torch.float16, device=device) for shape in shapes]


def expected(*qkv, **options):
    """The output and log-sum-exps of one sequence, [position, head, dim]."""
    out, lse = reference(*(t.transpose(0, 1).float() for t in qkv), **options)
    return out.transpose(0, 1), lse


def assert_close(found, wanted):
    torch.testing.assert_close(found, wanted, atol=4e-3, rtol=4e-3, check_dtype=False)


def test_masks_align_to_the_last_key_in_both_passes(device):
    inputs = [t.requires_grad_() for t in tensors(device, (1, 20, 2), (1, 31, 1), (1, 31, 1))]
    out, lse, probs = flash_attn_func(*inputs, 0.0, None, True, (9, -1), 5.0, None, True, True)
    wanted = expected(*(t[0] for t in inputs), is_causal=True, window_size=(9, -1), softcap=5.0)
    assert_close((out[0], lse[0]), wanted)
    assert out.is_contiguous() and not probs.numel()
    assert_close(*(torch.autograd.grad(each.sum(), inputs) for each in (out, wanted[0])))


@pytest.mark.sweep
def test_each_packed_sequence_has_its_own_alignment(device):
    q, k, v = tensors(device, (8, 2), (14, 1), (14, 1))
    offsets = torch.tensor([[0, 3, 8], [0, 12, 14]], dtype=torch.int32, device=device)
    out, lse = flash_attn_varlen_func(q, k, v, *offsets, 5, 12, causal=True, return_lse=True)
    for rows, keys in ((slice(0, 3), slice(0, 12)), (slice(3, 8), slice(12, 14))):
        assert_close((out[rows], lse[:, rows]), expected(q[rows], k[keys], v[keys], is_causal=True))


@pytest.mark.sweep
def test_packed_queries_on_paged_and_partly_used_keys(device):
    q, k, v = tensors(device, (8, 2), (40, 1), (40, 1))
    cu_q, cu_k = torch.tensor([[0, 7, 8], [0, 30, 40]], dtype=torch.int32, device=device)
    used, spans = cu_q.new_tensor([21, 10]), (slice(0, 21), slice(30, 40))
    k[21:30] = torch.nan
    pools, table = caches_of([[t[s].transpose(0, 1) for s in spans] for t in (k, v)], 32, 16)
    pools = [pool.transpose(1, 2) for pool in pools]
    each = zip((slice(0, 7), slice(7, 8)), spans, strict=True)
    wanted = torch.cat([expected(q[rows], k[s], v[s], is_causal=True)[0] for rows, s in each])
    paged = {"block_table": table, "causal": True}
    for out in (
        flash_attn_varlen_func(q, k, v, cu_q, cu_k, seqused_k=used, causal=True),
        flash_attn_varlen_func(q, *pools, cu_q, seqused_k=used, **paged),
        flash_attn_varlen_func(q, *pools, cu_q, cu_q.new_tensor([0, 21, 31]), 7, 21, **paged),
        flash_attn_with_kvcache(
            q, *pools, cache_seqlens=used, cu_seqlens_q=cu_q, cu_seqlens_k_new=cu_k, **paged
        ),
    ):
        assert_close(out, wanted)


@pytest.mark.sweep
def test_fp8_queries_on_an_fp8_cache(device):
    q, k, v = (t.to(torch.float8_e4m3fn) for t in tensors(device, (1, 1, 2), *[(1, 90, 1)] * 2))
    factors = torch.tensor([0.5, 3.0, 0.25], device=device).view(3, 1, 1)
    descales = dict(zip(("q_descale", "k_descale", "v_descale"), factors, strict=True))
    out = flash_attn_with_kvcache(q, k, v, **descales)
    assert out.dtype == torch.bfloat16
    scaled = (t[0].float() * factor for t, factor in zip((q, k, v), factors, strict=True))
    assert_close(out[0], expected(*scaled)[0])


@pytest.mark.sweep
def test_stacked_operands(device):
    [qkv] = tensors(device, (1, 20, 3, 2))
    q, kv, offsets = qkv[:, :, 0], qkv[:, :, 1:], torch.tensor([0, 20], device=device).int()
    for out in (
        flash_attn.flash_attn_qkvpacked_func(qkv, 0.0, None, True)[0],
        flash_attn.flash_attn_kvpacked_func(q, kv, causal=True)[0],
        flash_attn.flash_attn_varlen_qkvpacked_func(qkv[0], offsets, 20, 0.0, None, True),
        flash_attn.flash_attn_varlen_kvpacked_func(q[0], kv[0], offsets, offsets, causal=True),
    ):
        assert_close(out, expected(*qkv[0].unbind(1), is_causal=True)[0])


@pytest.mark.parametrize("causal", [True, pytest.param(False, marks=pytest.mark.sweep)])
def test_a_padded_cache_takes_rotated_keys(device, causal):
    q, k, v, *caches = tensors(device, (1, 2, 2), (1, 2, 1), (1, 2, 1), *[(3, 200, 1)] * 2)
    for cache in caches:
        cache[:, :5] = torch.nan
    tables, after = rope.tables(200, 16, device), [cache.clone() for cache in caches]
    index, padding = torch.tensor([[2], [5]], dtype=torch.int32, device=device)
    out = flash_attn_with_kvcache(q, *caches, k, v, *tables, 150, index, padding, causal=causal)

    def rotated(x, *positions):
        at = torch.tensor(positions, device=device)
        return rope.reference(x.transpose(1, 2), *tables, at, interleaved=True).transpose(1, 2)[0]

    after[0][2, 150:152], after[1][2, 150:152] = rotated(k, 150, 151), v[0]
    torch.testing.assert_close(caches, after, atol=4e-3, rtol=0, equal_nan=True)
    used = (cache[2, 5:152] for cache in after)
    assert_close(out[0], expected(rotated(q, 150, 150 + causal), *used, is_causal=causal)[0])


@pytest.mark.sweep
def test_all_three_compile_whole(device):
    q, k, v = tensors(device, (1, 2, 2), (1, 9, 1), (1, 9, 1))
    offsets = torch.tensor([[0, 2], [0, 9]], dtype=torch.int32, device=device)

    def steps(q, k, v):
        packed = flash_attn_varlen_func(q[0], k[0], v[0], *offsets, 2, 9, causal=True)
        cached = flash_attn_with_kvcache(q, k, v, cache_seqlens=9, causal=True)
        return flash_attn_func(q, k, v, causal=True)[0], packed, cached[0]

    for out in torch.compile(steps, fullgraph=True, backend="aot_eager")(q, k, v):
        assert_close(out, expected(q[0], k[0], v[0], is_causal=True)[0])


X = torch.zeros(1, 4, 1, 64, dtype=torch.float16)
INDEX = torch.zeros(1, dtype=torch.int32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: flash_attn_func(X, X, X, qv=X), "does not support qv"),
        (lambda: flash_attn_func(X, X, X, sm_margin=4), "does not support sm_margin"),
        (lambda: flash_attn_func(X, X, X, casual=True), "has no argument casual"),
        (lambda: flash_attn_func(X, X, X, 0.1, True), "pass it and causal as keywords"),
        (lambda: flash_attn_func(X[0], X, X), r"must be \[batch, length, heads, head_dim\]"),
        (lambda: flash_attn_func(X, X, X, 0.1, return_attn_probs=True), "return_attn_probs"),
        (lambda: flash_attn_varlen_func(X, X, X, dropout_p=0.1), "dropout only with both"),
        (lambda: flash_attn_varlen_func(X, X, X, seqused_q=INDEX), "does not support seqused_q"),
        (lambda: flash_attn.flash_attn_qkvpacked_func(X[None]), r"must be \[batch, length, 3,"),
        (lambda: flash_attn_with_kvcache(X, X, X, k_descale=X), "k_descale is for torch.float8"),
        (
            lambda: flash_attn_with_kvcache(X, X, X, X, X, cu_seqlens_k_new=INDEX),
            "cu_seqlens_k_new",
        ),
        (lambda: flash_attn_with_kvcache(X, X, X, rotary_cos=X), "rotary_cos needs k"),
        (lambda: flash_attn_with_kvcache(X, X, X, k=X), "v must be a tensor"),
        (
            lambda: flash_attn_with_kvcache(X, X, X, cache_batch_idx=INDEX, block_table=INDEX),
            "only one of",
        ),
    ],
)
def test_what_is_lacking_is_named(simulator, call, message):
    with pytest.raises((TypeError, ValueError, NotImplementedError), match=message):
        call()
