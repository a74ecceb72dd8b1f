"""What the `Hooks` do to scores and weights, in both passes. Each is no code when it is off.

Scores are unscaled, as the tensor cores give them, and `scale` is their factor in an exponent of
2. They pass through the soft cap, ALiBi, `attn_mask`, `score_mod` and the masks, in that order.
"""

import triton
import triton.language as tl

from tlx.extra.inline_ptx_lib import tanh_approx_fp32
from tlx.ops._attention import attn_mask, masks, softmax
from tlx.ops._attention.dropout import is_kept
from tlx.ops._attention.params import Hooks, Params, Site
from tlx.ops._runtime.direct import directly, load_directly
from tlx.ops._runtime.tiles import LOG2_E

_LN_2 = tl.constexpr(1 / LOG2_E.value)
_HIDDEN = tl.constexpr(float("-inf"))
# A type's lowest number must stay finite over the scale: a row of it has equal weights, not none.
_LOWEST, _TINY = tl.constexpr(-1e30), tl.constexpr(1e-30)


@triton.jit
def _index(block: tl.tensor, site: Site, TRANSPOSED: tl.constexpr) -> tl.tuple:
    """(batch or sequence, head, query, key), which broadcast to the block."""
    query, key = masks.queries_and_keys(block, site, TRANSPOSED)
    return site.tile.batch + site.tile.sequence, site.head, query, key


@triton.jit
def _within(
    start: tl.tensor, length: tl.tensor, block: tl.tensor, AXIS: tl.constexpr, hooks: Hooks
) -> tl.tensor:
    """The positions from `start` along an axis of `block`, kept below `length`."""
    own = tl.expand_dims(tl.arange(0, block.shape[AXIS]), 1 - AXIS)
    if len(tl.cast(start, tl.int32).shape) > 0:  # The rows mix heads, and `start` lists them.
        return tl.minimum(start[:, None], tl.maximum(length - 1, 0))
    elif masks.has_whole_columns(hooks.granule, block.shape[AXIS]):
        if AXIS == 0:
            start = tl.minimum(start, length - block.shape[0])
        # With a thread's own bits apart, its positions differ by constants. Addresses and distances
        # then take no registers of their own, as they do after a clamp.
        CONSTANT: tl.constexpr = ~6 if AXIS else 8
        return start + (own & ~CONSTANT) + (own & CONSTANT)
    else:
        return tl.minimum(start + own, tl.maximum(length - 1, 0))


@triton.jit
def _clamped(block: tl.tensor, site: Site, TRANSPOSED: tl.constexpr) -> tl.tuple:
    """(batch, head, query, key) within the sequence, so that they may index any tensor."""
    tile, hooks = site.tile, site.params.hooks
    query = _within(site.q_start, tile.q.length, block, 1 if TRANSPOSED else 0, hooks)
    key = _within(site.k_start, tile.k.length, block, 0 if TRANSPOSED else 1, hooks)
    return tile.batch + tile.sequence, site.head, query, key


@triton.jit
def _from_scaled(scores: tl.tensor, scale: tl.tensor) -> tl.tensor:
    """Scaled scores, or a bias, as unscaled ones."""
    if scores.dtype != tl.float16:
        scores = scores.to(tl.float32)
        scores = tl.maximum(scores, _LOWEST) + scores * _TINY  # The second keeps -inf and NaN.
    return scores.to(tl.float32) * (LOG2_E / scale)


@triton.jit
def _capped(scores: tl.tensor, hooks: Hooks, scale: tl.tensor) -> tl.tensor:
    """The capped scores, over the cap."""
    return tanh_approx_fp32(scores * (scale * _LN_2 / hooks.softcap))


@triton.jit
def _distance(block: tl.tensor, site: Site, TRANSPOSED: tl.constexpr) -> tl.tensor:
    """Between each query's position and each key."""
    query, key = masks.queries_and_keys(block, site, TRANSPOSED)
    if TRANSPOSED:
        to_first = key - masks.position_of(site.params, site.tile, site.q_start)
    else:
        to_first = masks.position_of(site.params, site.tile, query) - site.k_start
    # As in `masks`: with a thread's own bits apart, each of its columns is a constant.
    columns = tl.arange(0, block.shape[1])[None, :]
    return tl.abs((to_first - (columns & 6)).to(tl.float32) - (columns & ~6).to(tl.float32))


@triton.jit
def _biased(scores: tl.tensor, site: Site, TRANSPOSED: tl.constexpr) -> tl.tensor:
    """`scores` as `score_mod` finds them, but unscaled."""
    hooks, unit = site.params.hooks, LOG2_E / site.scale
    if hooks.softcap is not None:
        scores = _capped(scores, hooks, site.scale) * (hooks.softcap * unit)
    if hooks.alibi_slopes is not None:
        at = (site.tile.batch + site.tile.sequence, site.head)
        slope = load_directly(masks.address(hooks.alibi_slopes, at)).to(tl.float32)
        scores -= slope * unit * _distance(scores, site, TRANSPOSED)
    if hooks.attn_mask is not None and hooks.attn_mask.base.dtype.element_ty.is_floating():
        scores += _from_scaled(attn_mask.load_block(scores, site, TRANSPOSED), site.scale)
    return scores


@triton.jit
def _mask_mod(scores: tl.tensor, site: Site, TRANSPOSED: tl.constexpr) -> tl.tensor:
    """Where the `mask_mod`, if any, lets a query see a key."""
    hooks = site.params.hooks
    if hooks.mask_mod is None:
        return True
    else:
        at = _clamped(scores, site, TRANSPOSED)
        return directly(hooks.mask_mod.held, *at, *hooks.mask_args) != 0


@triton.jit
def _state(scores: tl.tensor, site: Site, TRANSPOSED: tl.constexpr) -> tl.tensor:
    """What `block_mask` says of the scores: a scalar, where they lie in one of its blocks."""
    lists = site.params.hooks.block_lists
    if lists is not None and site.index is not None and lists.EXACT.held:
        return masks.listed_state(site.params, site.tile, site.index)
    else:
        return _looked_up(scores, site, TRANSPOSED)


@triton.jit
def _looked_up(scores: tl.tensor, site: Site, TRANSPOSED: tl.constexpr) -> tl.tensor:
    mask = site.params.hooks.block_mask
    batch, head, query, key = _clamped(scores, site, TRANSPOSED)
    ONE_ROW: tl.constexpr = mask.QUERIES.held % scores.shape[1 if TRANSPOSED else 0] == 0
    ONE_COLUMN: tl.constexpr = mask.KEYS.held % scores.shape[0 if TRANSPOSED else 1] == 0
    if ONE_ROW:
        query = tl.minimum(site.q_start, site.tile.q.length - 1)
    if ONE_COLUMN:
        key = tl.minimum(site.k_start, site.tile.k.length - 1)
    block = (batch, head, query // mask.QUERIES.held, key // mask.KEYS.held)
    return load_directly(masks.address(mask.states, block)).to(tl.int32)


@triton.jit
def is_cut(scores: tl.tensor, site: Site, TRANSPOSED: tl.constexpr) -> tl.tensor:
    """Whether `apply_block_mask` may hide any of these scores."""
    hooks = site.params.hooks
    if hooks.block_mask is None:
        return False
    else:
        state = _state(scores, site, TRANSPOSED)
        return True if len(state.shape) else state <= (0 if hooks.mask_mod is None else 1)


@triton.jit
def apply_block_mask(scores: tl.tensor, site: Site, TRANSPOSED: tl.constexpr) -> tl.tensor:
    """`scores`, with -inf where `block_mask`, if any, hides them or lets `mask_mod` do so."""
    if site.params.hooks.block_mask is not None:
        state = _state(scores, site, TRANSPOSED)
        # A minimum ignores a NaN. Logic on each score's booleans would outgrow the predicates.
        kept = tl.where(state > 0, float("nan"), _HIDDEN)
        denied = tl.where(state > 1, float("nan"), _HIDDEN)
        scores = tl.minimum(scores, tl.where(_mask_mod(scores, site, TRANSPOSED), kept, denied))
    return scores


@triton.jit
def _apply_band(scores: tl.tensor, site: Site, TRANSPOSED: tl.constexpr) -> tl.tensor:
    block = (site.params, site.tile, site.q_start, site.k_start)
    if TRANSPOSED:
        if masks.needs_mask(*block, (scores.shape[1], scores.shape[0])):
            scores = masks.apply_mask_transposed(scores, *block)
    elif masks.needs_mask(*block, (scores.shape[0], scores.shape[1])):
        scores = masks.apply_mask(scores, *block)
    return scores


@triton.jit
def alter_scores(scores: tl.tensor, site: Site, TRANSPOSED: tl.constexpr) -> tl.tensor:
    """A block of products, after the hooks that apply to every block."""
    hooks = site.params.hooks
    scores = _biased(scores, site, TRANSPOSED)
    if hooks.score_mod is not None:
        scaled = scores * (site.scale * _LN_2)
        scaled = directly(
            hooks.score_mod.held, scaled, *_clamped(scores, site, TRANSPOSED), *hooks.score_args
        )
        scores = _from_scaled(tl.cast(scaled, tl.float32), site.scale).broadcast_to(scores.shape)
    if hooks.attn_mask is not None and not hooks.attn_mask.base.dtype.element_ty.is_floating():
        scores = tl.where(attn_mask.load_block(scores, site, TRANSPOSED) != 0, scores, _HIDDEN)
    if hooks.block_mask is None and hooks.mask_mod is not None:
        scores = tl.where(_mask_mod(scores, site, TRANSPOSED), scores, _HIDDEN)
    return scores


@triton.jit
def modify_scores(scores: tl.tensor, site: Site, TRANSPOSED: tl.constexpr = False) -> tl.tensor:
    """A block of products as the hooks leave it. The band comes after this."""
    params, hooks = site.params, site.params.hooks
    scores = alter_scores(scores, site, TRANSPOSED)
    if hooks.block_mask is not None and is_cut(scores, site, TRANSPOSED):
        scores = apply_block_mask(scores, site, TRANSPOSED)
    if hooks.block_lists is not None and (params.left is not None or params.right is not None):
        scores = _apply_band(scores, site, TRANSPOSED)
    return scores


@triton.jit
def _times_factor(block: tl.tensor, hooks: Hooks) -> tl.tensor:
    if hooks.dropout is not None:
        block *= hooks.dropout.factor
    return block


@triton.jit
def _dropped(block: tl.tensor, site: Site, TRANSPOSED: tl.constexpr) -> tl.tensor:
    if site.params.hooks.dropout is not None:
        kept = is_kept(site.params.hooks.dropout, *_index(block, site, TRANSPOSED))
        block = tl.where(kept, block, 0.0)
    return block


@triton.jit
def weights(
    p: tl.tensor, scores: tl.tensor, site: Site, TRANSPOSED: tl.constexpr = False
) -> tl.tensor:
    """What multiplies the values, from the softmax's weights `p` of the final `scores`.

    The forward pass gets the constant factors from `finish`. `TRANSPOSED` weights, which are the
    backward pass's, include them.
    """
    hooks = site.params.hooks
    if hooks.activation is not None:
        factor = hooks.activation.factor if TRANSPOSED else 1.0
        p = hooks.activation.function.held(scores, site.scale * _LN_2, factor)
    p = _dropped(p, site, TRANSPOSED)
    return _times_factor(p, hooks) if TRANSPOSED else p


@triton.jit
def finish(
    row_max: tl.tensor, row_sum: tl.tensor, params: Params, head: tl.tensor, scale: tl.tensor
) -> tl.tuple:
    """The rows' statistics with the sink, and the factors of their outputs."""
    hooks = params.hooks
    if hooks.activation is not None:
        row_max, row_sum = tl.zeros_like(row_max), tl.zeros_like(row_sum) + 1
    if hooks.sinks is None:
        norm = softmax.inverse(row_sum)
    else:
        sink = _from_scaled(tl.load(masks.address(hooks.sinks, (0, head))), scale)
        new_max = tl.maximum(tl.maximum(row_max, sink), softmax.NO_SCORE)
        rescale = tl.exp2((row_max - new_max) * scale)
        row_max, row_sum = new_max, row_sum * rescale + tl.exp2((sink - new_max) * scale)
        norm = rescale * softmax.inverse(row_sum)
    if hooks.activation is not None:
        norm *= hooks.activation.factor
    return row_max, row_sum, _times_factor(norm, hooks)


@triton.jit
def _through_cap(grad: tl.tensor, products: tl.tensor, site: Site) -> tl.tensor:
    if site.params.hooks.softcap is not None:
        capped = _capped(products, site.params.hooks, site.scale)
        grad *= 1 - capped * capped
    return grad


@triton.jit
def score_gradient(
    p: tl.tensor,
    dp: tl.tensor,
    delta: tl.tensor,
    products: tl.tensor,
    scores: tl.tensor,
    site: Site,
    TRANSPOSED: tl.constexpr = False,
) -> tl.tensor:
    """The gradient of the scaled `products`, from `dp`, that of their `weights`.

    Call it once for each query and key: it adds to the gradient of `attn_mask`.
    """
    hooks = site.params.hooks
    dp = _times_factor(_dropped(dp, site, TRANSPOSED), hooks)
    # Where nothing needs the capped scores' gradient, their registers come free before `dp` is due.
    CAP_FIRST: tl.constexpr = (
        hooks.activation is None and hooks.score_mod is None and hooks.attn_mask_grad is None
    )
    if hooks.activation is None:
        ds = (_through_cap(p, products, site) if CAP_FIRST else p) * (dp - delta)
    else:
        activation = hooks.activation
        ds = dp * activation.derivative.held(scores, site.scale * _LN_2, activation.factor)
    if hooks.score_mod is not None:
        scaled = _biased(products, site, TRANSPOSED) * (site.scale * _LN_2)
        ds = directly(
            hooks.score_grad.held, ds, scaled, *_clamped(p, site, TRANSPOSED), *hooks.score_args
        )
        hidden = p == 0 if hooks.activation is None else scores == _HIDDEN
        ds = tl.where(hidden, 0.0, ds)  # Whatever the derivative is there.
    if hooks.attn_mask_grad is not None:
        attn_mask.add_to_gradient(ds, site, TRANSPOSED)
    return ds if CAP_FIRST else _through_cap(ds, products, site)
