"""Pointwise graphs, translated into jit functions, give what PyTorch gives."""

import json

import pytest
import torch
import triton
import triton.language as tl
from tlx.pytorch._graphs import Unsuited, value
from tlx.pytorch._pointwise.program import jit_function
from tlx.pytorch._pointwise.translator import Translator, type_of
from torch._inductor.decomposition import select_decomp_table
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

pytestmark = [pytest.mark.needs("wgmma"), pytest.mark.not_compiled]

SIZE = 64


@triton.jit
def apply(x, y, out, FUNCTION: tl.constexpr, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)
    results = FUNCTION(tl.load(x + at), tl.load(y + at))
    for number in tl.static_range(len(results)):
        tl.store(out + number * SIZE + at, results[number].to(tl.float32))


def program_of(function, x, y):
    graph = make_fx(function, select_decomp_table(), "fake")(x, y).graph
    translator = Translator()
    for node in graph.find_nodes(op="placeholder"):
        translator.bind(node, translator.program.parameter(type_of(value(node))))
    return translator.program.text([translator.step(n) for n in graph.output_node().args[0]])


def activations(x, y):
    names = "relu relu6 gelu silu mish elu selu softplus softsign hardswish hardtanh leaky_relu"
    forward = [getattr(functional, name)(x) for name in (*names.split(), "logsigmoid")]
    aten = torch.ops.aten
    backward = aten.gelu_backward(y, x), aten.silu_backward(y, x), aten.tanh_backward(y, x)
    return [*forward, functional.gelu(x, approximate="tanh"), *backward]


def floats(x, y):
    names = "abs neg exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sigmoid tanh erf"
    names += " erfc atan asinh sinh floor ceil trunc round sign isnan isinf logical_not"
    pairs = "add sub mul div maximum minimum remainder fmod atan2 copysign hypot eq lt logical_xor"
    return [
        *(getattr(torch, name)(x) for name in names.split()),
        *(getattr(torch, name)(x, y) for name in pairs.split()),
        *(x.div(y, rounding_mode=mode) for mode in ("floor", "trunc")),
        *(x**3, x**0, x.abs() ** y, 2**x, 1 - x, x / 3, x.add(y, alpha=2), x.clamp(-1, 2)),
        *(x.clamp(max=y), x.masked_fill(y > 0, -torch.inf), y.sin(), y.cos(), y.int()),
        y.to(torch.float8_e4m3fn).float(),
    ]


def integers(x, y):
    return [
        *(x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc"), x / y, x // 4, x**2, -x),
        *(x & y, x | 3, x ^ y, ~x, x << 2, x >> 1, x.abs(), x.sign(), x.maximum(y), x * 0.5),
        *(x > 0.5, x.bool(), (x > 0) + (y > 0), (x > 0) * (y > 0), ~(x > y), (x > 0) > (y > 0)),
        *(torch.where(x > y, x, 2.5), x.to(torch.uint8).neg(), x.long() * 2**33),
    ]


@pytest.mark.parametrize("function", [activations, floats, integers])
def test_translations(device, function):
    x, y = (torch.randn(SIZE, device=device) * 4 for _ in "xy")
    if function is integers:
        x, y = (x * 4).int(), torch.where(y.int() == 0, 7, y.int())
    elif function is floats:
        x[:8] = torch.tensor([0, 1e-5, -3e-3, 0.01, 2.5, torch.inf, -torch.inf, torch.nan])
    expected = torch.stack([result.float() for result in function(x, y)])
    out = torch.empty_like(expected)
    apply[(1,)](x, y, out, jit_function(program_of(function, x, y)), SIZE)
    small = 1e-5 if function is activations else 1e-9  # Some subtract nearly equal values.
    torch.testing.assert_close(out, expected, rtol=1e-4, atol=small, equal_nan=True)


def test_erf_at_every_size(device):
    x = torch.logspace(-3, 1.5, 4096, device=device) * (torch.arange(4096, device=device) % 2 - 0.5)
    x[:3], out = torch.tensor([1e-30, 1e30, -3e38]), x.new_empty(2, 4096)
    apply[(1,)](x, x, out, jit_function(program_of(lambda x, y: [x.erf(), y], x, x + 0)), 4096)
    torch.testing.assert_close(out[0].double(), x.double().erf(), rtol=5e-6, atol=0)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, y: [x.lgamma()], "aten.lgamma, which has no translation"),
        (lambda x, y: [x.cumsum(0)], "which is not pointwise"),
        (lambda x, y: [x.double()], "torch.float64"),
        (lambda x, y: [x.int() ** y.int()], "a power of integers"),
    ],
)
def test_what_has_no_translation(function, reason):
    with pytest.raises(Unsuited, match=reason):
        program_of(function, torch.ones(2), torch.ones(2))


@pytest.mark.parametrize(
    "step",
    [
        ["print", "float32", 0],
        ["cast", "float32) or (1", 0],
        ["constant", "int32", "1 + 1"],
        ["exp", "float32", "0)"],
        ["argument", None, "0; 1"],
    ],
)
def test_a_program_is_never_source(step):
    with pytest.raises(ValueError):
        jit_function(json.dumps([1, [["argument", "float32", 0], step], [1]]))
