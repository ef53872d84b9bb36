"""With a seed, the probabilities of prefixes and strings are unbiased."""

import math
import os
import subprocess
import sys

import numpy as np
import pynini
import pytest
from pynini.lib import byte, pynutil

import fstlm
from fstlm import EOS, grammars
from fstlm.inference import policy, search
from fstlm.model import pipeline_of, settings_of
from fstlm.testing.cases import RandomSource
from fstlm.testing.oracle import Oracle
from tests.inference import forward as oracle
from tests.inference.forward_models import bigram_model, dna_model

DELETE_B = fstlm.Transducer(pynini.cdrewrite(pynutil.delete("b"), "", "", byte.BYTE.star))
DNA = oracle.random_dna_model(5)


def assert_unbiased(logprobs, exact, within=0.05):
    """The seeds must differ, and yet agree well enough for a bias to show."""
    ratios = np.exp(np.array(list(logprobs)) - exact)
    error = ratios.std(ddof=1) / math.sqrt(len(ratios))
    assert 1e-6 < error < within
    assert abs(ratios.mean() - 1) < 3.5 * error


def reseeded(lm, count):
    for seed in range(count):
        yield fstlm.LanguageModel(pipeline_of(lm), settings_of(lm).override(None, None, seed))


@pytest.mark.parametrize(
    "settings",
    [
        {"threshold": 0.1},
        {"threshold": 0.3},
        {"threshold": 0, "max_hypotheses": 4},
        {"threshold": 0.02, "max_hypotheses": 3},
    ],
    ids=str,
)
def test_an_infinite_quotient(settings):
    source = RandomSource(("a", "b", "ab", "ba"), seed=2, max_length=7)
    exact = math.log(Oracle(source, lambda x: x.replace(b"b", b"")).prob("aaa"))
    lm = source.model(**settings) >> DELETE_B
    assert_unbiased((run.logprob("aaa") for run in reseeded(lm, 600)), exact, 0.07)


@pytest.mark.parametrize("crowd", [0, 32], ids=["systematic", "independent"])
def test_a_protein_with_the_memory_hidden(crowd, monkeypatch):
    monkeypatch.setattr(policy, "SYSTEMATIC_FROM", crowd)
    lm = dna_model(DNA, 5, hidden=True, threshold=0.01) >> grammars.translate()
    exact = oracle.protein_logprob(DNA, 5, "MLRSAK")
    assert_unbiased((run.prefix_logprob("MLRSAK") for run in reseeded(lm, 300)), exact)


def test_treebank_with_the_memory_hidden():
    bigram = oracle.byte_bigram([b'"No," he said. It\'s so,  so\tlate'])
    output = b"so , he said . "
    exact = (bigram_model(bigram) >> grammars.treebank()).logprob(output)
    lm = bigram_model(bigram, hidden=True, threshold=0.02) >> grammars.treebank()
    assert_unbiased((run.logprob(output) for run in reseeded(lm, 200)), exact)


def hidden_first(history):
    """The first letter's case decides the third."""
    if len(history) < 2:
        return {"x": 1.0} if history else {"a": 0.8, "A": 0.2}
    return {"x" if history[0] == "A" else "a": 1.0}


def test_a_merged_group_goes_on_as_a_member_drawn_by_weight():
    lm = fstlm.from_function(hidden_first, "aAx", threshold=0.1) >> grammars.lowercase()
    estimates = [math.exp(run.prefix_logprob("axx")) for run in reseeded(lm, 400)]
    assert set(np.round(estimates, 9)) == {0, 1}
    assert np.mean(estimates) == pytest.approx(0.2, abs=0.06)


def test_a_loop_that_is_seldom_left(monkeypatch):
    monkeypatch.setattr(policy, "PATIENCE", 32)
    lm = fstlm.from_function(lambda _: {"b": 0.98, "a": 0.018, EOS: 0.002}, "ab") >> DELETE_B
    assert_unbiased((run.prefix_logprob("a") for run in reseeded(lm, 200)), math.log(0.9))


@pytest.mark.parametrize("settings", [{}, {"threshold": 0, "max_hypotheses": 10}], ids=str)
def test_a_loop_that_is_never_left_is_given_up(settings, monkeypatch):
    monkeypatch.setattr(policy, "PATIENCE", 32)

    def source(history):
        return {"b": 1.0} if history else {"a": 0.5, "b": 0.5}

    lm = fstlm.from_function(source, "ab", seed=0, **settings) >> DELETE_B
    assert lm.prefix_logprob("a") == pytest.approx(math.log(0.5))


def test_a_text_that_ends_in_silent_tokens():
    source = RandomSource(("a", "b", " "), seed=0, max_length=None, memory=0)
    exact = (source.model() >> DELETE_B).surprisal("abbb").surprisal_bits[0]
    lm = fstlm.from_function(source, source.symbols, seed=0) >> DELETE_B
    assert lm.surprisal("abbb").surprisal_bits[0] == pytest.approx(exact, abs=0.02)


def test_states_resume_without_bias():
    source = RandomSource(("a", "b", "ab", "ba", "aab"), seed=4, max_length=6)
    exact = math.log(Oracle(source, lambda x: x.replace(b"b", b"")).prefix_prob("aaaaa"))

    def stepped(lm):
        state = lm.start()
        for _ in range(5):
            state = state.advance("a")
            logprob = state.prefix_logprob
        return logprob

    assert_unbiased(map(stepped, reseeded(source.model(threshold=0.1) >> DELETE_B, 300)), exact)


def test_a_state_whose_run_has_died_gets_no_second_try():
    after = {
        "": {"a": 1 - 1e-5, "ab": 1e-5},
        "a": {"bc": 1},
        "bc": {"de": 1},
        "ab": {"cd": 1},
        "cd": {"e": 1},
        "e": {"f": 1},
        "f": {"f": 0.5, EOS: 0.5},
        "de": {EOS: 1},
    }
    lm = fstlm.from_function(lambda h: after[h[-1] if h else ""], filter(None, after))

    def stepped(lm):
        state = lm.start()
        for symbol in "abcdefff":
            state = state.advance(symbol)
            logprob = state.prefix_logprob
        return logprob

    assert_unbiased(map(stepped, reseeded(lm, 400)), math.log(2.5e-6), 0.1)


def test_a_run_that_dies_does_not_call_the_output_impossible():
    lm = fstlm.from_function(hidden_first, "aAx", threshold=0.1) >> grammars.lowercase()
    dead = next(run for run in reseeded(lm, 20) if run.prefix_logprob("axx") == -math.inf)
    for call in (dead.next_logprobs, dead.profile, lambda y: dead.estimate("x", given=y)):
        with pytest.raises(fstlm.Error, match="no draw found a way"):
            call("axxx")


def test_states_do_not_start_afresh(monkeypatch):
    scores, swept = search.Scores, []
    monkeypatch.setattr(
        search, "Scores", lambda s, *a: swept.append(len(s.scores)) or scores(s, *a)
    )
    state = (dna_model(DNA, 5, hidden=True, threshold=0.03, seed=0) >> grammars.translate()).start()
    for residue in "MK" * 25:
        state = state.advance(residue)
        assert state.prefix_logprob > -math.inf
    assert 50 <= sum(swept) < 5 * 50


def test_batching_changes_nothing_and_hundreds_of_hypotheses_share_each_call(monkeypatch):
    protein = "MLRSAKLLRS"
    lm = dna_model(DNA, 5, hidden=True, threshold=0, max_hypotheses=300, seed=1)
    lm >>= grammars.translate()
    expected = lm.prefix_logprob(protein)
    source, batches = pipeline_of(lm).source, []
    source.forget()
    evaluate = source._evaluate
    monkeypatch.setattr(source, "batch_size", 256)
    monkeypatch.setattr(source, "_evaluate", lambda x: batches.append(len(x)) or evaluate(x))
    assert lm.prefix_logprob(protein) == pytest.approx(expected, abs=1e-9)
    assert np.median(batches) > 200
    assert len(batches) <= 3 * len(protein) + 1  # a call for each base


def test_max_hypotheses_bounds_each_step(monkeypatch):
    lm = dna_model(DNA, 5, hidden=True, threshold=0, max_hypotheses=10, seed=0)
    depths, function = [], pipeline_of(lm).source._function
    monkeypatch.setattr(
        pipeline_of(lm).source, "_function", lambda h: depths.append(len(h)) or function(h)
    )
    (lm >> grammars.translate()).prefix_logprob("LRSLRSLRS")
    assert 10 <= np.bincount(depths).max() <= 12  # and the draft's


def test_a_seed_gives_the_same_in_every_process():
    script = """
import fstlm
from fstlm.testing.cases import RandomSource
lm = RandomSource(("a", "b", "c"), 0, None).model(unit="token", max_hypotheses=3, seed=5)
f = fstlm.Transducer.from_step(lambda q, x: (("x",) * (x != q), x), "", unit="token")
print((lm >> f).prefix_logprob(("x",) * 8))
"""
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in "12"
    }
    assert len(printed) == 1


def test_gpt2_is_unbiased(gpt2):
    exact = fstlm.transduce(gpt2, byte.BYTE.star, threshold=0).prefix_logprob("Xylo")
    estimate = fstlm.transduce(gpt2, byte.BYTE.star, threshold=0.5).estimate("Xylo", seeds=200)
    assert 0 < estimate.stderr < 0.1
    assert abs(estimate.logprob - exact) < 3.5 * estimate.stderr
