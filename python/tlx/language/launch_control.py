"""Cluster launch control (CLC): a running cluster takes over the work of one not yet launched."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import triton.language as tl

from tlx.host.values import Record
from tlx.language import _arguments as check
from tlx.language import barriers
from tlx.language._core import emit, kernel, primitive
from tlx.language.types import as_barrier, buffered_tensor, buffered_tensor_type, storage_kind

_RESPONSE_WORDS = 4
_INSTEAD = "a loop over tiles in steps of tl.num_programs"


class clc_response_type(buffered_tensor_type):
    """The type of a response to a request for work (`num` is 0), or of an array of them."""

    def __init__(self, num: int) -> None:
        super().__init__(tl.int32, [_RESPONSE_WORDS], num, storage_kind.smem)

    def view(self, shape: Sequence[int], dtype: tl.dtype | None = None) -> clc_response_type:
        if dtype or list(shape) != self.shape:
            raise TypeError("a CLC response is opaque; decode it with tlx._clc_query")
        return clc_response_type(0)

    def wrap(self, handle: Any) -> clc_response:
        return clc_response(handle, self)

    def __str__(self) -> str:
        return f"an array of {self.num} CLC responses" if self.num else "a CLC response"


class clc_response(buffered_tensor):
    """The 16 bytes that answer a request for work, or an array of them."""

    def __init__(self, handle: Any, type: clc_response_type) -> None:
        self.handle = handle
        self.type = type


class CLCPipelineContext(Record):
    """What `clc_create_context` returns: for each stage, two barriers and a response."""

    def _named_parts(self) -> list[tuple[str, Any]]:
        return list(zip(("empty", "full", "response"), self._parts, strict=True))


def _response(value: Any) -> Any:
    if not isinstance(value, clc_response) or value.type.num > 1:
        raise TypeError(f"clc_response_addr must be one CLC response, not {check.describe(value)}")
    return value[0] if value.type.num else value


def _stage(context: Any, k: Any, name: str, phase: Any) -> list[Any]:
    if not isinstance(context, CLCPipelineContext):
        found = check.describe(context)
        raise TypeError(f"context must come from tlx.clc_create_context, not {found}")
    if phase is None:
        first = int(name == "p_producer")
        raise ValueError(f"{name} is needed: start it at {first}, and flip it after each call")
    return [part[k] for part in context._parts]


def _in_cluster() -> bool:
    return kernel().max_cluster_size > 1


@primitive("cluster_launch_control", instead=_INSTEAD)
def _alloc_clc_responses(num_responses: int) -> Any:
    """An array of responses for `_clc_issue`."""
    count = check.constant("num_responses", num_responses, 1)
    return emit("alloc", None, result=clc_response_type(count))


@primitive("cluster_launch_control", instead=_INSTEAD)
def _clc_issue(clc_response_addr: clc_response, barrier: Any) -> None:
    """Ask for work. Rank 0 asks for its cluster, and 16 bytes complete on each CTA's `barrier`."""
    response = _response(clc_response_addr)
    emit("clc_issue", response, as_barrier("barrier", barrier), multicast=_in_cluster())


@primitive("cluster_launch_control", instead=_INSTEAD)
def _clc_query(clc_response_addr: clc_response) -> Any:
    """The `(x, y, z)` of the CTA that has this one's place in the cancelled cluster.

    All are -1 if there was no work.
    """
    response = _response(clc_response_addr)
    return tl.tuple([emit("clc_query", response, result=tl.int32, field=axis) for axis in "xyz"])


@primitive("cluster_launch_control", instead=_INSTEAD)
def clc_create_context(num_consumers: int, num_stages: int = 1) -> CLCPipelineContext:
    """The state of `clc_producer` and `clc_consumer`.

    `num_consumers` counts the task copies that call `clc_consumer`, in all CTAs of the cluster.
    With several stages, a cluster of unpaired CTAs must end with `cluster_barrier`.
    """
    stages = check.constant("num_stages", num_stages, 1)
    empty = barriers.alloc_barriers(stages, check.constant("num_consumers", num_consumers, 1))
    return CLCPipelineContext(
        [empty, barriers.alloc_barriers(stages), _alloc_clc_responses(stages)]
    )


@primitive("cluster_launch_control", instead=_INSTEAD)
def clc_producer(
    context: CLCPipelineContext, p_producer: Any = None, multi_ctas: bool = True, k: Any = 0
) -> None:
    """Ask for the next tile, once every consumer has read the last response of stage `k`.

    One task of every CTA calls this. `p_producer` is the parity, which starts at 1. Do not ask
    again after `clc_consumer` has given -1.
    """
    empty, full, response = _stage(context, k, "p_producer", p_producer)
    waits = None
    if check.flag("multi_ctas", multi_ctas) and _in_cluster():
        waits = emit("cta_role", result=tl.int1, field="is_first")
    barriers.barrier_wait(empty, p_producer, waits)
    barriers.barrier_expect_bytes(full, response.type.nbytes)
    _clc_issue(response, full)


@primitive("cluster_launch_control", instead=_INSTEAD)
def clc_consumer(
    context: CLCPipelineContext,
    p_consumer: Any = None,
    multi_ctas: bool = True,
    k: Any = 0,
    return_3d: bool = False,
) -> Any:
    """Wait for stage `k`'s response, and give the `program_id(0)` to stand in for, or -1.

    `p_consumer` is the parity, which starts at 0. With `return_3d`, gives `(x, y, z)`.
    """
    empty, full, response = _stage(context, k, "p_consumer", p_consumer)
    barriers.barrier_wait(full, p_consumer)
    if check.flag("return_3d", return_3d):
        tile = _clc_query(response)
    else:
        tile = emit("clc_query", response, result=tl.int32, field="x")
    more = emit("clc_query", response, result=tl.int1, field="cancelled")
    barriers.fence("async_shared")  # The next response must not overtake these reads.
    first = 0 if check.flag("multi_ctas", multi_ctas) and _in_cluster() else None
    barriers.barrier_arrive(empty, remote_cta_rank=first, pred=more)
    return tile
