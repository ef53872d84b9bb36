import re
import sys
from itertools import chain, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nltk.tokenize import TreebankWordTokenizer

import fstlm
from fstlm import grammars

nltk_units = TreebankWordTokenizer().tokenize

PIECES = [
    *"\"'`.,:;?!@#$%&()[]{}<>-\\",
    *["''", "``", "...", "--", ". ", '."', "' "],
    *"   \n\t\r\x1c\x85\xa0\u2003\u2028\u3000",
    *"aInst_é我ſ1٣５²“”’—€😀\u0301",
    *["'s", "'S", "'m", "'d", "'ll", "'LL", "'Ll", "'re", "'ve", "n't", "N'T"],
    *["cannot", "CanNot", "d'ye", "gimme", "gİmme", "gonna", "gotta", "lemme", "more'n", "wanna"],
    *["'tis", "'Twas", "'tıſ", "Mr", "etc", "U.S"],
    *"\udc80\udce2\udcff",  # invalid bytes, which never join into a character that matters
]
MANY_CLOSERS = re.compile(r"\.[])}>\"'”’»]{5}")


def texts(pieces):
    joined = st.lists(st.sampled_from(pieces), max_size=12).map("".join)
    return joined.map(lambda x: decode(encode(x))).filter(lambda x: not MANY_CLOSERS.search(x))


def encode(text):
    return text.encode("utf-8", "surrogateescape")


def decode(data):
    return data.decode("utf-8", "surrogateescape")


def units(text, **options):
    *found, rest = decode(grammars.treebank(**options)(encode(text))).split(" ")
    assert rest == ""
    return found


@pytest.mark.parametrize("every_sentence", [False, True])
def test_it_is_a_total_function_with_bounded_delay(every_sentence):
    f = grammars.treebank(every_sentence=every_sentence)
    assert f.is_functional()
    assert f.is_total()
    assert f.has_bounded_delay()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ""),
        (" \n", ""),
        ('"I can\'t," she said.', "`` I ca n't , '' she said . "),
        ("We left. She stayed.\n", "We left. She stayed . "),
        ("$3,000.50 (10%) at 9:30", "$ 3,000.50 ( 10 % ) at 9:30 "),
        ("The dogs' well-fed--see [65]...", "The dogs ' well-fed -- see [ 65 ] ... "),
        ("'Tis so; you cannot", "'T is so ; you can not "),
        ("“I don’t,” she said", "“I don’t , ” she said "),
        ('He said\n"no"', "He said '' no '' "),
        ("John's\nhat", "John's hat "),
        ("a ''b''", "a `` b '' "),
    ],
)
def test_examples(text, expected):
    assert grammars.treebank()(text).decode() == expected
    assert nltk_units(text) == expected.split()


@settings(max_examples=1000)
@given(texts(PIECES))
def test_it_equals_nltk(text):
    assert units(text) == nltk_units(text)


def test_it_equals_nltk_on_every_short_run_of_marks():
    for text in map("".join, product([*"a1 \n\"'`.,)-", "'s"], repeat=3)):
        assert units(text) == nltk_units(text), text


def test_it_equals_nltk_on_every_space_and_digit():
    for c in map(chr, range(sys.maxunicode + 1)):
        if c.isspace() or (c.isdecimal() and c < "\U00010000"):
            text = f"{c}1,{c} wanna{c}it's{c}\"a.'{c}"
            assert units(text) == nltk_units(text), text


def test_it_equals_nltk_on_word_characters_in_the_listed_blocks():
    blocks = range(1, 0x800), range(0x2000, 0x2C00), range(0x3000, 0x3040), range(0xFE00, 0x10000)
    text = " ".join(f"{c}gonna gonna{c}" for c in map(chr, chain(*blocks)))
    assert units(text) == nltk_units(text)


@pytest.mark.parametrize(
    ("text", "ours", "theirs"),
    [
        ("a.))))", "a . ) ) ) )", "a . ) ) ) )"),
        ("a.)))))", "a. ) ) ) ) )", "a . ) ) ) ) )"),
        ("cannot।", "cannot।", "can not ।"),
        ("cannot🄁", "can not 🄁", "cannot🄁"),
        ("a.\0b", "a . \0b", "a.\0b"),
    ],
)
def test_known_differences(text, ours, theirs):
    assert units(text) == ours.split()
    assert nltk_units(text) == theirs.split()


def test_digits_newer_than_the_grammar_are_not_digits():
    garay_zero = "\U00010d40"  # from Unicode 16
    if garay_zero.isdecimal():
        pytest.skip("this Python knows the digit")
    assert units(f"1,{garay_zero}") == ["1", ",", garay_zero]
    assert nltk_units(f"1,{garay_zero}") == [f"1,{garay_zero}"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("We left. She stayed.", "We left . She stayed ."),
        ("we left.\nshe stayed", "we left . she stayed"),
        ('"We left." She stayed', "`` We left . '' She stayed"),
        ("“We left.” She said “no.”", "“We left . ” She said “no . ”"),
        ("(We left.) She", "( We left . ) She"),
        ("Mr. Darcy, (mrs. Long) and J. Doe", "Mr. Darcy , ( mrs. Long ) and J. Doe"),
        ("the U.S. army, e.g. the F.B.I. too", "the U.S. army , e.g. the F.B.I. too"),
        ("It is 3.14. Or 3.14 or a.com", "It is 3.14 . Or 3.14 or a.com"),
        ("Wait... No.... Yes", "Wait ... No ... . Yes"),
        ("So do I. I don't. I don’t. Go", "So do I . I do n't . I don’t . Go"),
        ("the last. The 21st. The 1990s. Go", "the last . The 21st . The 1990s . Go"),
        ("Acme Inc., Ohio", "Acme Inc. , Ohio"),
        ("in the U.S.", "in the U.S ."),
        # What the rule gets wrong, as documented.
        ("in the U.S. Then plan B. Then", "in the U.S. Then plan B. Then"),
        ("approx. five", "approx . five"),
    ],
)
def test_every_sentence(text, expected):
    assert units(text, every_sentence=True) == expected.split()


class SentenceStops:
    """The documented rule, in the place of one of NLTK's regular expressions."""

    STOP = re.compile(r"\.(?=[])}>\"'”’»]*(\s|\Z))")
    KEPT = re.compile(
        r"(\.i?|(?<!\w)(?<!\w['’])(?:(?-i:[a-hj-zA-HJ-Zſ])"
        r"|capt|cf|col|dr|etc|jr|lt|messrs|mr|mrs|ms|mt|prof|rev|sgt|sr|st|vs))\Z",
        re.IGNORECASE,
    )

    def sub(self, spaced, text):
        return self.STOP.sub(lambda m: "." if self.KEPT.search(text[: m.start()]) else spaced, text)


@settings(max_examples=500)
@given(texts([*PIECES, *[".", ". ", " "] * 15]))
def test_every_sentence_follows_its_rule(text):
    reference = TreebankWordTokenizer()
    reference.PUNCTUATION = [(SentenceStops(), " . "), *reference.PUNCTUATION]
    assert units(text, every_sentence=True) == reference.tokenize(text)


@given(st.binary(max_size=20) | texts(PIECES).map(encode), st.booleans())
def test_only_whitespace_and_quotes_change(data, every_sentence):
    def rest(text):
        return re.sub(rb"[\"'`]", b"", encode("".join(text.split())))

    written = grammars.treebank(every_sentence=every_sentence)(data)
    assert rest(decode(written)) == rest(decode(data))


@pytest.mark.parametrize("value", [1, "no", None, []])
def test_the_option_must_be_a_bool(value):
    with pytest.raises(fstlm.Error, match="must be True or False"):
        grammars.treebank(every_sentence=value)
