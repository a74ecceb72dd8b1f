"""The only code that touches Triton's internals or knows its version."""

from tlx.host.version import TRITON

__all__ = ["TRITON"]
