"""`attn_implementation="tlx"` gives what "eager" gives."""

import copy

import pytest
import tlx
import torch
from ops.checks import assert_as_accurate

from pytorch.functions import swept
from pytorch.models import outputs_and_gradients, references, tiny_model

transformers = pytest.importorskip("transformers")

# The packed batches' backward kernel spills outside its main loops.
pytestmark = [
    pytest.mark.filterwarnings("ignore::tlx.KernelWarning"),
    pytest.mark.filterwarnings("error:.*leaves attention to PyTorch"),
    pytest.mark.needs("wgmma"),
    pytest.mark.not_compiled,
    pytest.mark.time_limit(200),
]
LENGTH = 40


def on_tlx(model):
    tlx.pytorch.register_with_transformers()
    ours = copy.deepcopy(model)
    ours.set_attn_implementation("tlx")
    return ours


def batch_of(kind, device):
    """The model's arguments, and which tokens are real."""
    at = torch.arange(LENGTH, device=device)
    real = torch.stack([at >= 0, at >= 13] if kind == "left" else [at < 25, at >= 0])
    arguments = {"input_ids": torch.randint(96, (2, LENGTH), device=device), "use_cache": False}
    if kind == "holes":
        real = torch.stack([(at < 14) | (at >= 20), at % 7 != 3])
    if kind in ("left", "right", "holes"):
        return arguments | {"attention_mask": real.long()}, real[..., None]
    if kind == "packed":
        arguments["position_ids"] = torch.stack([at % 17, at])
    return arguments, None


FEW_EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 2, "experts_implementation": "eager"}
MODELS = {
    "window": ("mistral", {"sliding_window": 9}),
    "soft cap": ("gemma2", {"attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 16}),
    "sinks": ("gpt_oss", {"sliding_window": 9, **FEW_EXPERTS}),
    "chunks": (
        "llama4_text",
        {"attention_chunk_size": 12, "moe_layers": [], "intermediate_size_mlp": 64},
    ),
    "odd head dim": ("llama", {"head_dim": 20}),
}


def model_of(name, device):
    family, changes = MODELS.get(name, (name, {}))
    model = tiny_model(family, device, **changes)
    model.set_attn_implementation("eager")  # "sdpa" drops a soft cap.
    return model


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("llama", "whole"),
        ("llama", "left"),
        ("llama", "packed"),
        ("gpt2", "right"),
        ("window", "holes"),
        ("sinks", "whole"),
        swept("window", "whole"),
        swept("window", "left"),
        swept("window", "packed"),
        swept("soft cap", "right"),
        swept("chunks", "whole"),
        swept("chunks", "left"),
        swept("chunks", "packed"),
        swept("odd head dim", "whole"),
    ],
)
def test_training(device, name, kind):
    model = model_of(name, device)
    arguments, real = batch_of(kind, device)

    def logits(model):
        return model(**arguments).logits

    ours = outputs_and_gradients(on_tlx(model), logits, real)
    assert_as_accurate(ours, *references(model, logits, real))


@pytest.mark.parametrize(
    ("name", "kind", "static"),
    [
        ("llama", "whole", False),
        ("llama", "left", True),
        ("window", "holes", False),
        swept("llama", "left", False),
        swept("window", "whole", False),
        swept("window", "left", True),
        swept("chunks", "whole", False),
        swept("sinks", "whole", True),
    ],
)
def test_steps_on_a_cache(device, name, kind, static):
    model = model_of(name, device)
    arguments, real = batch_of(kind, device)

    @torch.no_grad()
    def logits(model):
        cache = transformers.StaticCache(model.config, LENGTH + 8) if static else None
        mask, parts = arguments.get("attention_mask"), []
        for begin, end in ((0, 20), (20, 21), (21, LENGTH)):
            seen = None if mask is None else mask[:, :end]
            out = model(arguments["input_ids"][:, begin:end], seen, past_key_values=cache)
            cache, parts = out.past_key_values, [*parts, out.logits]
        return [torch.cat(parts, 1) * (1 if real is None else real)]

    assert_as_accurate(logits(on_tlx(model)), logits(model), logits(copy.deepcopy(model).float()))


@pytest.mark.sweep
def test_a_position_bias_gets_its_gradient(device):
    sizes = {"d_model": 64, "d_kv": 64, "d_ff": 64, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=96, dropout_rate=0.0, **sizes)
    model = transformers.T5Model(config).to(device, torch.bfloat16)
    arguments, _ = batch_of("right", device)

    def states(model):
        return model(**arguments, decoder_input_ids=arguments["input_ids"][:, :20])[0]

    ours = on_tlx(model)
    for stack in (ours.encoder, ours.decoder):  # Each has its own copy of the config.
        stack.set_attn_implementation("tlx")
    assert_as_accurate(outputs_and_gradients(ours, states), *references(model, states))


def test_an_encoder_with_padding(device):
    sizes = {"hidden_size": 128, "num_attention_heads": 2, "intermediate_size": 64}
    config = transformers.BertConfig(
        vocab_size=96, num_hidden_layers=1, initializer_range=0.1, **sizes
    )
    model = transformers.BertModel(config).to(device, torch.bfloat16).eval()
    arguments, _ = batch_of("right", device)

    def states(model):
        return model(**arguments).last_hidden_state

    assert_as_accurate(outputs_and_gradients(on_tlx(model), states), *references(model, states))


@pytest.mark.parametrize(("family", "kind"), [("llama", "packed"), ("gpt2", "left")])
def test_compiles_as_one_graph(device, family, kind):
    model = tiny_model(family, device)
    if family == "gpt2":  # It passes the mask into the checkpoint as an argument.
        model.gradient_checkpointing_enable({"use_reentrant": False})
    arguments, real = batch_of(kind, device)

    def logits(model):
        return model(**arguments).logits

    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(logits, backend=backend, fullgraph=True)
    ours = outputs_and_gradients(on_tlx(model), compiled, real)
    assert_as_accurate(ours, *references(model, logits, real))


TOKENS = torch.arange(3, 11)[None]


def test_generation_under_autocast(simulator):
    model = tiny_model("llama", "cpu").float()
    how = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    with torch.autocast("cpu", torch.float16):
        ours, theirs = (each.generate(TOKENS, **how) for each in (on_tlx(model), model))
    torch.testing.assert_close(ours.logits, theirs.logits, atol=2e-2, rtol=0)


def assert_logits_agree(ours, theirs):
    torch.testing.assert_close(ours.logits, theirs.logits, atol=2e-2, rtol=0)


@torch.no_grad()
def test_sequences_that_only_offsets_mark(simulator):
    model, ends = tiny_model("llama", "cpu").half(), torch.tensor([0, 3, 8])
    seen = torch.block_diag(torch.ones(3, 3), torch.ones(5, 5)).tril().bool()[None, None]
    ours = on_tlx(model)
    assert_logits_agree(ours(TOKENS, cu_seq_lens_q=ends), model(TOKENS, seen))
    assert_logits_agree(ours(TOKENS, seen), model(TOKENS, seen))


@pytest.mark.sweep
@torch.no_grad()
def test_dropout_applies_in_training_only(simulator):
    model = tiny_model("gpt2", "cpu", attn_pdrop=0.5).half()
    ours = on_tlx(model)
    assert (ours.train()(TOKENS).logits - ours(TOKENS).logits).abs().max() > 0.1
    assert_logits_agree(ours.eval()(TOKENS), model.eval()(TOKENS))


@pytest.mark.sweep
@torch.no_grad()
def test_keys_that_an_indexer_chooses(simulator):
    sizes = {"q_lora_rank": 32, "kv_lora_rank": 32, "qk_rope_head_dim": 32, "qk_nope_head_dim": 32}
    sizes |= {"v_head_dim": 64, "num_key_value_heads": 4, "index_topk": 3, "index_n_heads": 2}
    model = tiny_model("deepseek_v32", "cpu", **sizes, head_dim=32).half()
    assert_logits_agree(on_tlx(model)(TOKENS), model(TOKENS))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("llama", "whole"),
        ("llama", "packed"),
        ("sinks", "holes"),
        ("soft cap", "left"),
        ("chunks", "whole"),
    ],
)
@torch.no_grad()
def test_fp32_is_left_to_pytorch_with_a_warning(simulator, name, kind):
    model = model_of(name, "cpu").float()
    arguments, real = batch_of(kind, "cpu")
    with pytest.warns(RuntimeWarning, match="float32"), tlx.pytorch.decisions() as found:
        ours = on_tlx(model)(**arguments).logits
    assert [decision.replaced for decision in found] == [False]
    weights = 1 if real is None else real
    torch.testing.assert_close(
        ours * weights, model(**arguments).logits * weights, atol=1e-4, rtol=0
    )


@torch.no_grad()
def test_an_unknown_argument_is_refused(simulator):
    with pytest.raises(ValueError, match="key_decay, which it does not know"):
        on_tlx(tiny_model("llama", "cpu"))(TOKENS, key_decay=0.5)


def test_a_model_with_attention_of_its_own_fails_rather_than_go_unmasked(simulator):
    tlx.pytorch.register_with_transformers()
    config = transformers.BloomConfig(vocab_size=96, hidden_size=64, n_layer=1, n_head=1)
    with pytest.raises(TypeError, match="MaskOnlyTlxReads"):
        transformers.AutoModel.from_config(config, attn_implementation="tlx")(TOKENS)


@torch.no_grad()
@torch._dynamo.config.patch(error_on_recompile=True)
def test_one_graph_serves_every_length(simulator):
    model = tiny_model("llama", "cpu").half()
    torch._dynamo.reset()
    compiled = torch.compile(on_tlx(model), backend="aot_eager", fullgraph=True, dynamic=True)
    for length in (9, 30):
        tokens, real = torch.randint(96, (2, length)), torch.ones(2, length, dtype=torch.long)
        real[1, length // 2 :] = 0
        ours, theirs = (each(tokens, real).logits[real > 0] for each in (compiled, model))
        torch.testing.assert_close(ours, theirs, atol=2e-2, rtol=0)
