"""The memory that attention takes beyond its results."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import torch
from torch.nn.functional import scaled_dot_product_attention

from tlx.bench.cases import Call, Case, Problem, random
from tlx.bench.suites import attention

_HEADS, _HEAD_DIM = 2, 128
_CHECKED_ROWS = 256  # Under a causal mask, the first rows need only as many keys.


def problem(length: int, backward: bool, dtype: torch.dtype, device: str) -> Problem:
    """Causal attention, forward alone or through both passes, checked on its first rows."""
    shape = 1, _HEADS, length, _HEAD_DIM
    *inputs, grad = (random(*shape, dtype=dtype, device=device) for _ in range(4))
    grad[:, :, _CHECKED_ROWS:] = 0  # Then the first keys' gradients come from the first rows too.

    def first_rows(tensor: torch.Tensor) -> torch.Tensor:
        return tensor[:, :, :_CHECKED_ROWS]

    def run(
        attend: attention.Attend, tensors: Sequence[torch.Tensor], grad: torch.Tensor
    ) -> Sequence[torch.Tensor]:
        leaves = [tensor.detach().requires_grad_(backward) for tensor in tensors]
        out = attend(*leaves)
        return [out.detach(), *(torch.autograd.grad(out, leaves, grad) if backward else ())]

    def prepare(name: str) -> Call:
        attend = attention.implementations(attention.Workload(*shape, causal=True), device)[name]()
        return functools.partial(run, attend, inputs, grad)

    exact = functools.partial(scaled_dot_product_attention, is_causal=True)
    return Problem(
        {name: functools.partial(prepare, name) for name in ("tlx", "cudnn", "flash")},
        lambda: run(exact, [first_rows(t).float() for t in inputs], first_rows(grad).float()),
        first_rows,
    )


def cases(dtype: torch.dtype) -> Iterator[Case]:
    """Memory that is linear in length grows 128 times from the first length to the second."""
    for backward in (False, True):
        for length in (1, 128):
            name = f"{'both passes' if backward else 'forward'}, {length}k"
            build = functools.partial(problem, length << 10, backward, dtype)
            yield Case("Attention's extra memory", name, dtype, build, "MiB")
