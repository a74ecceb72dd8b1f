"""FlashAttention-3 and -4 as peers, where they are installed. Layouts are FlashAttention's."""

from __future__ import annotations

import functools
import importlib
import importlib.metadata
import os
from collections.abc import Callable
from typing import Any

import torch

_FORWARD_ONLY = "fa3_fwd_interface"  # A build of FA3 without gradients, windows or pages.
# For each peer, the packages that may hold it, and their modules.
_PACKAGES = {
    "fa3": {"flash_attn_3": "flash_attn_interface", "fa3-fwd": _FORWARD_ONLY},
    "fa4": {"flash-attn-4": "flash_attn.cute"},
}


@functools.cache
def _installed(peer: str) -> tuple[str, str] | None:
    """Its module's name, and its package's name and version. Nothing is imported."""
    for package, module in _PACKAGES[peer].items():
        try:
            return module, f"{package} {importlib.metadata.version(package)}"
        except importlib.metadata.PackageNotFoundError:
            continue
    return None


def versions() -> dict[str, str]:
    """For a run's set-up."""
    return {peer: (_installed(peer) or ("", "not installed"))[1] for peer in _PACKAGES}


def peers(full_build: bool = False) -> list[str]:
    """Those installed; with `full_build`, only those that have gradients, windows and pages."""
    found = {peer: each[0] for peer in _PACKAGES if (each := _installed(peer))}
    return [peer for peer, module in found.items() if not (full_build and module == _FORWARD_ONLY)]


def function(peer: str, name: str, **options: Any) -> Callable[..., torch.Tensor]:
    """The peer's function `name` with `options`, giving the output alone."""
    # Or FA4 would keep what it compiles from other processes.
    os.environ.setdefault("FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED", "1")
    bound = functools.partial(getattr(_module(peer), name), **options)

    def call(*tensors: torch.Tensor) -> torch.Tensor:
        results = bound(*tensors)
        return results if isinstance(results, torch.Tensor) else results[0]

    return call


def _module(peer: str) -> Any:
    if not (found := _installed(peer)):
        raise ModuleNotFoundError(f"{peer} is not installed", name=peer)
    return importlib.import_module(found[0])
