"""Epilogues of kinds that the library does not use itself are right, in each kind of variant."""

import pytest
import tlx
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from tlx.ops._gemm.dense import hopper
from tlx.ops._gemm.dense.hopper_configs import Config
from triton.language.extra import libdevice

from ops.calls import without_replay
from ops.gemm.epilogues import integers

pytestmark = [pytest.mark.needs("wgmma"), pytest.mark.not_compiled, pytest.mark.sweep]

M, N, K = 140, 264, 136


@triton.jit
def _soft_cap(acc, cap, SLOPE: tl.constexpr = 0.25):
    return cap * libdevice.tanh(acc / cap), tl.where(acc > 0, acc, SLOPE * acc), 1.0


def soft_cap(acc, device):
    expected = 30 * (acc / 30).tanh(), F.leaky_relu(acc, 0.25), torch.ones_like(acc)
    return tlx.ops.Epilogue(_soft_cap, (None, torch.bfloat16, torch.float32)), (30.0,), expected


@triton.jit
def _requantize(acc, scale, zero):
    level = tl.floor(acc * scale + 0.5).to(tl.int32) + zero
    return tl.minimum(tl.maximum(level, -128), 127), level.to(tl.int64) << 33


def requantize(acc, device):
    scale, zero = integers(device, M, 1) * 2, integers(device, N, dtype=torch.int8)
    level = (acc * scale + 0.5).floor().long() + zero
    epilogue = tlx.ops.Epilogue(_requantize, (torch.int8, torch.int64))
    return epilogue, (scale, zero), (level.clamp(-128, 127), level << 33)


@triton.jit
def _one_hot_gradient(acc, logsumexp, labels, columns):
    return tl.exp(acc / 16 - logsumexp) - (labels == columns).to(tl.float32)


def one_hot_gradient(acc, device):
    labels, logsumexp = torch.randint(N, (M, 1), device=device), (acc / 16).logsumexp(1, True)
    expected = (acc / 16).softmax(1) - F.one_hot(labels[:, 0], N)
    inputs = logsumexp, labels, torch.arange(N, device=device)
    return tlx.ops.Epilogue(_one_hot_gradient), inputs, (expected,)


@triton.jit
def _adam(grad, weight, mean, square, rate):
    mean, square = 0.9 * mean + 0.1 * grad, 0.99 * square + 0.01 * grad * grad
    return weight - rate * mean / (tl.sqrt(square) + 1e-3), mean, square


def adam(grad, device):
    weight, mean = integers(device, N, M).T, integers(device, M, N, dtype=torch.float32)
    square, rate = mean * mean, torch.full((), 0.5, device=device)
    means = 0.9 * mean + 0.1 * grad, 0.99 * square + 0.01 * grad * grad
    expected = weight - rate * means[0] / (means[1].sqrt() + 1e-3), *means
    epilogue = tlx.ops.Epilogue(_adam, (None, torch.float32, torch.float32))
    return epilogue, (weight, mean, square, rate), expected


@triton.jit
def _branching(acc, terms, flag):
    power = acc / 64
    for _ in range(terms):
        power = power * 0.5 + 1
    if flag:
        power = -power
    return power


def branching(acc, device):
    inputs = torch.tensor(2, device=device, dtype=torch.int32), torch.tensor(True, device=device)
    return tlx.ops.Epilogue(_branching), inputs, (-(acc / 256 + 1.5),)


CHOICES = {
    "wide": (Config(2, 128), 1),
    "swapped": (Config(1, 96, swapped=True), 1),
    "cluster split": (Config(1, 32, swapped=True, splits=2), 1),
    "second kernel": (Config(1, 64), 2),
}


@pytest.mark.parametrize("choice", CHOICES)
@pytest.mark.parametrize("case", [soft_cap, requantize, one_hot_gradient, adam, branching])
def test_an_epilogue_matches_pytorch(device, case, choice, monkeypatch):
    monkeypatch.setattr(hopper, "choose_config", lambda *_: CHOICES[choice])
    a, b = integers(device, M, K), integers(device, N, K).T
    epilogue, inputs, expected = case(a.float() @ b.float(), device)
    with without_replay():
        results = tlx.ops.fused_matmul(a, b, epilogue, *inputs)
    results = results if isinstance(results, tuple) else (results,)
    for result, exact in zip(results, expected, strict=True):
        torch.testing.assert_close(result, exact.to(result.dtype))
