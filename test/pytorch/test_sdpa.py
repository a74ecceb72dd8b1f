"""`activate_for_sdpa` makes eager `scaled_dot_product_attention` use our kernels."""

import functools

import pytest
import tlx
import torch
from ops.checks import assert_as_accurate, with_gradients
from torch.nn import attention
from torch.nn.attention.bias import causal_lower_right

from pytorch.functions import qkv, sdpa

pytestmark = [pytest.mark.needs("wgmma"), pytest.mark.not_compiled]


def with_ours(function, *args):
    tlx.pytorch.activate_for_sdpa()
    try:
        assert attention.current_flash_attention_impl() == "TLX"
        with tlx.pytorch.decisions() as found:
            return function(*args), found
    finally:
        attention.restore_flash_attention_impl()


def in_this_thread(function, inputs, grad):
    with torch.autograd.set_multithreading_enabled(
        False
    ):  # Or `decisions` misses the backward pass.
        return with_gradients(function, inputs, grad)


def assert_ours_is_right(function, inputs, reference=None):
    grad, reference = torch.randn_like(inputs[0]), reference or function
    ours, found = with_ours(in_this_thread, function, inputs, grad)
    assert [decision.replaced for decision in found] == [True, True], found
    exact = with_gradients(reference, inputs, grad, torch.float32)
    assert_as_accurate(ours, with_gradients(reference, inputs, grad), exact)
    return ours


def test_both_passes(device):
    function = functools.partial(sdpa, is_causal=True, scale=0.2, enable_gqa=True)
    assert_ours_is_right(function, qkv(device, heads=(4, 2)))


def test_the_flash_op_keeps_its_alignment_and_strides(device):
    def flash(*operands):
        return torch.ops.aten._scaled_dot_product_flash_attention(*operands, is_causal=True)[0]

    def reference(*operands):
        return sdpa(*operands, causal_lower_right(20, 50)._materialize(device))

    inputs = [t.permute(2, 0, 1, 3).contiguous().permute(1, 2, 0, 3) for t in qkv(device, 20, 50)]
    ours = assert_ours_is_right(flash, inputs, reference)
    assert [t.stride() for t in ours] == [t.stride() for t in (inputs[0], *inputs)]


def test_the_rest_stays_with_pytorch(device):
    inputs = qkv(device, dtype=torch.half)
    negative = functools.partial(sdpa, scale=-0.1)
    with attention.sdpa_kernel(attention.SDPBackend.FLASH_ATTENTION):
        expected = negative(*inputs)
        out, found = with_ours(negative, *inputs)
    torch.testing.assert_close(out, expected, rtol=0, atol=0, equal_nan=True)
    assert [decision.reason for decision in found] == ["its scale is not positive"]


def test_restoring_undoes_it_all(device):
    inputs = qkv(device)
    before, order = sdpa(*inputs), torch._C._get_sdp_priority_order()
    with_ours(lambda: None)
    with tlx.pytorch.decisions() as found:
        assert torch.equal(sdpa(*inputs), before)
    assert not found and torch._C._get_sdp_priority_order() == order
