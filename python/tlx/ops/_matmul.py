"""`tlx.ops.matmul`: argument checks, the choice of tiles, and the launch."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import triton

from tlx.ops import _launch
from tlx.ops._matmul_kernel import CONSUMERS, matmul_kernel

_BLOCK_K = 64  # One row of the widest swizzle.


@dataclass(frozen=True)
class Config:
    """The kernel's compile-time choices."""

    block_m: int
    block_n: int
    stages: int
    store_n: int  # Columns of the staging buffer.
    cluster: int
    group: int


def choose_config(m: int, n: int, multiprocessors: int) -> Config:
    """The tiles for a problem."""
    return Config(128, 256, 4, 128, 2, 8)


def _operand(matrix: torch.Tensor) -> tuple[torch.Tensor, bool]:
    """`matrix` or its transpose, whichever TMA can address, and whether it is the transpose."""
    if not _launch.suits_tma(matrix) and _launch.suits_tma(matrix.T):
        return matrix.T, True
    return _launch.for_tma(matrix), False


def matmul_launch(
    a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, config: Config | None = None
) -> _launch.Launch:
    """The launch that fills `out`, for checked, non-empty matrices."""
    (m, k), n = a.shape, b.shape[1]
    multiprocessors = _launch.multiprocessors(a.device)
    config = config or choose_config(m, n, multiprocessors)
    (a, a_transposed), (b, b_transposed) = _operand(a), _operand(b)
    a_tile = (_BLOCK_K, config.block_m) if a_transposed else (config.block_m, _BLOCK_K)
    b_tile = (config.block_n, _BLOCK_K) if b_transposed else (_BLOCK_K, config.block_n)
    tiles = triton.cdiv(m, config.block_m * config.cluster) * triton.cdiv(n, config.block_n)
    return _launch.Launch(
        matmul_kernel,
        (min(tiles, multiprocessors // config.cluster) * config.cluster,),
        (
            _launch.tiles(a, *a_tile),
            _launch.tiles(b, b_tile[0] // config.cluster, b_tile[1]),
            _launch.tiles(out, config.block_m // CONSUMERS.value, config.store_n),
            *(m, n, k),
        ),
        {
            "BLOCK_M": config.block_m,
            "BLOCK_N": config.block_n,
            "BLOCK_K": _BLOCK_K,
            "A_TRANSPOSED": a_transposed,
            "B_TRANSPOSED": b_transposed,
            "STAGES": config.stages,
            "CLUSTER": config.cluster,
            "GROUP": config.group,
            "ctas_per_cga": (config.cluster, 1, 1) if config.cluster > 1 else None,
        },
    )


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """`a @ b` for fp16 or bf16 matrices [M, K] and [K, N], accumulated in fp32.

    Either may be a transposed view. One whose rows are not 16-byte aligned is copied first.
    """
    _launch.check_tensors("matmul", _launch.HALF_TYPES, a=a, b=b)
    if a.dim() != 2 or b.dim() != 2 or a.shape[1] != b.shape[0]:
        raise ValueError(
            f"tlx.ops.matmul: a is {list(a.shape)} and b is {list(b.shape)}; "
            "they must be [M, K] and [K, N]"
        )
    shape = a.shape[0], b.shape[1]
    if not a.numel() or not b.numel():
        return a.new_zeros(shape)
    out = _launch.empty_for_tma(shape, a)
    matmul_launch(a, b, out).run(a.device)
    return out.contiguous()
