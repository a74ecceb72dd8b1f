"""TLX: low-level extensions for Triton."""

import tlx.host  # noqa: F401  (Refuses an unsupported Triton before anything imports it.)

# isort: split
from tlx import language
from tlx.errors import (
    CompileError,
    DeadlockError,
    Error,
    KernelError,
    KernelWarning,
    RaceError,
    ResourceError,
)
from tlx.host.install import install as _install
from tlx.language import *  # noqa: F403
from tlx.sim.settings import is_simulating, simulate

__version__ = "0.1.0"

__all__ = [
    "CompileError",
    "DeadlockError",
    "Error",
    "KernelError",
    "KernelWarning",
    "RaceError",
    "ResourceError",
    "is_simulating",
    "simulate",
]
__all__ += language.__all__

_install()
