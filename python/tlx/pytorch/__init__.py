"""`tlx.ops` in whole models: a `torch.compile` back end, and attention for others to call."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tlx.pytorch._backend import backend
    from tlx.pytorch._decisions import Decision, Decisions, decisions
    from tlx.pytorch._sdpa import activate_for_sdpa
    from tlx.pytorch._transformers import register_with_transformers

__all__ = [
    "Decision",
    "Decisions",
    "activate_for_sdpa",
    "backend",
    "decisions",
    "register_with_transformers",
]

_HOMES = {
    "activate_for_sdpa": "_sdpa",
    "backend": "_backend",
    "register_with_transformers": "_transformers",
}


def __getattr__(name: str) -> object:
    """On first use: `import tlx` loads `_user_kernels`, and must not load PyTorch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, '_decisions')}"), name)
