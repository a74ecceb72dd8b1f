"""`tlx.ops.attention`: argument checks, the choice of tiles, and the launch."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
import triton

from tlx.ops import _launch
from tlx.ops._attention_forward import ROWS, attention_forward

_L2_BUDGET = 32 << 20  # Bytes of K and V that stay in a 50 MB L2 beside Q and the output.


@dataclass(frozen=True)
class Config:
    """The forward kernel's compile-time choices."""

    consumers: int
    block_n: int
    stages: int
    registers: int
    q_in_registers: bool


def choose_config(head_dim: int, q_len: int, is_causal: bool) -> Config:
    """The tiles for a problem."""
    return Config(2, 128, 2, 232, False)


def forward_launch(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    out: torch.Tensor,
    is_causal: bool,
    scale: float,
    config: Config | None = None,
) -> _launch.Launch:
    """The launch that fills `out`, for checked, non-empty tensors that TMA can address."""
    batch, heads, q_len, head_dim = q.shape
    kv_heads, kv_len = k.shape[1:3]
    config = config or choose_config(head_dim, q_len, is_causal)
    tiles = batch * heads * triton.cdiv(q_len, config.consumers * ROWS.value)
    group = heads // kv_heads
    section = min(max(1, _L2_BUDGET // (4 * kv_len * head_dim)) * group, batch * heads)
    return _launch.Launch(
        attention_forward,
        (min(tiles, _launch.multiprocessors(q.device)),),
        (
            _launch.tiles(q, ROWS.value, head_dim),
            _launch.tiles(k, config.block_n, head_dim),
            _launch.tiles(v, config.block_n, head_dim),
            _launch.tiles(out, ROWS.value, head_dim),
            scale * math.log2(math.e),
            *(batch * heads, heads, group, q_len, kv_len, section),
        ),
        {
            "CAUSAL": is_causal,
            "CONSUMERS": config.consumers,
            "STAGES": config.stages,
            "REGISTERS": config.registers,
            "Q_IN_REGISTERS": config.q_in_registers,
        },
    )


def _check_shapes(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> None:
    found = f"tlx.ops.attention: q, k, v are {list(q.shape)}, {list(k.shape)}, {list(v.shape)}"
    if q.dim() != 4 or k.dim() != 4 or k.shape != v.shape:
        raise ValueError(f"{found}; each must be [batch, heads, length, head_dim], k and v alike")
    if q.shape[0] != k.shape[0] or q.shape[3] != k.shape[3]:
        raise ValueError(f"{found}; batch and head_dim must agree")
    if q.shape[3] not in (64, 128):
        raise ValueError(f"{found}; head_dim must be 64 or 128")
    if q.shape[1] != k.shape[1] and (not k.shape[1] or q.shape[1] % k.shape[1]):
        raise ValueError(f"{found}; q's heads must be a multiple of k's")


def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    is_causal: bool = False,
    scale: float | None = None,
) -> torch.Tensor:
    """softmax(q kᵀ · scale) v, as `torch.nn.functional.scaled_dot_product_attention` computes it.

    Args:
        q: [batch, heads, q_len, head_dim], fp16 or bf16, with head_dim 64 or 128.
        k, v: [batch, kv_heads, kv_len, head_dim]; `heads` is a multiple of `kv_heads`.
        is_causal: Query i sees keys 0 to i.
        scale: Defaults to 1 / sqrt(head_dim).
    """
    _launch.check_tensors("attention", _launch.HALF_TYPES, q=q, k=k, v=v)
    _check_shapes(q, k, v)
    if not q.numel() or not k.numel():
        return torch.zeros_like(q)
    scale = q.shape[3] ** -0.5 if scale is None else float(scale)
    if scale <= 0:  # The kernel takes each row's largest score before scaling.
        q, scale = (-q, -scale) if scale else (torch.zeros_like(q), 1.0)
    q, k, v = map(_launch.for_tma, (q, k, v))
    out = torch.empty_like(q)
    forward_launch(q, k, v, out, bool(is_causal), scale).run(q.device)
    return out
