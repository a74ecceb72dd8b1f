"""FlexAttention's forward and backward pass under `backend="tlx"`, and under Inductor."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

import tlx
import torch
from tlx import timing
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

PATTERNS = ("causal", "document", "sliding", "prefix", "alibi", "softcap")


def mods(pattern: str, heads: int, length: int, device: str) -> tuple[Any, Any]:
    """The `score_mod` and the `mask_mod`."""
    ends = torch.tensor([0.17, 0.27, 0.61, 0.71], device=device) * length
    document = torch.bucketize(torch.arange(length, device=device), ends).int()
    slopes = torch.exp2(-torch.arange(1, heads + 1, device=device) * 8.0 / heads)
    window, prefix = length // 4, length * 1000 // 4096

    def causal(b: Any, h: Any, q: Any, k: Any) -> Any:
        return k <= q

    return {
        "causal": (None, causal),
        "document": (None, lambda b, h, q, k: (document[q] == document[k]) & (k <= q)),
        "sliding": (None, lambda b, h, q, k: (k <= q) & (q - k < window)),
        "prefix": (None, lambda b, h, q, k: (k <= q) | (k < prefix)),
        "alibi": (lambda score, b, h, q, k: score + slopes[h] * (k - q), causal),
        "softcap": (lambda score, b, h, q, k: 30 * torch.tanh(score / 30), causal),
    }[pattern]


def steps(
    pattern: str, shape: tuple[int, ...], mode: str | None = None, device: str = "cuda"
) -> dict[str, Callable[[], Any]]:
    """For Inductor and for us, a function that gives the result and the three gradients."""
    score_mod, mask_mod = mods(pattern, *shape[1:3], device)
    blocks = create_block_mask(mask_mod, None, None, shape[2], shape[2], device)
    *inputs, grad = torch.randn(4, *shape, device=device, dtype=torch.bfloat16)

    def stepper(**how: Any) -> Callable[[], Any]:
        attend = torch.compile(flex_attention, dynamic=False, **how)

        def step() -> Any:
            leaves = [each.detach().requires_grad_() for each in inputs]
            out = attend(*leaves, score_mod, blocks)
            return out.detach(), *torch.autograd.grad(out, leaves, grad)

        return step

    ours = stepper(backend=tlx.pytorch.backend, options={"tlx.replace": "supported"})
    return {"inductor": stepper(mode=mode), "tlx": ours}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patterns", nargs="+", choices=PATTERNS, default=PATTERNS)
    parser.add_argument("--shape", nargs=4, type=int, default=(4, 16, 4096, 128))
    parser.add_argument("--mode", default="max-autotune-no-cudagraphs", help="for Inductor")
    args = parser.parse_args()
    print(torch.cuda.get_device_name(), torch.__version__, args.mode, args.shape)
    for pattern in args.patterns:
        torch.compiler.reset()
        calls = steps(pattern, args.shape, args.mode)
        pairs = zip(calls["tlx"](), calls["inductor"](), strict=True)
        error = max(float((x - y).float().norm() / y.float().norm()) for x, y in pairs)
        theirs, ours = (1e6 * seconds for seconds in timing.device_times(calls, 6, 0.05).values())
        found = f"inductor {theirs:.0f} us, tlx {ours:.0f} us, {theirs / ours:.2f} x"
        print(f"{pattern}: {found}, difference {error:.0e}", flush=True)


if __name__ == "__main__":
    main()
