"""`backend="tlx"` makes a gather of a scatter whose indices are a permutation, and of no other."""

import pytest
import torch
from ops.checks import random

from pytorch.functions import decide, swept

pytestmark = [
    pytest.mark.needs("wgmma"),
    pytest.mark.not_compiled,
    pytest.mark.time_limit(200),  # Inductor compiles.
]


def as_in_transformers(x, order):
    inverse = torch.empty_like(order)
    inverse[order] = torch.arange(len(order), device=x.device)
    return x[order // 2].cumsum(0)[inverse]


def as_in_torchtitan(x, order):
    index = (order // 2).reshape(-1, 1).expand(-1, x.shape[1])
    return x.scatter_add(0, index, x.gather(0, index).cumsum(0))


def unsorted(x, order):
    rows = x.index_select(0, order.int() // 2).cumsum(0)
    return torch.ones_like(rows).index_put((order,), rows)


def not_permutations(x, order):
    shifted = order.index_put((order,), torch.arange(-1, len(order) - 1, device=x.device))
    rows = x.repeat(2, 1)
    return x[order // 3] + x[order.clamp(min=3) // 2] + rows[shifted] + rows[order.sort()[0] * 0]


@pytest.mark.parametrize(
    ("move", "count", "how"),
    [
        (as_in_transformers, 2, {}),
        swept(as_in_transformers, 2, {"dynamic": True}),
        swept(as_in_torchtitan, 2, {}),
        swept(unsorted, 2, {}),
        swept(not_permutations, 0, {}),
    ],
)
def test_tokens_sorted_by_expert(compiler, device, move, count, how):
    experts = torch.randint(4, (32,), device=device)

    def layer(x):
        return move(x, experts[: 2 * len(x)].argsort(stable=True))

    x = random(12, 16, dtype=torch.bfloat16, device=device)
    found = decide(compiler, layer, [x], "scatter", **how)
    assert [decision.replaced for decision in found] == [True] * count, found
