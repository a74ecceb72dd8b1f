"""TLX: low-level extensions for Triton."""

import tlx.host  # noqa: F401  (Refuses an unsupported Triton before anything imports it.)

# isort: split
from tlx import language
from tlx.errors import CompileError, Error, KernelError, KernelWarning, ResourceError
from tlx.host.install import install as _install
from tlx.language import *  # noqa: F403

__version__ = "0.1.0"

__all__ = [
    "CompileError",
    "Error",
    "KernelError",
    "KernelWarning",
    "ResourceError",
]
__all__ += language.__all__

_install()
