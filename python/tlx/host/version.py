"""Which Triton is installed. Importing this module refuses one that TLX does not support."""

from __future__ import annotations

import re

SUPPORTED = ((3, 6), (3, 7), (3, 8), (3, 9))
_ADVICE = (
    "TLX needs Triton 3.6 to 3.9: "
    "install PyTorch 2.11 or later, or `pip install 'triton>=3.6,<3.10'`"
)


def _installed() -> tuple[int, int]:
    try:
        import triton
    except ModuleNotFoundError as error:
        raise ImportError(f"Triton is not installed. {_ADVICE}") from error
    major, minor = map(int, re.findall(r"\d+", triton.__version__)[:2])
    if (major, minor) not in SUPPORTED:
        raise ImportError(f"Triton {triton.__version__} is installed. {_ADVICE}")
    return major, minor


TRITON = _installed()
# 3.8 can view shared memory only as whole tiles, so arrays that overlap fill out their largest.
VIEWS_WHOLE_TILES = TRITON == (3, 8)
# From 3.9 on, Triton copies a dot's operand in registers: one that stays live takes twice the room.
DOTS_COPY_REGISTERS = TRITON >= (3, 9)
# It also gives Hopper's code to ptxas 13 with --regAllocOptLevel=2, which spills well before a task
# has used all of its registers.
SPILLS_EARLY = TRITON >= (3, 9)
# Its bindings then also print every object of theirs that is still alive at the exit.
REPORTS_LEAKS = TRITON >= (3, 9)
