"""What the language needs from whoever processes a kernel: the compiler or the simulator."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from typing import Any

import triton.language as tl

from tlx.errors import SourceLine, warn_at
from tlx.targets import Target


class Emitter(abc.ABC):
    """Receives the checked operations of one kernel, in the terms of the tlx dialect."""

    target: Target
    semantic: Any  # Triton's rules for ordinary values, bound to a builder.
    cluster: tuple[int, int, int]  # The launch's `ctas_per_cga`.
    preferred_cluster: tuple[int, int, int] | None = None  # What some clusters may be instead.

    @property
    @abc.abstractmethod
    def num_warps(self) -> int:
        """The warps that run the current code."""

    @property
    @abc.abstractmethod
    def replica_id(self) -> int | None:
        """Which copy of its task the current code belongs to; `None` outside tasks."""

    @abc.abstractmethod
    def where(self) -> SourceLine:
        """The user's line that is being processed."""

    @abc.abstractmethod
    def emit(self, op: str, operands: Sequence[Any], result: Any, attrs: dict[str, Any]) -> Any:
        """Perform or record `tlx.<op>`, and give back a value of type `result` unless that is None.

        Each operand is a value, a tuple of values, or None for an absent one.
        """

    def warn(self, message: str, code: str = "warning.ignored") -> None:
        """Issue a `KernelWarning` at the user's line."""
        warn_at(self.where(), message, code)

    @property
    def max_cluster_size(self) -> int:
        """The CTAs in the launch's largest cluster."""
        return math.prod(self.preferred_cluster or self.cluster)

    def cluster_size(self, user: str) -> int:
        """The CTAs in every cluster, for a `user` that needs them at compile time."""
        if self.preferred_cluster:
            raise ValueError(
                f"{user} needs clusters of one size, but these may be {self.cluster} or "
                f"{self.preferred_cluster}; launch without preferred_ctas_per_cga"
            )
        return math.prod(self.cluster)

    def call(self, builtin: Any, *args: Any, **kwargs: Any) -> Any:
        """Call one of Triton's builtins, such as `tl.load`."""
        return builtin(*args, **kwargs, _semantic=self.semantic)

    @abc.abstractmethod
    def apply(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        """Call a builtin or a jit function as a line of the kernel would."""

    def to_tensor(self, value: Any, dtype: tl.dtype) -> tl.tensor:
        """A number or tensor, converted to `dtype`."""
        return self.semantic.cast(self.semantic.to_tensor(value), dtype)

    def number(self, value: float, dtype: tl.dtype) -> tl.tensor:
        """A scalar of `dtype`, rounded from fp32 only if that is a narrower float."""
        made = tl.float32 if dtype.is_floating() and not dtype.is_fp64() else dtype
        return self.semantic.cast(self.semantic.scalar_constant(value, made), dtype)

    def broadcast(self, value: tl.tensor, shape: Sequence[int]) -> tl.tensor:
        """`value` broadcast to `shape`."""
        return self.semantic.broadcast_impl_shape(value, list(shape))

    def binary(self, op: str, lhs: Any, rhs: Any) -> tl.tensor:
        """Arithmetic on tensors and numbers; `op` is add, mul, floordiv, mod, and_ or xor_."""
        lhs, rhs = self.semantic.to_tensor(lhs), self.semantic.to_tensor(rhs)
        unchecked = (False,) if op in ("add", "mul") else ()  # No overflow sanitizer.
        return getattr(self.semantic, op)(lhs, rhs, *unchecked)

    def less(self, lhs: Any, rhs: Any) -> tl.tensor:
        """`lhs < rhs`, of tensors and numbers."""
        return self.semantic.less_than(self.semantic.to_tensor(lhs), self.semantic.to_tensor(rhs))

    def zeros(self, shape: Sequence[int], dtype: tl.dtype) -> tl.tensor:
        """A register tensor of zeros."""
        return self.semantic.full(list(shape), 0, dtype)

    def make_descriptor(self, *args: Any) -> Any:
        """`tl.make_tensor_descriptor(base, shape, strides, block_shape, padding_option)`."""
        return self.semantic.make_tensor_descriptor(*args)
