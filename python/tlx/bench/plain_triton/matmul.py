"""A persistent GEMM in stock Triton."""

import torch
import triton
import triton.language as tl

from tlx.bench.plain_triton import describe, set_blocks

_GROUP = tl.constexpr(8)  # Rows of tiles walked together, for L2.
_HOOK = set_blocks(a=("BLOCK_M", "BLOCK_K"), b=("BLOCK_K", "BLOCK_N"), c=("BLOCK_M", "STORE_N"))
_CONFIGS = [
    triton.Config(
        {"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": 64, "STORE_N": n // 2},
        num_warps=warps,
        num_stages=stages,
        pre_hook=_HOOK,
    )
    for m, n, warps, stages in [
        (128, 256, 8, 3),
        (128, 256, 8, 4),
        (256, 128, 8, 4),
        (128, 128, 4, 5),
    ]
]


@triton.jit
def _corner(
    tile: tl.tensor, M: tl.tensor, N: tl.tensor, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr
) -> tl.tuple:
    columns = tl.cdiv(N, BLOCK_N)
    m, n = tl.swizzle2d(tile // columns, tile % columns, tl.cdiv(M, BLOCK_M), columns, _GROUP)
    return m * BLOCK_M, n * BLOCK_N


@triton.autotune(_CONFIGS, key=["M", "N", "K"])
@triton.jit
def _matmul(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    c: tl.tensor_descriptor,
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    CTAS: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    STORE_N: tl.constexpr,
) -> None:
    tiles = tl.cdiv(M, BLOCK_M) * tl.cdiv(N, BLOCK_N)
    stored = tl.program_id(0)  # A counter of its own lets the pipeliner overlap the tiles.
    for tile in tl.range(tl.program_id(0), tiles, CTAS, flatten=True):
        row, column = _corner(tile, M, N, BLOCK_M, BLOCK_N)
        acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
        for step in range(tl.cdiv(K, BLOCK_K)):
            acc = tl.dot(a.load([row, step * BLOCK_K]), b.load([step * BLOCK_K, column]), acc)
        out_row, out_column = _corner(stored, M, N, BLOCK_M, BLOCK_N)
        stored += CTAS
        left, right = acc.reshape(BLOCK_M, 2, STORE_N).permute(0, 2, 1).split()
        c.store([out_row, out_column], left.to(c.dtype))
        c.store([out_row, out_column + STORE_N], right.to(c.dtype))


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """`a @ b` for contiguous matrices."""
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    ctas = torch.cuda.get_device_properties(a.device).multi_processor_count
    _matmul[(ctas,)](describe(a), describe(b), describe(c), m, n, k, ctas)
    return c
