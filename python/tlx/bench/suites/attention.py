"""Attention on dense batches, in both passes; mostly at 16,384 tokens of hidden size 2,048."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from tlx import ops
from tlx.bench import flash_attention
from tlx.bench.cases import Call, Case, Problem, backward_of, compiled, random
from tlx.bench.plain_triton.attention import attention as plain_attention

TOKENS, _HIDDEN = 16384, 2048
PASSES = {False: "forward", True: "backward"}
_FP8_TOLERANCE = 0.05  # Rounding the weights to three bits of mantissa costs half of this.
Attend = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Workload:
    """Self-attention. The first four fields are the queries' shape."""

    batch: int
    heads: int
    length: int
    head_dim: int
    causal: bool = False
    backward: bool = False
    kv_heads: int | None = None
    value_dim: int | None = None
    window: int | None = None  # How many keys a causal query sees before its own.
    spread: float = 1  # The scores' standard deviation.
    fp8: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether kernels that are written for regular shapes take it."""
        regular = self.head_dim in (64, 128) and self.length % 128 == 0
        return regular and not (self.kv_heads or self.value_dim or self.window or self.fp8)

    @property
    def flops(self) -> float:
        """Of the scores that the mask leaves. The backward pass has five products against two."""
        pairs: float = self.length**2
        if self.causal:
            pairs = (pairs - max(self.length - (self.window or self.length), 0) ** 2) / 2
        value_dim = self.value_dim or self.head_dim
        depth = 3 * self.head_dim + 2 * value_dim if self.backward else self.head_dim + value_dim
        return 2 * self.batch * self.heads * pairs * depth

    def case(self, group: str, shape: str, dtype: torch.dtype) -> Case:
        build = functools.partial(problem, self, dtype)
        return Case(group, shape, dtype, build, "TFLOP/s", self.flops)


def sdpa(backend: SDPBackend, causal: bool) -> Attend:
    """PyTorch's attention, held to one back end."""

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(backend):
            grouped = q.shape[1] != k.shape[1]
            return scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=grouped)

    return attend


def _flex(work: Workload, device: str) -> Attend:
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    def sees(batch: Any, head: Any, query: Any, key: Any) -> Any:
        return (query >= key) & (query - key <= work.window) if work.window else query >= key

    sizes = None, None, work.length, work.length
    mask = create_block_mask(sees, *sizes, device) if work.causal else None
    grouped = bool(work.kv_heads)
    return functools.partial(compiled(flex_attention), block_mask=mask, enable_gqa=grouped)


def _flash_attention(peer: str, **options: Any) -> Attend:
    attend = flash_attention.function(peer, "flash_attn_func", **options)
    return lambda *qkv: attend(*(tensor.transpose(1, 2) for tensor in qkv)).transpose(1, 2)


def implementations(work: Workload, device: str) -> dict[str, Callable[[], Attend]]:
    """For each contender that has the workload's features, what prepares its function."""
    causal, found = work.causal, dict[str, Callable[[], Attend]]()
    window: dict[str, Any] = {"window_size": (work.window, 0)} if work.window else {}
    found["tlx"] = lambda: functools.partial(ops.attention, is_causal=causal, **window)
    for peer in flash_attention.peers(full_build=work.backward or bool(window)):
        if peer == "fa3" or not work.fp8:
            found[peer] = functools.partial(_flash_attention, peer, causal=causal, **window)
    if not window and not work.fp8:
        found["cudnn"] = functools.partial(sdpa, SDPBackend.CUDNN_ATTENTION, causal)
        if not work.value_dim:
            found["flash"] = functools.partial(sdpa, SDPBackend.FLASH_ATTENTION, causal)
    if work.is_plain or window:
        found["flex"] = functools.partial(_flex, work, device)
    if work.is_plain:
        found["triton"] = lambda: functools.partial(plain_attention, is_causal=causal)
    return found


def exact(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, window: int | None = None
) -> torch.Tensor:
    """Attention of one head. The last query stands at the last key."""
    scores = q @ k.T * q.shape[-1] ** -0.5
    if causal:
        shift, seen = len(k) - len(q), torch.ones_like(scores, dtype=torch.bool)
        seen = seen.tril_(shift).triu_(shift - window if window else -len(q))
        scores = scores.masked_fill(~seen, -torch.inf)
    return scores.softmax(-1) @ v


def exact_gradients(
    attend: Attend, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, grad: torch.Tensor
) -> list[torch.Tensor]:
    """Those of the last of a group's heads in `q`, and of the one head `k` and `v`, in fp32."""
    heads = zip(q.float(), grad.float(), strict=True)
    dq, dk, dv = zip(
        *(backward_of(attend, (rows, k.float(), v.float()), each)() for rows, each in heads),
        strict=True,
    )
    return [dq[-1], torch.stack(dk).sum(0), torch.stack(dv).sum(0)]


def _last_head(tensor: torch.Tensor) -> torch.Tensor:
    return tensor[-1, -1]


def problem(work: Workload, dtype: torch.dtype, device: str) -> Problem:
    """Attention over [batch, heads, length, head_dim], checked on its last head."""
    kv_heads, value_dim = work.kv_heads or work.heads, work.value_dim or work.head_dim
    q, k, v, grad = (
        random(work.batch, heads, work.length, dim, dtype=dtype, device=device)
        for heads, dim in zip(
            (work.heads, kv_heads, kv_heads, work.heads),
            (work.head_dim, work.head_dim, value_dim, value_dim),
            strict=True,
        )
    )
    inputs = [t.to(torch.float8_e4m3fn if work.fp8 else dtype) for t in (q * work.spread, k, v)]

    def reference() -> Sequence[torch.Tensor]:
        attend = functools.partial(exact, causal=work.causal, window=work.window)
        if not work.backward:
            return [attend(*(_last_head(tensor).float() for tensor in inputs))]
        group = -1, slice(-work.heads // kv_heads, None)
        return exact_gradients(attend, inputs[0][group], k[-1, -1], v[-1, -1], grad[group])

    def prepare(make: Callable[[], Attend]) -> Call:
        if work.backward:
            return backward_of(make(), inputs, grad)
        return functools.partial(make(), *inputs)

    makers = implementations(work, device)
    return Problem(
        {name: functools.partial(prepare, make) for name, make in makers.items()},
        reference,
        _last_head,
        tolerance=_FP8_TOLERANCE if work.fp8 else None,
        arguments={"attention": inputs}
        if work.is_plain and not (work.causal or work.backward)
        else {},
    )


def _standard(head_dim: int, length: int, **features: Any) -> Workload:
    """`length` is in units of 1,024."""
    return Workload(
        TOKENS // (length << 10), _HIDDEN // head_dim, length << 10, head_dim, **features
    )


def _sweep(
    group: str, head_dim: int, lengths: Sequence[int], dtype: torch.dtype, **features: Any
) -> Iterator[Case]:
    for causal, length in itertools.product((False, True), lengths):
        work = _standard(head_dim, length, causal=causal, **features)
        yield work.case(f"{group}{', causal' * causal}", f"{length}k", dtype)


def forward_cases(dtype: torch.dtype) -> Iterator[Case]:
    """The forward pass, without autograd."""
    for dim in (128, 64):
        yield from _sweep(f"Attention forward, head dim {dim}", dim, (1, 4, 16), dtype)


def backward_cases(dtype: torch.dtype) -> Iterator[Case]:
    """The backward pass alone, through autograd."""
    for dim in (128, 64):
        group = f"Attention backward, head dim {dim}"
        yield from _sweep(group, dim, (1, 4, 16), dtype, backward=True)


def head_dim_cases(dtype: torch.dtype) -> Iterator[Case]:
    """Both passes at the other common head dims, and with DeepSeek's narrower values."""
    dims = (96, None), (192, None), (192, 128), (256, None)
    for backward, (dim, value_dim), causal in itertools.product(PASSES, dims, (False, True)):
        work = _standard(dim, 4, causal=causal, backward=backward, value_dim=value_dim)
        shape = f"{dim}{f' and {value_dim}' * bool(value_dim)}{', causal' * causal}"
        yield work.case(f"Attention at other head dims, {PASSES[backward]}, 4k", shape, dtype)


def grouped_cases(dtype: torch.dtype) -> Iterator[Case]:
    """Both passes, causal, with fewer KV heads."""
    shapes = (2, 32, 4096, 8), (1, 64, 8192, 8), (4, 32, 2048, 1), (1, 8, 8192, 1)
    for backward, (batch, heads, length, kv_heads) in itertools.product(PASSES, shapes):
        work = Workload(batch, heads, length, 128, True, backward, kv_heads)
        shape = f"{heads} on {kv_heads}, {batch} x {length >> 10}k"
        yield work.case(f"Attention variants, grouped heads, {PASSES[backward]}", shape, dtype)


def window_cases(dtype: torch.dtype) -> Iterator[Case]:
    """Both passes under a causal sliding window."""
    shapes = (128, 8, 1024), (128, 16, 4096), (64, 4, 128)
    for backward, (dim, length, window) in itertools.product(PASSES, shapes):
        work = _standard(dim, length, causal=True, backward=backward, window=window)
        shape = f"{window} of {length}k, head dim {dim}"
        yield work.case(f"Attention variants, windows, {PASSES[backward]}", shape, dtype)


def wide_score_cases(dtype: torch.dtype) -> Iterator[Case]:
    """The forward pass on scores that are spread as a trained model's are."""
    for spread, dim, causal in itertools.product((3, 6), (128, 64), (False, True)):
        work = _standard(dim, 4, causal=causal, spread=spread)
        shape = f"head dim {dim}{', causal' * causal}"
        yield work.case(f"Attention on wide scores, spread {spread}, 4k", shape, dtype)


def fp8_cases(dtype: torch.dtype) -> Iterator[Case]:
    """The forward pass in FP8, whose result is bf16."""
    for dim in (128, 256) if dtype == torch.bfloat16 else ():
        yield from _sweep(f"Attention in FP8, head dim {dim}", dim, (1, 4, 16), dtype, fp8=True)
