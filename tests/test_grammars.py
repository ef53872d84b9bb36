import sys

from hypothesis import given
from hypothesis import strategies as st

from fstlm import grammars


def test_both_are_total_functions():
    for grammar in (grammars.words(), grammars.lowercase()):
        assert grammar.is_functional()
        assert grammar.is_total()


@given(st.lists(st.sampled_from(list(b"ab[\\ \t\n\r\x0b\x0c\x1c\x85\xa0\xff"))).map(bytes))
def test_words_equals_split(data):
    assert grammars.words()(data) == b"".join(word + b" " for word in data.split())


def test_lowercase_maps_every_cased_character():
    characters = map(chr, range(sys.maxunicode + 1))
    cased = [c for c in characters if c != "İ" and (c.lower() != c or c.upper() != c)]
    assert grammars.lowercase()("".join(cased)).decode() == "".join(c.lower() for c in cased)


def test_lowercase_mappings_are_the_simple_ones():
    assert grammars.lowercase()("İSTANBUL ΟΔΟΣ ẞ 我").decode() == "istanbul οδοσ ß 我"


@given(st.lists(st.sampled_from(list(b"Aa\0\x84\x89\x90\xaa\xc3\xd0\xe2\xf0\xff"))).map(bytes))
def test_lowercase_copies_invalid_bytes(data):
    expected = data.decode("utf-8", "surrogateescape").lower().encode("utf-8", "surrogateescape")
    assert grammars.lowercase()(data) == expected
