"""Next words and entropy after many prefixes, and the temperature of a source."""

import math

import numpy as np
import pytest
import torch

import fstlm
from fstlm import grammars
from fstlm.model import pipeline_of
from fstlm.testing import Oracle
from tests import tiny
from tests.queries.test_questions import SOURCE, entropy, fold, folded, outcomes

PREFIXES = ["", "a", "B a", "a", "ab"]


def test_a_list_of_prefixes(engine):
    table = folded(SOURCE.model(threshold=0)).next_words(PREFIXES, 3, raw=True)
    oracle = Oracle(SOURCE, fold)
    assert list(table.text_id) == [k for k in range(5) for _ in range(3)]
    for row in table.itertuples():
        expected = outcomes(oracle, fold(PREFIXES[row.text_id].encode()))
        assert row.probability == pytest.approx(expected[row.word.encode()])


def test_completions(engine):
    lm, oracle = SOURCE.model(threshold=0) >> grammars.lowercase(), Oracle(SOURCE, bytes.lower)
    table = lm.next_words(["a", "B", ""], completions=["B", "a", "c"], raw=True)
    assert list(table.word) == ["B", "a", "c"]
    expected = [outcomes(oracle, b"a ")[b"b"], outcomes(oracle, b"b ")[b"a"], 0]
    assert list(table.probability) == pytest.approx(expected)
    with pytest.raises(fstlm.Error, match="2 completions for 3 texts"):
        lm.next_words(["a", "b", "a"], completions=["a", "b"])


def test_an_error_names_the_prefix():
    with pytest.raises(fstlm.Error, match="text 1: "):
        SOURCE.model().next_words(["a", "c"])


def test_prefixes_share_passes():
    def passes(work):
        lm = fstlm.load(tiny.network(), tiny.byte_level())
        counts = pipeline_of(lm).source.counts
        before = counts.passes
        work(lm)
        return counts.passes - before

    prefixes = ["a", "b", "ab a", "b b", "ba", "a a a"]
    apart = passes(lambda lm: [lm.next_words(x, 3) for x in prefixes])
    assert passes(lambda lm: lm.next_words(prefixes, 3)) < apart / 2


@pytest.mark.parametrize("prefix", ["", "a "])
@pytest.mark.parametrize("f", [bytes, fold])
def test_sampled_entropy_is_unbiased_and_its_error_holds(prefix, f, engine):
    lm = SOURCE.model(threshold=1e-6)
    lm = folded(lm) if f is fold else lm
    bits, stated = np.array([lm.word_entropy(prefix, samples=16, seed=k) for k in range(40)]).T
    expected = entropy(outcomes(Oracle(SOURCE, f), prefix.encode()))
    assert bits.mean() == pytest.approx(expected, abs=3 * bits.std() / math.sqrt(40) + 0.002)
    assert 0.5 < math.sqrt((stated**2).mean()) / bits.std() < 2


@pytest.mark.parametrize("temperature", [0.5, 2.5])
def test_temperature_divides_the_logits_of_tokens(temperature):
    network, tokenizer = tiny.network(), tiny.byte_level()
    lm = fstlm.load(network, tokenizer, temperature=temperature, threshold=0)
    bos, a, b, ab = tokenizer.convert_tokens_to_ids(["<s>", "a", "b", "ab"])
    allowed = tokenizer.convert_tokens_to_ids([*tiny.ORDINARY, "</s>", "<stop>"])

    def p(ids, token):
        with torch.no_grad():
            weights = (network.eval()(torch.tensor([ids])).logits[0, -1] / temperature).exp()
        return float(weights[token] / weights[allowed].sum())

    expected = p([bos], ab) + p([bos], a) * p([bos, a], b)
    assert math.exp(lm.prefix_logprob("ab")) == pytest.approx(expected, rel=1e-4)
    prompted = lm.with_prompt([a]).prefix_logprob("b")
    assert math.exp(prompted) == pytest.approx(p([bos, a], b), rel=1e-4)


@pytest.mark.parametrize("temperature", [0, -1, math.nan, math.inf, "2", True])
def test_a_bad_temperature(temperature):
    with pytest.raises(fstlm.Error, match="must be a number from"):
        fstlm.load("absent", temperature=temperature)
