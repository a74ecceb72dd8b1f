"""A consumer waits at its own barrier and arrives at the other's. Consumer 0 goes first."""

import tlx
import triton
import triton.language as tl

TURN = tl.constexpr(9)
THREADS = tl.constexpr(2 * 4 * 32)


@triton.jit
def begin() -> None:
    if tlx.async_task_replica_id() == 1:
        tlx.named_barrier_arrive(TURN, THREADS)


@triton.jit
def end() -> None:
    if tlx.async_task_replica_id() == 0:
        tlx.named_barrier_wait(TURN, THREADS)


@triton.jit
def products(
    q: tlx.buffered_tensor,
    k: tlx.buffered_tensor,
    weights: tl.tensor,
    v: tlx.buffered_tensor,
    acc: tl.tensor,
) -> tl.tuple:
    me: tl.constexpr = tlx.async_task_replica_id()
    tlx.named_barrier_wait(TURN + me, THREADS)
    scores = tlx.async_dot(q, tlx.local_trans(k))
    acc = tlx.async_dot(weights, v, acc)
    tlx.named_barrier_arrive(TURN + 1 - me, THREADS)
    scores = tlx.async_dot_wait(1, scores)
    return scores, acc
