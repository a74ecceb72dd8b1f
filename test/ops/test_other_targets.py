"""Large scores and odd views, on the kernels for targets without wgmma."""

import pytest
import torch

from ops.attention.test_extremes import check_large_scores
from ops.table import CASES
from ops.test_transforms import VIEWS, assert_views_act_as_copies

pytestmark = [pytest.mark.targets("sm100", "sm120", "gfx942", "gfx950"), pytest.mark.not_compiled]


def test_large_scores(device):
    check_large_scores(device, torch.bfloat16, 3e4, 64, gradients=False, window_size=(99, 150))


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("name", ["attention", "matmul"])
def test_a_view_gives_what_its_copy_does(device, name, view):
    assert_views_act_as_copies(CASES[name](device), view, gradients=False)
