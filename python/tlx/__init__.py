"""TLX: low-level extensions for Triton."""

import importlib

import tlx.host  # noqa: F401  (Refuses an unsupported Triton before anything imports it.)

# isort: split
from tlx import language
from tlx.compiler.api import Compiled, compile
from tlx.compiler.report import Report
from tlx.errors import (
    CompileError,
    DeadlockError,
    Error,
    KernelError,
    KernelWarning,
    RaceError,
    ResourceError,
)
from tlx.install import install as _install
from tlx.language import *  # noqa: F403
from tlx.pictures.api import draw, draw_memory
from tlx.sim.settings import is_simulating, simulate

__version__ = "0.1.0"

__all__ = [
    "CompileError",
    "Compiled",
    "DeadlockError",
    "Error",
    "KernelError",
    "KernelWarning",
    "RaceError",
    "Report",
    "ResourceError",
    "compile",
    "draw",
    "draw_memory",
    "is_simulating",
    "simulate",
]
__all__ += language.__all__  # type: ignore[attr-defined]

_install()


def __getattr__(name: str) -> object:
    # On first use, as `ops` imports torch.
    if name in ("flash_attn", "mxfp8_utils", "ops", "pytorch", "warp_spec"):
        return importlib.import_module(f"tlx.{name}")
    if name == "_to_mxfp8_block":
        return importlib.import_module("tlx.mxfp8_utils")._to_mxfp8_block
    raise AttributeError(f"module 'tlx' has no attribute {name!r}")
