"""Rotary embeddings against a copy of the same tensor, which no kernel can much outrun."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import torch

from tlx import ops
from tlx.bench.cases import Case, Problem, backward_of, random

_TOKENS, _HIDDEN, _LENGTH = 16384, 4096, 4096


def problem(shape: Sequence[int], backward: bool, dtype: torch.dtype, device: str) -> Problem:
    """A projection's [batch, length, heads, head_dim] result, with fp32 angles."""
    x = random(*shape, dtype=dtype, device=device).transpose(1, 2)
    pairs = shape[3] // 2
    frequencies = 10000 ** (-torch.arange(pairs, device=device) / pairs)
    angles = torch.arange(shape[1], device=device)[:, None] * frequencies
    cos, sin = angles.cos(), angles.sin()

    def reference() -> list[torch.Tensor]:
        a, b = x[-1].float().chunk(2, -1)
        turn = -sin if backward else sin
        return [torch.cat([a * cos - b * turn, b * cos + a * turn], -1)]

    rotate = functools.partial(ops.rope, cos=cos, sin=sin)
    return Problem(
        {
            "tlx": lambda: backward_of(rotate, [x], x) if backward else lambda: rotate(x),
            "copy": lambda: x.clone,
        },
        reference,
        lambda result: result[-1],
        exceptions={"copy": [x[-1].float()]},
    )


def cases(dtype: torch.dtype) -> Iterator[Case]:
    """Both passes. The bytes counted are the tensor's, read and written; not the angles'."""
    for backward, head_dim in itertools.product((False, True), (64, 128)):
        shape = _TOKENS // _LENGTH, _LENGTH, _HIDDEN // head_dim, head_dim
        group, name = f"RoPE {'backward' if backward else 'forward'}", f"head dim {head_dim}"
        build = functools.partial(problem, shape, backward, dtype)
        yield Case(group, name, dtype, build, "GB/s", 2 * math.prod(shape) * dtype.itemsize)
