"""DTensor's rules, and context parallelism, on two gloo processes that simulate."""

import functools
import multiprocessing
import os
from types import SimpleNamespace

import pytest
import tlx
import torch
import torch.distributed as dist
import triton
import triton.language as tl
from ops.checks import assert_as_accurate, with_gradients
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.experimental import context_parallel
from torch.distributed.tensor.experimental._attention import context_parallel_unshard

from pytorch.functions import swept

WHOLE = Replicate()


def check(mesh, function, shapes, placements, result=None, compiled=False):
    """The split call agrees with the whole one and, given its `result`, exchanges nothing."""
    inputs = [torch.randn(shape).half() / 2 for shape in shapes]
    grad = torch.randn_like(function(*inputs))
    pairs = zip(inputs, placements, strict=True)
    leaves = [distribute_tensor(t, mesh, [p]).requires_grad_() for t, p in pairs]
    if compiled:
        out = torch.compile(function, backend="aot_eager", fullgraph=True)(*leaves)
    else:
        with CommDebugMode() as exchanges:
            out = function(*leaves)
        assert result is None or not exchanges.get_total_counts()
    assert result is None or out.placements == (result,)
    whole = out.full_tensor()
    ours = [whole, *(each.full_tensor() for each in torch.autograd.grad(whole, leaves, grad))]
    for mine, single in zip(ours, with_gradients(function, inputs, grad), strict=True):
        assert (mine - single).float().norm() <= 2e-3 * single.float().norm()
    with torch.no_grad():  # Other flags on the same placements must not get a remembered choice.
        assert_as_accurate([function(*leaves).full_tensor()], [whole], [whole + 1e-3])


def attention(mesh):
    def causal(*qkv):
        return tlx.ops.attention(*qkv, is_causal=True)

    def shapes(batch, heads, kv_heads):
        return [(batch, count, 24, 64) for count in (heads, kv_heads, kv_heads)]

    check(mesh, causal, shapes(2, 4, 2), [Shard(1)] * 3, Shard(1), compiled=True)
    check(mesh, causal, shapes(3, 2, 2), [Shard(0)] * 3, Shard(0))
    check(mesh, causal, shapes(1, 4, 2), [Shard(1)] * 3, Shard(1))
    check(mesh, causal, shapes(1, 3, 3), [Shard(1)] * 3, Shard(1))
    check(mesh, causal, shapes(1, 6, 3), [Shard(1)] * 3)  # Halves would cut a group in two.
    check(mesh, causal, shapes(1, 4, 1), [Shard(1), WHOLE, WHOLE])
    check(mesh, tlx.ops.attention, shapes(1, 1, 1), [Shard(2), WHOLE, WHOLE], Shard(2))
    check(mesh, causal, shapes(1, 1, 1), [Shard(2), WHOLE, WHOLE])


def strides_after_a_redistribution(mesh):
    """Results and gradients lie as their strides say, so the views that those allow are right."""

    def causal(*qkv):
        return tlx.ops.attention(*(t.transpose(1, 2) for t in qkv), is_causal=True)

    inputs = [torch.randn(2, 24, 4, 64).half() for _ in "qkv"]
    expected = with_gradients(causal, inputs, torch.ones(2, 4, 24, 64))
    for placement in (Shard(1), Shard(3), Shard(2)):  # The last needs no redistribution.
        leaves = [distribute_tensor(t, mesh, [placement]).requires_grad_() for t in inputs]
        heads_first = [leaf.transpose(1, 2) for leaf in leaves]
        out, lse = tlx.ops.attention(*heads_first, is_causal=True, return_lse=True)
        grads = torch.autograd.grad(out, heads_first, torch.ones_like(out))
        for result in (out, lse, *grads):
            orders = [
                sorted((d for d, n in enumerate(result.to_local().shape) if n > 1), key=t.stride)
                for t in (result, result.to_local())
            ]
            assert orders[0] == orders[1], (placement, result.stride(), result.to_local().stride())
        ours = [out.full_tensor(), *(grad.full_tensor().transpose(1, 2) for grad in grads)]
        torch.testing.assert_close(ours, list(expected), atol=4e-3, rtol=4e-3)


def matmul(mesh):
    def gelu(*operands):
        return tlx.ops.matmul(*operands, activation="gelu")

    shapes = (21, 32), (32, 48), (48,)
    check(mesh, gelu, shapes, [Shard(0), WHOLE, WHOLE], Shard(0))
    check(mesh, gelu, shapes, [WHOLE, Shard(1), Shard(0)], Shard(1))
    check(mesh, tlx.ops.matmul, shapes[:2], [Shard(1), Shard(0)], Partial())
    check(mesh, tlx.ops.matmul, shapes, [Shard(1), Shard(0), WHOLE], Partial())
    check(mesh, gelu, shapes, [Shard(1), Shard(0), WHOLE])  # The activation needs the whole sum.


def attention_features(mesh):
    def biased(q, k, v, bias, sinks):
        return tlx.ops.attention(q, k, v, bias, sinks=sinks, softcap=2.0)

    shapes = [*[(2, 2, 24, 64)] * 3, (2, 24, 24), (2,)]
    check(mesh, biased, shapes, [*[Shard(1)] * 3, Shard(0), Shard(0)], Shard(1))
    check(mesh, biased, shapes, [*[Shard(0)] * 3, WHOLE, WHOLE], Shard(0))
    check(mesh, biased, shapes, [Shard(2), WHOLE, WHOLE, Shard(1), WHOLE], Shard(2))

    def by_head(q, k, v):
        limits = q.new_ones(2, dtype=torch.int32)
        return tlx.ops.attention(q, k, v, mask_mod=before_limit, mask_args=(limits,))

    # A rank would count its heads from 0, so they must be gathered.
    check(mesh, by_head, shapes[:3], [Shard(1)] * 3)


@triton.jit
def before_limit(b, h, q_idx, kv_idx, limits):
    return kv_idx <= 8 * h + 8 * tl.load(limits + h)


@triton.jit
def gated(product, gate, scale):
    return product * gate * scale, product


@triton.jit
def doubled(product):
    return 2 * product


def fused_matmul(mesh):
    epilogue = tlx.ops.Epilogue(gated, (None, torch.float32))
    inputs = [torch.randn(shape).half() for shape in ((21, 32), (32, 48), (21, 48), (48,))]
    expected = tlx.ops.fused_matmul(*inputs[:2], epilogue, *inputs[2:])
    for placements in ([Shard(0), WHOLE, Shard(0), WHOLE], [WHOLE, Shard(1), Shard(1), Shard(0)]):
        a, b, *others = map(distribute_tensor, inputs, [mesh] * 4, ([p] for p in placements))
        results = tlx.ops.fused_matmul(a, b, epilogue, *others)
        assert [each.placements for each in results] == [(placements[2],)] * 2
        torch.testing.assert_close([each.full_tensor() for each in results], list(expected))
    alone = tlx.ops.fused_matmul(a, b, tlx.ops.Epilogue(doubled))
    assert alone.placements == (Shard(1),)
    torch.testing.assert_close(alone.full_tensor(), (2 * expected[1]).half())


def grouped_matmul(mesh):
    ends = torch.tensor([5, 5, 19, 30], dtype=torch.int32)

    def experts(a, b):
        is_split = isinstance(a, DTensor)
        return tlx.ops.grouped_matmul(
            a, b, distribute_tensor(ends, mesh, [WHOLE], src_data_rank=None) if is_split else ends
        )

    shapes = (32, 16), (4, 16, 32)
    check(mesh, experts, shapes, [WHOLE, Shard(0)], Partial())
    check(mesh, experts, shapes, [WHOLE, Shard(2)], Shard(1))
    check(mesh, experts, shapes, [Shard(1), Shard(1)], Partial())
    a, b = (
        distribute_tensor(torch.ones(shape).half(), mesh, [p])
        for shape, p in zip(shapes, (WHOLE, Shard(0)), strict=True)
    )
    out = experts(a, b.requires_grad_()).full_tensor()
    assert torch.autograd.grad(out.sum(), b)[0].placements == (Shard(0),)


def grouped_matmul_in_fp8(mesh):
    a, b = (torch.randn(shape).to(torch.float8_e4m3fn) for shape in ((32, 64), (2, 32, 64)))
    inputs = a, b.mT, torch.tensor([5, 30], dtype=torch.int32), torch.rand(32), torch.rand(2, 32)

    def experts(a, b, offs, scale_a, scale_b):
        scales = {"scale_a": scale_a, "scale_b": scale_b}
        return tlx.ops.grouped_matmul(a, b, offs, **scales, out_dtype=torch.float32)

    for result, placements in (
        (Shard(1), [WHOLE, Shard(2), WHOLE, WHOLE, Shard(1)]),
        (Partial(), [Shard(1), Shard(1), WHOLE, WHOLE, WHOLE]),
    ):
        pairs = zip(inputs, placements, strict=True)
        out = experts(*(distribute_tensor(t, mesh, [p], src_data_rank=None) for t, p in pairs))
        assert out.placements == (result,)
        torch.testing.assert_close(out.full_tensor(), experts(*inputs), atol=1e-2, rtol=1e-3)


def swiglu(mesh):
    shapes = (21, 32), (48, 32), (48, 32), (16, 48)
    check(mesh, tlx.ops.swiglu, shapes, [Shard(0), *[WHOLE] * 3], Shard(0))
    check(mesh, tlx.ops.swiglu, shapes, [WHOLE, Shard(0), Shard(0), Shard(1)], Partial())


def decoding(mesh):
    shapes = (2, 4, 1, 64), *[(2, 2, 32, 64)] * 2, *[(2, 2, 1, 64)] * 2
    inputs, lengths = [torch.randn(shape).half() for shape in shapes], torch.tensor([3, 20])
    whole = [tensor.clone() for tensor in inputs]
    expected = tlx.ops.attention_decode(*whole, cache_seqlens=lengths)

    def decode(of_caches):
        placements = WHOLE, of_caches, of_caches, WHOLE, WHOLE
        pairs = zip(inputs, placements, strict=True)
        tensors = [distribute_tensor(t.clone(), mesh, [p]) for t, p in pairs]
        used = distribute_tensor(lengths, mesh, [WHOLE])
        return tlx.ops.attention_decode(*tensors, cache_seqlens=used), tensors[1]

    for placement in (Shard(0), Shard(1)):
        out, cache = decode(placement)
        assert out.placements == (placement,) and torch.equal(cache.full_tensor(), whole[1])
        torch.testing.assert_close(out.full_tensor(), expected, atol=2e-3, rtol=0)
    with pytest.raises((ValueError, RuntimeError), match="cannot append to caches"):
        decode(Shard(2))


def context_parallelism(mesh):
    """PyTorch's ring attention, from the op to which SDPA leads on a GPU."""
    inputs = [torch.randn(1, 2, 32, 64).half() for _ in range(4)]
    whole = functools.partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True)
    expected = with_gradients(whole, inputs[:3], inputs[3], torch.float32)

    def ring(*shards):
        qkv = (DTensor.from_local(shard, mesh, [Shard(2)]) for shard in shards)
        return torch.ops.aten._scaled_dot_product_flash_attention(*qkv, 0.0, True)[0].to_local()

    tlx.pytorch.activate_for_sdpa()
    sharded = context_parallel(mesh, buffers=inputs, buffer_seq_dims=[2] * 4)
    with sharded, tlx.pytorch.decisions() as found:
        ours = with_gradients(ring, inputs[:3], inputs[3])
    assert [decision.replaced for decision in found] == [True] * 4
    ours = context_parallel_unshard(mesh, [t.detach() for t in ours], [2] * 4)
    torch.testing.assert_close([t.float() for t in ours], list(expected), atol=1e-2, rtol=0)


def rank_main(rank, store, gpu, parts):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    mesh = init_device_mesh("cpu", (2,))
    with tlx.simulate(gpu):
        for part in parts:
            part(mesh)
    dist.destroy_process_group()


MAIN_PARTS = attention, strides_after_a_redistribution, matmul, fused_matmul, context_parallelism


@pytest.mark.parametrize(
    ("gpu", "parts"),
    [
        ("sm120", MAIN_PARTS),  # The rules hold for any GPU, and this one simulates fastest.
        swept("sm90", (*MAIN_PARTS, attention_features, decoding, grouped_matmul)),
        swept("sm90", (swiglu, grouped_matmul_in_fp8)),
    ],
)
def test_two_processes(tmp_path, gpu, parts):
    multiprocessing.set_forkserver_preload(["torch.distributed.tensor.debug"])  # Once for both.
    arguments = tmp_path / "store", gpu, parts
    torch.multiprocessing.start_processes(rank_main, arguments, 2, start_method="forkserver")


@pytest.mark.parametrize(
    ("heads", "mesh", "whole"),
    [((8, 2), (2, 2), True), ((6, 3), (2,), False), ((12, 6), (2, 2), False), ((5, 5), (2,), True)],
)
def test_when_heads_may_be_split(heads, mesh, whole):
    from tlx.ops._sharding import _groups_stay_whole

    q, k = (SimpleNamespace(shape=(1, n), mesh=SimpleNamespace(shape=mesh)) for n in heads)
    assert _groups_stay_whole(q, k) == whole
