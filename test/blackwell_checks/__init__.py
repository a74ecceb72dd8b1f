"""Tests for Blackwell whose bodies run two ways.

Each takes a `device` fixture. test/python/blackwell gives "cpu", simulates every launch and also
compiles it for sm100; test/gpu/test_blackwell_gpu.py gives "cuda".
"""

import pkgutil
import runpy
from functools import cache
from pathlib import Path

import pytest

pytest.register_assert_rewrite(*(f"{__name__}.{m.name}" for m in pkgutil.iter_modules(__path__)))

TUTORIALS = sorted((Path(__file__).resolve().parents[2] / "tutorials").glob("1[0-4]_*.py"))


@cache
def tutorial(number):
    """The names that a tutorial defines."""
    return runpy.run_path(str(TUTORIALS[number - 10]))
