"""Attention's features in combination, against the reference."""

import pytest

from ops.attention.features import check_problem, draw, draw_features

# Each feature twice, with different neighbours.
COMBINATIONS = [
    "bottom_right causal softcap sinks bias dropout",
    "packed bottom_right window alibi mask_mod sinks",
    "chunk causal score_mod boolean alibi",
    "block_mask mask_mod window softcap score_mod bias",
    "packed activation chunk bottom_right dropout",
]


def longest(device):
    return 300 if device == "cpu" else 2500


@pytest.mark.needs("wgmma")
@pytest.mark.not_compiled
@pytest.mark.parametrize("features", COMBINATIONS, ids=lambda text: text.replace(" ", "-"))
def test_combination(device, features):
    check_problem(draw(features.split(), len(features), device, longest(device)))


@pytest.mark.sweep
@pytest.mark.needs("wgmma")
@pytest.mark.parametrize("seed", range(40))
def test_random_combination(device, seed):
    check_problem(draw(draw_features(seed), seed, device, longest(device)))
