"""Attention's features, alone and in combination, against the reference."""

import pytest
import tlx
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch._inductor import config as inductor_config
from torch.nn.attention.bias import causal_lower_right
from torch.utils.checkpoint import checkpoint

from ops.attention.features import check_problem, draw, draw_features, kept_weights
from ops.attention.reference import check_dense, make, reference, scores_of
from ops.checks import assert_as_accurate, with_gradients

# test_feature_code.py compiles each feature. Several at once may spill.
pytestmark = [pytest.mark.not_compiled, pytest.mark.filterwarnings("ignore:ptxas spills")]

# Between them they have every feature.
COMBINATIONS = [
    "bottom_right causal softcap sinks bias dropout",
    "packed bottom_right window alibi mask_mod activation",
    "block_mask mask_mod chunk score_mod boolean whole_blocks",
]


def longest(device):
    return 280 if device == "cpu" else 2500


@pytest.mark.needs("wgmma")
@pytest.mark.parametrize("features", COMBINATIONS, ids=lambda text: text.replace(" ", "-"))
def test_combination(device, features):
    check_problem(draw(features.split(), len(features), device, longest(device)))


def check_seed(seed, device):
    dim = (96, 256, 192, 40, 64, 128)[seed % 6]
    check_problem(draw(draw_features(seed), seed, device, longest(device), dim=dim))


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(3, 9))
def test_small_random_combination(target, launches, seed):
    check_seed(seed, "cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(3))
def test_large_random_combination(device, seed):
    check_seed(seed, device)


def test_every_targets_forward_pass(device):
    features = "bottom_right window softcap sinks alibi bias dropout score_mod mask_mod"
    problem = draw(features.split(), 3, device, 200, heads=(2, 1), dim=64)
    check_problem(problem, gradients=False)


@pytest.mark.sweep
@pytest.mark.parametrize("lengths", [(330, 70), (70, 330)])
@pytest.mark.parametrize("chunk_size", [None, 100])
def test_windows_aligned_to_the_last_key(simulator, lengths, chunk_size):
    inputs = make("cpu", *lengths, 64, heads=(1, 1))
    check_dense(inputs, window_size=(90, 20), align="bottom_right", chunk_size=chunk_size)


def test_sdpas_calls(simulator):
    q, k, v = make("cpu", 20, 50, 64, heads=(2, 1))
    seen = torch.ones(20, 50, dtype=torch.bool).tril(30)
    exact = F.scaled_dot_product_attention(q.double(), k.double(), v.double(), seen)
    theirs = reference(q, k, v, attn_mask=seen)
    named = {"query": q, "key": k, "value": v, "attn_mask": causal_lower_right(20, 50)}
    for ours in tlx.ops.attention(q, k, v, seen, 0.0, False), tlx.ops.attention(**named):
        assert_as_accurate([ours], [theirs], [exact])


@pytest.mark.sweep
def test_a_row_of_the_lowest_number_has_equal_weights(simulator):
    """As in SDPA, where models hide keys with it."""
    q, k, v = make("cpu", 20, 50, 64, heads=(1, 1), dtype=torch.bfloat16)
    bias = torch.zeros(20, 50, dtype=torch.bfloat16)
    bias[3] = bias[:, 7] = torch.finfo(bias.dtype).min
    bias[5] = -torch.inf
    check_dense([q, k, v], attn_mask=bias)


@pytest.mark.sweep
def test_the_log_sum_exp_includes_the_sink(simulator):
    inputs = [*make("cpu", 90, 40, 64), torch.tensor([3.0, -1.0])]
    options = {"is_causal": True, "align": "bottom_right"}

    def ours(q, k, v, sinks):
        return tlx.ops.attention(q, k, v, sinks=sinks, return_lse=True, **options)[1]

    def theirs(q, k, v, sinks):
        column = sinks[:, None, None].expand(1, 2, 90, 1)
        return torch.cat([scores_of(q, k, **options), column], -1).logsumexp(-1)

    grad = torch.randn(1, 2, 90)
    exact = with_gradients(theirs, inputs, grad, torch.float64)
    for mine, truth in zip(with_gradients(ours, inputs, grad), exact, strict=True):
        torch.testing.assert_close(mine.double(), truth, rtol=2e-3, atol=2e-3)


@pytest.mark.needs("wgmma")
def test_hidden_blocks_are_not_loaded(device):
    """A NaN would survive a weight of zero."""
    q, k, v = make(device, 256, 384, 64, heads=(1, 1))
    seen = torch.tensor([[1, 0, 1], [0, 0, 1]], dtype=torch.bool, device=device)
    poisoned = v.index_fill(2, torch.arange(128, 256, device=device), torch.nan)
    exact = reference(q.double(), k.double(), v.double(), block_mask=seen)
    ours = tlx.ops.attention(q, k, poisoned, block_mask=seen)
    assert_as_accurate([ours], [reference(q, k, v, block_mask=seen)], [exact])


@pytest.mark.gpu
def test_block_sparsity_alone(device):
    check_problem(draw(["block_mask", "whole_blocks"], 0, device, 2500, dim=128))


@pytest.mark.parametrize("chance", [0.1, 0.5])
def test_dropouts_bits_are_independent(chance):
    """Of the reference's copy of the hash, which the combinations compare with the kernels'."""
    seeds = torch.tensor([[1, 2], [2, 2]])
    kept = torch.cat([kept_weights(seed, chance, (2, 2, 256, 256)) for seed in seeds]) > 0
    noise = (kept.double() - (1 - chance)) / (chance * (1 - chance)) ** 0.5
    pairs = [
        noise * noise.roll(step, dim) for dim in range(4) for step in {1, noise.shape[dim] // 2}
    ]
    square = pairs[-1] * pairs[-1].roll(1, 2)
    for terms in noise, *pairs, square:
        assert terms.mean().abs() < 6 * noise.numel() ** -0.5
    rows = noise[0, 0] @ noise[0, 0].T / 16
    assert 0.95 < rows[~torch.eye(256, dtype=torch.bool)].std() < 1.05


def test_dropout_follows_the_seed(simulator):
    qkv, outs = make("cpu", 20, 50, 64, heads=(1, 1)), []
    for _ in range(2):
        torch.manual_seed(5)
        outs += [tlx.ops.attention(*qkv, dropout_p=0.3) for _ in range(2)]
    assert outs[0].equal(outs[2]) and outs[1].equal(outs[3]) and not outs[0].equal(outs[1])
    assert not tlx.ops.attention(*qkv, dropout_p=1.0).any()


@pytest.mark.gpu
@pytest.mark.needs("wgmma")
def test_dropout_in_a_graph_and_a_checkpoint(device):
    q, k, v = make(device, 200, 200, 64, heads=(1, 1))

    def attend(v):
        return tlx.ops.attention(q, k, v, dropout_p=0.3)

    def both_passes(function):
        torch.manual_seed(5)
        return with_gradients(function, [v], q)

    again = both_passes(lambda v: checkpoint(attend, v, use_reentrant=False))
    torch.testing.assert_close(again, both_passes(attend), rtol=0, atol=0)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out, grad = with_gradients(attend, [v], q)
    outs = []
    for _ in range(2):
        graph.replay()
        outs.append(out.clone())
        # The output is linear in v, so these agree only if both passes drop the same weights.
        products = [(a.float() * b).sum() for a, b in ((out, q), (grad, v))]
        torch.testing.assert_close(*products, rtol=0, atol=0.1)
    assert not outs[0].equal(outs[1])


@triton.jit
def nearby(b, h, q_idx, kv_idx, reach, least):
    return tl.abs(q_idx - kv_idx) <= tl.maximum(tl.load(reach + q_idx), least)


@triton.jit
def faraway(b, h, q_idx, kv_idx, reach, least):
    return tl.abs(q_idx - kv_idx) > tl.maximum(tl.load(reach + q_idx), least)


@pytest.mark.needs("wgmma")
def test_compiles_as_one_graph(device, monkeypatch):
    # As with a GPU, where Dynamo takes a jit function for a kernel.
    monkeypatch.setattr(torch.utils._triton, "has_triton", lambda **_: True)
    inputs = [*make(device, 20, 50, 64, heads=(1, 1)), torch.randn(50, device=device)]
    inputs += [torch.ones(1, device=device)]
    reach = torch.arange(40, device=device)[::2]

    def attend(q, k, v, bias, sinks):
        mod = {"mask_mod": nearby, "mask_args": (reach, 5)}
        return tlx.ops.attention(q, k, v, bias, 0.2, sinks=sinks, softcap=9.0, **mod)

    backend = "aot_eager" if device == "cpu" else "inductor"
    results = []
    for function in attend, torch.compile(attend, fullgraph=True, backend=backend):
        torch.manual_seed(5)
        with inductor_config.patch(fallback_random=True):  # Or it draws another seed.
            results.append(with_gradients(function, inputs, inputs[0]))
    torch.testing.assert_close(*results)


@pytest.mark.sweep
def test_each_call_has_its_own_function_and_tensors(simulator):
    """Under `torch.compile`, `vmap` and replays, which all keep something of an earlier call."""
    q, k, v = make("cpu", 20, 50, 64, heads=(1, 1))

    def attend(reach, mask_mod):
        return tlx.ops.attention(q, k, v, mask_mod=mask_mod, mask_args=(reach, 2))

    reaches = torch.randint(9, (20, 3)).T
    index = torch.arange(50)
    compiled = torch.compile(attend, fullgraph=True, backend="aot_eager")
    for mod in nearby, faraway:
        mapped = torch.vmap(attend, (0, None))(reaches, mod)
        for reach, entry in zip(reaches, mapped, strict=True):
            near = (index[:20, None] - index).abs() <= reach.clamp(min=2)[:, None]
            expected = reference(q, k, v, attn_mask=near if mod is nearby else ~near)
            for out in entry, attend(reach, mod), compiled(reach, mod):
                torch.testing.assert_close(out, expected, rtol=0, atol=4e-3)
