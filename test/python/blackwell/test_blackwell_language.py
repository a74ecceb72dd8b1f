"""The shared checks, compiled for sm100 and simulated."""

# ruff: noqa: F403

import pytest
from blackwell_checks.dots import *
from blackwell_checks.numerics import *
from blackwell_checks.operators import *
from blackwell_checks.scheduling import *
from blackwell_checks.tensor_memory import *

pytestmark = pytest.mark.filterwarnings("error::tlx.KernelWarning")  # No spill.
