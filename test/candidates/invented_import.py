# Expect on sm90: fail file.import
"""It imports a module that does not exist."""

import triton
from triton.language import warp_magic  # <- here

from problems.vectors import inputs, reference


def candidate(x, y):
    return warp_magic(x, y)
