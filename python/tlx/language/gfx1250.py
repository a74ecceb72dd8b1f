"""Tile copies by gfx1250's Tensor Data Mover (TDM), and its WMMA layouts.

There a descriptor also holds a position, and its bounds count from that. Loads and stores finish
in order, and `async_amd_descriptor_wait` counts both.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import triton.language as tl

from tlx.host.values import descriptor_type, with_extents
from tlx.language import _arguments as check
from tlx.language._core import emit, kernel, primitive
from tlx.language.pieces import descriptors
from tlx.language.tma import tile_buffer
from tlx.language.types import async_token, buffered_tensor, check_tokens

_LOAD = "tlx.buffer_load_to_local on gfx950, or tlx.async_descriptor_load on NVIDIA"
_FUSED = range(2, 5)  # How many tiles one instruction can move.


def _descriptor(desc: Any) -> Any:
    if descriptors.first_of(descriptors.checked("desc", desc)) is not desc:
        raise ValueError(f"the block is {list(desc.block_shape)}; TDM needs powers of two")
    return desc


def _integers(name: str, values: Any, desc: Any) -> tuple[tl.tensor, ...]:
    given = () if values is None else check.sequence(name, values, len(desc.block_shape))
    return tuple(check.integer(f"each of {name}", value) for value in given)


def _updated(desc: Any, offsets: Any, bounds: Any, pred: Any, clamp: bool) -> Any:
    if not offsets and not bounds and pred is None:
        return desc
    enabled = None if pred is None else check.predicate("pred", pred)
    result = descriptor_type(desc.dtype, [int(extent) for extent in desc.block_shape])
    made = emit("tdm_update", desc, offsets, bounds, enabled, result=result, clamp=clamp)
    return with_extents(made, [*desc.shape], [*desc.strides]) if hasattr(desc, "shape") else made


def _at(desc: Any, offsets: Any, pred: Any, clamp_bounds: Any) -> Any:
    starts = _integers("offsets", offsets, _descriptor(desc))
    clamp = check.flag("clamp_bounds", clamp_bounds) and bool(starts)
    return _updated(desc, starts, (), pred, clamp)


@primitive("tdm", instead="tl.make_tensor_descriptor")
def update_tensor_descriptor(
    desc: Any,
    add_offsets: Sequence[Any] | None = None,
    set_bounds: Sequence[Any] | None = None,
    pred: Any = None,
    clamp_bounds: bool = False,
) -> Any:
    """`desc`, moved by `add_offsets`, with the extents `set_bounds` from there, or with a `pred`.

    A move keeps the extents, so the bounds move along; with `clamp_bounds` they stay where they
    are. Copies through a descriptor whose `pred` is false do nothing. `.shape` does not change.
    """
    offsets = _integers("add_offsets", add_offsets, _descriptor(desc))
    bounds = _integers("set_bounds", set_bounds, desc)
    if not offsets and not bounds and pred is None:
        raise ValueError("give at least one of add_offsets, set_bounds and pred")
    if check.flag("clamp_bounds", clamp_bounds) and (bounds or not offsets):
        raise ValueError("clamp_bounds needs add_offsets, and excludes set_bounds")
    return _updated(desc, offsets, bounds, pred, bool(clamp_bounds))


@primitive("tdm", instead=_LOAD)
def async_amd_descriptor_load(
    desc: Any,
    result: buffered_tensor,
    offsets: Sequence[Any] | None = None,
    pred: Any = None,
    clamp_bounds: bool = True,
) -> async_token:
    """Start copying the tile at `offsets` from `desc`'s position. What is out of bounds reads 0.

    The arguments after `result` act as in `update_tensor_descriptor`.
    """
    emit(
        "tdm_load",
        (_at(desc, offsets, pred, clamp_bounds),),
        (tile_buffer("result", result, desc),),
    )
    return async_token()


def _warp_mask(value: Any) -> int:
    """Its waves' numbers must be all those that agree in some of their bits."""
    mask = check.constant("each warp mask", value, 1, (1 << kernel().num_warps) - 1)
    waves = [wave for wave in range(mask.bit_length()) if mask >> wave & 1]
    varying = functools.reduce(operator.or_, (wave ^ waves[0] for wave in waves))
    if len(waves) != 1 << varying.bit_count():
        raise ValueError(f"the warp mask {mask:#b} is irregular; use one like 0b0011 or 0b0101")
    return mask


@primitive("tdm", instead=_LOAD)
def async_amd_descriptor_load_fused(
    members: Sequence[Any], cache_modifier: str = ""
) -> async_token:
    """Start 2 to 4 loads as one. Each member is (descriptor, buffer, mask of the waves that load).

    The descriptors have one rank and are in position, and no wave is in two masks.
    """
    listed = [check.sequence("each member", x, 3) for x in check.sequence("members", members)]
    if len(listed) not in _FUSED:
        raise ValueError(f"members has {len(listed)} entries; give 2 to 4")
    descs = tuple(_descriptor(desc) for desc, _, _ in listed)
    buffers = tuple(tile_buffer("each buffer", buffer, desc) for desc, buffer, _ in listed)
    masks = [_warp_mask(mask) for _, _, mask in listed]
    if sum(masks) != functools.reduce(operator.or_, masks):
        raise ValueError(f"the warp masks {[*map(bin, masks)]} overlap; give each wave one tile")
    if len({len(desc.block_shape) for desc in descs}) > 1:
        raise ValueError("the descriptors must have one rank")
    cache = check.choice("cache_modifier", cache_modifier, ("", ".ca", ".cg", ".cv"))
    emit("tdm_load", descs, buffers, warp_masks=masks, cache=cache or None)
    return async_token()


@primitive("tdm", instead="tlx.buffer_store, or tlx.async_descriptor_store on NVIDIA")
def async_amd_descriptor_store(
    desc: Any,
    source: buffered_tensor,
    offsets: Sequence[Any] | None = None,
    clamp_bounds: bool = True,
) -> None:
    """Start copying `source` to the tile at `offsets` from `desc`'s position, within its bounds."""
    emit("tdm_store", _at(desc, offsets, None, clamp_bounds), tile_buffer("source", source, desc))


@primitive("tdm", instead="tlx.async_load_wait_group")
def async_amd_descriptor_wait(pendings: int = 0, tokens: Any = None) -> async_token:
    """Block until at most `pendings` of these loads and stores are unfinished, then sync.

    With `tokens`, it waits for all.
    """
    check_tokens("tokens", tokens)
    if (count := check.constant("pendings", pendings)) and tokens:
        raise ValueError("give tokens, or a number of pendings, and not both")
    emit("tdm_wait", pendings=count)
    return async_token()


@primitive("tdm", instead="tlx.async_descriptor_prefetch_tensor on NVIDIA")
def amd_descriptor_prefetch_tensor(
    desc: Any, offsets: Sequence[Any], pred: Any = None, speculative: bool = False
) -> None:
    """Start fetching a tile into L2. A `speculative` one is cheaper, and may be dropped."""
    starts = _integers("offsets", check.sequence("offsets", offsets), _descriptor(desc))
    hint = check.flag("speculative", speculative)
    emit("tdm_prefetch", desc, starts, check.predicate("pred", pred), speculative=hint)


def _tile_bases(name: str, value: Any) -> list[tuple[int, ...]]:
    pairs = (check.sequence(f"each of {name}", pair, 2) for pair in check.sequence(name, value))
    return [check.constants(name, pair) for pair in pairs]


@primitive("tdm", instead="tlx.require_layout with a tlx.amd_mfma_layout")
def require_amd_wmma_layout(
    src: tl.tensor,
    version: int = 3,
    transposed: bool = True,
    warp_bases: Sequence[Sequence[int]] = ((0, 2), (2, 0)),
    reg_bases: Sequence[Sequence[int]] = ((0, 1), (1, 0)),
    instr_shape: Sequence[int] = (16, 16, 128),
) -> tl.tensor:
    """The matrix `src`, pinned to the layout of a WMMA's result, as Gluon's `AMDWMMALayout`.

    The bases are steps in tiles of the instruction, for each bit of a wave's number and of a
    wave's tiles.
    """
    if len(check.shape_of(check.block("src", src))) != 2:
        raise ValueError(f"src is {check.describe(src)}; it must be a matrix")
    shape = check.shape("instr_shape", check.sequence("instr_shape", instr_shape, 3))
    if shape[:2] != (16, 16):
        raise ValueError(f"instr_shape is {list(shape)}; M and N must be 16")
    warps, tiles = _tile_bases("warp_bases", warp_bases), _tile_bases("reg_bases", reg_bases)
    if 1 << len(warps) != kernel().num_warps:
        raise ValueError(f"warp_bases is for {1 << len(warps)} waves, not {kernel().num_warps}")
    steps = [basis for basis in warps + tiles if any(basis)]
    along = [sorted(basis[axis] for basis in steps if not basis[1 - axis]) for axis in (0, 1)]
    if sum(map(len, along)) < len(steps) or any(
        x != [1 << n for n in range(len(x))] for x in along
    ):
        raise ValueError("along each dimension the bases must step by 1, 2, 4 and so on, once each")
    wmma = [
        check.constant("version", version, 3, 3),
        *shape,
        int(check.flag("transposed", transposed)),
    ]
    flat = {
        "warps": [n for pair in warps for n in pair],
        "tiles": [n for pair in tiles for n in pair],
    }
    return emit("require_layout", src, result=src.type, wmma=wmma, **flat)
