"""The activations of `matmul`. They take few instructions, as the tensor cores idle meanwhile."""

import functools

import torch
import triton
import triton.language as tl

from tlx.ops._runtime.tiles import LOG2_E

# log2 of the normal distribution's tail beyond 0 to 8, from the highest power down. The fit is
# minimax: the tail is within 1e-5 of itself up to 4, and GELU within 5e-7 everywhere.
_TAIL = tl.constexpr(
    (
        *(-1.65327182e-06, 5.8332195e-05, -0.00090828678, 0.00843564753),
        *(-0.0538443595, -0.458548914, -1.15122895, -0.999996198),
    )
)
_TAIL_END = tl.constexpr(8.0)
# (1 + tanh(y)) / 2 is sigmoid(2y), and GELU's y is sqrt(2 / pi) (x + 0.044715 x^3).
_LINEAR = tl.constexpr(-1.5957691216057308 * LOG2_E.value)
_CUBIC = tl.constexpr(0.044715 * _LINEAR.value)


@triton.jit
def _gated(x: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """x / (1 + 2^exponent). A root is one instruction, where a division guards its range."""
    root = tl.rsqrt(1 + tl.exp2(exponent))
    return x * root * root


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    """Of fp32 values."""
    return _gated(1.0, x * -LOG2_E)


@triton.jit
def _relu(x: tl.tensor) -> tl.tensor:
    return tl.maximum(x, 0.0, tl.PropagateNan.ALL)


@triton.jit
def activate(x: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    """The activation that `tlx.ops.matmul` calls `ACTIVATION`, or none, of fp32 values."""
    if ACTIVATION == "relu":
        x = _relu(x)
    elif ACTIVATION == "gelu":
        size = tl.minimum(tl.abs(x), _TAIL_END)
        tail = size * _TAIL[0] + _TAIL[1]
        for power in tl.static_range(2, 8):
            tail = tail * size + _TAIL[power]
        x = _relu(x) - size * tl.exp2(tail)
    elif ACTIVATION == "gelu_tanh":
        x = _gated(x, x * (_LINEAR + _CUBIC * (x * x)))
    elif ACTIVATION == "silu":
        x = _gated(x, x * -LOG2_E)
    return x


def _silu_backward(grad: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    if not torch.is_grad_enabled():  # PyTorch's kernel has no gradient of its own.
        return torch.ops.aten.silu_backward(grad, x)
    gate = x.float().sigmoid()
    return (grad * gate * (1 + x * (1 - gate))).to(grad.dtype)


# The gradient of each activation's input, from that of its output and the input itself.
ACTIVATION_GRADIENTS = {
    "relu": lambda grad, x: torch.ops.aten.threshold_backward(grad, x, 0),
    "gelu": torch.ops.aten.gelu_backward,
    "gelu_tanh": functools.partial(torch.ops.aten.gelu_backward, approximate="tanh"),
    "silu": _silu_backward,
}
