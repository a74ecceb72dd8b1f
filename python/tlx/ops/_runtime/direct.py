"""Accesses to global memory that take the layout of the tensors around them.

Such loads are pure, so the kernel must not write what they read, and they may pass its wait for the
launch before it. A kernel that loads that launch's results so must not be a dependent launch.
"""

import triton
import triton.language as tl

from tlx.host.frontend.direct_access import directly

__all__ = ["add_directly", "directly", "load_directly"]


@triton.jit
def _load(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointers) if mask is None else tl.load(pointers, mask, 0)


@triton.jit
def _add(pointers: tl.tensor, values: tl.tensor) -> None:
    tl.atomic_add(pointers, values, sem="relaxed")


@triton.jit
def load_directly(pointers: tl.tensor, mask: tl.tensor = None) -> tl.tensor:
    """`tl.load`, with zeros where `mask` is false."""
    return directly(_load, pointers, mask)


@triton.jit
def add_directly(pointers: tl.tensor, values: tl.tensor) -> None:
    """A relaxed `tl.atomic_add` of an accumulator's tile."""
    directly(_add, pointers, values)
