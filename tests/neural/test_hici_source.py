"""HiCI as a source: cached decoding against the full pass, its costs, and its folders."""

import json
import math
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import fstlm
from fstlm import grammars, testing
from fstlm.model import pipeline_of
from fstlm.neural import Corpus
from fstlm.neural.hici import HiCI, plan
from tests import DATA, tiny
from tests.neural.hici_models import small, some_ids
from tests.neural.hici_oracle import Equations, softmax

FIXTURE = DATA / "hici.v1"  # random weights, with LoRA and interpolation
VALUE = -12.35302  # its log probability of "ab abba ab"


@pytest.fixture(params=["roomy", "starved"])
def caches(request, monkeypatch):
    if request.param == "starved":
        tiny.starve(monkeypatch, pass_tokens=6)


def source_of(model, **options):
    return pipeline_of(fstlm.load(model, **options)).source


def chain(source, tokens, node=None):
    nodes = [node or source.start]
    for token in tokens:
        nodes.append(source.extend(nodes[-1], token))
    return nodes


def full_pass(model, source, context, prompt=()):
    ids = source.tokenizer.ids
    logits = model([[0, *prompt, *(ids[token] for token in context.tokens(context.depth))]])
    return logits[0, -1, [*ids, 1]].softmax(0).detach()


@pytest.mark.parametrize(
    ("settings", "prompt"),
    [
        ({}, []),
        ({}, [4, 5, 6]),
        ({"form": "shifted"}, [4, 5, 6]),
        ({"form": "shifted", "positions": "segment"}, [4, 5, 6, 7]),
        ({"prefix": "none"}, [4, 5]),
        ({"family": "qwen2", "rope_gain": 1.3}, []),
        ({"prefix": "local"}, [4, 8] * 5),
        ({"prefix": "global", "segment": 1}, [5]),
        ({"prefix": "none", "form": "whole"}, [4, 8] * 3),
        ({"family": "qwen3", "kv_heads": 1, "lora_rank": 2, "segment": 7}, []),
    ],
    ids=str,
)
def test_cached_decoding_equals_the_full_pass_on_any_tree(settings, prompt, caches):
    model, generator = small(**settings), random.Random(0)
    source = source_of(model, prompt=prompt)
    nodes = [source.start]
    for _ in range(5):
        for _ in range(3):
            tokens = generator.choices(range(5), k=generator.randrange(12))
            nodes += chain(source, tokens, generator.choice(nodes))
        asked = generator.choices(nodes, k=generator.choice([1, 4, 20]))
        found = list(source._evaluate(asked))
        assert len(found) == len(set(asked)) and dict(found).keys() == set(asked)
        for context, distribution in found:
            expected = full_pass(model, source, context, prompt)
            np.testing.assert_allclose(distribution, expected, atol=2e-5)


def test_decoding_a_token_at_a_time_runs_each_once():
    model = small()
    source = source_of(model)
    for context in chain(source, (some_ids(40) - 4).tolist()):
        ((_, found),) = source.distributions([context])
        np.testing.assert_allclose(found, full_pass(model, source, context), atol=2e-5)
    assert (source.counts.passes, source.counts.tokens) == (41, 41 + 10)  # a closer runs twice


def test_many_contexts_share_a_pass_and_a_branch_costs_its_own_tokens():
    source = source_of(small())
    trunk = chain(source, [0, 1, 2] * 30)
    list(source.distributions(trunk))
    assert (source.counts.passes, source.counts.tokens) == (1, 91)
    list(source.distributions([source.extend(node, 4) for node in trunk[::3]]))
    assert (source.counts.passes, source.counts.tokens) == (2, 91 + 31)


def test_a_long_text_takes_linear_work_and_bounded_memory(monkeypatch):
    tiny.starve(monkeypatch, pass_tokens=512)
    steps, parent = [], plan.Lineage.parent
    monkeypatch.setattr(plan.Lineage, "parent", lambda *given: steps.append(0) or parent(*given))
    model = small(segment=16)
    source = source_of(model)
    nodes = chain(source, (some_ids(6000) - 4).tolist())
    assert nodes[-1].depth == 6000
    expected = full_pass(model, source, nodes[-1])
    for batches in [nodes[k : k + 100] for k in range(0, 6001, 100)], [nodes[-1:]]:
        source.forget()
        steps.clear()
        source.counts.tokens = 0
        for batch in batches:
            found = dict(source.distributions(batch))
        np.testing.assert_allclose(found[nodes[-1]], expected, atol=2e-5)
        assert source.counts.tokens < 6100 and len(steps) < 13_000
        assert source.tree._inputs.shape[1] < 300 and len(source.tree._summaries) < 20


@pytest.mark.parametrize("fault", [KeyboardInterrupt, RuntimeError])
def test_a_failed_pass_leaves_nothing_wrong(fault, caches):
    def fail(*_):
        raise fault

    model = small()
    source = source_of(model)
    nodes = chain(source, [0, 1, 2, 3] * 5)
    list(source.distributions(nodes[:7]))
    hook = source._parts.backbone.model.layers[0].mlp.register_forward_hook(fail)
    with pytest.raises(fault):
        list(source.distributions(nodes))
    hook.remove()
    for context, found in source.distributions(nodes):
        np.testing.assert_allclose(found, full_pass(model, source, context), atol=2e-5)


def spellings_of(text):
    if not text:
        yield []
    for i, spelling in enumerate(tiny.SPELLINGS, 4):
        if text.startswith(spelling):
            yield from ([i, *rest] for rest in spellings_of(text[len(spelling) :]))


def by_the_equations(model, text, opening=(0,)):
    """The log probability of a text, summed over its tokenizations."""
    allowed, total = [1, 4, 5, 6, 7, 8], 0
    for ids in spellings_of(text):
        rows = Equations(model).logits([*opening, *ids])[len(opening) - 1 :, allowed]
        pairs = zip(rows, [*ids, 1], strict=True)
        total += math.prod(softmax(row)[allowed.index(i)] for row, i in pairs)
    return math.log(total)


def test_a_text_is_summed_over_its_tokenizations_after_any_prompt(caches):
    model, text = small(), "ab abba ab"
    lm = fstlm.load(model, threshold=0)
    assert lm.logprob(text) == pytest.approx(by_the_equations(model, text), abs=1e-4)
    expected = by_the_equations(model, text, [0, 5, 7, 8])
    assert lm.with_prompt("bab a").logprob(text) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("form", ["gated", "shifted"])
def test_the_source_checks_pass(form):
    lm = fstlm.load(small(form=form))
    for checked in lm, lm >> grammars.replace({"ab": "b"}):
        testing.check_sums_to_one(checked, trials=4, max_length=12)
        testing.check_no_lookahead(checked, trials=4, max_length=12)


@pytest.mark.parametrize("form", ["cumulative", "whole"])
def test_a_published_form_fails_the_check_and_is_refused(form):
    shifted, leaky = small(), small(form=form)
    testing.check_no_lookahead(lambda ids: shifted([ids])[0], tokens=range(9), trials=10)
    with pytest.raises(AssertionError, match="sees the future"):
        testing.check_no_lookahead(lambda ids: leaky([ids])[0], tokens=range(9), trials=10)
    with pytest.raises(fstlm.Error, match=r"sees summaries of the tokens after it.*'shifted'"):
        fstlm.load(leaky)


@pytest.mark.parametrize("form", ["gated", "shifted"])
def test_half_precision_is_close(form):
    model = small(form=form, width=16)  # at a width of 8, one rounding can cost most of a nat
    half = fstlm.load(model, dtype=torch.bfloat16).logprob("ab abba ab")
    assert half == pytest.approx(by_the_equations(model, "ab abba ab"), abs=0.3)


def test_half_precision_is_as_close_late_in_a_long_text():
    model = small(segment=16, head_width=8)
    source = source_of(model, dtype="bfloat16")
    late = chain(source, (some_ids(3000) - 4).tolist())[-40::4]
    errors = [
        np.log(x / full_pass(model, source, node).numpy()) for node, x in source.distributions(late)
    ]
    assert np.abs(errors).mean() < 0.05


def test_on_a_base_a_text_starts_as_the_rows_of_training_do(tmp_path):
    """As in Qwen, the tokenizer has no BOS, and the configuration names one that is not EOS."""
    tiny.save(tmp_path / "base", "llama", bos=None, eos_token_id=1)
    model = HiCI.from_base(tmp_path / "base", segment=4)
    model.save(tmp_path / "model")
    first = next(Corpus(["ab a"] * 9, model.tokenizer, 8).held_out(1)).ids[0, :1].tolist()
    expected = by_the_equations(model, "ab ab", first)
    for each in model, tmp_path / "model":
        assert fstlm.load(each, threshold=0).logprob("ab ab") == pytest.approx(expected, abs=1e-4)


def test_a_base_whose_padding_has_no_embedding_opens_again(tmp_path):
    tiny.save(tmp_path / "base", "llama", vocab_size=9)
    tokenizer = tiny.byte_level()
    tokenizer.add_special_tokens({"pad_token": "[PAD]"})
    tokenizer.save_pretrained(tmp_path / "base")
    HiCI.from_base(tmp_path / "base", segment=8).save(tmp_path / "model")
    found, expected = (fstlm.load(tmp_path / name).logprob("ab a") for name in ("model", "base"))
    assert found == pytest.approx(expected, abs=1e-4)


def test_version_1_opens():
    assert by_the_equations(HiCI.open(FIXTURE), "ab abba ab") == pytest.approx(VALUE, abs=1e-4)
    assert fstlm.load(FIXTURE, threshold=0).logprob("ab abba ab") == pytest.approx(VALUE, abs=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda settings: settings.pop("segment"), "lacks the setting segment"),
        (lambda settings: settings.update(form=None), "form=None"),
        (lambda settings: settings.update(prefix="local"), "disagree on"),
    ],
)
def test_damaged_settings(change, message, tmp_path):
    manifest = Path(shutil.copytree(FIXTURE, tmp_path / "copy")) / "fstlm.json"
    stored = json.loads(manifest.read_text())
    change(stored["fields"]["model"])
    manifest.write_text(json.dumps(stored))
    with pytest.raises(fstlm.Error, match=f"damaged.*{message}"):
        fstlm.load(manifest.parent)
