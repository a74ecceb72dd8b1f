"""What attention's features compile to."""

import pytest
import torch
from tlx.ops._attention.arguments import options_of
from tlx.ops._attention.op import launch_backward, launch_forward

from ops.attention.features import FEATURES, draw
from ops.checks import assert_compiles_cleanly, launches_of


def launches_with(features, dim, target):
    """Of the forward pass and of the backward pass."""
    shapes = {"lengths": [(4096, 4096)] * 2, "heads": (8, 8), "dim": dim, "dtype": torch.bfloat16}
    problem = draw(features, 0, "meta", 4096, **shapes)
    q = torch.empty(*problem.shape[:3], dim, dtype=problem.dtype, device="meta")
    lse = q.new_empty(q.shape[:3], dtype=torch.float32)
    options = options_of("attention", q, q, 0.1, **problem.options, **problem.ours).pack()
    backward = *[q] * 5, lse, None, *[q] * 3, False, *options
    return [
        launches_of(launch_forward, q, q, q, q, lse, *options, target=target),
        launches_of(launch_backward, *backward, target=target),
    ]


@pytest.mark.sweep
@pytest.mark.parametrize("dim", [64, 128])
@pytest.mark.parametrize(
    "feature", sorted(FEATURES.keys() - {"packed", "causal", "bottom_right", "whole_blocks"})
)
def test_a_feature_spills_nothing_on_hopper(feature, dim):
    for launches in launches_with(["causal", feature], dim, "sm90"):
        for launch in launches:
            assert_compiles_cleanly(launch)


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore::tlx.KernelWarning")  # So many at once may spill.
def test_all_features_compile(target):
    features = "window softcap sinks alibi bias dropout score_mod mask_mod"
    for launches in launches_with(features.split(), 64, target):
        for launch in launches:
            report = launch.compile().report
            assert report.shared_bytes <= report.shared_limit
