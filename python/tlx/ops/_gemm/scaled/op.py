"""`tlx.ops.scaled_matmul`: argument checks, and the `torch.library` op."""

from __future__ import annotations

from typing import Any

import torch

from tlx.ops._gemm.promotion import BLOCK
from tlx.ops._gemm.scaled import blackwell, hopper, microscaled
from tlx.ops._runtime import checks, transforms
from tlx.ops._runtime.launch import Launcher
from tlx.ops._runtime.plan import without_padding
from tlx.ops._runtime.replay import replayed

_OP = "scaled_matmul"
FP8_TYPES = (torch.float8_e4m3fn, torch.float8_e5m2)
_OUT_TYPES = (*checks.HALF_TYPES, torch.float32)
launch_scaled_matmul = Launcher(
    _OP, wgmma=hopper.plan_scaled_matmul, tcgen05=blackwell.plan_scaled_matmul
)


def count_blocks(extent: int) -> int:
    """How many block scales cover it."""
    return -(-extent // BLOCK)


def check_operands(op: str, a: Any, b: Any, scale_a: Any, scale_b: Any, out_dtype: Any) -> None:
    """Require the types and devices of an FP8 product."""
    checks.check_tensors(op, FP8_TYPES, a=a)
    checks.check_companions(op, FP8_TYPES, a.device, b=b)
    checks.check_companions(op, [torch.float32], a.device, scale_a=scale_a, scale_b=scale_b)
    if out_dtype not in _OUT_TYPES:
        supported = " or ".join(map(str, _OUT_TYPES))
        raise TypeError(f"tlx.ops.{op}: out_dtype is {out_dtype}; use {supported}")


def _is_single(scale: Any) -> bool:
    return all(size == 1 for size in scale.shape)


def _has_block_scales(a: Any, b: Any, scale_a: Any, scale_b: Any) -> bool:
    """Whether the scales are per block, rather than per row and column or per tensor."""
    (m, k), n = a.shape, b.shape[1]
    if (_is_single(scale_a) or scale_a.shape == (m, 1)) and (
        _is_single(scale_b) or scale_b.shape == (1, n)
    ):
        return False
    depth, width = count_blocks(k), count_blocks(n)
    if scale_a.shape == (m, depth) and scale_b.shape == (depth, width):
        return True
    raise ValueError(
        f"tlx.ops.{_OP}: scale_a is {list(scale_a.shape)} and scale_b is {list(scale_b.shape)}; "
        f"use [{m}, 1] and [1, {n}] for row-wise scales, [{m}, {depth}] and [{depth}, {width}] "
        "for block scales, or one element for a whole matrix"
    )


def _run(a: torch.Tensor, b: torch.Tensor, *others: Any) -> torch.Tensor:
    scale_a, scale_b, bias, a_dtype, b_dtype, out_dtype, use_fast_accum = others
    shape = a.shape[0], b.shape[1]
    if not a.numel() or not b.numel():
        zeros = a.new_zeros(shape, dtype=out_dtype)
        return zeros if bias is None else zeros.add_(bias)
    a, b = a.view(a_dtype), b.view(b_dtype)
    settings = out_dtype, _has_block_scales(a, b, scale_a, scale_b), use_fast_accum
    out = launch_scaled_matmul(a, b, scale_a, scale_b, bias, *settings)
    return without_padding(out, shape[1])


def _empty_result(a: torch.Tensor, b: torch.Tensor, *others: Any) -> torch.Tensor:
    *_, out_dtype, _ = others
    return a.new_empty((a.shape[0], b.shape[1]), dtype=out_dtype)


# The matrices may also pass as bytes, because `torch.library.opcheck` cannot compare FP8 tensors.
_scaled_matmul = transforms.define_op(
    f"{_OP}(Tensor a, Tensor b, Tensor scale_a, Tensor scale_b, Tensor? bias, ScalarType a_dtype, "
    "ScalarType b_dtype, ScalarType out_dtype, bool use_fast_accum) -> Tensor",
    _run,
    _empty_result,
)


@replayed
def scaled_matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    scale_a: torch.Tensor,
    scale_b: torch.Tensor,
    *,
    bias: torch.Tensor | None = None,
    out_dtype: torch.dtype = torch.bfloat16,
    use_fast_accum: bool = False,
) -> torch.Tensor:
    """(a · scale_a) @ (b · scale_b) + bias for FP8 matrices, as `torch._scaled_mm` computes it.

    It has no gradient: FP8 training quantizes afresh for each of its three products.

    Args:
        a, b: [M, K] and [K, N], each e4m3fn or e5m2. The tensor cores need K contiguous, so `b`
            should be a transposed view; a matrix that lies otherwise is copied first.
        scale_a, scale_b: fp32. Row-wise, [M, 1] and [1, N], where either may be a single element;
            or by blocks of 1 x 128 and 128 x 128, [M, ⌈K/128⌉] and [⌈K/128⌉, ⌈N/128⌉].
            With tensor memory they may be `float8_e8m0fnu`, one for every 32 terms: [M, K/32] and
            [K/32, N]. Both matrices may then be `float4_e2m1fn_x2`, [M, K/2] and [K/2, N].
        bias: [N], in `out_dtype`.
        out_dtype: bf16, fp16 or fp32.
        use_fast_accum: Leave the whole sum to the tensor cores, which keep fewer bits than fp32.
            Without effect under block scales.
    """
    if getattr(scale_a, "dtype", None) == torch.float8_e8m0fnu:
        return microscaled.matmul(a, b, scale_a, scale_b, bias, out_dtype)
    check_operands(_OP, a, b, scale_a, scale_b, out_dtype)
    checks.check_matrices(_OP, a, b)
    _has_block_scales(a, b, scale_a, scale_b)
    checks.check_bias(_OP, bias, b.shape[1], out_dtype, a.device)
    transforms.refuse_gradients(_OP, a=a, b=b, scale_a=scale_a, scale_b=scale_b, bias=bias)
    tensors = a, b, scale_a, scale_b, bias
    return _scaled_matmul(*tensors, a.dtype, b.dtype, out_dtype, bool(use_fast_accum))
