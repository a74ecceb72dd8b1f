"""Each mask that transformers can make hides the same keys under "tlx" as under "eager".

`TLX_TEST_SEEDS=100:2000` tries other masks.
"""

import os
import random

import pytest
import tlx
import torch

transformers = pytest.importorskip("transformers")

from tlx.pytorch._transformers.attention import attend  # noqa: E402
from tlx.pytorch._transformers.rules import describe_mask  # noqa: E402
from transformers import masking_utils  # noqa: E402

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*leaves attention to PyTorch"),
    pytest.mark.filterwarnings("ignore:.*past_key_values:FutureWarning"),
    pytest.mark.filterwarnings("error:.*builds a dense mask"),
]
SEEDS = range(*map(int, os.environ.get("TLX_TEST_SEEDS", "0:30").split(":")))
CAUSAL = ("causal", "sliding_window_causal", "chunked_causal")
KINDS = (*CAUSAL, "bidirectional", "bidirectional_sliding_window")
DIM = 16


class Layer(torch.nn.Module):
    """Makes a mask and attends under it, as a model would. It has `past` tokens in its cache."""

    def __init__(self, kind, size=5, cache=None, past=0, **arguments):
        super().__init__()
        self.is_causal, self.past, self.cache = kind in CAUSAL, past, cache
        self.create, self.arguments = getattr(masking_utils, f"create_{kind}_mask"), arguments
        self.keywords = {}
        self.sizes = {"num_hidden_layers": 1, "num_key_value_heads": 1, "head_dim": DIM}
        if "sliding" in kind:
            self.sizes |= {"sliding_window": size, "layer_types": ["sliding_attention"]}
        if "chunked" in kind:
            self.sizes |= {"attention_chunk_size": size, "layer_types": ["chunked_attention"]}

    def start(self, name, k, v):
        tlx.pytorch.register_with_transformers()
        config = transformers.LlamaConfig(**self.sizes, attn_implementation=name)
        cache = None
        if self.cache == "dynamic":
            cache = transformers.DynamicCache(config=config)
        if self.cache == "static":
            cache = transformers.StaticCache(config, k.shape[2] + 4)
        if self.past:
            cache.update(k[:, :, : self.past], v[:, :, : self.past], 0)
        return config, cache

    def mask_and_keys(self, config, cache, k, v):
        k, v = k[:, :, self.past :], v[:, :, self.past :]
        given = {"attention_mask": None, "past_key_values": cache} | self.arguments
        mask = self.create(config=config, inputs_embeds=k[:, 0], **given)
        return mask, *((k, v) if cache is None else cache.update(k, v, 0))

    def forward(self, config, cache, q, k, v):
        mask, k, v = self.mask_and_keys(config, cache, k, v)
        return attend(self, q, k, v, mask, **self.keywords)[0]


def operands(batch, queries, past=0):
    return torch.randn(batch, 2, queries, DIM), *torch.randn(2, batch, 1, past + queries, DIM)


def assert_like_eager(layer, q, k, v, compiled=False):
    """In fp16 our kernels run, and in fp32 PyTorch's."""
    mask, keys, values = layer.mask_and_keys(*layer.start("eager", k, v), k, v)
    scores = q @ keys.mT * DIM**-0.5 + (0 if mask is None else mask)
    wanted, counts = (scores.softmax(-1) @ values).transpose(1, 2), (scores > -1e30).any(-1).mT
    if (real := layer.arguments.get("attention_mask")) is not None:
        counts &= real[:, layer.past :, None]
    run = torch.compile(layer, backend="eager", fullgraph=True) if compiled else layer
    for dtype in (torch.float16, torch.float32):
        qkv = [each.to(dtype) for each in (q, k, v)]
        ours = run(*layer.start("tlx", *qkv[1:]), *qkv)
        assert ours.isfinite().all()
        torch.testing.assert_close(ours[counts].float(), wanted[counts], atol=1e-2, rtol=0)


def images(batch, length):
    """Every other three tokens see each other in both directions."""
    block = torch.arange(length) // 3
    return block.where(block % 2 == 0, -1).expand(batch, -1)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_mask(simulator, seed):
    pick = random.Random(seed).choice
    torch.manual_seed(seed)
    kind, batch, queries = pick(KINDS), pick((1, 2, 3)), pick((1, 2, 7, 19))
    cache = pick((None, None, "dynamic", "static"))
    past = pick((0, 3, 11)) if cache else 0
    at = torch.arange(past + queries)
    edge, period = torch.randint(len(at), (batch, 1)), torch.randint(1, 12, (batch, 1))
    paddings = at >= edge, at <= edge, torch.rand(batch, len(at)) < 0.7
    arguments = {"attention_mask": pick((None, None, None, *paddings))}
    arguments["position_ids"] = pick((None, at[past:] % period, (at[past:] + edge) % period + 2))
    overlays = [
        {"or_mask_function": lambda b, h, q, k: k < 2},
        {"and_mask_function": lambda b, h, q, k: (q - k) % 3 != 1},
        *[{"block_sequence_ids": images(batch, len(at))}] * 2 * (kind in CAUSAL[:2]),
    ]
    arguments |= pick([{}] * 4 + overlays)
    layer = Layer(kind, pick((2, 5, 40)), cache, past, **arguments)
    assert_like_eager(layer, *operands(batch, queries, past))


PACKED = (torch.arange(19) + torch.tensor([[0], [4]])) % 8


@pytest.mark.parametrize("compiled", [False, True])
def test_an_image_in_a_packed_batch_looks_ahead(simulator, compiled):
    layer = Layer("causal", position_ids=PACKED, block_sequence_ids=images(2, 19))
    assert_like_eager(layer, *operands(2, 19), compiled)


@pytest.mark.parametrize("ends", [None, torch.tensor([0, 8, 16, 19, 23, 31, 38])])
def test_chunks_in_a_packed_batch(simulator, ends):
    layer = Layer("chunked_causal", 3, position_ids=PACKED)
    layer.keywords["cu_seq_lens_q"] = ends
    assert_like_eager(layer, *operands(2, 19))


def test_a_packed_batch_needs_no_dense_mask():
    layer, (_, k, v) = Layer("sliding_window_causal", position_ids=PACKED), operands(2, 19)
    mask, *_ = layer.mask_and_keys(*layer.start("tlx", k, v), k, v)
    assert mask.pattern is None and mask.offsets.tolist() == [0, 8, 16, 19, 23, 31, 38]


def test_a_packed_batch_of_an_encoder_needs_none_either(simulator):
    documents, (q, k, v) = torch.tensor([[0, 0, 0, 1, 1]]), (t.half() for t in operands(1, 5))
    sees = masking_utils.and_masks(
        masking_utils.bidirectional_mask_function,
        masking_utils.packed_sequence_mask_function(documents),
    )
    mask = describe_mask(1, 5, 5, sees, allow_is_bidirectional_skip=False)
    assert mask.pattern is None and mask.offsets.tolist() == [0, 3, 5]
    wanted = torch.nn.functional.scaled_dot_product_attention(q, k, v, documents == documents.T)
    ours, _ = attend(Layer("bidirectional"), q, k, v, mask)
    torch.testing.assert_close(ours, wanted.transpose(1, 2), atol=4e-3, rtol=0)


USES = {
    "a method": lambda mask: mask.repeat(1, 2, 1, 1),
    "an index": lambda mask: mask[:, 0, 1:],
    "a comparison": lambda mask: (mask == 0) ^ (mask != 0).flip(-1),
    "a sum": lambda mask: mask + torch.ones((), dtype=mask.dtype, device=mask.device),
    "a cast": lambda mask: mask.to("cpu", non_blocking=True).to(torch.bool),
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("use", USES)
def test_a_model_may_compute_with_its_mask(use, compiled):
    real, (_, k, v) = torch.arange(7) >= torch.tensor([[0], [2]]), operands(2, 7)
    layer = Layer("sliding_window_causal", 3, "static", attention_mask=real)
    ours, theirs = (layer.mask_and_keys(*layer.start(n, k, v), k, v)[0] for n in ("tlx", "eager"))
    run = torch.compile(USES[use], backend="eager", fullgraph=True) if compiled else USES[use]
    with pytest.warns(RuntimeWarning, match="builds a dense mask"):
        assert torch.equal(run(ours), USES[use](theirs))


@pytest.mark.parametrize("compiled", [False, True])
def test_a_model_may_change_its_mask_in_place(simulator, compiled):
    class WithPrefix(Layer):
        def mask_and_keys(self, *args):
            mask, k, v = super().mask_and_keys(*args)
            mask[..., :3].zero_()
            return mask, k, v

    with pytest.warns(RuntimeWarning, match="builds a dense mask"):
        assert_like_eager(WithPrefix("causal"), *operands(2, 7), compiled)


def test_a_mask_moves_to_another_device_as_rules():
    real = torch.arange(7)[None] >= 2
    mask = describe_mask(1, 7, 7, masking_utils.causal_mask_function, attention_mask=real)
    moved = mask.to("meta")
    assert moved.causal and moved.real.is_meta and moved.pattern is None


def test_a_mask_that_hides_nothing_adds_nothing_and_fits_any_keys(simulator):
    layer, (q, k, v) = Layer("bidirectional"), (each.half() for each in operands(2, 7))
    mask, *_ = layer.mask_and_keys(*layer.start("tlx", k, v), k[:, :, :3], v)
    assert torch.equal(q + mask, q)
    wanted = torch.nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2)
    torch.testing.assert_close(attend(layer, q, k, v, mask)[0], wanted, atol=4e-3, rtol=0)


def test_a_mask_for_other_keys_is_refused(simulator):
    """DeepSeek V4 adds keys, and extends its mask over them only if that is a tensor."""
    mask = describe_mask(1, 1, 1, masking_utils.causal_mask_function)
    with pytest.raises(ValueError, match="a mask for 1 keys on a layer with 4"):
        attend(Layer("causal"), *operands(1, 1, 3), mask)


def test_learned_queries_broadcast_over_the_batch(simulator):
    q, k, v = (each.half() for each in operands(2, 7))
    wanted = torch.nn.functional.scaled_dot_product_attention(q[:1], k, v).transpose(1, 2)
    ours, _ = attend(Layer("bidirectional"), q[:1], k, v, None)
    torch.testing.assert_close(ours, wanted, atol=4e-3, rtol=0)


def test_an_indexer_may_leave_a_choice_empty(simulator):
    q, k, v = (each.half() for each in operands(1, 3))
    indices = torch.tensor([[[0, -1], [1, 3], [2, 0]]], dtype=torch.int32)
    seen = torch.tensor([[1, 0, 0], [0, 1, 0], [1, 0, 1]]).bool()
    wanted = torch.nn.functional.scaled_dot_product_attention(q, k, v, seen).transpose(1, 2)
    ours, _ = attend(Layer("bidirectional"), q, k, v, None, indices=indices)
    torch.testing.assert_close(ours, wanted, atol=4e-3, rtol=0)


class Tower(transformers.PreTrainedModel):
    def forward(self, patch_grid): ...


class PassesOn(torch.nn.Module):
    def forward(self, q, **keywords):
        return attend(self, q, q, q, None, **keywords)[0]


class Asks(torch.nn.Module):
    def forward(self, q, grid):
        return attend(self, q, q, q, None, patch_grid=grid)[0]


@pytest.mark.parametrize("compiled", [False, True])
def test_another_input_of_a_model_may_be_passed_on(simulator, compiled):
    q = operands(1, 7)[0].half()
    run = torch.compile(PassesOn(), backend="eager", fullgraph=True) if compiled else PassesOn()
    assert torch.equal(run(q, patch_grid=q), PassesOn()(q))
    with pytest.raises(ValueError, match="patch_grid, which it does not know"):
        Asks()(q, q)
