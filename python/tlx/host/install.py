"""Hooks TLX into the installed Triton. `import tlx` runs this once."""

from __future__ import annotations

from tlx.host import codegen


def install() -> None:
    """Apply every patch."""
    codegen.install()
