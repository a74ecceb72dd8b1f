"""The activations that can take the softmax's place, with their derivatives.

Each gives `factor` times its value at `scores * gain`, and 0 for a hidden score, which is -inf.
"""

import triton
import triton.language as tl

from tlx.extra.inline_ptx_lib import tanh_approx_fp32 as tanh
from tlx.ops._runtime.tiles import LOG2_E

_HIDDEN = tl.constexpr(float("-inf"))
_SATURATED = tl.constexpr(-64.0)  # Its tanh is exactly -1.


@triton.jit
def _identity(scores: tl.tensor, gain: tl.tensor, factor: tl.tensor) -> tl.tensor:
    return tl.where(scores == _HIDDEN, 0.0, scores * (gain * factor))


@triton.jit
def _identity_derivative(scores: tl.tensor, gain: tl.tensor, factor: tl.tensor) -> tl.tensor:
    return tl.where(scores == _HIDDEN, 0.0, factor)


@triton.jit
def _relu(scores: tl.tensor, gain: tl.tensor, factor: tl.tensor) -> tl.tensor:
    return tl.maximum(scores, 0.0, tl.PropagateNan.ALL) * (gain * factor)


@triton.jit
def _relu_derivative(scores: tl.tensor, gain: tl.tensor, factor: tl.tensor) -> tl.tensor:
    return tl.where(scores > 0, factor, 0.0)


@triton.jit
def _sigmoid(scores: tl.tensor, gain: tl.tensor, factor: tl.tensor) -> tl.tensor:
    """Not by `tanh`, whose error would swamp the small weights of very negative scores."""
    root = tl.rsqrt(1 + tl.exp2(scores * (gain * -LOG2_E)))
    return root * root * factor


@triton.jit
def _sigmoid_derivative(scores: tl.tensor, gain: tl.tensor, factor: tl.tensor) -> tl.tensor:
    return _sigmoid(scores, gain, factor) * (1 - _sigmoid(scores, gain, 1.0))


@triton.jit
def _half(scores: tl.tensor, gain: tl.tensor) -> tl.tensor:
    return tl.maximum(scores * (0.5 * gain), _SATURATED, tl.PropagateNan.ALL)


@triton.jit
def _silu(scores: tl.tensor, gain: tl.tensor, factor: tl.tensor) -> tl.tensor:
    half = _half(scores, gain)
    return half * factor * tanh(half) + half * factor


@triton.jit
def _silu_derivative(scores: tl.tensor, gain: tl.tensor, factor: tl.tensor) -> tl.tensor:
    slope = tanh(_half(scores, gain))
    gate = slope * (0.5 * factor) + 0.5 * factor
    return _silu(scores, gain, factor) * (0.5 - 0.5 * slope) + gate


ACTIVATIONS = {
    "identity": (_identity, _identity_derivative),
    "relu": (_relu, _relu_derivative),
    "sigmoid": (_sigmoid, _sigmoid_derivative),
    "silu": (_silu, _silu_derivative),
}
