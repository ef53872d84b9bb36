"""Many architectures on tiny random configurations, against one plain forward pass a context."""

import random

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModel, AutoModelForMaskedLM

import fstlm
from fstlm.model import pipeline_of
from tests import tiny

SLIDING = {"sliding_window": 8, "head_dim": 8}
MAMBA = {"mamba_d_state": 4, "use_mamba_kernels": False, "num_experts": 2}
LOCAL = {"attention_types": [[["global", "local"], 1]], "window_size": 8, "num_layers": 2}
LONG = {"type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
ENCODER = {"decoder_start_token_id": 3, "pad_token_id": 3, "eos_token_id": [1, 2]}
BART = {"decoder_layers": 2, "decoder_attention_heads": 2, "init_std": 0.3}
BART |= {"encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "forced_eos_token_id": None}

# The configuration, and the longest input that must go through the tree.
TABLE = {
    "gpt2": ("gpt2", {}, 64),
    "gpt_neox": ("gpt_neox", {}, 64),
    "llama": ("llama", {"num_key_value_heads": 1}, 64),
    "qwen2": ("qwen2", {}, 64),
    "opt": ("opt", {"ffn_dim": 16, "word_embed_proj_dim": 16, "init_std": 0.3}, 64),
    "dynamic rotary": ("llama", {"rope_scaling": {"rope_type": "dynamic", "factor": 4.0}}, 64),
    "longrope": ("phi3", {"original_max_position_embeddings": 12, "rope_scaling": LONG}, 12),
    "sliding": ("mistral", SLIDING, 8),
    "sliding experts": ("mixtral", SLIDING | {"num_local_experts": 3}, 8),
    "alternating": ("gemma2", SLIDING, 8),
    "narrow window": ("gemma3_text", SLIDING | {"sliding_window": 3}, 0),
    "local": ("gpt_neo", LOCAL, 0),
    "best keys": ("doge", {"keep_window_size": 8, "attn_implementation": "eager"}, 0),
    "bloom": ("bloom", {}, 0),
    "falcon with ALiBi": ("falcon", {"alibi": True}, 0),
    "mpt": ("mpt", {"max_seq_len": 64}, 0),
    "mamba": ("mamba", {"state_size": 4}, 0),
    "rwkv": ("rwkv", {}, 0),
    "hybrid": ("jamba", MAMBA | {"attn_layer_period": 2, "attn_layer_offset": 1}, 0),
    "convolutions": ("lfm2", {"layer_types": ["conv", "full_attention"]}, 0),
    "offset positions": ("roberta", {"is_decoder": True, "pad_token_id": 3}, 0),
    "t5": ("t5", ENCODER | {"d_kv": 8, "d_ff": 16, "num_decoder_layers": 2}, 0),
    "bart": ("bart", ENCODER | BART, 0),
}


def plain(model, source, context, opening=(0,)):
    ids = torch.tensor([[*opening, *(source.tokenizer.ids[t] for t in context.tokens(999))]])
    with torch.no_grad():
        if model.config.is_encoder_decoder:
            ids[0, 0] = 3
            logits = model(input_ids=torch.tensor([[7, 8]]), decoder_input_ids=ids).logits
        else:
            mask = torch.ones_like(ids)
            logits = model(input_ids=ids, attention_mask=mask, use_cache=False).logits
    *ordinary, a, b = logits[0, -1, [*source.tokenizer.ids, 1, 2]].double().softmax(0).tolist()
    return np.log([*ordinary, a + b])


def assert_plain(model, lm, *, tolerance=2e-4, opening=(0,)):
    """Grows a text of 20 tokens one at a time, and then asks for branches off it all at once."""
    source = pipeline_of(lm).source
    generator = random.Random(0)
    trunk = [source.start]
    found = {}
    for _ in range(20):
        trunk.append(source.extend(trunk[-1], generator.randrange(5)))
        found.update(source.distributions(trunk[-1:]))
    branches = [source.extend(context, generator.randrange(5)) for context in trunk[::3]]
    twigs = [source.extend(source.extend(context, 0), 1) for context in branches[::2]]
    alone = list(found.items())
    source._recent.clear()
    source._logprobs.forget()
    asked = {*branches, *twigs, *trunk[::4]}
    together = list(
        source.distributions(sorted(asked, key=lambda context: hash(tuple(context.tokens(99)))))
    )
    assert len(together) == len(asked)
    for context, distribution in alone[1::2] + together:
        expected = plain(model, source, context, opening)
        assert np.log(distribution) == pytest.approx(expected, abs=tolerance), context.depth


def load(model, **options):
    if model.config.is_encoder_decoder:
        options["prompt"] = "ab a"
    return fstlm.load(model, tiny.byte_level(), **options)


@pytest.mark.parametrize("row", TABLE)
def test_architecture(row):
    architecture, config, tree_length = TABLE[row]
    model = tiny.network(architecture, **config)
    lm = load(model)
    assert pipeline_of(lm).source.pretrained.abilities.tree_length == tree_length
    assert_plain(model, lm)


@pytest.mark.parametrize("row", ["llama", "sliding", "bloom", "t5"])
def test_bfloat16(row):
    architecture, config, tree_length = TABLE[row]
    model = tiny.network(architecture, **config).to(torch.bfloat16)
    lm = load(model)
    assert pipeline_of(lm).source.pretrained.abilities.tree_length == tree_length
    assert_plain(model, lm, tolerance=0.1)


@pytest.mark.parametrize("row", ["gpt2", "sliding", "longrope", "bloom"])
def test_a_prompt_with_every_cache_starved(row, monkeypatch):
    tiny.starve(monkeypatch, pass_tokens=2)
    model = tiny.network(TABLE[row][0], **TABLE[row][1])
    assert_plain(model, load(model, prompt="ab abbb"), opening=(0, 7, 6, 7, 5, 5))


@pytest.mark.parametrize("row", ["gpt2", "offset positions", "mpt"])
def test_the_last_position_can_be_used(row):
    model = tiny.network(TABLE[row][0], **TABLE[row][1])
    assert np.isfinite(load(model).logprob("b" * 70))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_model_that_fails_the_trial_falls_back(dtype):
    model = tiny.network("gpt2").to(dtype)
    model.transformer.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"position_ids": None}), with_kwargs=True
    )
    lm = load(model)
    assert pipeline_of(lm).source.tree is None
    assert_plain(model, lm, tolerance=2e-4 if dtype == torch.float32 else 0.1)


def test_layers_that_overwrite_each_others_keys_fall_back():
    model = tiny.network("llama")
    attention = model.model.layers[0].self_attn
    once = attention.forward

    def twice(hidden_states, **inputs):
        return once(hidden_states=once(hidden_states=hidden_states, **inputs)[0], **inputs)

    attention.forward = twice
    lm = load(model)
    assert pipeline_of(lm).source.tree is None
    assert_plain(model, lm)


@pytest.mark.parametrize("row", ["gpt2", "sliding", "bloom", "mamba", "t5"])
def test_one_more_token_runs_one_token(row):
    source = pipeline_of(load(tiny.network(TABLE[row][0], **TABLE[row][1]))).source
    context, counts = source.start, []
    for _ in range(20):
        context = source.extend(context, 1)
        list(source.distributions([context]))
        counts.append(source.counts.tokens)
    assert counts[-1] - counts[-11] == 10


def test_a_prefix_shares_the_row_of_a_longer_context():
    source = pipeline_of(load(tiny.network("bloom"))).source
    contexts = [source.start]
    for _ in range(30):
        contexts.append(source.extend(contexts[-1], 2))
    list(source.distributions(contexts))
    assert (source.counts.passes, source.counts.tokens) == (1, 31)


def test_masked_models_are_refused(tmp_path):
    config = AutoConfig.for_model(
        "bert", vocab_size=11, hidden_size=16, num_hidden_layers=1, num_attention_heads=2
    )
    torch.manual_seed(0)
    model = AutoModelForMaskedLM.from_config(config)
    with pytest.raises(fstlm.Error, match="masked language model"):
        load(model)
    with pytest.raises(fstlm.Error, match="masked language model"):
        load(tiny.network("bert"))  # a causal head, on layers that look both ways
    model.save_pretrained(tmp_path)
    with pytest.raises(fstlm.Error, match="masked language model"):
        fstlm.load(tmp_path)


def test_a_model_with_no_head_is_refused():
    with pytest.raises(fstlm.Error, match="GPT2Model gives no logits"):
        load(AutoModel.from_config(tiny.network().config))
