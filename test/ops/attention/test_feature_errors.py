"""Bad arguments for attention's features."""

import pytest
import tlx
import torch
import triton
import triton.language as tl
from torch.nn.attention.bias import causal_lower_right

from ops.attention.features import same_colour

Q, K = torch.zeros(2, 4, 200, 64).half(), torch.zeros(2, 2, 300, 64).half()
ZEROS = torch.zeros(300)
LEARNED = torch.zeros(4, requires_grad=True)


@triton.jit
def doubled(score, b, h, q_idx, kv_idx):
    return 2 * score


@triton.jit
def from_the_best(score, b, h, q_idx, kv_idx):
    return score - tl.max(score, 1, keep_dims=True)


REFUSALS = {
    r"test_feature_errors.py:\d+: .* tl.max is not pointwise": {"score_mod": from_the_best},
    r"needs the tensor query \(or q\), once": {"query": Q},
    "enable_gqa=False they must have as many heads": {"enable_gqa": False},
    "align is 'last'; it must be 'top_left' or": {"align": "last"},
    "chunk_size is 0; it must be a positive": {"chunk_size": 0},
    "chunk_size is 1.5": {"chunk_size": 1.5},
    "softcap is -1.0; it must be a positive": {"softcap": -1.0},
    "softcap is nan": {"softcap": float("nan")},
    "dropout_p is 1.5; it must be a number from 0 to 1": {"dropout_p": 1.5},
    "dropout_p is None": {"dropout_p": None},
    r"sinks is \[2\]; it must be of shape \[heads\] = \[4\]": {"sinks": torch.zeros(2)},
    "sinks must be a tensor, not float": {"sinks": 1.0},
    r"alibi_slopes is \[4, 1\].* \[batch, heads\] = \[2, 4\]": {"alibi_slopes": torch.zeros(4, 1)},
    r"attn_mask is \[300, 200\].* = \[2, 4, 200, 300\]": {"attn_mask": torch.zeros(300, 200)},
    r"attn_mask is \[1, 1, 1, 1, 1\]": {"attn_mask": torch.zeros([1] * 5)},
    "attn_mask is torch.int64; use torch.bool or": {"attn_mask": ZEROS.long()},
    "attn_mask is on meta; move it to cpu": {"attn_mask": ZEROS.to("meta")},
    r"for the lengths \(2, 3\), but they are \(200, 300\)": {"attn_mask": causal_lower_right(2, 3)},
    "leave out is_causal": {"attn_mask": causal_lower_right(200, 300), "is_causal": True},
    r"block_mask is \[1, 3\].* = \[2, 4, 2, 3\]": {"block_mask": torch.ones(1, 3).bool()},
    "block_mask is torch.float32": {"block_mask": torch.ones(2, 3)},
    r"block_size is \(0, 1\)": {"block_mask": torch.ones(2, 3).bool(), "block_size": (0, 1)},
    "activation is 'elu'; it must be None or one of": {"activation": "elu"},
    "activation_scale is given without an activation": {"activation_scale": 0.5},
    "an activation has none": {"activation": "silu", "sinks": ZEROS[:4]},
    "no log-sum-exp to return": {"activation": "silu", "return_lse": True},
    "score_mod must be a function with @triton.jit": {"score_mod": doubled.fn},
    "score_grad is given without a score_mod": {"score_grad": doubled},
    "mask_args are given without a mask_mod": {"mask_args": (1,)},
    r"must take \(b, h, q_idx, kv_idx\) and then the 0 of mask_args": {"mask_mod": same_colour},
    "mask_args must be a tuple, not Tensor": {"mask_mod": same_colour, "mask_args": ZEROS},
    r"mask_args\[1\] is a str": {"mask_mod": same_colour, "mask_args": (ZEROS, "3")},
    r"no gradient for mask_args\[0\]": {"mask_mod": same_colour, "mask_args": (LEARNED, 3)},
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(simulator, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tlx.ops.attention(Q, K, K, **REFUSALS[message])


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"score_mod": doubled}, "needs score_grad"),
        ({"alibi_slopes": LEARNED}, "no gradient for alibi_slopes"),
    ],
)
def test_missing_gradients(simulator, features, message):
    out = tlx.ops.attention(Q.clone().requires_grad_(), K[:, :, :0], K[:, :, :0], **features)
    with pytest.raises(NotImplementedError, match=message):
        out.sum().backward()
