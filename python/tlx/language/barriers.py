"""mbarriers, named barriers and fences."""

from __future__ import annotations

from typing import Any

from tlx.language import _arguments as check
from tlx.language._core import emit, kernel, primitive
from tlx.language.types import as_barrier, mbarrier, mbarrier_type

_MAX_COUNT = 2**20 - 1  # An mbarrier keeps its arrival and byte counts in 20 bits each.
NAMED_BARRIERS = 16


def _alloc(num_barriers: Any, count: int, per_thread: bool) -> mbarrier:
    result = mbarrier_type(check.constant("num_barriers", num_barriers, 1), per_thread)
    check.shared_bytes(str(result), result.num * result.nbytes)
    count = check.constant("the arrival count", count, 1, _MAX_COUNT)
    return emit("alloc_barriers", result=result, count=count)


@primitive("tasks", instead="tlx.async_amd_descriptor_wait")
def alloc_barriers(num_barriers: int, arrive_count: int = 1) -> mbarrier:
    """An array of mbarriers. A phase ends after `arrive_count` arrivals and all expected bytes.

    A task's `barrier_arrive` counts once, however many warps the task has.
    """
    return _alloc(num_barriers, arrive_count, per_thread=False)


@primitive("tasks", instead="tlx.async_amd_descriptor_wait")
def alloc_warp_barrier(num_barriers: int, num_warps: int = 1, num_arrivals: int = 1) -> mbarrier:
    """An array of mbarriers on which every thread arrives for itself, with no task sync.

    A phase ends after `num_arrivals` calls of `barrier_arrive` by tasks of `num_warps` warps.
    """
    warps = check.constant("num_warps", num_warps, 1)
    count = kernel().target.warp_size * warps * check.constant("num_arrivals", num_arrivals, 1)
    return _alloc(num_barriers, count, per_thread=True)


@primitive("tma", instead="tlx.barrier_arrive, after the copies have been awaited")
def barrier_expect_bytes(bar: mbarrier, size: int, pred: Any = None) -> None:
    """Arrive once, and make the phase also wait for `size` bytes of asynchronous copies."""
    size = check.constant("size", size, 0, _MAX_COUNT)
    emit("barrier_expect", as_barrier("bar", bar), check.predicate("pred", pred), bytes=size)


@primitive("tasks", instead="tlx.async_amd_descriptor_wait")
def barrier_wait(bar: mbarrier, phase: Any, pred: Any = None) -> None:
    """Block until the phase of parity `phase` has ended.

    The n-th phase, from 0, is awaited with `n & 1`. On a fresh barrier parity 1 passes at once.
    """
    barrier = as_barrier("bar", bar)
    emit("barrier_wait", barrier, check.integer("phase", phase), check.predicate("pred", pred))


@primitive("tasks", instead="tlx.async_amd_descriptor_wait")
def barrier_arrive(
    bar: mbarrier, arrive_count: int = 1, remote_cta_rank: Any = None, pred: Any = None
) -> None:
    """Arrive `arrive_count` times, once every warp of this task has got here.

    With `remote_cta_rank`, arrive on the same barrier in that CTA of the cluster.
    """
    barrier = as_barrier("bar", bar)
    if remote_cta_rank is not None and not kernel().target.has("clusters"):
        raise ValueError(f"{kernel().target.name} has no clusters; leave remote_cta_rank out")
    rank = None if remote_cta_rank is None else check.cta_rank("remote_cta_rank", remote_cta_rank)
    emit(
        "barrier_arrive",
        barrier,
        check.predicate("pred", pred),
        rank,
        count=check.constant("arrive_count", arrive_count, 1, _MAX_COUNT),
        per_thread=barrier.type.per_thread,
    )


def _named(op: str, bar: Any, arrive_count: Any) -> None:
    warp_size = kernel().target.warp_size
    threads = kernel().num_warps * warp_size
    if isinstance(arrive_count, int) and (arrive_count % warp_size or arrive_count < threads):
        raise ValueError(
            f"arrive_count is {arrive_count}; it counts the threads of every task that takes part, "
            f"so it is a multiple of {warp_size} and at least this task's {threads}"
        )
    emit(op, check.index("bar", bar, NAMED_BARRIERS), check.integer("arrive_count", arrive_count))


@primitive("named_barriers", instead="tlx.alloc_barriers")
def named_barrier_wait(bar: Any, arrive_count: Any) -> None:
    """Arrive at hardware barrier `bar` and block until `arrive_count` threads have arrived.

    The compiler uses id 0, and in a kernel with tasks 1 and one more per worker copy.
    """
    _named("named_barrier_wait", bar, arrive_count)


@primitive("named_barriers", instead="tlx.alloc_barriers")
def named_barrier_arrive(bar: Any, arrive_count: Any) -> None:
    """Arrive at hardware barrier `bar` with every thread of this task, without blocking."""
    _named("named_barrier_arrive", bar, arrive_count)


@primitive("ptx", instead="an atomic with sem= and scope=; LDS needs no proxy fence")
def fence(scope: str) -> None:
    """Order this thread's memory accesses.

    "gpu" and "sys" are acquire-release fences at that scope. "async_shared" orders ordinary
    shared-memory accesses before later asynchronous ones: TMA, bulk copies and dots.
    """
    emit("fence", scope=check.choice("scope", scope, ("gpu", "sys", "async_shared")))


@primitive("ptx", instead="an atomic with sem= and scope=; LDS needs no proxy fence")
def fence_async_shared() -> None:
    """The same as `fence("async_shared")`."""
    fence("async_shared")
