"""Tests of the language whose bodies run two ways.

Each takes a `device` fixture. test/python/test_conformance.py gives "cpu", simulates every launch
and also compiles it for sm90; test/gpu/test_conformance_gpu.py gives "cuda".
"""

import pkgutil

import pytest

pytest.register_assert_rewrite(*(f"{__name__}.{m.name}" for m in pkgutil.iter_modules(__path__)))
