"""Many architectures on tiny random configurations, against one plain forward pass a context."""

import random
from copy import deepcopy

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModel, AutoModelForImageTextToText, AutoModelForMaskedLM

import fstlm
from fstlm.model import pipeline_of
from fstlm.sources import sizes
from tests import tiny

SLIDING = {"sliding_window": 8, "head_dim": 8}
MAMBA = {"mamba_d_state": 4, "use_mamba_kernels": False, "num_experts": 2}
LOCAL = {"attention_types": [[["global", "local"], 1]], "window_size": 8, "num_layers": 2}
LONG = {"type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
ENCODER = {"decoder_start_token_id": 3, "pad_token_id": 3, "eos_token_id": [1, 2]}
BART = {"decoder_layers": 2, "decoder_attention_heads": 2, "init_std": 0.3}
BART |= {"encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "forced_eos_token_id": None}

JAMBA = MAMBA | {"attn_layer_period": 2, "attn_layer_offset": 1}
MIXED = {"layer_types": ["sliding_attention", "full_attention"]}
DELTA = {"layer_types": ["linear_attention", "full_attention"], "head_dim": 8}
DELTA |= {f"linear_{x}": 4 for x in ("key_head_dim", "value_head_dim", "num_value_heads")}

# The configuration, and the way in which it must be run.
TABLE = {
    "gpt2": ("gpt2", {}, "tree"),
    "gpt_neox": ("gpt_neox", {}, "tree"),
    "llama": ("llama", {"num_key_value_heads": 1}, "tree"),
    "qwen2": ("qwen2", {}, "tree"),
    "opt": ("opt", {"ffn_dim": 16, "word_embed_proj_dim": 16, "init_std": 0.3}, "tree"),
    "dynamic rotary": ("llama", {"rope_scaling": {"rope_type": "dynamic", "factor": 4.0}}, "tree"),
    "longrope": ("phi3", {"original_max_position_embeddings": 12, "rope_scaling": LONG}, "tree"),
    "sliding phi": ("phi3", {"sliding_window": 8}, "tree"),
    "sliding": ("mistral", SLIDING, "tree"),
    "sliding experts": ("mixtral", SLIDING | {"num_local_experts": 3}, "tree"),
    "alternating": ("gemma2", SLIDING, "tree"),
    "narrow window": ("gemma3_text", SLIDING | MIXED | {"sliding_window": 2}, "tree"),
    "local": ("gpt_neo", LOCAL, "tree"),
    "bloom": ("bloom", {}, "tree"),
    "falcon with ALiBi": ("falcon", {"alibi": True}, "tree"),
    "mpt": ("mpt", {"max_seq_len": 64}, "tree"),
    "unused window": ("llama", {"sliding_window": 8}, "tree"),
    "mamba": ("mamba", {"state_size": 4}, "states"),
    "hybrid": ("jamba", JAMBA, "states"),
    "delta rule": ("qwen3_5_text", DELTA | {"linear_num_key_heads": 2}, "states"),
    "convolutions": ("lfm2", {"layer_types": ["conv", "full_attention"]}, "states"),
    "offset positions": ("roberta", {"is_decoder": True, "pad_token_id": 3}, "states"),
    "t5": ("t5", ENCODER | {"d_kv": 8, "d_ff": 16, "num_decoder_layers": 2}, "states"),
    "bart": ("bart", ENCODER | BART, "states"),
    "best keys": ("doge", {"keep_window_size": 8, "attn_implementation": "eager"}, "padded"),
    "rwkv": ("rwkv", {}, "padded"),
}

pytestmark = pytest.mark.filterwarnings("ignore:.*square of a text's length")


def way_of(lm):
    return pipeline_of(lm).source.pretrained.abilities.way


def plain(model, source, context, opening=(0,), ends=(1, 2)):
    ids = torch.tensor([[*opening, *(source.tokenizer.ids[t] for t in context.tokens(999))]])
    with torch.no_grad():
        if model.config.is_encoder_decoder:
            ids[0, 0] = 3
            logits = model(input_ids=torch.tensor([[7, 8]]), decoder_input_ids=ids).logits
        else:
            mask = torch.ones_like(ids)
            logits = model(input_ids=ids, attention_mask=mask, use_cache=False).logits
    found = logits[0, -1, [*source.tokenizer.ids, *ends]].double().softmax(0).tolist()
    return np.log([*found[: -len(ends)], sum(found[-len(ends) :])])


def assert_plain(model, lm, *, tolerance=2e-4, opening=(0,), ends=(1, 2)):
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
        expected = plain(model, source, context, opening, ends)
        assert np.log(distribution) == pytest.approx(expected, abs=tolerance), context.depth


def load(model, **options):
    if model.config.is_encoder_decoder:
        options["prompt"] = "ab a"
    return fstlm.load(model, tiny.byte_level(), **options)


@pytest.mark.parametrize("row", TABLE)
def test_architecture(row):
    architecture, config, way = TABLE[row]
    model = tiny.network(architecture, **config)
    lm = load(model)
    assert way_of(lm) == way
    assert_plain(model, lm)


@pytest.mark.parametrize("row", ["llama", "sliding", "bloom", "t5"])
def test_bfloat16(row):
    architecture, config, way = TABLE[row]
    model = tiny.network(architecture, **config).to(torch.bfloat16)
    lm = load(model, dtype="bfloat16")
    assert way_of(lm) == way
    assert_plain(model, lm, tolerance=0.1)


def long_model(row):
    architecture, config, _ = TABLE[row]
    length = "max_seq_len" if row == "mpt" else "max_position_embeddings"
    return tiny.network(architecture, **config | {"max_position_embeddings": 512, length: 512})


def record_evaluations(source):
    """Every context that the network is asked for from now on, and its logits."""
    evaluate, found = source._logits, []

    def recording(contexts):
        for done, logits in evaluate(contexts):
            found.extend(zip(done, logits.clone(), strict=True))
            yield done, logits

    source._logits = recording
    return found


LONG_TEXTS = ["".join(random.Random(k).choices(["a", "b", " a", "ab"], k=k)) for k in (200, 90, 30)]


@pytest.mark.parametrize("few", [False, True], ids=["roomy", "few states, round shapes"])
@pytest.mark.parametrize("row", [row for row in TABLE if TABLE[row][2] != "padded"][6:])
def test_texts_far_past_any_window_are_right_and_linear(row, few):
    model = long_model(row)
    lm, full = load(model, threshold=0.01), load(long_model("llama"), threshold=0.01)
    source, baseline = pipeline_of(lm).source, pipeline_of(full).source
    if few:
        source.resize(sizes.gpu_sizes()._replace(key_bytes=0, token_cost=0, gather_cost=1))
    calls, evaluate = [], source.log_masses
    source.log_masses = lambda queries: calls.append(queries) or evaluate(queries)
    evaluated = record_evaluations(source)
    lm.score(LONG_TEXTS)
    ends = [*source.tokenizer.ids, 1, 2]
    for context, logits in random.Random(0).sample(evaluated, 15) + evaluated[-3:]:
        expected = plain(model, source, context)[:-1]
        assert logits[ends].log_softmax(0)[:-2].tolist() == pytest.approx(expected, abs=1e-3)
    for queries in calls:  # random weights would lead the two searches apart
        baseline.log_masses(queries)
    assert source.counts.tokens <= (3 if few else 1.5) * baseline.counts.tokens


@pytest.mark.parametrize("row", ["gpt2", "sliding", "longrope", "bloom", "mamba", "hybrid"])
def test_a_prompt_with_every_cache_starved(row, monkeypatch):
    tiny.starve(monkeypatch, pass_tokens=2)
    model = tiny.network(TABLE[row][0], **TABLE[row][1])
    assert_plain(model, load(model, prompt="ab abbb"), opening=(0, 7, 6, 7, 5, 5))


@pytest.mark.parametrize("row", ["gpt2", "offset positions", "mpt", "local", "bart"])
def test_the_last_position_can_be_used(row):
    model = tiny.network(TABLE[row][0], **TABLE[row][1])
    assert np.isfinite(load(model).logprob("b" * 70))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_model_that_fails_the_trial_falls_back(dtype):
    model = tiny.network("gpt2").to(dtype)
    model.transformer.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"position_ids": None}), with_kwargs=True
    )
    lm = load(model, dtype=dtype)
    assert way_of(lm) == "states"
    assert_plain(model, lm, tolerance=2e-4 if dtype == torch.float32 else 0.1)


def test_layers_that_overwrite_each_others_keys_fall_back():
    model = tiny.network("llama")
    attention = model.model.layers[0].self_attn
    once = attention.forward

    def twice(hidden_states, **inputs):
        return once(hidden_states=once(hidden_states=hidden_states, **inputs)[0], **inputs)

    attention.forward = twice
    lm = load(model)
    assert way_of(lm) == "padded"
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
    source = pipeline_of(load(tiny.network("rwkv"))).source
    contexts = [source.start]
    for _ in range(30):
        contexts.append(source.extend(contexts[-1], 2))
    list(source.distributions(contexts))
    assert (source.counts.passes, source.counts.tokens) == (1, 31)


def test_a_window_that_a_trial_cannot_shrink_is_not_taken_for_unused():
    model = tiny.network("mistral", **SLIDING)
    model.model.config, model.model.own_window = deepcopy(model.config), 8
    lm = load(model)
    assert way_of(lm) != "tree"
    assert_plain(model, lm)


def test_a_slow_model_says_so_once():
    with pytest.warns(RuntimeWarning, match="square of a text's length") as caught:
        load(tiny.network("rwkv")).with_prompt("a").logprob("ab ab")
    assert len(caught) == 1


def test_a_model_that_also_takes_images_loads_from_its_folder(tmp_path):
    text = tiny.network("mistral", **SLIDING).config
    small = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "head_dim": 8}
    vision = AutoConfig.for_model("pixtral", intermediate_size=8, image_size=16, **small)
    config = AutoConfig.for_model("mistral3", text_config=text, vision_config=vision)
    model = AutoModelForImageTextToText.from_config(config).eval()
    model.save_pretrained(tmp_path)
    tiny.byte_level().save_pretrained(tmp_path)
    lm = fstlm.load(tmp_path, device="cpu")
    assert way_of(lm) == "tree"
    assert_plain(model, lm)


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
