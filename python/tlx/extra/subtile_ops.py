"""`triton.language.extra.subtile_ops`: a register tile as blocks of columns."""

from __future__ import annotations

import triton
import triton.language as tl

__all__ = ["_join_n_2D", "_split_n_2D"]


@triton.jit
def _split_n_2D(x: tl.tensor, SPLIT_FACTOR: tl.constexpr) -> tl.tuple:
    """`x` as a tuple of `SPLIT_FACTOR` equal blocks of neighbouring columns, from the left."""
    tl.static_assert(len(x.shape) == 2, "_split_n_2D takes a tensor of rank 2")
    tl.static_assert(SPLIT_FACTOR > 0, "SPLIT_FACTOR must be positive")
    tl.static_assert(x.shape[1] % SPLIT_FACTOR == 0, "SPLIT_FACTOR must divide the columns")
    if SPLIT_FACTOR == 1:
        return (x,)
    else:
        left, right = x.reshape(x.shape[0], 2, x.shape[1] // 2).permute(0, 2, 1).split()
        return _split_n_2D(left, SPLIT_FACTOR // 2) + _split_n_2D(right, SPLIT_FACTOR // 2)


@triton.jit
def _join_n_2D(xs: tl.tuple) -> tl.tensor:
    """The blocks `xs` side by side; the reverse of `_split_n_2D`."""
    COUNT: tl.constexpr = len(xs)
    tl.static_assert(
        COUNT > 0 and COUNT & (COUNT - 1) == 0, "the number of blocks must be a power of two"
    )
    if COUNT == 1:
        return xs[0]
    else:
        left, right = _join_n_2D(xs[: COUNT // 2]), _join_n_2D(xs[COUNT // 2 :])
        return tl.join(left, right).permute(0, 2, 1).reshape(left.shape[0], 2 * left.shape[1])
