"""Inputs for the examples that show only a call, and checks of what those leave behind.

Each function is a generator: it yields the names that its example uses, and gets back all names
once the example has run on the simulator.
"""

from pathlib import Path

import tlx
import torch
import triton
import triton.language as tl
from torch.nn.functional import gelu
from torch.nn.functional import scaled_dot_product_attention as sdpa

SETUPS = {}


def example(page, text):
    """Declare the set-up of the first example on `page` that contains `text`."""
    return lambda setup: SETUPS.setdefault((f"docs/{page}", text), setup)


def halves(*shape):
    return torch.randn(shape).half()


def assert_close(out, expected):
    torch.testing.assert_close(out.float(), expected.float(), atol=2e-2, rtol=2e-2)


@triton.jit
def through_a_buffer(x, out):
    buffer = tlx.local_alloc((64,), tl.float32, 1)[0]
    tlx.local_store(buffer, tl.load(x + tl.arange(0, 64)))
    tl.store(out + tl.arange(0, 64), tlx.local_load(buffer))


@triton.jit
def in_place(x, BLOCK: tl.constexpr):
    through_a_buffer(x, x)


@example("amd.md", "tlx.compile(kernel, *args")
@example("blackwell.md", "tlx.compile(kernel, *args")
def any_kernel():
    x, out = torch.randn(64), torch.zeros(64)
    names = yield dict(kernel=through_a_buffer, grid=(1,), args=(x, out))
    assert names["compiled"].binary and torch.equal(out, x)


@example("simulator.md", "tlx.draw(")
def pictures():
    x = torch.randn(64)
    names = yield dict(x=x, kernel=in_place, my_op=lambda x: in_place[(1,)](x, BLOCK=64))
    assert names["files"] and all(Path(file).is_file() for file in [*names["files"], "memory.svg"])


@example("attention.md", "tlx.ops.attention(")
@example("simulator.md", "tlx.ops.attention(q, k, v)")
def attention():
    q, k, v = halves(3, 1, 1, 40, 64)
    names = yield dict(q=q, k=k, v=v)
    assert_close(names["out"], sdpa(q, k, v))


@example("attention.md", "tlx.ops.attention_varlen(")
def packed_attention():
    q, k, v = halves(3, 40, 1, 64)
    offsets = torch.tensor([0, 10, 40], dtype=torch.int32)
    names = yield dict(q=q, k=k, v=v, cu_seqlens_q=offsets, cu_seqlens_k=offsets)
    assert_close(names["out"][10:, 0], sdpa(q[10:, 0], k[10:, 0], v[10:, 0]))


@example("attention.md", "score_mod=")
def own_functions():
    (q, k, v), table, at = halves(3, 1, 1, 256, 64), torch.randn(1, 9), torch.arange(256)
    names = yield dict(q=q, k=k, v=v, table=table, documents=at // 130, length=256)
    bias = table[:, (at[:, None] - at).abs().clamp(max=8)].half()
    bias = bias.masked_fill(at[:, None] // 130 != at // 130, -torch.inf)
    assert_close(names["out"], sdpa(q, k, v, bias))


@example("attention.md", "activation=")
def hstu():
    (q, k, v), offsets = halves(3, 40, 1, 64), torch.tensor([0, 40], dtype=torch.int32)
    names = yield dict(q=q, k=k, v=v, offsets=offsets, max_length=40)
    weights = torch.nn.functional.silu(q[:, 0] @ k[:, 0].T / 8).tril() / 40
    assert_close(names["out"][:, 0], weights @ v[:, 0])


@example("ops.md", "tlx.ops.matmul(")
def matmul():
    a, w = halves(2, 32, 64)
    names = yield dict(a=a, w=w)
    assert_close(names["out"], gelu(a.float() @ w.float().T))


@example("grouped-and-low-bit.md", "tlx.ops.grouped_matmul(")
def grouped_matmul():
    tokens, weights = halves(10, 32), halves(2, 16, 32)
    names = yield dict(tokens=tokens, weights=weights, offs=torch.tensor([3, 10]).int())
    assert_close(names["out"][3:], tokens[3:].float() @ weights[1].float().T)


@example("grouped-and-low-bit.md", "tlx.ops.scaled_matmul(")
def scaled_matmul():
    a, w = torch.randn(2, 32, 128).to(torch.float8_e4m3fn)
    names = yield dict(a=a, w=w, scale_a=torch.tensor(0.5), scale_b=torch.tensor(0.25))
    assert_close(names["out"], a.float() @ w.float().T / 8)


@example("grouped-and-low-bit.md", "tlx.ops.quantized_matmul(")
def quantized_matmul():
    a, weight = halves(16, 128), torch.randint(-128, 128, (32, 128), dtype=torch.int8)
    names = yield dict(a=a, weight=weight, scales=torch.full((32,), 2**-7).half())
    assert_close(names["out"], a.float() @ weight.float().T / 128)


@example("ops.md", "tlx.ops.dedup_cross_attention(")
def dedup_cross_attention():
    (q, k, v), (keys, values) = halves(3, 1, 1, 64), halves(2, 20, 1, 64)
    offsets = dict(candidate_offsets=torch.tensor([0, 1]), history_offsets=torch.tensor([0, 20]))
    names = yield dict(q=q, k=k, v=v, history_k=keys, history_v=values, **offsets)
    seen = torch.cat([keys, k])[:, 0], torch.cat([values, v])[:, 0]
    assert_close(names["out"][:, 0], sdpa(q[:, 0], *seen))


@example("ops.md", "tlx.ops.rope(")
def rope():
    x = halves(1, 2, 16, 64)
    names = yield dict(x=x, cos=torch.zeros(16, 32), sin=torch.ones(16, 32))  # A quarter turn.
    assert_close(names["out"], torch.cat([-x[..., 32:], x[..., :32]], -1))


@example("pytorch.md", 'backend="tlx"')
def backend():
    model, x = torch.nn.Linear(64, 32).half().requires_grad_(False), halves(8, 64)
    names = yield dict(model=model, x=x)
    assert [decision.replaced for decision in names["decisions"]] == [True]
    assert_close(names["out"], model(x))


@example("pytorch.md", "activate_for_sdpa")
def eager_sdpa():
    q, k, v = (halves(1, 2, 32, 64) for _ in range(3))
    names = yield dict(q=q, k=k, v=v)
    sdpa = torch.nn.functional.scaled_dot_product_attention
    assert_close(names["out"], sdpa(q, k, v, is_causal=True))


@example("pytorch.md", "register_with_transformers")
def hugging_face():
    import transformers
    from pytorch.models import tiny_model

    original, tokens = tiny_model("gpt2", "cpu"), torch.arange(9)[None]
    original.save_pretrained("model")
    names = yield dict(transformers=transformers, name="model")
    with tlx.simulate():
        ours = names["model"](tokens).logits
    torch.testing.assert_close(ours, original(tokens).logits, atol=0.1, rtol=0)
