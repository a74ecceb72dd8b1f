"""Peers in stock Triton, with TMA and autotuning, for the suites' shapes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from triton.tools.tensor_descriptor import TensorDescriptor


def describe(tensor: torch.Tensor) -> TensorDescriptor:
    """A descriptor of a contiguous tensor's rows, whose block a config sets."""
    return TensorDescriptor.from_tensor(tensor.view(-1, tensor.shape[-1]), [16, 16])


def set_blocks(**blocks: tuple[str, str]) -> Callable[[dict[str, Any]], None]:
    """A config's hook that gives each named descriptor the block that two arguments name."""

    def hook(args: dict[str, Any]) -> None:
        for name, extents in blocks.items():
            args[name].block_shape = [args[extent] for extent in extents]

    return hook
