"""Each operator on a small problem, beside the same function in PyTorch's own operators."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from tlx import ops

from ops.attention import reference as attention
from ops.checks import random
from ops.dedup import reference as dedup
from ops.gemm import grouped_reference as grouped_matmul
from ops.gemm import quantized_reference as quantized_matmul
from ops.gemm import scaled_reference as scaled_matmul
from ops.rope import reference as rope


class Case(NamedTuple):
    ours: Callable  # Of `inputs`, and then `others`.
    theirs: Callable  # Of `inputs`, in any floating type.
    inputs: list  # What gets gradients.
    others: list


def _halves(device, *shapes):
    return [random(*shape, dtype=torch.float16, device=device) for shape in shapes]


def _attention(device):
    return Case(
        lambda *qkv: ops.attention(*qkv, is_causal=True),
        lambda *qkv: attention.reference(*qkv, is_causal=True),
        _halves(device, (1, 2, 12, 64), (1, 1, 12, 64), (1, 1, 12, 64)),
        [],
    )


def _attention_varlen(device):
    def theirs(*qkv):
        parts = zip(*(t.transpose(0, 1)[None].split([5, 7], 2) for t in qkv), strict=True)
        return torch.cat([attention.reference(*part) for part in parts], 2)[0].transpose(0, 1)

    offsets = torch.tensor([0, 5, 12], dtype=torch.int32, device=device)
    return Case(ops.attention_varlen, theirs, _halves(device, *[(12, 2, 64)] * 3), [offsets] * 2)


def _matmul(activation, function):
    return lambda device: Case(
        lambda *operands: ops.matmul(*operands, activation=activation),
        lambda a, b, bias: function(a @ b + bias),
        [t / 2 for t in _halves(device, (8, 16), (16, 13), (13,))],
        [],
    )


def _swiglu(device):
    return Case(
        ops.swiglu,
        lambda x, gate, up, down: F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down),
        [t / 2 for t in _halves(device, (2, 4, 16), (13, 16), (13, 16), (8, 13))],
        [],
    )


def _rope(device):
    angles = rope.tables(8, 8, device)
    positions = torch.arange(8, device=device).flip(0)
    return Case(
        ops.rope,
        lambda x: rope.reference(x, *angles, positions),
        _halves(device, (2, 2, 8, 16)),
        [*angles, positions],
    )


def _dedup(device):
    tensors, offsets = dedup.inputs([(3, 9), (2, 4)], 2, 32, torch.float16, device)
    on_host = [each.cpu() for each in offsets]
    return Case(ops.dedup_cross_attention, lambda *t: dedup.oracle(*t, *on_host), tensors, offsets)


def _quantized(device):
    weights, exact = quantized_matmul.quantized(13, 64, 4, 2, torch.float16, device, True)
    return Case(
        lambda a, bias, *weights: ops.quantized_matmul(a, *weights, bias=bias),
        lambda a, bias: F.linear(a, exact.to(a.dtype), bias),
        _halves(device, (8, 64), (13,)),
        list(weights),
    )


def _grouped(device):
    a, b, offs = grouped_matmul.operands("rows", [3, 3, 7], 8, 16, 13, torch.float16, device)
    return Case(ops.grouped_matmul, lambda *t: grouped_matmul.reference(*t, offs), [a, b], [offs])


def _scaled(device):
    a, b, *scales = scaled_matmul.inputs(8, 13, 32, "row", device)
    return Case(
        lambda *t: ops.scaled_matmul(*t[3:], *t[:2], bias=t[2], out_dtype=torch.float16),
        lambda *t: (a.float() * t[0]) @ (b.float() * t[1]) + t[2],
        [*scales, *_halves(device, (13,))],
        [a, b],
    )


CASES = {
    "attention": _attention,
    "attention_varlen": _attention_varlen,
    "matmul": _matmul(None, lambda x: x),
    "matmul-relu": _matmul("relu", F.relu),
    "matmul-gelu": _matmul("gelu", F.gelu),
    "matmul-gelu_tanh": _matmul("gelu_tanh", lambda x: F.gelu(x, approximate="tanh")),
    "matmul-silu": _matmul("silu", F.silu),
    "swiglu": _swiglu,
    "rope": _rope,
    "dedup_cross_attention": _dedup,
    "grouped_matmul": _grouped,
    "quantized_matmul": _quantized,
    "scaled_matmul": _scaled,
}
OPERATORS = [name for name in CASES if "-" not in name]
