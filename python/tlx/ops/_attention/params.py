"""The records that describe an attention problem to every kernel.

Tensors are [batch, head, position, dim]. A packed batch is one batch entry, with sequence `s` at
positions `cu_seqlens[s]` to `cu_seqlens[s + 1]`. Jit functions and fields in capitals are `static`.
"""

from typing import Any, NamedTuple

import triton.language as tl


class Broadcast(NamedTuple):
    """A tensor [batch, head, query, key], which may be the same along any of these."""

    base: Any
    strides: Any
    VARIES: Any  # A flag for each dimension.
    IN_PAIRS: Any  # Whether rows consist of aligned pairs of elements.


class Dropout(NamedTuple):
    seed: Any  # Two int32 on the GPU.
    threshold: Any  # A weight is kept if its random int32 is at least this.
    factor: Any  # Of the weights that are kept.


class Activation(NamedTuple):
    """What takes the softmax's place: two jit functions of `pointwise`, and a factor."""

    function: Any
    derivative: Any
    factor: Any


class BlockMask(NamedTuple):
    """For each block of `QUERIES` by `KEYS`: 0 hides it, 1 asks `mask_mod`, and 2 shows it."""

    states: Broadcast
    QUERIES: Any
    KEYS: Any


class BlockLists(NamedTuple):
    """The blocks that each tile of `TILE` rows visits: how many, and then which, rising.

    An entry is 4 times a block's number, plus the highest state that the mask has in it.
    """

    lists: Any  # A `Broadcast`: [batch, head, tile, entry]
    counter: Any  # A zero, with which CTAs draw their tiles.
    TILE: Any
    EXACT: Any  # Whether no block has several states.


class Hooks(NamedTuple):
    """A call's features. One that is None costs nothing. `masks` and `features` apply them."""

    bottom_right: Any = None  # The last query has the last key's position.
    chunk: Any = None  # `left` and `right` are then set too.
    softcap: Any = None
    alibi_slopes: Any = None  # A `Broadcast`, as are the next three.
    sinks: Any = None
    attn_mask: Any = None
    attn_mask_grad: Any = None  # Zeros in fp32, to which the backward pass adds.
    score_mod: Any = None
    score_grad: Any = None
    score_args: Any = None
    mask_mod: Any = None
    mask_args: Any = None
    block_mask: Any = None
    block_lists: Any = None  # Without them every block is loaded, and `block_mask` only masks.
    dropout: Any = None
    activation: Any = None
    granule: Any = None  # A `static` divisor of both lengths, for hooks that use indices.


class Params(NamedTuple):
    """A kernel takes these one by one, as Triton specializes on each integer in a tuple."""

    group: tl.tensor  # Query heads for each key head.
    seqlen_q: tl.tensor  # Of a packed batch, these two are the totals.
    seqlen_k: tl.tensor
    left: tl.tensor  # How many keys a query sees before its own position; None is all.
    right: tl.tensor  # And after.
    hooks: Hooks


class Strided(NamedTuple):
    """A tensor that a kernel addresses by pointers."""

    base: Any
    batch_stride: Any
    head_stride: Any
    stride: Any


class Span(NamedTuple):
    """Where a sequence's queries or keys lie in their tensor."""

    begin: tl.tensor
    length: tl.tensor


class WorkTile(NamedTuple):
    """Some queries of one head and sequence, or in the backward pass some keys."""

    batch: tl.tensor
    head: tl.tensor
    sequence: tl.tensor  # 0, unless the batch is packed.
    number: tl.tensor  # Among the head's tiles.
    start: tl.tensor  # Its first row, counted in its sequence.
    q: Span
    k: Span


class Site(NamedTuple):
    """Where a block of scores lies. Its starts are multiples of its extents."""

    params: Params
    tile: WorkTile
    head: tl.tensor  # The queries'.
    q_start: tl.tensor
    k_start: tl.tensor
    scale: tl.tensor
    index: Any = None  # Among the tile's blocks. With it, `block_lists` spare a load.
