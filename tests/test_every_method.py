"""Generation and the questions on each kind of model, against one table of its strings."""

import math
import re
from collections import defaultdict

import pytest

import fstlm
from fstlm import EOS, grammars
from fstlm.testing import Oracle, RandomSource
from tests.queries.test_questions import with_dummy_prefix
from tests.test_combining import mass, mixed, multiplied, words

FIRST = RandomSource(("a", "b", " ", " a"), 1, 3)
SECOND = RandomSource(("a", "b", " ", "b "), 2, 3)


def parts():
    models = [with_dummy_prefix(FIRST, threshold=0), SECOND.model(threshold=0, seed=3)]
    return models, [Oracle(FIRST, lambda x: x.removeprefix(b" ")).outputs, Oracle(SECOND).outputs]


def mixture():
    models, tables = parts()
    return fstlm.mixture(models, [1, 2]), mixed(tables, [1, 2])


def product():
    models, tables = parts()
    return fstlm.product(models, [1, 0.5]), multiplied(tables, [1, 0.5])


def summed(table, f):
    found = defaultdict(float)
    for string, p in table.items():
        found[f(string)] += p
    return found


@pytest.fixture(params=[(make, f) for make in (mixture, product) for f in (bytes, words)])
def case(request):
    """A model, its strings' probabilities, those of its source's, and the function between."""
    make, f = request.param
    lm, table = make()
    return lm >> grammars.words() if f is words else lm, summed(table, f), table, f


def test_generation(case):
    lm, table, _, _ = case
    greedy, symbol = b"", b"a"
    while symbol is not EOS:
        greedy += symbol
        chances = {x: mass(table, greedy + x) for x in (b"a", b"b", b" ")} | {EOS: table[greedy]}
        symbol = max(chances, key=chances.get)
    assert lm.sample("a", temperature=0) == lm.sample("a", 0, top_k=1) == greedy
    for output, logprob in lm.beam("a", width=3):
        assert math.exp(logprob) == pytest.approx(table[output] / mass(table, b"a"))


def test_words_and_matches(case):
    lm, table, _, _ = case
    rests = {y[2:]: p / mass(table, b"a ") for y, p in table.items() if y.startswith(b"a ")}
    outcomes = summed(rests, lambda y: y.split(b" ")[0] or bool(y))
    best = sorted((x for x in outcomes if isinstance(x, bytes)), key=outcomes.get)[-2:]
    assert dict(lm.next_words("a", 2).values) == pytest.approx(
        {word.decode(): outcomes[word] for word in best}
    )
    entropy = -sum(p * math.log2(p) for p in outcomes.values())
    assert lm.word_entropy("a") == pytest.approx((entropy, 0))
    matching = sum(p for y, p in rests.items() if re.match(b"[ab]( |$)", y))
    found = lm.match_logprob("[ab]", "a ", followed_by="boundary")
    assert math.exp(found) == pytest.approx(matching)


def test_sources(case):
    lm, table, texts, f = case
    behind = sorted((x for x in texts if f(x) == b"a "), key=texts.get)[-2:]
    found = lm.top_sources("a ", 2, end=True)
    assert dict(zip(found.source, found.probability, strict=True)) == pytest.approx(
        {text.decode(): texts[text] / table[b"a "] for text in behind}
    )
