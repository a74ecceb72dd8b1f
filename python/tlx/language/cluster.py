"""Clusters of CTAs and their distributed shared memory.

A launch forms clusters with `ctas_per_cga=(x, y, z)`. Buffers and barriers named here are
this CTA's own; each call addresses their twins in the CTA of the given rank.
"""

from __future__ import annotations

from typing import Any

import triton.language as tl

from tlx.language import _arguments as check
from tlx.language._core import emit, kernel, primitive
from tlx.language.copies import bulk_bytes
from tlx.language.types import (
    as_barrier,
    as_buffer,
    buffered_tensor,
    check_fits,
    mbarrier,
    mbarrier_type,
    same_bits,
)

_with_clusters = primitive("clusters", instead="global memory and atomics: AMD has no clusters")


@_with_clusters
def cluster_cta_rank() -> tl.tensor:
    """This CTA's rank in its cluster, x fastest; 0 without clusters."""
    return emit("cluster_rank", result=tl.int32)


@_with_clusters
def cluster_size_1d() -> tl.tensor:
    """The number of CTAs in this cluster: that of `ctas_per_cga` or `preferred_ctas_per_cga`."""
    if kernel().preferred_cluster:
        return emit("cluster_size", result=tl.int32)
    return check.integer("the cluster size", kernel().max_cluster_size)


@_with_clusters
def cluster_barrier() -> None:
    """Block until every CTA of the cluster is here. Inside a region, every task must call it."""
    emit("cluster_barrier")


@_with_clusters
def fence_mbarrier_init_cluster() -> None:
    """Publish this CTA's barrier initializations to the cluster; follow with `cluster_barrier`."""
    emit("fence", scope="mbarrier_init")


@_with_clusters
def remote_view(local_allocated_buffer: mbarrier, remote_cta_rank: Any) -> mbarrier:
    """Another CTA's barrier. To arrive on one, use `barrier_arrive(remote_cta_rank=...)`."""
    barrier = as_barrier("local_allocated_buffer", local_allocated_buffer)
    result = mbarrier_type(0, barrier.type.per_thread, remote=True)
    return emit("remote_view", barrier, _rank(remote_cta_rank), result=result)


def _rank(value: Any) -> tl.tensor:
    return check.cta_rank("remote_cta_rank", value)


@_with_clusters
def remote_shmem_store(dst: buffered_tensor, src: tl.tensor, remote_cta_rank: Any) -> None:
    """Write a register tensor to another CTA's buffer. It signals nothing."""
    buffer = as_buffer("dst", dst)
    values = check_fits("src", src, buffer)
    emit("remote_store", buffer, values, _rank(remote_cta_rank), None, None)


@_with_clusters
def async_remote_shmem_store(
    dst: buffered_tensor, src: tl.tensor, remote_cta_rank: Any, barrier: mbarrier
) -> None:
    """Start writing a register tensor to another CTA's buffer.

    The bytes complete on that CTA's `barrier`, which it arms with `barrier_expect_bytes`.
    """
    buffer = as_buffer("dst", dst)
    if buffer.type.nbytes < 4:
        raise ValueError(f"{buffer.type} is too small; st.async writes whole 4-byte words")
    signal = as_barrier("barrier", barrier, allow_remote=True)
    values = check_fits("src", src, buffer)
    emit("remote_store", buffer, values, _rank(remote_cta_rank), signal, None)


@_with_clusters
def async_remote_shmem_copy(
    dst: buffered_tensor, src: buffered_tensor, remote_cta_rank: Any, barrier: mbarrier
) -> None:
    """Start copying the local buffer `src` to another CTA's `dst`, completing on its `barrier`.

    After a `local_store`, call `fence("async_shared")` first: this copy gets no implicit fence.
    """
    target, source = as_buffer("dst", dst), as_buffer("src", src)
    if target.type.shape != source.type.shape or not same_bits(target.dtype, source.dtype):
        raise ValueError(f"src is {source.type}, but dst is {target.type}; they must match")
    bulk_bytes("src", source.type.nbytes, source)
    signal = as_barrier("barrier", barrier, allow_remote=True)
    emit("remote_copy", target, source, _rank(remote_cta_rank), signal)
