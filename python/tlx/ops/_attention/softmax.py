"""The online softmax. `row_max` is of unscaled scores; `scale` is positive and includes log2(e)."""

import triton
import triton.language as tl

from tlx.ops._attention.params import Params, WorkTile

# `score * scale - row_max * scale` is one instruction, but the second product is rounded. From this
# size on that would show in fp16 weights, so the maximum is subtracted before scaling.
LARGE_EXPONENT = tl.constexpr(4096.0)
NO_SCORE = tl.constexpr(-3.4028234663852886e38)  # Finite, so that a masked row has no inf - inf.
_LN_2 = tl.constexpr(0.6931471805599453)


@triton.jit
def exponentiate(
    scores: tl.tensor, row_max: tl.tensor, scale: tl.tensor, FUSED: tl.constexpr = False
) -> tl.tensor:
    """The weights relative to `row_max`. `FUSED` is exact only up to `LARGE_EXPONENT`."""
    if FUSED:
        return tl.exp2(scores * scale - (row_max * scale)[:, None])
    else:
        return tl.exp2((scores - row_max[:, None]) * scale)


@triton.jit
def update_max(scores: tl.tensor, row_max: tl.tensor, scale: tl.tensor) -> tl.tuple:
    """`row_max` with `scores`, and the factor that rescales what was summed under the old one."""
    new_max = tl.maximum(row_max, tl.max(scores, 1))
    return new_max, tl.exp2((row_max - new_max) * scale)


@triton.jit
def online_softmax(scores: tl.tensor, row_max: tl.tensor, scale: tl.tensor) -> tl.tuple:
    """A block's weights, and only then what `update_max` gives: their dot can start sooner."""
    new_max = tl.maximum(row_max, tl.max(scores, 1))
    return exponentiate(scores, new_max, scale), new_max, tl.exp2((row_max - new_max) * scale)


@triton.jit
def inverse(row_sum: tl.tensor) -> tl.tensor:
    """What normalizes the output. A query that sees no key gives zeros."""
    return tl.where(row_sum == 0, 0, 1 / row_sum)


@triton.jit
def store_lse(
    lse: tl.tensor,
    params: Params,
    heads: tl.tensor,
    tile: WorkTile,
    q_start: tl.tensor,
    row_max: tl.tensor,
    row_sum: tl.tensor,
    scale: tl.tensor,
) -> None:
    """Store the natural log-sum-exps of the queries from `q_start`, unless `lse` is None."""
    if lse is not None:
        head, rows = (tile.batch * heads + tile.head).to(tl.int64), tl.arange(0, row_sum.shape[0])
        first = head * params.seqlen_q + tile.q.begin + q_start
        logs = (row_max * scale + tl.log2(row_sum)) * _LN_2
        tl.store(lse + first + rows, logs, rows < tile.q.length - q_start)
