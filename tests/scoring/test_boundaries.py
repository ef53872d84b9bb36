"""Words that end at punctuation, against enumeration."""

import math
import re
import unicodedata
from collections import defaultdict

import pandas as pd
import pytest

import fstlm
from fstlm import EOS, grammars
from fstlm.inference.boundaries import marked
from fstlm.testing import Oracle, RandomSource

pytestmark = pytest.mark.filterwarnings("error")

# The dash and the accented letter need several bytes before their kind is known.
SOURCE = RandomSource(("a", "A", " ", ",", "a,", " a", "é", "—", "\v"), seed=2, max_length=4)
LM = SOURCE.model(threshold=0)


def in_word(character):
    return unicodedata.category(character)[0] in "LMN"


def texts(f=lambda x: x):
    return {output.decode(): p for output, p in Oracle(SOURCE, f).outputs.items()}


TEXTS = texts()


def probability(before, word, found=TEXTS):
    after = {text[len(before) :]: p for text, p in found.items() if text.startswith(before)}
    own = {text[len(word) :]: p for text, p in after.items() if text.startswith(word)}
    return sum(p for rest, p in own.items() if not rest or not in_word(rest[0])) / sum(
        after.values()
    )


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("a a", [("", "a"), ("a ", "a")]),
        ("a, a", [("", "a"), ("a, ", "a")]),
        ("a— a,", [("", "a"), ("a— ", "a")]),
        ("a,a a", [("", "a,a"), ("a,a ", "a")]),
        (",é a", [("", ",é"), (",é ", "a")]),
        ("a\va", [("", "a"), ("a\v", "a")]),
    ],
)
def test_surprisal(text, steps, engine):
    table = SOURCE.model(threshold=0).surprisal(text, boundary="punctuation")
    assert list(table.word) == text.split()
    assert list(table.surprisal_bits) == pytest.approx([-math.log2(probability(*x)) for x in steps])


def test_every_kind_of_character_is_marked_as_unicode_has_it():
    for character in map(chr, [*range(0x800), *range(0x2000, 0x2100), 0x3002, 0x4E00, 0x1F600]):
        data = character.encode()
        is_plain = in_word(character) or character in " \t\n\r\f"
        if unicodedata.category(character) != "Cn":
            assert marked(b"a" + data)[0] == (b"a" if is_plain else b"a\v") + data, character


def test_through_a_grammar():
    table = (LM >> grammars.lowercase()).surprisal("A, a", boundary="punctuation")
    expected = [probability(before, "a", texts(bytes.lower)) for before in ("", "a, ")]
    assert list(2**-table.surprisal_bits) == pytest.approx(expected)


def outcomes(before):
    """A word may start with punctuation, and ends before any more of it."""
    found = defaultdict(float)
    for text, p in TEXTS.items():
        if text.startswith(before):
            rest = text[len(before) :]
            found[re.match(r"[,—\v]?[aAé]*", rest)[0] if rest else EOS] += p
    return {word: p / sum(found.values()) for word, p in found.items()}


@pytest.mark.parametrize("before", ["a ", "a, "])
def test_next_words_and_entropy(before, engine):
    lm, expected = SOURCE.model(threshold=0), outcomes(before)
    table = lm.next_words(before, 4, boundary="punctuation")
    assert list(table.probability) == pytest.approx([expected[word] for word in table.word])
    words = sorted(p for word, p in expected.items() if word is not EOS and word[:1].strip())
    assert list(table.probability) == pytest.approx(words[:-5:-1])
    spaces = sum(expected.pop(x) for x in list(expected) if x is not EOS and not x[:1].strip())
    entropy = -sum(p * math.log2(p) for p in [*expected.values(), spaces])
    assert lm.word_entropy(before, boundary="punctuation").bits == pytest.approx(entropy)


def test_a_completion_loses_its_last_punctuation():
    table = LM.next_words("a", completions=["a", "a,", "é—"], boundary="punctuation")
    assert list(table.probability) == pytest.approx([probability("a ", x) for x in "aaé"])


def test_one_tokenization_has_the_same_boundary():
    lm = fstlm.fit_ngram(["We left, and-no.", "We left an"], 3, symbols=range(128))
    table = lm.surprisal("We left, an- no.", boundary="punctuation", one_tokenization=True)
    assert list(table.one_tokenization_bits) == pytest.approx(list(table.surprisal_bits))


def test_unspaced_rows_do_not_depend_on_a_comma_either():
    lm = fstlm.fit_ngram(["人人有权享有，自由。"], 4, symbols=range(256))
    rows = [(1, x) for x in ("人人", "有权", "享有")] + [(2, x) for x in ("人人", "有权，", "享有")]
    options = {"join": "", "boundary": "punctuation", "one_tokenization": True}
    table = lm.surprisal(pd.DataFrame(rows), column=1, group_by=0, **options)
    expected = (lm.prefix_logprob("人人") - lm.prefix_logprob("人人有权")) / math.log(2)
    assert list(table.surprisal_bits[[1, 4]]) == pytest.approx([expected] * 2)
    assert list(table.one_tokenization_bits) == pytest.approx(list(table.surprisal_bits))


def test_a_region_does_not_depend_on_a_comma_after_it(gpt2):
    start = ["While the hunter", "shot"]
    rows = [(1, x) for x in [*start, "the deer"]] + [(2, x) for x in [*start, ",", "the deer"]]
    frame = pd.DataFrame(rows, columns=["item", "region"])
    table = gpt2.surprisal(
        frame, column="region", group_by="item", boundary="punctuation", one_tokenization=True
    )
    without, with_comma = table[table.region == "shot"].itertuples()
    assert without.surprisal_bits == pytest.approx(with_comma.surprisal_bits, abs=0.002)
    assert without.surprisal_bits == pytest.approx(without.one_tokenization_bits, abs=0.02)


def test_a_word_is_no_rival_of_itself_with_a_comma(gpt2):
    prefix = "He took sugar in his"
    table = gpt2.next_words(prefix, boundary="punctuation")
    assert all(word.isalpha() for word in table.word)
    parts = gpt2.next_words(prefix, completions=["mouth", "mouth,", "mouth."]).probability.sum()
    assert parts < table.set_index("word").probability["mouth"] < 1.2 * parts


def test_mistakes():
    with pytest.raises(fstlm.Error, match="must be 'whitespace' or 'punctuation'"):
        LM.next_words(boundary="comma")
    with pytest.raises(fstlm.Error, match="no boundary"):
        LM.surprisal("a", boundary="punctuation", rows="characters")
