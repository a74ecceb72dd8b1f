"""The activations that can take the softmax's place, with their derivatives."""

import triton
import triton.language as tl

from tlx.extra.inline_ptx_lib import tanh_approx_fp32 as tanh


@triton.jit
def _identity(x: tl.tensor) -> tl.tensor:
    return x


@triton.jit
def _identity_derivative(x: tl.tensor) -> tl.tensor:
    return tl.zeros_like(x) + 1


@triton.jit
def _relu(x: tl.tensor) -> tl.tensor:
    return tl.maximum(x, 0.0, tl.PropagateNan.ALL)


@triton.jit
def _relu_derivative(x: tl.tensor) -> tl.tensor:
    return tl.where(x > 0, 1.0, 0.0)


@triton.jit
def _sigmoid(x: tl.tensor) -> tl.tensor:
    """Not by `tanh`, whose error would swamp the small weights of very negative scores."""
    root = tl.rsqrt(1 + tl.exp(-x))
    return root * root


@triton.jit
def _sigmoid_derivative(x: tl.tensor) -> tl.tensor:
    gate = _sigmoid(x)
    return gate - gate * gate


@triton.jit
def _silu(x: tl.tensor) -> tl.tensor:
    half = 0.5 * x
    return half * tanh(half) + half


@triton.jit
def _silu_derivative(x: tl.tensor) -> tl.tensor:
    gate = 0.5 * tanh(0.5 * x) + 0.5
    return _silu(x) * (1 - gate) + gate


ACTIVATIONS = {
    "identity": (_identity, _identity_derivative),
    "relu": (_relu, _relu_derivative),
    "sigmoid": (_sigmoid, _sigmoid_derivative),
    "silu": (_silu, _silu_derivative),
}
