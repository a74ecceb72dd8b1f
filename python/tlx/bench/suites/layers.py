"""The linear layers of real models, in both passes: products alone, and a SwiGLU block."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from random import Random
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from tlx import ops
from tlx.bench.cases import Call, Case, Problem, compiled, random


class Model(NamedTuple):
    """A transformer's widths."""

    features: int
    qkv: int
    hidden: int
    vocabulary: int
    gated: bool = True


_MODELS = {
    "GPT-2": Model(768, 2304, 3072, 50304, gated=False),
    "BERT-large": Model(1024, 3072, 4096, 30528, gated=False),
    "Whisper-large": Model(1280, 3840, 5120, 51872, gated=False),
    "Qwen2.5-0.5B": Model(896, 1152, 4864, 151936),
    "Qwen2.5-1.5B": Model(1536, 2048, 8960, 151936),
    "Llama-3.2-1B": Model(2048, 3072, 8192, 128256),
    "Gemma-2-2B": Model(2304, 4096, 9216, 256000),
    "Phi-3-mini": Model(3072, 9216, 8192, 32064),
    "Qwen2.5-7B": Model(3584, 4608, 18944, 152064),
    "Llama-2-7B": Model(4096, 12288, 11008, 32000),
    "Llama-3-8B": Model(4096, 6144, 14336, 128256),
    "Llama-2-13B": Model(5120, 15360, 13824, 32000),
    "Llama-3-70B": Model(8192, 10240, 28672, 128256),
}
_SHAPES, _MAX_TOKENS_LOG2 = 50, 15
_MAX_FLOPS, _MAX_ELEMENTS = 4e12, 2**29  # Larger products take long, and show nothing new.
_PASSES = ("forward", "input gradient", "weight gradient")
_BLOCKS = ("Qwen2.5-0.5B", "Qwen2.5-1.5B", "Llama-3.2-1B", "Llama-3-8B")
_BLOCK_TOKENS = 8192


class Product(NamedTuple):
    """One pass of a layer whose weight is [outputs, inputs]."""

    layer: str
    direction: str
    tokens: int
    outputs: int
    inputs: int


def products(seed: int) -> Iterator[Product]:
    """Layers and passes drawn evenly, and tokens evenly in their logarithm."""
    draw, count = Random(seed), 0
    while count < _SHAPES:
        name, model = draw.choice(list(_MODELS.items()))
        layers = {
            "qkv": (model.qkv, model.features),
            "out": (model.features, model.features),
            "up": (model.hidden * (draw.choice((1, 2)) if model.gated else 1), model.features),
            "down": (model.features, model.hidden),
            "head": (model.vocabulary, model.features),
        }
        layer, (n, k) = draw.choice(list(layers.items()))
        m = round(2 ** draw.uniform(0, _MAX_TOKENS_LOG2))
        if 2 * m * n * k <= _MAX_FLOPS and max(m * n, n * k, m * k) <= _MAX_ELEMENTS:
            count += 1
            yield Product(f"{name} {layer}", draw.choice(_PASSES), m, n, k)


def operands(product: Product, make: Callable[..., torch.Tensor]) -> tuple[torch.Tensor, ...]:
    """As autograd lays them out for `nn.Linear`. `make` takes a shape."""
    _, direction, m, n, k = product
    if direction == "forward":
        return make(m, k), make(n, k).T
    return (make(m, n), make(n, k)) if direction == "input gradient" else (make(m, n).T, make(m, k))


def _corners(matrix: torch.Tensor) -> torch.Tensor:
    """Elements of every tile, at positions that differ from tile to tile."""
    return matrix[::13, ::7]


def product_problem(product: Product, dtype: torch.dtype, device: str) -> Problem:
    """The product alone."""
    a, b = operands(product, functools.partial(random, dtype=dtype, device=device))
    return Problem(
        {"tlx": lambda: lambda: ops.matmul(a, b), "cublas": lambda: lambda: torch.mm(a, b)},
        lambda: [a[::13].float() @ b[:, ::7].float()],
        _corners,
    )


def product_cases(dtype: torch.dtype, seed: int = 0) -> Iterator[Case]:
    """Fifty products, with 1 to 32k tokens."""
    for product in products(seed):
        layer, direction, m, n, k = product
        build = functools.partial(product_problem, product, dtype)
        name = f"{layer}, {direction}, {m}x{n}x{k}"
        yield Case("Linear layers", name, dtype, build, "TFLOP/s", 2 * m * n * k)


def _block(x: torch.Tensor, *weights: torch.Tensor) -> torch.Tensor:
    return F.linear(F.silu(F.linear(x, weights[0])) * F.linear(x, weights[1]), weights[2])


def swiglu_problem(tokens: int, model: Model, dtype: torch.dtype, device: str) -> Problem:
    """The result and all four gradients."""
    features, hidden = model.features, model.hidden
    x, grad = random(2, tokens, features, dtype=dtype, device=device)
    shapes = (hidden, features), (hidden, features), (features, hidden)
    weights = [random(*shape, dtype=dtype, device=device) * shape[1] ** -0.5 for shape in shapes]

    def step(block: Callable[..., torch.Tensor], dtype: torch.dtype = dtype) -> Call:
        leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in (x, *weights)]

        def call() -> Any:
            out = block(*leaves)
            return out, *torch.autograd.grad(out, leaves, grad.to(dtype))

        return call

    return Problem(
        {
            "tlx": lambda: step(ops.swiglu),
            "torch": lambda: step(_block),
            # Graphs would only hide host time, which is not counted, and add copies of the inputs.
            "autotuned": lambda: step(compiled(_block, mode="max-autotune-no-cudagraphs")),
        },
        lambda: [result.detach() for result in step(_block, torch.float32)()],
    )


def swiglu_cases(dtype: torch.dtype) -> Iterator[Case]:
    """The MLPs of four models."""
    for name in _BLOCKS:
        model = _MODELS[name]
        build = functools.partial(swiglu_problem, _BLOCK_TOKENS, model, dtype)
        shape = f"{name}, {_BLOCK_TOKENS}x{model.hidden}x{model.features}"
        flops = 18 * _BLOCK_TOKENS * model.features * model.hidden
        yield Case("SwiGLU, forward and backward", shape, dtype, build, "TFLOP/s", flops)
