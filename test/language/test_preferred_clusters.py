"""`preferred_ctas_per_cga`: larger clusters, where the GPU has room for them."""

import dataclasses

import pytest
import tlx
import torch
import triton
import triton.language as tl
from support.mock_driver import on_mock_driver
from support.tiles import assert_equal, blank, sample, tiles
from tlx.targets import TARGETS

SHAPES = {"ctas_per_cga": (2, 1, 1), "preferred_ctas_per_cga": (4, 1, 1)}


@triton.jit
def neighbours(out):
    """Writes the cluster's size, and the number that the CTA before this one in it has sent."""
    size, box = tlx.cluster_size_1d(), tlx.local_alloc((32,), tl.int32, 1)[0]
    tlx.cluster_barrier()
    own = tl.full((32,), tl.program_id(0), tl.int32)
    tlx.remote_shmem_store(box, own, (tlx.cluster_cta_rank() + 1) % size)
    tlx.cluster_barrier()
    tl.store(out + 2 * tl.program_id(0), size)
    tl.store(out + 2 * tl.program_id(0) + 1, tl.max(tlx.local_load(box)))


def cluster_sizes(device, **options):
    out = torch.zeros(8, 2, dtype=torch.int32, device=device)
    neighbours[(8,)](out, **options)
    for cta, (size, sender) in enumerate(out.tolist()):
        assert sender == cta // size * size + (cta - 1) % size
    return set(out[:, 0].tolist())


@pytest.mark.needs("preferred_clusters")
def test_clusters_have_either_size(device):
    config = triton.Config({}, **SHAPES)
    assert cluster_sizes(device, **config.all_kwargs()) in ({4, 2}, {4} if device == "cuda" else {})
    with pytest.raises(ValueError, match=r"preferred_ctas_per_cga=\(4, 1, 1\) each extent"):
        neighbours[(6,)](blank(device, 12).int(), **SHAPES)


@pytest.mark.targets("sm90")
def test_a_gpu_without_them_says_so(device):
    with pytest.warns(tlx.KernelWarning, match=r"every cluster is ctas_per_cga=\(2, 1, 1\)"):
        assert cluster_sizes(device, **SHAPES) == {2}
    with pytest.raises(ValueError, match="positive multiple"):
        cluster_sizes(device, ctas_per_cga=(2, 1, 1), preferred_ctas_per_cga=(3, 1, 1))


def test_what_needs_one_size_is_refused():
    @triton.jit
    def kernel():
        for _ in tl.range(8, multi_cta=True):
            tlx.cluster_barrier()

    with pytest.raises(tlx.CompileError, match="multi_cta needs clusters of one size"):
        tlx.compile(kernel, target="sm100", **SHAPES)


def test_launch_control_takes_over_clusters_of_the_same_size():
    @triton.jit
    def kernel(visits):
        context, tile, phase = tlx.clc_create_context(1), tl.program_id(0), 0
        while tile >= 0:
            tl.atomic_add(visits + tile, 1)
            tlx.cluster_barrier()
            tlx.clc_producer(context, phase ^ 1, multi_ctas=False)
            tile = tlx.clc_consumer(context, phase, multi_ctas=False)
            phase ^= 1

    visits = torch.zeros(24, dtype=torch.int32)
    with tlx.simulate("sm100"):
        kernel[(24,)](visits, **SHAPES)
    assert visits.tolist() == [1] * 24


@triton.jit
def every_argument(desc, out, parts, wide, absent, flag, half: tl.float16, short: tl.bfloat16):
    own = tl.make_tensor_descriptor(out, [64, 16], [16, 1], [16, 16])
    total = parts[0] + tl.load(parts[1] + tl.arange(0, 256).reshape(16, 16)) + (wide >> 32) + flag
    total += half.to(tl.float32) + short.to(tl.float32) + (tlx.cluster_size_1d() < 2)
    at = [tl.program_id(0) * 16, 0]
    own.store(at, desc.load(at) + total)


def arguments_of(x, y, out):
    return tiles(x, 16, 16), out, (0.5, y), 3 << 32, None, True, 0.25, 2.0


@pytest.mark.gpu
@pytest.mark.needs("preferred_clusters")
def test_the_launcher_passes_every_kind_of_argument(device):
    x, y, out = sample(device, 64, 16), sample(device, 16, 16), blank(device, 64, 16)
    every_argument[(4,)](*arguments_of(x, y, out), launch_pdl=True, **SHAPES)
    assert_equal(out, x + y.repeat(4, 1) + 6.75)
    with pytest.raises(ValueError, match="cannot reach"):
        cluster_sizes("cpu", **SHAPES)


@pytest.mark.sweep
@on_mock_driver
def test_the_launcher_gives_the_driver_what_tritons_does(driver):
    has = TARGETS["sm90"].capabilities | {"preferred_clusters"}  # The stand-in is an H100's.
    TARGETS["sm90"] = dataclasses.replace(TARGETS["sm90"], capabilities=has)
    scratch = torch.empty(4096, dtype=torch.int8)
    triton.set_allocator(lambda *_: scratch)
    arguments = arguments_of(*torch.zeros(3, 64, 16))
    every_argument[4, 2](*arguments, ctas_per_cga=(2, 1, 1))
    every_argument[4, 2](*arguments, ctas_per_cga=(2, 1, 1), preferred_ctas_per_cga=(4, 2, 1))
    stock, own = driver.launches
    assert own._replace(function=0) == stock._replace(function=0)
    assert driver.clusters == [211, 421]
