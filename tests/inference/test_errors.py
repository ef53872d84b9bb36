"""Reopening after a surprise, refining to an error, and the warning without it."""

import io
import json
import math
import random

import numpy as np
import pandas as pd
import pytest

import fstlm
from fstlm import EOS, grammars
from fstlm.cli import main
from fstlm.inference.settings import Settings
from fstlm.inference.sweep import Sweep
from fstlm.model import pipeline_of
from fstlm.testing.cases import RandomSource
from fstlm.testing.oracle import Oracle

BIT = math.log(2)
SOURCE = RandomSource(("a", "A", "b", "ab", "Ab", " ", " a"), seed=5, max_length=6)
TEXTS = ["ab aab", "aba b", "b ab a"]
NAMES = "Restoration was paid for by the Blo Norton Institute and Comnidyne of Wickliffe."


def remembering(wait, **settings):
    """Only a rare capital makes a 'z' likely, so many letters later."""

    def following(history):
        if not history:
            return {"a": 1 - 1e-5, "A": 1e-5}
        if len(history) != wait + 1:
            return {"x": 0.5, EOS: 0.5}
        z = 0.9 if history[0] == "A" else 1e-14
        return {"z": z, "x": 1 - z}

    return fstlm.from_function(following, "aAxz", **settings) >> grammars.lowercase()


@pytest.mark.parametrize("wait", [0, 1, 6])
def test_a_surprise_reopens_what_was_dropped(wait, engine):
    lm, output = remembering(wait), "a" + "x" * wait + "zxx"
    exact = math.log((0.9e-5 + 1e-14) * 0.5 ** (wait + 3))
    assert lm.logprob(output) == pytest.approx(exact)
    assert lm.score(output).logprob_nats[0] == pytest.approx(exact)
    assert lm.start().advance(output).prefix_logprob == pytest.approx(exact + BIT)
    assert lm.profile(output).sum(axis=1).tolist() == pytest.approx([1] * len(output), abs=1e-4)


def test_a_surprise_at_the_end_reopens_too():
    def following(history):
        if not history:
            return {"a": 1 - 1e-5, "A": 1e-5}
        return {EOS: 1.0} if history == ("A",) else {"a": 1 - 1e-14, EOS: 1e-14}

    lm = fstlm.from_function(following, "aA") >> grammars.lowercase()
    assert lm.logprob("a") == pytest.approx(math.log(1e-5))


def test_a_surprise_too_far_on_to_reopen_warns_and_is_refined():
    lm, output = remembering(40), "a" + "x" * 40 + "z"
    with pytest.warns(RuntimeWarning, match="expects the surprise at position 41"):
        lm.prefix_logprob(output)
    estimate = lm.estimate(output, max_error=0.03)
    assert estimate.logprob == pytest.approx(math.log((0.9e-5 + 1e-14) * 0.5**40))


@pytest.mark.filterwarnings("ignore:.*may be far off")
def test_going_back_repeats_only_a_few_positions(monkeypatch):
    repeated, go_back = [], Sweep.go_back

    def counting(sweep):
        before = sweep.pool.position
        go_back(sweep)
        repeated.append(before - sweep.pool.position)

    monkeypatch.setattr(Sweep, "go_back", counting)
    lm = fstlm.from_function(lambda _: {"a": 0.999 - 1e-9, "A": 0.001, "z": 1e-9}, "aAz")
    (lm >> grammars.lowercase()).prefix_logprob(("a" * 24 + "z") * 12)
    assert len(repeated) >= 12
    assert max(repeated) <= 64


def test_a_limit_on_hypotheses_is_raised_in_steps():
    lm = SOURCE.model(threshold=0, max_hypotheses=1) >> grammars.lowercase()
    estimate = lm.estimate("ab aab", max_error=np.float32(0.01))
    exact = math.log(Oracle(SOURCE, bytes.lower).prefix_prob("ab aab"))
    assert abs(estimate.logprob - exact) / BIT - 1e-9 <= estimate.error_bits <= 0.01
    assert json.dumps(lm.surprisal("ab", max_error=np.float32(0.01)).attrs)


def test_the_error_of_a_mixture_of_approximate_models_is_not_known():
    lm = fstlm.mixture([SOURCE.model(threshold=0.01) >> grammars.lowercase()] * 2)
    with pytest.warns(RuntimeWarning, match="max_error does not measure"):
        assert math.isnan(lm.estimate("ab", max_error=0.1).error_bits)


def test_easy_text_reopens_nothing():
    assert remembering(3).estimate("axxxxxx").dropped == pytest.approx(1e-5)


def word_bits(oracle, text):
    """By the definition, from the probabilities of all outputs."""
    bits, start = [], 0
    for word in text.split():
        whole = text[: start + len(word)]
        ended = oracle.prefix_prob(whole + " ") + oracle.prob(whole)
        bits.append(-math.log2(ended / oracle.prefix_prob(text[:start])))
        start += len(word) + 1
    return bits


@pytest.mark.parametrize("max_error", [0.5, 0.001])
def test_errors_cover_the_truth_and_are_as_small_as_asked(max_error, engine):
    oracle, lm = Oracle(SOURCE, bytes.lower), SOURCE.model(threshold=1) >> grammars.lowercase()
    exact = [bits for text in TEXTS for bits in word_bits(oracle, text)]
    table = lm.surprisal(TEXTS, max_error=max_error)
    assert list(table.columns)[3:] == ["surprisal_bits", "error_bits"]
    assert (abs(table.surprisal_bits - exact) <= table.error_bits + 1e-9).all()
    assert (table.groupby("text_id").error_bits.mean() <= max_error).all()
    assert table.attrs["fstlm"]["max_error"] == max_error
    scores = lm.score(TEXTS, max_error=max_error)
    exact = np.log([oracle.prob(text) for text in TEXTS])
    assert (abs(scores.logprob_nats - exact) / BIT <= scores.error_bits + 1e-9).all()
    assert (scores.error_bits <= max_error).all()
    estimate = lm.estimate("aab", given="ab ", max_error=max_error)
    exact = math.log(oracle.prefix_prob("ab aab") / oracle.prefix_prob("ab "))
    assert abs(estimate.logprob - exact) / BIT - 1e-9 <= estimate.error_bits <= max_error
    assert list(estimate.by_symbol().columns)[-1] == "error_bits"
    assert "error_bits" in repr(estimate)


@pytest.mark.filterwarnings("ignore:.*may be far off")
def test_that_source_needs_refining():
    oracle, lm = Oracle(SOURCE, bytes.lower), SOURCE.model(threshold=1) >> grammars.lowercase()
    exact = [bits for text in TEXTS for bits in word_bits(oracle, text)]
    assert abs(lm.surprisal(TEXTS).surprisal_bits - exact).mean() > 0.1
    assert math.isnan(lm.estimate(TEXTS[0]).error_bits)


def test_an_exact_sum_has_no_error_and_a_deleted_word_has_no_value():
    lm = RandomSource(("a", ".", " "), 0, None, memory=1).model() >> grammars.strip_punctuation()
    table = lm.surprisal("a . aa", max_error=0.01, nats=True)
    assert table.error_nats.tolist() == pytest.approx([0, math.nan, 0], nan_ok=True)
    assert lm.estimate("a").error_bits == 0


def test_a_table_with_contexts_gets_an_error_for_each_of_its_rows():
    lm = SOURCE.model(threshold=0.3) >> grammars.lowercase()
    frame = pd.DataFrame({"before": ["ab", "b"], "word": ["aab", "ab"]})
    table = lm.surprisal(frame, column="word", context_column="before", max_error=0.01, suffix="_")
    assert table.error_bits_.between(0, 0.01).tolist() == [True, True]


def test_an_impossible_text_stays_impossible():
    lm = fstlm.from_function(lambda h: {"b": 1} if h else {"a": 0.99, "A": 0.01}, "aAb ")
    with pytest.warns(RuntimeWarning, match="cannot write"):
        table = (lm >> grammars.lowercase()).surprisal("abb a", max_error=0.01)
    assert table.surprisal_bits.tolist() == [math.inf] * 2


def endless(**settings):
    """Every history matters, so no sum over 40 letters settles."""

    def following(history):
        x = random.Random("".join(history)).random()
        return {"a": x / 2, "A": x / 2, "b": 1 - x}

    return fstlm.from_function(following, "aAb", **settings) >> grammars.lowercase()


@pytest.mark.parametrize("max_live", [100_000, 40], ids=["on refining", "on hypotheses"])
def test_a_text_that_has_not_settled_keeps_its_values_and_its_error(max_live, monkeypatch):
    lm = endless(threshold=0.01)
    monkeypatch.setattr(pipeline_of(lm).source, "max_live", max_live)
    with pytest.warns(RuntimeWarning, match="text 1 has not settled at the work limit") as caught:
        table = lm.score(["a", "a" * 40], end=False, max_error=1e-6)
    assert len(caught) == 1
    assert table.error_bits[0] == 0
    assert 1e-3 < table.error_bits[1] < math.inf
    assert -60 < table.logprob_nats[1] < -15


def test_a_text_that_is_probably_far_off_gets_one_warning():
    with pytest.warns(RuntimeWarning, match="of text 1 may be far off.*max_error") as caught:
        endless(max_hypotheses=1).score(["bbb", "aaaaaaaab"], end=False)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"max_error": x}, "bits above 0") for x in (0, -1, math.nan, math.inf, "0.1", True)),
        ({"max_error": 0.1, "seeds": 2}, "leave out either"),
    ],
)
def test_bad_arguments(options, message):
    lm = SOURCE.model()
    for method in (lm.surprisal, lm.score, lm.estimate):
        with pytest.raises(fstlm.Error, match=message):
            method("a", **options)


def at(lm, threshold):
    return fstlm.LanguageModel(pipeline_of(lm), Settings(threshold))


@pytest.fixture(scope="module")
def reference(gpt2):
    return at(gpt2, 1e-6).surprisal(NAMES).surprisal_bits


def test_gpt2_is_refined_with_what_it_has_evaluated(gpt2, reference, monkeypatch):
    source, asked = pipeline_of(gpt2).source, []
    log_masses = source.log_masses
    monkeypatch.setattr(source, "log_masses", lambda x: asked.extend(x.contexts) or log_masses(x))
    table = gpt2.surprisal(NAMES, max_error=0.02)
    assert len(asked) == len(set(asked))
    errors = abs(table.surprisal_bits - reference)
    assert errors.mean() < table.error_bits.mean() <= 0.02
    assert (errors <= table.error_bits).mean() >= 0.9


def test_four_seeds_state_errors_that_hold_on_rare_names(gpt2, reference):
    table = gpt2.surprisal(NAMES, seeds=4)
    deviations = abs(table.surprisal_bits - reference) / table.stderr_bits
    assert (deviations > 5).mean() < 0.1
    assert (deviations < 2).mean() > 0.8
    assert table.stderr_bits.median() < 0.1


def test_gpt2_warns_of_masked_numbers_and_not_of_prose(gpt2):
    lm = gpt2 >> grammars.mask_digits()
    with pytest.warns(RuntimeWarning, match="of text 1 may be far off") as caught:
        lm.surprisal(["The old man walked to the shop.", "Call 555-0142 by 17:30."])
    assert len(caught) == 1


def test_the_commands_take_an_error(gpt2, monkeypatch, capfd):
    monkeypatch.setattr(fstlm, "load", lambda name, **_: gpt2)

    def run(*arguments):
        assert (
            main([*arguments, "--text", "Owls hunt.", "--text", "Go on.", "--max-error=.01"]) == 0
        )
        return pd.read_csv(io.StringIO(capfd.readouterr().out), sep="\t").error_bits

    assert run("surprisal").between(0, 0.02).tolist() == [True] * 4
    assert run("score", "--total")[0] == pytest.approx(run("score").sum(), abs=2e-6)
    assert main(["surprisal", "--text", "a", "--max-error", "0.1", "--seed", "1"]) == 1
    assert "leave out either" in capfd.readouterr().err
