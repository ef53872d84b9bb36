"""Rows of named symbols, and the search through a lexicon. Values are checked by enumeration."""

import math

import numpy as np
import pandas as pd
import pytest

import fstlm
from fstlm import EOS, grammars
from fstlm.inference import masses
from fstlm.testing import Oracle
from fstlm.testing.cases import RandomSource
from tests.grammars.test_lexicon import by_regex

pytestmark = pytest.mark.filterwarnings("error")

ENTRIES = {"a": ("X",), "ab": ("X", "Y"), "b": ("X", "Y"), "ba": ("Y",), "a'b": ("Y", "X")}
LEXICON = grammars.lexicon(ENTRIES)
SOURCE = RandomSource(("a", "B", " ", "'", " b"), seed=1, max_length=5)
ORACLE = Oracle(SOURCE, lambda text: by_regex(ENTRIES, text))
LM = SOURCE.model(threshold=0) >> LEXICON


def bits(oracle, output, cuts):
    return -np.diff([math.log2(oracle.prefix_prob(output[:cut])) for cut in cuts])


def close(values):
    return pytest.approx(list(values), abs=1e-9, nan_ok=True)


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize("text", ["a b", "Ab, ba", "aa a", "A’b b"])
def test_a_row_for_each_symbol(text):
    table = LM.surprisal(text, rows="symbols", entropy=True)
    output = by_regex(ENTRIES, text.encode())
    assert tuple(table.symbol) == output
    assert list(table.surprisal_bits) == close(bits(ORACLE, output, range(len(output) + 1)))
    rivals = [ORACLE.next_probs(output[:i]).values() for i in range(len(output))]
    assert list(table.symbol_entropy_bits) == close(
        -sum(p * math.log2(p) for p in each) for each in rivals
    )


def test_a_word_has_its_symbols_and_their_boundary():
    table = LM.surprisal("a - b-a")
    output = ("X", " ", "X", "Y", " ", "X", " ")
    first, last = bits(ORACLE, output, [0, 2, 7])
    assert list(table.surprisal_bits) == close([first, math.nan, last])
    symbols = LM.surprisal("a - b-a", rows="symbols")
    assert list(symbols.word) == ["a", "a", "-", *["b-a"] * 5]
    assert list(symbols.symbol_id) == [0, 1, 0, 0, 1, 2, 3, 4]


def test_rows_of_a_table():
    frame = pd.DataFrame({"item": [1, 1, 2], "region": ["a", "ba,", "b a"]})
    table = LM.surprisal(frame, column="region", group_by="item", rows="symbols")
    assert list(table.region) == ["a"] * 2 + ["ba,"] * 2 + ["b a"] * 5
    expected = [
        *bits(ORACLE, ("X", " ", "Y", " "), range(5)),
        *bits(ORACLE, ("X", "Y", " ", "X", " "), range(6)),
    ]
    assert list(table.surprisal_bits) == close(expected)


@pytest.mark.parametrize(
    ("before", "change"),
    [
        (grammars.lowercase, bytes.lower),
        (
            lambda: grammars.replace({"B": "a a"}, whole_words=False),
            lambda x: x.replace(b"B", b"a a"),
        ),
    ],
)
def test_after_another_grammar(before, change):
    oracle = Oracle(SOURCE, lambda text: by_regex(ENTRIES, change(text)))
    table = (SOURCE.model(threshold=0) >> before() >> LEXICON).surprisal("B ba", rows="symbols")
    output = by_regex(ENTRIES, change(b"B ba"))
    assert list(table.surprisal_bits) == close(bits(oracle, output, range(len(output) + 1)))


@pytest.mark.parametrize(
    ("lm", "options", "message"),
    [
        (SOURCE.model(), {"rows": "symbols"}, "ask for rows of characters"),
        (LM, {"rows": "characters"}, "ask for rows of symbols or words"),
        (LM, {"entropy": True}, "entropy is of the next symbol"),
        (LM, {"rows": "symbols", "one_tokenization": True}, "leave out one of the two"),
    ],
)
def test_refusals(lm, options, message):
    with pytest.raises(fstlm.Error, match=message):
        lm.surprisal("a", **options)


def test_words_that_are_too_light_to_keep_still_count():
    entries = {f"w{i}": ("PQ"[i % 4 == 0], "RS"[i % 3 == 0], str(i % 50)) for i in range(1200)}
    asked = set()

    def source(history):
        asked.add(history)
        if len(history) == 1:
            return {" w0": 0.25, EOS: 0.75}
        return {EOS: 1} if history else dict.fromkeys(entries, 1 / len(entries))

    oracle = Oracle(source, lambda text: by_regex(entries, text))
    asked.clear()
    lm = fstlm.from_function(source, [*entries, " w0"], threshold=0.01) >> grammars.lexicon(entries)
    table = lm.surprisal("w1 w0", rows="symbols", entropy=True)
    assert list(table.surprisal_bits) == close(bits(oracle, tuple(table.symbol), range(9)))
    assert table.symbol_entropy_bits[0] == pytest.approx(2 - 0.75 * math.log2(3))
    assert len(asked) < 100

    state = lm.start()
    for index, symbol in enumerate(table.symbol[:3]):
        expected = oracle.next_probs(tuple(table.symbol[:index]))
        assert {x: math.exp(state.next_logprobs()[x]) for x in expected} == pytest.approx(expected)
        state = state.advance(symbol)


def test_thinning_keeps_the_mass_of_listed_and_of_unknown_words():
    words = [f"w{i}" for i in range(2000)]
    entries = {word: ("PQ"[i % 4 == 0], str(i % 9)) for i, word in enumerate(words) if i % 3}
    weights = np.random.default_rng(0).pareto(1.0, len(words))
    first = dict(zip(words, weights / weights.sum(), strict=True))

    def source(history):
        return [first, {" w1": 0.25, EOS: 0.75}, {EOS: 1}][len(history)]

    oracle = Oracle(source, lambda text: by_regex(entries, text))
    lm = fstlm.from_function(source, [*words, " w1"], threshold=0.05) >> grammars.lexicon(entries)
    table = lm.surprisal("w3 w1", rows="symbols", entropy=True)
    assert tuple(table.symbol) == ("<unk>", " ", "P", "1", " ")
    assert list(table.surprisal_bits) == close(bits(oracle, tuple(table.symbol), range(6)))
    rivals = oracle.next_probs(()).values()
    assert table.symbol_entropy_bits[0] == pytest.approx(-sum(p * math.log2(p) for p in rivals))


def test_a_question_that_is_too_large_is_asked_in_parts(gpt2, monkeypatch):
    lm, sizes = gpt2 >> grammars.lexicon({"i": "AY", "knew": "N UW", "new": "N UW"}), []
    question = masses.Masses.question

    def counted(*given):
        found = question(*given)
        sizes.append(len(found.contexts))
        return found

    monkeypatch.setattr(masses.Masses, "question", counted)
    expected = lm.surprisal("I knew Al", rows="symbols").surprisal_bits
    assert max(sizes) > 5
    sizes.clear()
    monkeypatch.setattr(masses, "MAX_RANGES", 1)
    found = lm.surprisal("I knew Al", rows="symbols").surprisal_bits
    assert list(found) == pytest.approx(list(expected), abs=1e-3)
    assert max(sizes) == 1
