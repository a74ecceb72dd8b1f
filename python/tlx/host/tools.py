"""The programs outside Python that Triton runs."""

from __future__ import annotations

import os
import shutil
from typing import NamedTuple

from triton.backends.nvidia import compiler


class Ptxas(NamedTuple):
    """NVIDIA's assembler."""

    path: str
    version: str  # That of its CUDA release.
    ptx: float  # The newest version of PTX that it reads.


def ptxas(arch: int | str) -> Ptxas | None:
    """The one that Triton runs for `arch`, if it finds any."""
    try:
        tool = compiler.get_ptxas(arch)
        return Ptxas(tool.path, tool.version, compiler.ptx_get_version(tool.version) / 10)
    except (RuntimeError, OSError):
        return None


def c_compiler() -> str | None:
    """The one with which Triton builds its launcher, before the first launch on a GPU."""
    names = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    return next(filter(None, map(shutil.which, names)), None)
