"""Calls of each operator whose sizes and layouts vary, to hold replays to plain calls."""

import contextlib
import functools
from unittest import mock

import torch
from tlx import ops
from tlx.ops._runtime import replay

LENGTHS = (1, 2, 15, 16, 17, 64, 128, 129, 300, 512, 1000)


def _tensor(random, device, *shape, dtype=torch.float16):
    """Mostly dense; or else with two dimensions swapped, cut from a wider one, or unaligned."""
    form = random.choice(["dense"] * 5 + ["swapped", "cut", "unaligned"])
    sizes = list(shape)
    first = max(0, len(shape) - 3)
    if form == "swapped" and len(shape) > 1:
        sizes[first : first + 2] = sizes[first + 1], sizes[first]
    sizes[-1] += {"cut": 16, "unaligned": 1}.get(form, 0)
    values = torch.empty(sizes, device=device).normal_() if device == "cuda" else None
    made = torch.empty(sizes, dtype=dtype) if values is None else values.to(dtype)
    if form == "swapped" and len(shape) > 1:
        return made.transpose(first, first + 1)
    return made[..., -shape[-1] :]


def _offsets(device, count, rows):
    return torch.linspace(0, rows, count + 1, device=device).int()


def _attention(random, new, device):
    batch, heads, q, k = random.choice([1, 3]), random.choice([1, 4]), *random.choices(LENGTHS, k=2)
    keys = (new(batch, heads, k, 128) for _ in "kv")
    return functools.partial(ops.attention, new(batch, 4, q, 128), *keys, return_lse=True)


def _attention_backward(random, new, device):
    batch, heads, q, k = random.choice([1, 3]), random.choice([1, 4]), *random.choices(LENGTHS, k=2)
    qkv = new(batch, 4, q, 128), *(new(batch, heads, k, 128) for _ in "kv")
    saved = new(batch, 4, q, 128), new(batch, 4, q, dtype=torch.float32), new(batch, 4, q, 128)

    def backward(*tensors):
        return torch.ops.tlx.attention_backward(*tensors, None, 0.1, None, 0, None, None)

    return functools.partial(backward, *qkv, *saved)


def _attention_features(random, new, device):
    batch, q, k = random.choice([1, 3]), *random.choices(LENGTHS[5:], k=2)
    states = torch.randint(3, (-(-q // 128), -(-k // 128)), device=device)
    features = {"attn_mask": new(batch, 1, q, k), "sinks": new(2), "block_mask": states}
    qkv = (new(batch, 2, length, 64) for length in (q, k, k))
    return functools.partial(ops.attention, *qkv, is_causal=True, align="bottom_right", **features)


def _attention_varlen(random, new, device):
    count, rows = random.choice([1, 3, 600]), random.choice(LENGTHS)
    offsets = [_offsets(device, count, rows)] * 2
    qkv = (new(rows, 2, 64) for _ in "qkv")
    return functools.partial(ops.attention_varlen, *qkv, *offsets, is_causal=True)


def _attention_decode(random, new, device):
    batch, page, entries = random.choice([1, 3]), random.choice([5, 16]), random.choice(LENGTHS)
    pools = (torch.empty(9, 2, page, 64, dtype=torch.float16, device=device) for _ in "kv")
    q, k, v = (new(batch, heads, 1, 64) for heads in (4, 2, 2))
    table = torch.zeros(batch, entries, dtype=torch.int32, device=device)

    def step(*tensors):
        places = zip(("cache_seqlens", "page_table", "cu_seqlens_q"), tensors[5:], strict=False)
        return ops.attention_decode(*tensors[:5], **dict(places))

    tensors = *pools, k, v, _offsets(device, batch - 1, 3), table
    if tokens := random.choice([0, 0, 3, 70]):
        return functools.partial(
            step, new(tokens, 4, 64), *tensors, _offsets(device, batch, tokens)
        )
    return functools.partial(step, q, *tensors)


def _matmul(random, new, device):
    m, n, k = random.choice(LENGTHS), random.choice([64, 100, 256]), random.choice([24, 256])
    return functools.partial(ops.matmul, new(m, k), new(k, n))


def _swiglu(random, new, device):
    m, features, hidden = random.choice(LENGTHS), 64, random.choice([100, 256])
    weights = new(hidden, features), new(hidden, features), new(features, hidden)
    return functools.partial(ops.swiglu, new(m, features), *weights)


def _scaled_matmul(random, new, device):
    m, n, fp8 = random.choice(LENGTHS), random.choice([64, 256]), torch.float8_e4m3fn
    scales = new(m, 1, dtype=torch.float32), new(1, n, dtype=torch.float32)
    matrices = new(m, 128, dtype=fp8), new(n, 128, dtype=fp8).T
    return functools.partial(ops.scaled_matmul, *matrices, *scales)


def _grouped_matmul(random, new, device):
    groups, m, n = random.choice([1, 3, 200]), random.choice(LENGTHS), random.choice([64, 100])
    a, b = random.choice([(new(m, 24), new(groups, 24, n)), (new(24, m), new(m, n))])
    return functools.partial(ops.grouped_matmul, a, b, _offsets(device, groups, m)[1:].clone())


def _quantized_matmul(random, new, device):
    m, n, k = random.choice(LENGTHS), random.choice([64, 256]), random.choice([256, 2048])
    return functools.partial(ops.quantized_matmul, new(m, k), new(n, k, dtype=torch.int8), new(n))


def _dedup_cross_attention(random, new, device):
    users, candidates, tokens = random.choice([1, 5]), *random.choices(LENGTHS, k=2)
    tensors = *(new(candidates, 2, 64) for _ in "qkv"), *(new(tokens, 2, 64) for _ in "kv")
    offsets = _offsets(device, users, candidates), _offsets(device, users, tokens)
    return functools.partial(ops.dedup_cross_attention, *tensors, *offsets)


def _rope(random, new, device):
    x = new(random.choice([1, 2]), 4, random.choice([1, *LENGTHS]), 64)
    return functools.partial(ops.rope, x, new(1000, 32), new(1000, 32))


def varying_call(name, random, device="cpu"):
    """A call of the operator `name`. On the CPU, its tensors are not initialized."""
    return globals()[f"_{name}"](random, functools.partial(_tensor, random, device), device)


@contextlib.contextmanager
def without_replay():
    def call(replayer, args, kwargs):
        return replayer._function(*args, **kwargs)

    with mock.patch.object(replay.Replayer, "call", call):
        yield


def tensors_of(results):
    return [results] if torch.is_tensor(results) else list(results)


class Addresses(dict):
    """Numbers addresses as they first appear, which makes two calls' new tensors comparable."""

    def __init__(self, call):
        super().__init__({None: None, 0: "null"})
        self.update({t.data_ptr(): t.data_ptr() for t in call.args})

    def __missing__(self, address):
        return self.setdefault(address, f"new {len(self)}")
