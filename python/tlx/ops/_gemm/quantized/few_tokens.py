"""The kernel for a few tokens and int4 weights, which is bound by memory and by its own start.

Each thread loads its weights straight from global memory, 32 at a time, and the warps of a CTA
share K. The order of a sum's terms is free, so a thread keeps the weights that it loaded, and the
tokens' values are put in the same order. No value changes threads until the warps add their sums.
"""

import triton
import triton.language as tl

from tlx.ops._gemm.quantized.weights import dequantize_words, load_group

RUN = tl.constexpr(32)  # The weights of one load. They lie within one group.
TOKENS, ROWS = tl.constexpr(8), tl.constexpr(16)  # A CTA's, and those of one mma.
_RUNS = tl.constexpr(2)  # That a thread loads of a row at a time.
_LANES = tl.constexpr(4)  # That share a row of an mma's operand.


@triton.jit
def _along(AXIS: tl.constexpr, EXTENT: tl.constexpr) -> tl.tensor:
    """A range along one of the axes [4 lanes, 8 lanes, warps, runs, eights of rows, values].

    Triton gives a load's first axes to lanes and then warps, and its contiguous one to registers.
    """
    values = tl.arange(0, EXTENT)
    for axis in tl.static_range(6):
        if axis != AXIS:
            values = tl.expand_dims(values, axis)
    return values


@triton.jit
def _load_runs(
    weight: tl.tensor,
    scales: tl.tensor,
    zeros: tl.tensor | None,
    rows: tl.tensor,
    run: tl.tensor,
    runs: tl.tensor,
    groups: tl.tensor,
    GROUP_RUNS: tl.constexpr,
) -> tl.tuple:
    """The words of each row's `run`, and their scale and zero."""
    words = weight.to(tl.pointer_type(tl.int32)) + (rows.to(tl.int64) * runs + run) * 4
    packed = tl.load(words + _along(5, 4), run < runs, 0, cache_modifier=".cg")
    group = tl.minimum(run // GROUP_RUNS, groups - 1)
    scale, zero = load_group(scales, zeros, rows * groups + group, tl.uint8)
    return packed, scale, zero


@triton.jit(do_not_specialize=["M", "N", "runs", "groups"])
def few_tokens_kernel(
    a: tl.tensor,
    weight: tl.tensor,
    scales: tl.tensor,
    zeros: tl.tensor | None,
    bias: tl.tensor | None,
    out: tl.tensor,
    a_stride: tl.tensor,
    M: tl.int32,
    N: tl.int32,
    runs: tl.int32,
    groups: tl.int32,
    GROUP_RUNS: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """out = a @ dequantized(weight)ᵀ + bias, where K is so many `runs`."""
    STEP: tl.constexpr = WARPS * _RUNS * _LANES
    own = (_along(2, WARPS) * _RUNS + _along(3, _RUNS)) * _LANES + _along(0, _LANES)
    top = tl.program_id(0) * ROWS
    # What lies past the edge repeats the edge's row, and is not stored.
    rows = tl.minimum(top + _along(4, ROWS // 8) * 8 + _along(1, 8), N - 1)
    tokens, word = _along(1, TOKENS), _along(4, 4)  # Their fifth axis counts a run's words.
    values = a + tokens.to(tl.int64) * a_stride + own * RUN + word * 8 + _along(5, 8)
    acc = tl.zeros([WARPS, ROWS, TOKENS], tl.float32)
    # With its loads outside the loop's body, Triton gives a lane four terms of the dot at a time.
    coming = _load_runs(weight, scales, zeros, rows, own, runs, groups, GROUP_RUNS)
    for first in tl.range(0, runs, STEP, num_stages=1):
        right = tl.load(values + first * RUN, (first + own < runs) & (tokens < M), 0.0)
        left = dequantize_words(*coming)
        coming = _load_runs(
            weight, scales, zeros, rows, own + first + STEP, runs, groups, GROUP_RUNS
        )
        # A lane gives an mma two pairs at a time, of which each holds the terms i and i + 4.
        left = left.reshape(4, 8, WARPS, _RUNS, ROWS // 8, 8, 4).permute(2, 4, 1, 3, 5, 0, 6)
        right = right.reshape(4, 8, WARPS, _RUNS, 1, 4, 2, 2, 2)
        right = right.permute(2, 3, 5, 7, 0, 8, 6, 4, 1).reshape(WARPS, _RUNS * 128, TOKENS)
        acc = tl.dot(left.reshape(WARPS, ROWS, _RUNS * 128), right, acc)
    rows, tokens = top + tl.arange(0, ROWS)[:, None], tl.arange(0, TOKENS)[None, :]
    total = tl.sum(acc, 0)
    if bias is not None:
        total += tl.load(bias + rows, rows < N)
    tl.store(out + tokens.to(tl.int64) * N + rows, total, (rows < N) & (tokens < M))
