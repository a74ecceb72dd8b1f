"""Hopper's `attention` and `matmul` compile to lean code, and refuse bad input."""

import pytest
import tlx
import torch
from support.sass import main_loops, memory_trips
from tlx.host.version import SPILLS_EARLY
from tlx.ops._attention.op import launch_backward, launch_forward
from tlx.ops._gemm.dense.op import launch_matmul

from ops.checks import assert_compiles_cleanly, launches_of


def half(*shape):
    return torch.zeros(shape, dtype=torch.float16)


def assert_lean_main_loops(launch):
    """No spill, no serialized dot, and no trip through shared memory between the dots."""
    assert_compiles_cleanly(launch)
    loops = main_loops(launch.compile().ir["sass"])
    assert len(loops) >= 2
    assert not any(map(memory_trips, loops))


@pytest.mark.parametrize(("dim", "right"), [(64, None), (64, 0), (128, None), (128, 0), (256, 0)])
def test_attention_forward_code(dim, right):
    q = half(1, 1, 4096, dim)
    assert_lean_main_loops(*launches_of(launch_forward, q, q, q, q, None, 1.0, None, right))


@pytest.mark.parametrize("dim", [64, 128])
def test_attention_backward_code(dim):
    q, lse = half(1, 1, 4096, dim), torch.zeros(1, 1, 4096)
    for launch in launches_of(launch_backward, *[q] * 5, lse, None, *[q] * 3, False, 1.0, None, 0):
        assert_compiles_cleanly(launch)


def test_matmul_code():
    a = half(1024, 1024)
    (launch,) = launches_of(launch_matmul, a, a, None, None, False)
    assert_compiles_cleanly(launch)
    # All that passes through shared memory between the dots is the strips held from the last tile,
    # each in four stores.
    held = 1 if SPILLS_EARLY else 2
    assert [*map(memory_trips, main_loops(launch.compile().ir["sass"]))] == [4 * held] * 2
    assert_compiles_cleanly(*launches_of(launch_matmul, a.T, a.T, a[0], "gelu", True))


Q = half(1, 4, 8, 64)
OFFSETS = torch.tensor([0, 4], dtype=torch.int32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ops: ops.attention(Q.float(), Q, Q), "q is torch.float32; use torch.float16 or"),
        (lambda ops: ops.attention(Q, Q.bfloat16(), Q), "k is torch.bfloat16 on cpu; they must"),
        (lambda ops: ops.attention(Q[0], Q[0], Q[0]), r"must be \[batch, heads, length, head_dim"),
        (lambda ops: ops.attention(*[Q[..., :36]] * 3), "must be a multiple of 8, up to 256"),
        (lambda ops: ops.attention(Q, Q[:, :3], Q[:, :3]), "heads must be a multiple"),
        (lambda ops: ops.attention(Q, Q, Q, window_size=5), r"must be \(left, right\)"),
        (lambda ops: ops.attention(Q, Q, Q, scale=float("nan")), "must be finite"),
        (lambda ops: ops.attention_varlen(*[Q[0]] * 3, OFFSETS.long(), OFFSETS), "use torch.int32"),
        (lambda ops: ops.attention_varlen(*[Q[0]] * 3, OFFSETS, OFFSETS[:1]), r"sequences \+ 1"),
        (lambda ops: ops.matmul(half(2, 3), half(2, 3)), r"must be \[M, K\] and \[K, N\]"),
        (lambda ops: ops.matmul(half(2, 3), half(3, 4), half(3)), r"it must be \[4\]"),
        (lambda ops: ops.matmul(half(2, 3), half(3, 4), activation="elu"), "one of relu, gelu"),
    ],
)
def test_refusals(simulator, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(tlx.ops)


def test_cpu_tensors_need_the_simulator():
    with pytest.raises(ValueError, match=r"tensors are on cpu.*tlx\.simulate"):
        tlx.ops.attention(Q, Q, Q)
