"""Functions for `backend="tlx"` to compile, and the check of what it made of them."""

import pytest
import tlx
import torch
from ops.checks import assert_as_accurate, random, with_gradients
from torch.nn import functional

sdpa = functional.scaled_dot_product_attention


def swept(*values):
    """Parameters for the simulator in `make test-all`."""
    return pytest.param(*values, marks=pytest.mark.sweep)


def decide(compiler, function, inputs, op, trains=True, **how):
    """Check `function` when compiled, and give the decisions on `op`."""
    compiled = compiler(function, **how)
    grad = torch.randn_like(function(*inputs))
    with tlx.pytorch.decisions() as found:
        ours = with_gradients(compiled, inputs, grad) if trains else [compiled(*inputs)]
    theirs = with_gradients(function, inputs, grad)
    exact = with_gradients(function, inputs, grad, torch.float32)
    assert_as_accurate(ours, theirs[: len(ours)], exact[: len(ours)])
    return [decision for decision in found if decision.op == op]


def qkv(device, queries=72, keys=72, heads=(2, 2), dim=64, dtype=torch.bfloat16):
    shapes = [(heads[0], queries), (heads[1], keys), (heads[1], keys)]
    return [random(2, *shape, dim, dtype=dtype, device=device) for shape in shapes]


def ahead(q, k):
    positions = [torch.arange(t.shape[2], device=t.device) for t in (q, k)]
    return positions[1] - positions[0][:, None]


def additive_mask(q, k, hidden):
    return q.new_full((q.shape[2], k.shape[2]), hidden).triu(1)


def additive(q, k, v):
    return sdpa(q, k, v, additive_mask(q, k, torch.finfo(q.dtype).min))


def repeated(q, k, v):
    return sdpa(q, k.repeat_interleave(2, 1), v.repeat_interleave(2, 1), is_causal=True)
