"""Ablated models, against copies whose weights are edited by hand."""

import math
from copy import deepcopy

import numpy as np
import pytest
import torch

import fstlm
from fstlm import grammars
from fstlm.model import pipeline_of
from fstlm.neural import bloom
from fstlm.neural.multihash import MultiHashFormer
from tests import DATA, tiny
from tests.neural.bloom_models import ids, load, network

HEADS = [(0, 1), (1, 0), (1, 3)]
TEXTS = ["ab a b", "ba", "bbb ab"]
FOUR = {"num_attention_heads": 4, "num_key_value_heads": 4}
TABLE = {
    "gpt2": ("transformer.h.{}.attn.c_proj", {}),
    "gpt_neox": ("gpt_neox.layers.{}.attention.dense", {}),
    "llama": (
        "model.layers.{}.self_attn.o_proj",
        {"num_key_value_heads": 2, "head_dim": 6, "attention_bias": True},
    ),
    "bloom": ("transformer.h.{}.self_attention.dense", {}),
    "roberta": (
        "roberta.encoder.layer.{}.attention.output.dense",
        {"is_decoder": True, "pad_token_id": 3},
    ),
}


@torch.no_grad()
def edited(model, heads, rows=()):
    """Zeroes the heads' weights in the projection, and adds their mean over `rows` to its bias."""
    model, path = deepcopy(model), TABLE[model.config.model_type][0]
    inputs = {model.get_submodule(path.format(layer)): [] for layer, _ in heads}
    hooks = [x.register_forward_pre_hook(lambda m, a: inputs[m].append(a[0][0])) for x in inputs]
    for row in rows:
        model(torch.tensor([row]))
    for hook in hooks:
        hook.remove()
    for layer, head in heads:
        module = model.get_submodule(path.format(layer))
        weight = module.weight.T if isinstance(module, torch.nn.Linear) else module.weight
        own = slice(head * len(weight) // 4, (head + 1) * len(weight) // 4)
        if rows:
            module.bias += torch.cat(inputs[module]).mean(0)[own] @ weight[own]
        weight[own] = 0
    return model


def exact(model, **options):
    return fstlm.load(model, tiny.byte_level(), threshold=0, **options)


@pytest.mark.parametrize("architecture", TABLE)
def test_ablation_is_an_edit_of_the_weights(architecture):
    model = tiny.network(architecture, **FOUR | TABLE[architecture][1])
    lm = exact(model)
    rows = [[0, *tiny.byte_level().encode(text)] for text in TEXTS]
    seen = [lm.logprob("ab ab a")]
    for found, expected in [
        (bloom.ablate(lm, HEADS, "zero"), edited(model, HEADS)),
        (bloom.ablate(lm, HEADS, calibration=TEXTS), edited(model, HEADS, rows)),
    ]:
        logprob = found.logprob("ab ab a")
        assert logprob == pytest.approx(exact(expected).logprob("ab ab a"), abs=1e-4)
        assert all(abs(logprob - other) > 1e-3 for other in seen)
        seen.append(logprob)
        source = pipeline_of(found).source
        way = "states" if architecture == "roberta" else "tree"
        assert source.pretrained.abilities.way == way and source.counts.tokens > 5


def test_it_keeps_the_prompt_and_grammars_and_can_be_ablated_again():
    model = tiny.network(**FOUR)
    lm = exact(model, prompt="ba") >> grammars.replace({"ab": "b"})
    found = bloom.ablate(bloom.ablate(lm, HEADS[:1], "zero"), HEADS[1:], "zero")
    expected = exact(edited(model, HEADS), prompt="ba") >> grammars.replace({"ab": "b"})
    assert found.logprob("b a") == pytest.approx(expected.logprob("b a"), abs=1e-4)
    again = [x.with_prompt("a").logprob("b a") for x in (found, expected)]
    assert again[0] == pytest.approx(again[1], abs=1e-4)
    assert "L1H0,L1H3 zero-ablated" in found.surprisal(["a"]).attrs["fstlm"]["model"]


def test_an_adapter_is_ablated_with_its_head():
    import peft

    config = peft.LoraConfig(target_modules=["o_proj", "v_proj"], init_lora_weights=False)
    model = peft.get_peft_model(tiny.network("llama", **FOUR), config)
    found = bloom.ablate(exact(model), HEADS, "zero").logprob("ab a")
    merged = edited(deepcopy(model).merge_and_unload(), HEADS)
    assert found == pytest.approx(exact(merged).logprob("ab a"), abs=1e-4)


def test_a_head_is_gone_before_bitnet_normalises_the_heads_together():
    model = tiny.network("bitnet", **FOUR)
    found = bloom.ablate(exact(model), "L1H2", "zero").logprob("ab a")
    with torch.no_grad():
        model.model.layers[1].self_attn.v_proj.weight[8:12] = 0
    assert found == pytest.approx(exact(model).logprob("ab a"), abs=1e-4)


def test_a_multihashformer_can_be_ablated():
    model = MultiHashFormer.open(DATA / "multihash.v1")
    lm = fstlm.load(model, threshold=0)
    found, attention = bloom.ablate(lm, "L0H1", "zero"), model._network.model.layers[0].self_attn
    with torch.no_grad():
        attention.o_proj.weight[:, attention.head_dim : 2 * attention.head_dim] = 0
    expected = fstlm.load(model, threshold=0).logprob("ab a")
    assert found.logprob("ab a") == pytest.approx(expected, abs=1e-4)
    assert abs(lm.logprob("ab a") - expected) > 0.1


def test_models_that_share_weights_share_no_cache():
    model = tiny.network(**FOUR)
    lm, sets = exact(model), [[], HEADS[:1], HEADS[1:]]
    found = [lm, *(bloom.ablate(lm, heads, "zero") for heads in sets[1:])]
    expected = [exact(edited(tiny.network(**FOUR), heads)) for heads in sets]
    for text in ("ab", "ab a", "ab ab b"):
        values = [x.logprob(text) for x in expected]
        assert [x.logprob(text) for x in found] == pytest.approx(values, abs=1e-4)


def test_no_set_of_controls_comes_twice():
    lm, triplets = load(network()), bloom.TRIPLETS[:1]
    table = bloom.ablation_effects(lm, "L0H0,L1H0,L1H1", controls=3, triplets=triplets)
    assert sorted(table.heads[3::2]) == [f"L0H{x},L1H2,L1H3" for x in (1, 2, 3)]
    with pytest.raises(fstlm.Error, match="they make 3 different sets"):
        bloom.ablation_effects(lm, "L0H0,L1H0,L1H1", controls=4, triplets=triplets)


def test_the_effects_table():
    model, triplets = network(), bloom.TRIPLETS[:3]
    table = bloom.ablation_effects(load(model), HEADS, controls=1, triplets=triplets)
    assert table.role.tolist() == ["whole", "chosen", "chosen", "control", "control"]
    assert table.heads[1] == "L0H1,L1H0,L1H3"
    assert table.heads[3] in [f"L0H{x},L1H1,L1H2" for x in (0, 2, 3)]

    @torch.no_grad()
    def nats(model, text):
        row = torch.tensor(ids(text))
        logits = model(row[None]).logits[0, :-1]
        logits[:, [0, 3]] = -math.inf  # special tokens that end no text
        return torch.nn.functional.cross_entropy(logits, row[1:], reduction="none").numpy()

    for row in table.itertuples():
        heads = (
            [] if row.role == "whole" else [(int(x[1]), int(x[3])) for x in row.heads.split(",")]
        )
        calibration = [ids(x.near_miss) for x in triplets] if row.method == "mean" else ()
        plain = edited(model, heads, calibration)
        for kind in ("repeat", "no_repeat"):
            expected = np.mean([np.exp(nats(plain, getattr(x, kind)).mean()) for x in triplets])
            assert getattr(row, f"{kind}_perplexity") == pytest.approx(expected, rel=1e-4)
            change = expected / table[f"{kind}_perplexity"][0] - 1
            assert getattr(row, f"{kind}_change") == pytest.approx(change, abs=1e-4)
        again = [nats(plain, x.repeat)[x.repeat.split().index("and") + 2] for x in triplets]
        assert row.repeated_bits == pytest.approx(np.mean(again) / math.log(2), abs=1e-3)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda lm: bloom.ablate(lm, "L0H1"), "ablate with zero"),
        (lambda lm: bloom.ablate(lm, None), "names no head"),
        (lambda lm: bloom.ablate(lm, "L0H1", "median"), "'mean' or 'zero'"),
        (lambda lm: bloom.ablate(lm, "L0H1", "zero", calibration="a"), "drop calibration"),
        (lambda lm: bloom.ablate(lm, "L0H1", calibration=[""]), "no text"),
        (lambda lm: bloom.ablation_effects(lm, "L0H0,L0H1", controls=1), "too few other heads"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(fstlm.Error, match=message):
        call(exact(tiny.network()))


@pytest.mark.parametrize(
    "architecture, config",
    [("bloom", {"pretraining_tp": 2, "slow_but_exact": True}), ("diffllama", {})],
)
def test_heads_that_no_projection_is_given_are_refused(architecture, config):
    lm = exact(tiny.network(architecture, **config))
    with pytest.raises(fstlm.Error, match="probed but not ablated"):
        bloom.ablate(lm, "L0H1", "zero")
