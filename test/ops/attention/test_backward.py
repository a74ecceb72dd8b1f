"""Hopper's backward kernel in each of its configs, on a reference's forward pass."""

import itertools

import pytest
import torch
from tlx.compiler import probes
from tlx.ops._attention.hopper.backward_config import choose_sharing, choose_tiles
from tlx.ops._attention.op import launch_backward
from tlx.ops._attention.options import Options
from tlx.ops._runtime.plan import Plan, TensorSpec, dense_strides
from tlx.ops._runtime.registers import DOTS_COPY_REGISTERS
from tlx.targets import TARGETS

from ops.attention.reference import reference, scores_of
from ops.checks import assert_as_accurate, assert_compiles_cleanly, random, with_gradients

SWEEP = pytest.mark.sweep
DIMS = [(8, 8), (40, 104), (96, 96), (192, 128), (160, 160), (256, 256), (64, 256), (256, 24)]


def runs(test):
    return pytest.mark.needs("wgmma")(pytest.mark.not_compiled(test))


def check(device, lengths, dims, heads, deterministic=False, causal=True):
    """`lengths` has (queries, keys) for each sequence; several make a packed batch.

    Gives the main kernel's arguments.
    """
    sizes = list(zip(*lengths, strict=True))
    q, k, v, grad = (
        random(1, heads[side], sum(sizes[side]), dims[dim], dtype=torch.bfloat16, device=device)
        for side, dim in [(0, 0), (1, 0), (1, 1), (0, 1)]
    )

    def each(function, *tensors):
        parts = zip(*(t.split(sizes[min(n, 1)], 2) for n, t in enumerate(tensors)), strict=True)
        return torch.cat([function(*part, is_causal=causal) for part in parts], 2)

    theirs, exact = (
        with_gradients(lambda *qkv: each(reference, *qkv), (q, k, v), grad, dtype)
        for dtype in (None, torch.float32)
    )
    lse = each(lambda *qk, **band: scores_of(*qk, **band).logsumexp(3), q.float(), k.float())
    ends = [torch.tensor([0, *itertools.accumulate(n)], device=device).int() for n in sizes]
    options = Options(dims[0] ** -0.5, None, 0 if causal else None, *ends * (len(lengths) > 1))
    ours = [torch.full_like(tensor, torch.nan) for tensor in (q, k, v)]
    out = exact[0].detach().to(q.dtype)
    arguments = q, k, v, out, grad, lse, None, *ours, deterministic, *options.pack()
    launch_backward(*arguments)
    assert_as_accurate(ours, theirs[1:], exact[1:])
    for _ in range(5 if deterministic and device != "cpu" else 0):
        first = [tensor.clone() for tensor in ours]
        launch_backward(*arguments)
        assert all(map(torch.equal, first, ours))
    (*_, main) = (
        each
        for each in launch_backward.plan(*arguments).launches
        if "splits" in each.kernel.arg_names
    )
    return dict(zip(main.kernel.arg_names, main.arguments, strict=True))


@runs
@pytest.mark.parametrize(
    "dims",
    [d if d == (40, 104) else pytest.param(d, marks=SWEEP) for d in DIMS],
    ids=str,
)
def test_head_dims(device, dims):
    length, heads = (130, 1) if device == "cpu" else (1111, 48)
    check(device, [(length, length + 9)], dims, (heads, heads))


@runs
@pytest.mark.parametrize(("dim", "queries", "block"), [(128, 3010, 80), (64, 410, 128)])
@pytest.mark.sweep
def test_long_queries_take_tall_blocks(device, dim, queries, block):
    launch = check(device, [(queries, 70)], (dim, dim), (1, 1), causal=False)
    # A copy of each register operand leaves no room for them.
    assert launch["q_desc"].block_shape[-2] == (64 if DOTS_COPY_REGISTERS else block)


@runs
@pytest.mark.parametrize(
    ("lengths", "deterministic"),
    [
        ([(300, 200)], True),
        pytest.param([(500, 130), (0, 3), (9, 20)], False, marks=SWEEP),
        pytest.param([(500, 130), (0, 3), (9, 20)], True, marks=SWEEP),
    ],
)
def test_a_group_is_split_over_ctas(device, lengths, deterministic):
    assert check(device, lengths, (64, 64), (8, 1), deterministic)["splits"] > 1


@runs
@pytest.mark.gpu
@pytest.mark.parametrize("deterministic", [False, True])
def test_split_groups_over_many_waves(device, deterministic):
    assert check(device, [(5000, 5000)], (128, 128), (12, 3), deterministic)["splits"] > 1


def choices(batch, heads, length, deterministic=False):
    """On an H100, under a causal mask."""
    shapes = [(batch, each, length, 128) for each in heads]
    q, k = (TensorSpec(0, shape, dense_strides(shape), torch.bfloat16) for shape in shapes)
    plan, options = Plan(TARGETS["sm90"], 132, 0), Options(1.0, None, 0)
    block_m = choose_tiles(plan, q, k, options).block_m
    return choose_sharing(plan, q, k, options, block_m, deterministic)


def test_only_few_or_long_tiles_are_split():
    assert choices(16, (16, 16), 1024).splits == choices(16, (32, 8), 1024).splits == 1
    assert choices(1, (8, 1), 8192).splits >= 4
    assert choices(4, (32, 1), 2048).splits == 16
    assert choices(8, (32, 8), 8192).splits == 4  # Each head's operands then stay in L2.


def test_only_many_short_tiles_leave_multiprocessors_to_round_dq():
    assert choices(16, (16, 16), 1024).spare == 4
    assert choices(4, (16, 16), 4096).spare == choices(1, (16, 16), 1024).spare == 0


@pytest.mark.parametrize("group", [1, 6, 7, 71])
def test_deterministic_splits_share_no_head(group):
    assert group % choices(1, (group, 1), 2048, deterministic=True).splits == 0


def assert_all_compile_cleanly(dims, length, packed, kv_heads=4, right=0):
    q, k, v, out = (
        torch.empty(1, heads, length, dims[side], dtype=torch.bfloat16, device="meta")
        for heads, side in [(4, 0), (kv_heads, 0), (kv_heads, 1), (4, 1)]
    )
    lse, ends = q.new_empty(q.shape[:3], dtype=torch.float32), q.new_empty(2, dtype=torch.int32)
    options = 1.0, None, right, *[ends] * (2 * packed)
    arguments = q, k, v, out, out, lse, None, q, k, v, packed, *options
    for launch in launch_backward.plan(*arguments, target="sm90").launches:
        assert_compiles_cleanly(launch)


@SWEEP
@pytest.mark.parametrize(
    ("dims", "length"), [*((d, 512) for d in DIMS), ((128, 128), 8192)], ids=str
)
@pytest.mark.parametrize("packed", [False, True])
def test_compiles_cleanly(dims, length, packed):
    assert_all_compile_cleanly(dims, length, packed)


@SWEEP
@pytest.mark.parametrize("dim", [64, 128])
def test_compiles_cleanly_without_a_mask(dim):
    assert_all_compile_cleanly((dim, dim), 8192, False, right=None)


@SWEEP
def test_a_packed_and_split_group_compiles_cleanly():
    """Its producer has the most to keep."""
    assert_all_compile_cleanly((128, 128), 256, True, kv_heads=1)


@SWEEP
@pytest.mark.parametrize("dims", [(64, 64), (128, 128), (192, 128), (256, 256)], ids=str)
def test_the_profilers_probes_spill_nothing(dims):
    with probes.inserted(ctas=4, events=1024):
        assert_all_compile_cleanly(dims, 8192, False)
