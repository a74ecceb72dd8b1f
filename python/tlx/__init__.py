"""TLX: low-level extensions for Triton."""

# `name as name` tells type checkers and editors that the name is exported.
# ruff: noqa: I001  (It would give each such name a statement of its own.)
import importlib
import typing

import tlx.host  # noqa: F401  (Refuses an unsupported Triton before anything imports it.)

# isort: split
from tlx import language
from tlx.compiler.api import Compiled as Compiled, compile as compile
from tlx.compiler.report import Report as Report
from tlx.errors import (
    CompileError as CompileError,
    DeadlockError as DeadlockError,
    Error as Error,
    KernelError as KernelError,
    KernelWarning as KernelWarning,
    RaceError as RaceError,
    ResourceError as ResourceError,
)
from tlx.install import install as _install
from tlx.language import *  # noqa: F403
from tlx.pictures.api import draw as draw, draw_memory as draw_memory
from tlx.sim.settings import is_simulating as is_simulating, simulate as simulate

__version__ = "0.1.0"

_install()

# Type checkers and editors cannot follow a computed `__all__`, and with `__getattr__` they would
# accept a misspelled name. They go by the imports.
if typing.TYPE_CHECKING:
    from tlx import (
        flash_attn as flash_attn,
        mxfp8_utils as mxfp8_utils,
        ops as ops,
        pytorch as pytorch,
        warp_spec as warp_spec,
    )
    from tlx.language import (
        _alloc_clc_responses as _alloc_clc_responses,
        _clc_issue as _clc_issue,
        _clc_query as _clc_query,
    )
else:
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
    __all__ += language.__all__

    def __getattr__(name: str) -> object:
        # On first use, as `ops` imports torch.
        if name in ("flash_attn", "mxfp8_utils", "ops", "pytorch", "warp_spec"):
            return importlib.import_module(f"tlx.{name}")
        if name == "_to_mxfp8_block":
            return importlib.import_module("tlx.mxfp8_utils")._to_mxfp8_block
        raise AttributeError(f"module 'tlx' has no attribute {name!r}")
