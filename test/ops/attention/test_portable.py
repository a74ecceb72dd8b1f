"""Attention on the targets without wgmma: both passes, packed batches and any head dim."""

import pytest
import tlx
import torch
from support.launches import simulated_and_compiled
from tlx.targets import TARGETS
from torch.nn.functional import pad

from ops.attention.features import check_problem, draw
from ops.attention.reference import check, check_dense, check_packed, make, reference
from ops.attention.test_extremes import check_large_scores
from ops.attention.test_features import COMBINATIONS

pytestmark = [
    pytest.mark.targets("sm100", "sm120", "gfx942", "gfx950", "gfx1250"),
    pytest.mark.filterwarnings("error::tlx.KernelWarning"),
]


@pytest.mark.not_compiled
@pytest.mark.parametrize(
    ("q_len", "kv_len", "dim", "dtype", "options"),
    [
        (70, 200, 64, torch.bfloat16, {}),
        (150, 150, 128, torch.float16, {"is_causal": True}),
        (200, 90, 256, torch.float16, {"window_size": (40, 10)}),
    ],
    ids=str,
)
def test_both_passes(device, q_len, kv_len, dim, dtype, options):
    check_dense(make(device, q_len, kv_len, dim, heads=(2, 1), batch=2, dtype=dtype), **options)


@pytest.mark.sweep
@pytest.mark.not_compiled
def test_head_dims_that_are_padded_and_differ(device):
    q, k, v = make(device, 70, 90, 72)
    widened = (lambda *qkv, f=f: pad(f(*qkv), (0, 32)) for f in (tlx.ops.attention, reference))
    check(*widened, [q, k, v[..., :40]])


@pytest.mark.sweep
@pytest.mark.not_compiled
def test_a_packed_batch(device):
    check_packed(device, [3, 0, 140, 128, 1], 64, is_causal=True)


@pytest.mark.sweep
@pytest.mark.not_compiled
def test_rows_of_no_sequence_give_zeros(device):
    q, k, v = (t[0].transpose(0, 1).requires_grad_() for t in make(device, 90, 90, 64))
    offsets = torch.tensor([10, 40, 70], dtype=torch.int32, device=device)
    out, lse = tlx.ops.attention_varlen(q, k, v, offsets, offsets, return_lse=True)
    for result in (out, *torch.autograd.grad(out, (q, k, v), torch.ones_like(out))):
        assert not result[:10].any() and not result[70:].any() and result[10:70].any()
    assert lse[:, :10].isneginf().all() and lse[:, 70:].isneginf().all()


@pytest.mark.not_compiled
@pytest.mark.parametrize("features", COMBINATIONS, ids=lambda text: text.replace(" ", "-"))
def test_features(device, features):
    check_problem(draw(features.split(), len(features), device, 150 if device == "cpu" else 1500))


@pytest.mark.sweep
@pytest.mark.not_compiled
def test_large_scores(device):
    check_large_scores(device, torch.bfloat16, 3e4, 64, window_size=(99, 150))


@pytest.mark.sweep
@pytest.mark.parametrize("dim", [8, 64, 72, 128, 256])
def test_every_kernel_fits_and_none_spills(target, dim):
    with simulated_and_compiled(target) as kernels:
        check_packed("cpu", [70], dim, is_causal=True)
        check_dense(make("cpu", 70, 70, dim), gradients=False)
    for kernel in kernels:
        assert kernel.report.shared_bytes <= TARGETS[target].shared_bytes
        assert not kernel.report.spill_bytes
