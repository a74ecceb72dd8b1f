"""`scaled_matmul` in MXFP8 and MXFP4: argument checks, and the `torch.library` op."""

from __future__ import annotations

import math
from typing import Any

import torch

from tlx.ops._gemm.scaled import blackwell
from tlx.ops._runtime import checks, transforms
from tlx.ops._runtime.launch import Launcher
from tlx.ops._runtime.plan import without_padding

_OP = "scaled_matmul"
_FP4 = torch.float4_e2m1fn_x2
_FORMATS = {torch.float8_e4m3fn: "e4m3", torch.float8_e5m2: "e5m2", _FP4: "e2m1"}
_TERMS, _BLOCK_BYTES = 32, 512  # That share a scale; of 128 rows' 4 scales.
launch_microscaled_matmul = Launcher(f"micro{_OP}", tcgen05=blackwell.plan_microscaled_matmul)


def _empty_result(a: torch.Tensor, b: torch.Tensor, *others: Any) -> torch.Tensor:
    return a.new_empty((a.shape[0], b.shape[1]), dtype=others[3])


def _run(a: torch.Tensor, b: torch.Tensor, *others: Any) -> torch.Tensor:
    if not a.numel() or not b.numel():
        zeros, bias = _empty_result(a, b, *others).zero_(), others[2]
        return zeros if bias is None else zeros.add_(bias)
    return without_padding(launch_microscaled_matmul(a, b, *others), b.shape[1])


# The matrices and scales pass as bytes.
_microscaled_matmul = transforms.define_op(
    f"micro{_OP}(Tensor a, Tensor b, Tensor scale_a, Tensor scale_b, Tensor? bias, "
    "ScalarType out_dtype, str a_format, str b_format) -> Tensor",
    _run,
    _empty_result,
)


def matmul(a: Any, b: Any, scale_a: Any, scale_b: Any, bias: Any, out_dtype: Any) -> torch.Tensor:
    """`scaled_matmul`, given scales of E8M0."""
    checks.check_tensors(_OP, _FORMATS, a=a)
    alike = [dtype for dtype in _FORMATS if (dtype == _FP4) == (a.dtype == _FP4)]
    checks.check_companions(_OP, alike, a.device, b=b)
    checks.check_companions(_OP, [torch.float8_e8m0fnu], a.device, scale_a=scale_a, scale_b=scale_b)
    if out_dtype not in (*checks.HALF_TYPES, torch.float32):
        raise TypeError(f"tlx.ops.{_OP}: out_dtype is {out_dtype}; use bf16, fp16 or fp32")
    checks.check_matrices(_OP, a, b)
    (m, k), n = a.shape, b.shape[1]
    count, rest = divmod(k * (2 if a.dtype == _FP4 else 1), _TERMS)
    if rest:
        raise checks.shape_error(
            _OP, f"with E8M0 scales, K must be a multiple of {_TERMS}", a=a, b=b
        )
    for name, scale, shape in (("scale_a", scale_a, (m, count)), ("scale_b", scale_b, (count, n))):
        rows = m if name == "scale_a" else n
        size = math.prod(blackwell.count_blocks(rows, count)) * _BLOCK_BYTES
        if scale.shape not in (shape, (size,)):
            raise ValueError(
                f"tlx.ops.{_OP}: {name} is {list(scale.shape)}; use {list(shape)}, or [{size}] in "
                "the tensor cores' order"
            )
    checks.check_bias(_OP, bias, n, out_dtype, a.device)
    transforms.refuse_gradients(_OP, a=a, b=b, scale_a=scale_a, scale_b=scale_b, bias=bias)
    tensors = (each.view(torch.uint8) for each in (a, b, scale_a, scale_b))
    return _microscaled_matmul(*tensors, bias, out_dtype, _FORMATS[a.dtype], _FORMATS[b.dtype])
