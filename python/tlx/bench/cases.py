"""What a suite provides: cases, and for each the contenders and the result they must reach."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

Call = Callable[[], Any]  # Gives a tensor, or a sequence of them.


@dataclass(frozen=True)
class Problem:
    """A case's inputs, bound to its contenders."""

    contenders: Mapping[str, Callable[[], Call]]  # Each prepares, untimed, the call that is timed.
    reference: Callable[[], Sequence[torch.Tensor]]  # In fp32.
    sample: Callable[[torch.Tensor], torch.Tensor] = lambda result: result  # The part it covers.
    # Contenders that compute something else, and what they must give instead.
    exceptions: dict[str, Sequence[torch.Tensor]] | None = None
    tolerance: float | None = None  # Of the relative error, where the dtype does not decide it.
    # By its name, the arguments for the function of a user's file that can take part.
    arguments: Mapping[str, Sequence[torch.Tensor]] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    """One row of the table."""

    group: str  # Cases of a group and dtype share a geometric mean.
    shape: str
    dtype: torch.dtype
    build: Callable[[str], Problem]  # Takes the device.
    unit: str  # TFLOP/s or GB/s for device time, "us" for host time, "MiB" for memory.
    work: float = 0  # FLOPs or bytes.


def random(*shape: int, dtype: torch.dtype, device: str) -> torch.Tensor:
    """Normal inputs: the card draws less power on plainer ones, and runs faster."""
    return torch.randn(shape, dtype=dtype, device=device)


def relative_error(results: Sequence[torch.Tensor], references: Sequence[torch.Tensor]) -> float:
    """The largest ‖result - reference‖ / ‖reference‖; infinite if any is not a number."""
    errors = [
        float((result.detach().float() - reference).norm() / reference.norm())
        for result, reference in zip(results, references, strict=True)
    ]
    return math.inf if any(map(math.isnan, errors)) else max(errors)


def backward_of(
    forward: Callable[..., torch.Tensor], inputs: Sequence[torch.Tensor], grad: torch.Tensor
) -> Call:
    """A call that runs only the backward pass of `forward(*inputs)`."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    out = forward(*leaves)
    return lambda: torch.autograd.grad(out, leaves, grad, retain_graph=True)


def compiled(function: Callable[..., Any], mode: str | None = None) -> Callable[..., Any]:
    """`function` under `torch.compile`, specialized to the shapes of its first call."""
    import torch._functorch.config

    torch._functorch.config.donated_buffer = False  # Or a backward pass could not be repeated.
    torch._dynamo.config.recompile_limit = 1024  # Past the limit, it would be timed uncompiled.
    torch._dynamo.config.accumulated_recompile_limit = 1024
    return torch.compile(function, dynamic=False, mode=mode)
