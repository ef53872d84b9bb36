"""Each built-in grammar against plain Python."""

import math
import re
import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fstlm
from fstlm import grammars
from fstlm.automata import tables
from fstlm.grammars import _tables
from fstlm.testing import Oracle

# Under another Unicode than the tables', Python is an oracle only for long-settled characters.
SAME_UNICODE = tables.read(_tables.file("lowercase"))["unicode"] == unicodedata.unidata_version
ASSIGNED = [
    c
    for c in map(chr, range(sys.maxunicode + 1))
    if unicodedata.category(c) not in ("Cn", "Co", "Cs")
    and (SAME_UNICODE or unicodedata.ucd_3_2_0.category(c) == unicodedata.category(c))
]
ACCENT = re.compile("[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\ufe20-\ufe2f]")


def spell(text):
    return text.encode("utf-8", "surrogateescape")


def mixtures(characters):
    """Those characters, among their own pieces and bytes that no character has."""
    whole = st.sampled_from([c.encode() for c in characters])
    broken = st.sampled_from([b"\0", b"\xff", b"\x80"]) | whole.map(lambda c: c[:-1])
    return st.lists(st.one_of(whole, whole, whole, broken), max_size=12).map(b"".join)


def without_accents(text):
    output, stripping = [], False
    for c in text:
        if ACCENT.match(c) and unicodedata.category(c)[0] == "M":
            output.append("" if stripping else c)
            continue
        parts = unicodedata.normalize("NFD", c)
        stripping = c.isalpha() and unicodedata.name(parts[0], "?").split()[0] in ("LATIN", "GREEK")
        output.append(ACCENT.sub("", parts) if stripping and len(parts) > 1 else c)
    return "".join(output)


def without_punctuation(text):
    return "".join(c for c in text if unicodedata.category(c)[0] != "P")


CASES = {
    "accents": (grammars.strip_accents, without_accents),
    "punctuation": (grammars.strip_punctuation, without_punctuation),
    "digits": (grammars.mask_digits, lambda text: re.sub(r"\d", "#", text)),
    "runs": (lambda: grammars.mask_digits(runs=True), lambda text: re.sub(r"\d+", "#", text)),
}
each_case = pytest.mark.parametrize(("grammar", "oracle"), CASES.values(), ids=CASES)


@each_case
@given(mixtures("ae 12#.[\\$éệάй≠٣𝟘—“が\u0301\u0301\u0323\u0338\u20d7\u3099") | st.binary())
def test_on_any_bytes(grammar, oracle, data):
    assert grammar()(data) == spell(oracle(data.decode("utf-8", "surrogateescape")))


@each_case
def test_on_every_character(grammar, oracle):
    text = "".join(c + "\u0301" * (c < "\u3000") for c in ASSIGNED)
    assert grammar()(text).decode().split(" ") == oracle(text).split(" ")


@each_case
def test_after_a_source(grammar, oracle):
    def source(history):
        symbols = {"e": 0.2, "é": 0.2, "\u0301": 0.1, "1": 0.1, "٣.": 0.2, "—": 0.1, fstlm.EOS: 0.1}
        return symbols if len(history) < 3 else {fstlm.EOS: 1.0}

    symbols = ["e", "é", "\u0301", "1", "٣.", "—"]
    lm = fstlm.from_function(source, symbols, threshold=0) >> grammar() >> grammars.words()
    expected = Oracle(source, lambda x: "".join(w + " " for w in oracle(x.decode()).split()))
    for output in sorted(expected.outputs)[::5]:
        assert math.exp(lm.logprob(output)) == pytest.approx(expected.prob(output))
        half = output[: len(output) // 2]
        assert math.exp(lm.prefix_logprob(half)) == pytest.approx(expected.prefix_prob(half))


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_accents_come_off_latin_and_greek_alone(form):
    strip = grammars.strip_accents()
    accented = unicodedata.normalize(form, "Crème brûlée, Việt, İzmir, Ångström, ἀρχῇ")
    assert strip(accented).decode() == "Creme brulee, Viet, Izmir, Angstrom, αρχη"
    others = unicodedata.normalize(form, "한국어 がパ हिन्दी ज़ น้ำ йё שָׁלוֹם أَ ≠ ø ł ß ﬁ 1️⃣")
    assert strip(others).decode() == others


def test_examples():
    assert grammars.strip_punctuation()("“Don't”—¿$5+[x]。") == b"Dont$5+x"
    assert grammars.mask_digits()("3.14 ٤٢ x²").decode() == "#.## ## x²"
    assert grammars.mask_digits(runs=True)("3.14 ٤2 #1") == b"#.# # ##"
    with pytest.raises(fstlm.Error, match="True or False"):
        grammars.mask_digits(runs="no")


@given(st.lists(st.sampled_from(list(b"ab[\\ \t\n\r\x0b\x0c\x1c\x85\xa0\xff"))).map(bytes))
def test_words_equals_split(data):
    assert grammars.words()(data) == b"".join(word + b" " for word in data.split())


def test_lowercase_maps_every_cased_character():
    cased = [c for c in ASSIGNED if c != "İ" and (c.lower() != c or c.upper() != c)]
    assert grammars.lowercase()("".join(cased)).decode() == "".join(c.lower() for c in cased)


def test_lowercase_mappings_are_the_simple_ones():
    assert grammars.lowercase()("İSTANBUL ΟΔΟΣ ẞ 我").decode() == "istanbul οδοσ ß 我"


@given(st.lists(st.sampled_from(list(b"Aa\0\x84\x89\x90\xaa\xc3\xd0\xe2\xf0\xff"))).map(bytes))
def test_lowercase_copies_invalid_bytes(data):
    expected = data.decode("utf-8", "surrogateescape").lower().encode("utf-8", "surrogateescape")
    assert grammars.lowercase()(data) == expected
