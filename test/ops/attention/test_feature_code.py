"""What attention's features compile to."""

import pytest
import torch
from tlx.ops._attention.arguments import options_of
from tlx.ops._attention.op import launch_backward, launch_forward

from ops.attention.features import FEATURES, draw
from ops.checks import assert_compiles_cleanly, launches_of


def launches_with(features, dim, target, queries=4096):
    """Of the forward pass and of the backward pass."""
    shapes = {
        "lengths": [(queries, 4096)] * 2,
        "heads": (8, 8),
        "dim": dim,
        "dtype": torch.bfloat16,
    }
    problem = draw(features, 0, "meta", 4096, **shapes)
    q = torch.empty(*problem.shape[:3], dim, dtype=problem.dtype, device="meta")
    k = q.new_empty(*q.shape[:2], 4096, dim)
    lse = q.new_empty(q.shape[:3], dtype=torch.float32)
    options = options_of("attention", q, k, 0.1, **problem.options, **problem.ours).pack()
    backward = q, k, k, q, q, lse, None, q, k, k, False, *options
    return [
        launches_of(launch_forward, q, k, k, q, lse, *options, target=target),
        launches_of(launch_backward, *backward, target=target),
    ]


@pytest.mark.sweep
@pytest.mark.parametrize("dim", [64, 128])
@pytest.mark.parametrize(
    "feature",
    sorted(FEATURES.keys() - {"packed", "causal", "bottom_right", "whole_blocks", "deterministic"}),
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


@pytest.mark.parametrize("queries", [1, 4096])
@pytest.mark.parametrize("feature", ["alibi", "bias", "dropout", "mask_mod", "block_mask"])
def test_hooks_load_only_what_is_complete(feature, queries):
    """Their loads may pass the wait of a dependent launch."""
    for first, *_ in launches_with([feature], 64, "sm90", queries):
        assert not first.options.get("launch_pdl")
