"""Plans the launches of a product with quantized weights."""

import math
from typing import Any

import torch
import triton
import triton.language as tl

from tlx.ops._gemm import hopper_epilogue, split_k
from tlx.ops._gemm.epilogue import Fusion
from tlx.ops._gemm.hopper_epilogue import Strips
from tlx.ops._gemm.quantized import few_tokens, hopper
from tlx.ops._gemm.quantized.hopper_configs import Config, choose_config
from tlx.ops._gemm.quantized.weights import dequantize_kernel
from tlx.ops._gemm.scaled.hopper import plan_scaling
from tlx.ops._gemm.tile_scheduler import count_tiles, persistent_grid
from tlx.ops._runtime import checks
from tlx.ops._runtime.plan import Plan, TensorSpec
from tlx.ops._runtime.tiles import ROWS

PER_BYTE = {torch.int8: 1, torch.uint8: 2}
_ANY_RUNS = 2**30  # A single group's, so that its kernel serves every K.
_INT8_CHUNK = 64  # Longer ones take too many registers.
_WHOLE_STEPS = 32  # Up to so many tokens come a step at a time if the weights are int4.
_MAX_STAGES = 4
_RESERVED = 1024  # Bytes of shared memory that the GPU keeps for each CTA,
_BARRIERS = 512  # and that the barriers and the bias take.
# The consumers' registers, and the mean with the producer's, by the CTAs on a multiprocessor.
_REGISTERS = {1: {"REGISTERS": 232}, 2: {"REGISTERS": 200, "maxnreg": 128}}


def _within_groups(k: int, groups: int, longest: int) -> int:
    return longest if groups == 1 else math.gcd(k // groups, longest)


def _plan_few_tokens(plan: Plan, a: TensorSpec, weight: TensorSpec, *vectors: Any) -> TensorSpec:
    """`vectors` are the scales, zeros and bias."""
    (m, k), (n, groups), run = a.shape, vectors[0].shape, few_tokens.RUN.value
    out, a = plan.buffer((m, n), a.dtype), plan.for_tma(a)
    tiles = triton.cdiv(n, few_tokens.ROWS.value)
    config = few_tokens.choose_config(tiles, plan.sms)
    plan.launch(
        few_tokens.few_tokens_kernel,
        (tiles,),
        *(a, *map(plan.contiguous, (weight, *vectors)), out, a.strides[0], m, n, k // run, groups),
        GROUP_RUNS=k // groups // run if groups > 1 else _ANY_RUNS,
        CONFIG=few_tokens.Config._make(map(tl.constexpr, config)),
        num_warps=config.warps,
        maxnreg=config.registers,
    )
    return out


def _share_memory(
    plan: Plan, config: Config, fusion: Fusion, a_bytes: int, w_bytes: int, blocks: int
) -> tuple[Strips, int, int]:
    """The strips, and the stages for tokens and weights. A step has `blocks` of `a_bytes`."""
    room = (plan.target.shared_bytes + _RESERVED) // config.residents - _RESERVED - _BARRIERS
    width = math.gcd(config.block_m, 128 // fusion.output_bytes if config.splits == 1 else 16)
    across, strip = config.block_m // width, config.block_n * width * fusion.output_bytes
    if config.splits > 1:
        staged = 0
        room -= config.block_n * width * 4 * (sum(split_k.mail_slots(across, config.splits)) + 1)
    else:
        # The main loop needs two steps of weights, and two blocks or a step of tokens.
        spare = room - 2 * w_bytes - max(2, blocks) * a_bytes
        staged = max(1, min(across, 3 // config.residents, spare // strip))
        room -= staged * strip
    w_stages = min(_MAX_STAGES, max(2, room // (w_bytes + blocks * a_bytes)))
    a_stages = min((room - w_stages * w_bytes) // a_bytes, w_stages * blocks)
    return Strips(1, across, width, True, 0, staged, 0), a_stages, w_stages


def _launch(
    plan: Plan, config: Config, a: TensorSpec, weight: TensorSpec, table: Any, final: Fusion
) -> None:
    (m, k), (n, groups) = a.shape, table[0].shape
    longest = config.chunk if weight.dtype == torch.uint8 else _INT8_CHUNK
    chunk, chunks = _within_groups(k, groups, longest), hopper.CHUNKS.value
    step_groups = chunk * chunks // _within_groups(k, groups, chunk * chunks)
    steps, w_columns = triton.cdiv(k, chunk * chunks), chunk * chunks // PER_BYTE[weight.dtype]
    blocks = 1 if config.block_m <= _WHOLE_STEPS and weight.dtype == torch.uint8 else chunks
    a_block = config.block_m, chunk * chunks // blocks
    fusion, parts, run = final, None, None
    if config.parts > 1:
        run = triton.cdiv(steps, config.parts)
        fusion = split_k.plan_parts(plan, parts := triton.cdiv(steps, run), m, n)
    sizes = math.prod(a_block) * a.dtype.itemsize, config.block_n * (w_columns + 4 * step_groups)
    cut, a_stages, w_stages = _share_memory(plan, config, fusion, *sizes, blocks)
    tiles, splits = count_tiles(m, n, config.block_m, config.block_n) * (parts or 1), config.splits
    plan.launch(
        hopper.quantized_matmul_kernel,
        (tiles * splits,) if splits > 1 else persistent_grid(tiles, plan.sms * config.residents),
        (plan.for_tma(a).tiles(*a_block), plan.for_tma(weight).tiles(config.block_n, w_columns)),
        *map(plan.contiguous, table),
        fusion.by_pointers() if splits > 1 else hopper_epilogue.kernel_argument(fusion, cut),
        *(m, n, groups, triton.cdiv(k // groups, chunk), steps, parts, run),
        CUT=Strips._make(map(tl.constexpr, cut)),
        SPLITS=splits,
        A_STAGES=a_stages,
        W_STAGES=w_stages,
        STEP_GROUPS=step_groups,
        ctas_per_cga=(splits, 1, 1) if splits > 1 else None,
        launch_pdl=True,
        **_REGISTERS[config.residents],
    )
    if config.parts > 1:
        split_k.plan_sum(plan, fusion, final, n)


def plan_quantized_matmul(
    plan: Plan,
    a: TensorSpec,
    weight: TensorSpec,
    scales: TensorSpec,
    zeros: TensorSpec | None,
    bias: TensorSpec | None,
    config: Config | None = None,
) -> TensorSpec:
    """Gives the result, which may be padded. Nothing is empty."""
    (m, k), (n, groups) = a.shape, scales.shape
    checks.check_counts("quantized_matmul", rows=m, columns=n, terms=k, scales=n * groups)
    in_runs = weight.dtype == torch.uint8 and weight.aligned and k % few_tokens.RUN.value == 0
    if m <= few_tokens.TOKENS.value and in_runs and not config:
        return _plan_few_tokens(plan, a, weight, scales, zeros, bias)
    fusion = plan_scaling(plan, (m, n), a.dtype, [], bias)
    _launch(plan, config or choose_config(m, n, k, plan.sms), a, weight, (scales, zeros), fusion)
    return fusion.results[0]


def plan_dequantize(plan: Plan, out: TensorSpec, *weights: Any) -> None:
    """`weights` are the weight, scales and zeros."""
    (n, k), groups = out.shape, weights[1].shape[1]
    block_k = _within_groups(k, groups, 128)
    grid, inputs = (count_tiles(n, k, ROWS.value, block_k),), map(plan.contiguous, weights)
    plan.launch(dequantize_kernel, grid, *inputs, out, n, k, groups, BLOCK_K=block_k)
