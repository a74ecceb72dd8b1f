"""`tlx demo`: warp-specialized attention, on the GPU or else in the simulator."""

from __future__ import annotations

import contextlib

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import tlx
from tlx.cli.machine import Machine, survey
from tlx.cli.progress import say, tracked
from tlx.ops import attention
from tlx.ops._attention.op import launch_forward
from tlx.ops._runtime.launch import planner
from tlx.targets import DEFAULT_TARGET
from tlx.timing import device_times

_GPU_SHAPE = (4, 16, 4096, 128)
_SIMULATED_SHAPE = (1, 2, 512, 128)
_TOLERANCE = 1e-3  # Of the relative error; rounding to fp16 alone gives 3e-4.


def _check(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, is_causal: bool) -> bool:
    ours = attention(q, k, v, is_causal=is_causal).float()
    exact = scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=is_causal)
    error = float((ours - exact).norm() / exact.norm())
    kind = "causal" if is_causal else "full"
    verdict = "matches" if error < _TOLERANCE else "DOES NOT MATCH"
    say(f"  {kind:6}  {verdict} PyTorch (relative error {error:.1e} against fp32)")
    return error < _TOLERANCE


def _time(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, is_causal: bool) -> None:
    batch, heads, length, dim = q.shape
    tera = 4 * batch * heads * length**2 * dim / (2 if is_causal else 1) / 1e12
    problem = torch.backends.cuda.SDPAParams(q, k, v, None, 0.0, is_causal, False)
    has_cudnn = torch.backends.cuda.can_use_cudnn_attention(problem)
    peer = "cuDNN" if has_cudnn else "PyTorch"
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION) if has_cudnn else contextlib.nullcontext():
        calls = {
            "TLX": lambda: attention(q, k, v, is_causal=is_causal),
            peer: lambda: scaled_dot_product_attention(q, k, v, is_causal=is_causal),
        }
        seconds = device_times(calls, rounds=6, seconds=0.05)
    speeds = ", ".join(f"{name} {tera / time:.0f} TFLOP/s" for name, time in seconds.items())
    say(f"          {speeds}: {seconds[peer] / seconds['TLX']:.2f}x")


def _on_gpu() -> bool:
    q, k, v = torch.randn(3, *_GPU_SHAPE, dtype=torch.float16, device="cuda")
    say(f"tlx.ops.attention on {torch.cuda.get_device_name()}, fp16 {list(_GPU_SHAPE)}")
    right = True
    for is_causal in tracked((False, True), "Compiling and timing"):
        right &= _check(q, k, v, is_causal)
        _time(q, k, v, is_causal)
    return right


def _in_simulator() -> bool:
    q, k, v = torch.randn(3, *_SIMULATED_SHAPE).half()
    say(f"Compiling attention for {DEFAULT_TARGET}; nothing runs on hardware or is timed.\n")
    plan = launch_forward.plan(q, k, v, torch.empty_like(q), None, 1.0, target=DEFAULT_TARGET)
    say(plan.launches[0].compile().report)
    say(f"\ntlx.ops.attention in the CPU simulator, fp16 {list(_SIMULATED_SHAPE)}")
    with tlx.simulate(target=DEFAULT_TARGET):
        checks = [_check(q, k, v, is_causal) for is_causal in tracked((False, True), "Simulating")]
    say("  The simulator found no deadlock and no race.")
    return all(checks)


def run(machine: Machine | None = None) -> int:
    """Run the demonstration, and give 1 if a result is wrong."""
    gpu = (machine or survey()).gpu
    torch.manual_seed(0)
    if gpu and not planner("attention", gpu.name):
        say(f"tlx.ops.attention has no kernel for {gpu.name}.")
        gpu = None
    return int(not (_on_gpu() if gpu else _in_simulator()))
