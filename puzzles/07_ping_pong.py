"""Puzzle 7: ping-pong attention.

Two consumers have 64 queries each. For every block of keys, a consumer needs two products and a
softmax, and a softmax leaves the tensor cores idle. Fill that time twice over:

1. Start this block's scores, then the output of the block before, and wait for the scores only.
2. Make the consumers take turns to start their two dots. Pass the turn on as early as you can.

A turn is a named barrier: it has an id instead of an address, no parity, and it counts the threads
of everyone who takes part, arriving or waiting. Ids 9 and 10 are free. Every turn that is given
must be taken.

    tlx.named_barrier_wait(id, threads)
    tlx.named_barrier_arrive(id, threads)       Does not block.
    tlx.async_task_replica_id()                 0 or 1, at compile time.
    tlx.local_trans(buffer)
"""

import tlx
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

BLOCK = tl.constexpr(64)  # Queries for each consumer, keys in a block, and the head's dimension.


def reference(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return torch.softmax(q @ k.T, 1) @ v


@triton.jit
def begin() -> None:
    ...  # Each consumer calls this before its first `products`,
    return


@triton.jit
def end() -> None:
    ...  # and this after its last.
    return


@triton.jit
def products(
    q: tlx.buffered_tensor,
    k: tlx.buffered_tensor,
    weights: tl.tensor,
    v: tlx.buffered_tensor,
    acc: tl.tensor,
) -> tl.tuple:
    ...  # Give q @ k.T, finished, and acc + weights @ v, still in flight.
    scores = tl.zeros((BLOCK, BLOCK), tl.float32)
    return scores, acc


@triton.jit
def softmax(scores: tl.tensor, peak: tl.tensor, total: tl.tensor) -> tl.tuple:
    """A block's weights, the factor for all earlier ones, and each row's peak and sum so far."""
    raised = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
    weights, decay = tl.exp(scores - raised), tl.exp(peak - raised)
    return weights, decay, raised, total * decay + tl.sum(weights, 1, keep_dims=True)


@triton.jit
def attend(q: tlx.buffered_tensor, keys: tlx.Pipe, values: tlx.Pipe, blocks: tl.int32) -> tl.tensor:
    acc, total = tl.zeros((BLOCK, BLOCK), tl.float32), tl.zeros((BLOCK, 1), tl.float32)
    scores = tlx.async_dot_wait(0, tlx.async_dot(q, tlx.local_trans(keys.wait(0))))
    keys.release(0)
    p, decay, peak, total = softmax(scores, total - float("inf"), total)
    weights = p.to(tl.float16)
    begin()
    for block in range(1, blocks):
        scores, acc = products(q, keys.wait(block), weights, values.wait(block - 1), acc)
        keys.release(block)
        p, decay, peak, total = softmax(scores, peak, total)
        acc = tlx.async_dot_wait(0, acc) * decay
        values.release(block - 1)
        weights = p.to(tl.float16)  # Only now: the dot has been reading these registers.
    end()
    return tlx.async_dot_wait(0, tlx.async_dot(weights, values.wait(blocks - 1), acc)) / total


@triton.jit
def kernel(
    q: tl.tensor_descriptor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    blocks: tl.int32,
) -> None:
    queries = tlx.pipe(2, q)
    keys = tlx.pipe(2, k, consumers=2)
    values = tlx.pipe(2, v, consumers=2)
    with tlx.async_tasks():
        with tlx.async_task("default"):
            for consumer in tl.static_range(2):
                queries.load(consumer, (q, [consumer * BLOCK, 0]))
            for block in range(blocks):
                keys.load(block, (k, [block * BLOCK, 0]))
                values.load(block, (v, [block * BLOCK, 0]))
        with tlx.async_task(num_warps=4, registers=232, replicate=2):
            me: tl.constexpr = tlx.async_task_replica_id()
            result = attend(queries.wait(me), keys, values, blocks)
            out.store([me * BLOCK, 0], result.to(tl.float16))


def launch(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    out = torch.zeros_like(q)
    descs = [TensorDescriptor.from_tensor(x, [BLOCK.value] * 2) for x in (q, k, v, out)]
    kernel[(1,)](*descs, len(k) // BLOCK.value)
    return out


def make_inputs(blocks: int) -> list[torch.Tensor]:
    q, (k, v) = torch.randn(128, 64) / 8, torch.randn(2, blocks * 64, 64)
    return [q.half(), k.half(), v.half()]


if __name__ == "__main__":
    from _grader import grade

    grade(7, launch, reference, sizes=[1, 2, 5])
