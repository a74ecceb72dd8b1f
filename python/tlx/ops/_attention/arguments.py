"""Checks the features that a call of attention asks for, and makes `Options` of them."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import torch

from tlx.ops._attention import mods
from tlx.ops._attention.options import Options
from tlx.ops._attention.pointwise import ACTIVATIONS
from tlx.ops._runtime import checks

MAX_POSITIONS = 2**29  # A position plus a window stays far inside 32 bits.
FP8 = torch.float8_e4m3fn
_FLOAT_TYPES = (torch.float32, *checks.HALF_TYPES)
_STATE_TYPES = (torch.bool, torch.int8, torch.uint8, torch.int32, torch.int64)
_LOWER_RIGHT = 2  # Of `torch.nn.attention.bias.CausalVariant`, whose module imports Dynamo.


def _bad(op: str, name: str, value: Any, wanted: str) -> ValueError:
    return ValueError(f"tlx.ops.{op}: {name} is {value!r}; it must be {wanted}")


def _is_count(value: Any, least: int) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= least


def _band(op: str, is_causal: bool, window_size: Any, chunk_size: Any) -> tuple[Any, Any, Any]:
    """How many keys a query sees before and after its own position, and the chunk. None is all."""
    pair = isinstance(window_size, (tuple, list)) and len(window_size) == 2
    if not pair or not all(isinstance(side, int) and side >= -1 for side in window_size):
        wanted = "(left, right), each a number of keys or -1 for all"
        raise _bad(op, "window_size", window_size, wanted)
    left, right = (side if 0 <= side < MAX_POSITIONS else None for side in window_size)
    right = 0 if is_causal else right
    if chunk_size is None:
        return left, right, None
    if not _is_count(chunk_size, 1):
        raise _bad(op, "chunk_size", chunk_size, "a positive number of keys, or None")
    chunk = min(chunk_size, MAX_POSITIONS)
    left, right = (chunk - 1 if side is None else min(side, chunk - 1) for side in (left, right))
    return left, right, chunk


def _check_broadcasts(
    op: str, q: Any, name: str, tensor: Any, dtypes: Any, exact: int, **sizes: Any
) -> None:
    """Require None, or a tensor that broadcasts to `sizes` and has the last `exact` of them."""
    if tensor is None:
        return
    checks.check_companions(op, dtypes, q.device, **{name: tensor})
    wanted = list(sizes.values())
    fits = exact <= tensor.dim() <= len(wanted)
    for back in range(1, tensor.dim() + 1 if fits else 0):
        size = tensor.shape[-back]
        fits = fits and (size == wanted[-back] or (back > exact and size == 1))
    if not fits:
        axes = ", ".join(sizes)
        rule = "of shape" if exact == len(wanted) else "broadcastable to"
        last = f", with the last {exact} in full" if 0 < exact < len(wanted) else ""
        raise _bad(op, name, list(tensor.shape), f"{rule} [{axes}] = {wanted}{last}")


def _block_mask(op: str, q: Any, k: Any, block_mask: Any, block_size: Any) -> dict[str, Any]:
    if block_mask is None:
        return {}
    pair = block_size if isinstance(block_size, (tuple, list)) else (block_size, block_size)
    if len(pair) != 2 or not all(_is_count(side, 1) and side <= MAX_POSITIONS for side in pair):
        raise _bad(op, "block_size", block_size, "(queries, keys), or one positive number for both")
    sizes = {
        "batch": q.shape[0],
        "heads": q.shape[1],
        "query blocks": -(-q.shape[2] // pair[0]),
        "key blocks": -(-k.shape[2] // pair[1]),
    }
    _check_broadcasts(op, q, "block_mask", block_mask, _STATE_TYPES, 2, **sizes)
    return {"block_mask": block_mask, "block_queries": pair[0], "block_keys": pair[1]}


def _dropout(op: str, q: Any, chance: Any) -> dict[str, Any]:
    if not isinstance(chance, numbers.Real) or not 0 <= float(chance) <= 1:
        raise _bad(op, "dropout_p", chance, "a number from 0 to 1")
    if not chance:
        return {}
    # Drawn on the GPU by PyTorch's generator, which CUDA graphs and checkpoints know how to follow.
    seed = torch.randint_like(q.new_empty((2,), dtype=torch.int32), 2**31 - 1)
    return {"dropout_p": float(chance), "seed": seed}


def _activation(op: str, name: Any, factor: Any, has_sinks: bool) -> dict[str, Any]:
    if not isinstance(factor, numbers.Real) or not -math.inf < float(factor) < math.inf:
        raise _bad(op, "activation_scale", factor, "a finite number")
    if name is None:
        if factor != 1:
            raise ValueError(f"tlx.ops.{op}: activation_scale is given without an activation")
        return {}
    if not isinstance(name, str) or name not in ACTIVATIONS:
        raise _bad(op, "activation", name, f"None or one of {', '.join(map(repr, ACTIVATIONS))}")
    if has_sinks:
        raise ValueError(f"tlx.ops.{op}: sinks join a softmax, and an activation has none")
    return {"activation": name, "activation_scale": float(factor)}


def _descales(op: str, k: Any, descales: Any, activation: Any, **sizes: Any) -> dict[str, Any]:
    if k.dtype == FP8 and activation is not None:
        raise ValueError(f"tlx.ops.{op}: an activation's weights do not fit {FP8}; use bf16")
    named = dict(zip(("q_descale", "k_descale", "v_descale"), descales, strict=True))
    for name, tensor in named.items():
        if tensor is not None and k.dtype != FP8:
            raise ValueError(f"tlx.ops.{op}: {name} is for {FP8}, but k is {k.dtype}")
        _check_broadcasts(op, k, name, tensor, [torch.float32], 0, **sizes)
    return named


def _causal_bias(op: str, q: Any, k: Any, bias: Any) -> str:
    """The alignment of `causal_upper_left` or `causal_lower_right`."""
    made, lengths = (bias.seq_len_q, bias.seq_len_kv), (q.shape[2], k.shape[2])
    if made != lengths:
        raise ValueError(
            f"tlx.ops.{op}: attn_mask is for the lengths {made}, but they are {lengths}"
        )
    return "bottom_right" if bias.variant == _LOWER_RIGHT else "top_left"


def options_of(
    op: str,
    q: torch.Tensor,
    k: torch.Tensor,
    scale: float,
    offsets: Sequence[Any] = (None, None),
    *,
    attn_mask: Any = None,
    dropout_p: Any = 0.0,
    is_causal: bool = False,
    window_size: Any = (-1, -1),
    align: Any = "top_left",
    chunk_size: Any = None,
    softcap: Any = None,
    sinks: Any = None,
    alibi_slopes: Any = None,
    block_mask: Any = None,
    block_size: Any = None,
    activation: Any = None,
    activation_scale: Any = 1.0,
    descales: Sequence[Any] = (None, None, None),
    deterministic: bool = False,
    **functions: Any,
) -> Options:
    """For checked [batch, heads, length, dim] tensors, a positive scale and `attention`'s keywords.

    `offsets` are those of a packed batch.
    """
    packed, heads = offsets[0] is not None, q.shape[1]
    if align not in ("top_left", "bottom_right"):
        raise _bad(op, "align", align, "'top_left' or 'bottom_right'")
    if hasattr(attn_mask, "seq_len_kv"):
        if is_causal:
            raise ValueError(f"tlx.ops.{op}: attn_mask is a CausalBias; leave out is_causal")
        attn_mask, is_causal, align = None, True, _causal_bias(op, q, k, attn_mask)
    left, right, chunk = _band(op, is_causal, window_size, chunk_size)
    has_positions = left is not None or right is not None or alibi_slopes is not None
    shifts = align == "bottom_right" and has_positions and (packed or q.shape[2] != k.shape[2])

    is_number = isinstance(softcap, numbers.Real)
    if softcap is not None and not (is_number and 0 < float(softcap) < math.inf):
        raise _bad(op, "softcap", softcap, "a positive, finite number, or None")
    rows = {"sequences": offsets[0].shape[0] - 1} if packed else {"batch": q.shape[0]}
    _check_broadcasts(op, q, "sinks", sinks, _FLOAT_TYPES, 1, heads=heads)
    _check_broadcasts(op, q, "alibi_slopes", alibi_slopes, _FLOAT_TYPES, 1, **rows, heads=heads)
    whole = {**rows, "heads": heads, "q_len": q.shape[2], "kv_len": k.shape[2]}
    _check_broadcasts(op, q, "attn_mask", attn_mask, (torch.bool, *_FLOAT_TYPES), 0, **whole)
    return Options(
        scale,
        left,
        right,
        offsets[0],
        offsets[1],
        bottom_right=True if shifts else None,
        chunk=chunk,
        softcap=None if softcap is None else float(softcap),
        alibi_slopes=alibi_slopes,
        sinks=sinks,
        attn_mask=attn_mask,
        deterministic=True if deterministic else None,
        **_activation(op, activation, activation_scale, sinks is not None),
        **_descales(op, k, descales, activation, **rows, kv_heads=k.shape[1]),
        **_block_mask(op, q, k, block_mask, block_size),
        **mods.settings(op, q.device, **functions),
        **_dropout(op, q, dropout_p),
    )
