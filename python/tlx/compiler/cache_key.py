"""TLX's part of the keys under which Triton and PyTorch cache compiled kernels and graphs."""

from __future__ import annotations

import functools
import hashlib
import os
from pathlib import Path

from tlx.compiler import jitter, opt, probes, watchdog
from tlx.host.backend import amd_options
from tlx.targets import RUN_AS


@functools.cache
def fingerprint() -> str:
    """A hash of `tlx-opt` and of every file in the package, so that no list can miss one."""
    files = {"tlx-opt": opt.program()}
    for folder, inner, names in os.walk(opt.PACKAGE):
        inner[:] = (name for name in inner if name not in ("__pycache__", "bin") and name[0] != ".")
        paths = (Path(folder, name) for name in names if name[0] != ".")
        files |= {str(path.relative_to(opt.PACKAGE)): path for path in paths}
    digest = hashlib.sha256()
    for name, path in sorted(files.items()):
        if path.is_file():  # Without tlx-opt, ordinary Triton kernels must still compile.
            digest.update(os.fsencode(name) + b"\0" + path.read_bytes())
    return digest.hexdigest()


def key() -> str:
    """The fingerprint, and the environment's settings that change a kernel's code."""
    settings = watchdog.time_limit(), probes.setting(), jitter.seed(), amd_options.environment()
    return "-".join(map(str, (fingerprint(), *settings, RUN_AS)))
