"""A row for each unit of the output, with its span in the typed text."""

import math
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st
from nltk.tokenize import TreebankWordTokenizer

import fstlm
from fstlm import grammars
from fstlm.model import pipeline_of
from fstlm.scoring.units import align_units
from fstlm.testing.cases import RandomSource
from fstlm.testing.oracle import Oracle

ANYTHING = fstlm.fit_ngram("a", 1, symbols=string.printable + "ÉéëİZ\u0308")
TREEBANK = ANYTHING >> grammars.treebank()
PIECES = [*"aÉé9.,:\"'`()?- \n\u00a0", "n't", "'s", "cannot", "...", "''", "我"]


def rows(lm, text):
    table = lm.surprisal(text, rows="units")
    assert [text[row.start : row.end] for row in table.itertuples()] == list(table.word)
    return list(zip(table.word, table.unit, strict=True))


def test_units_are_the_default_after_treebank():
    table = TREEBANK.surprisal(' "Zoë can\'t."')
    assert list(table.columns[4:]) == ["unit", "start", "end"]
    assert list(table.word) == ['"', "Zoë", "ca", "n't", ".", '"']
    assert list(table.unit) == ["``", "Zoë", "ca", "n't", ".", "''"]
    assert list(table.start) == [1, 2, 6, 8, 11, 12]
    assert "unit" in (ANYTHING >> grammars.treebank() @ grammars.lowercase()).surprisal("a")
    assert "unit" in (ANYTHING >> grammars.lowercase() >> grammars.treebank()).surprisal("a")
    assert "unit" not in (ANYTHING >> grammars.words()).surprisal("a")


def test_a_typed_word_is_the_sum_of_its_units():
    text = 'He said, "we can\'t (yet) go." \t'
    units, words = TREEBANK.surprisal(text), TREEBANK.surprisal(text, rows="words")
    assert list(words.word) == text.split()
    owners = [len(text[: start + 1].split()) - 1 for start in units.start]
    # After Treebank a boundary is always a space, so the parts telescope.
    expected = units.surprisal_bits.groupby(owners).sum()
    assert list(words.surprisal_bits) == pytest.approx(list(expected), abs=1e-9)


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_spans_spell_the_units(text):
    output, found = align_units(pipeline_of(TREEBANK), text.encode())
    assert [output[row.start : row.end] for row in found if row.bounded] == output.split()
    for row in found:
        typed, unit = text[slice(*row.characters)], output[row.start : row.end].decode()
        assert typed == unit or (typed in ('"', "''") and unit in ("``", "''"))


def test_values_equal_enumeration():
    source = RandomSource(("a", ",", " ", "."), seed=0, max_length=5)
    tokenize = TreebankWordTokenizer().tokenize
    oracle = Oracle(source, lambda x: "".join(unit + " " for unit in tokenize(x.decode())))
    prefixes = [oracle.prefix_prob(y) for y in ("", "a ", "a , ", "a , a ", "a , a . ")]
    expected = [math.log2(prefixes[i] / prefixes[i + 1]) for i in range(4)]
    table = (source.model(threshold=0) >> grammars.treebank()).surprisal("a,a.")
    assert list(table.surprisal_bits) == pytest.approx(expected, abs=1e-9)


def test_other_grammars_may_change_the_units():
    folded = ANYTHING >> grammars.lowercase() >> grammars.strip_accents() >> grammars.treebank()
    assert rows(folded, "Zoe\u0308's CAFÉ, İz") == [
        ("Zoe\u0308", "zoe"),
        ("'s", "'s"),
        ("CAFÉ", "cafe"),
        (",", ","),
        ("İz", "iz"),
    ]
    spelled = ANYTHING >> grammars.replace({"colour": "color", "um": ""}) >> grammars.treebank()
    assert rows(spelled, '"colour," um we said.') == [
        ('"', "``"),
        ("colour", "color"),
        (",", ","),
        ('"', "''"),
        ("um", ""),
        ("we", "we"),
        ("said", "said"),
        (".", "."),
    ]
    assert list(spelled.surprisal("a um b").surprisal_bits.isna()) == [False, True, False]


def test_words_that_a_grammar_joins_are_one_unit():
    joined = ANYTHING >> grammars.replace({"ice cream": "icecream", "u": "you"})
    assert rows(joined, "u like ice cream") == [
        ("u", "you"),
        ("like", "like"),
        ("ice cream", "icecream"),
    ]
