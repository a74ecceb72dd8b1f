"""A long function of an input stays in the accumulator's layout: a second one has no room."""

import pytest
import tlx
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from support.launches import simulated_and_compiled
from tlx.ops._gemm.dense import hopper
from tlx.ops._gemm.dense.hopper_configs import Config

from ops.calls import without_replay
from ops.gemm.epilogues import integers

pytestmark = pytest.mark.needs("wgmma")


@triton.jit
def _gate_gradients(grad, gate, up):
    square, half = gate * gate, gate / 2
    tanh = 2 * tl.sigmoid(1.59576912 * (gate + 0.044715 * square * gate)) - 1
    slope = (1 + tanh) / 2 + half * (1 - tanh * tanh) * 0.79788456 * (1 + 0.134145 * square)
    return grad * up * slope, grad * (half * (1 + tanh))


@pytest.fixture(params=[264, 1], ids=["matrix", "vector"])
def columns(request, monkeypatch):
    monkeypatch.setattr(hopper, "choose_config", lambda *_: (Config(2, 192, swapped=True), 1))
    return request.param


def check_gradients(device, columns):
    a, b = integers(device, 200, 72), integers(device, 72, 264)
    gate, up = integers(device, 200, columns), integers(device, 200, 264)
    with without_replay():
        ours = tlx.ops.fused_matmul(a, b, tlx.ops.Epilogue(_gate_gradients, (None, None)), gate, up)
    exact = [t.float().expand(200, 264).clone().requires_grad_() for t in (gate, up)]
    out = F.gelu(exact[0], approximate="tanh") * exact[1]
    for mine, truth in zip(
        ours, torch.autograd.grad(out, exact, a.float() @ b.float()), strict=True
    ):
        torch.testing.assert_close(mine, truth.half())


@pytest.mark.gpu
def test_the_gradient_of_a_gelu_gate(device, columns):
    check_gradients(device, columns)


def test_it_changes_no_layout(target, columns):
    with simulated_and_compiled(target) as kernels:
        check_gradients("cpu", columns)
    assert kernels[-1].ir["ttgir"].count("convert_layout") == 0
