"""Tests of users' kernels under torch.compile, whose bodies run two ways.

Each takes a `device` fixture. test/python/pytorch/test_user_kernels.py gives "cpu", under the
pretended GPU of `pretend_gpu`; test/gpu/test_user_kernels_compiled.py gives "cuda".
"""

import pytest

pytest.register_assert_rewrite(f"{__name__}.cases")
