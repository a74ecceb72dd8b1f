"""A compile-time value within a kernel's record of arguments."""

from __future__ import annotations

from typing import Any

import triton.language as tl

from tlx.host.values import Constant


class _Static(Constant):
    def __init__(self, held: Any) -> None:
        self.held = tl.constexpr(held)
        # Triton keys its caches by the text, so that of a jit function must follow its source.
        self._text = f"static_{getattr(held, 'cache_key', held)}"

    def __repr__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and other._text == self._text

    def __hash__(self) -> int:
        return hash(self._text)


def static(held: Any) -> Any:
    """A field whose `.held` is a constant or a jit function; or None for None.

    A plain `tl.constexpr` would become a tensor where a kernel assigns the record to a variable.
    """
    return None if held is None else tl.constexpr(_Static(held))
