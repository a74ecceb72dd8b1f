"""Hooks TLX into the installed Triton. `import tlx` runs this once."""

from __future__ import annotations

from tlx.host import codegen
from tlx.host.interpreter import hooks


def install() -> None:
    """Apply every patch."""
    codegen.install()
    hooks.install()
