"""Dropout's random bits: a hash of each weight's indices, so that every tiling finds the same ones.

Philox gives several weights' bits at once, but those lie in one thread in only one of the passes.
"""

import triton
import triton.language as tl

from tlx.ops._attention.params import Dropout

# Odd, and far from small multiples of each other: 2^32 over the golden and the plastic ratio.
_QUERY_STEP, _KEY_STEP = tl.constexpr(0x9E3779B9), tl.constexpr(0xC13FA9A9)


@triton.jit
def _mix(bits: tl.tensor) -> tl.tensor:
    """Two rounds of MurmurHash3's finalizer, after which the high bits depend on all."""
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    return (bits ^ (bits >> 13)) * 0xC2B2AE35


@triton.jit
def _start(seed: tl.tensor, batch: tl.tensor, head: tl.tensor) -> tl.tensor:
    bits = _mix(tl.load(seed).to(tl.uint32) + tl.cast(batch, tl.uint32))
    return _mix(_mix(bits) + tl.cast(head, tl.uint32))


@triton.jit
def is_kept(
    dropout: Dropout, batch: tl.tensor, head: tl.tensor, query: tl.tensor, key: tl.tensor
) -> tl.tensor:
    """Whether each weight survives."""
    of_query = _start(dropout.seed, batch, head) + query.to(tl.uint32) * _QUERY_STEP
    of_key = _start(dropout.seed + 1, batch, head) + key.to(tl.uint32) * _KEY_STEP
    return _mix(of_query ^ of_key).to(tl.int32) >= dropout.threshold
