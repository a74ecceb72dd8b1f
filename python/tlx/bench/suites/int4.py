"""Linear layers with int4 weights, in groups of 128 that each have a scale and a zero."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

import torch

from tlx import ops
from tlx.bench.cases import Call, Case, Problem, random
from tlx.bench.suites.gemm import some_rows

_TOKENS = (1, 16, 128, 512, 2048)
_LAYERS = ((4096, 4096), (14336, 4096), (4096, 14336))  # Outputs and inputs.
_GROUP = 128
_INNER_K_TILES = 8  # Of PyTorch's packing.
_MIDPOINT = 8  # What PyTorch subtracts from a weight, before it scales it and adds an offset.


def problem(m: int, n: int, k: int, dtype: torch.dtype, device: str) -> Problem:
    """[m, k] tokens through a layer of n outputs. cuBLAS gets the dequantized weight."""
    a = random(m, k, dtype=dtype, device=device)
    values = torch.randint(16, (n, k), dtype=torch.uint8, device=device)
    zeros = torch.randint(6, 10, (n, k // _GROUP), dtype=torch.uint8, device=device)
    scales = (torch.rand(zeros.shape, device=device) / 64 + 1 / 64).to(dtype)
    exact = ((values.view(n, -1, _GROUP).float() - zeros[..., None]) * scales[..., None]).flatten(1)
    packed, dense = values[:, ::2] | values[:, 1::2] << 4, exact.to(dtype)

    def pytorch() -> Call:
        swapped = values[:, ::2] << 4 | values[:, 1::2]
        weight = torch._convert_weight_to_int4pack(swapped, _INNER_K_TILES)
        offsets = (_MIDPOINT - zeros.to(dtype)) * scales
        table = torch.stack([scales.T, offsets.T], -1).contiguous()
        return lambda: torch._weight_int4pack_mm(a, weight, _GROUP, table)

    contenders = {
        "tlx": lambda: lambda: ops.quantized_matmul(a, packed, scales, zeros),
        "cublas": lambda: lambda: torch.mm(a, dense.T),
    }
    if dtype == torch.bfloat16:  # It takes no other type.
        contenders["int4pack_mm"] = pytorch
    return Problem(contenders, lambda: [some_rows(a).float() @ exact.T], some_rows)


def cases(dtype: torch.dtype) -> Iterator[Case]:
    """From decoding to prefill, through the layers of a model of 8 billion parameters."""
    for m, (n, k) in itertools.product(_TOKENS, _LAYERS):
        build = functools.partial(problem, m, n, k, dtype)
        yield Case("int4 GEMM", f"{m}x{n}x{k}", dtype, build, "TFLOP/s", 2 * m * n * k)
