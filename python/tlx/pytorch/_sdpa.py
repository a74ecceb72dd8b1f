"""`tlx.ops.attention` as the flash kernel of eager `scaled_dot_product_attention`.

The kernels of ATen's flash ops are replaced, so everything above them stays PyTorch's: the choice
among its kernels, autograd, DTensor and context parallelism.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import attention as nn_attention
from torch.nn.attention import SDPBackend

from tlx.ops._attention import op as ops
from tlx.ops._attention.options import Options
from tlx.pytorch import _decisions
from tlx.sim.settings import is_simulating

aten = torch.ops.aten


def _settings(
    qkv: tuple[torch.Tensor, ...], trains: bool, dropout_p: float, is_causal: bool, scale: Any
) -> Options:
    """The settings of a call, or the `ValueError` or `TypeError` that says why we cannot run it."""
    q, k, v = qkv
    ops.check_supported(q, k, v, trains)
    if dropout_p:  # Its random state belongs to PyTorch's kernels.
        raise ValueError("it has dropout")
    scale = q.shape[3] ** -0.5 if scale is None else scale
    if not 0 < scale < float("inf"):
        raise ValueError("its scale is not positive")
    # Unlike `scaled_dot_product_attention`, the GPU's flash op aligns the mask to the last key.
    bottom_right = is_causal and q.shape[2] != k.shape[2]
    return Options(scale, right=0 if is_causal else None, bottom_right=bottom_right or None)


def _like(result: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """`result` with the strides that a compiled graph expects of these ops."""
    if result.stride() == like.stride():
        return result
    expected = torch.empty_like(like)
    sizes = zip(result.shape, result.stride(), expected.stride(), strict=True)
    return result if all(n == 1 or a == b for n, a, b in sizes) else expected.copy_(result)


def _forward(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    scale: float | None = None,
) -> Callable[[], Any]:
    settings = _settings((q, k, v), False, dropout_p, is_causal, scale).settings()
    if return_debug_mask:
        raise ValueError("it returns a debug mask")

    def run() -> Any:
        out, lse = torch.ops.tlx.attention.default(q, k, v, True, *settings)
        state = (q.new_empty(shape, dtype=torch.uint64) for shape in ((2,), ()))  # For dropout.
        return _like(out, q), lse, None, None, q.shape[2], k.shape[2], *state, q.new_empty(0)

    return run


def _backward(grad: torch.Tensor, *args: Any, scale: float | None = None) -> Callable[[], Any]:
    qkv, (out, lse, cu_seqlens_q), (dropout_p, is_causal) = args[:3], args[3:6], args[9:11]
    settings = _settings(qkv, True, dropout_p, is_causal, scale).settings()
    if cu_seqlens_q is not None:
        raise ValueError("it is of a packed batch")

    def run() -> Any:
        saved = *qkv, out, lse.contiguous()
        grads = torch.ops.tlx.attention_backward.default(*saved, grad, None, *settings)
        return tuple(map(_like, grads, qkv))

    return run


def _heads_inside(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.transpose(1, 2).contiguous().transpose(1, 2)


def _simulated_settings(
    qkv: tuple[torch.Tensor, ...], trains: bool, dropout_p: float, is_causal: bool, **named: Any
) -> tuple[Any, ...]:
    if named.get("attn_mask") is not None:  # A GPU's flash op has none.
        raise ValueError("it has a mask")
    options = _settings(qkv, trains, dropout_p, is_causal, named.get("scale"))
    return options._replace(bottom_right=None).settings()


def _simulated_forward(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **named: Any,
) -> Callable[[], Any]:
    settings = _simulated_settings((q, k, v), False, dropout_p, is_causal, **named)

    def run() -> Any:
        out, lse = torch.ops.tlx.attention.default(q, k, v, True, *settings)
        return _like(out, q), _heads_inside(lse)

    return run


def _simulated_backward(grad: torch.Tensor, *args: Any, **named: Any) -> Callable[[], Any]:
    *qkv, out, lse, dropout_p, is_causal = args
    settings = _simulated_settings(tuple(qkv), True, dropout_p, is_causal, **named)

    def run() -> Any:
        saved = *qkv, out, lse.contiguous()
        grads = torch.ops.tlx.attention_backward.default(*saved, grad, None, *settings)
        return tuple(map(_heads_inside, grads))

    return run


def _kernel(prepare: Any, original: Any, keys: Any, *args: Any, **named: Any) -> Any:
    """Ours if `prepare` accepts the call, and else the `original` kernel."""
    if original and args[0].is_cpu and not is_simulating():
        return original.call_boxed(keys, *args, **named)
    try:
        run, reason = prepare(*args, **named), "it is supported"
    except (TypeError, ValueError) as refusal:
        if original is None:
            raise
        run, reason = None, str(refusal)
    if _decisions.is_collecting():
        is_backward = prepare in (_backward, _simulated_backward)
        q, k = args[is_backward : is_backward + 2]
        problem = _decisions.attention_problem(q, k) + (", its gradients" if is_backward else "")
        _decisions.note(_decisions.Decision("attention", problem, "", run is not None, reason))
    return run() if run else original.call_boxed(keys, *args, **named)


_FLASH, _FOR_CPU = (
    "_scaled_dot_product_flash_attention",
    "_scaled_dot_product_flash_attention_for_cpu",
)
# Each op's name, the device, and what takes its place. PyTorch has no kernel for the last two,
# which are what its context parallelism calls.
_KERNELS = (
    (_FLASH, "CUDA", _forward),
    (f"{_FLASH}_backward", "CUDA", _backward),
    (_FOR_CPU, "CPU", _simulated_forward),
    (f"{_FOR_CPU}_backward", "CPU", _simulated_backward),
    (_FLASH, "CPU", _forward),
    (f"{_FLASH}_backward", "CPU", _backward),
)


def _priority_order() -> list[int]:
    if torch.cuda.is_available():  # PyTorch's first choice of a kernel may put cuDNN's first.
        torch._fused_sdp_choice(*[torch.empty(1, 1, 8, 8, dtype=torch.half, device="cuda")] * 3)
    return [int(backend) for backend in torch._C._get_sdp_priority_order()]


class _Activation:
    """Our kernels in the dispatcher, with the flash op first in SDPA's order, until `remove`."""

    def __init__(self) -> None:
        self._library = torch.library.Library("aten", "IMPL")
        for name, device, prepare in _KERNELS:
            has_one = torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", device)
            original = torch.library.get_kernel(f"aten::{name}", device) if has_one else None
            kernel = functools.partial(_kernel, prepare, original)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
                self._library.impl(name, kernel, device, with_keyset=True)
        self._order, flash = _priority_order(), int(SDPBackend.FLASH_ATTENTION)
        torch._C._set_sdp_priority_order([flash, *(each for each in self._order if each != flash)])

    def remove(self) -> None:
        self._library._destroy()
        torch._C._set_sdp_priority_order(self._order)


def activate_for_sdpa() -> None:
    """Make `torch.nn.functional.scaled_dot_product_attention` use `tlx.ops.attention`.

    This registers and activates the flash attention implementation "TLX".
    `torch.nn.attention.restore_flash_attention_impl()` undoes it.
    """
    nn_attention.register_flash_attention_impl("TLX", register_fn=_Activation)
    nn_attention.activate_flash_attention_impl("TLX")
