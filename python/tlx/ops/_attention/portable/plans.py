"""The plans of the portable kernels. Tensors are checked and not empty, and results are dense."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from tlx.ops._attention.options import Options
from tlx.ops._attention.portable.backward import STATS, portable_dk_dv, portable_dq
from tlx.ops._attention.portable.blocks import Rows
from tlx.ops._attention.portable.forward import portable_forward
from tlx.ops._runtime.plan import Plan, TensorSpec
from tlx.ops._runtime.static import static
from tlx.ops._runtime.tiles import LOG2_E


class Config(NamedTuple):
    """A kernel's compile-time choices."""

    tile: int  # The rows that a CTA keeps,
    step: int  # and those that it takes at a time.
    warps: int
    stages: int


# By the largest head dim that each serves. All fit sm120's 99 KB, and with one stage gfx942's 64.
_CONFIGS = {
    portable_forward: {
        64: Config(128, 64, 8, 3),
        128: Config(128, 32, 4, 3),
        256: Config(64, 32, 8, 2),
    },
    portable_dq: {64: Config(128, 32, 8, 3), 128: Config(64, 32, 4, 3), 256: Config(32, 32, 4, 2)},
    portable_dk_dv: {
        64: Config(128, 32, 8, 3),
        128: Config(64, 32, 8, 2),
        256: Config(32, 32, 8, 1),
    },
}
# Where those would spill, by the capability of a target's dots.
_BY_DOTS = {
    (portable_forward, 128): ("mma_sync", Config(128, 32, 8, 3)),
    (portable_forward, 256): ("tcgen05", Config(64, 16, 8, 3)),
}
# On mma.sync, a warp with more rows reads less shared memory for each product.
# These take all the registers, and so leave none for hooks.
_WITHOUT_HOOKS = {
    (portable_forward, 64): Config(128, 64, 4, 3),
    (portable_dq, 64): Config(128, 32, 4, 2),
    (portable_dk_dv, 64): Config(128, 16, 4, 3),
}
_PLAIN = {"scale", "left", "right", "bottom_right", "deterministic", "cu_seqlens_q", "cu_seqlens_k"}


def choose_config(plan: Plan, kernel: Any, dim: int, options: Options) -> Config:
    """`kernel`'s tiles for a problem."""
    most = min(most for most in _CONFIGS[kernel] if dim <= most)
    config = _CONFIGS[kernel][most]
    if (other := _BY_DOTS.get((kernel, most))) and plan.target.has(other[0]):
        config = other[1]
    is_plain = all(value is None or name in _PLAIN for name, value in options._asdict().items())
    if plan.target.has("mma_sync") and is_plain:
        config = _WITHOUT_HOOKS.get((kernel, most), config)
    if plan.target.has("amdgcn"):  # Its waves have more registers.
        config = config._replace(warps=4, stages=1)
    if options.attn_mask is not None or options.mods:  # Their loads take registers too.
        config = config._replace(step=32, stages=1)
    return config


def rows_of(tensor: TensorSpec) -> Rows:
    """A kernel's argument for a tensor that suits TMA."""
    return Rows._make((tensor, *tensor.strides[:3], static(int(tensor.shape[3]))))


def _launch(
    plan: Plan, kernel: Any, options: Options, tensors: list[TensorSpec], *others: Any
) -> None:
    """`tensors` start with q, k and v."""
    (q, k, v), of_keys = tensors[:3], kernel is portable_dk_dv
    config = choose_config(plan, kernel, max(q.shape[3], v.shape[3]), options)
    block_m, block_n = (config.step, config.tile) if of_keys else (config.tile, config.step)
    options = options.with_block_lists(plan, q, k, (block_m, block_n), of_keys)
    batch, heads, length, _ = (k if of_keys else q).shape
    sequences = 0 if options.cu_seqlens_q is None else options.cu_seqlens_q.shape[0] - 1
    tiles = length // config.tile + sequences if sequences else -(-length // config.tile)
    plan.launch(
        kernel,
        (batch * heads * tiles,),
        *map(rows_of, tensors),
        *(*others, options.cu_seqlens_q, options.cu_seqlens_k, sequences, heads, tiles),
        **options.keywords(q, k),
        scale=options.scale * LOG2_E.value,
        BLOCK_M=block_m,
        BLOCK_N=block_n,
        num_warps=config.warps,
        num_stages=config.stages,
    )


def is_needed(q: TensorSpec, v: TensorSpec, options: Options, head_dims: tuple[int, ...]) -> bool:
    """Whether a call is beyond a target's own forward kernel, which has `head_dims`."""
    lacked = options.cu_seqlens_q, options.activation, options.block_mask
    fits = q.shape[3] == v.shape[3] and q.shape[3] in head_dims
    return not fits or any(each is not None for each in lacked)


def plan_forward(
    plan: Plan, q: TensorSpec, k: TensorSpec, v: TensorSpec, out: TensorSpec, lse: Any, *rest: Any
) -> None:
    """Fills `out`, and `lse` unless it is None. `rest` are the `Options`."""
    _launch(plan, portable_forward, Options.unpack(rest), [*map(plan.for_tma, (q, k, v)), out], lse)


def plan_backward(plan: Plan, *arguments: Any) -> None:
    """Fills dq, dk and dv, always by sums of a fixed order."""
    q, k, v, out, out_grad = map(plan.for_tma, arguments[:5])
    lse, lse_grad, dq, dk, dv, _, *rest = arguments[5:]
    options, inputs = Options.unpack(rest), [q, k, v, out_grad]
    stats = plan.buffer((*q.shape[:2], STATS.value, q.shape[2]), torch.float32)
    sums = plan.contiguous(lse), plan.contiguous(lse_grad), stats
    _launch(plan, portable_dq, options._replace(attn_mask_grad=None), [*inputs, out, dq], *sums)
    _launch(plan, portable_dk_dv, options, [*inputs, dk, dv], stats)
