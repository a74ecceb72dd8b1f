"""The kernel for a few tokens and int4 weights, which is bound by memory and by its own start.

Each thread loads its weights straight from global memory, 32 at a time, and the warps of a CTA
share K. The order of a sum's terms is free, so a thread keeps the weights that it loaded, and the
tokens' values are put in the same order. No value changes threads until the warps add their sums.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from tlx import language as tlx
from tlx.ops._gemm.quantized.weights import dequantize_words, int4_gain, load_group
from tlx.ops._runtime.symbolic import choice

RUN = tl.constexpr(32)  # The weights of one load. They lie within one group.
TOKENS, ROWS = tl.constexpr(8), tl.constexpr(16)  # A CTA's, and those of one mma.
_REGISTER_FILE = 65536


class Config(NamedTuple):
    """The kernel's compile-time choices."""

    warps: int
    runs: int  # That a thread loads of a row at a time.

    @property
    def registers(self) -> int:
        """A thread's."""
        return 64 * self.runs


@choice
def choose_config(tiles: int, sms: int) -> Config:
    """The most loads in flight with which all CTAs are resident at once, or else the fewest."""
    for config in Config(8, 2), Config(8, 1):
        if tiles * config.warps * 32 * config.registers <= sms * _REGISTER_FILE:
            return config
    return Config(4, 1)


@triton.jit
def _spread(COUNT: tl.constexpr, OWN: tl.constexpr, CONFIG: Config) -> tl.tuple:
    """A row and a run for each element of [`COUNT` / 8, `OWN` runs, warps, 8 lanes, 4 lanes].

    Two lanes read a sector, and a thread's runs are so near that they mostly share their scale.
    The tensors are flat, because Triton's releases differ in the axes that they give to lanes.
    """
    each = tl.arange(0, COUNT // 8 * OWN * CONFIG.warps * 32)
    lane, warp, held = each % 4, each // 32 % CONFIG.warps, each // (32 * CONFIG.warps)
    run = ((warp * 2 + lane // 2) * CONFIG.runs + held % OWN) * 2 + lane % 2
    return held // OWN * 8 + each // 4 % 8, run


@triton.jit
def _own_rows(N: tl.tensor, OWN: tl.constexpr, CONFIG: Config) -> tl.tuple:
    """`_spread` for the weights. What lies past the edge repeats it, and is not stored."""
    row, run = _spread(ROWS, OWN, CONFIG)
    return tl.minimum(tl.program_id(0) * ROWS + row, N - 1), run


@triton.jit
def _load_step(
    tensors: tl.tuple, sizes: tl.tuple, first: tl.tensor, GROUP_RUNS: tl.constexpr, CONFIG: Config
) -> tl.tuple:
    """The words of the step that starts at run `first`, and their scales and zeros."""
    weight, scales, zeros = tensors
    N, runs, groups = sizes
    row, run = _own_rows(N, CONFIG.runs, CONFIG)
    words = weight.to(tl.pointer_type(tl.int32)) + (row.to(tl.int64) * runs + run) * 4 + first * 4
    inside = (run < runs - first)[:, None]
    packed = tl.load(words[:, None] + tl.arange(0, 4), inside, 0, eviction_policy="evict_first")
    row, run = _own_rows(N, CONFIG.runs if GROUP_RUNS % (2 * CONFIG.runs) else 1, CONFIG)
    group = tl.minimum(((first + run).to(tl.uint32) // GROUP_RUNS).to(tl.int32), groups - 1)
    scale, zero = load_group(scales, zeros, (row * groups + group).to(tl.uint32), tl.uint8)
    return packed, scale, zero.to(tl.int16)


@triton.jit
def _left_operand(loaded: tl.tuple, CONFIG: Config) -> tl.tensor:
    """Each warp's matrix of dequantized weights, in the registers where an mma takes it."""
    THREADS: tl.constexpr = CONFIG.warps * 32
    TERMS: tl.constexpr = 4 * CONFIG.runs * RUN
    packed, scale, zero = [
        x.reshape(ROWS // 8, x.shape[0] * 8 // ROWS // THREADS, THREADS, x.numel // x.shape[0])
        for x in loaded
    ]
    weights = dequantize_words(packed, scale, zero)
    pairs = weights.reshape(ROWS // 8, CONFIG.runs, CONFIG.warps, 8, 4, RUN // 2, 2)
    operand: tl.constexpr = tlx.layout(
        shape=((4, 8, CONFIG.warps), (2, ROWS // 8, TERMS // 8)),
        stride=((2, TERMS, ROWS * TERMS), (1, 8 * TERMS, 8)),
    )
    matrices = pairs.permute(2, 0, 3, 1, 5, 4, 6).reshape(CONFIG.warps, ROWS, TERMS)
    return tlx.require_layout(matrices, operand)


@triton.jit
def _right_operand(values: tl.tensor, inside: tl.tensor, CONFIG: Config) -> tl.tensor:
    """The same for the tokens' runs that start at `values`. A pair holds terms i and i + 4."""
    TERMS: tl.constexpr = 4 * CONFIG.runs * RUN
    eights = [
        tl.load(values[:, None] + first + tl.arange(0, 8), inside[:, None], 0.0)
        for first in tl.static_range(0, RUN, 8)
    ]
    joined = tl.join(tl.join(eights[0], eights[2]), tl.join(eights[1], eights[3]))
    pairs = joined.reshape(CONFIG.runs, CONFIG.warps, TOKENS, 4, 2, 4, 4)
    operand: tl.constexpr = tlx.layout(
        shape=((4, TOKENS, CONFIG.warps), (2, TERMS // 8)),
        stride=((2 * TOKENS, 1, TERMS * TOKENS), (TOKENS, 8 * TOKENS)),
    )
    matrices = pairs.permute(1, 0, 6, 5, 3, 4, 2).reshape(CONFIG.warps, TERMS, TOKENS)
    return tlx.require_layout(matrices, operand)


@triton.jit
def _sum_over_warps(acc: tl.tensor) -> tl.tensor:
    """`tl.sum(acc, 0)`, with one barrier and no shuffle."""
    sums = tlx.local_alloc(acc.shape, tl.float32, 1)[0]
    tlx.local_store(sums, acc)
    total = tl.zeros((1, ROWS, TOKENS), tl.float32)
    for warp in tl.static_range(acc.shape[0]):
        total += tlx.local_load(tlx.local_slice(sums, (warp, 0, 0), total.shape))
    return total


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
    CONFIG: Config,
) -> None:
    """out = a @ dequantized(weight)ᵀ + bias, where K is so many `runs`."""
    STEP: tl.constexpr = CONFIG.warps * CONFIG.runs * 4
    tensors, sizes = (weight, scales, zeros), (N, runs, groups)
    token, run = _spread(TOKENS, CONFIG.runs, CONFIG)
    # Rows start at multiples of 16 bytes. Triton finds that out only of those at multiples of 32.
    values = a + tl.multiple_of(token.to(tl.int64) * a_stride, 8) + run * RUN
    acc = tl.zeros([CONFIG.warps, ROWS, TOKENS], tl.float32)
    coming = _load_step(tensors, sizes, 0, GROUP_RUNS, CONFIG)
    # The CTAs go along K together, and would all wait for each step's tokens. So each
    # of the first brings one step's into L2.
    ahead = tl.program_id(0) * STEP
    tlx.prefetch(values + ahead * RUN, mask=(run < runs - ahead) & (token < M))
    for first in tl.range(0, runs, STEP, num_stages=1):
        right = _right_operand(values + first * RUN, (run < runs - first) & (token < M), CONFIG)
        loaded, coming = coming, _load_step(tensors, sizes, first + STEP, GROUP_RUNS, CONFIG)
        acc = tl.dot(_left_operand(loaded, CONFIG), right, acc)
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[None, :, None]
    tokens = tl.arange(0, TOKENS)[None, None, :]
    total = _sum_over_warps(acc) * int4_gain(out.dtype.element_ty)
    if bias is not None:
        total += tl.load(bias + rows, rows < N)
    tl.store(out + tokens.to(tl.int64) * N + rows, total, (rows < N) & (tokens < M))
