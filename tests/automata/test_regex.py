"""Regular expressions as acceptors of UTF-8, against Python's own matching."""

import itertools
import re
import subprocess
import sys

import pytest

import fstlm
from fstlm.automata.patterns import Pattern
from fstlm.strings import END

LETTERS = "aAk1 \néÉ٣\u212a音😀"
TEXTS = ["".join(x) for size in range(4) for x in itertools.product(LETTERS, repeat=size)]


def matches(pattern, data):
    return pattern.read(pattern.start, (*data, END))


@pytest.mark.parametrize(
    "regex",
    [
        *(r"\w+", r"\d\D?", r"[^\W\d]{2,}", r"\s*\S", r"(?a)\w+", r"(?a:\d)\d", ".", "(?s).."),
        *("(?i)é|k", "(?i:[a-k])a", "(?i)a(?-i:a)", "[é-音]😀?", "[^音]{1,2}?", "(a*)*1", "(|a)+k"),
        *(
            "(a?k)*",
            "(a+k?){2}",
            "a{0}",
            "^a|^k",
            r"a\Z|k",
            r"(a\Z)?k*",
            "(?x) a  k # c",
            "(a|k*)1",
        ),
        re.compile("é+", re.IGNORECASE),
    ],
)
def test_agrees_with_re(regex):
    whole, start = Pattern(regex, "end", "byte"), Pattern(regex, "anything", "byte")
    for text in TEXTS:
        assert matches(whole, text.encode()) is bool(re.fullmatch(regex, text)), text
        assert matches(start, text.encode()) is bool(re.match(regex, text)), text


def test_only_valid_utf8_is_a_character():
    one = Pattern("(?s).", "end", "byte")
    edges = [0x00, 0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0]
    for first, size in itertools.product(range(256), range(4)):
        for rest in itertools.product(edges if size < 3 else edges[2:5], repeat=size):
            data = bytes([first, *rest])
            text = data.decode(errors="ignore")
            assert matches(one, data) is (len(text) == 1 and text.encode() == data), data
    assert matches(Pattern(rb"[\x80-\xff]\w", "end", "byte"), b"\xffa") is True


@pytest.mark.parametrize(
    ("regex", "message"),
    [
        (r"(a+)\1", "not regular"),
        ("a(?=b)", "lookahead"),
        ("(?<!a)b", "lookbehind"),
        (r"yes\b", "followed_by='boundary'"),
        ("(?m)a^b", "inner"),
        ("(?m)a$", "MULTILINE"),
        ("a*+", "possessive"),
        ("(a", "no regular expression"),
        ("a{99999999999999}", "no regular expression"),
        ("(" * 2000 + ")" * 2000, "no regular expression"),
        ("(a{1000}){1000}", "smaller counts"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(regex, message):
    with pytest.raises(fstlm.Error, match=message):
        Pattern(regex, "anything", "byte")


def test_needs_no_pynini():
    code = (
        "import sys; sys.modules['pynini'] = sys.modules['pywrapfst'] = None; import fstlm; "
        "lm = fstlm.from_function(lambda _: {'a': 0.5, fstlm.EOS: 0.5}, 'a', 0); "
        "assert lm.sample_matches('a{2}') == [b'aa']"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
