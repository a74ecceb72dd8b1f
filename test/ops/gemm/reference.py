"""Inputs and references for `matmul`."""

import functools

import tlx
import torch
import torch.nn.functional as F

from ops.checks import assert_as_accurate, random, with_gradients

ACTIVATIONS = {
    None: lambda x: x,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
}


def check(inputs, activation=None):
    def theirs(a, b, bias=0):
        return ACTIVATIONS[activation](a @ b + bias)

    shape = (inputs[0].to("meta") @ inputs[1].to("meta")).shape
    grad = random(1, *shape, dtype=inputs[0].dtype, device=inputs[0].device)[0]
    assert_as_accurate(
        with_gradients(functools.partial(tlx.ops.matmul, activation=activation), inputs, grad),
        with_gradients(theirs, inputs, grad),
        with_gradients(theirs, inputs, grad, torch.float64),
    )


def matrix(device, rows, columns, transposed=False, dtype=torch.float16):
    stored = random(
        *((columns, rows) if transposed else (rows, columns)), dtype=dtype, device=device
    )
    return stored.T if transposed else stored
