"""Hooks TLX into the installed Triton. `import tlx` runs this once."""

from __future__ import annotations

from tlx.host import backend, codegen, launcher, options
from tlx.host.interpreter import hooks


def install() -> None:
    """Apply every patch."""
    codegen.install()
    options.install()
    backend.install()
    launcher.install()
    hooks.install()
