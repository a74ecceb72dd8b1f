# Expect on sm90: fail file.syntax
"""The generator ran out of tokens."""

from problems.vectors import add, inputs, reference


def candidate(x, y):
    return add(x,  # <- here
