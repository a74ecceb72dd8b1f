"""Dropout's random bits: a hash of each weight's indices, so that every tiling finds the same ones.

Philox gives several weights' bits at once, but those lie in one thread in only one of the passes.
Here a word of the query's and one of the key's are multiplied, and the product's halves folded, as
in wyhash. Products run on the wider of the GPU's two integer pipes, where shifts do not.
"""

import triton
import triton.language as tl

from tlx.ops._attention.params import Dropout
from tlx.ops._runtime.direct import load_directly

# 2^32 over the golden and the plastic ratio. They are even, so that no word is ever 0.
_QUERY_STEP, _KEY_STEP = tl.constexpr(0x9E3779BA), tl.constexpr(0xC13FA9AA)
_FIRST, _SECOND = tl.constexpr(0x85EBCA6B), tl.constexpr(0xC2B2AE35)  # MurmurHash3's.


@triton.jit
def _mix(bits: tl.tensor) -> tl.tensor:
    bits = (bits ^ (bits >> 16)) * _FIRST
    return (bits ^ (bits >> 13)) * _SECOND


@triton.jit
def _first_word(seed: tl.tensor, batch: tl.tensor, head: tl.tensor) -> tl.tensor:
    bits = _mix(load_directly(seed).to(tl.uint32) + tl.cast(batch, tl.uint32))
    return _mix(_mix(bits) + tl.cast(head, tl.uint32)) | 1


@triton.jit
def is_kept(
    dropout: Dropout, batch: tl.tensor, head: tl.tensor, query: tl.tensor, key: tl.tensor
) -> tl.tensor:
    """Whether each weight survives."""
    of_query = _first_word(dropout.seed, batch, head) + query.to(tl.uint32) * _QUERY_STEP
    of_key = _first_word(dropout.seed + 1, batch, head) + key.to(tl.uint32) * _KEY_STEP
    product = of_query.to(tl.uint64) * of_key.to(tl.uint64)
    folded = (product >> 32).to(tl.uint32) ^ product.to(tl.uint32)
    return (folded * _FIRST).to(tl.int32) >= dropout.threshold
