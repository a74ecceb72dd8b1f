"""Seeded problems that combine attention's features, and their comparison with the reference."""

import random
from dataclasses import dataclass, field

import tlx
import torch
import triton
import triton.language as tl

from ops.attention.reference import ACTIVATIONS, make, reference
from ops.checks import assert_as_accurate


@triton.jit
def squash(score, b, h, q_idx, kv_idx, top, gains):
    return top * tl.sigmoid(score * tl.load(gains + h)) - 0.01 * tl.abs(q_idx - kv_idx + b)


@triton.jit
def squash_grad(grad, score, b, h, q_idx, kv_idx, top, gains):
    gain = tl.load(gains + h)
    gate = tl.sigmoid(score * gain)
    return grad * top * gain * gate * (1 - gate)


@triton.jit
def same_colour(b, h, q_idx, kv_idx, colours, count):
    return (tl.load(colours + q_idx) + b + h) % count != tl.load(colours + kv_idx)


@dataclass
class Problem:
    rng: random.Random
    device: str
    lengths: list  # Of each batch entry or packed sequence: (queries, keys).
    heads: tuple
    dim: int
    dtype: torch.dtype
    packed: bool
    options: dict = field(default_factory=dict)  # For us and the reference alike.
    ours: dict = field(default_factory=dict)
    theirs: dict = field(default_factory=dict)

    @property
    def shape(self):
        """Of the scores, unless the batch is packed."""
        return len(self.lengths), self.heads[0], *self.lengths[0]

    @property
    def longest(self):
        return max(map(max, self.lengths))

    def randn(self, *shape):
        return torch.randn(shape, device=self.device)

    def broadcast(self, shape):
        """`shape` with some sizes of 1, and perhaps without the first."""
        return [self.rng.choice([1, size, size]) for size in shape][self.rng.choice([0, 0, 1, 2]) :]


def _window(p):
    sides = [-1, 0, p.rng.randrange(p.longest // 4), p.rng.randrange(p.longest)]
    p.options["window_size"] = p.rng.choice(sides[1:]), p.rng.choice(sides)


def _alibi(p):
    shape = p.rng.choice([p.shape[1:2], p.shape[:2]])
    p.options["alibi_slopes"] = p.randn(*shape).abs() / 32


def _bias(p):
    shape = p.broadcast(p.shape[:3])
    dtype = p.rng.choice([p.dtype, torch.float32])
    p.options["attn_mask"] = p.randn(*shape, p.shape[3]).to(dtype).requires_grad_()


def _score_mod(p):
    gains = 0.5 + p.randn(p.heads[0]).abs() / 4
    p.ours |= {"score_mod": squash, "score_grad": squash_grad, "score_args": (4.0, gains)}
    p.theirs["score_mod"] = lambda score, b, h, q, kv: (
        4 * (score * gains[h]).sigmoid() - 0.01 * (q - kv + b).abs().to(score.dtype)
    )


def _mask_mod(p):
    colours = torch.randint(3, (p.longest,), device=p.device, dtype=torch.int32)
    p.ours |= {"mask_mod": same_colour, "mask_args": (colours, 3)}
    p.theirs["mask_mod"] = lambda b, h, q, kv: (colours[q] + b + h) % 3 != colours[kv]


def _block_mask(p):
    size = p.rng.choice([(128, 128), (128, 128), (64, 256), (48, 40)])
    blocks = [-(-length // side) for length, side in zip(p.lengths[0], size, strict=True)]
    states = torch.randint(-1, 3, (*p.broadcast(p.shape[:2]), *blocks), device=p.device)
    states[..., -1, 0] = 1
    p.options |= {"block_mask": states.clamp(min=0).to(torch.int8), "block_size": size}


def _activation(p):
    p.options |= {"activation": p.rng.choice(list(ACTIVATIONS)), "activation_scale": 1 / 48}


FEATURES = {
    "causal": lambda p: p.options.update(is_causal=True),
    "window": _window,
    "bottom_right": lambda p: p.options.update(align="bottom_right"),
    "chunk": lambda p: p.options.update(chunk_size=p.rng.randrange(20, p.longest)),
    "softcap": lambda p: p.options.update(softcap=p.rng.choice([1.5, 30.0])),
    "sinks": lambda p: p.options.update(sinks=(2 + p.randn(p.heads[0])).requires_grad_()),
    "alibi": _alibi,
    "bias": _bias,
    "boolean": lambda p: p.options.update(attn_mask=p.randn(*p.broadcast(p.shape)) > -1),
    "dropout": lambda p: p.ours.update(dropout_p=p.rng.choice([0.1, 0.5])),
    "score_mod": _score_mod,
    "mask_mod": _mask_mod,
    "block_mask": _block_mask,
    "activation": _activation,
    "deterministic": lambda p: p.ours.update(deterministic=True),
    "packed": lambda p: None,
    "whole_blocks": lambda p: None,
}
_EXCLUSIVE = [
    {"sinks", "activation"},
    {"bias", "boolean"},
    *({"packed", name} for name in ("bias", "boolean", "block_mask")),
]


def draw_features(seed):
    """Up to eight features that go together."""
    rng, chosen = random.Random(seed), set()
    for name in rng.sample(list(FEATURES), rng.randint(5, 8)):
        if not any(pair <= {*chosen, name} for pair in _EXCLUSIVE):
            chosen.add(name)
    return sorted(chosen)


def draw(features, seed, device, longest, **fixed):
    """A problem with `features`, whose lengths go up to `longest`. `fixed` overrides its fields."""
    rng, packed = random.Random(seed), "packed" in features
    torch.manual_seed(seed)
    lengths = [tuple(rng.randint(longest // 3, longest) for _ in "qk") for _ in range(2)]
    if "whole_blocks" in features:
        lengths = [tuple(max(length - length % 128, 128) for length in pair) for pair in lengths]
    fields = {
        "lengths": [lengths[0], (0, 5), (7, 0), lengths[1]] if packed else lengths[:1] * 2,
        "heads": rng.choice([(2, 1), (2, 2)] if device == "cpu" else [(4, 4), (6, 2), (3, 1)]),
        "dim": rng.choice([64, 128]),
        "dtype": rng.choice([torch.float16, torch.bfloat16]),
    }
    problem = Problem(rng, device, packed=packed, **fields | fixed)
    for name in features:
        FEATURES[name](problem)
    return problem


def _mix(bits):
    bits = (bits ^ bits >> 16) * 0x85EBCA6B % 2**32
    return (bits ^ bits >> 13) * 0xC2B2AE35 % 2**32


def kept_weights(seed, chance, shape, first_batch=0):
    """Dropout's factor of each weight, from the two numbers that the call drew."""
    batch, head, query, key = (
        torch.arange(size, device=seed.device).view(-1, *[1] * (3 - dim))
        for dim, size in enumerate(shape)
    )
    starts = [_mix((_mix(_mix(s + batch + first_batch)) + head) % 2**32) for s in seed.long()]
    words = (starts[0] | 1) + query * 0x9E3779BA, (starts[1] | 1) + key * 0xC13FA9AA
    product = (words[0] % 2**32) * (words[1] % 2**32)
    bits = (product >> 32 ^ product) * 0x85EBCA6B % 2**32
    return (bits ^ 2**31 >= round(chance * 2**32)) / (1 - chance)


def _ours(p, q, k, v, **learned):
    options = p.options | p.ours | learned
    if not p.packed:
        return tlx.ops.attention(q, k, v, **options)
    sides = zip((0, 0), *p.lengths, strict=True)
    offsets = [torch.tensor(side, device=p.device).cumsum(0).int() for side in sides]
    qkv = (tensor[0].transpose(0, 1) for tensor in (q, k, v))
    return tlx.ops.attention_varlen(*qkv, *offsets, **options).transpose(0, 1)[None]


def _theirs(p, q, k, v, **learned):
    options, outs = p.options | p.theirs | learned, []
    seed = torch.randint_like(q.new_empty(2, dtype=torch.int32), 2**31 - 1)
    sizes = zip(*[(n, m, m) for n, m in p.lengths], strict=True)
    parts = [t.split(n, 2) if p.packed else [t] for t, n in zip((q, k, v), sizes, strict=True)]
    for number, qkv in enumerate(zip(*parts, strict=True)):
        if "dropout_p" in p.ours:
            shape = *qkv[0].shape[:3], qkv[1].shape[2]
            options["kept"] = kept_weights(seed, p.ours["dropout_p"], shape, number)
        outs.append(reference(*qkv, **options, first_batch=number))
    return torch.cat(outs, 2)


def check_problem(p, gradients=True, wrap=lambda function: function):
    """Both passes err by at most twice as much as PyTorch's in the same type."""
    lengths = map(sum, zip(*p.lengths, strict=True)) if p.packed else p.lengths[0]
    qkv = make(p.device, *lengths, p.dim, p.heads, 1 if p.packed else p.shape[0], p.dtype)
    learned = {name: t for name, t in p.options.items() if getattr(t, "requires_grad", False)}
    grad = torch.randn_like(qkv[0])

    def results(function, dtype=None):
        inputs = (*qkv, *learned.values())
        leaves = [t.detach().to(dtype or t.dtype).requires_grad_(gradients) for t in inputs]
        torch.manual_seed(1)
        out = function(*leaves[:3], **dict(zip(learned, leaves[3:], strict=True)))
        return out, *(torch.autograd.grad(out, leaves, grad.to(out.dtype)) if gradients else ())

    ours = results(wrap(lambda *qkv, **more: _ours(p, *qkv, **more)))
    theirs, exact = (
        results(lambda *qkv, **more: _theirs(p, *qkv, **more), to) for to in (None, torch.float64)
    )
    if gradients and "sinks" in learned:  # So few sums may be exact in PyTorch by luck.
        at = 4 + list(learned).index("sinks")
        rounding = torch.finfo(p.dtype).eps * (grad * exact[0]).norm().item()
        torch.testing.assert_close(ours[at].double(), exact[at], rtol=0, atol=2 * rounding)
        ours, theirs, exact = (each[:at] + each[at + 1 :] for each in (ours, theirs, exact))
    assert_as_accurate(ours, theirs, exact)
